//! The engine against a plain version of itself, and its invariants.

#![allow(clippy::unwrap_used)]

mod adapters;
mod cases;
mod driving;
mod fast_path;
mod fleets;
mod images;
mod offload;
mod plain;
mod pooling;
mod properties;
mod stalls;
mod surroundings;
mod trtllm;
mod workers;

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};
use servesim_base::{Nanos, Result};
use servesim_engine::offline::{self, Load};
use servesim_engine::router::RoundRobin;
use servesim_engine::{
    Batch, ClusterConfig, DecodeRun, Detail, Dropped, Fcfs, Forecast, FrontEnd, Observer, Outcome,
    PoolConfig, PoolState, Priority, ReplicaConfig, Request, Router, Rules, Run, SchedulerConfig,
    Step, StepCost, StepTime,
};

/// The same cases on every run, and no files left behind.
fn seeded(seed: u64) -> Config {
    Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

/// A scheduler's settings, its step times and its requests.
#[derive(Debug, Clone)]
struct Case {
    config: SchedulerConfig,
    rules: Rules,
    max_concurrency: Option<u32>,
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
    let adapters = 13 * batch.adapters + 170 * batch.adapter_loads + 900 * batch.adapter_reads;
    let images =
        u64::from(50 * batch.images.count + 9 * batch.images.tokens) + batch.images.squares;
    let features = u64::from(adapters) + images;
    Nanos(
        3000 + features + phases[0] + 2 * phases[1] + u64::from(11 * batch.sampling + batch.drafts),
    )
}

impl StepCost for Case {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        let slowest = ranks.iter().map(gpu_time).max().unwrap();
        Ok(StepTime::pipelined(self.host, (0..self.config.pipeline_stages).map(|_| slowest)))
    }

    /// Like a cost model, it stops short at some contexts.
    fn forecast(&mut self, run: &DecodeRun<'_>, times: &mut Forecast) -> u32 {
        let steps = run.steps.min(run.ranks[0].decode.longest_context % 23);
        let gpu = |step| {
            let ranks = run.ranks.iter().zip(run.growing).map(|(&(mut batch), &growing)| {
                batch.decode.advance(step, growing);
                gpu_time(&batch)
            });
            ranks.max().unwrap()
        };
        let stages = self.config.pipeline_stages as usize;
        for stage in times.reset(self.host, stages, steps.max(1) as usize) {
            (0..).zip(stage).for_each(|(step, time)| *time = gpu(step));
        }
        steps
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
    /// Without steps to report, replicas fast-forward.
    skips_steps: bool,
    /// The time between samples, if there are to be any.
    interval: Option<Nanos>,
    /// Each with how many requests had ended by then.
    samples: Vec<(Nanos, usize, PoolState)>,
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

    fn next_sample(&self) -> Nanos {
        self.interval.map_or(Nanos::NEVER, |it| it * (self.samples.len() as u64 + 1))
    }

    fn sample_after(&self, time: Nanos) -> Option<Nanos> {
        Some(self.interval.map_or(Nanos::NEVER, |it| it * (time.0 / it.0 + 1)))
    }

    fn sample(&mut self, time: Nanos, pools: &[PoolState]) -> Result<()> {
        self.samples.push((time, self.order.len(), pools[0]));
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
        let entry = self.pool(replicas, self.clone(), RoundRobin::default());
        Self { max_concurrency, ..self.clone() }.play(cluster(entry))
    }

    fn pool<'a>(
        &self,
        replicas: u32,
        cost: impl StepCost + 'a,
        router: impl Router + 'a,
    ) -> PoolConfig<'a> {
        let behaviour = self.rules.behaviour();
        let replica = ReplicaConfig {
            ranks: 1,
            scheduler: Arc::new(SchedulerConfig { behaviour, ..self.config.clone() }),
            rules: self.rules,
            policy: if self.priority { Arc::new(Priority) } else { Arc::new(Fcfs) },
            front_end: FrontEnd::default(),
            offload: None,
        };
        PoolConfig::new(replicas, replica, Box::new(cost), Box::new(router))
    }

    fn play(&self, cluster: ClusterConfig<'_>) -> Result<(Log, Run)> {
        self.play_into(Log::default(), cluster)
    }

    fn play_into(&self, mut log: Log, cluster: ClusterConfig<'_>) -> Result<(Log, Run)> {
        let requests = &mut self.requests.iter().cloned();
        let load = Load { requests, max_concurrency: self.max_concurrency };
        let run = offline::run(cluster, load, Vec::new(), &mut log)?;
        Ok((log, run))
    }
}

fn cluster(entry: PoolConfig<'_>) -> ClusterConfig<'_> {
    ClusterConfig { entry, decode: None, timeout: None, truncate: true, detail: Detail::Ends }
}
