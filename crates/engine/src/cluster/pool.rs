//! A pool at work: its replicas, the queue of their events, and what its router sees.

use std::cell::{RefCell, RefMut};

use rustc_hash::FxHashMap;
use servesim_base::{Error, Nanos, Result};

use super::autoscale::Metrics;
use super::config::{PoolConfig, PoolTotals};
use super::lifecycle::Lifecycle;
use super::target::{Target, Targets};
use crate::min_tree::MinTree;
use crate::replica::{Action, Context, Delivery, Event, Replica};
use crate::router::{Loads, Replicas};
use crate::{Detail, PoolState, ReplicaConfig, Request, Router};

/// A replica takes requests several at a time, as its state then stays in the CPU's cache.
const MOST_HELD_BACK: usize = 32;
const IDLE: Event = (Nanos::NEVER, Action::Schedule);

pub struct Pool<'a> {
    /// Those that take requests come first, then those that start, drain or are off.
    pub replicas: Vec<Replica<'a>>,
    pub context: Context<'a>,
    pub config: ReplicaConfig<'a>,
    /// For each replica, the first of its events that may have an output.
    events: MinTree,
    router: Box<dyn Router + 'a>,
    /// Kept only if the router looks at them.
    loads: Option<Loads>,
    targets: Targets,
    /// By request, the rank whose load it counts in.
    chosen_ranks: FxHashMap<u64, u32>,
    pub max_queued: Option<u32>,
    lifecycle: Lifecycle,
    link_time: Nanos,
}

impl<'a> Pool<'a> {
    /// A pool that is paid for from `start`.
    pub fn new(index: u32, pool: PoolConfig<'a>, start: Nanos, detail: Detail) -> Self {
        let most = pool.most_replicas() as usize;
        let PoolConfig { replicas, replica: config, cost, router, autoscaler, .. } = pool;
        let per_replica = if pool.routes_to_ranks { config.ranks as usize } else { 1 };
        let targets = Targets { per_replica };
        let serving = targets.count(replicas as usize);
        let loads = || Loads::new(targets.count(most), serving, pool.router_delay);
        Self {
            replicas: (0..replicas as usize)
                .map(|index| Replica::new(index, &config, detail))
                .collect(),
            context: Context::new(index, cost, detail),
            config,
            events: MinTree::new(most),
            loads: router.watches_replicas().then(loads),
            router,
            targets,
            chosen_ranks: FxHashMap::default(),
            max_queued: pool.max_queued,
            lifecycle: Lifecycle::new(replicas, autoscaler, start),
            link_time: Nanos::ZERO,
        }
    }

    /// Whether something must know of a finished request as soon as it happens.
    pub fn is_watched(&self) -> bool {
        self.loads.is_some() || self.next_scaling() != Nanos::NEVER
    }

    /// The earliest event in the queue, and whose it is.
    #[inline]
    pub fn first_event(&self) -> (Event, usize) {
        self.events.least().map_or((IDLE, 0), |(key, replica)| (event_of(key), replica))
    }

    /// The time of the earliest that is not this replica's.
    pub fn first_event_of_others(&self, replica: usize) -> Nanos {
        self.events.least_but(replica).map_or(IDLE, event_of).0
    }

    /// Enters a replica's next event in the queue, but none before `quiet_until`.
    #[inline]
    pub fn queue_event(&mut self, replica: usize, quiet_until: Nanos) {
        let (time, action) =
            self.replicas[replica].next_event().max((quiet_until, Action::Complete));
        self.events.set(replica, (time != Nanos::NEVER).then(|| 2 * time.0 + action as u64));
    }

    /// Has a replica take its steps before `now`. The event queue must have reached that time.
    pub fn catch_up(&mut self, replica: usize, now: Nanos) -> Result<()> {
        catch_up(&mut self.replicas[replica], now, &mut self.context)
    }

    pub fn route(&mut self, request: &Request, now: Nanos) -> Result<Target> {
        self.loads.iter_mut().for_each(|loads| loads.catch_up(now));
        let (targets, loads) = (self.targets, self.loads.as_ref());
        let state = RefCell::new((&mut self.replicas, &mut self.context, Ok(())));
        let up_to_date = |index| {
            let (Target { replica, rank }, mut state) = (targets.at(index), state.borrow_mut());
            let (replicas, context, result) = &mut *state;
            if loads.is_some() && result.is_ok() {
                *result = catch_up(&mut replicas[replica], now, context);
            }
            (RefMut::map(state, |it| &mut it.0[replica]), rank)
        };
        let cached_tokens = &|index| {
            let (replica, rank) = up_to_date(index);
            replica.cached_tokens(request, rank)
        };
        let gauges = &|index| {
            let (replica, rank) = up_to_date(index);
            replica.gauges(rank, now)
        };
        let count = targets.count(self.lifecycle.serving());
        let view = Replicas { count, loads, cached_tokens, gauges, request, now };
        let choice = self.router.route(&request.view(), &view)?;
        state.into_inner().2?;
        if choice >= count {
            return Err(Error::new(format!("the router chose replica {choice}"))
                .fix(format!("return an index below {count}")));
        }
        Ok(targets.at(choice))
    }

