//! The trait through which the simulation learns how long a step takes.

use servesim_base::{Component, Evidence, Ledger, Nanos, Result};
use smallvec::{SmallVec, smallvec};

use crate::{Batch, Cruise};

/// Prices steps. One value serves all the replicas of a pool.
pub trait StepCost {
    /// The time of a step, given one batch per data-parallel rank. An idle rank's is empty.
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime>;

    /// Prices a run of one rank's decode steps as [`StepCost::price`] would, but perhaps faster.
    #[doc(hidden)]
    fn price_cruise(&mut self, cruise: &mut Cruise<'_>) -> Result<()> {
        cruise.step_by_step(self)
    }

    /// Accounts for the steps priced so far. The lines must sum to `totals`.
    fn ledger(&self, totals: StepTotals) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.add(Component::Other, "step cost", Evidence::Modelled, totals.gpu);
        ledger.add(Component::Host, "step cost", Evidence::Modelled, totals.host_wait);
        ledger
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
        let scaled = |time: Nanos| Nanos::from_micros(time.micros() * factor);
        Self::pipelined(scaled(self.host), self.stages.into_iter().map(scaled))
    }

    /// The GPU time, over all stages.
    pub fn gpu(&self) -> Nanos {
        self.stages.iter().copied().sum()
    }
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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
