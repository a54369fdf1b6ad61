//! A run, or one step, on one screen.

use std::collections::BTreeMap;

use servesim_base::LedgerEntry;
use servesim_model::{Formats, Layout};
use servesim_sim::{
    DeploymentSummary, Distribution, MissingPoint, Role, Stability, StepKind, StepSummary, Summary,
    Support,
};

use crate::text::{bar, count, figure, percent, row, table};
use crate::{Report, fleet, traffic};

impl Report for Summary {
    fn terminal(&self) -> String {
        let steps =
            ledger("Mean step", &self.ledger, self.steps) + &measure_next(&self.measure_next);
        let mut sections = vec![table("<<", facts(self)), table("<>>>>>", with_intervals(self))];
        sections.extend(traffic::classes(&self.classes));
        sections.push(steps);
        sections.join("\n")
    }
}

pub fn facts(summary: &Summary) -> Vec<Vec<String>> {
    let pools = summary.fleet.pools.iter().flat_map(|pool| match pool.role {
        Role::Prefill => deployment("Prefill pool", &pool.deployment),
        Role::Decode => deployment("Decode pool", &pool.deployment),
        _ => deployment("Deployment", &pool.deployment),
    });
    let mut facts = Vec::from_iter(pools);
    let hits = percent(summary.prefix_cache_hit_rate);
    let (tokens, preemptions) = (count(summary.kv_cache_tokens), count(summary.preemptions));
    let owner = if summary.deployment.dp > 1 { "DP rank" } else { "replica" };
    let cache =
        format!("{tokens} tokens per {owner}, {hits} prefix hits, {preemptions} preemptions");
    facts.extend([row!["KV cache", cache], row!["Load", summary.load]]);
    facts.extend(throughput(summary));
    facts.extend(traffic::facts(summary));
    facts.extend(fleet::facts(summary));
    let support = format!("{}: {}", summary.support, backing(summary.support, &summary.unchecked));
    facts.extend([row!["Stability", stability(summary)], row!["Support", support]]);
    facts
}

fn stability(summary: &Summary) -> String {
    let how = match (summary.stability, summary.sustained_share) {
        (Stability::Steady, _) => "it keeps up for as long as this load lasts".to_owned(),
        (_, Some(share)) => {
            format!("it sustains about {} of this load", whole_percent(share.min(0.99)))
        }
        (Stability::Overloaded, None) => "it gets more at once than it can run".to_owned(),
        _ if summary.makespan.is_some() => "a batch has no rate to keep up with".to_owned(),
        _ => "this run cannot tell whether it keeps up".to_owned(),
    };
    format!("{}: {how}", summary.stability)
}

/// What a level of support means, given what no real run had.
pub fn backing(support: Support, unchecked: &[String]) -> String {
    match support {
        Support::Checked => "real runs of such a deployment back these times".to_owned(),
        Support::Near => "real runs had each part of this deployment, but not together".to_owned(),
        Support::Unchecked if unchecked.is_empty() => "the step cost was replaced".to_owned(),
        Support::Unchecked => format!("no real run had {}", unchecked.join(" or ")),
    }
}

pub fn latencies(summary: &Summary) -> [Vec<String>; 5] {
    let latency = |name: &str, it: Distribution| {
        let cell = |ms: f64| if ms > 0.0 { figure(ms) } else { "-".to_owned() };
        row![name, cell(it.mean), cell(it.median), cell(it.p90), cell(it.p99)]
    };
    [
        row!["Latency, ms", "mean", "median", "p90", "p99"],
        latency("  First token (TTFT)", summary.latencies.ttft),
        latency("  Per output token (TPOT)", summary.latencies.tpot),
        latency("  Between tokens (ITL)", summary.latencies.itl),
        latency("  End to end", summary.latencies.e2el),
    ]
}

/// The latencies, and beside the two means that have one, their interval.
fn with_intervals(summary: &Summary) -> [Vec<String>; 5] {
    let mut rows = latencies(summary);
    if let Some(intervals) = summary.intervals {
        let range = |[low, high]: [f64; 2]| match high > 0.0 {
            true => format!("{} to {}", figure(low), figure(high)),
            false => "-".to_owned(),
        };
        rows[0].push("real mean, 90% sure".to_owned());
        rows[1].push(range(intervals.mean_ttft_ms));
        rows[2].push(range(intervals.mean_tpot_ms));
    }
    rows
}

pub fn measure_next(points: &[MissingPoint]) -> String {
    let named = points.iter().map(|MissingPoint { kind, size, share, .. }| match kind {
        StepKind::Decode => format!("decode of {size} requests ({})", whole_percent(*share)),
        StepKind::Prefill => format!("prefill of {size} tokens ({})", whole_percent(*share)),
    });
    match Vec::from_iter(named).join(", ") {
        nothing if nothing.is_empty() => nothing,
        list => format!("Measure next: {list}\n"),
    }
}

