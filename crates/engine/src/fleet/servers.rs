//! A pool during a run: its replicas, whose turn it is, and what its router sees.

use rustc_hash::FxHashMap;
use servesim_base::{Error, Nanos, Result};

use super::autoscale::Metrics;
use super::roster::Roster;
use super::{Pool, PoolTotals};
use crate::min_tree::MinTree;
use crate::replica::{Action, Event, Replica, Shared};
use crate::router::{Loads, Replicas, Target, Targets};
use crate::scheduler::Part;
use crate::{PoolState, ReplicaConfig, Request, Router};

/// A replica takes requests several at a time, as its state then stays in the CPU's cache.
pub const MOST_HELD_BACK: usize = 32;

pub struct Servers<'a> {
    /// Those that take requests come first, then those that start, drain or are off.
    pub replicas: Vec<Replica<'a>>,
    pub shared: Shared<'a>,
    pub config: ReplicaConfig<'a>,
    /// Each replica's next event.
    agenda: MinTree,
    router: &'a mut dyn Router,
    /// Kept only if the router looks at them.
    loads: Option<Loads>,
    targets: Targets,
    /// By request, the rank whose load it counts in.
    chosen_ranks: FxHashMap<u64, u32>,
    max_queued: Option<u32>,
    roster: Roster,
    link_time: Nanos,
}

impl<'a> Servers<'a> {
    /// A pool that is paid for from `start`.
    pub fn new(
        index: u32,
        pool: Pool<'a>,
        start: Nanos,
        timeout: Option<Nanos>,
        wants_steps: bool,
    ) -> Self {
        let Pool { replicas, replica: config, cost, router, autoscaler, .. } = pool;
        let most = autoscaler.map_or(replicas, |it| it.max_replicas.max(replicas)) as usize;
        let per_replica = if pool.routes_to_ranks { config.ranks as usize } else { 1 };
        let targets = Targets { per_replica };
        let serving = targets.count(replicas as usize);
        let loads = || Loads::new(targets.count(most), serving, pool.router_delay);
        Self {
            replicas: (0..replicas).map(|index| Replica::new(index, config)).collect(),
            shared: Shared::new(index, cost, timeout, wants_steps),
            config,
            agenda: MinTree::new(most),
            loads: router.watches_replicas().then(loads),
            router,
            targets,
            chosen_ranks: FxHashMap::default(),
            max_queued: pool.max_queued,
            roster: Roster::new(replicas, autoscaler, start),
            link_time: Nanos::ZERO,
        }
    }

    /// Whether something must know of a finished request as soon as it happens.
    pub fn is_watched(&self) -> bool {
        self.loads.is_some() || self.roster.next_change() != Nanos::NEVER
    }

    /// The earliest event of any replica, and whose it is.
    #[inline]
    pub fn first_in_turn(&self) -> (Event, usize) {
        match self.agenda.least() {
            None => ((Nanos::NEVER, Action::Schedule), 0),
            Some(replica) => (self.replicas[replica].next_event(), replica),
        }
    }

    /// When any replica but this one next acts.
    pub fn first_rival(&self, replica: usize) -> Nanos {
        self.agenda.least_but(replica).map_or(Nanos::NEVER, |it| self.replicas[it].next_event().0)
    }

    /// Enters a replica's next event in the agenda.
    #[inline]
    pub fn post(&mut self, replica: usize) {
        let (time, action) = self.replicas[replica].next_event();
        self.agenda.set(replica, (time != Nanos::NEVER).then(|| 2 * time.0 + action as u64));
    }

    #[inline]
    pub fn work_until(&mut self, replica: usize, time: Nanos) -> Result<Option<Nanos>> {
        self.replicas[replica].work_until(time, &mut self.shared)
    }

    #[inline]
    pub fn cruise(&mut self, replica: usize, until: Nanos) -> Result<()> {
        self.replicas[replica].cruise(until, &mut self.shared)
    }

