//! The step cost that simulations use: the model's pipeline stages, then its drafter.

use servesim_base::{Ledger, Nanos, Result};
use servesim_engine::{Batch, DecodeRun, Forecast, StepCost, StepTime, StepTotals};
use servesim_model::{Shard, Task};

use crate::coverage::{Coverage, MissingPoint};
use crate::curves::CurveUsage;
use crate::exchange::Exchange;
use crate::routing::ExpertLoad;
use crate::sources::Sources;
use crate::stage::{Spent, Stage};
use crate::{Activity, Graphs, Host, Microbatches};

/// Estimates the steps of one model on one kind of GPU.
#[derive(Debug, Clone)]
pub struct CostModel {
    stages: Vec<Stage>,
    /// With the number of drafts that it proposes, one a pass.
    drafter: Option<(Stage, u32)>,
    /// Room for the batches of its passes, and for the times of the stages.
    passes: Vec<Batch>,
    times: Vec<Nanos>,
    /// If its tokens attend both ways, the most that one of a layer with a window attends to.
    both_ways: Option<u32>,
    host: Host,
    coverage: Coverage,
}

impl CostModel {
    /// A model with an empty ledger. The drafter of `shard`, if any, proposes `drafts` tokens.
    pub fn new(
        shard: &Shard,
        sources: &Sources,
        (host, graphs): (Host, Graphs),
        load: &ExpertLoad,
        drafts: u32,
        microbatches: Option<Microbatches>,
    ) -> Self {
        let layers = shard.model.layers.len();
        let stage = |index, shard: Shard, sources: Sources, load, microbatches, launcher| {
            let exchange = Exchange::new(&shard, index, &sources, load);
            Stage::new(shard, layers, exchange, sources, (launcher, graphs), microbatches)
        };
        let stages = (0..).zip(shard.stages());
        let stages = stages.map(|(index, it)| {
            let launcher = host.launcher(&it, &sources.gpu);
            stage(index, it, sources.clone(), load, microbatches, launcher)
        });
        // The model's expert load says nothing of another model's.
        let uniform = ExpertLoad::default();
        let drafter = shard.drafter.as_ref().map(|it| {
            let load = if it.is_head { load } else { &uniform };
            let launcher = host.drafts_launcher(&it.shard, &sources.gpu);
            (
                stage(0, it.shard.clone(), sources.for_drafter(&it.shard), load, None, launcher),
                drafts,
            )
        });
        let window = shard.model.layers.iter().find_map(|layer| layer.reach.window());
        Self {
            stages: stages.collect(),
            both_ways: (shard.model.task == Task::Encode).then(|| window.unwrap_or(0)),
            drafter,
            passes: Vec::new(),
            times: Vec::new(),
            host,
            coverage: Coverage::default(),
        }
    }

    /// Shares estimates with `other` from now on, if their kernels take the same times, and says
    /// whether they do. Copies share them anyway.
    pub fn share_estimates(&mut self, other: &Self) -> bool {
        let are_alike = self.all_stages().count() == other.all_stages().count()
            && self.all_stages().zip(other.all_stages()).all(|(a, b)| a.estimates_as(b));
        if are_alike {
            let own = self.stages.iter_mut().chain(self.drafter.as_mut().map(|it| &mut it.0));
            own.zip(other.all_stages()).for_each(|(own, other)| own.share_estimates(other));
        }
        are_alike
    }

    /// The model's, then the drafter's.
    fn all_stages(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().chain(self.drafter.as_ref().map(|it| &it.0))
    }

    /// Whether copies can each estimate some of a run's steps, for [`CostModel::absorb`]. With
    /// curves they cannot, as the points used before a refusal would depend on timing.
    pub fn can_be_split(&self) -> bool {
        !self.stages[0].has_curves()
    }

    /// Takes the steps that a copy has estimated into its own ledger.
    pub fn absorb(&mut self, copy: &Self) {
        self.stages.iter_mut().zip(&copy.stages).for_each(|(own, other)| own.absorb(other));
        if let Some((own, other)) = self.drafter.as_mut().zip(copy.drafter.as_ref()) {
            own.0.absorb(&other.0);
        }
        self.coverage.absorb(&copy.coverage);
    }

    /// What the kernels of one rank have done in the steps so far, summed over stages.
    pub fn activity(&self) -> Activity {
        self.all_stages().map(Stage::activity).fold(Activity::default(), Activity::plus)
    }

    /// How often each point of a curve has been used.
    pub fn curve_usage(&self) -> CurveUsage {
        self.stages[0].curve_usage()
    }

    /// The steps whose measurement would cover the most of `total`.
    pub fn missing_points(&self, total: Nanos) -> Vec<MissingPoint> {
        self.coverage.missing(total)
    }

    #[inline]
    fn preparation(&self, batch: &Batch, spent: Spent) -> Nanos {
        if spent.has_host { Nanos::ZERO } else { self.host.preparation(batch) }
    }

