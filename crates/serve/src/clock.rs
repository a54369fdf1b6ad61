//! Between the wall clock and simulated time.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use servesim_base::Nanos;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    start: Instant,
    since_1970: Duration,
    /// Simulated seconds in one of the wall clock.
    scale: f64,
}

impl Clock {
    pub fn start(scale: f64) -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { start: Instant::now(), since_1970, scale }
    }

    pub fn now(self) -> Nanos {
        self.simulated(Instant::now())
    }

    pub fn simulated(self, instant: Instant) -> Nanos {
        Nanos::from_secs((instant - self.start).as_secs_f64() * self.scale)
    }

    pub fn instant(self, time: Nanos) -> Instant {
        self.start + Duration::from_secs_f64(time.min(Nanos::END_OF_TIME).secs() / self.scale)
    }

    pub fn unix_seconds(self, instant: Instant) -> f64 {
        (self.since_1970 + (instant - self.start)).as_secs_f64()
    }
}
