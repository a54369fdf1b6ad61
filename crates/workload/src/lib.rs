//! Requests, generated or read from a trace.

mod adapters;
mod arrivals;
mod generated;
mod history;
mod images;
mod lengths;
mod pauses;
mod schedule;
mod scrapes;
mod spread;
mod trace;
mod words;

use servesim_base::Nanos;

pub use adapters::Adapters;
pub use arrivals::{Arrivals, Rate};
pub use generated::{Class, Generated, Sizes};
pub use images::ImageLoad;
pub use lengths::Lengths;
pub use pauses::Pauses;
pub use schedule::RateSchedule;
pub use scrapes::{Window, is_metric, label_in};
pub use trace::{Format, ReadOptions, Trace, read, read_lengths};
pub use words::WORDS;

/// The most requests in a workload.
pub const MAX_REQUESTS: u64 = 100_000_000;

/// The most classes in a workload.
pub const MAX_CLASSES: usize = 1000;

/// The most LoRA adapters in a workload.
pub const MAX_ADAPTERS: u32 = u16::MAX as u32;

/// The most images in a prompt.
pub const MAX_IMAGES: u32 = 2000;

/// The latest arrival, ten years in. It leaves the 584-year clock ample room for the run itself.
const LAST_ARRIVAL: Nanos = Nanos(10 * 365 * 86_400 * 1_000_000_000);
