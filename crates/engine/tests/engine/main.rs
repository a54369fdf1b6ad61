//! The engine against a plain version of itself, and its invariants.

#![allow(clippy::unwrap_used)]

mod cases;
mod fleets;
mod lanes;
mod offload;
mod plain;
mod properties;
mod sglang;
mod stalls;
mod trtllm;

use proptest::test_runner::TestCaseResult;
use proptest::test_runner::{Config, RngSeed};
use proptest::{prop_assert, prop_assert_eq};
use servesim_base::{Nanos, Result};
use servesim_engine::router::RoundRobin;
use servesim_engine::{
    Batch, Dropped, Fcfs, Fleet, FrontEnd, Observer, Outcome, Pool, Priority, ReplicaConfig,
    Request, Router, Run, SchedulerConfig, Step, StepCost, StepTime,
};

/// The same cases on every run, and no files left behind.
fn seeded(seed: u64) -> Config {
    Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

/// A scheduler's settings, its step times and its requests.
#[derive(Debug, Clone)]
struct Case {
    config: SchedulerConfig,
    priority: bool,
    host: Nanos,
    requests: Vec<Request>,
}

/// A cost that depends on every sum of a batch, so that a wrong sum moves every later time.
fn gpu_time(batch: &Batch) -> Nanos {
    let phases = [batch.prefill, batch.decode].map(|phase| {
        let reads = [phase.full, phase.local].map(|reads| 3 * reads.context + reads.pairs);
        u64::from(40 * phase.tokens + 7 * phase.longest_context) + reads[0] + 2 * reads[1]
    });
    Nanos(3000 + phases[0] + 2 * phases[1] + u64::from(11 * batch.sampling + batch.drafts))
}

impl StepCost for Case {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        let slowest = ranks.iter().map(gpu_time).max().unwrap();
        Ok(StepTime::pipelined(self.host, (0..self.config.pipeline_stages).map(|_| slowest)))
    }
}

#[derive(Debug, Default)]
struct Log {
    steps: Vec<Step>,
    /// By id.
    outcomes: Vec<Outcome>,
    dropped: Vec<(u64, Dropped)>,
    /// The ids of both, as they came.
    order: Vec<u64>,
    /// Without steps to report, replicas cruise.
    skips_steps: bool,
}

impl Observer for Log {
    fn finished(&mut self, outcome: &Outcome) -> Result<()> {
        let place = self.outcomes.partition_point(|other| other.id < outcome.id);
        self.outcomes.insert(place, *outcome);
        self.order.push(outcome.id);
        Ok(())
    }

    fn dropped(&mut self, request: &Request, reason: Dropped) -> Result<()> {
        self.dropped.push((request.id, reason));
        self.order.push(request.id);
        Ok(())
    }

    fn wants_steps(&self) -> bool {
        !self.skips_steps
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        self.steps.push(step.clone());
        Ok(())
    }
}

impl Case {
    fn run(&self, replicas: u32, max_concurrency: Option<u32>) -> Result<(Log, Run)> {
        let (mut cost, mut router) = (self.clone(), RoundRobin::default());
        let entry = self.pool(replicas, &mut cost, &mut router);
        self.play(Fleet { max_concurrency, ..fleet(entry) })
    }

    /// Compares a run on the fast path with one that plans every step.
    fn check_fast_path(mut self) -> TestCaseResult {
        let (fast, fast_run) = self.run(1, None)?;
        self.config.fast_path = false;
        let (planned, planned_run) = self.run(1, None)?;
        prop_assert_eq!(fast.steps, planned.steps);
        prop_assert_eq!(fast.outcomes, planned.outcomes);
        prop_assert!(fast_run.token_gaps == planned_run.token_gaps);
        Ok(())
    }

    fn pool<'a>(
        &'a self,
        replicas: u32,
        cost: &'a mut dyn StepCost,
        router: &'a mut dyn Router,
    ) -> Pool<'a> {
        let replica = ReplicaConfig {
            ranks: 1,
            scheduler: &self.config,
            policy: if self.priority { &Priority } else { &Fcfs },
            front_end: FrontEnd::default(),
            offload: None,
        };
        let (routes_to_ranks, router_delay, max_queued, autoscaler) = Default::default();
        Pool {
            replicas,
            replica,
            cost,
            router,
            routes_to_ranks,
            router_delay,
            max_queued,
            autoscaler,
        }
    }

    fn play(&self, fleet: Fleet<'_>) -> Result<(Log, Run)> {
        self.play_into(Log::default(), fleet)
    }

    fn play_into(&self, mut log: Log, fleet: Fleet<'_>) -> Result<(Log, Run)> {
        let run = servesim_engine::run(fleet, &mut self.requests.iter().cloned(), &mut log)?;
        Ok((log, run))
    }
}

fn fleet(entry: Pool<'_>) -> Fleet<'_> {
    Fleet { entry, decode: None, max_concurrency: None, timeout: None, truncate: true }
}
