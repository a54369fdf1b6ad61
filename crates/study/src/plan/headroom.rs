//! How much more load a deployment takes, and what gives way then.

use servesim_base::Result;
use servesim_sim::Stability;

use super::Goal;
use super::bisection::Bisection;
use super::candidate::SearchCandidate;
use super::deployment::Deployment;
use super::screen::MOST_USAGE;
use super::spec::SearchSpec;
use super::traffic::{LEVELS_PER_DOUBLING, Traffic, Trial};
use crate::jobs::{Criteria, FailureReason, Job, JobResult, Metric, Required, RunResult, Runner};

/// The search ends at 16 times the load.
const MOST_LEVELS: i32 = 4 * LEVELS_PER_DOUBLING;

pub struct Headroom {
    /// The further load at which the targets still hold, as a share of the planned load.
    pub share: f64,
    /// The first level above the deployment's that fails, if any does.
    failing_level: Option<i32>,
}

impl SearchSpec {
    /// That of each confirmed candidate, on the first seed. A batch has one only with a deadline.
    pub(super) fn headrooms(
        &self,
        confirmed: &[&SearchCandidate],
        runner: &mut Runner,
    ) -> Result<Vec<Option<Headroom>>> {
        if self.traffic.is_batch {
            let of = |it: &&SearchCandidate| {
                let share = self.deadline? / it.runs.results[0].figure(Metric::Duration) - 1.0;
                Some(Headroom { share, failing_level: None })
            };
            return Ok(confirmed.iter().map(of).collect());
        }
        let deployment = |index: usize| &confirmed[index].deployment;
        let at = |index, value: i32| deployment(index).at(deployment(index).level - value);
        // The values of a search are minus the levels above the deployment's.
        let headroom = |(index, passed): (usize, i32)| {
            let share = self.traffic.peak * Traffic::factor(-passed) - 1.0;
            let failing = deployment(index).level - passed + 1;
            Some(Headroom { share, failing_level: (passed > -MOST_LEVELS).then_some(failing) })
        };
        let passes = |_, run: &JobResult| run.as_ref().is_ok_and(|it| it.meets(&self.targets));
        // A deployment at its capacity has just failed at the next level, on one seed or another.
        if self.goal == Goal::Capacity {
            return Ok((0..confirmed.len()).map(|index| headroom((index, 0))).collect());
        }

        // Short runs, which take the stability on trust, show how far the targets could hold.
        let stability = Required::NotOverloaded;
        let short = Criteria { least_lifetimes: 1.0, stability, ..self.criteria(true) };
        let stride = LEVELS_PER_DOUBLING / 4;
        let mut searches = Vec::from_iter(confirmed.iter().map(|it| {
            Bisection::new(-self.levels_to(&it.deployment, MOST_USAGE)..=-1, -stride, stride)
        }));
        let job = |index, value| self.first_job(&at(index, value), short.clone());
        Bisection::find_all(&mut searches, runner, job, passes)?;

        // Whole runs show how much of that is sustained.
        for (search, it) in searches.iter_mut().zip(confirmed) {
            let hope = search.passed.unwrap_or(0);
            *search = Bisection::new(hope..=-1, hope.max(-self.levels_to(&it.deployment, 1.0)), 1);
        }
        let job = |index: usize, value| {
            let (deployment, first) = (at(index, value), &confirmed[index].runs.results[0]);
            let trial = Trial { prompts: first.num_prompts, ..Trial::FIRST };
            Job::new(self.sampled(&deployment, first, trial), Some(self.criteria(true))).brief()
        };
        Bisection::find_all(&mut searches, runner, job, passes)?;
        Ok(searches.iter().map(|it| it.passed.unwrap_or(0)).enumerate().map(headroom).collect())
    }

    /// The levels of load that would bring its busiest pool to a `usage`, by its step times.
    fn levels_to(&self, deployment: &Deployment, usage: f64) -> i32 {
        let usages = deployment.pools.iter().filter_map(|&pool| self.usage(pool, deployment.level));
        let levels = usages.map(|it| Traffic::level(usage / it));
        levels.fold(MOST_LEVELS, i32::min).max(0)
    }

    /// What breaks first when `deployment` gets more load than its `headroom`, and why.
    pub(super) fn limit(
        &self,
        deployment: &Deployment,
        headroom: &Headroom,
        runner: &mut Runner,
    ) -> Result<Option<String>> {
        let failing = headroom.failing_level.map(|level| deployment.at(level));
        let results =
            runner.run(failing.map(|it| self.first_job(&it, self.criteria(false)).brief()))?;
        let result = results.into_iter().flatten().next();
        Ok(result.map(|result| format!("with more load, {}", self.failure(&result))))
    }

    /// What is wrong with a run that failed.
    pub(super) fn failure(&self, result: &RunResult) -> String {
        if result.failure == Some(FailureReason::Dropped) {
            return "requests are turned away or time out".to_owned();
        }
        let what = match (result.failure, result.tightest(&self.targets)) {
            (Some(_), _) if result.stability == Stability::Overloaded => "it is overloaded",
            (Some(_), _) if self.traffic.is_closed_loop() => "clients wait for their turn",
            (Some(_), _) => "it is too near its capacity to settle",
            (None, Some((target, ratio))) if ratio > 1.0 => &format!("{target} is missed"),
            (None, _) => "a target is missed on some seeds",
        };
        format!("{what}; the bottleneck is {}", result.bottleneck)
    }
}
