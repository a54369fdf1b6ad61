//! The kernels of one pipeline stage, on each of its data-parallel ranks.

mod curved;
mod decode_run;
mod microbatches;

use rustc_hash::FxHashMap;
use servesim_base::{Component, Ledger, Nanos, Result};
use servesim_engine::Batch;
use servesim_model::Shard;

use self::curved::CurvedStep;
pub use self::microbatches::Microbatches;
use crate::additions::Additions;
use crate::attention::Attention;
use crate::breakdown::{Breakdown, Estimate, Part};
use crate::calls::{self, Call};
use crate::cells::Cells;
use crate::exchange::Exchange;
use crate::host::{Launch, Launcher};
use crate::source_id::SourceId;
use crate::sources::Sources;
use crate::{Activity, Graphs, physics};

/// Estimates and records the GPU time of one stage.
#[derive(Debug, Clone)]
pub struct Stage {
    shard: Shard,
    exchange: Exchange,
    sources: Sources,
    launcher: Launcher,
    graphs: Graphs,
    microbatches: Option<Microbatches>,
    additions: Option<Box<Additions>>,
    /// Its share of the model's layers, and so of a curve.
    share: f64,
    by_tokens: Cells,
    by_mean_tokens: Cells,
    by_logits: Cells,
    /// By rank, since each has its own contexts, and by kind of layer.
    attention: Vec<Vec<Attention>>,
    /// By whether they prefill, their size, and the positions that they sample.
    curved: FxHashMap<(bool, u32, u32), CurvedStep>,
    gaps: Nanos,
    /// The kernel time of each step's slowest rank, if there are several.
    slowest: Nanos,
    /// Room for that of each step of a run, and for one rank's.
    by_step: [Vec<Part>; 2],
    /// What no cell counts: the shared work of microbatches, and the steps of copies on other threads.
    recorded: Breakdown,
}

/// How one rank runs a step.
#[derive(Debug, Clone, Copy)]
struct Run {
    launch: Launch,
    /// Its tokens, padding included.
    tokens: u32,
    /// The mean of those over all ranks.
    mean_tokens: u32,
}

impl Run {
    /// Whether attention's kernels are launched one by one.
    #[inline]
    fn has_launches(self) -> bool {
        self.launch != Launch::Graph
    }
}

/// A rank's time in a step.
#[derive(Debug, Clone, Copy, Default)]
pub struct Spent {
    pub gpu: Part,
    /// Whether a curve has put the host's time into it.
    pub has_host: bool,
}

impl Stage {
    /// `shard` is this stage's, of a model with `layers` layers.
    pub fn new(
        shard: Shard,
        layers: usize,
        exchange: Exchange,
        sources: Sources,
        (launcher, graphs): (Launcher, Graphs),
        microbatches: Option<Microbatches>,
    ) -> Self {
        let kinds = calls::attention_kinds(&shard);
        let attention = kinds.map(|(heads, layers)| Attention::new(heads, layers)).collect();
        Self {
            share: shard.model.layers.len() as f64 / layers as f64,
            attention: vec![attention; shard.layout.dp as usize],
            additions: Additions::new(&shard),
            microbatches,
            shard,
            exchange,
            sources,
            launcher,
            graphs,
            by_tokens: Cells::with(graphs),
            by_mean_tokens: Cells::with(graphs),
            by_logits: Cells::default(),
            curved: FxHashMap::default(),
            gaps: Nanos::ZERO,
            slowest: Nanos::ZERO,
            by_step: Default::default(),
            recorded: Breakdown::default(),
        }
    }

    /// The time until every rank is done, launch gaps included. It is recorded `uses` times, which
    /// must be once if there are curves.
    #[inline]
    pub fn visit(&mut self, ranks: &[Batch], uses: u64) -> Result<Spent> {
        let (launch, mut spent) = match ranks {
            [batch] if self.microbatches.is_none() => {
                let (launch, tokens) = self.graphs.fit(batch);
                (
                    launch,
                    self.visit_rank(0, batch, Run { launch, tokens, mean_tokens: tokens }, uses)?,
                )
            }
            _ => self.visit_together(ranks, uses)?,
        };
        if !spent.has_host {
            let gaps = self.launcher.launching(launch, &ranks[0]).gaps(spent.gpu.time);
            self.gaps += gaps * uses;
            spent.gpu.time += gaps;
        }
        Ok(spent)
    }

