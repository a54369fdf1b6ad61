//! Simulates measured runs and scores the predictions.

mod ranking;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::Serialize;
use servesim_base::{Error, Result, Warning, WarningKind, stats};
use servesim_sim::FORMAT_VERSION;

pub use self::ranking::{Picks, Ranking};
use crate::{Benchmark, Measured, Prediction};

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
    /// The model, as the table, the flags or the server's command name it.
    pub model: String,
    /// The GPU, likewise.
    pub gpu: String,
    /// The engine, likewise.
    pub engine: String,
    /// Who measured it.
    pub source: String,
    /// How well they documented it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub trust: String,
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
    /// By how well they documented it.
    pub by_trust: Vec<Group>,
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
    /// Of median TTFT.
    pub median_ttft: Option<Errors>,
    /// Of median TPOT.
    pub median_tpot: Option<Errors>,
    /// Of the p99 of TTFT.
    pub p99_ttft: Option<Errors>,
    /// Of the p99 of TPOT.
    pub p99_tpot: Option<Errors>,
    /// Of a GPU's mean power.
    pub power: Option<Errors>,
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

impl Validation {
    /// Fails if no row ran.
    pub fn check(&self) -> Result<()> {
        if self.summary.overall.simulated > 0 {
            return Ok(());
        }
        let first =
            self.points.iter().find_map(|it| it.error.as_deref()).unwrap_or("none is given");
        Err(Error::new(format!("no run could be simulated; the first: {first}")))
    }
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
            trust: benchmark.trust.clone(),
            measured: benchmark.measured,
            error: predicted.as_ref().err().map(Error::to_string),
            predicted: predicted.ok(),
        }
    };
    // One at a time, as the long runs stand together.
    let points: Vec<_> = benchmarks.par_iter().with_max_len(1).enumerate().map(point).collect();
    let summary = ValidationSummary {
        overall: Score::of(&points.iter().collect::<Vec<_>>()),
        by_model: groups(&points, |point| &point.model),
        by_gpu: groups(&points, |point| &point.gpu),
        by_engine: groups(&points, |point| &point.engine),
        by_source: groups(&points, |point| &point.source),
        by_trust: groups(&points, |point| &point.trust),
        ranking: Ranking::of(benchmarks.iter().zip(&points).map(|(run, it)| (run, &it.predicted))),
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
            median_ttft: errors(|ours, real| Some(ours.median_ttft_ms / real.median_ttft_ms?)),
            median_tpot: errors(|ours, real| Some(ours.median_tpot_ms / real.median_tpot_ms?)),
            p99_ttft: errors(|ours, real| Some(ours.p99_ttft_ms / real.p99_ttft_ms?)),
            p99_tpot: errors(|ours, real| Some(ours.p99_tpot_ms / real.p99_tpot_ms?)),
            power: errors(|ours, real| Some(ours.mean_power_w? / real.mean_power_w?)),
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
