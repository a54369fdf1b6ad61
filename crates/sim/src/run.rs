//! One run of a scenario, with whatever is plugged into it.

use std::collections::BTreeSet;
use std::sync::Arc;

use servesim_base::{Interrupt, Ledger, Nanos, Result};
use servesim_cost::CostModel;
use servesim_engine::{
    Dropped, Observer, Outcome, PoolState, Request, Router, SchedulingPolicy, Step, StepCost,
    offline,
};

use crate::budget::{self, Budget};
use crate::cost::Cost;
use crate::fleet::PoolPlan;
use crate::load::Load;
use crate::metrics::Metrics;
use crate::{
    CurveUsage, Depth, Doubts, Energy, Figures, Intervals, Latencies, MissingPoint, OverLength,
    Parameter, Role, Scenario, Summary,
};

/// Each thread estimates its own kinds of step, which a shorter share would not pay for.
const LEAST_PER_WORKER: u64 = 2000;
/// Beyond this, the thread that sends the requests cannot keep up.
const MOST_WORKERS: u64 = 8;

impl Scenario {
    /// Simulates it.
    pub fn run(&self) -> Result<Summary> {
        self.simulation().run()
    }

    /// The constants that its times can depend on.
    #[doc(hidden)]
    pub fn parameters(&self) -> Vec<Parameter> {
        let is_used =
            |&it: &Parameter| self.fleet.pools.iter().any(|pool| pool.deployment.uses(it));
        Parameter::ALL.into_iter().filter(is_used).collect()
    }

    /// A run into which a policy, a step cost or observers of your own can be plugged.
    pub fn simulation(&self) -> Simulation<'_> {
        let (policy, router, costs, observers, curve_usage) = Default::default();
        Simulation { scenario: self, policy, router, costs, observers, curve_usage, threads: 1 }
    }
}

/// A run about to start. [`Scenario::simulation`] makes one.
#[must_use]
pub struct Simulation<'a> {
    scenario: &'a Scenario,
    policy: Option<&'a dyn SchedulingPolicy>,
    router: Option<&'a mut dyn Router>,
    /// By pool.
    costs: [Option<&'a mut dyn StepCost>; 2],
    observers: Vec<&'a mut dyn Observer>,
    curve_usage: Option<&'a mut CurveUsage>,
    threads: usize,
}

impl<'a> Simulation<'a> {
    /// Replaces the scenario's scheduling policy.
    pub fn policy(self, policy: &'a dyn SchedulingPolicy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Replaces the router that requests arrive at.
    pub fn router(self, router: &'a mut dyn Router) -> Self {
        Self { router: Some(router), ..self }
    }

    /// Replaces the step cost of the pool that requests arrive at. The API server's time stays.
    pub fn cost(mut self, cost: &'a mut dyn StepCost) -> Self {
        self.costs[0] = Some(cost);
        self
    }

    /// Replaces the step cost of the decode pool, if there is one.
    pub fn decode_cost(mut self, cost: &'a mut dyn StepCost) -> Self {
        self.costs[1] = Some(cost);
        self
    }

    /// Adds an observer.
    pub fn observer(mut self, observer: &'a mut dyn Observer) -> Self {
        self.observers.push(observer);
        self
    }

    /// Has `usage` filled with how often each curve point was used, even if the run is refused.
    pub fn curve_usage(self, usage: &'a mut CurveUsage) -> Self {
        Self { curve_usage: Some(usage), ..self }
    }

    /// Lets it use up to `count` threads, if its replicas do not interact. No result depends on it.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: count, ..self }
    }

    /// A copy of the cost model for each thread that is worth starting, or none to stay on this one.
    fn worker_costs(&self) -> Vec<CostModel> {
        let Scenario { fleet, load, .. } = self.scenario;
        let deployment = &fleet.pools[0].deployment;
        let most =
            (load.count() / LEAST_PER_WORKER).min(deployment.engines().into()).min(MOST_WORKERS);
        let workers = self.threads.min(most as usize);
        let can_split = workers > 1 && self.costs[0].is_none() && !load.has_conversations;
        let model = deployment.cost.model().filter(|model| can_split && model.can_be_split());
        model.map_or_else(Vec::new, |model| vec![model.clone(); workers])
    }

