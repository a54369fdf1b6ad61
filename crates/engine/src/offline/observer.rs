//! What an offline run tells the outside as it goes.

use servesim_base::{Nanos, Result};

use crate::{Dropped, Outcome, PoolState, Request, Step};

/// Receives a run's events, so that the run itself keeps nothing per request.
pub trait Observer {
    /// A request got its last token. Requests on different replicas can come out of time order.
    fn finished(&mut self, outcome: &Outcome) -> Result<()>;

    /// A request ended without its last token.
    fn dropped(&mut self, _request: &Request, _reason: Dropped) -> Result<()> {
        Ok(())
    }

    /// When to call [`Observer::sample`] next. Asked at the start and after each sample.
    fn next_sample(&self) -> Nanos {
        Nanos::NEVER
    }

    /// Its first sample later than `time`, if it can tell in advance. If not, a run that it samples
    /// keeps to one thread.
    fn sample_after(&self, _time: Nanos) -> Option<Nanos> {
        Some(self.next_sample()).filter(|&next| next == Nanos::NEVER)
    }

    /// The state of the entry pool at `time`, then that of the decode pool if there is one.
    fn sample(&mut self, _time: Nanos, _pools: &[PoolState]) -> Result<()> {
        Ok(())
    }

    /// Whether to call [`Observer::step`], which slows a run down. Asked once.
    fn wants_steps(&self) -> bool {
        false
    }

    /// A step was planned.
    fn step(&mut self, _step: &Step) -> Result<()> {
        Ok(())
    }
}
