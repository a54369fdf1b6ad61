//! When nothing meets the targets: the deployments that come nearest.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use servesim_base::{Error, Result};
use servesim_sim::{Role, Stability};

use super::Goal;
use super::candidate::SearchCandidate;
use super::deployment::{Deployment, Pool};
use super::replica::ReplicaConfig;
use super::space::product;
use super::spec::SearchSpec;
use super::traffic::LEVELS_PER_DOUBLING;
use crate::jobs::{Criteria, Metric, Required, Runner};

/// The pairs of pools that are tried, at most.
const PAIRS: usize = 24;
/// With no load given, the misses are at this much less than a busy one.
const LIGHT_LOAD: i32 = 5 * LEVELS_PER_DOUBLING;

impl SearchSpec {
    /// Every config at its largest, run to the end. The nearest of `top` families, nearest first.
    pub(super) fn nearest_misses<'a>(
        &self,
        configs: &[&'a ReplicaConfig],
        top: usize,
        runner: &mut Runner,
    ) -> Result<Vec<SearchCandidate<'a>>> {
        let deployments = self.largest(configs);
        let criteria = self.criteria(false);
        let stability = criteria.stability.min(Required::NotOverloaded);
        let unprobed = Criteria { stability, ..criteria.clone() };
        let results =
            runner.run(deployments.iter().map(|it| self.first_job(it, unprobed.clone())))?;
        let refusal = results.iter().find_map(|result| result.clone().err());
        let ran = deployments.into_iter().zip(results).filter_map(|(deployment, run)| {
            let mut miss = SearchCandidate::new(deployment);
            miss.runs.results.push(run.ok()?);
            Some(miss)
        });
        let mut misses = self.nearest_when_probed(ran.collect(), top, runner)?;

        // One that passed this run failed on another seed, which is the miss to show.
        for SearchCandidate { deployment, runs, .. } in &mut misses {
            if runs.results[0].meets(&self.targets) {
                let results = runner.run(self.remaining_jobs(deployment, runs))?;
                runs.results.extend(Result::<Vec<_>, _>::from_iter(results).map_err(Error::new)?);
            }
        }
        misses.sort_by(|a, b| self.distance(a).total_cmp(&self.distance(b)));
        if misses.is_empty() {
            return Err(refusal.map_or_else(|| self.too_few_gpus(), Error::new));
        }
        Ok(misses)
    }

    /// The nearest of `top` families. A probe takes longer than the run, and can only move a miss
    /// further off, so only those that would be shown get one.
    fn nearest_when_probed<'a>(
        &self,
        misses: Vec<SearchCandidate<'a>>,
        top: usize,
        runner: &mut Runner,
    ) -> Result<Vec<SearchCandidate<'a>>> {
        let is_sure = |it: &SearchCandidate| it.runs.results[0].stability != Stability::Unsure;
        let mut misses = Vec::from_iter(misses.into_iter().map(|it| (is_sure(&it), it)));
        loop {
            misses.sort_by(|a, b| self.distance(&a.1).total_cmp(&self.distance(&b.1)));
            let mut families = BTreeSet::new();
            let heads = misses.iter_mut().filter(|it| families.insert(it.1.deployment.family()));
            let mut heads = Vec::from_iter(heads.take(top));
            if heads.iter().all(|it| it.0) {
                return Ok(heads.iter().map(|it| it.1.clone()).collect());
            }
            heads.retain(|it| !it.0);
            let jobs =
                heads.iter().map(|it| self.first_job(&it.1.deployment, self.criteria(false)));
            for (result, (is_probed, it)) in runner.run(jobs)?.into_iter().zip(heads) {
                (*is_probed, it.runs.results[0]) = (true, result.map_err(Error::new)?);
            }
        }
    }

    /// One that is merely too slow is nearer than any that cannot keep up or drops requests.
    fn distance(&self, SearchCandidate { runs, .. }: &SearchCandidate) -> f64 {
        const FAR: f64 = 1e12;
        match runs.results.iter().find(|it| it.failure.is_some()) {
            Some(failed) => FAR * (1.0 + 1.0 / (1.0 + failed.figure(Metric::OutputThroughput))),
            None => self.slo_ratio(runs),
        }
    }

    fn largest<'a>(&self, configs: &[&'a ReplicaConfig]) -> Vec<Deployment<'a>> {
        let deployment = |pools: Vec<Pool<'a>>| {
            let light = self.traffic.busy_level(1) - LIGHT_LOAD;
            Deployment { pools, level: if self.goal == Goal::Capacity { light } else { 0 } }
        };
        let of = |role| {
            let all = configs.iter().copied().filter(|config| config.role == role);
            // The likeliest router stands for the others.
            let router = all.clone().next().and_then(ReplicaConfig::router);
            Vec::from_iter(all.filter(|config| config.router() == router))
        };
        let whole = of(Role::Aggregated)
            .into_iter()
            .filter_map(|config| Some(deployment(vec![Pool::new(config, *config.counts.last()?)])));
        let (prefill, decode) = (of(Role::Prefill), of(Role::Decode));
        let pairs = product(&prefill, &decode).filter(|(a, b)| a.shared == b.shared);
        let mut split = Vec::from_iter(pairs.filter_map(|(&prefill, &decode)| {
            let smallest = [prefill, decode].map(Pool::smallest);
            Some(deployment(smallest.into())).filter(|it| self.has_gpus_for(it))
        }));
        // Latency falls with TP.
        let tp = |pool: Pool| pool.config.layout.tp;
        split.sort_by_key(|it| Reverse(tp(it.pools[0]) * tp(it.pools[1])));
        whole.chain(split.into_iter().take(PAIRS).map(|it| self.filled(it))).collect()
    }

    /// A pair, with its smaller pool grown for as long as there are GPUs.
    fn filled<'a>(&self, mut deployment: Deployment<'a>) -> Deployment<'a> {
        loop {
            let decode_is_smaller = deployment.pools[1].gpus(0) < deployment.pools[0].gpus(0);
            let grown = |pool| self.grown(&deployment, pool);
            match grown(decode_is_smaller).or_else(|| grown(!decode_is_smaller)) {
                Some(larger) => deployment = larger,
                None => return deployment,
            }
        }
    }
}
