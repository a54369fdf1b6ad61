//! What `support` rests on: the kinds of deployment that were scored, and how far off predictions
//! were on GPUs that were not.

use std::collections::BTreeMap;
use std::path::Path;

use servesim_base::{Error, Result, stats};
use servesim_files::Table;
use servesim_sim::{Deployment, KernelSource, PerFigure, Scored};
use servesim_study::{Point, Prediction, read_benchmarks, validate};

use crate::scores::Run;

/// Fewer runs than this may all be wrong in the same way.
const LEAST_RUNS: usize = 3;
/// The columns that change a run and that `validate` does not read.
const UNREAD: [&str; 4] = ["speculative_method", "lora_adapters", "prefix_len", "vision_tokens"];

/// From the scored `runs`, and the table of runs from other labs at `field`.
pub fn scored(runs: &[Run<'_>], field: &Path) -> Result<Scored> {
    let mut counts = BTreeMap::<_, usize>::new();
    for backing in runs.iter().flat_map(|run| &run.predicted.backings) {
        *counts.entry(backing.traits.clone()).or_default() += 1;
    }
    let deployments = counts.into_iter().filter(|it| it.1 >= LEAST_RUNS).map(|it| it.0).collect();
    let points = unchecked_points(field)?;
    let ratios = |source| {
        let is_of = |it: &&Prediction| it.backings[0].unchecked_gpu == Some(source);
        let own = points
            .iter()
            .filter_map(|it| Some((it.predicted.as_ref().filter(is_of)?, it.measured)));
        Ok::<_, Error>(PerFigure {
            ttft: ends(own.clone().filter_map(|(ours, real)| Some(real.ttft_ms? / ours.ttft_ms)))?,
            tpot: ends(own.clone().filter_map(|(ours, real)| Some(real.tpot_ms? / ours.tpot_ms)))?,
            throughput: ends(own.filter_map(|(ours, real)| {
                Some(real.output_throughput? / ours.output_throughput)
            }))?,
        })
    };
    let (borrowed, data_sheet) =
        (ratios(KernelSource::Borrowed)?, ratios(KernelSource::DataSheet)?);
    Ok(Scored { deployments, borrowed, data_sheet })
}

/// The predictions for the plain runs on GPUs that were not scored.
fn unchecked_points(field: &Path) -> Result<Vec<Point>> {
    let mut table = Table::open(field, &UNREAD, &Default::default())?;
    let columns: Vec<_> = UNREAD.iter().map(|name| table.find(&[name])).collect::<Result<_>>()?;
    let mut plain = Vec::new();
    for benchmark in read_benchmarks(field)? {
        let row = table.next_row()?.ok_or_else(|| Error::new("it changed").at(field.display()))?;
        let is_plain = columns.iter().all(|&it| matches!(row.optional::<String>(it), Ok(None)));
        let deployment =
            benchmark.options.as_ref().ok().map(|it| Deployment::new(&it.deployment, 0));
        let backing = deployment.and_then(|it| it.ok()?.backing(false));
        plain.extend(
            (is_plain && backing.is_some_and(|it| it.unchecked_gpu.is_some())).then_some(benchmark),
        );
    }
    Ok(validate(&plain, &|| ()).points)
}

/// The 5th and the 95th percentile.
fn ends(ratios: impl Iterator<Item = f64>) -> Result<[f64; 2]> {
    let ends = stats::percentiles(&mut Vec::from_iter(ratios), [5.0, 95.0]);
    let ends = ends.ok_or_else(|| Error::new("no run from the field measured this figure"))?;
    Ok(ends.map(|ratio| (100.0 * ratio).round() / 100.0))
}
