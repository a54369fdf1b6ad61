//! A plan: the ranked deployments, the trade between their two speeds, and what to run.

use serde_json::{Map, Value};
use servesim_sim::{Engine, Role, RouterName, Stability};
use servesim_study::{Candidate, Flaw, Goal, Plan, PlannedPool, Standing};

use crate::plot::{Axis, Scale, Series, plot};
use crate::text::{count, figure, percent, plain, row, table};
use crate::{Provenance, Report, printable};

/// The latencies that are shown where no target is on them.
const USUAL: [(&str, &str); 2] = [("ttft", "p99_ttft_ms"), ("tpot", "p99_tpot_ms")];

impl Report for Plan {
    fn terminal(&self) -> String {
        let parts = [heading(self), ranking(self), by_gpu(self), front(self), advice(self)];
        printable(&Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("\n"))
    }
}

fn heading(Plan { model, goal, targets, max_gpus, candidates, .. }: &Plan) -> String {
    let described = targets.iter().map(|it| match it.key() {
        "duration" => format!("a deadline of {} s", it.limit()),
        _ => it.to_string(),
    });
    let targets = match Vec::from_iter(described).join(", ") {
        none if none.is_empty() => "a steady load (add targets with --slo p99_ttft_ms=1000)".into(),
        list => list,
    };
    let first = &candidates[0];
    let what = match (first.meets_slo, goal) {
        (false, _) => {
            format!("Nothing on up to {max_gpus} GPUs serves {model}{} with", load(first))
        }
        (true, Goal::Cheapest) => format!("The cheapest ways to serve {model}{} with", load(first)),
        (true, _) => format!("The most load that {model} takes on up to {max_gpus} GPUs with"),
    };
    format!("{what} {targets}{}\n", if first.meets_slo { ":" } else { ". The nearest misses:" })
}

pub fn load(candidate: &Candidate) -> String {
    let parts = candidate.load.iter().filter(|(_, value)| *value != "inf");
    String::from_iter(parts.map(|(name, value)| match name.as_str() {
        "request_rate" => format!(" at {} requests/s", plain(value)),
        "rate_schedule" => format!(" at rates of {}", plain(value)),
        "speedup" => format!(" at {} x the trace", plain(value)),
        _ => format!(" to {} clients", plain(value)),
    }))
}

fn ranking(plan: &Plan) -> String {
    let (alignment, rows) = ranking_rows(plan);
    table(&alignment, rows) + &ranking_note(plan) + "\n"
}

fn by_gpu(plan: &Plan) -> String {
    let Some((alignment, rows)) = gpu_rows(plan) else { return String::new() };
    format!("The best on each type of GPU:\n{}", table(&alignment, rows))
}

/// The alignment and the rows of the table of candidates.
pub fn ranking_rows(plan: &Plan) -> (String, Vec<Vec<String>>) {
    rows(plan, (1..).zip(&plan.candidates).map(|(rank, it)| (rank.to_string(), Some(it))))
}

/// The same for the best on each type of GPU, if there are several.
pub fn gpu_rows(plan: &Plan) -> Option<(String, Vec<Vec<String>>)> {
    let bests = plan.best_by_gpu.iter().map(|(gpu, it)| (gpu.clone(), it.as_ref()));
    (plan.best_by_gpu.len() > 1).then(|| rows(plan, bests))
}

fn rows<'a>(
    plan: &Plan,
    labelled: impl Iterator<Item = (String, Option<&'a Candidate>)>,
) -> (String, Vec<Vec<String>>) {
    let is_targeted = |metric| plan.targets.iter().any(|it| it.key().contains(metric));
    let mut usual =
        Vec::from_iter(USUAL.into_iter().filter(|it| !is_targeted(it.0)).map(|it| it.1));
    if is_targeted("duration") {
        usual = vec!["gpu_hours"];
    }
    let first = &plan.candidates[0];
    let mut titles = row!["", "Deployment", "support", "GPUs"];
    titles.extend(plan.targets.iter().map(|it| it.key()).chain(usual.clone()).map(title));
    titles.push(if plan.goal == Goal::Cheapest { "headroom" } else { "load" }.to_owned());
    titles.extend(first.cost_per_hour.iter().flat_map(|_| row!["per hour", "per M tokens"]));
    titles.extend(first.cost.map(|_| "in all".to_owned()));

    let alignment = format!("><<{}", ">".repeat(titles.len()));
    let mut rows = vec![titles];
    for (label, candidate) in labelled {
        let Some(it) = candidate else {
            rows.push(row![label, "does not fit"]);
            continue;
        };
        let mut cells = row![label, pool(&it.pools[0]), it.support, it.gpus];
        cells.extend(it.targets.iter().map(standing));
        cells.extend(usual.iter().map(|&key| figure(it.figures[key].as_f64().unwrap_or(0.0))));
        cells.push(match (it.flaw, it.headroom) {
            (Some(Flaw::Dropped), _) => "drops requests".to_owned(),
            (Some(_), _) if it.stability == Stability::Overloaded => "overloaded".to_owned(),
            (Some(_), _) => "unstable".to_owned(),
            _ if plan.goal != Goal::Cheapest => load(it).chars().skip(" at ".len()).collect(),
            (None, share) => share.map_or("-".to_owned(), |it| format!("+{:.0}%", 100.0 * it)),
        });
        cells.extend(it.cost_per_hour.map(figure));
        cells.extend(it.cost_per_million_output_tokens.map(|cost| format!("{cost:.3}")));
        cells.extend(it.cost.map(figure));
        rows.push(cells);
        rows.extend(it.pools[1..].iter().map(|decode| row!["", pool(decode)]));
    }
    (alignment, rows)
}

