//! A cluster: one or two pools of replicas, which a driver gives requests and moves through time.
//!
//! This file has what a driver calls, `events` runs the replicas, and `transfer` joins two pools.

mod autoscale;
mod config;
mod events;
mod lifecycle;
mod pool;
mod target;
mod transfer;

use rustc_hash::FxHashMap;
use servesim_base::{Nanos, Result};

pub use self::autoscale::{Autoscaler, ScalingMetric};
pub use self::config::{ClusterConfig, PoolConfig, PoolTotals, Run, Transfer};
use self::pool::Pool;
pub(crate) use self::target::Target;
use self::transfer::Transfers;
use crate::replica::{Action, Delivery, check_time};
use crate::scheduler::Part;
use crate::{Dropped, EngineState, Output, PoolState, Request};

const ENTRY: usize = 0;
const DECODE: usize = 1;

/// Simulated servers. It never sleeps or reads a clock: time passes when its driver says so, and
/// no result depends on the slices in which it does.
///
/// Its parts need not be `Send`, and so it is not: build it on the thread that drives it.
pub struct Cluster<'a> {
    pools: Vec<Pool<'a>>,
    transfers: Transfers,
    /// The requests that have yet to end.
    unfinished: u64,
    /// Those that can be aborted: where each is, and whether it has been.
    locations: FxHashMap<u64, Location>,
    outputs: Vec<(Nanos, Output)>,
    /// Whether a router, an autoscaler or another pool reacts to what replicas do.
    is_coupled: bool,
    /// Whether the driver does.
    driver_reacts: bool,
    /// Once no request is to come, the replicas that have been run to their end.
    drained: usize,
    max_model_len: u32,
    longest_prompt: u32,
    pooling: bool,
    truncate: bool,
    timeout: Option<Nanos>,
    last_id: Option<u64>,
    start: Nanos,
    now: Nanos,
    last_end: Nanos,
}

#[derive(Debug, Clone, Copy, Default)]
struct Location {
    replica: u32,
    pool: u8,
    is_aborted: bool,
}

impl<'a> Cluster<'a> {
    /// An idle cluster at time zero, whose replicas are paid for from `start`.
    #[doc(hidden)]
    pub fn new(config: ClusterConfig<'a>, start: Nanos) -> Self {
        let ClusterConfig { entry, decode, timeout, truncate, detail } = config;
        let (decode, transfer) = decode.unzip();
        let entry_engines = entry.most_replicas() * entry.replica.ranks;
        let pools = (0..).zip([entry].into_iter().chain(decode));
        let mut pools =
            Vec::from_iter(pools.map(|(index, pool)| Pool::new(index, pool, start, detail)));
        pools[DECODE..].iter_mut().for_each(|pool| pool.context.first_engine = entry_engines);
        let entry = &pools[ENTRY].config.scheduler;
        let longest_prompt = entry.longest_prompt().min(entry.most_computed());
        // A prefill pool has to hold only the prompt.
        let longest = pools.last().map(|it| it.config.scheduler.max_model_len);
        Self {
            transfers: Transfers::new(transfer.unwrap_or_default()),
            unfinished: 0,
            locations: FxHashMap::default(),
            outputs: Vec::new(),
            is_coupled: transfer.is_some() || pools.iter().any(Pool::is_watched),
            driver_reacts: true,
            drained: 0,
            max_model_len: longest.unwrap_or(0),
            longest_prompt,
            pooling: pools[ENTRY].config.scheduler.pooling,
            truncate,
            timeout,
            last_id: None,
            start,
            now: Nanos::ZERO,
            last_end: start,
            pools,
        }
    }

    /// The simulated time.
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Takes in a request, after advancing to its `arrival` if that is still to come. Its latencies
    /// count from that `arrival`. One that is too long or meets a full queue is dropped at once.
    ///
    /// Ids name prompts in the prefix cache, so each must be above all earlier ones. A request
    /// that makes no sense is an error, and changes nothing.
    pub fn submit(&mut self, request: Request) -> Result<()> {
        request.check(self.last_id).and(check_time(request.arrival))?;
        self.last_id = Some(request.id);
        self.advance_to(request.arrival.max(self.now))?;
        self.locations.insert(request.id, Location::default());
        self.submit_now(request)
    }

