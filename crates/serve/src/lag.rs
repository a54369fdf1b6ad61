//! How late tokens leave, which shows whether the host keeps up with simulated time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts};
use servesim_base::{Warning, WarningKind};

const LATE: Duration = Duration::from_millis(5);
const BUCKETS: [f64; 11] = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2.0, 10.0];
/// The log has a line if more than this share of the messages in a window were late.
const TOLERATED: f64 = 0.05;
const WINDOW: Duration = Duration::from_secs(2);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(30);
/// With fewer messages, one hiccup would pass that share.
const LEAST_MESSAGES: u64 = 100;

#[derive(Clone)]
pub struct Lag(Arc<Shared>);

struct Shared {
    histogram: Histogram,
    late: AtomicU64,
    window: Mutex<Window>,
}

/// The counts at its start.
struct Window {
    late: u64,
    all: u64,
    end: Instant,
}

impl Lag {
    pub fn new() -> Self {
        let help = "How long after their simulated time tokens were sent, on all ports.";
        let options =
            HistogramOpts::new("servesim_token_lag_seconds", help).buckets(BUCKETS.into());
        let histogram = Histogram::with_opts(options).expect("its name and buckets are valid");
        let window = Mutex::new(Window { late: 0, all: 0, end: Instant::now() + WINDOW });
        Self(Arc::new(Shared { histogram, late: AtomicU64::new(0), window }))
    }

    /// A message that was `due` leaves now.
    pub fn observe(&self, due: Instant) {
        let lag = due.elapsed();
        self.0.histogram.observe(lag.as_secs_f64());
        if lag > LATE {
            self.0.late.fetch_add(1, Relaxed);
        }
    }

    pub fn collect(&self) -> Vec<MetricFamily> {
        self.0.histogram.collect()
    }

    pub fn late_share(&self) -> f64 {
        self.0.late.load(Relaxed) as f64 / self.0.histogram.get_sample_count().max(1) as f64
    }

    /// Ends the window if it is time, and says if too much of it was late.
    pub fn warning(&self) -> Option<Warning> {
        let mut window = self.0.window.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Some(Instant::now()).filter(|&now| now >= window.end)?;
        let (late, all) = (self.0.late.load(Relaxed), self.0.histogram.get_sample_count());
        let count = Some(all - window.all).filter(|&count| count >= LEAST_MESSAGES)?;
        let share = ((late - window.late) as f64 / count as f64).min(1.0);
        let is_behind = share > TOLERATED;
        *window =
            Window { late, all, end: now + if is_behind { BETWEEN_WARNINGS } else { WINDOW } };
        is_behind.then(|| {
            let message = format!(
                "this host is not keeping up with simulated time: {:.0}% of recent messages left \
                 over {} ms late; lower --time-scale, or send less",
                100.0 * share,
                LATE.as_millis()
            );
            Warning::new(WarningKind::Lagging, message)
        })
    }
}