    /// Runs until every request has finished, been rejected or timed out.
    ///
    /// If that does not show whether the deployment keeps up, longer runs follow, unobserved. Parts
    /// that were plugged in take no part in those, so with any the stability may stay unsure.
    pub fn run(self) -> Result<Summary> {
        let is_own = self.costs.iter().all(Option::is_none)
            && self.router.is_none()
            && self.policy.is_none();
        let (scenario, mut summary) = (self.scenario, self.run_unsettled()?);
        if is_own {
            scenario.settle(&mut summary, Depth::Whole)?;
        }
        Ok(summary)
    }

    /// The run alone. [`Scenario::settle`] does the rest.
    #[doc(hidden)]
    pub fn run_unsettled(self) -> Result<Summary> {
        let Scenario { options, fleet, load } = self.scenario;
        let are_replaced = [self.costs[0].is_some(), self.costs[1].is_some()];
        let is_own_model = self.costs.iter().all(Option::is_none)
            && matches!(fleet.decoding().cost, Cost::Model(_));
        let mut worker_costs = self.worker_costs();
        let mut own_costs = Vec::from_iter(fleet.pools.iter().map(|it| it.deployment.cost.clone()));
        let mut given_costs = self.costs;
        let costs = in_use(&mut own_costs, &mut given_costs);
        let mut config = fleet.config(costs.into_iter().map(|cost| Box::new(cost) as _));
        config.timeout = load.timeout;
        config.truncate = options.load.over_length == Some(OverLength::Truncate);
        if let Some(router) = self.router {
            (config.entry.router, config.entry.routes_to_ranks) = (Box::new(router), false);
        }
        if let Some(policy) = self.policy {
            let pools =
                [&mut config.entry].into_iter().chain(config.decode.as_mut().map(|it| &mut it.0));
            pools.for_each(|pool| pool.replica.policy = Arc::new(policy));
        }
        let (budget, last_decision) = (&Budget::new(fleet), fleet.last_decision());
        let requests = &mut load.requests().take_while(|request| budget.admits(request));
        let (metrics, others) = (Metrics::new(load), self.observers);
        let mut observers = Observers { load, metrics, budget, last_decision, others };
        let workers =
            worker_costs.iter_mut().map(|cost| cost as &mut (dyn StepCost + Send)).collect();
        let client = offline::Load { requests, max_concurrency: load.max_concurrency };
        let run = offline::run(config, client, workers, &mut observers);
        let run = run.and_then(|run| budget.check().and(budget::check_sums(&run)).map(|()| run));
        own_costs[0].absorb(&worker_costs);
        if let Some(usage) = self.curve_usage {
            for (key, count) in own_costs.iter().flat_map(Cost::curve_usage) {
                *usage.entry(key).or_default() += count;
            }
        }
        let (run, mut ledger) = (run?, Ledger::default());
        for (cost, pool) in in_use(&mut own_costs, &mut given_costs).iter().zip(&run.pools) {
            ledger.merge(cost.ledger(pool.steps));
        }
        let mut summary = observers.metrics.summarise(self.scenario, &run, &ledger);
        summary.measure_next = measure_next(&own_costs, &summary);
        let activities = own_costs.iter().map(|cost| cost.model().map(CostModel::activity));
        let activities = Vec::from_iter(activities);
        let pools = own_costs.iter_mut().zip(&fleet.pools).zip(are_replaced);
        let least_steps_ms =
            Vec::from_iter(pools.map(|((cost, pool), is_replaced)| match is_replaced {
                true => 0.0,
                false => cost.least_step(pool.deployment.ranks()).millis(),
            }));
        if is_own_model {
            back(self.scenario, &mut summary, least_steps_ms[least_steps_ms.len() - 1]);
            summary.energy = Energy::of(fleet, &run, &activities, &summary);
        }
        self.scenario.judge(&mut summary, &least_steps_ms);
        Ok(summary)
    }
}