    /// Whether a replica should be advanced before it gets another request.
    pub fn is_behind(&self, replica: usize) -> bool {
        self.max_queued.is_some() || self.replicas[replica].inbox() >= MOST_HELD_BACK
    }

    pub fn is_full(&self, replica: usize) -> bool {
        self.max_queued.is_some_and(|most| self.replicas[replica].waiting() >= most as usize)
    }

    /// Hands a request to a replica.
    pub fn deliver(&mut self, replica: usize, delivery: Delivery, now: Nanos) {
        if let Some(loads) = &mut self.loads {
            let Delivery { ref request, rank, .. } = delivery;
            loads.add(self.targets.index(Target { replica, rank }), request.input_tokens, now);
            self.chosen_ranks.extend(rank.map(|rank| (request.id, rank)));
        }
        self.replicas[replica].receive(delivery, now);
        self.queue_event(replica, Nanos::ZERO);
    }

    /// A request with a prompt of `tokens` has left a replica.
    pub fn left(&mut self, replica: usize, id: u64, tokens: u32, now: Nanos) {
        if let Some(loads) = &mut self.loads {
            let target = Target { replica, rank: self.chosen_ranks.remove(&id) };
            loads.remove(self.targets.index(target), tokens, now);
        }
    }

    /// Queues `time` of work on the link that carries a request's KV, and returns when it is done.
    pub fn occupy_link(&mut self, replica: usize, id: u64, now: Nanos, time: Nanos) -> Nanos {
        self.link_time += time;
        self.replicas[replica].occupy_link(id, now, time)
    }

    /// Tells a replica that a request's KV is no longer in transit.
    pub fn finish_transfer(&mut self, replica: usize, id: u64, now: Nanos) {
        self.replicas[replica].finish_transfer(id, now);
        self.queue_event(replica, Nanos::ZERO);
    }

    pub fn next_scaling(&self) -> Nanos {
        self.lifecycle.next_change()
    }

    /// Lets the autoscaler act, and the replicas that have started join in.
    pub fn scale(&mut self, now: Nanos) -> Result<()> {
        (0..self.replicas.len()).try_for_each(|replica| self.catch_up(replica, now))?;
        let ReplicaConfig { scheduler, ranks, .. } = &self.config;
        let metrics = Metrics {
            state: self.state(),
            steps: self.context.steps,
            stages: scheduler.pipeline_stages,
            slots: u64::from(scheduler.max_num_seqs) * u64::from(*ranks),
        };
        // A replica that is switched off loses its cache.
        for index in self.lifecycle.change(now, &metrics, &self.replicas) {
            self.replicas[index] = Replica::new(index, &self.config, self.context.detail);
        }
        let new = self.replicas.len()..self.lifecycle.serving();
        self.replicas
            .extend(new.map(|index| Replica::new(index, &self.config, self.context.detail)));
        let serving = self.targets.count(self.lifecycle.serving());
        self.loads.iter_mut().for_each(|loads| loads.set_serving(serving));
        Ok(())
    }

    pub fn state(&self) -> PoolState {
        let serving = &self.replicas[..self.lifecycle.serving()];
        PoolState {
            replicas: serving.len() as u32,
            paid_replicas: self.lifecycle.paid(),
            waiting: self.replicas.iter().map(Replica::waiting).sum::<usize>() as u64,
            running: self.replicas.iter().map(Replica::running).sum::<usize>() as u64,
            kv_use: serving.iter().map(Replica::kv_use).sum::<f64>() / serving.len() as f64,
            prefill_tokens: self.context.prefill_tokens,
            output_tokens: self.context.outputs.tokens,
        }
    }

    pub fn totals(&self, end: Nanos) -> PoolTotals {
        let (replica_seconds, peak_replicas) = self.lifecycle.bill(end);
        let Context { steps, skipped_steps, decoding, .. } = self.context;
        let link_time = self.link_time;
        PoolTotals { steps, skipped_steps, replica_seconds, link_time, decoding, peak_replicas }
    }
}

fn event_of(key: u64) -> Event {
    (Nanos(key / 2), if key.is_multiple_of(2) { Action::Complete } else { Action::Schedule })
}

fn catch_up(replica: &mut Replica<'_>, now: Nanos, context: &mut Context<'_>) -> Result<()> {
    let output = replica.run((now, Action::Complete), now, context)?;
    debug_assert!(output.is_none(), "a replica is behind only in steps that have no output");
    Ok(())
}
