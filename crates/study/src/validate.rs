//! Simulates measured runs and scores the predictions.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::Serialize;
use servesim_base::{Error, Result, Warning, WarningKind, stats};
use servesim_sim::{Backing, Constants, Doubts, FORMAT_VERSION, Options, Scenario, Support};

use crate::{Benchmark, Measured, Ranking};

/// The largest share of memory with which servers are usually started.
const MOST_MEMORY: f64 = 0.97;

/// Predictions beside measurements.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Validation {
    /// The version of this format.
    pub format_version: u32,
    /// One per benchmark, in their order.
    pub points: Vec<Point>,
    /// The errors, overall and by group.
    pub summary: ValidationSummary,
    /// Settings that had to be replaced by others, each once.
    pub warnings: Vec<Warning>,
}

/// One benchmark and what was predicted for it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// Its place among the data rows, from 1.
    pub row: usize,
    /// The model, as the table names it.
    pub model: String,
    /// The GPU, likewise.
    pub gpu: String,
    /// The engine, likewise.
    pub engine: String,
    /// Who measured it.
    pub source: String,
    /// What the client measured.
    #[serde(flatten)]
    pub measured: Measured,
    /// What was predicted, if it ran.
    #[serde(flatten)]
    pub predicted: Option<Prediction>,
    /// Why it did not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Means over the requests of a simulated run.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// Time to the first token.
    #[serde(rename = "predicted_ttft_ms")]
    pub ttft_ms: f64,
    /// Time per output token.
    #[serde(rename = "predicted_tpot_ms")]
    pub tpot_ms: f64,
    /// Output tokens per second.
    #[serde(rename = "predicted_output_throughput")]
    pub output_throughput: f64,
    /// Where the real mean TTFT lies nine times in ten.
    pub ttft_interval_ms: [f64; 2],
    /// The same for TPOT.
    pub tpot_interval_ms: [f64; 2],
    /// The same for throughput.
    pub output_throughput_interval: [f64; 2],
    /// What widens those.
    #[serde(skip)]
    pub doubts: Doubts,
    /// Whether the runs that the model was scored on had such a deployment.
    pub support: Support,
    /// The same in detail, by pool.
    #[serde(skip)]
    pub backings: Vec<Backing>,
    /// GPUs in all.
    pub gpus: u32,
    /// The run's warnings.
    pub warnings: Vec<Warning>,
}

/// The errors of a validation.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ValidationSummary {
    /// Over all rows.
    #[serde(flatten)]
    pub overall: Score,
    /// By model.
    pub by_model: Vec<Group>,
    /// By GPU.
    pub by_gpu: Vec<Group>,
    /// By engine.
    pub by_engine: Vec<Group>,
    /// By who measured.
    pub by_source: Vec<Group>,
    /// How well rows that differ only in layout are ranked.
    pub ranking: Ranking,
}

/// The rows that share a model, a GPU, an engine or a source.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// What they share.
    pub name: String,
    /// Their errors.
    #[serde(flatten)]
    pub score: Score,
}

/// The errors over some rows. Those that did not run are counted, but not scored.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// How many rows.
    pub rows: usize,
    /// How many of them ran.
    pub simulated: usize,
    /// Of mean TTFT.
    pub ttft: Option<Errors>,
    /// Of mean TPOT.
    pub tpot: Option<Errors>,
    /// Of output throughput.
    pub throughput: Option<Errors>,
}

/// Errors relative to the measurements, in percent.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Errors {
    /// The median of their sizes.
    pub median_percent: f64,
    /// The mean of their sizes.
    pub mean_percent: f64,
    /// Their median with signs: above zero, predictions are too high.
    pub bias_percent: f64,
}

/// Simulates every benchmark, on all cores, and calls `on_done` after each.
pub fn validate(benchmarks: &[Benchmark], on_done: &(dyn Fn() + Sync)) -> Validation {
    let point = |(index, benchmark): (usize, &Benchmark)| {
        let predicted = benchmark.predict();
        on_done();
        Point {
            row: index + 1,
            model: benchmark.model.clone(),
            gpu: benchmark.gpu.clone(),
            engine: benchmark.engine.clone(),
            source: benchmark.source.clone(),
            measured: benchmark.measured,
            error: predicted.as_ref().err().map(Error::to_string),
            predicted: predicted.ok(),
        }
    };
    let points: Vec<_> = benchmarks.par_iter().enumerate().map(point).collect();
    let summary = ValidationSummary {
        overall: Score::of(&points.iter().collect::<Vec<_>>()),
        by_model: groups(&points, |point| &point.model),
        by_gpu: groups(&points, |point| &point.gpu),
        by_engine: groups(&points, |point| &point.engine),
        by_source: groups(&points, |point| &point.source),
        ranking: Ranking::of(benchmarks, &points),
    };
    let warnings = substitutions(&points);
    Validation { format_version: FORMAT_VERSION, points, summary, warnings }
}

