//! One server: a front end, a scheduler per data-parallel rank, and its GPUs, on the simulated clock.

mod config;
mod context;
mod fast_forward;
mod gauges;
mod microbatch;
mod pipeline;
mod report;

use std::collections::VecDeque;

use servesim_base::{Nanos, Result};

pub use self::config::{FrontEnd, Hold, ReplicaConfig};
pub use self::context::{Context, Decoding};
pub use self::pipeline::check_time;
use self::pipeline::{Timing, pass};
use crate::router::Gauges;
use crate::scheduler::{Part, Planner, Scheduler};
use crate::{Batch, Detail, Request};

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

/// A request on its way to a scheduler.
pub struct Delivery {
    pub request: Request,
    pub part: Part,
    /// `None` leaves it to the replica's own balancer.
    pub rank: Option<u32>,
    /// When it is aborted.
    pub deadline: Nanos,
}

struct Rank<'a> {
    scheduler: Scheduler<'a>,
    planner: Box<dyn Planner>,
    /// Bit `i` says whether it has work in the `i`-th oldest step in flight.
    takes_part: u64,
    /// When its link has carried all the KV that it was given.
    link_free: Nanos,
    held_gauges: Gauges,
}

pub struct Replica<'a> {
    index: u32,
    front_end: FrontEnd,
    front_end_free: Nanos,
    /// Requests in the front end, with the times at which they reach a scheduler.
    inbox: VecDeque<(Nanos, Delivery)>,
    /// The steps for which the first of them has been held.
    held_steps: u32,
    ranks: Vec<Rank<'a>>,
    /// The latest step that was planned, by rank.
    batches: Vec<Batch>,
    /// How many steps may be in flight.
    depth: usize,
    /// The end times of the steps in flight.
    in_flight: VecDeque<Nanos>,
    /// When the CPU is done preparing the latest step.
    host_free: Nanos,
    /// When each pipeline stage is done with it.
    stages_free: Vec<Nanos>,
    next: Event,
    gauges_held_until: Nanos,
}

impl<'a> Replica<'a> {
    pub fn new(index: usize, config: &ReplicaConfig<'a>, detail: Detail) -> Self {
        let scheduler = || {
            let mut it =
                Scheduler::new(config.scheduler.clone(), config.policy.clone(), config.offload);
            if detail == Detail::Server {
                it.kv.start_log();
            }
            it
        };
        let rank = |_| Rank {
            scheduler: scheduler(),
            planner: config.rules.planner(),
            takes_part: 0,
            link_free: Nanos::ZERO,
            held_gauges: Gauges::default(),
        };
        Self {
            index: index as u32,
            front_end: config.front_end,
            front_end_free: Nanos::ZERO,
            inbox: VecDeque::new(),
            held_steps: 0,
            ranks: (0..config.ranks).map(rank).collect(),
            batches: vec![Batch::default(); config.ranks as usize],
            depth: MOST_STEPS_IN_FLIGHT.min(config.scheduler.depth() as usize),
            in_flight: VecDeque::new(),
            host_free: Nanos::ZERO,
            stages_free: Vec::new(),
            next: (Nanos::NEVER, Action::Schedule),
            gauges_held_until: Nanos::ZERO,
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
        self.inbox.len() + self.schedulers().map(Scheduler::queued).sum::<usize>()
    }

    pub fn running(&self) -> usize {
        self.schedulers().map(|it| it.running.len()).sum()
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
        let is_empty = || self.schedulers().all(|it| it.sequences.is_empty());
        (self.next.0 == Nanos::NEVER && is_empty()).then(|| self.last_end())
    }

    /// Takes in a request at `now`, which the replica has not passed.
    pub fn receive(&mut self, delivery: Delivery, now: Nanos) {
        let FrontEnd { per_request, per_prompt_token, per_image_token, latency, .. } =
            self.front_end;
        let images = delivery.request.images.iter().map(|it| per_image_token * it.tokens.into());
        let work =
            per_request + per_prompt_token * delivery.request.input_tokens.into() + images.sum();
        self.front_end_free = self.front_end_free.max(now) + work;
        let ready = (self.front_end_free + latency).min(Nanos::END_OF_TIME);
        self.inbox.push_back((ready, delivery));
        self.wake(ready);
    }

    /// Has a request aborted before the first step that is planned from `now` on, if it is here.
    pub fn abort(&mut self, id: u64, now: Nanos) {
        for (_, it) in self.inbox.iter_mut().filter(|it| it.1.request.id == id) {
            it.deadline = it.deadline.min(now);
        }
        if self.ranks.iter_mut().any(|rank| rank.scheduler.abort(id, now)) {
            self.wake(now);
        }
    }

    /// Queues `time` of work on the link that carries a request's KV, and returns when it is done.
    pub fn occupy_link(&mut self, id: u64, now: Nanos, time: Nanos) -> Nanos {
        let rank =
            self.ranks.iter_mut().find(|it| it.scheduler.transfers.holding.contains_key(&id));
        let link_free = &mut rank.expect("the request holds blocks here").link_free;
        *link_free = now.max(*link_free) + time;
        *link_free
    }

    /// A request's KV is no longer in transit.
    pub fn finish_transfer(&mut self, id: u64, now: Nanos) {
        self.ranks.iter_mut().for_each(|rank| rank.scheduler.finish_transfer(id, now));
        self.wake(now);
    }

    /// Takes the actions before `end`, and fast-forwards up to `undisturbed`. Stops early at an action
    /// that has outputs, and returns its time.
    #[inline]
    pub fn run(
        &mut self,
        end: Event,
        undisturbed: Nanos,
        context: &mut Context<'_>,
    ) -> Result<Option<Nanos>> {
        loop {
            self.fast_forward(undisturbed, context)?;
            let (now, action) = self.next;
            match action {
                _ if self.next >= end => return Ok(None),
                Action::Complete => self.complete(now, context),
                Action::Schedule => self.schedule(now, context)?,
            }
            if !context.outputs.events.is_empty() {
                return Ok(Some(now));
            }
        }
    }

    fn wake(&mut self, time: Nanos) {
        if self.in_flight.is_empty() {
            self.next = self.next.min((time, Action::Schedule));
        }
    }

    pub fn schedulers(&self) -> impl Iterator<Item = &Scheduler<'a>> {
        self.ranks.iter().map(|rank| &rank.scheduler)
    }

