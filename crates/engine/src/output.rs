//! What a cluster tells its driver.

use std::ops::Range;

use servesim_base::Nanos;

use crate::{Batch, Request};

/// Which outputs a cluster gives. With any but the first, it skips no step, and so is slower.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// How each request ends.
    Ends,
    /// That, and [`Output::Tokens`].
    Tokens,
    /// How each ends, and [`Output::Step`].
    Steps,
    /// All that a server shows of itself: tokens, admissions, preemptions and changes to its cache.
    Server,
}

/// Something that happened in a cluster. Each request ends in one `Finished` or `Dropped`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// A request got output tokens: one, and any drafts that were accepted.
    Tokens {
        /// The request's id.
        id: u64,
        /// How many.
        count: u32,
        /// When their step ended, as an [`Outcome`] counts it. A busy host hands them over later.
        time: Nanos,
    },
    /// A request got its last token.
    Finished(Outcome),
    /// A request ended without its last token.
    Dropped(Request, Dropped),
    /// A step was planned.
    Step(Box<Step>),
    /// A request was scheduled for the first time.
    Admitted {
        /// The request's id.
        id: u64,
        /// Where, as [`EngineState::engine`] numbers it.
        engine: u32,
        /// Its prefix hit.
        cached_tokens: u32,
    },
    /// The request with this id was preempted.
    Preempted(u64),
    /// The prefix cache of this engine changed.
    Cache(u32, CacheEvent),
}

/// Blocks that entered or left a prefix cache. Of a model with several kinds of layer, only those
/// of one kind are told: full attention, if it has any.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheEvent {
    /// Whether they entered.
    pub is_stored: bool,
    /// The id of the request that first had their tokens.
    pub origin: u64,
    /// Their places in its prompt and output.
    pub blocks: Range<u32>,
}

/// One scheduler at an instant. vLLM calls it an engine.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct EngineState {
    /// Its number. The DP ranks of a replica follow one another, and the decode pool comes last.
    pub engine: u32,
    /// Requests that wait to be scheduled.
    pub waiting: usize,
    /// Requests that run.
    pub running: usize,
    /// The share of KV blocks that requests hold, from 0 to 1.
    pub kv_use: f64,
}

/// Why a request did not finish.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dropped {
    /// It was turned away as longer than the server's longest context, or for images that its
    /// encoder could never hold.
    TooLong,
    /// It was turned away because its replica's queue was full.
    QueueFull,
    /// Its client gave up on it.
    TimedOut,
    /// The driver aborted it.
    Aborted,
}

/// A pool at an instant.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct PoolState {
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
    /// Prompt tokens computed since the start.
    pub prefill_tokens: u64,
    /// Output tokens since the start.
    pub output_tokens: u64,
}

/// What became of a finished request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The request's id.
    pub id: u64,
    /// The conversation that it is a turn of.
    pub session: u64,
    /// Its class in the workload.
    pub class: u16,
    /// When the client sent it, after any wait for its concurrency cap.
    pub arrival: Nanos,
    /// The prompt's length.
    pub input_tokens: u32,
    /// The output's length: 0 under pooling, where `first_token` and `finish` are the prompt's end.
    pub output_tokens: u32,
    /// Whether the output was cut short at the longest context.
    pub truncated: bool,
    /// When it was first scheduled.
    pub admitted: Nanos,
    /// When its prompt was computed. Without disaggregation, that is `first_token`.
    pub prefilled: Nanos,
    /// When a decode replica had room for it and its KV set off. Likewise.
    pub transfer_start: Nanos,
    /// When it got its first token.
    pub first_token: Nanos,
    /// When it got its last token.
    pub finish: Nanos,
    /// How often it was preempted.
    pub preemptions: u32,
    /// The prefix hit at its first admission.
    pub cached_tokens: u32,
    /// The part of it that was in host memory, and not on the GPU.
    pub host_tokens: u32,
    /// The part of it that was only on disk.
    pub disk_tokens: u32,
}

impl Outcome {
    /// The time to the first token.
    pub fn ttft(&self) -> Nanos {
        self.first_token - self.arrival
    }

    /// The time to the last token.
    pub fn e2e(&self) -> Nanos {
        self.finish - self.arrival
    }

    /// Milliseconds per output token after the first, if there was more than one.
    pub fn tpot_ms(&self) -> Option<f64> {
        let gaps = f64::from(self.output_tokens.saturating_sub(1));
        (gaps > 0.0).then(|| (self.finish - self.first_token).millis() / gaps)
    }
}

/// One scheduler's decisions for one step. A step that only preempts takes no time.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The pool: 0, or 1 for the decode pool.
    pub pool: u32,
    /// The replica's index.
    pub replica: u32,
    /// The data-parallel rank within it.
    pub rank: u32,
    /// When the GPU starts it.
    pub start: Nanos,
    /// When the GPU is done with it.
    pub end: Nanos,
    /// Request ids with their tokens, in the scheduler's order.
    pub scheduled: Vec<(u64, u32)>,
    /// Ids of the requests preempted to make room.
    pub preempted: Vec<u64>,
    /// Free KV blocks right after scheduling.
    pub free_blocks: u32,
    /// What its time was worked out from.
    pub batch: Batch,
}
