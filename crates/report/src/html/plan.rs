//! A plan: the ranked deployments, the Pareto front, and what to run.

use servesim_study::{Candidate, Goal, Plan};

use super::chart::{Axis, Chart, Mark, Place, Point, Series, Style};
use super::page::{Figure, Section};
use super::simulation::{predictions, support};
use super::{Html, Page, colours};
use crate::fleet::amount;
use crate::plan::{commands, gpu_rows, load, pool, ranking_note, ranking_rows, title};
use crate::text::{counted, figure};

impl Html for Plan {
    fn page(&self) -> Page {
        let (alignment, rows) = ranking_rows(self);
        let first = &self.candidates[0];
        let heading = if first.meets_slo { "The candidates" } else { "The nearest misses" };
        let name = if first.meets_slo { "What limits the first" } else { "Why the first misses" };
        let ranking = Section::new(heading, ranking_note(self))
            .table(&alignment, rows)
            .remarks(self.limit.iter().map(|limit| format!("{name}: {limit}.")))
            .charts((0..self.targets.len()).map(|target| against_target(self, target)));
        let by_gpu = gpu_rows(self).map(|(alignment, rows)| {
            Section::new("The best on each type of GPU", "").table(&alignment, rows)
        });
        let note =
            "Each point is a layout at a number of clients that no other beats in both speeds.";
        let trade = Section::new("Speed against efficiency", note).charts([front(self)]);
        Page::new("plan", answer(self))
            .figures(figures(first))
            .sections([ranking].into_iter().chain(by_gpu).chain([trade, to_run(self)]))
            .warnings(&self.warnings)
    }
}

fn answer(Plan { model, goal, targets, max_gpus, candidates, .. }: &Plan) -> String {
    let first = &candidates[0];
    let targets = targets.iter().map(|it| match it.key() {
        "attainment" => format!("attainment of at least {}", it.limit()),
        "duration" => format!("a deadline of {} s", it.limit()),
        latency => format!("{} within {} ms", title(latency), it.limit()),
    });
    let targets = Some(Vec::from_iter(targets).join(" and ")).filter(|it| !it.is_empty());
    let task =
        format!("{model}{} with {}", load(first), targets.as_deref().unwrap_or("a steady load"));
    let (gpus, budget) = (counted(first.gpus as usize, "GPU"), counted(*max_gpus as usize, "GPU"));
    match (first.meets_slo, goal) {
        (false, _) => format!("Nothing on up to {budget} serves {task}."),
        (true, Goal::Cheapest) => format!("The cheapest way to serve {task} takes {gpus}."),
        (true, _) => format!("At most, {budget} can serve {task}."),
    }
}

fn layout(candidate: &Candidate) -> String {
    Vec::from_iter(candidate.pools.iter().map(pool)).join(" + ")
}

fn figures(first: &Candidate) -> Vec<Figure> {
    let label = if first.meets_slo { "Deployment" } else { "Nearest miss" };
    let unit = if first.gpus == 1 { "GPU" } else { "GPUs" };
    let mut figures = vec![Figure::new(label, first.gpus, unit).note(layout(first))];
    figures.push(support(first.support, &first.unchecked));
    figures.extend(first.cost_per_hour.map(|cost| {
        let tokens = first.cost_per_million_output_tokens.map(amount);
        let note = tokens.map(|cost| format!("{cost} per million output tokens"));
        Figure::new("Cost", figure(cost), "per hour").note(note.unwrap_or_default())
    }));
    let values = ["output_throughput", "mean_ttft_ms", "mean_tpot_ms"]
        .map(|key| first.figures.get(key).and_then(|it| it.as_f64()).unwrap_or(0.0));
    figures.extend(predictions(values, first.intervals));
    figures
}

fn against_target(plan: &Plan, index: usize) -> Chart {
    let target = &plan.targets[index];
    let bars = plan.candidates.iter().zip(0..).filter_map(|(candidate, row)| {
        let x = candidate.targets.get(index)?.value;
        let point = Point { x, y: f64::from(row), details: vec![layout(candidate)] };
        Some(Series::new("", Style::Bars, [point]))
    });
    let unit = match target.key() {
        "attainment" => "Share of requests",
        "duration" => "Time, s",
        _ => "Latency, ms",
    };
    let names = (1..=plan.candidates.len()).map(|rank| format!("#{rank}")).collect();
    let mark =
        Mark::new(format!("target {}", target.limit()), Place::X(target.limit()), colours::INK);
    Chart::bars(title(target.key()), unit, names).stacked().series(bars).marks([mark])
}

fn front(plan: &Plan) -> Chart {
    let mut line = Vec::from_iter(
        plan.pareto_front.iter().map(|it| (it.tokens_per_s_per_user, it.tokens_per_s_per_gpu)),
    );
    line.sort_by(|a, b| a.0.total_cmp(&b.0));
    let layouts = plan.candidates.iter().enumerate().map(|(index, candidate)| {
        let points = plan.pareto_front.iter().filter(|it| it.candidate == index).map(|it| Point {
            x: it.tokens_per_s_per_user,
            y: it.tokens_per_s_per_gpu,
            details: vec![counted(it.max_concurrency as usize, "client")],
        });
        Series::new(format!("#{}: {}", index + 1, layout(candidate)), Style::Dots, points)
    });
    Chart::new(
        "The Pareto front",
        Axis::linear("Tokens/s per user"),
        Axis::linear("Tokens/s per GPU"),
    )
    .series([Series::new("", Style::Dashed, line).colour(colours::GREY)])
    .series(layouts)
}

fn to_run(plan: &Plan) -> Section {
    let add = |section: Section, (caption, line)| section.command(caption, line);
    commands(plan).into_iter().fold(Section::new("Run the first", ""), add)
}
