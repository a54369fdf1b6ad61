//! What a cluster is built from, and the totals that it ends with.

use servesim_base::Nanos;

use super::autoscale::Autoscaler;
use crate::{Decoding, Detail, Histogram, ReplicaConfig, Router, StepCost, StepTotals};

/// One or two pools of replicas.
pub struct ClusterConfig<'a> {
    /// The pool that requests arrive at.
    pub entry: PoolConfig<'a>,
    /// Under disaggregation, the pool that takes a request over once its prompt is computed.
    pub decode: Option<(PoolConfig<'a>, Transfer)>,
    /// How long after its arrival a request is aborted, as its client gives up.
    pub timeout: Option<Nanos>,
    /// Whether an output that would pass `max_model_len` is cut there, instead of its request
    /// being rejected.
    pub truncate: bool,
    /// Which outputs it gives.
    pub detail: Detail,
}

/// Identical replicas behind a router.
pub struct PoolConfig<'a> {
    /// How many there are at the start, at least 1.
    pub replicas: u32,
    /// What each one is.
    pub replica: ReplicaConfig<'a>,
    /// What its steps take.
    pub cost: Box<dyn StepCost + 'a>,
    /// Which one gets a request.
    pub router: Box<dyn Router + 'a>,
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

impl<'a> PoolConfig<'a> {
    /// With a fixed number of replicas, no limit on their queues, and a router that is up to date.
    pub fn new(
        replicas: u32,
        replica: ReplicaConfig<'a>,
        cost: Box<dyn StepCost + 'a>,
        router: Box<dyn Router + 'a>,
    ) -> Self {
        let (routes_to_ranks, router_delay, max_queued, autoscaler) = Default::default();
        Self {
            replicas,
            replica,
            cost,
            router,
            routes_to_ranks,
            router_delay,
            max_queued,
            autoscaler,
        }
    }

    pub(crate) fn most_replicas(&self) -> u32 {
        self.autoscaler.map_or(self.replicas, |it| it.max_replicas.max(self.replicas))
    }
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

/// What a cluster measured, besides its outputs.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    /// When it started.
    pub start: Nanos,
    /// When the last request ended, however it did.
    pub end: Nanos,
    /// Inter-token latencies, pooled over all requests.
    pub itl: Histogram,
    /// The entry pool, then the decode pool if there is one.
    pub pools: Vec<PoolTotals>,
}

/// What a pool did over a whole run.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PoolTotals {
    /// The time of all its steps.
    pub steps: StepTotals,
    /// Those of them that were fast-forwarded.
    pub skipped_steps: u64,
    /// The seconds that its replicas were paid for, starting and draining included.
    pub replica_seconds: f64,
    /// How long its links carried KV, summed over ranks.
    pub link_time: Nanos,
    /// What it held for the requests that it decoded, whether or not they finished.
    pub decoding: Decoding,
    /// The most replicas paid for at once.
    pub peak_replicas: u32,
}