fn substitutions(points: &[Point]) -> Vec<Warning> {
    let all = points.iter().flat_map(|point| &point.predicted).flat_map(|it| &it.warnings);
    let kinds = [WarningKind::Substituted, WarningKind::ProfileMismatch];
    let distinct: BTreeSet<_> = all.filter(|it| kinds.contains(&it.kind)).collect();
    distinct.into_iter().cloned().collect()
}

/// Simulates a benchmark with these constants instead of the engine's.
pub fn predict_with(benchmark: &Benchmark, constants: &Constants) -> Result<Prediction> {
    let mut options = benchmark.options.clone()?;
    options.deployment.cost.constants = Some(constants.into());
    benchmark.predict_under(&options)
}

impl Benchmark {
    pub(crate) fn scenario(&self) -> Result<Scenario> {
        self.given.scenario(self.options.as_ref().map_err(Error::clone)?)
    }

    pub(crate) fn predict(&self) -> Result<Prediction> {
        self.predict_under(self.options.as_ref().map_err(Error::clone)?)
    }

    /// The run was real, so its requests did fit. If they do not with the engine's default share of
    /// memory, the record has left out a flag.
    fn predict_under(&self, options: &Options) -> Result<Prediction> {
        let attempt = |options| predict(&self.given.scenario(options)?);
        let mut roomier = options.clone();
        let share = *roomier.deployment.gpu_memory_utilization.get_or_insert(MOST_MEMORY);
        attempt(options).or_else(|error| {
            let mut prediction = attempt(&roomier).map_err(|_| error)?;
            let message = format!("some runs fit only with --gpu-memory-utilization {share}");
            prediction.warnings.push(Warning::new(WarningKind::Substituted, message));
            Ok(prediction)
        })
    }
}

fn predict(scenario: &Scenario) -> Result<Prediction> {
    // A prediction has no verdict on stability, so it needs no probe.
    let summary = scenario.simulation().run_unsettled()?;
    if summary.completed == 0 {
        let longest = summary.deployment.max_model_len;
        return Err(Error::new(format!("every request is over the {longest} tokens that fit")));
    }
    let intervals = summary.intervals.ok_or_else(|| {
        Error::new("a linear cost predicts no real run").fix("leave out --linear-cost")
    })?;
    Ok(Prediction {
        ttft_interval_ms: intervals.mean_ttft_ms,
        tpot_interval_ms: intervals.mean_tpot_ms,
        output_throughput_interval: intervals.output_throughput,
        doubts: summary.doubts,
        support: summary.support,
        backings: summary.backings,
        gpus: summary.fleet.pools.iter().map(|pool| pool.deployment.gpus).sum(),
        ttft_ms: summary.latencies.ttft.mean,
        tpot_ms: summary.latencies.tpot.mean,
        output_throughput: summary.output_throughput,
        warnings: summary.warnings,
    })
}

fn groups(points: &[Point], name: fn(&Point) -> &String) -> Vec<Group> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for point in points.iter().filter(|point| !name(point).is_empty()) {
        members.entry(name(point)).or_default().push(point);
    }
    let group =
        |(name, points): (&String, Vec<_>)| Group { name: name.clone(), score: Score::of(&points) };
    members.into_iter().map(group).collect()
}

impl Score {
    fn of(points: &[&Point]) -> Self {
        let ran = || points.iter().filter_map(|it| Some((it.predicted.as_ref()?, it.measured)));
        let errors = |ratio: fn(&Prediction, Measured) -> Option<f64>| {
            Errors::of(ran().filter_map(|(predicted, measured)| ratio(predicted, measured)))
        };
        Self {
            rows: points.len(),
            simulated: ran().count(),
            ttft: errors(|ours, real| Some(ours.ttft_ms / real.ttft_ms?)),
            tpot: errors(|ours, real| Some(ours.tpot_ms / real.tpot_ms?)),
            throughput: errors(|ours, real| Some(ours.output_throughput / real.output_throughput?)),
        }
    }
}

impl Errors {
    /// From ratios of predicted to measured.
    fn of(ratios: impl Iterator<Item = f64>) -> Option<Self> {
        let mut signed: Vec<_> = ratios.map(|ratio| 100.0 * (ratio - 1.0)).collect();
        let mut sizes: Vec<_> = signed.iter().map(|error| error.abs()).collect();
        Some(Self {
            mean_percent: stats::mean(&sizes)?,
            median_percent: stats::median(&mut sizes)?,
            bias_percent: stats::median(&mut signed)?,
        })
    }
}
