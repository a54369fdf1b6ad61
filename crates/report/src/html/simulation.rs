//! A run: its latencies against their targets, its pools over time, and where a step's time goes.

use std::collections::BTreeSet;

use servesim_base::{Component, LedgerEntry};
use servesim_sim::{Intervals, PoolSeries, Recording, SeriesPoint, Stability, Summary, Support};

use super::chart::{Axis, Chart, Mark, Place, Series, Style, thinned};
use super::page::{Figure, Section};
use super::{Html, Page, colours};
use crate::simulation::{backing, facts, latencies, measure_next};
use crate::text::{count, figure, percent, row};
use crate::{fleet, traffic};

impl Html for (&Summary, &Recording) {
    fn page(&self) -> Page {
        let &(summary, recording) = self;
        let setup = Section::new("Deployment and load", "").facts(facts(summary));
        Page::new("simulate", answer(summary))
            .figures(figures(summary))
            .sections([latency(summary, recording), over_time(recording), steps(summary), setup])
            .warnings(&summary.warnings)
    }
}

fn answer(summary: &Summary) -> String {
    let pools = summary.fleet.pools.iter().map(|pool| &pool.deployment);
    let gpus = pools.filter_map(|it| Some(format!("{} × {}", it.gpus, it.gpu.as_ref()?)));
    let subject = match &summary.deployment.model {
        Some(model) => format!("{model} on {}", Vec::from_iter(gpus).join(" and ")),
        None => "This deployment".to_owned(),
    };
    if summary.completed == 0 {
        return format!("{subject} finishes none of {} requests.", count(summary.num_prompts));
    }
    let is_overloaded = summary.stability == Stability::Overloaded;
    let verb = if is_overloaded { "is overloaded: it delivers" } else { "delivers" };
    let pace = match summary.latencies.tpot.mean {
        0.0 => String::new(),
        ms => format!(" and {} ms per token after it", figure(ms)),
    };
    let (rate, ttft) = (figure(summary.output_throughput), figure(summary.latencies.ttft.mean));
    format!("{subject} {verb} {rate} tokens/s, with a mean {ttft} ms to the first token{pace}.")
}

fn figures(summary: &Summary) -> Vec<Figure> {
    let (ttft, tpot) = (summary.latencies.ttft.mean, summary.latencies.tpot.mean);
    let mut figures = predictions([summary.output_throughput, ttft, tpot], summary.intervals);
    figures.extend(summary.request_goodput.map(|goodput| {
        let share = percent(goodput * summary.duration / summary.num_prompts.max(1) as f64);
        let note = format!("{} requests/s of goodput", figure(goodput));
        Figure::new("Requests within targets", share, "").note(note)
    }));
    figures.extend(summary.fleet.cost_per_million_output_tokens.map(|cost| {
        Figure::new("Cost", fleet::amount(cost), "").note("per million output tokens")
    }));
    figures.push(support(summary.support, &summary.unchecked));
    figures
}

pub fn support(support: Support, unchecked: &[String]) -> Figure {
    Figure::new("Support", support, "").note(backing(support, unchecked))
}

/// Output throughput, mean TTFT and mean TPOT with their intervals, but for any that is zero.
pub fn predictions(values: [f64; 3], intervals: Option<Intervals>) -> Vec<Figure> {
    let kinds = [
        ("Output", "tokens/s", intervals.map(|it| it.output_throughput)),
        ("First token (mean TTFT)", "ms", intervals.map(|it| it.mean_ttft_ms)),
        ("Per token (mean TPOT)", "ms", intervals.map(|it| it.mean_tpot_ms)),
    ];
    let known = kinds.into_iter().zip(values).filter(|&(_, value)| value > 0.0);
    Vec::from_iter(known.map(|((label, unit, interval), value)| {
        Figure::new(label, figure(value), unit).interval(interval)
    }))
}