    /// Whether its kernels take the same times as those of `other`, whatever their graphs.
    pub fn estimates_as(&self, other: &Self) -> bool {
        (&self.shard, &self.exchange) == (&other.shard, &other.exchange)
            && self.sources.are_like(&other.sources)
    }

    /// From now on neither this nor `other`, which estimates alike, repeats the other's estimates.
    pub fn share_estimates(&mut self, other: &Self) {
        self.by_tokens.known.clone_from(&other.by_tokens.known);
        self.by_mean_tokens.known.clone_from(&other.by_mean_tokens.known);
        self.by_logits.known.clone_from(&other.by_logits.known);
        for (own, other) in
            self.attention.iter_mut().flat_map(|it| it.iter_mut().zip(&other.attention[0]))
        {
            own.known.clone_from(&other.known);
        }
    }

    pub fn has_curves(&self) -> bool {
        self.sources.has_curves()
    }

    /// Whether a run of decode steps changes in nothing but attention's context.
    pub fn can_forecast(&self) -> bool {
        self.microbatches.is_none() && !self.has_curves()
    }

    /// How each of the `ranks` runs. As in vLLM, they pad to the largest batch if all fit a graph,
    /// and else all run eagerly. An idle rank runs a dummy token.
    #[inline]
    fn runs_of(&self, ranks: &[Batch]) -> (Launch, impl Fn(&Batch) -> Run + use<>) {
        let fits = ranks.iter().map(|batch| self.graphs.fit(batch));
        let (launch, padded) = fits.fold((Launch::Graph, 1), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let tokens =
            move |it: &Batch| if launch == Launch::Eager { it.tokens().max(1) } else { padded };
        let all: u64 = ranks.iter().map(|batch| u64::from(tokens(batch))).sum();
        let mean_tokens = all.div_ceil(ranks.len() as u64) as u32;
        (launch, move |batch: &Batch| Run { launch, tokens: tokens(batch), mean_tokens })
    }

    fn visit_together(&mut self, ranks: &[Batch], uses: u64) -> Result<(Launch, Spent)> {
        let (launch, run_of) = self.runs_of(ranks);
        let (mut slowest, parts) =
            (Spent::default(), self.microbatches.and_then(|it| it.count(ranks)));
        for (rank, batch) in ranks.iter().enumerate() {
            let run = run_of(batch);
            let spent = match parts {
                Some(count) => self.visit_microbatches((rank, batch), run, count, uses),
                None => self.visit_rank(rank, batch, run, uses)?,
            };
            slowest = std::cmp::max_by_key(slowest, spent, |it| it.gpu.time);
        }
        self.slowest += slowest.gpu.time * uses;
        Ok((launch, slowest))
    }

    #[inline(always)]
    fn visit_rank(&mut self, rank: usize, batch: &Batch, run: Run, uses: u64) -> Result<Spent> {
        let is_pure = (batch.prefill.tokens == 0) != (batch.decode.tokens == 0);
        let (mut gpu, has_attention, has_host) = if is_pure && self.sources.has_curves() {
            let CurvedStep { curves, lines, .. } = self.visit_curves(batch)?;
            (lines.part(), curves.covers(Component::Attention), curves.covers(Component::Host))
        } else {
            (self.visit_cells(batch, run, uses), batch.tokens() == 0, false)
        };
        for attention in self.attention[rank].iter_mut().filter(|_| !has_attention) {
            gpu = gpu + attention.visit(batch, run.has_launches(), uses, &self.sources);
        }
        Ok(Spent { gpu: gpu + self.visit_additions(batch, run.tokens, uses), has_host })
    }

    #[inline(always)]
    fn visit_additions(&mut self, batch: &Batch, tokens: u32, uses: u64) -> Part {
        match &mut self.additions {
            Some(it) if it.touch_decoding() || batch.images.count > 0 => {
                it.visit(batch, tokens, uses, &self.sources)
            }
            _ => Part::default(),
        }
    }

    /// Everything but attention and the host, from the cells.
    #[inline(always)]
    fn visit_cells(&mut self, batch: &Batch, run: Run, uses: u64) -> Part {
        let (layers, logits) = (self.visit_layers(run.tokens, uses), batch.sampling + batch.drafts);
        let Self { shard, exchange, sources, graphs, .. } = self;
        let own =
            layers + self.by_logits.visit(logits, uses, || logit_lines(shard, sources, logits));
        if exchange.is_empty() {
            return own;
        }
        let shared = || exchange_lines(exchange, sources, *graphs, run.mean_tokens);
        own + self.by_mean_tokens.visit(run.mean_tokens, uses, shared)
    }

    #[inline(always)]
    fn visit_layers(&mut self, tokens: u32, uses: u64) -> Part {
        let Self { shard, sources, graphs, .. } = self;
        self.by_tokens.visit(tokens, uses, || {
            let calls = calls::for_tokens(shard, &sources.gpu, tokens);
            estimate_calls(sources, calls, graphs.is_eager(tokens))
        })
    }

    /// Takes over the steps of a copy that has used no curves.
    pub fn absorb(&mut self, copy: &Self) {
        self.recorded.add_all(&copy.kernel_time(), 1);
        self.gaps += copy.gaps;
        self.slowest += copy.slowest;
    }

    /// Summed over ranks.
    fn kernel_time(&self) -> Breakdown {
        let mut breakdown = self.recorded.clone();
        for cells in [&self.by_tokens, &self.by_mean_tokens, &self.by_logits] {
            cells.add_into(&mut breakdown);
        }
        self.attention.iter().flatten().for_each(|attention| attention.add_into(&mut breakdown));
        self.curved.values().for_each(|step| breakdown.add_all(&step.lines, step.uses));
        self.additions.iter().for_each(|it| it.add_into(&mut breakdown));
        breakdown
    }

    /// What the kernels of its mean rank have done.
    pub fn activity(&self) -> Activity {
        let mut activity = self.kernel_time().shared_by(self.attention.len() as u64).activity();
        activity.running = activity.running.max(self.slowest);
        activity
    }

    /// Records the mean rank's time, as a trace would show it: its wait for the slowest is part of
    /// the collectives. `host_wait` is how long the stage waited for a step to be prepared.
    pub fn write_into(&self, ledger: &mut Ledger, host_wait: Nanos) {
        let mut breakdown = self.kernel_time().shared_by(self.attention.len() as u64);
        let modelled = Estimate::modelled;
        let wait = self.slowest.excess_over(breakdown.part().time);
        breakdown.add(Component::Collective, modelled(wait, SourceId::SlowestRank), 1);
        breakdown.add(Component::Host, modelled(self.gaps + host_wait, SourceId::Engine), 1);
        breakdown.write_into(ledger, |source| self.sources.name(source));
    }
}

fn logit_lines(shard: &Shard, sources: &Sources, positions: u32) -> Breakdown {
    estimate_calls(sources, calls::for_logits(shard, positions), false)
}

fn exchange_lines(
    exchange: &Exchange,
    sources: &Sources,
    graphs: Graphs,
    tokens: u32,
) -> Breakdown {
    let [all, hidden] = [exchange.calls(tokens), exchange.overlapping(tokens)]
        .map(|calls| estimate_calls(sources, calls, graphs.is_eager(tokens)));
    all.less(Component::Collective, hidden.part().time)
}

fn estimate_calls(sources: &Sources, calls: Vec<Call>, with_launch: bool) -> Breakdown {
    let mut breakdown = Breakdown::default();
    for Call { component, operator, count } in calls {
        breakdown.add(component, sources.estimate(&operator, with_launch), count.into());
        breakdown.add_work(physics::at_full_speed(&sources.gpu, &operator), count.into());
    }
    breakdown
}
