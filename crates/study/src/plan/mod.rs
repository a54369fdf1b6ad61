//! Finds the cheapest deployment that meets latency targets, or the most load that some GPUs take.
//!
//! The options resolve into a `SearchSpec`, which lists its replica configs: the kinds of replica
//! that could start. Short runs `screen` them, and the `search` confirms the best deployments made
//! of them.

mod answer;
mod bisection;
mod candidate;
mod commands;
mod confirmation;
mod deployment;
mod describe;
mod enumerate;
mod features;
mod headroom;
mod layouts;
mod misses;
mod offload;
mod options;
mod pairs;
mod pareto;
mod replica;
mod screen;
mod search;
mod shortlist;
mod space;
mod spec;
mod traffic;

use std::collections::BTreeMap;

use servesim_base::{Interrupt, Result, Warning, WarningKind};
use servesim_sim::{FORMAT_VERSION, Role};

pub use self::answer::{Candidate, ParetoPoint, Plan, PlannedPool, SloStatus};
use self::candidate::SearchCandidate;
use self::confirmation::Verdict;
pub(crate) use self::describe::settings;
pub use self::options::{Disaggregation, Goal, GpuLimit, PlanOptions};
pub use self::pareto::retain_pareto_front;
use self::replica::ReplicaConfig;
pub(crate) use self::replica::placed;
use self::search::Search;
pub use self::space::Space;
pub(crate) use self::space::{check_choices, distinct_gpus, product};
use self::spec::SearchSpec;
use crate::jobs::{Executor, Metric, Runner};

/// Searches for the best deployments. The answer does not depend on the executor.
pub fn plan(options: &PlanOptions, executor: &dyn Executor) -> Result<Plan> {
    let spec = SearchSpec::new(options)?;
    let configs = spec.configs()?;
    let mut runner = Runner::new(executor, options.journal.as_deref(), options)?;

    let mut shown = Search::new(&spec, &configs, &mut runner)?.finalists()?;
    if shown.is_empty() {
        shown = spec.nearest_misses(&Vec::from_iter(&configs), spec.top, &mut runner)?;
    }
    let shortlist = spec.shortlist(&shown, spec.top);
    runner.progress("finding the headroom");
    let passing = shown.iter().take_while(|it| spec.verdict(&it.runs) == Verdict::Met);
    let headrooms = spec.headrooms(&Vec::from_iter(passing), &mut runner)?;
    let SearchCandidate { deployment, runs, .. } = &shown[0];
    let limit = match headrooms.first() {
        Some(Some(headroom)) => spec.limit(deployment, headroom, &mut runner)?,
        Some(None) => None,
        None => {
            let why = spec.failure(runs.first_miss(&spec.targets));
            Some(match deployment.caution() {
                ..=1.0 => why,
                times => format!("with its unchecked steps {times:.1} times as long, {why}"),
            })
        }
    };
    let listed = shortlist.listed.iter().map(|&place| shown[place].deployment.clone());
    let pareto_front = spec.pareto_front(listed.collect(), &mut runner)?;

    let share = |place: usize| Some(headrooms.get(place)?.as_ref()?.share);
    let candidate = |(place, it)| spec.describe(it, share(place), &mut runner);
    let all: Vec<_> = shown.iter().enumerate().map(candidate).collect::<Result<_>>()?;
    let candidates = Vec::from_iter(shortlist.listed.iter().map(|&place| all[place].clone()));
    let mut best_by_gpu = BTreeMap::new();
    for gpu in spec.gpu_names()? {
        let best = match shortlist.by_gpu.get(&gpu) {
            Some(&place) => Some(all[place].clone()),
            None => nearest_miss_on(&gpu, &spec, &configs, &mut runner)?,
        };
        best_by_gpu.insert(gpu, best);
    }
    let dataset = options.bench_dataset.as_ref().map(|path| path.display().to_string());
    let dataset = dataset.unwrap_or_else(|| "bench.jsonl".to_owned());
    let (bench_command, has_dataset) = commands::bench(&candidates[0], &dataset)?;
    let mut warnings = spec.warnings(&candidates[0]);
    let power = Metric::TotalPower.of(&candidates[0].figures).zip(spec.max_power_w);
    warnings.extend(power.filter(|(drawn, cap)| drawn > cap).map(|(drawn, _)| {
        let message = format!(
            "the first deployment drew {drawn:.0} W in its run, more than its steps suggested; \
             plan again with a lower --max-power"
        );
        Warning::new(WarningKind::EngineLimit, message)
    }));
    Ok(Plan {
        format_version: FORMAT_VERSION,
        model: spec.model.name.clone(),
        goal: spec.goal,
        targets: spec.targets.clone(),
        max_gpus: spec.max_gpus,
        max_power_w: spec.max_power_w,
        bench_command,
        bench_dataset: has_dataset.then_some(dataset),
        warnings,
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
    spec: &SearchSpec,
    configs: &[ReplicaConfig],
    runner: &mut Runner,
) -> Result<Option<Candidate>> {
    let is_split = |config: &ReplicaConfig| config.role != Role::Aggregated;
    let mut own = Vec::from_iter(configs.iter().filter(|config| config.gpu_name == gpu));
    own.dedup_by_key(|config| config.family);
    if own.iter().any(|config| !is_split(config)) {
        own.retain(|config| !is_split(config));
    }
    let misses = spec.nearest_misses(&own, 1, runner).ok();
    Interrupt::check()?;
    misses.map(|it| spec.describe(&it[0], None, runner)).transpose()
}
