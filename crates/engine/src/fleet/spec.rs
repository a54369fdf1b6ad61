//! What a run is given, and what it returns.

use servesim_base::Nanos;

use super::Autoscaler;
use crate::{Histogram, Phase, ReplicaConfig, Router, StepCost, StepTotals};

/// A client and the servers that answer it.
pub struct Fleet<'a> {
    /// The pool that requests arrive at.
    pub entry: Pool<'a>,
    /// Under disaggregation, the pool that takes a request over once its prompt is computed.
    pub decode: Option<(Pool<'a>, Transfer)>,
    /// The client holds a conversation back until fewer than this many are under way, and its
    /// clock starts only then.
    pub max_concurrency: Option<u32>,
    /// How long after sending a request the client gives up on it.
    pub timeout: Option<Nanos>,
    /// Whether an output that would pass `max_model_len` is cut there, instead of its request
    /// being rejected.
    pub truncate: bool,
}

/// Identical replicas behind a router.
pub struct Pool<'a> {
    /// How many there are at the start, at least 1.
    pub replicas: u32,
    /// What each one is.
    pub replica: ReplicaConfig<'a>,
    /// What its steps take.
    pub cost: &'a mut dyn StepCost,
    /// Which one gets a request.
    pub router: &'a mut dyn Router,
    /// Whether the router also picks the DP rank. It then sees each rank as a replica. If not, a
    /// replica's own balancer does.
    pub routes_to_ranks: bool,
    /// How old the router's view of the replicas is.
    pub router_delay: Nanos,
    /// A replica with this many requests waiting turns new ones away.
    pub max_queued: Option<u32>,
    /// What changes their number, if anything.
    pub autoscaler: Option<Autoscaler>,
}

/// What moving a prompt's KV takes. Each rank's link serves one transfer at a time, in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Transfer {
    /// How long one of the decode pool's blocks occupies the sender's link.
    pub sending: Nanos,
    /// How long it occupies the receiver's.
    pub receiving: Nanos,
    /// What any transfer adds, holding up no other.
    pub latency: Nanos,
}

/// What a run measured, besides what its observer saw.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    /// When the first request arrived.
    pub start: Nanos,
    /// When the last one ended, however it did.
    pub end: Nanos,
    /// Inter-token latencies, pooled over all requests.
    pub token_gaps: Histogram,
    /// The entry pool, then the decode pool if there is one.
    pub pools: Vec<PoolTotals>,
}

/// The decode batches of a pool, summed over time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Decoding {
    /// Their requests times nanoseconds.
    pub request_nanos: u128,
    /// The tokens of their contexts times nanoseconds.
    pub token_nanos: u128,
}

impl Decoding {
    #[inline]
    pub(crate) fn add(&mut self, decode: &Phase, time: Nanos) {
        self.request_nanos += u128::from(time.0) * u128::from(decode.sequences);
        self.token_nanos += u128::from(time.0) * u128::from(decode.full.context);
    }
}

/// What a pool did over a whole run.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PoolTotals {
    /// The time of all its steps.
    pub steps: StepTotals,
    /// The seconds that its replicas were paid for, starting and draining included.
    pub replica_seconds: f64,
    /// How long its links carried KV, summed over ranks.
    pub link_time: Nanos,
    /// What it held for the requests that it decoded, whether or not they finished.
    pub decoding: Decoding,
    /// The most replicas paid for at once.
    pub peak_replicas: u32,
}