    fn price_in_parts(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        self.times.clear();
        let largest = largest(ranks);
        let mut spent = Spent::default();
        for stage in &mut self.stages {
            spent = stage.visit(ranks, 1)?;
            self.coverage.record(largest, spent.gpu.unmeasured);
            self.times.push(spent.gpu.time);
        }
        // Curves that cover even the host are of whole steps, drafting included.
        if let Some((drafter, drafts)) = self.drafter.as_mut().filter(|_| !spent.has_host) {
            *self.times.last_mut().expect("there is a stage") +=
                drafting(drafter, *drafts, ranks, &mut self.passes)?;
        }
        let host = ranks.iter().map(|batch| self.preparation(batch, spent)).max();
        Ok(StepTime::pipelined(host.unwrap_or_default(), self.times.iter().copied()))
    }
}

#[inline]
fn largest(ranks: &[Batch]) -> &Batch {
    ranks.iter().max_by_key(|batch| batch.tokens()).expect("there is a rank")
}

/// `batch` as an encoder sees it: with no causal mask, and a `window` around each token.
fn unmasked(mut batch: Batch, window: u32) -> Batch {
    let (tokens, prompts) = (u64::from(batch.tokens()), &mut batch.prefill);
    prompts.full.pairs = (2 * prompts.full.pairs).saturating_sub(tokens);
    prompts.local = prompts.full;
    prompts.local.pairs = prompts.full.pairs.min(tokens * u64::from(window));
    batch
}

/// The drafter reads all of the step's tokens for its first draft, then one a request for each other.
fn drafting(
    drafter: &mut Stage,
    drafts: u32,
    ranks: &[Batch],
    passes: &mut Vec<Batch>,
) -> Result<Nanos> {
    ranks.clone_into(passes);
    passes.iter_mut().for_each(|batch| batch.drafts = 0);
    let (first, others) = (drafter.visit(passes, 1)?.gpu.time, u64::from(drafts - 1));
    if others == 0 || passes.iter().all(|batch| batch.sampling == 0) {
        return Ok(first);
    }
    passes.iter_mut().for_each(|batch| *batch = one_token_each(batch));
    Ok(first + drafter.visit(passes, others)?.gpu.time * others)
}

/// The requests of `batch` that sample, decoding one more token at the mean context.
fn one_token_each(batch: &Batch) -> Batch {
    let Batch { prefill, decode, sampling, .. } = *batch;
    let mut next = Batch::default();
    (next.sampling, next.decode.sequences, next.decode.tokens) = (sampling, sampling, sampling);
    next.decode.longest_context = decode.longest_context;
    for (reads, context) in [
        (&mut next.decode.full, prefill.full.context + decode.full.context),
        (&mut next.decode.local, prefill.local.context + decode.local.context),
    ] {
        reads.context = context * u64::from(sampling) / u64::from(batch.sequences().max(1));
        reads.pairs = reads.context;
    }
    next
}

impl StepCost for CostModel {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        if let Some(window) = self.both_ways {
            return self
                .price_in_parts(&Vec::from_iter(ranks.iter().map(|&it| unmasked(it, window))));
        }
        let ([batch], [stage], None) = (ranks, &mut self.stages[..], &self.drafter) else {
            return self.price_in_parts(ranks);
        };
        let spent = stage.visit(ranks, 1)?;
        self.coverage.record(batch, spent.gpu.unmeasured);
        Ok(StepTime::new(self.preparation(batch, spent), spent.gpu.time))
    }

    fn forecast(&mut self, run: &DecodeRun<'_>, times: &mut Forecast) -> u32 {
        if self.drafter.is_some() || !self.stages[0].can_forecast() {
            return 0;
        }
        let mut steps = run.steps as usize;
        let host = run.ranks.iter().map(|batch| self.host.preparation(batch)).max();
        let stages = times.reset(host.unwrap_or_default(), self.stages.len(), steps);
        for (stage, times) in self.stages.iter_mut().zip(stages) {
            steps = match run.ranks {
                [first] => stage.forecast(first, run.growing[0], &mut times[..steps]),
                _ => stage.forecast_together(run, &mut times[..steps]),
            };
        }
        steps as u32
    }

    fn commit(&mut self, run: &DecodeRun<'_>, times: &Forecast) {
        let largest = largest(run.ranks);
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let times = &times.stage(index)[..run.steps as usize];
            let unmeasured = match run.ranks {
                [first] => stage.commit(first, run.growing[0], times),
                _ => stage.commit_together(run, times),
            };
            self.coverage.record(largest, unmeasured);
        }
    }

    fn ledger(&self, totals: StepTotals) -> Ledger {
        let (mut ledger, mut host_wait) = (Ledger::default(), totals.host_wait);
        for stage in self.all_stages() {
            stage.write_into(&mut ledger, std::mem::take(&mut host_wait));
        }
        ledger
    }
}