impl Report for StepSummary {
    fn terminal(&self) -> String {
        let (batch, mut facts) = (self.batch, deployment("Deployment", &self.deployment));
        let decode = batch.context.filter(|_| batch.decode > 0);
        let decode = decode.map(|context| format!("{} decoding at {context} tokens", batch.decode));
        let prefill = (batch.prefill > 0).then(|| format!("a prompt of {} tokens", batch.prefill));
        let parts: Vec<_> = decode.into_iter().chain(prefill).collect();
        facts.push(row!["Batch", parts.join(", and ")]);
        [table("<<", facts), ledger("Step", &self.ledger, 1)].join("\n")
    }
}

fn deployment(title: &str, it: &DeploymentSummary) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    if let Some((model, gpu)) = it.model.as_ref().zip(it.gpu.as_ref()) {
        let replicas =
            if it.replicas > 1 { format!("{} replicas of ", it.replicas) } else { "".into() };
        let layout = Layout { tp: it.tp, pp: it.pp, dp: it.dp, ep: it.ep };
        rows.push(row![title, format!("{model} on {} x {gpu} ({replicas}{layout})", it.gpus)]);
    }
    let limits = format!(
        "{} {}, up to {} requests and {} tokens a step",
        it.engine,
        it.engine_version,
        count(it.max_num_seqs.into()),
        count(it.max_num_batched_tokens.into()),
    );
    rows.push(row!["Engine", limits]);
    if it.num_speculative_tokens > 0 {
        rows.push(row!["Drafts", format!("{} per request and step", it.num_speculative_tokens)]);
    }
    if let (Some(memory), Some(formats), Some(kv_dtype)) =
        (it.memory, it.weight_formats, it.kv_cache_dtype)
    {
        let working = memory.activations + memory.non_torch + memory.graphs;
        let (weights, kv) = (memory.weights, memory.kv);
        let formats = weight_formats(formats, it.experts.is_some());
        let split =
            format!("{weights} weights ({formats}), {kv} KV ({kv_dtype}), {working} working");
        rows.push(row!["Per GPU", split]);
    }
    rows
}

/// The format of the weights, and that of the experts or the MLPs if it differs.
pub fn weight_formats(formats: Formats, has_experts: bool) -> String {
    let Formats { attention, dense, routed_experts, .. } = formats;
    let (name, other) = if has_experts { ("experts", routed_experts) } else { ("MLPs", dense) };
    if other == attention { other.to_string() } else { format!("{attention}, {name} {other}") }
}

fn throughput(summary: &Summary) -> Vec<Vec<String>> {
    let rates = format!(
        "{} output tokens/s ({} per GPU), {} requests/s",
        figure(summary.output_throughput),
        figure(summary.output_throughput / fleet::mean_gpus(summary).max(1.0)),
        figure(summary.request_throughput),
    );
    let finished =
        format!("{} requests in {} s", count(summary.completed), figure(summary.duration));
    let goodput = summary.request_goodput.map(|goodput| {
        let share = percent(goodput * summary.duration / summary.num_prompts as f64);
        row!["Goodput", format!("{} requests/s, {share} of those sent", figure(goodput))]
    });
    [row!["Finished", finished], row!["Throughput", rates]].into_iter().chain(goodput).collect()
}

/// Time per step by component, the largest first, each with what most of it rests on.
fn ledger(title: &str, entries: &[LedgerEntry], steps: u64) -> String {
    let total = entries.iter().fold(0.0, |sum, entry| sum + entry.ms);
    let per_step = |ms: f64| format!("{:.2} ms", ms / steps.max(1) as f64);
    let lines = sums(entries, |it| it.component).into_iter().map(|(ms, main)| {
        let part = if main.ms < 0.995 * ms { whole_percent(main.ms / ms) + " " } else { "".into() };
        let (share, basis) = (ms / total, format!("{part}{} ({})", main.evidence, main.source));
        row![format!("  {}", main.component), per_step(ms), percent(share), bar(share), basis]
    });
    let components = table("<>><<", [row![title, per_step(total)]].into_iter().chain(lines));
    let evidence = sums(entries, |it| it.evidence).into_iter();
    let evidence = evidence.map(|(ms, it)| format!("{} {}", percent(ms / total), it.evidence));
    match Vec::from_iter(evidence).join(", ") {
        nothing if nothing.is_empty() => components,
        list => format!("{components}In all: {list}\n"),
    }
}

/// The time of each group of entries, with the group's largest entry. The longest comes first.
fn sums<K: Ord>(entries: &[LedgerEntry], key: fn(&LedgerEntry) -> K) -> Vec<(f64, &LedgerEntry)> {
    let mut groups = BTreeMap::new();
    for entry in entries {
        let (sum, main) = groups.entry(key(entry)).or_insert((0.0, entry));
        *sum += entry.ms;
        if entry.ms > main.ms {
            *main = entry;
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by(|a, b| b.0.total_cmp(&a.0));
    groups
}

fn whole_percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
