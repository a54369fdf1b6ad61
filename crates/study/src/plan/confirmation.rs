//! The runs that confirm a deployment, and what they add up to.
//!
//! A target must hold on nearly any seed, and for as long as the load lasts. Short runs show that
//! only with a wide margin, so a deployment near a target can be tried again with longer ones.

use servesim_base::stats;
use servesim_sim::{Options, Stability};

use super::Goal;
use super::deployment::Deployment;
use super::spec::SearchSpec;
use super::traffic::{Trial, thinned};
use crate::jobs::{Criteria, Job, JobResult, Metric, Required, RunResult, Target};

/// Runs on different seeds: as many as have this many requests together, within these bounds.
const REQUESTS_IN_SEEDS: f64 = 32_000.0;
const SEEDS: (usize, usize) = (2, 8);
/// Each round's runs are this many times as long as the last's.
const GROWTH: u32 = 4;
/// A round ends with a long run, of as many requests as half the seeds together, or twice one.
/// By round, that run's multiple of the load, which brings on what an endless run meets by chance.
const STRESSES: [f64; 3] = [1.02, 1.01, 1.0];
/// A target must hold this many standard deviations above the mean over the seeds, so that it
/// also holds on nearly all others.
const DEVIATIONS: f64 = 2.0;
/// The most by which one unlucky seed misses a target that holds: on waits, and on anything else.
const LUCK_IN_WAITS: f64 = 2.0;
const LUCK: f64 = 1.25;
/// After a deployment's first run, only so many of its replicas are simulated as serve this many
/// requests, where a few stand for all.
const REQUESTS_IN_SAMPLE: u32 = 8000;
/// No further round starts in which two seeds would have more requests.
const MOST_REQUESTS: f64 = 200_000.0;

/// The runs of one round so far: the seeds in order, the long run, and any probe that was put off.
#[derive(Debug, Clone, Default)]
pub struct Confirmation {
    pub round: usize,
    /// The least length of this round's runs.
    prompts: Option<u32>,
    pub results: Vec<RunResult>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// More runs are due.
    Open,
    Met,
    /// The targets hold on the whole, but these runs are too short to be sure.
    Doubtful,
    Missed,
}

impl Confirmation {
    /// The first run that fails `targets`, or else the first of all.
    pub fn first_miss(&self, targets: &[Target]) -> &RunResult {
        self.results.iter().find(|it| !it.meets(targets)).unwrap_or(&self.results[0])
    }

    /// An empty round of the same runs.
    pub fn again(&self) -> Self {
        Self { results: Vec::new(), ..*self }
    }

    /// An empty round of longer runs, if those are within bounds.
    pub fn longer(&self) -> Option<Self> {
        let (first, round) = (self.results.first()?, self.round + 1);
        let longest = first.figure(Metric::NumPrompts) * f64::from(2 * GROWTH);
        let prompts = first.num_prompts.map(|count| count.saturating_mul(GROWTH));
        let is_bounded = round < STRESSES.len() && longest <= MOST_REQUESTS;
        is_bounded.then_some(Self { round, prompts, results: Vec::new() })
    }
}

impl SearchSpec {
    /// How many seeds a round has. Its first run says how long they are.
    fn seeds(&self, Confirmation { results, .. }: &Confirmation) -> usize {
        let requests = results.first().map_or(1.0, |it| it.figure(Metric::NumPrompts).max(1.0));
        let wanted = (REQUESTS_IN_SEEDS / requests).ceil() as usize;
        if self.traffic.is_random() { wanted.clamp(SEEDS.0, SEEDS.1) } else { 1 }
    }

    fn runs_due(&self, runs: &Confirmation) -> usize {
        let is_unsure = runs.results.first().is_some_and(|it| it.stability != Stability::Steady);
        let probes = usize::from(is_unsure && self.can_look_closer());
        self.seeds(runs) + usize::from(self.traffic.is_endless()) + probes
    }

    /// Whether a doubt can be settled by longer runs.
    pub(super) fn can_look_closer(&self) -> bool {
        self.goal == Goal::Cheapest && self.traffic.is_endless()
    }

    /// The next runs of `deployment`: one at first, then as many again as it has had.
    pub(super) fn next_jobs(&self, deployment: &Deployment, runs: &Confirmation) -> Vec<Job> {
        let done = runs.results.len();
        let due = done..self.runs_due(runs).min(1.max(2 * done));
        due.map(|index| self.job(deployment, runs, index)).collect()
    }

    /// The run at `index` in a round like that of `runs`. It stops once it has failed.
    pub(super) fn job(&self, deployment: &Deployment, runs: &Confirmation, index: usize) -> Job {
        let mut criteria = self.criteria(true);
        for limit in criteria.stop_at.iter_mut().flatten().filter(|_| self.can_look_closer()) {
            *limit = limit.loosened(if limit.is_on_waits() { LUCK_IN_WAITS } else { LUCK });
        }
        // Most first runs only rank siblings, so the probe waits until all else has passed.
        if index == 0 && self.can_look_closer() {
            criteria.stability = Required::NotOverloaded;
        }
        self.confirming(deployment, runs, index, criteria)
    }

