//! What a report draws of a run, in memory that does not grow with the number of requests.

use servesim_base::{Nanos, Result};
use servesim_engine::{Histogram, Observer, Outcome, PoolState};

use crate::options::Goodput;
use crate::{Scenario, TimeSeries};

/// The latencies that each request has one of, as `--goodput` names them.
const METRICS: [&str; 3] = ["ttft", "tpot", "e2el"];

/// Observes the pools over time, and how each class's latencies are spread.
#[derive(Debug, Clone)]
pub struct Recording {
    /// The pools over time.
    pub series: TimeSeries,
    /// TTFT, TPOT and end-to-end latency, for each class or else for the whole load.
    pub spreads: Vec<[Spread; 3]>,
}

/// One latency of one class.
#[derive(Debug, Clone)]
pub struct Spread {
    histogram: Histogram,
    /// Its `--goodput` limit, if it has one.
    pub target_ms: Option<f64>,
}

impl Recording {
    /// An observer for one run of `scenario`.
    pub fn new(scenario: &Scenario) -> Self {
        let spreads = |goodput: &[Goodput]| METRICS.map(|metric| Spread::new(metric, goodput));
        let spreads = match &scenario.load.classes[..] {
            [] => vec![spreads(scenario.options.load.goodput.as_deref().unwrap_or_default())],
            classes => classes.iter().map(|class| spreads(&class.goodput)).collect(),
        };
        Self { series: TimeSeries::new(scenario), spreads }
    }
}

impl Spread {
    fn new(metric: &str, goodput: &[Goodput]) -> Self {
        let limits = goodput.iter().filter_map(|it| it.limit_ms_on(metric));
        Self { histogram: Histogram::default(), target_ms: limits.reduce(f64::min) }
    }

    /// Each percentile, with the time that this share of the requests stayed within.
    pub fn percentiles_ms(&self, percents: impl Iterator<Item = f64>) -> Vec<(f64, f64)> {
        let mut seen = 0;
        let running = Vec::from_iter(self.histogram.buckets_ms().map(|(ms, count)| {
            seen += count;
            (ms, seen as f64)
        }));
        let at = |percent: f64| {
            let index = running.partition_point(|it| it.1 < seen as f64 * percent / 100.0);
            Some((percent, running.get(index)?.0))
        };
        percents.filter_map(at).collect()
    }
}

impl Observer for Recording {
    fn finished(&mut self, outcome: &Outcome) -> Result<()> {
        let class = usize::from(outcome.class).min(self.spreads.len() - 1);
        let tpot = outcome.tpot_ms().map(Nanos::from_millis);
        let times = [Some(outcome.ttft()), tpot, Some(outcome.e2e())];
        for (spread, time) in self.spreads[class].iter_mut().zip(times) {
            if let Some(time) = time {
                spread.histogram.record(time, 1);
            }
        }
        Ok(())
    }

    fn next_sample(&self) -> Nanos {
        self.series.next_sample()
    }

    fn sample_after(&self, time: Nanos) -> Option<Nanos> {
        self.series.sample_after(time)
    }

    fn sample(&mut self, time: Nanos, pools: &[PoolState]) -> Result<()> {
        self.series.sample(time, pools)
    }
}