fn latency(summary: &Summary, recording: &Recording) -> Section {
    let titles = ["First token (TTFT)", "Per output token (TPOT)", "End to end"];
    let charts = titles.into_iter().enumerate().map(|(metric, title)| {
        let spreads = recording.spreads.iter().map(|it| &it[metric]).enumerate();
        let curves = spreads.clone().map(|(class, spread)| {
            let percents = (0..100).map(f64::from).chain([99.5, 99.9, 100.0]);
            let points = spread.percentiles_ms(percents).into_iter().map(|(share, ms)| (ms, share));
            Series::new(summary.classes.get(class).map_or("", |it| &it.name), Style::Line, points)
        });
        let targets = spreads.filter_map(|(class, spread)| {
            let colour =
                if summary.classes.is_empty() { colours::RED } else { colours::nth(class) };
            spread.target_ms.map(|ms| Mark::new(format!("target {ms} ms"), Place::X(ms), colour))
        });
        let y = Axis::linear("Requests within it, %");
        Chart::new(title, Axis::fitting("Latency, ms"), y).series(curves).marks(targets)
    });
    Section::new("Latency", "Each curve shows the share of finished requests within a given time.")
        .charts(charts)
        .table("<>>>>", latencies(summary))
        .table("<>>>>><", traffic::class_rows(&summary.classes))
}

/// A line's name, and its height at a point.
type Line = (&'static str, fn(&SeriesPoint) -> f64);

fn over_time(recording: &Recording) -> Section {
    let pools = recording.series.pools();
    let chart = |title: &str, unit: &str, lines: &[Line]| {
        let series = pools.iter().flat_map(|PoolSeries { role, points, .. }| {
            let pool = if pools.len() > 1 { role.to_string() } else { String::new() };
            lines.iter().map(move |(name, height)| {
                let points = thinned(points.iter().map(|it| (it.time_s, height(it))));
                Series::new(format!("{pool} {name}").trim(), Style::Line, points)
            })
        });
        Chart::new(title, Axis::linear("Time, s"), Axis::linear(unit)).series(series)
    };
    let queue: [Line; 2] =
        [("running", |it| it.running as f64), ("waiting", |it| it.waiting as f64)];
    let mut charts = vec![
        chart("Queue", "Requests", &queue),
        chart("KV cache", "Held by requests, %", &[("", |it| 100.0 * it.kv_use)]),
        chart("Output", "Tokens/s", &[("", |it| it.output_tokens_per_s)]),
    ];
    let changes = |pool: &PoolSeries| {
        pool.points.array_windows().any(|[a, b]| a.paid_replicas != b.paid_replicas)
    };
    if pools.iter().any(changes) {
        let replicas: [Line; 2] =
            [("serving", |it| it.replicas.into()), ("paid for", |it| it.paid_replicas.into())];
        charts.push(chart("Autoscaling", "Replicas", &replicas));
    }
    Section::new("Over time", "Each point is the mean of a few samples.").charts(charts)
}

fn steps(summary: &Summary) -> Section {
    let ms = |counts: &dyn Fn(&LedgerEntry) -> bool| {
        let entries = summary.ledger.iter().filter(|it| counts(it));
        entries.map(|it| it.ms).sum::<f64>() / summary.steps.max(1) as f64
    };
    let total = ms(&|_| true);
    let of = |component: Component| ms(&|it| it.component == component);
    let mut components = Vec::from_iter(Component::ALL.into_iter().filter(|&it| of(it) > 0.0));
    components.sort_by(|&a, &b| of(b).total_cmp(&of(a)));

    let kinds = BTreeSet::from_iter(summary.ledger.iter().map(|it| it.evidence));
    let series = kinds.into_iter().map(|evidence| {
        let part = |&component| ms(&|it| (it.component, it.evidence) == (component, evidence));
        let name = format!("{evidence}, {}", percent(ms(&|it| it.evidence == evidence) / total));
        Series::bars(name, components.iter().map(part)).colour(colours::of_evidence(evidence))
    });
    let names = components.iter().map(ToString::to_string).collect();
    let chart = Chart::bars("By component and evidence", "Time per step, ms", names);
    let sources = summary.ledger.iter().map(|entry| {
        let ms = ms(&|it| it == entry);
        row![entry.component, entry.source, entry.evidence, format!("{ms:.3}"), percent(ms / total)]
    });
    let header = row!["Component", "Source", "Evidence", "ms", "Share"];
    Section::new("Step time", format!("The mean step takes {} ms.", figure(total)))
        .charts([chart.stacked().series(series)])
        .remarks([measure_next(&summary.measure_next)])
        .folded_table("The source of each part", "<<<>>", [header].into_iter().chain(sources))
}
