//! The runs that confirm a design, and what they add up to.
//!
//! A target must hold on nearly any seed, and for as long as the load lasts. Short runs show that
//! only with a wide margin, so a design near a target can be tried again with longer ones.

use servesim_base::stats;
use servesim_sim::{Options, Stability};

use super::Goal;
use super::design::Design;
use super::question::Question;
use super::traffic::thinned;
use crate::jobs::{Criteria, Job, Metric, Reading, Required, Target};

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
/// After a design's first run, only so many of its replicas are simulated as serve this many
/// requests, where a few stand for all.
const REQUESTS_IN_SAMPLE: u32 = 8000;
/// No further round starts in which two seeds would have more requests.
const MOST_REQUESTS: f64 = 200_000.0;

/// One run of a design.
#[derive(Debug, Clone, Copy)]
pub struct Trial {
    /// Its seed, after the user's.
    pub seed: u32,
    /// The least length of a steady load, if not the usual one.
    pub prompts: Option<u32>,
    /// Its multiple of the load.
    pub stress: f64,
}

impl Trial {
    pub const FIRST: Self = Self { seed: 0, prompts: None, stress: 1.0 };
}

/// The runs of one round so far: the seeds in order, the long run, and any probe that was put off.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub round: usize,
    /// The least length of this round's runs.
    prompts: Option<u32>,
    pub readings: Vec<Reading>,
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

impl Evidence {
    /// An empty round of the same runs.
    pub fn again(&self) -> Self {
        Self { readings: Vec::new(), ..*self }
    }

    /// An empty round of longer runs, if those are within bounds.
    pub fn longer(&self) -> Option<Self> {
        let (first, round) = (self.readings.first()?, self.round + 1);
        let longest = first.figure("num_prompts") * f64::from(2 * GROWTH);
        let prompts = first.num_prompts.map(|count| count.saturating_mul(GROWTH));
        let readings = Vec::new();
        (round < STRESSES.len() && longest <= MOST_REQUESTS).then_some(Self {
            round,
            prompts,
            readings,
        })
    }
}

impl Question {
    /// How many seeds a round has. Its first run says how long they are.
    fn seeds(&self, Evidence { readings, .. }: &Evidence) -> usize {
        let requests = readings.first().map_or(1.0, |it| it.figure("num_prompts").max(1.0));
        let wanted = (REQUESTS_IN_SEEDS / requests).ceil() as usize;
        if self.traffic.is_random() { wanted.clamp(SEEDS.0, SEEDS.1) } else { 1 }
    }

    fn runs(&self, evidence: &Evidence) -> usize {
        let is_unsure =
            evidence.readings.first().is_some_and(|it| it.stability != Stability::Steady);
        let probes = usize::from(is_unsure && self.can_look_closer());
        self.seeds(evidence) + usize::from(self.traffic.is_endless()) + probes
    }

    /// Whether a doubt can be settled by longer runs.
    pub(super) fn can_look_closer(&self) -> bool {
        self.goal == Goal::Cheapest && self.traffic.is_endless()
    }

    /// The next runs of `design`: one at first, then as many again as it has had.
    pub(super) fn next_jobs(&self, design: &Design, evidence: &Evidence) -> Vec<Job> {
        let mut criteria = self.criteria(true);
        for limit in criteria.stop_at.iter_mut().flatten().filter(|_| self.can_look_closer()) {
            let is_on_waits = matches!(limit.metric(), Metric::Ttft | Metric::Attainment);
            *limit = limit.loosened(if is_on_waits { LUCK_IN_WAITS } else { LUCK });
        }
        let done = evidence.readings.len();
        // Most first runs only rank relatives, so the probe waits until all else has passed.
        if done == 0 && self.can_look_closer() {
            criteria.stability = Required::NotOverloaded;
        }
        let due = done..self.runs(evidence).min(1.max(2 * done));
        due.map(|index| self.confirming(design, evidence, index, criteria.clone())).collect()
    }

    /// All the runs that are still due, each to its end.
    pub(super) fn remaining_jobs(&self, design: &Design, evidence: &Evidence) -> Vec<Job> {
        let due = evidence.readings.len()..self.runs(evidence);
        due.map(|index| self.confirming(design, evidence, index, self.criteria(false))).collect()
    }

