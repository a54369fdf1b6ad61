//! The trait through which the simulation learns how long a step takes.

use servesim_base::{Component, Evidence, Ledger, Nanos, Result};
use smallvec::{SmallVec, smallvec};

use crate::Batch;

/// Says how long steps take. One value serves all the replicas of a pool.
pub trait StepCost {
    /// The time of a step, given one batch per data-parallel rank. An idle rank's is empty.
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime>;

    /// The times that [`StepCost::price`] would give to the first steps of `run`, and how many they
    /// are. None need be given: this only saves time. They do not count towards the ledger yet.
    fn forecast(&mut self, _run: &DecodeRun<'_>, _times: &mut Forecast) -> u32 {
        0
    }

    /// The steps of `run` were taken, with the first of the `times` that were forecast for it.
    fn commit(&mut self, _run: &DecodeRun<'_>, _times: &Forecast) {}

    /// Accounts for the steps so far. The lines must sum to `totals`.
    fn ledger(&self, totals: StepTotals) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.add(Component::Other, "step cost", Evidence::Modelled, totals.gpu);
        ledger.add(Component::Host, "step cost", Evidence::Modelled, totals.host_wait);
        ledger
    }
}

impl<T: StepCost + ?Sized> StepCost for &mut T {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        (**self).price(ranks)
    }

    fn forecast(&mut self, run: &DecodeRun<'_>, times: &mut Forecast) -> u32 {
        (**self).forecast(run, times)
    }

    fn commit(&mut self, run: &DecodeRun<'_>, times: &Forecast) {
        (**self).commit(run, times);
    }

    fn ledger(&self, totals: StepTotals) -> Ledger {
        (**self).ledger(totals)
    }
}

/// Decode steps that differ only in their contexts: each moves every rank's batch on as
/// [`crate::Phase::advance`] does.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct DecodeRun<'a> {
    /// The first step, by rank.
    pub ranks: &'a [Batch],
    /// By rank, the requests whose limited attention still grows.
    pub growing: &'a [u32],
    /// How many steps there are, at least 1.
    pub steps: u32,
}

/// The times of some steps of a [`DecodeRun`].
#[derive(Debug, Clone, Default)]
pub struct Forecast {
    /// The host time of each.
    pub(crate) host: Nanos,
    pub(crate) stages: usize,
    /// The GPU times, stage after stage, with room for `steps` of each.
    gpu: Vec<Nanos>,
    steps: usize,
}

impl Forecast {
    /// Starts afresh for at least one step. Returns each stage's GPU times, to be filled in.
    #[inline]
    pub fn reset(
        &mut self,
        host: Nanos,
        stages: usize,
        steps: usize,
    ) -> impl Iterator<Item = &mut [Nanos]> {
        (self.host, self.stages, self.steps) = (host, stages, steps);
        if self.gpu.len() < stages * steps {
            self.gpu.resize(stages * steps, Nanos::ZERO);
        }
        self.gpu[..stages * steps].chunks_mut(steps)
    }

    /// Has `steps` steps take the same `time`, and returns how many those are.
    pub fn repeat(&mut self, time: &StepTime, steps: u32) -> u32 {
        let stages = self.reset(time.host, time.stages.len(), steps as usize);
        stages.zip(&time.stages).for_each(|(times, &time)| times.fill(time));
        steps
    }

    /// Makes each step `factor` times as long, as [`StepTime::scaled`] does.
    pub fn scale(&mut self, factor: f64) {
        let times = self.gpu[..self.stages * self.steps].iter_mut().chain([&mut self.host]);
        times.for_each(|time| *time = scaled(*time, factor));
    }

    /// The GPU times of a stage, by step.
    #[inline]
    pub fn stage(&self, index: usize) -> &[Nanos] {
        &self.gpu[index * self.steps..][..self.steps]
    }

    /// That of the first `steps`, over all stages.
    #[inline]
    pub(crate) fn gpu_time(&self, steps: usize) -> Nanos {
        let of_stage =
            |index| self.stage(index)[..steps].iter().map(|it| u128::from(it.0)).sum::<u128>();
        Nanos((0..self.stages).map(of_stage).sum::<u128>().try_into().unwrap_or(u64::MAX))
    }

    /// The GPU times of a step, by stage.
    #[inline(always)]
    pub(crate) fn step(&self, step: usize, stages: usize) -> impl Iterator<Item = Nanos> {
        (0..stages).map(move |stage| self.gpu[stage * self.steps + step])
    }
}

/// How long one step takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepTime {
    pub(crate) host: Nanos,
    pub(crate) stages: SmallVec<[Nanos; 2]>,
}

impl StepTime {
    /// `host` time, which async scheduling can hide behind the previous step, then `gpu` time.
    #[inline]
    pub fn new(host: Nanos, gpu: Nanos) -> Self {
        Self { host, stages: smallvec![gpu] }
    }

    /// The same, with one GPU time per pipeline stage.
    #[inline]
    pub fn pipelined(host: Nanos, stages: impl IntoIterator<Item = Nanos>) -> Self {
        Self { host, stages: stages.into_iter().collect() }
    }

    /// The CPU time before the GPU can start.
    pub fn host(&self) -> Nanos {
        self.host
    }

    /// The same step, `factor` times as long.
    #[must_use]
    pub fn scaled(self, factor: f64) -> Self {
        let scaled = |time| scaled(time, factor);
        Self::pipelined(scaled(self.host), self.stages.into_iter().map(scaled))
    }

    /// The GPU time, over all stages.
    #[inline]
    pub fn gpu(&self) -> Nanos {
        self.stages.iter().copied().sum()
    }
}

fn scaled(time: Nanos, factor: f64) -> Nanos {
    Nanos::from_micros(time.micros() * factor)
}

/// The time of all steps of all replicas.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StepTotals {
    /// How many steps ran.
    pub steps: u64,
    /// The sum of their GPU times.
    pub gpu: Nanos,
    /// The part of their host times during which the GPU had nothing to do.
    pub host_wait: Nanos,
}

impl StepTotals {
    #[inline]
    pub(crate) fn add(&mut self, steps: u64, gpu: Nanos, host_wait: Nanos) {
        self.steps += steps;
        self.gpu += gpu;
        self.host_wait += host_wait;
    }
}

/// A fixed time plus a time per token, for studies of scheduling alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LinearCost {
    /// The time of any step.
    pub base: Nanos,
    /// What each token adds.
    pub per_token: Nanos,
}

impl StepCost for LinearCost {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        let tokens = ranks.iter().map(Batch::tokens).max().unwrap_or(0);
        Ok(StepTime::new(Nanos::ZERO, self.base + self.per_token * tokens.into()))
    }
}
