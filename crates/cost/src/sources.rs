//! Choosing what an operator's time is estimated from: the user's measurements, then the built-in
//! tables, and the data sheet last.

use std::sync::Arc;

use servesim_base::{Bytes, Collective, Evidence, Nanos};
use servesim_measure::{Curves, Elementwise, KernelTimes, OperatorTable, Timings};
use servesim_model::{Format, Gpu, Layout, Shard};

use crate::breakdown::Estimate;
use crate::constants::{Constants, Parameter};
use crate::curves::{CurvePolicy, StepCurves};
use crate::dispatch::Transport;
use crate::factors::Factors;
use crate::kernels::{Backends, Found, KernelTables};
use crate::operator::Operator;
use crate::source_id::{SourceId, Supplied};
use crate::user_table::UserTable;
use crate::{calls, physics};

/// Everything that the user measured.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Measurements {
    /// Step curves, measured in serving. They come first.
    pub curves: Vec<Supplied<Curves>>,
    /// What to do between and beyond their points.
    pub curve_policy: CurvePolicy,
    /// Operators, timed alone.
    pub operators: Vec<Supplied<OperatorTable>>,
    /// Kernels, timed alone over many shapes.
    pub kernels: Vec<Supplied<KernelTimes>>,
    /// Collectives, timed alone.
    pub collectives: Vec<Supplied<Vec<Timings>>>,
}

impl Measurements {
    /// What the ledger calls each file.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let curves = self.curves.iter().map(|file| file.name.as_str());
        let operators = self.operators.iter().map(|file| file.name.as_str());
        let kernels = self.kernels.iter().map(|file| file.name.as_str());
        curves
            .chain(operators)
            .chain(kernels)
            .chain(self.collectives.iter().map(|file| file.name.as_str()))
    }
}

/// Everything that one deployment's operator times are estimated from. Cloning it is cheap.
#[derive(Debug, Clone)]
pub struct Sources {
    pub(crate) gpu: Gpu,
    backends: Backends,
    layout: Layout,
    measurements: Arc<Measurements>,
    user_tables: Arc<[UserTable]>,
    kernels: Arc<KernelTables>,
    /// The elementwise ops whose time is inside that of a larger one.
    absorbed: Vec<Elementwise>,
    factors: Factors,
    /// Those of the engine, before any profile.
    built_in: Factors,
}

impl Sources {
    /// Prepares the tables for the shapes of `shard`, on the kernels of those `backends`.
    /// The constants are the engine's own, then those to use.
    pub fn new(
        shard: &Shard,
        gpu: &Gpu,
        backends: Backends,
        measurements: Arc<Measurements>,
        [built_in, constants]: [Constants; 2],
    ) -> Self {
        let tables =
            measurements.operators.iter().map(|file| UserTable::new(&file.data, shard, gpu));
        let operators = calls::one_of_each(shard, gpu, backends.transport);
        let kernels = match &measurements.kernels[..] {
            [] => KernelTables::built_in(&operators, shard, gpu, backends),
            files => Arc::new(KernelTables::new(&operators, shard, (gpu, backends), files)),
        };
        let [built_in, factors] =
            [built_in, constants].map(|it| Factors::new(it, shard, gpu, backends.months_old));
        let mut this = Self {
            gpu: gpu.clone(),
            backends,
            layout: shard.layout,
            user_tables: tables.collect(),
            kernels,
            absorbed: Vec::new(),
            factors,
            built_in,
            measurements,
        };
        this.absorbed = operators.iter().flat_map(|it| this.timed_with(it)).copied().collect();
        this
    }

    /// The same for another model on these GPUs. Curves and operator tables are of one model only.
    pub(crate) fn for_drafter(&self, shard: &Shard) -> Self {
        let Measurements { kernels, collectives, .. } = Measurements::clone(&self.measurements);
        let shared = Measurements { kernels, collectives, ..Default::default() };
        Self::new(
            shard,
            &self.gpu,
            self.backends,
            Arc::new(shared),
            [self.built_in.constants, self.factors.constants],
        )
    }

    /// Whether they give the same times, if they are for the same shard.
    pub(crate) fn are_like(&self, other: &Self) -> bool {
        let inputs = |it: &Self| (it.backends, it.factors.constants, it.built_in.constants);
        inputs(self) == inputs(other)
            && (&self.gpu, &self.measurements) == (&other.gpu, &other.measurements)
    }

    pub(crate) fn transport(&self) -> Transport {
        self.backends.transport
    }

    pub(crate) fn name(&self, source: SourceId) -> &str {
        let files = &self.measurements;
        match source {
            SourceId::DataSheet => "data sheet",
            SourceId::SlowestRank => "waiting for the slowest rank",
            SourceId::FfnPool => "waiting for the FFN GPUs",
            SourceId::ContextExchange => "context parallelism",
            SourceId::Encoder => "vision encoder",
            SourceId::LoraProducts => "LoRA products",
            SourceId::LoraLoading => "loading adapters",
            SourceId::Engine => "engine constants",
            SourceId::BuiltIn(index) => self.kernels.name(index),
            SourceId::Kernels(index) => &files.kernels[usize::from(index)].name,
            SourceId::Curves(index) => &files.curves[usize::from(index)].name,
            SourceId::Operators(index) => &files.operators[usize::from(index)].name,
            SourceId::Collectives(index) => &files.collectives[usize::from(index)].name,
        }
    }