    /// The first run of `design`, which finds how long its runs must be and whether it is steady.
    pub(super) fn first_job(&self, design: &Design, criteria: Criteria) -> Job {
        self.confirming(design, &Evidence::default(), 0, criteria)
    }

    fn confirming(
        &self,
        design: &Design,
        evidence: &Evidence,
        index: usize,
        mut criteria: Criteria,
    ) -> Job {
        let mut trial = Trial { seed: index as u32, prompts: evidence.prompts, stress: 1.0 };
        let Some(first) = evidence.readings.first() else {
            return Job::new(design.options(self.traffic.run(design.level, trial)), Some(criteria));
        };
        (trial.prompts, criteria.least_lifetimes) = (first.num_prompts, 0.0);
        if index > self.seeds(evidence) {
            let again = self.traffic.run(design.level, Trial { seed: 0, ..trial });
            return Job::new(design.options(again), Some(criteria));
        }
        criteria.stability = criteria.stability.min(Required::NotOverloaded);
        if index == self.seeds(evidence) {
            let times = (index as u32 / 2).max(2);
            trial.prompts = trial.prompts.map(|count| count.saturating_mul(times));
            if !self.traffic.is_closed_loop() {
                (trial.stress, criteria.must_settle) = (STRESSES[evidence.round], true);
            }
        }
        Job::new(self.sampled(design, first, trial), Some(criteria))
    }

    /// What simulates `trial` on enough of the replicas, given the design's `first` run.
    pub(super) fn sampled(&self, design: &Design, first: &Reading, trial: Trial) -> Options {
        let mut sample = design.clone();
        let mut load = self.traffic.run(design.level, trial);
        if let [pool] = &mut sample.pools[..]
            && self.shares_evenly(pool.shape)
        {
            let (all, requests) = (pool.replicas, first.num_prompts.unwrap_or(1));
            pool.replicas = REQUESTS_IN_SAMPLE.div_ceil(requests.div_ceil(all)).min(all);
            load = thinned(load, f64::from(all) / f64::from(pool.replicas));
        }
        sample.options(load)
    }

    /// The first run again, with the verdict on stability that it was left without.
    pub(super) fn probe<'e>(&self, evidence: &'e Evidence) -> Option<&'e Reading> {
        evidence.readings.get(self.seeds(evidence) + 1)
    }

    pub(super) fn verdict(&self, evidence: &Evidence) -> Verdict {
        let readings = &evidence.readings;
        let seeds = &readings[..readings.len().min(self.seeds(evidence))];
        let is_missed_on_the_whole = |it: &Target| stats::mean(&strains(it, seeds)) > Some(1.0);
        // One seed alone may have been unlucky.
        let awaits_second = seeds.len() == 1 && self.can_look_closer();
        if seeds.iter().chain(self.probe(evidence)).any(|it| it.flaw.is_some())
            || !awaits_second && self.targets.iter().any(is_missed_on_the_whole)
        {
            Verdict::Missed
        } else if awaits_second || readings.is_empty() {
            Verdict::Open
        } else if readings.iter().any(|it| it.flaw.is_some()) || self.strain(evidence) > 1.0 {
            Verdict::Doubtful
        } else if readings.len() < self.runs(evidence) {
            Verdict::Open
        } else {
            Verdict::Met
        }
    }

    /// The strain of the tightest target. Over 1, it is missed.
    pub(super) fn strain(&self, evidence: &Evidence) -> f64 {
        self.targets.iter().map(|target| self.strain_on(target, evidence)).fold(0.0, f64::max)
    }

    /// The most strain to expect on a bad seed. The spread counts only once all seeds have run.
    pub(super) fn strain_on(&self, target: &Target, evidence: &Evidence) -> f64 {
        let strains = strains(target, &evidence.readings);
        let seeds = strains.get(..self.seeds(evidence));
        let likely_worst =
            seeds.and_then(|it| Some(stats::mean(it)? + DEVIATIONS * stats::deviation(it)?));
        strains.into_iter().chain(likely_worst).fold(0.0, f64::max)
    }
}

fn strains(target: &Target, readings: &[Reading]) -> Vec<f64> {
    readings.iter().map(|it| target.strain(it.figure(target.key()))).collect()
}
