//! Kernel times over many shapes, cut down once to efficiency tables for one deployment's shapes.

mod built_in;
mod held_out;
mod limits;
mod neighbours;
mod shapes;

use rustc_hash::FxHashMap;
use servesim_base::{Collective, Evidence};
use servesim_measure::{Kernel, KernelTimes, Shape, Table};
use servesim_model::{Gpu, KvDtype, LinkKind, Shard};

pub use built_in::timed_on;
pub use held_out::{HeldOut, held_out_errors};
use neighbours::Neighbours;

use crate::operator::Operator;
use crate::sources::{SourceId, Supplied};

/// The order in which libraries stand in for the engine's own. TensorRT-LLM's kernels come first
/// because the other engines run many of them too, through FlashInfer.
const LIBRARIES: [&str; 4] = ["trtllm", "sglang", "vllm", "nccl"];
/// How much nearer another library's shape must be, in doublings, to displace the engine's own.
const LOYALTY: f64 = 0.7;
/// Shapes further than this from any that was timed count as extrapolated.
const NEAR: f64 = 1.5;

/// The efficiency tables of one deployment.
#[derive(Debug, Clone, Default)]
pub struct KernelTables {
    kv_dtype: KvDtype,
    tables: FxHashMap<(Kernel, Shape), Cut>,
    /// What the ledger calls each [`SourceId::BuiltIn`].
    names: Vec<String>,
}

#[derive(Debug, Clone)]
struct Cut {
    table: Table,
    source: SourceId,
    /// The best evidence that it can give, for the shapes and the GPU that it was cut from.
    at_best: Evidence,
}

impl KernelTables {
    /// Cuts a table for each of `operators`: from the first of the user's `files` that has its
    /// kernel, or else from the built-in times.
    pub fn new(
        operators: &[Operator],
        shard: &Shard,
        (gpu, engine): (&Gpu, &str),
        files: &[Supplied<KernelTimes>],
    ) -> Self {
        let mut this = Self { kv_dtype: shard.kv_dtype, ..Self::default() };
        let built_in = built_in::nearest(gpu);
        for &operator in operators {
            let Some(key) = shapes::key(&operator, shard.kv_dtype) else { continue };
            if this.tables.contains_key(&key) {
                continue;
            }
            let cut = |times, timed_on: &Gpu| {
                let (library, near) = choose(times, engine, key)
                    .filter(|_| shares_links(&operator, gpu, timed_on))?;
                let at_best = match near.distance() {
                    0.0 if library == engine || library == "nccl" => Evidence::Measured,
                    ..NEAR => Evidence::Interpolated,
                    _ => Evidence::Extrapolated,
                };
                Some((library, near.table(operator, timed_on)?, at_best))
            };
            let users = (0..).zip(files).find_map(|(index, file)| {
                let (_, table, at_best) = cut(&file.data, gpu)?;
                Some(Cut { table, source: SourceId::Kernels(index), at_best })
            });
            let found = users.or_else(|| {
                // PCIe's speed is a trait of the server that was timed, not of its GPU.
                let is_over_pcie =
                    matches!(key.0, Kernel::Collective(_)) && gpu.link.kind == LinkKind::Pcie;
                let (times, timed_on) = built_in.filter(|_| !is_over_pcie)?;
                let (library, table, at_best) = cut(times, timed_on)?;
                let (verb, at_best) = match timed_on.name == gpu.name {
                    true => ("built-in", at_best),
                    false => ("borrowed", Evidence::Extrapolated),
                };
                let source = this.source(format!("{verb} {} {library} table", timed_on.name));
                Some(Cut { table, source, at_best })
            });
            this.tables.extend(found.map(|cut| (key, cut)));
        }
        this
    }

    /// Measured over physical time, and what that rests on.
    #[inline]
    pub fn ratio(&self, operator: &Operator) -> Option<(f64, SourceId, Evidence)> {
        let cut = self.tables.get(&shapes::key(operator, self.kv_dtype)?)?;
        let (ratio, evidence) = cut.table.ratio(&shapes::point(operator), 2);
        Some((ratio, cut.source, evidence.max(cut.at_best)))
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

/// The library with the nearest shapes. The others are not unpacked if the engine's own will do.
fn choose<'a>(
    times: &'a KernelTimes,
    engine: &'a str,
    (kernel, shape): (Kernel, Shape),
) -> Option<(&'a str, Neighbours<'a>)> {
    let of = |library| {
        Some((library, Neighbours::new(times.sheet(library, kernel)?, kernel, shape, |_| true)?))
    };
    let own = of(engine);
    let to_beat = own.as_ref().map_or(f64::MAX, |it| it.1.distance() - LOYALTY);
    // No other library's all-reduce is like an engine's own.
    if to_beat <= 0.0 || (own.is_some() && kernel == Kernel::Collective(Collective::AllReduce)) {
        return own;
    }
    let others = LIBRARIES.into_iter().filter_map(of).filter(|it| it.1.distance() < to_beat);
    others.min_by(|a, b| a.1.distance().total_cmp(&b.1.distance())).or(own)
}

/// Collectives were timed on one direct link, and say nothing of a network or of another kind.
fn shares_links(operator: &Operator, gpu: &Gpu, timed_on: &Gpu) -> bool {
    let Operator::Collective { ranks, .. } = *operator else { return true };
    ranks <= gpu.link.domain && gpu.link.kind == timed_on.link.kind
}