    /// Aborts a request, and says whether it was unfinished. As in the engines, that takes effect
    /// before its next step or after its KV transfer, so a step under way may still finish it.
    pub fn abort(&mut self, id: u64) -> Result<bool> {
        let Some(it) = self.locations.get_mut(&id) else { return Ok(false) };
        it.is_aborted = true;
        let (pool, replica) = (&mut self.pools[usize::from(it.pool)], it.replica as usize);
        pool.catch_up(replica, self.now)?;
        pool.replicas[replica].abort(id, self.now);
        pool.queue_event(replica, Nanos::ZERO);
        Ok(true)
    }

    /// The time to advance to next: no earlier one could bring an output. `None` once every request
    /// has ended and every output has been taken.
    pub fn next_event(&self) -> Option<Nanos> {
        if !self.outputs.is_empty() {
            return Some(self.now);
        }
        let ((time, action), ..) = self.first_event();
        // A step is planned only after the requests that arrive at the same instant.
        let time = time + Nanos((action == Action::Schedule).into());
        (self.unfinished > 0).then(|| time.min(self.next_timer().0).max(self.now))
    }

    /// Does everything that comes before a request that arrives at `time`. With [`Nanos::NEVER`],
    /// it runs until every request has ended. If a step cost or a router fails, so does the cluster.
    pub fn advance_to(&mut self, time: Nanos) -> Result<()> {
        if time != Nanos::NEVER {
            check_time(time)?;
        }
        while self.advance_to_output(time)? {}
        Ok(())
    }

    /// Takes out what has happened since the last call, in order, each with its time.
    pub fn outputs(&mut self) -> impl Iterator<Item = (Nanos, Output)> {
        self.outputs.drain(..)
    }

    /// The state of the entry pool, then that of the decode pool if there is one.
    pub fn pools(&mut self) -> Result<Vec<PoolState>> {
        for pool in 0..self.pools.len() {
            for replica in 0..self.pools[pool].replicas.len() {
                while self.advance_replica(pool, replica, self.now)? {}
            }
        }
        Ok(self.pools.iter().map(Pool::state).collect())
    }

    /// The state of each scheduler. Under [`Detail::Ends`] it may be some steps old.
    pub fn engines(&self) -> impl Iterator<Item = EngineState> {
        self.pools
            .iter()
            .flat_map(|pool| pool.replicas.iter().flat_map(|it| it.engines(&pool.context)))
    }

    /// The ids of the requests whose tokens some cache still has, in any order and perhaps twice.
    pub fn cached_origins(&self) -> impl Iterator<Item = u64> {
        let replicas = self.pools.iter().flat_map(|pool| &pool.replicas);
        replicas.flat_map(|it| it.schedulers().flat_map(|it| it.cached_origins()))
    }

    /// The longest prompt that it takes.
    pub fn longest_prompt(&self) -> u32 {
        self.longest_prompt.min(self.max_model_len - u32::from(!self.pooling))
    }

    /// Its totals.
    #[doc(hidden)]
    pub fn finish(mut self) -> Run {
        let pools = self.pools.iter().map(|pool| pool.totals(self.last_end)).collect();
        let itl = self.pools.pop().expect("there is a pool").context.outputs.itl;
        Run { start: self.start, end: self.last_end, itl, pools }
    }

    /// Says whether the driver may react to an output. If not, replicas that nothing else watches
    /// run only when they must, and outputs come late and out of time order.
    pub(crate) fn set_driver_reacts(&mut self, driver_reacts: bool) {
        self.driver_reacts = driver_reacts;
    }

