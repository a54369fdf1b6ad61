//! How large a question may be. Each limit is far above real use, and low enough that no product
//! of sizes overflows. `docs/input-files.md` lists them; those of input files are with their readers.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use crate::{Error, Result};

/// Layers of a model.
pub const MAX_LAYERS: u32 = 1 << 10;
/// Heads in a layer, and the size of one.
pub const MAX_HEADS: u32 = 1 << 12;
/// Routed experts in a layer.
pub const MAX_EXPERTS: u32 = 1 << 13;
/// The hidden size, and the width of any product.
pub const MAX_WIDTH: u32 = 1 << 19;
/// Tokens in a vocabulary.
pub const MAX_VOCAB: u32 = 1 << 24;

/// Each of TP, PP, DP and EP.
pub const MAX_DEGREE: u32 = 1 << 10;
/// Replicas times DP ranks, in a pool.
pub const MAX_REPLICAS: u32 = 100_000;
/// GPUs in a pool.
pub const MAX_GPUS: u32 = 10_000_000;
/// Requests that one scheduler runs at once.
pub const MAX_SEQS: u32 = 1 << 20;
/// Tokens in a step.
pub const MAX_STEP_TOKENS: u32 = 1 << 24;
/// Tokens in a KV block.
pub const MAX_BLOCK_SIZE: u32 = 1 << 16;
/// Blocks in a KV cache.
pub const MAX_BLOCKS: u32 = 1 << 31;
/// Draft tokens in a step.
pub const MAX_DRAFTS: u32 = 64;
/// Files of measurements in a deployment or a profile.
pub const MAX_FILES: usize = 1000;
/// A delay, an interval or a time-out: about four months.
pub const MAX_SECONDS: f64 = 1e7;

/// Requests that have been sent and not answered, with the turns that are to follow them.
pub const MAX_IN_FLIGHT: u64 = 20_000_000;
/// Steps that a run is sure to need: hours of computing.
pub const MAX_STEPS: f64 = 1e11;
/// An autoscaler's decisions, in a pool that starts with up to 100 replicas. Each one looks at
/// every replica, so a larger pool gets fewer.
pub const MAX_DECISIONS: u64 = 10_000_000;

/// Points of a sweep, or kinds of replica in a plan.
pub const MAX_CHOICES: usize = 100_000;
/// GPUs that a plan may use.
pub const MAX_PLANNED_GPUS: u32 = 1 << 16;
/// Clients of a plan's load.
pub const MAX_PLANNED_CLIENTS: u32 = 1_000_000;

/// Refuses a `flag` whose value is outside `range`.
pub fn within<T>(flag: &str, value: Option<T>, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: PartialOrd + Debug,
{
    // Unlike `Display`, this does not spell out all the digits of 1e308.
    let shown = |number: &T| format!("{number:?}").trim_end_matches(".0").to_owned();
    match value {
        Some(value) if !range.contains(&value) => {
            let fix =
                format!("use a value from {} to {}", shown(range.start()), shown(range.end()));
            Err(Error::new(format!("{} is out of range", shown(&value))).at(flag).fix(fix))
        }
        _ => Ok(value),
    }
}
