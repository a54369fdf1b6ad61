//! The search takes offload for granted, and asks only at the end whether it is needed.

use servesim_base::Result;

use super::candidate::{SearchCandidate, Stage};
use super::confirmation::Verdict;
use super::spec::SearchSpec;
use crate::jobs::{Job, Runner};

impl SearchSpec {
    /// Takes offload away from the finalists that pass without it.
    pub(super) fn drop_needless_offload(
        &self,
        finalists: &mut [SearchCandidate],
        runner: &mut Runner,
    ) -> Result<()> {
        let offloading = finalists.iter_mut().filter(|it| it.deployment.pools[0].offloads);
        let mut trials = Vec::from_iter(offloading.map(|finalist| {
            let (mut plain, runs) = (finalist.deployment.clone(), finalist.runs.again());
            plain.pools[0].offloads = false;
            (finalist, plain, runs)
        }));
        while !trials.is_empty() {
            let jobs = trials.iter().map(|(_, plain, runs)| self.next_jobs(plain, runs));
            let jobs = jobs.map(|jobs| jobs.into_iter().map(Job::brief).collect());
            let mut results = runner.run_groups(jobs.collect())?.into_iter();
            trials.retain_mut(|(finalist, plain, runs)| {
                let next = Result::<Vec<_>, _>::from_iter(results.next().into_iter().flatten());
                let Ok(next) = next else { return false };
                runs.results.extend(next);
                if self.verdict(runs) == Verdict::Met {
                    (finalist.deployment, finalist.runs) = (plain.clone(), runs.clone());
                    finalist.stage = Stage::Running;
                }
                self.verdict(runs) == Verdict::Open
            });
        }
        Ok(())
    }
}