    /// The seed after the first, if any, on which one of the `next` runs of a first round failed.
    pub(super) fn failed_seed(&self, runs: &Confirmation, next: &[JobResult]) -> Option<usize> {
        let failed = next.iter().position(|it| it.as_ref().is_ok_and(|it| it.failure.is_some()))?;
        let (seed, done) = (runs.results.len() + failed, runs.results.len());
        let counts = self.can_look_closer() && runs.round == 0 && done > 0;
        (counts && seed < self.seeds(runs)).then_some(seed)
    }

    /// All the runs that are still due, each to its end.
    pub(super) fn remaining_jobs(&self, deployment: &Deployment, runs: &Confirmation) -> Vec<Job> {
        let due = runs.results.len()..self.runs_due(runs);
        due.map(|index| self.confirming(deployment, runs, index, self.criteria(false))).collect()
    }

    /// The first run, which finds how long the others must be and whether `deployment` is steady.
    pub(super) fn first_job(&self, deployment: &Deployment, criteria: Criteria) -> Job {
        self.confirming(deployment, &Confirmation::default(), 0, criteria)
    }

    fn confirming(
        &self,
        deployment: &Deployment,
        runs: &Confirmation,
        index: usize,
        mut criteria: Criteria,
    ) -> Job {
        let mut trial = Trial { seed: index as u32, prompts: runs.prompts, stress: 1.0 };
        let whole = |trial| deployment.options(self.traffic.run(deployment.level, trial));
        let Some(first) = runs.results.first() else {
            return Job::new(whole(trial), Some(criteria));
        };
        (trial.prompts, criteria.least_lifetimes) = (first.num_prompts, 0.0);
        if index > self.seeds(runs) {
            return Job::new(whole(Trial { seed: 0, ..trial }), Some(criteria));
        }
        criteria.stability = criteria.stability.min(Required::NotOverloaded);
        if index == self.seeds(runs) {
            let times = (index as u32 / 2).max(2);
            trial.prompts = trial.prompts.map(|count| count.saturating_mul(times));
            if !self.traffic.is_closed_loop() {
                (trial.stress, criteria.must_settle) = (STRESSES[runs.round], true);
            }
        }
        Job::new(self.sampled(deployment, first, trial), Some(criteria))
    }

    /// What simulates `trial` on enough of the replicas, given the deployment's `first` run.
    pub(super) fn sampled(
        &self,
        deployment: &Deployment,
        first: &RunResult,
        trial: Trial,
    ) -> Options {
        let mut sample = deployment.clone();
        let mut load = self.traffic.run(deployment.level, trial);
        if let [pool] = &mut sample.pools[..]
            && self.shares_evenly(pool.config)
        {
            let (all, requests) = (pool.replicas, first.num_prompts.unwrap_or(1));
            pool.replicas = REQUESTS_IN_SAMPLE.div_ceil(requests.div_ceil(all)).min(all);
            load = thinned(load, f64::from(all) / f64::from(pool.replicas));
        }
        sample.options(load)
    }

    /// The first run again, with the verdict on stability that it was left without.
    pub(super) fn probe<'e>(&self, runs: &'e Confirmation) -> Option<&'e RunResult> {
        runs.results.get(self.seeds(runs) + 1)
    }

    pub(super) fn verdict(&self, runs: &Confirmation) -> Verdict {
        let results = &runs.results;
        let seeds = &results[..results.len().min(self.seeds(runs))];
        let is_missed_on_the_whole = |it: &Target| stats::mean(&slo_ratios(it, seeds)) > Some(1.0);
        // One seed alone may have been unlucky.
        let awaits_second = seeds.len() == 1 && self.can_look_closer();
        if seeds.iter().chain(self.probe(runs)).any(|it| it.failure.is_some())
            || !awaits_second && self.targets.iter().any(is_missed_on_the_whole)
        {
            Verdict::Missed
        } else if awaits_second || results.is_empty() {
            Verdict::Open
        } else if results.iter().any(|it| it.failure.is_some()) || self.slo_ratio(runs) > 1.0 {
            Verdict::Doubtful
        } else if results.len() < self.runs_due(runs) {
            Verdict::Open
        } else {
            Verdict::Met
        }
    }

    /// The SLO ratio of the tightest target. Over 1, it is missed.
    pub(super) fn slo_ratio(&self, runs: &Confirmation) -> f64 {
        self.targets.iter().map(|target| self.slo_ratio_of(target, runs)).fold(0.0, f64::max)
    }

    /// The SLO ratio to expect on a bad seed. The spread counts only once all seeds have run.
    pub(super) fn slo_ratio_of(&self, target: &Target, runs: &Confirmation) -> f64 {
        let slo_ratios = slo_ratios(target, &runs.results);
        let seeds = slo_ratios.get(..self.seeds(runs));
        let likely_worst =
            seeds.and_then(|it| Some(stats::mean(it)? + DEVIATIONS * stats::deviation(it)?));
        slo_ratios.into_iter().chain(likely_worst).fold(0.0, f64::max)
    }
}

fn slo_ratios(target: &Target, results: &[RunResult]) -> Vec<f64> {
    results.iter().map(|it| target.slo_ratio(it.figure(target.metric))).collect()
}
