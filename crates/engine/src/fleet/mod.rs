//! A whole run: a client, one or two pools of replicas, and the events between them.
//!
//! A replica is advanced only when something depends on it. While nothing reacts to a finished
//! request, each runs on its own; otherwise they take turns in time order.

mod autoscale;
mod client;
mod handover;
mod lanes;
mod roster;
mod servers;
mod spec;

use servesim_base::{Nanos, Result};

pub use self::autoscale::{Autoscaler, ScalingMetric};
use self::client::Client;
use self::handover::Handovers;
use self::servers::Servers;
pub use self::spec::{Decoding, Fleet, Pool, PoolTotals, Run, Transfer};
use crate::replica::{Action, Event};
use crate::router::Target;
use crate::scheduler::{Notice, Part};
use crate::{Dropped, Observer, Request, StepCost};

const ENTRY: usize = 0;
const DECODE: usize = 1;

/// Plays `requests`. First turns are in order of arrival, each followed by its later turns.
pub fn run(
    fleet: Fleet<'_>,
    requests: &mut dyn Iterator<Item = Request>,
    observer: &mut dyn Observer,
) -> Result<Run> {
    run_in_lanes(fleet, Vec::new(), requests, observer)
}

/// The same for requests without later turns. If nothing ties the replicas together, they are
/// shared out among a thread for each of `costs`, which must price as the entry pool's does.
pub fn run_in_lanes(
    fleet: Fleet<'_>,
    costs: Vec<&mut (dyn StepCost + Send)>,
    requests: &mut dyn Iterator<Item = Request>,
    observer: &mut dyn Observer,
) -> Result<Run> {
    let Fleet { entry, decode, max_concurrency, timeout, truncate } = fleet;
    let (decode, transfer) = decode.unzip();
    let specs = Vec::from_iter([entry].into_iter().chain(decode));
    let longest = specs.iter().map(|pool| pool.replica.scheduler.max_model_len).min();
    let mut client = Client::new(requests, max_concurrency);
    let start = if client.is_done() { Nanos::ZERO } else { client.next_send() };
    let servers = |(index, pool)| Servers::new(index, pool, start, timeout, observer.wants_steps());
    let pools: Vec<_> = (0..).zip(specs).map(servers).collect();
    let mut world = World {
        is_coupled: transfer.is_some() || pools.iter().any(Servers::is_watched),
        pools,
        handovers: Handovers::new(transfer.unwrap_or_default()),
        client,
        max_model_len: longest.unwrap_or_default(),
        truncate,
        next_sample: observer.next_sample(),
        observer,
        now: Nanos::ZERO,
        last_answer: start,
    };
    if !costs.is_empty() && world.can_split() {
        world.play_in_lanes(costs)?;
    } else {
        world.play()?;
    }
    Ok(world.finish(start))
}

/// What happens between replicas. At one instant, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Landing,
    Scaling(usize),
    Sending,
    Sampling,
}

struct World<'a, 'f> {
    pools: Vec<Servers<'f>>,
    handovers: Handovers,
    client: Client<'a>,
    observer: &'a mut dyn Observer,
    /// Whether anything but the client reacts to what replicas do.
    is_coupled: bool,
    max_model_len: u32,
    truncate: bool,
    next_sample: Nanos,
    now: Nanos,
    last_answer: Nanos,
}

impl World<'_, '_> {
    fn play(&mut self) -> Result<()> {
        while !self.client.is_done() {
            let (time, happening) = self.next_happening();
            if (self.is_coupled || self.client.awaits_answers()) && self.take_turns(time)? {
                continue;
            }
            if time == Nanos::NEVER {
                self.advance_all(time)?;
                break;
            }
            self.now = time;
            match happening {
                Happening::Landing => self.land(),
                Happening::Scaling(pool) => self.pools[pool].scale(time),
                Happening::Sending => self.send()?,
                Happening::Sampling => self.sample()?,
            }
        }
        assert!(self.client.is_done() && self.handovers.is_empty(), "requests are conserved");
        Ok(())
    }

    fn next_happening(&mut self) -> (Nanos, Happening) {
        let scalings = self.pools.iter().enumerate();
        let first = scalings
            .map(|(index, pool)| (pool.next_scaling(), Happening::Scaling(index)))
            .fold((self.handovers.next_landing(), Happening::Landing), Ord::min);
        let sending = (self.client.next_send().max(self.now), Happening::Sending);
        first.min(sending).min((self.next_sample, Happening::Sampling))
    }

    /// Runs the replicas in time order up to `time`. Stops early, and says so, if one has news.
    fn take_turns(&mut self, time: Nanos) -> Result<bool> {
        loop {
            let pools = self.pools.iter().enumerate();
            let turns = pools.map(|(pool, servers)| (servers.first_in_turn(), pool));
            let ((event, replica), pool) = turns.min().expect("there is a pool");
            if event >= (time, Action::Schedule) {
                return Ok(false);
            }
            let has_news = self.act(pool, replica, event)?;
            if !has_news && self.pools[pool].replicas[replica].is_coasting() {
                let until = time.min(self.first_disturbance(pool, replica));
                self.pools[pool].cruise(replica, until)?;
            }
            self.pools[pool].post(replica);
            if has_news {
                return Ok(true);
            }
        }
    }