/// Each pool's step cost: the one plugged in, or else its own.
fn in_use<'a>(
    own: &'a mut [Cost],
    given: &'a mut [Option<&mut dyn StepCost>],
) -> Vec<&'a mut dyn StepCost> {
    let pairs = own.iter_mut().zip(given);
    Vec::from_iter(pairs.map(|(own, given)| -> &mut dyn StepCost {
        if let Some(given) = given { &mut **given } else { own }
    }))
}

/// Says what backs the cost model's times, and how far off they may be.
fn back(scenario: &Scenario, summary: &mut Summary, least_step_ms: f64) {
    let backing = |pool: &PoolPlan| pool.deployment.backing(pool.role != Role::Aggregated);
    let backings = Vec::from_iter(scenario.fleet.pools.iter().filter_map(backing));
    summary.support = backings.iter().map(|it| it.support).max().unwrap_or_default();
    let is_open_loop = scenario.load.max_concurrency.is_none() && scenario.load.is_paced();
    summary.doubts = Doubts::of(summary, is_open_loop.then_some(least_step_ms));
    let Latencies { ttft, tpot, .. } = summary.latencies;
    let figures = Figures {
        ttft: ttft.mean,
        tpot: tpot.mean,
        throughput: summary.output_throughput,
        p99_ttft: ttft.p99,
        p99_tpot: tpot.p99,
    };
    let pools = (scenario.fleet.decoding(), &backings[..]);
    summary.intervals = Some(Intervals::around(figures, pools, summary.doubts));
    let unchecked = BTreeSet::from_iter(backings.iter().flat_map(|it| &it.unchecked));
    summary.unchecked = unchecked.into_iter().cloned().collect();
    summary.backings = backings;
}

fn measure_next(costs: &[Cost], summary: &Summary) -> Vec<MissingPoint> {
    let total = Nanos::from_millis(summary.step_time_ms);
    let models = costs.iter().filter_map(Cost::model);
    let mut points = Vec::from_iter(models.flat_map(|model| model.missing_points(total)));
    points.sort_by(|a, b| b.share.total_cmp(&a.share));
    points
}

/// Passes each event on to the metrics and to the caller's observers.
struct Observers<'a, 'b> {
    load: &'a Load,
    metrics: Metrics,
    budget: &'b Budget,
    last_decision: Nanos,
    others: Vec<&'a mut dyn Observer>,
}

impl Observer for Observers<'_, '_> {
    fn finished(&mut self, outcome: &Outcome) -> Result<()> {
        Interrupt::check()?;
        self.budget.release()?;
        self.metrics.finished(self.load, outcome);
        self.others.iter_mut().try_for_each(|observer| observer.finished(outcome))
    }

    fn dropped(&mut self, request: &Request, reason: Dropped) -> Result<()> {
        Interrupt::check()?;
        self.budget.release()?;
        self.metrics.dropped(request, reason);
        self.others.iter_mut().try_for_each(|observer| observer.dropped(request, reason))
    }

    fn next_sample(&self) -> Nanos {
        self.others.iter().map(|it| it.next_sample()).fold(self.last_decision, Nanos::min)
    }

    fn sample_after(&self, time: Nanos) -> Option<Nanos> {
        self.others
            .iter()
            .try_fold(self.last_decision, |next, it| Some(it.sample_after(time)?.min(next)))
    }

    fn sample(&mut self, time: Nanos, pools: &[PoolState]) -> Result<()> {
        if time >= self.last_decision {
            return Err(budget::too_many_decisions());
        }
        let mut due = self.others.iter_mut().filter(|observer| observer.next_sample() <= time);
        due.try_for_each(|observer| observer.sample(time, pools))
    }

    fn wants_steps(&self) -> bool {
        self.others.iter().any(|observer| observer.wants_steps())
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let mut interested = self.others.iter_mut().filter(|observer| observer.wants_steps());
        interested.try_for_each(|observer| observer.step(step))
    }
}
