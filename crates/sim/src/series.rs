//! Each pool's state over the course of a run, in bounded memory.

use std::io::{self, Write};

use serde::Serialize;
use servesim_base::{Nanos, Result};
use servesim_engine::{Observer, Outcome, PoolState};

use crate::{Role, Scenario};

const FIRST_INTERVAL: Nanos = Nanos(10_000_000);
const MOST_POINTS: usize = 1000;
const HEADER: &str = "time_s,pool,replicas,paid_replicas,waiting,running,kv_use,prefill_tokens_per_s,output_tokens_per_s";

/// Observes a run at even intervals. Whenever it holds 1,000 points, it drops every other one and
/// doubles the interval, so it need not know how long the run will be.
#[derive(Debug, Clone)]
pub struct TimeSeries {
    roles: Vec<Role>,
    /// When the load begins.
    start: Nanos,
    interval: Nanos,
    /// The state of every pool at the end of each interval.
    samples: Vec<Vec<PoolState>>,
}

/// One pool over time.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PoolSeries {
    /// What the pool does.
    pub role: Role,
    /// In time order.
    pub points: Vec<SeriesPoint>,
}

/// A pool at an instant, and its throughput since the point before.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SeriesPoint {
    /// Seconds, on the clock of the arrivals.
    pub time_s: f64,
    /// Replicas that take requests.
    pub replicas: u32,
    /// Those, and the ones that start or drain.
    pub paid_replicas: u32,
    /// Requests that wait to be scheduled.
    pub waiting: u64,
    /// Requests that run.
    pub running: u64,
    /// The share of KV blocks that requests hold, from 0 to 1.
    pub kv_use: f64,
    /// Prompt tokens computed per second.
    pub prefill_tokens_per_s: f64,
    /// Output tokens per second.
    pub output_tokens_per_s: f64,
}

impl TimeSeries {
    /// An observer for one run of `scenario`.
    pub fn new(scenario: &Scenario) -> Self {
        let roles = scenario.fleet.pools.iter().map(|pool| pool.role).collect();
        let start = scenario.load.first_arrival();
        Self { roles, start, interval: FIRST_INTERVAL, samples: Vec::new() }
    }

    /// What it has seen, in the order in which a request meets the pools.
    pub fn pools(&self) -> Vec<PoolSeries> {
        let series = |(pool, &role)| PoolSeries { role, points: self.points(pool).collect() };
        self.roles.iter().enumerate().map(series).collect()
    }

    fn points(&self, pool: usize) -> impl Iterator<Item = SeriesPoint> {
        let mut previous = PoolState::default();
        self.samples.iter().zip(1..).map(move |(states, count)| {
            let (now, before) = (states[pool], std::mem::replace(&mut previous, states[pool]));
            let rate = |tokens: u64| tokens as f64 / self.interval.secs();
            SeriesPoint {
                time_s: (self.start + self.interval * count).secs(),
                replicas: now.replicas,
                paid_replicas: now.paid_replicas,
                waiting: now.waiting,
                running: now.running,
                kv_use: now.kv_use,
                prefill_tokens_per_s: rate(now.prefill_tokens - before.prefill_tokens),
                output_tokens_per_s: rate(now.output_tokens - before.output_tokens),
            }
        })
    }

    pub(crate) fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{HEADER}")?;
        for PoolSeries { role, points } in self.pools() {
            for it in points {
                let SeriesPoint { time_s, replicas, paid_replicas, waiting, running, .. } = it;
                write!(out, "{time_s},{role},{replicas},{paid_replicas},{waiting},{running},")?;
                let (prefill, output) = (it.prefill_tokens_per_s, it.output_tokens_per_s);
                writeln!(out, "{:.4},{prefill:.3},{output:.3}", it.kv_use)?;
            }
        }
        Ok(())
    }
}

impl Observer for TimeSeries {
    fn finished(&mut self, _: &Outcome) -> Result<()> {
        Ok(())
    }

    fn next_sample(&self) -> Nanos {
        self.start + self.interval * (self.samples.len() as u64 + 1)
    }

    fn sample_after(&self, time: Nanos) -> Option<Nanos> {
        let elapsed = time.excess_over(self.start).0;
        let doublings = elapsed / FIRST_INTERVAL.0 / MOST_POINTS as u64;
        let interval = FIRST_INTERVAL * (doublings + 1).next_power_of_two();
        Some(self.start + interval * (elapsed / interval.0 + 1))
    }

    fn sample(&mut self, _: Nanos, pools: &[PoolState]) -> Result<()> {
        self.samples.push(pools.to_vec());
        if self.samples.len() == MOST_POINTS {
            self.samples = self.samples.drain(..).skip(1).step_by(2).collect();
            self.interval = self.interval * 2;
        }
        Ok(())
    }
}