    /// When the latest step leaves the last stage.
    fn last_end(&self) -> Nanos {
        self.stages_free.last().copied().unwrap_or_default()
    }

    /// When a request next reaches a scheduler, or one of their timers is due.
    #[inline]
    fn next_input(&self) -> Nanos {
        let arrival = self.inbox.front().map_or(Nanos::NEVER, |it| it.0);
        self.schedulers().map(Scheduler::next_timer).fold(arrival, Nanos::min)
    }

    #[inline]
    fn complete(&mut self, now: Nanos, context: &mut Context<'_>) {
        let end = self.in_flight.pop_front().expect("a step is in flight");
        for Rank { scheduler, planner, takes_part, .. } in &mut self.ranks {
            if *takes_part & 1 == 1 {
                scheduler.complete(&mut **planner, end, &mut context.outputs);
            }
            *takes_part >>= 1;
        }
        self.next = (now, Action::Schedule);
    }

    fn schedule(&mut self, now: Nanos, context: &mut Context<'_>) -> Result<()> {
        let holds_gauges = self.hold_gauges(now);
        let is_open = self.front_end.hold.is_none_or(|hold| !self.holds_arrivals(hold, now));
        while let Some((_, it)) = self.inbox.pop_front_if(|it| is_open && it.0 <= now) {
            self.rank_or_least_loaded(it.rank).add_request(it.request, it.part, now, it.deadline);
        }
        let (mut has_work, mut loaded) = (false, Nanos::ZERO);
        for (rank, batch) in self.ranks.iter_mut().zip(&mut self.batches) {
            *batch = rank.scheduler.schedule(&mut *rank.planner, now, &mut context.outputs)?;
            context.prefill_tokens += u64::from(batch.prefill.tokens);
            loaded = loaded.max(rank.scheduler.loaded_at());
            has_work |= batch.tokens() > 0;
            rank.takes_part |= u64::from(batch.tokens() > 0) << self.in_flight.len();
        }
        let start =
            if has_work { self.launch(now, loaded, context)? } else { now.max(self.last_end()) };
        if holds_gauges {
            self.gauges_held_until = self.in_flight.front().copied().unwrap_or(now);
        }
        match context.detail {
            Detail::Steps => self.report_step(start, context),
            Detail::Server => self.report_changes(context),
            Detail::Ends | Detail::Tokens => {}
        }
        let now = now.max(self.host_free);
        self.next = match self.in_flight.front() {
            Some(_) if has_work => self.after_launch(),
            Some(&end) => (end.max(now), Action::Complete),
            None if self.schedulers().any(Scheduler::should_retry) => (now, Action::Schedule),
            None if is_open => (self.next_input(), Action::Schedule),
            None => (now, Action::Schedule),
        };
        Ok(())
    }

    /// Whether the requests that have arrived by `now` must wait for another step.
    fn holds_arrivals(&mut self, hold: Hold, now: Nanos) -> bool {
        let waiting = self.inbox.partition_point(|it| it.0 <= now);
        let holds = (1..hold.requests as usize).contains(&waiting)
            && self.held_steps < hold.steps
            && self.schedulers().all(|it| !it.running.is_empty());
        self.held_steps = if holds { self.held_steps + 1 } else { 0 };
        holds
    }

    /// Like vLLM, it plans ahead while it may, then blocks on the oldest step and does not wake for
    /// arrivals.
    #[inline]
    fn after_launch(&self) -> Event {
        match self.in_flight.len() < self.depth {
            true => (self.host_free, Action::Schedule),
            false => (self.in_flight[0].max(self.host_free), Action::Complete),
        }
    }

    /// Puts the planned step in flight, and returns when the GPU starts it. Its KV is `loaded` first.
    #[inline(always)]
    fn launch(&mut self, now: Nanos, loaded: Nanos, context: &mut Context<'_>) -> Result<Nanos> {
        let time = context.cost.price(&self.batches)?;
        self.host_free = now + time.host;
        let (ready, stages) = (loaded.max(self.host_free), &time.stages[..]);
        self.fit_pipeline(stages.len());
        let Timing { could_start, start, end } =
            pass(&mut self.stages_free, now, ready, stages.iter().copied());
        check_time(end)?;
        context.steps.add(1, stages.iter().copied().sum(), start - could_start);
        for Batch { decode, .. } in &self.batches {
            context.decoding.add(decode.sequences.into(), decode.full.context, end - could_start);
        }
        self.in_flight.push_back(end);
        Ok(start)
    }

    /// The step cost says how many stages there are.
    #[inline]
    fn fit_pipeline(&mut self, stages: usize) {
        if self.stages_free.len() != stages {
            self.stages_free.resize(stages, self.last_end());
        }
    }

    fn rank_or_least_loaded(&mut self, rank: Option<u32>) -> &mut Scheduler<'a> {
        if let Some(rank) = rank {
            return &mut self.ranks[rank as usize].scheduler;
        }
        let schedulers = self.ranks.iter_mut().map(|rank| &mut rank.scheduler);
        let lightest = schedulers.min_by_key(|it| WAITING_WEIGHT * it.queued() + it.running.len());
        lightest.expect("a replica has a rank")
    }
}
