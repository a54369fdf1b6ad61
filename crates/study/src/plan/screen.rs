//! Short, lenient runs that find where each replica config starts: with how few replicas, or at how
//! much load. A prefill or decode pool is screened alone, beside a pool that is never in its way.

use std::ops::RangeInclusive;

use servesim_base::Result;
use servesim_sim::{Role, RouterName};
use servesim_workload::Lengths;

use super::Goal;
use super::bisection::Bisection;
use super::deployment::{Deployment, Pool};
use super::replica::ReplicaConfig;
use super::spec::SearchSpec;
use super::traffic::{HIGHEST_LEVEL, LEVELS_PER_DOUBLING, LOWEST_LEVEL, Traffic, Trial};
use crate::jobs::{Criteria, Job, JobResult, Metric, Required, Runner};

/// Shares of what a pool serves at most by its step times, which is a rough figure: one that it
/// never sustains, one that it nearly always does, and the one where a search for capacity starts.
pub const MOST_USAGE: f64 = 1.3;
const SAFE_USAGE: f64 = 0.85;
const FIRST_USAGE: f64 = 0.95;
const REQUESTS: u32 = 300;
/// How far a short run may overshoot a target, so that bad luck rules nothing out.
const SLACK: f64 = 1.15;
/// How many times as long as a request a screen lasts, at least.
const LIFETIMES: f64 = 3.0;
/// The replicas of a pool that stand for all of it. A decode pool's router needs some choice.
const DECODE_SAMPLE: u32 = 4;
/// A decode pool that is never in the way still takes some time, or it would take countless steps.
const IDEAL_STEP_MS: f64 = 10.0;
const IDEAL_BLOCKS: u32 = 1 << 28;

/// The values of a config's search that are still open: higher ones are easier. A value is an index
/// into the config's counts, or else minus the level of load.
#[derive(Debug, Clone, Copy)]
pub struct Open<'a> {
    pub config: &'a ReplicaConfig,
    pub hardest: i32,
    /// Where to start, if other configs have shown a likely place.
    pub guess: Option<i32>,
    /// Where to stop, if others have made the rest pointless.
    pub easiest: Option<i32>,
}

impl SearchSpec {
    /// For each config, the hardest open value at which it might pass.
    pub(super) fn screen(&self, open: &[Open], runner: &mut Runner) -> Result<Vec<Option<i32>>> {
        let criteria =
            Vec::from_iter(open.iter().map(|it| self.screening_criteria(it.config.role)));
        let mut searches = Vec::from_iter(open.iter().map(|&it| self.search(it)));
        let job = |index: usize, value| {
            let (pool, level) = self.point(open[index].config, value);
            self.screening(pool, level, criteria[index].clone())
        };
        let passes = |index: usize, result: &JobResult| {
            result.as_ref().is_ok_and(|it| it.meets(&criteria[index].targets))
        };
        Bisection::find_all(&mut searches, runner, job, passes)?;
        Ok(searches.iter().map(|it| it.passed).collect())
    }

    /// The values of a config's search that its step times leave open.
    pub(super) fn values(&self, config: &ReplicaConfig) -> RangeInclusive<i32> {
        match self.goal {
            Goal::Cheapest => {
                let is_hopeless =
                    |&count: &u32| self.usage(Pool::new(config, count), 0) > Some(MOST_USAGE);
                let last = config.counts.len() - 1;
                config.counts.partition_point(is_hopeless).min(last) as i32..=last as i32
            }
            Goal::Capacity => {
                let usage = self.usage(self.point(config, 0).0, 0);
                let highest = usage.map_or(HIGHEST_LEVEL, |it| Traffic::level(FIRST_USAGE / it));
                -highest.clamp(LOWEST_LEVEL, HIGHEST_LEVEL)..=-LOWEST_LEVEL
            }
        }
    }

    /// The load of `level` over what `pool` serves at most, by its step times.
    pub(super) fn usage(&self, Pool { config, replicas, .. }: Pool, level: i32) -> Option<f64> {
        Some(self.demand()? * Traffic::factor(level) / (config.most_rate? * f64::from(replicas)))
    }

    fn search(&self, Open { config, hardest, guess, easiest }: Open) -> Bisection {
        let range = hardest..=easiest.unwrap_or(*self.values(config).end());
        let pool = self.point(config, hardest).0;
        match (guess, self.goal) {
            (Some(guess), _) => Bisection::new(range, guess, 1),
            (None, Goal::Capacity) if self.usage(pool, 0).is_none() => {
                let guess = self.traffic.busy_level(pool.replicas);
                Bisection::new(range, -guess, LEVELS_PER_DOUBLING)
            }
            (None, _) => Bisection::new(range, hardest, 1),
        }
    }