    /// Whether each replica could run by itself, on any thread.
    pub(crate) fn has_independent_replicas(&self) -> bool {
        !self.is_coupled && self.pools[ENTRY].max_queued.is_none()
    }

    /// The state of the entry pool, and how full each of its replicas' caches is.
    pub(crate) fn entry_state(&self) -> (PoolState, Vec<f64>) {
        let pool = &self.pools[ENTRY];
        (pool.state(), pool.replicas.iter().map(|it| it.kv_use()).collect())
    }

    /// Adds the totals of a cluster that has run some of its replicas.
    pub(crate) fn absorb(&mut self, part: &Run) {
        let (own, PoolTotals { steps, skipped_steps, decoding, .. }) =
            (&mut self.pools[ENTRY].context, part.pools[ENTRY]);
        own.outputs.itl.merge(&part.itl);
        own.steps.add(steps.steps, steps.gpu, steps.host_wait);
        own.skipped_steps += skipped_steps;
        own.decoding.request_nanos += decoding.request_nanos;
        own.decoding.token_nanos += decoding.token_nanos;
        self.last_end = self.last_end.max(part.end);
    }

    /// [`Cluster::submit`] for a request that is due, makes sense and will not be aborted.
    pub(crate) fn submit_now(&mut self, request: Request) -> Result<()> {
        self.route(&request)?.map_or(Ok(()), |target| self.submit_to(target, request))
    }

    /// Where a request goes, unless it is too long.
    pub(crate) fn route(&mut self, request: &Request) -> Result<Option<Target>> {
        check_time(self.now)?;
        if self.is_too_long(request) {
            self.unfinished += 1;
            let output = Output::Dropped(request.clone(), Dropped::TooLong);
            self.end_request(request.id, self.now, output);
            return Ok(None);
        }
        self.pools[ENTRY].route(request, self.now).map(Some)
    }

    #[inline]
    fn is_too_long(&self, request: &Request) -> bool {
        let least_output = if self.truncate { 1 } else { request.max_tokens };
        let takes_images = |pool: &Pool<'_>| pool.config.scheduler.takes_images(request);
        request.input_tokens > self.longest_prompt
            || (!self.pooling && request.input_tokens + least_output > self.max_model_len)
            || !(request.images.is_empty() || self.pools.iter().all(takes_images))
    }

    pub(crate) fn submit_to(&mut self, target: Target, mut request: Request) -> Result<()> {
        self.unfinished += 1;
        if self.pools[ENTRY].is_behind(target.replica) {
            while self.advance_replica(ENTRY, target.replica, self.now)? {}
        }
        if self.pools[ENTRY].is_full(target.replica) {
            self.end_request(request.id, self.now, Output::Dropped(request, Dropped::QueueFull));
            return Ok(());
        }
        let has_more = request.output_tokens.min(self.max_model_len - request.input_tokens) > 1;
        let mut part = Part::Whole;
        if self.pools.len() > DECODE && has_more && !self.pooling {
            (request, part) = (self.transfers.begin(request, target.replica), Part::Prefill);
        } else if self.pools.len() > DECODE {
            request.max_tokens = 1;
        }
        self.deliver(ENTRY, target, request, part);
        Ok(())
    }

    fn deliver(
        &mut self,
        pool: usize,
        Target { replica, rank }: Target,
        request: Request,
        part: Part,
    ) {
        let mut deadline = self.timeout.map_or(Nanos::NEVER, |timeout| request.arrival + timeout);
        if let Some(it) = self.locations.get_mut(&request.id) {
            (it.pool, it.replica) = (pool as u8, replica as u32);
            deadline = if it.is_aborted { self.now } else { deadline };
        }
        self.pools[pool].deliver(replica, Delivery { request, part, rank, deadline }, self.now);
    }

    fn end_request(&mut self, id: u64, time: Nanos, output: Output) {
        self.unfinished -= 1;
        if !self.locations.is_empty() {
            self.locations.remove(&id);
        }
        self.last_end = self.last_end.max(time);
        self.outputs.push((time, output));
    }
}
