//! One server: a front end, a scheduler per data-parallel rank, and its GPUs, on the simulated clock.

mod config;
mod cruising;
mod shared;

use std::collections::VecDeque;

use servesim_base::{Error, Nanos, Result};

pub use self::config::{FrontEnd, ReplicaConfig};
pub use self::shared::{Shared, Tally};
use crate::pipeline::Pipeline;
use crate::scheduler::{Notice, Part, Scheduler};
use crate::{Batch, Request, Step};

/// About 30 years: far from overflow, and from any real run.
pub const END_OF_TIME: Nanos = Nanos(1_000_000_000_000_000_000);

/// Each rank remembers its part in the steps in flight as bits.
const MOST_STEPS_IN_FLIGHT: usize = u64::BITS as usize;
/// vLLM's balancer counts a waiting request as this many running ones.
const WAITING_WEIGHT: usize = 4;

/// What happens at an instant, in this order. Requests arrive between the two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Complete,
    Schedule,
}

/// A replica's next action, and its time. An idle replica's is at [`Nanos::NEVER`].
pub type Event = (Nanos, Action);

struct Rank<'a> {
    scheduler: Scheduler<'a>,
    /// Bit `i` says whether it has work in the `i`-th oldest step in flight.
    takes_part: u64,
    /// When its link has carried all the KV that it was given.
    link_free: Nanos,
}

pub struct Replica<'a> {
    index: u32,
    front_end: FrontEnd,
    front_end_free: Nanos,
    /// Requests in the front end, with the times at which they reach a scheduler, and the ranks
    /// that they were addressed to.
    inbox: VecDeque<(Nanos, Request, Part, Option<u32>)>,
    ranks: Vec<Rank<'a>>,
    /// The latest step, by rank.
    batches: Vec<Batch>,
    /// How many steps may be in flight.
    depth: usize,
    /// The end times of the steps in flight.
    in_flight: VecDeque<Nanos>,
    /// When the CPU is done preparing the latest step.
    host_free: Nanos,
    pipeline: Pipeline,
    next: Event,
}

impl<'a> Replica<'a> {
    pub fn new(index: u32, replica: ReplicaConfig<'a>) -> Self {
        let ReplicaConfig { ranks, scheduler: config, policy, front_end, offload } = replica;
        let rank = |_| Rank {
            scheduler: Scheduler::new(config, policy, offload),
            takes_part: 0,
            link_free: Nanos::ZERO,
        };
        let depth = config.depth();
        Self {
            index,
            front_end,
            front_end_free: Nanos::ZERO,
            inbox: VecDeque::new(),
            ranks: (0..ranks).map(rank).collect(),
            batches: vec![Batch::default(); ranks as usize],
            depth: MOST_STEPS_IN_FLIGHT.min(depth as usize),
            in_flight: VecDeque::new(),
            host_free: Nanos::ZERO,
            pipeline: Pipeline::default(),
            next: (Nanos::NEVER, Action::Schedule),
        }
    }

    pub fn next_event(&self) -> Event {
        self.next
    }

    pub fn inbox(&self) -> usize {
        self.inbox.len()
    }

    /// Requests in the front end and in the queues.
    pub fn waiting(&self) -> usize {
        self.inbox.len() + self.schedulers().map(Scheduler::waiting).sum::<usize>()
    }

    pub fn running(&self) -> usize {
        self.schedulers().map(Scheduler::running).sum()
    }

    pub fn kv_use(&self) -> f64 {
        self.schedulers().map(Scheduler::kv_use).sum::<f64>() / self.ranks.len() as f64
    }

    /// On `rank`, or else on the rank that has most.
    pub fn cached_tokens(&self, request: &Request, rank: Option<u32>) -> u32 {
        match rank {
            Some(rank) => self.ranks[rank as usize].scheduler.cached_tokens(request),
            None => self.schedulers().map(|it| it.cached_tokens(request)).max().unwrap_or(0),
        }
    }

    /// When its last step ended, if it holds no request.
    pub fn idle_since(&self) -> Option<Nanos> {
        let is_idle = self.next.0 == Nanos::NEVER && self.schedulers().all(Scheduler::is_empty);
        is_idle.then(|| self.pipeline.end())
    }

    /// Takes in a request at `now`, which the replica has not passed.
    pub fn receive(&mut self, request: Request, part: Part, rank: Option<u32>, now: Nanos) {
        let FrontEnd { per_request, per_prompt_token, latency } = self.front_end;
        let work = per_request + per_prompt_token * request.input_tokens.into();
        self.front_end_free = self.front_end_free.max(now) + work;
        let ready = (self.front_end_free + latency).min(END_OF_TIME);
        self.inbox.push_back((ready, request, part, rank));
        self.wake(ready);
    }

    /// Queues `time` of work on the link of a parked request's rank, and returns when it is done.
    pub fn occupy_link(&mut self, id: u64, now: Nanos, time: Nanos) -> Nanos {
        let rank = self.ranks.iter_mut().find(|rank| rank.scheduler.has_parked(id));
        let link_free = &mut rank.expect("the request is parked here").link_free;
        *link_free = now.max(*link_free) + time;
        *link_free
    }

    /// A parked request's KV is no longer in transit.
    pub fn unpark(&mut self, id: u64, now: Nanos) {
        self.ranks.iter_mut().for_each(|rank| rank.scheduler.unpark(id, now));
        self.wake(now);
    }