    /// The pool and the level of load that a value stands for.
    pub(super) fn point<'a>(&self, config: &'a ReplicaConfig, value: i32) -> (Pool<'a>, i32) {
        let (index, level) = match (self.goal, config.role) {
            (Goal::Cheapest, _) => (value as usize, 0),
            (Goal::Capacity, Role::Aggregated) => (config.counts.len() - 1, -value),
            (Goal::Capacity, _) => ((config.counts.len() - 1) / 2, -value),
        };
        (Pool::new(config, config.counts[index]), level)
    }

    /// The same as a deployment.
    pub(super) fn deployment_at<'a>(
        &self,
        config: &'a ReplicaConfig,
        value: i32,
    ) -> Deployment<'a> {
        let (pool, level) = self.point(config, value);
        Deployment { pools: vec![pool], level }
    }

    /// The value that a deployment of one pool stands at.
    pub(super) fn value_of(&self, Deployment { pools, level }: &Deployment) -> i32 {
        match self.goal {
            Goal::Cheapest => {
                pools[0].config.counts.partition_point(|&it| it < pools[0].replicas) as i32
            }
            Goal::Capacity => -level,
        }
    }

    /// A trace, a schedule or a batch is played whole, so its screen is the real test.
    fn screening_criteria(&self, role: Role) -> Criteria {
        let mut criteria = self.criteria(true);
        if role == Role::Prefill {
            criteria.targets.retain(|it| it.is_on_waits() || it.metric == Metric::Duration);
        }
        if self.traffic.is_endless() {
            criteria.targets.iter_mut().for_each(|it| *it = it.loosened(SLACK));
            criteria.least_lifetimes = LIFETIMES;
        }
        Criteria { stop_at: Some(criteria.targets.clone()), ..criteria }
    }

    fn screening(&self, mut pool: Pool, level: i32, mut criteria: Criteria) -> Job {
        // A probe takes longer than the screen, so it is left to the confirming runs if it can be.
        let most = if self.goal == Goal::Capacity { MOST_USAGE } else { SAFE_USAGE };
        if self.traffic.is_endless() && self.usage(pool, level).is_none_or(|it| it < most) {
            criteria.stability = Required::NotOverloaded;
        }
        let (role, all) = (pool.config.role, pool.replicas);
        if self.shares_evenly(pool.config) {
            pool.replicas = all.min(if role == Role::Decode { DECODE_SAMPLE } else { 1 });
        }
        let mut load = match self.traffic.is_endless() {
            true => self.traffic.part(level, f64::from(all) / f64::from(pool.replicas), REQUESTS),
            false => self.traffic.run(level, Trial::FIRST),
        };
        // Unless clients wait for them, outputs are nothing to a prefill pool, and take most steps.
        let is_open = self.traffic.is_independent() && load.max_concurrency.is_none();
        if role == Role::Prefill && is_open && load.lengths_from.is_none() {
            load.output_len = Lengths::fixed(2).ok();
        }
        let mut options = Deployment { pools: vec![pool], level }.options(load);
        let ideal = |step_ms: f64| {
            format!("--linear-cost {},0 --num-gpu-blocks-override {IDEAL_BLOCKS}", 1e3 * step_ms)
        };
        match role {
            Role::Prefill => pool.join(&mut options, Role::Decode, &ideal(self.ideal_step_ms())),
            Role::Decode => pool.join(&mut options, Role::Prefill, &ideal(0.1)),
            _ => {}
        }
        Job::new(options, Some(criteria))
    }

    /// Whether each replica sees an even part of the traffic, so that a few stand for all.
    pub(super) fn shares_evenly(&self, config: &ReplicaConfig) -> bool {
        let takes_turns = config.router().is_none_or(|it| it == RouterName::RoundRobin);
        takes_turns && self.traffic.is_independent()
    }

    /// Well within any target on the output's pace.
    fn ideal_step_ms(&self) -> f64 {
        let steps = self.targets.iter().map(|target| match target.metric() {
            Metric::Tpot(_) | Metric::Itl(_) => target.limit() / 2.0,
            Metric::Attainment | Metric::Duration => IDEAL_STEP_MS / 5.0,
            _ => IDEAL_STEP_MS,
        });
        steps.fold(IDEAL_STEP_MS, f64::min).max(1.0)
    }
}
