//! Results per conversation: how long each took, and when a batch of them was done.

use rustc_hash::FxHashMap;
use serde::Serialize;
use servesim_base::{Nanos, stats};
use servesim_engine::Outcome;

use crate::load::Load;

/// When the work of an offline batch was done, in seconds from its start. A conversation counts
/// once, at its last turn.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Makespan {
    /// Half of it.
    pub p50_s: f64,
    /// 90% of it.
    pub p90_s: f64,
    /// 99% of it.
    pub p99_s: f64,
    /// All of it.
    pub total_s: f64,
    /// The share of the total spent waiting for the last 10%, from 0 to 1.
    pub tail_share: f64,
}

/// How long conversations took, from first sending to last token, pauses included.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Conversations {
    /// Those of which a turn finished.
    pub count: u64,
    /// The mean, in seconds.
    pub mean_s: f64,
    /// The median.
    pub median_s: f64,
    /// The 99th percentile.
    pub p99_s: f64,
}

#[derive(Default)]
pub struct Sessions {
    /// The start and the end of each, if any has several turns.
    spans: FxHashMap<u64, (Nanos, Nanos)>,
    /// Otherwise the ends alone, if the load is a batch.
    ends_s: Vec<f64>,
}

impl Sessions {
    pub fn record(&mut self, load: &Load, it: &Outcome) {
        if load.has_conversations {
            let (start, end) = self.spans.entry(it.session).or_insert((it.arrival, it.finish));
            (*start, *end) = (it.arrival.min(*start), it.finish.max(*end));
        } else if load.is_batch {
            self.ends_s.push(it.finish.secs());
        }
    }

    pub fn conversations(&self) -> Option<Conversations> {
        // In order, as a sum of floats depends on that.
        let mut spans = Vec::from_iter(&self.spans);
        spans.sort_unstable_by_key(|it| *it.0);
        let mut times = Vec::from_iter(spans.iter().map(|(_, it)| (it.1 - it.0).secs()));
        Some(Conversations {
            count: times.len() as u64,
            mean_s: stats::mean(&times)?,
            median_s: stats::median(&mut times)?,
            p99_s: stats::percentile(&mut times, 99.0)?,
        })
    }

    pub fn makespan(mut self, load: &Load, start: Nanos) -> Option<Makespan> {
        let ends = self.spans.values().filter(|_| load.is_batch).map(|(_, end)| end.secs());
        self.ends_s.extend(ends);
        let mut by = |percent| Some(stats::percentile(&mut self.ends_s, percent)? - start.secs());
        let (p50_s, p90_s, p99_s, total_s) = (by(50.0)?, by(90.0)?, by(99.0)?, by(100.0)?);
        let tail_share = (total_s - p90_s) / total_s.max(f64::MIN_POSITIVE);
        Some(Makespan { p50_s, p90_s, p99_s, total_s, tail_share })
    }
}