    fn wake(&mut self, time: Nanos) {
        if self.in_flight.is_empty() {
            self.next = self.next.min((time, Action::Schedule));
        }
    }

    fn schedulers(&self) -> impl Iterator<Item = &Scheduler<'a>> {
        self.ranks.iter().map(|rank| &rank.scheduler)
    }

    /// Does what comes before a request that arrives at `time`. Stops early at an action that
    /// leaves notices, and returns its time.
    pub fn work_until(&mut self, time: Nanos, shared: &mut Shared<'_>) -> Result<Option<Nanos>> {
        while self.next < (time, Action::Schedule) {
            let now = self.next.0;
            self.act(shared)?;
            if !shared.output.notices.is_empty() {
                return Ok(Some(now));
            } else if self.is_coasting() {
                self.cruise(time, shared)?;
            }
        }
        Ok(None)
    }

    /// Takes the next action.
    #[inline(always)]
    pub fn act(&mut self, shared: &mut Shared<'_>) -> Result<()> {
        match self.next {
            (now, Action::Schedule) => self.schedule(now, shared),
            (now, Action::Complete) => {
                let end = self.in_flight.pop_front().expect("a step is in flight");
                for rank in &mut self.ranks {
                    if rank.takes_part & 1 == 1 {
                        rank.scheduler.complete(end, &mut shared.output);
                    }
                    rank.takes_part >>= 1;
                }
                self.next = (now, Action::Schedule);
                Ok(())
            }
        }
    }

    fn schedule(&mut self, now: Nanos, shared: &mut Shared<'_>) -> Result<()> {
        while let Some((_, request, part, rank)) = self.inbox.pop_front_if(|it| it.0 <= now) {
            let deadline = shared.timeout.map_or(Nanos::NEVER, |it| request.arrival + it);
            self.rank_or_least_loaded(rank).accept(request, part, now, deadline);
        }
        let mut launched = false;
        for (rank, batch) in self.ranks.iter_mut().zip(&mut self.batches) {
            rank.scheduler.prepare(now, &mut shared.output)?;
            rank.scheduler.schedule(now, batch)?;
            shared.prefill_tokens += u64::from(batch.prefill.tokens);
            launched |= batch.tokens() > 0;
            rank.takes_part |= u64::from(batch.tokens() > 0) << self.in_flight.len();
        }
        let start = if launched { self.launch(now, shared)? } else { now.max(self.pipeline.end()) };
        if shared.wants_steps {
            self.report_step(start, shared);
        }

        let now = now.max(self.host_free);
        self.next = match self.in_flight.front() {
            Some(_) if launched && self.in_flight.len() < self.depth => (now, Action::Schedule),
            // Like vLLM, it blocks on the oldest step and does not wake for arrivals.
            Some(&end) => (end.max(now), Action::Complete),
            None if self.schedulers().any(Scheduler::should_retry) => (now, Action::Schedule),
            None => {
                let arrival = self.inbox.front().map_or(Nanos::NEVER, |it| it.0);
                let timers = self.schedulers().map(|it| it.next_deadline().min(it.next_read()));
                (timers.fold(arrival, Nanos::min), Action::Schedule)
            }
        };
        Ok(())
    }

    /// Prices the planned step, puts it in flight and returns when the GPU starts it.
    #[inline]
    fn launch(&mut self, now: Nanos, shared: &mut Shared<'_>) -> Result<Nanos> {
        let time = shared.cost.price(&self.batches)?;
        self.host_free = now + time.host;
        let could_start = now.max(self.pipeline.entrance_free());
        let ready = self.schedulers().map(Scheduler::loaded_at).fold(self.host_free, Nanos::max);
        let start = could_start.max(ready);
        shared.totals.add(1, time.gpu(), start - could_start);
        let end = self.pipeline.run(start, &time.stages);
        check_time(end)?;
        self.batches.iter().for_each(|it| shared.decoding.add(&it.decode, end - could_start));
        self.in_flight.push_back(end);
        Ok(start)
    }

    fn rank_or_least_loaded(&mut self, rank: Option<u32>) -> &mut Scheduler<'a> {
        if let Some(rank) = rank {
            return &mut self.ranks[rank as usize].scheduler;
        }
        let schedulers = self.ranks.iter_mut().map(|rank| &mut rank.scheduler);
        let lightest = schedulers.min_by_key(|it| WAITING_WEIGHT * it.waiting() + it.running());
        lightest.expect("a replica has a rank")
    }

    fn report_step(&self, start: Nanos, shared: &mut Shared<'_>) {
        for (rank, (scheduler, &batch)) in (0..).zip(self.schedulers().zip(&self.batches)) {
            let has_work = batch.tokens() > 0;
            if has_work || !scheduler.preempted().is_empty() {
                shared.output.notices.push(Notice::Step(Step {
                    pool: shared.pool,
                    replica: self.index,
                    rank,
                    start,
                    end: start.max(self.pipeline.end()),
                    scheduled: if has_work { scheduler.scheduled() } else { Vec::new() },
                    preempted: scheduler.preempted().to_vec(),
                    free_blocks: scheduler.free_blocks(),
                    batch,
                }));
            }
        }
    }
}

fn check_time(time: Nanos) -> Result<()> {
    if time < END_OF_TIME {
        return Ok(());
    }
    Err(Error::new("the simulated time passed 30 years")
        .fix("check the units of the arrival times and step costs"))
}