    /// The earliest that another replica's news could bring this one a request.
    fn first_disturbance(&self, pool: usize, replica: usize) -> Nanos {
        let rival = || self.pools[pool].first_rival(replica);
        match &self.pools[..] {
            [_] if self.client.awaits_answers() => rival(),
            [_] => Nanos::NEVER,
            both => rival().min(both[1 - pool].first_in_turn().0.0),
        }
    }

    /// Has one replica do everything that comes before a request that arrives at `time`.
    fn advance(&mut self, pool: usize, replica: usize, time: Nanos) -> Result<()> {
        while let Some(news) = self.pools[pool].work_until(replica, time)? {
            self.take_notices(pool, replica, news)?;
        }
        self.pools[pool].post(replica);
        Ok(())
    }

    fn advance_all(&mut self, time: Nanos) -> Result<()> {
        for pool in 0..self.pools.len() {
            for replica in 0..self.pools[pool].replicas.len() {
                self.advance(pool, replica, time)?;
            }
        }
        Ok(())
    }

    /// Takes a replica's next action, and says whether it had news.
    #[inline]
    fn act(&mut self, pool: usize, replica: usize, (time, _): Event) -> Result<bool> {
        let servers = &mut self.pools[pool];
        servers.replicas[replica].act(&mut servers.shared)?;
        let has_news = !servers.shared.output.notices.is_empty();
        if has_news {
            self.take_notices(pool, replica, time)?;
        }
        Ok(has_news)
    }

    fn take_notices(&mut self, pool: usize, replica: usize, time: Nanos) -> Result<()> {
        self.now = self.now.max(time);
        let mut notices = std::mem::take(&mut self.pools[pool].shared.output.notices);
        for notice in notices.drain(..) {
            match notice {
                Notice::Step(step) => self.observer.step(&step)?,
                Notice::Reserved { id, blocks } => self.start_transfer(id, blocks, replica),
                Notice::Finished(outcome) => {
                    self.pools[pool].left(replica, outcome.id, outcome.input_tokens, time);
                    if let Some(outcome) = self.pass_on(pool, outcome)? {
                        self.answer(outcome.id, time);
                        self.observer.finished(&outcome)?;
                    }
                }
                Notice::TimedOut(request) => {
                    self.pools[pool].left(replica, request.id, request.input_tokens, time);
                    let request = self.call_off(request);
                    self.drop_request(&request, Dropped::TimedOut, time)?;
                }
            }
        }
        self.pools[pool].shared.output.notices = notices;
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let (mut request, now) = (self.client.send(self.now), self.now);
        if self.is_too_long(&request) {
            return self.drop_request(&request, Dropped::TooLong, now);
        }
        let target @ Target { replica, .. } = self.pools[ENTRY].route(&request, now)?;
        if self.pools[ENTRY].must_catch_up(replica) {
            self.advance(ENTRY, replica, now)?;
        }
        if self.pools[ENTRY].is_full(replica) {
            return self.drop_request(&request, Dropped::QueueFull, now);
        }
        let has_more = request.output_tokens.min(self.max_model_len - request.input_tokens) > 1;
        let mut part = Part::Whole;
        if self.pools.len() > DECODE && has_more {
            (request, part) = (self.handovers.begin(request, replica), Part::Prefill);
        } else if self.pools.len() > DECODE {
            request.max_tokens = 1;
        }
        self.pools[ENTRY].deliver(target, request, part, now);
        Ok(())
    }

    fn is_too_long(&self, request: &Request) -> bool {
        let least_output = if self.truncate { 1 } else { request.max_tokens };
        request.input_tokens + least_output > self.max_model_len
    }

    fn drop_request(&mut self, request: &Request, reason: Dropped, time: Nanos) -> Result<()> {
        self.answer(request.id, time);
        self.observer.dropped(request, reason)
    }

    fn answer(&mut self, id: u64, time: Nanos) {
        self.last_answer = self.last_answer.max(time);
        self.client.answered(id, time);
    }

    fn sample(&mut self) -> Result<()> {
        self.advance_all(self.now)?;
        let states: Vec<_> = self.pools.iter().map(Servers::state).collect();
        self.observer.sample(self.now, &states)?;
        self.next_sample = self.observer.next_sample().max(self.now + Nanos(1));
        Ok(())
    }

    fn finish(mut self, start: Nanos) -> Run {
        let pools = self.pools.iter().map(|pool| pool.totals(self.last_answer)).collect();
        let last = self.pools.pop().expect("there is a pool");
        Run { start, end: self.last_answer, token_gaps: last.shared.output.token_gaps, pools }
    }
}
