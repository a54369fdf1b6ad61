//! Kernel times over many shapes, cut down once to efficiency tables for one deployment's shapes.

mod built_in;
mod choice;
mod held_out;
mod limits;
mod neighbours;
mod recent;
mod shapes;

use rustc_hash::FxHashMap;
use servesim_base::Evidence;
use servesim_measure::{Kernel, KernelTimes, Shape, Table};
use servesim_model::{Gpu, KvDtype, LinkKind, Shard};

pub use built_in::timed_on;
use choice::choose;
pub use held_out::{HeldOut, held_out_errors};
use neighbours::Cache;

use crate::dispatch::Transport;
use crate::operator::Operator;
use crate::source_id::{SourceId, Supplied};

/// Shapes further than this from any that was timed count as extrapolated.
const NEAR: f64 = 1.5;

/// What decides which kernels a deployment runs, besides its GPU and formats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backends {
    /// Whose tables time the engine's own kernels: `vllm`, `sglang` or `trtllm`.
    pub library: &'static str,
    /// Whether it runs 8-bit and 16-bit experts on vLLM's Triton kernel, whatever the GPU.
    pub has_triton_experts: bool,
    /// Another library that was timed with the very kernel that it runs for dispatched experts.
    pub dispatched_experts_from: Option<&'static str>,
    /// The same for MXFP4 experts.
    pub mxfp4_experts_from: Option<&'static str>,
    /// How tokens reach the experts of other DP ranks.
    pub transport: Transport,
    /// How much older the engine's release is than the kernels that were timed.
    pub months_old: u32,
}

/// The efficiency tables of one deployment.
#[derive(Debug, Clone, Default)]
pub struct KernelTables {
    kv_dtype: KvDtype,
    is_dispatched: bool,
    tables: FxHashMap<(Kernel, Shape), EfficiencyTable>,
    /// What the ledger calls each [`SourceId::BuiltIn`].
    names: Vec<String>,
}

#[derive(Debug, Clone)]
struct EfficiencyTable {
    table: Table,
    /// The same before any allowance for cold caches, if this very shape was timed.
    as_timed: Option<Table>,
    source: SourceId,
    /// The best evidence that it can give, for the shapes and the GPU that it was cut from.
    at_best: Evidence,
}

/// What a table says of an operator.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    /// Measured over physical time.
    pub ratio: f64,
    /// How many times longer a measured point takes in serving, where its data is in no cache.
    pub cold: f64,
    pub source: SourceId,
    pub evidence: Evidence,
}

impl KernelTables {
    /// Cuts a table for each of `operators`: from the first of the user's `files` that has its
    /// kernel, or else from the built-in times.
    pub fn new(
        operators: &[Operator],
        shard: &Shard,
        (gpu, backends): (&Gpu, Backends),
        files: &[Supplied<KernelTimes>],
    ) -> Self {
        let is_dispatched = backends.transport != Transport::Gather && shard.layout.dp > 1;
        let mut this = Self { kv_dtype: shard.kv_dtype, is_dispatched, ..Self::default() };
        let built_in = built_in::nearest(gpu);
        for &operator in operators {
            let Some(key) = this.key(&operator).filter(|key| !this.tables.contains_key(key)) else {
                continue;
            };
            let cut = |times, timed_on: &Gpu, source| {
                let is_comparable = |shape| shapes::shares_links(key, shape, [gpu, timed_on]);
                let choice = choose(times, backends, key, is_comparable)?;
                let at_best = match choice.near.distance() {
                    0.0 if choice.is_own => Evidence::Measured,
                    ..NEAR => Evidence::Interpolated,
                    _ => Evidence::Extrapolated,
                };
                let table = |cache| choice.near.table(operator, timed_on, cache);
                let as_timed =
                    (at_best == Evidence::Measured).then(|| table(Cache::AsTimed)).flatten();
                Some((
                    choice.library,
                    EfficiencyTable { table: table(Cache::Cold)?, as_timed, source, at_best },
                ))
            };
            let users = (0..)
                .zip(files)
                .find_map(|(index, it)| cut(&it.data, gpu, SourceId::Kernels(index)));
            let found = users.map(|it| it.1).or_else(|| {
                // PCIe's speed is a trait of the server that was timed, not of its GPU.
                let is_over_pcie = shapes::ranks(key).is_some() && gpu.link.kind == LinkKind::Pcie;
                let (times, timed_on) = built_in.filter(|_| !is_over_pcie)?;
                let (library, cut) = cut(times, timed_on, SourceId::DataSheet)?;
                let (verb, at_best) = match timed_on.name == gpu.name {
                    true => ("built-in", cut.at_best),
                    false => ("borrowed", Evidence::Extrapolated),
                };
                let source = this.source(format!("{verb} {} {library} table", timed_on.name));
                Some(EfficiencyTable { source, at_best, ..cut })
            });
            this.tables.extend(found.map(|cut| (key, cut)));
        }
        this
    }

    #[inline]
    pub fn ratio(&self, operator: &Operator) -> Option<Found> {
        let (cut, point) = (self.tables.get(&self.key(operator)?)?, shapes::point(operator));
        let (in_serving, evidence) = cut.table.ratio(&point, 2);
        let evidence = evidence.max(cut.at_best);
        let as_timed = cut.as_timed.as_ref().filter(|_| evidence == Evidence::Measured);
        let ratio = as_timed.map_or(in_serving, |it| it.ratio(&point, 0).0);
        Some(Found { ratio, cold: in_serving / ratio, source: cut.source, evidence })
    }

    #[inline]
    fn key(&self, operator: &Operator) -> Option<(Kernel, Shape)> {
        shapes::key(operator, self.kv_dtype, self.is_dispatched)
    }

    pub fn name(&self, index: u16) -> &str {
        &self.names[usize::from(index)]
    }

    fn source(&mut self, name: String) -> SourceId {
        let index = self.names.iter().position(|it| *it == name).unwrap_or_else(|| {
            self.names.push(name);
            self.names.len() - 1
        });
        SourceId::BuiltIn(index as u16)
    }
}