    #[inline]
    pub(crate) fn has_curves(&self) -> bool {
        !self.measurements.curves.is_empty()
    }

    pub(crate) fn curves(&self) -> StepCurves<'_> {
        StepCurves {
            files: &self.measurements.curves,
            policy: self.measurements.curve_policy,
            layout: self.layout,
        }
    }

    pub(crate) fn estimate(&self, operator: &Operator, with_launch: bool) -> Estimate {
        self.measured(operator, with_launch).unwrap_or_else(|| {
            let found = self.kernels.ratio(operator).unwrap_or_else(|| {
                let is_absorbed = match operator {
                    Operator::Elementwise { kind, .. } => self.absorbed.contains(kind),
                    _ => false,
                };
                let (source, evidence) = (SourceId::DataSheet, Evidence::Modelled);
                Found { ratio: if is_absorbed { 0.0 } else { 1.0 }, cold: 1.0, source, evidence }
            });
            let alone = Nanos::from_micros(found.ratio * physics::micros(&self.gpu, operator));
            let factor = found.cold * self.factors.of(operator);
            Estimate::new(alone, found.source, found.evidence).times(factor)
        })
    }

    /// The time of an operator that no table was cut for.
    pub(crate) fn modelled(&self, operator: &Operator) -> Nanos {
        let factor = self.factors.of(operator);
        Nanos::from_micros(factor * physics::micros(&self.gpu, operator))
    }

    pub(crate) fn constant(&self, parameter: Parameter) -> f64 {
        self.factors.constants[parameter]
    }

    /// The elementwise ops that are timed with `operator`, by the table that covers it.
    fn timed_with(&self, operator: &Operator) -> &'static [Elementwise] {
        let is_measured = self.measured(operator, false).is_some();
        let is_in_table = !is_measured && self.kernels.ratio(operator).is_some();
        match operator {
            // A user's table that times the write on its own is used for it all the same.
            Operator::Attention { .. } if is_measured || is_in_table => &[Elementwise::KvWrite],
            _ if !is_in_table => &[],
            Operator::Gemm { gemm, .. } if gemm.format != Format::Bf16 => &[Elementwise::Quantise],
            Operator::Experts { .. } => &[Elementwise::TopK, Elementwise::Sort],
            _ => &[],
        }
    }

    /// As the user measured it. The engine's factors belong to the built-in tables, so only what a
    /// profile changes about them applies.
    #[inline]
    pub(crate) fn measured(&self, operator: &Operator, with_launch: bool) -> Option<Estimate> {
        if self.user_tables.is_empty() && self.measurements.collectives.is_empty() {
            return None;
        }
        let estimate = self.timed_alone(operator, with_launch)?;
        let factor = self.factors.of(operator) / self.built_in.of(operator);
        Some(estimate.times(factor))
    }

    /// From the user's file that covers it best; of equals, the first.
    fn timed_alone(&self, operator: &Operator, with_launch: bool) -> Option<Estimate> {
        match *operator {
            Operator::Collective { kind, bytes, ranks } => {
                return self.collective(kind, bytes, ranks);
            }
            Operator::Dispatch { leg, tokens } => {
                return self.collective(Collective::Alltoall, leg.bytes(tokens), leg.ranks);
            }
            _ => {}
        }
        let offers = (0..).zip(self.user_tables.iter()).filter_map(|(index, table)| {
            let (ratio, evidence) = table.ratio(operator, with_launch)?;
            let time = Nanos::from_micros(ratio * physics::micros(&self.gpu, operator));
            Some(Estimate::new(time, SourceId::Operators(index), evidence))
        });
        offers.min_by_key(|offer| offer.evidence == Evidence::Extrapolated)
    }

    /// A group on as many nodes as the deployment's is preferred.
    fn collective(&self, kind: Collective, bytes: Bytes, ranks: u32) -> Option<Estimate> {
        let nodes = ranks.div_ceil(self.gpu.link.domain);
        let least_slope = crate::links::micros_per_byte(&self.gpu, kind, ranks);
        let files = (0..).zip(&self.measurements.collectives);
        let groups = files.flat_map(|(index, file)| file.data.iter().map(move |it| (index, it)));
        let matching = groups.filter(|(_, it)| (it.collective, it.ranks) == (kind, ranks));
        let offers = matching.filter_map(|(index, timings)| {
            let (micros, evidence) = timings.micros(bytes, least_slope)?;
            let (time, source) = (Nanos::from_micros(micros), SourceId::Collectives(index));
            Some((
                timings.nodes.is_some_and(|it| it != nodes),
                Estimate::new(time, source, evidence),
            ))
        });
        let rank = |(elsewhere, it): &(bool, Estimate)| {
            (*elsewhere, it.evidence == Evidence::Extrapolated)
        };
        offers.min_by_key(rank).map(|(_, estimate)| estimate)
    }
}
