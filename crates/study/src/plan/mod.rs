//! Finds the cheapest deployment that meets latency targets, or the most load that some GPUs take.
//!
//! The options resolve into a `Question`, which lists its `shapes`: the kinds of replica that could
//! start. Short runs `screen` them, and the `search` confirms the best `design`s made of them.

mod answer;
mod boundary;
mod candidate;
mod commands;
mod contender;
mod design;
mod evidence;
mod front;
mod headroom;
mod layouts;
mod leaders;
mod misses;
mod options;
mod pairs;
mod question;
mod screen;
mod search;
mod shape;
mod shapes;
mod space;
mod traffic;

use std::collections::BTreeMap;

use servesim_base::{Interrupt, Result};
use servesim_sim::{FORMAT_VERSION, Role};

pub use self::answer::{Candidate, FrontPoint, Plan, PlannedPool, Standing};
pub(crate) use self::candidate::settings;
use self::contender::Contender;
use self::evidence::Verdict;
pub use self::options::{Disaggregation, Goal, GpuLimit, PlanOptions};
use self::question::Question;
use self::search::Search;
use self::shape::Shape;
pub(crate) use self::shape::placed;
pub(crate) use self::shapes::{check_choices, distinct_gpus, product};
pub use self::space::Space;
use crate::jobs::{Executor, Runner};

/// Answers a planning question. The answer does not depend on the executor.
pub fn plan(options: &PlanOptions, executor: &dyn Executor) -> Result<Plan> {
    let question = Question::new(options)?;
    let shapes = question.shapes()?;
    let mut runner = Runner::new(executor, options.journal.as_deref(), options)?;

    let mut shown = Search::new(&question, &shapes, &mut runner)?.finalists()?;
    if shown.is_empty() {
        shown = question.nearest_misses(&Vec::from_iter(&shapes), question.top, &mut runner)?;
    }
    let leaders = question.leaders(&shown, question.top);
    runner.progress("finding the headroom");
    let passing = shown.iter().take_while(|it| question.verdict(&it.evidence) == Verdict::Met);
    let headrooms = question.headrooms(&Vec::from_iter(passing), &mut runner)?;
    let Contender { design, evidence, .. } = &shown[0];
    let limit = match headrooms.first() {
        Some(Some(headroom)) => question.limit(design, headroom, &mut runner)?,
        Some(None) => None,
        None => {
            let missed = evidence.readings.iter().find(|it| !it.meets(&question.targets));
            let why = question.failure(missed.unwrap_or(&evidence.readings[0]));
            Some(match design.caution() {
                ..=1.0 => why,
                times => format!("with its unchecked steps {times:.1} times as long, {why}"),
            })
        }
    };
    let designs = Vec::from_iter(leaders.listed.iter().map(|&place| &shown[place].design));
    let pareto_front = question.front(&designs, &mut runner)?;

    let candidate = |(place, it)| {
        let headroom = headrooms.get(place).and_then(|it: &Option<_>| it.as_ref());
        question.candidate(it, headroom.map(|it: &headroom::Headroom| it.share), &mut runner)
    };
    let all: Vec<_> = shown.iter().enumerate().map(candidate).collect::<Result<_>>()?;
    let candidates = Vec::from_iter(leaders.listed.iter().map(|&place| all[place].clone()));
    let mut best_by_gpu = BTreeMap::new();
    for gpu in question.gpu_names()? {
        let best = match leaders.by_gpu.get(&gpu) {
            Some(&place) => Some(all[place].clone()),
            None => nearest_miss_on(&gpu, &question, &shapes, &mut runner)?,
        };
        best_by_gpu.insert(gpu, best);
    }
    let dataset = options.bench_dataset.as_ref().map(|path| path.display().to_string());
    let dataset = dataset.unwrap_or_else(|| "bench.jsonl".to_owned());
    let (bench_command, has_dataset) = commands::bench(&candidates[0], &dataset)?;
    Ok(Plan {
        format_version: FORMAT_VERSION,
        model: question.model.name.clone(),
        goal: question.goal,
        targets: question.targets.clone(),
        max_gpus: question.max_gpus,
        bench_command,
        bench_dataset: has_dataset.then_some(dataset),
        warnings: question.doubts(&candidates[0]),
        candidates,
        best_by_gpu,
        limit,
        pareto_front,
        simulations: runner.finish(),
    })
}

/// Of each layout's first settings on a type of GPU, the one that comes nearest, if any can run.
fn nearest_miss_on(
    gpu: &str,
    question: &Question,
    shapes: &[Shape],
    runner: &mut Runner,
) -> Result<Option<Candidate>> {
    let is_split = |shape: &Shape| shape.role != Role::Aggregated;
    let mut own = Vec::from_iter(shapes.iter().filter(|shape| shape.gpu_name == gpu));
    own.dedup_by_key(|shape| shape.family);
    if own.iter().any(|shape| !is_split(shape)) {
        own.retain(|shape| !is_split(shape));
    }
    let misses = question.nearest_misses(&own, 1, runner).ok();
    Interrupt::check()?;
    misses.map(|it| question.candidate(&it[0], None, runner)).transpose()
}