pub fn ranking_note(plan: &Plan) -> String {
    let shown = || plan.candidates.iter().chain(plan.best_by_gpu.values().flatten());
    let standings = || shown().flat_map(|it| &it.targets);
    let notes = [
        (standings().any(|it| it.is_thin), "~ is met by less than the model's own error. "),
        (standings().any(|it| it.margin < 0.0), "! is missed, on this seed or on others. "),
        (
            shown().any(|it| it.caution > 1.0),
            "What is unchecked is sized for the slow end of its interval. ",
        ),
    ];
    let notes = String::from_iter(notes.into_iter().filter(|it| it.0).map(|it| it.1));
    let notes = match plan.candidates[0].figures.get("rejected").and_then(|it| it.as_u64()) {
        Some(left_out @ 1..) if plan.candidates[0].meets_slo => {
            format!(
                "{} requests are longer than the context, and left out. {notes}",
                count(left_out)
            )
        }
        _ => notes,
    };
    let runs = count(plan.simulations as u64);
    format!("{notes}Latencies are in ms, from {runs} simulations.")
}

/// `p99_ttft_ms` as `p99 TTFT`.
pub fn title(key: &str) -> String {
    match Vec::from_iter(key.split('_'))[..] {
        [statistic, metric, _] => format!("{statistic} {}", metric.to_uppercase()),
        ["duration"] => "duration, s".to_owned(),
        ["gpu", "hours"] => "GPU-hours".to_owned(),
        _ => key.to_owned(),
    }
}

fn standing(it: &Standing) -> String {
    let mark = match (it.margin < 0.0, it.is_thin) {
        (true, _) => "!",
        (_, true) => "~",
        _ => "",
    };
    let is_share = it.target.key() == "attainment";
    format!("{mark}{}", if is_share { percent(it.value) } else { figure(it.value) })
}

pub fn pool(it: &PlannedPool) -> String {
    let role = if it.role == Role::Aggregated { String::new() } else { format!("{} ", it.role) };
    let mut parts = vec![format!("{role}{} x {} {}", it.replicas, it.gpu, it.layout)];
    parts.extend((it.spare_replicas > 0).then(|| format!("{} spare", it.spare_replicas)));
    parts.extend(settings(it.engine, &it.settings));
    let is_usual = |router: &RouterName| match it.role {
        Role::Decode => *router == RouterName::LeastLoaded,
        _ => *router == RouterName::RoundRobin,
    };
    parts.extend(
        it.router.filter(|router| !is_usual(router)).map(|router| format!("{router} router")),
    );
    parts.join(", ")
}

/// A server's engine and settings, unless they are the defaults.
pub fn settings(engine: Engine, settings: &Map<String, Value>) -> Vec<String> {
    let named = settings.iter().map(|(name, value)| match name.as_str() {
        "max_num_batched_tokens" => format!("budget {value}"),
        "max_num_seqs" => format!("{value} seqs"),
        "num_speculative_tokens" => format!("{value} drafts"),
        "kv_cache_dtype" => format!("{} KV", plain(value)),
        "kv_offloading_size" => format!("{} GiB offload", plain(value)),
        _ => plain(value),
    });
    (engine != Engine::default()).then(|| engine.to_string()).into_iter().chain(named).collect()
}

fn front(plan: &Plan) -> String {
    let series = (0..plan.candidates.len()).map(|index| {
        let own = plan.pareto_front.iter().filter(|point| point.candidate == index);
        let points = own.map(|it| (it.tokens_per_s_per_user, it.tokens_per_s_per_gpu)).collect();
        Series { name: format!("layout {}", index + 1), points, joined: false }
    });
    let axis = |title| Axis { title, scale: Scale::Linear, label: |it| count(it.round() as u64) };
    let y = axis("Tokens/s per GPU: the best of these layouts, at any load");
    plot(&axis("per user"), &y, &Vec::from_iter(series))
}

fn advice(plan: &Plan) -> String {
    let first = &plan.candidates[0];
    let mut text = String::new();
    if let Some(limit) = &plan.limit {
        let name = if first.meets_slo { "What limits the first" } else { "Why the first misses" };
        text += &format!("{name}: {limit}.\n\n");
    }
    text.extend(commands(plan).into_iter().map(|(caption, line)| format!("{caption}\n  {line}\n")));
    text
}

/// What to run for the first candidate, in order, each with its caption.
pub fn commands(plan: &Plan) -> Vec<(String, String)> {
    let first = &plan.candidates[0];
    let starts = first.pools.iter().map(|it| {
        let job =
            if it.role == Role::Aggregated { String::new() } else { format!(" for {}", it.role) };
        let ranks = if it.routes_to_ranks { " that addresses each DP rank" } else { "" };
        let router = it.router.map(|router| format!(", behind a {router} router{ranks}"));
        let caption = format!("Start {} of these{job}{}:", it.replicas, router.unwrap_or_default());
        (caption, it.serve_command.clone())
    });
    let dataset = plan.bench_dataset.iter().flat_map(|path| ["--bench-dataset", path]);
    let arguments = first.simulate_args.iter().map(String::as_str).chain(dataset);
    let and_save = if plan.bench_dataset.is_some() { ", and save its requests" } else { "" };
    let repeat = (
        format!("Repeat the confirming run{and_save}:"),
        Provenance::command_line(["simulate"].into_iter().chain(arguments)),
    );
    let measure =
        "Measure the servers behind one address, and give bench.json to `servesim calibrate`:";
    starts.chain([repeat, (measure.to_owned(), plan.bench_command.clone())]).collect()
}