    pub fn route(&mut self, request: &Request, now: Nanos) -> Result<Target> {
        self.loads.iter_mut().for_each(|loads| loads.catch_up(now));
        let serving = &self.replicas[..self.roster.serving()];
        let view = Replicas::new(serving, self.targets, self.loads.as_ref(), request, now);
        let choice = self.router.route(&request.view(), &view)?;
        if choice >= view.count() {
            return Err(Error::new(format!("the router chose replica {choice}"))
                .fix(format!("return an index below {}", view.count())));
        }
        Ok(self.targets.at(choice))
    }

    /// Whether a replica should be advanced before it gets another request.
    pub fn must_catch_up(&self, replica: usize) -> bool {
        self.turns_away() || self.replicas[replica].inbox() >= MOST_HELD_BACK
    }

    /// Whether a replica with a long queue refuses requests.
    pub fn turns_away(&self) -> bool {
        self.max_queued.is_some()
    }

    pub fn is_full(&self, replica: usize) -> bool {
        self.max_queued.is_some_and(|most| self.replicas[replica].waiting() >= most as usize)
    }

    /// Hands a request to a replica.
    pub fn deliver(&mut self, target: Target, request: Request, part: Part, now: Nanos) {
        if let Some(loads) = &mut self.loads {
            loads.add(self.targets.index(target), request.input_tokens, now);
            self.chosen_ranks.extend(target.rank.map(|rank| (request.id, rank)));
        }
        self.replicas[target.replica].receive(request, part, target.rank, now);
        self.post(target.replica);
    }

    /// A request with a prompt of `tokens` has left a replica.
    pub fn left(&mut self, replica: usize, id: u64, tokens: u32, now: Nanos) {
        if let Some(loads) = &mut self.loads {
            let target = Target { replica, rank: self.chosen_ranks.remove(&id) };
            loads.remove(self.targets.index(target), tokens, now);
        }
    }

    /// Queues `time` of work on the link of a parked request, and returns when it is done.
    pub fn occupy_link(&mut self, replica: usize, id: u64, now: Nanos, time: Nanos) -> Nanos {
        self.link_time += time;
        self.replicas[replica].occupy_link(id, now, time)
    }

    /// Tells a replica that a request's KV is no longer in transit.
    pub fn unpark(&mut self, replica: usize, id: u64, now: Nanos) {
        self.replicas[replica].unpark(id, now);
        self.post(replica);
    }

    pub fn next_scaling(&self) -> Nanos {
        self.roster.next_change()
    }

    /// Lets the autoscaler act, and the replicas that have started join in.
    pub fn scale(&mut self, now: Nanos) {
        let (scheduler, ranks) = (self.config.scheduler, self.config.ranks);
        let metrics = Metrics {
            state: self.state(),
            steps: self.shared.totals,
            stages: scheduler.pipeline_stages,
            slots: u64::from(scheduler.max_num_seqs) * u64::from(ranks),
        };
        // A replica that is switched off loses its cache.
        for index in self.roster.change(now, &metrics, &self.replicas) {
            self.replicas[index] = Replica::new(index as u32, self.config);
        }
        let new = self.replicas.len()..self.roster.serving();
        self.replicas.extend(new.map(|index| Replica::new(index as u32, self.config)));
        let serving = self.targets.count(self.roster.serving());
        self.loads.iter_mut().for_each(|loads| loads.set_serving(serving));
    }

    pub fn state(&self) -> PoolState {
        let serving = &self.replicas[..self.roster.serving()];
        PoolState {
            replicas: serving.len() as u32,
            paid_replicas: self.roster.paid(),
            waiting: self.replicas.iter().map(Replica::waiting).sum::<usize>() as u64,
            running: self.replicas.iter().map(Replica::running).sum::<usize>() as u64,
            kv_use: serving.iter().map(Replica::kv_use).sum::<f64>() / serving.len() as f64,
            prefill_tokens: self.shared.prefill_tokens,
            output_tokens: self.shared.output.tokens,
        }
    }

    pub fn totals(&self, end: Nanos) -> PoolTotals {
        let (replica_seconds, peak_replicas) = self.roster.bill(end);
        PoolTotals {
            steps: self.shared.totals,
            replica_seconds,
            link_time: self.link_time,
            decoding: self.shared.decoding,
            peak_replicas,
        }
    }
}
