//! A deployment's own step cost.

use servesim_base::{Component, Evidence, Ledger, Nanos, Result};
use servesim_cost::{CostModel, CurveUsage};
use servesim_engine::{Batch, DecodeRun, Forecast, LinearCost, StepCost, StepTime, StepTotals};

#[derive(Debug, Clone)]
pub enum Cost {
    Linear(Staged),
    Model(Box<CostModel>),
    /// A cost model at the slow end of its interval: this many times as slow.
    Slowed(Box<CostModel>, f64),
}

impl StepCost for Cost {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        match self {
            Self::Linear(linear) => linear.price(ranks),
            Self::Model(model) => model.price(ranks),
            Self::Slowed(model, factor) => Ok(model.price(ranks)?.scaled(*factor)),
        }
    }

    fn forecast(&mut self, run: &DecodeRun<'_>, times: &mut Forecast) -> u32 {
        match self {
            Self::Linear(linear) => {
                linear.price(run.ranks).map_or(0, |time| times.repeat(&time, run.steps))
            }
            Self::Model(model) => model.forecast(run, times),
            Self::Slowed(model, factor) => {
                let steps = model.forecast(run, times);
                times.scale(*factor);
                steps
            }
        }
    }

    fn commit(&mut self, run: &DecodeRun<'_>, times: &Forecast) {
        match self {
            Self::Linear(_) => {}
            Self::Model(model) => model.commit(run, times),
            Self::Slowed(model, _) => {
                // Its ledger has the times before they were slowed.
                let mut own = Forecast::default();
                model.forecast(run, &mut own);
                model.commit(run, &own);
            }
        }
    }

    fn ledger(&self, totals: StepTotals) -> Ledger {
        match self {
            Self::Linear(linear) => linear.ledger(totals),
            Self::Model(model) => model.ledger(totals),
            Self::Slowed(model, factor) => {
                let mut ledger = Ledger::default();
                for line in model.ledger(StepTotals { host_wait: Nanos::ZERO, ..totals }).entries()
                {
                    let time = Nanos::from_millis(line.ms * factor);
                    ledger.add(line.component, &line.source, line.evidence, time);
                }
                ledger.add(Component::Host, "step cost", Evidence::Modelled, totals.host_wait);
                ledger
            }
        }
    }
}

impl Cost {
    /// The GPU time of a step in which each rank decodes one token, or zero if that is refused.
    /// It is entered in the ledger.
    pub fn least_step(&mut self, ranks: u32) -> Nanos {
        let mut batch = Batch::default();
        batch.decode.add(0, 1, None);
        batch.sampling = 1;
        self.price(&vec![batch; ranks as usize]).map_or(Nanos::ZERO, |it| it.gpu())
    }

    /// Makes every step of a cost model `factor` times as long.
    pub fn slow_down(&mut self, factor: f64) {
        if let Some(model) = self.model().filter(|_| factor > 1.0) {
            *self = Self::Slowed(Box::new(model.clone()), factor);
        }
    }

    pub fn curve_usage(&self) -> CurveUsage {
        self.model().map(CostModel::curve_usage).unwrap_or_default()
    }

    /// Takes the steps that copies of its model have timed into its own ledger.
    pub fn absorb(&mut self, copies: &[CostModel]) {
        if let Self::Model(model) = self {
            copies.iter().for_each(|copy| model.absorb(copy));
        }
    }

    pub fn model(&self) -> Option<&CostModel> {
        if let Self::Model(model) = self { Some(model) } else { None }
    }
}

/// A linear cost, shared evenly among pipeline stages.
#[derive(Debug, Clone, Copy)]
pub struct Staged {
    pub whole: LinearCost,
    pub stages: u32,
}

impl StepCost for Staged {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        let (whole, stages) = (self.whole.price(ranks)?, u64::from(self.stages));
        if stages == 1 {
            return Ok(whole);
        }
        let parts = (0..stages).map(|stage| Nanos(whole.gpu().0.saturating_add(stage) / stages));
        Ok(StepTime::pipelined(whole.host(), parts))
    }
}
