//! Replicas that never hear of each other, run on several threads.
//!
//! The calling thread sends and routes requests, and each thread, a "lane", owns every n-th
//! replica. What the lanes report is put back in the order in which one thread would have seen it,
//! so their number changes no result.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use servesim_base::{Error, Interrupt, Nanos, Result};

use super::servers::MOST_HELD_BACK;
use super::{ENTRY, World};
use crate::replica::{Replica, Shared, Tally};
use crate::router::Target;
use crate::scheduler::{Notice, Part};
use crate::{Dropped, Outcome, ReplicaConfig, Request, StepCost};

/// Orders between two hand-overs, and how many such rounds the lanes may lag.
const ROUND: usize = 512;
const ROUNDS_AHEAD: usize = 8;

/// Something for one replica to do.
struct Order {
    /// Its place in the round.
    place: usize,
    /// The replica's index within its lane.
    replica: usize,
    /// The DP rank that the router chose, if it did.
    rank: Option<u32>,
    /// A request to take, or else it is to finish those that it has.
    request: Option<Request>,
}

enum Ending {
    Finished(Outcome),
    Dropped(Request, Dropped),
}

/// What came of a round's orders, by their places.
type Endings = Vec<(usize, Result<Ending>)>;
/// The calling thread's ends of the channels to and from a lane.
type Link = (Sender<Vec<Order>>, Receiver<Endings>);

impl World<'_, '_> {
    /// Whether nothing looks at a replica while it works, given that no request has later turns.
    pub(super) fn can_split(&self) -> bool {
        let is_observed = self.next_sample != Nanos::NEVER || self.observer.wants_steps();
        let is_coupled = self.is_coupled || self.client.awaits_answers();
        !is_observed && !is_coupled && !self.pools[ENTRY].turns_away()
    }

    /// As [`World::play`], with a lane for each of `costs`.
    pub(super) fn play_in_lanes<'c>(
        &mut self,
        costs: Vec<&'c mut (dyn StepCost + Send)>,
    ) -> Result<()> {
        let servers = &self.pools[ENTRY];
        let (config, timeout) = (servers.config, servers.shared.timeout);
        let (replicas, lanes) = (servers.replicas.len() as u32, costs.len());
        let interrupt = &Interrupt::current();
        thread::scope(|scope| {
            let start = |(first, cost): (u32, &'c mut (dyn StepCost + Send))| {
                let ((to_lane, orders), (endings, from_lane)) = (channel(), channel());
                let thread = scope.spawn(move || {
                    interrupt.heed();
                    let indices = (first..replicas).step_by(lanes);
                    Lane::new(indices, config, cost, timeout).serve(&orders, &endings)
                });
                ((to_lane, from_lane), thread)
            };
            let (links, threads): (Vec<_>, Vec<_>) = (0..).zip(costs).map(start).unzip();
            let dispatched = self.dispatch(&links);
            drop(links);
            for thread in threads {
                let (tally, last_answer) = thread.join().unwrap_or_else(|it| resume_unwind(it));
                self.pools[ENTRY].shared.absorb(&tally);
                self.last_answer = self.last_answer.max(last_answer);
            }
            dispatched
        })
    }

    fn dispatch(&mut self, links: &[Link]) -> Result<()> {
        let mut unfinished = 0..self.pools[ENTRY].replicas.len();
        // For each round under way, the requests that never reached a replica.
        let mut rounds = VecDeque::new();
        while !unfinished.is_empty() {
            let mut orders = Vec::from_iter(links.iter().map(|_| Vec::new()));
            let mut order = |place, Target { replica, rank }, request| {
                let lane: &mut Vec<_> = &mut orders[replica % links.len()];
                lane.push(Order { place, replica: replica / links.len(), rank, request });
            };
            if self.client.next_send() == Nanos::NEVER {
                let last = unfinished.by_ref().take(links.len());
                last.for_each(|replica| order(replica, Target { replica, rank: None }, None));
                rounds.push_back(Vec::new());
            } else {
                rounds.push_back(self.send_round(order)?);
            }
            // A lane that has failed takes no more, and its error is on its way.
            links.iter().zip(orders).for_each(|(link, orders)| _ = link.0.send(orders));
            if rounds.len() > ROUNDS_AHEAD {
                self.report(rounds.pop_front().unwrap_or_default(), links)?;
            }
        }
        rounds.into_iter().try_for_each(|rejected| self.report(rejected, links))
    }

    /// Routes a round of requests, and returns those that are too long.
    fn send_round(
        &mut self,
        mut order: impl FnMut(usize, Target, Option<Request>),
    ) -> Result<Endings> {
        let mut rejected = Vec::new();
        for place in 0..ROUND {
            match self.client.next_send() {
                Nanos::NEVER => break,
                time => self.now = self.now.max(time),
            }
            let request = self.client.send(self.now);
            assert!(!self.client.awaits_answers(), "lanes take no conversations");
            if self.is_too_long(&request) {
                self.last_answer = self.now;
                rejected.push((place, Ok(Ending::Dropped(request, Dropped::TooLong))));
            } else {
                order(place, self.pools[ENTRY].route(&request, self.now)?, Some(request));
            }
        }
        Ok(rejected)
    }

    /// Tells the observer what came of the oldest round.
    fn report(&mut self, mut endings: Endings, links: &[Link]) -> Result<()> {
        for (_, from_lane) in links {
            // One that fails says so before it stops, so this one has panicked.
            endings.extend(from_lane.recv().map_err(|_| Error::new("a thread has stopped"))?);
        }
        endings.sort_by_key(|&(place, _)| place);
        endings.into_iter().try_for_each(|(_, ending)| match ending? {
            Ending::Finished(outcome) => self.observer.finished(&outcome),
            Ending::Dropped(request, reason) => self.observer.dropped(&request, reason),
        })
    }
}

struct Lane<'a> {
    replicas: Vec<Replica<'a>>,
    shared: Shared<'a>,
    last_answer: Nanos,
}

impl<'a> Lane<'a> {
    fn new(
        indices: impl Iterator<Item = u32>,
        config: ReplicaConfig<'a>,
        cost: &'a mut (dyn StepCost + Send + '_),
        timeout: Option<Nanos>,
    ) -> Self {
        Self {
            replicas: indices.map(|index| Replica::new(index, config)).collect(),
            shared: Shared::new(ENTRY as u32, cost, timeout, false),
            last_answer: Nanos::ZERO,
        }
    }

    /// Works until the orders end or one fails. Returns its sums and the time of its last answer.
    fn serve(mut self, rounds: &Receiver<Vec<Order>>, reports: &Sender<Endings>) -> (Tally, Nanos) {
        for orders in rounds {
            let mut endings = Vec::with_capacity(orders.len());
            let failure = orders.into_iter().find_map(|order| {
                let place = order.place;
                self.obey(order, &mut endings).err().map(|error| (place, Err(error)))
            });
            let has_failed = failure.is_some();
            endings.extend(failure);
            if reports.send(endings).is_err() || has_failed {
                break;
            }
        }
        (self.shared.into_tally(), self.last_answer)
    }

    fn obey(&mut self, order: Order, endings: &mut Endings) -> Result<()> {
        let Order { place, replica, rank, request } = order;
        let replica = &mut self.replicas[replica];
        let now = request.as_ref().map_or(Nanos::NEVER, |request| request.arrival);
        if request.is_none() || replica.inbox() >= MOST_HELD_BACK {
            while let Some(time) = replica.work_until(now, &mut self.shared)? {
                Interrupt::check()?;
                self.last_answer = self.last_answer.max(time);
                let notices = self.shared.output.notices.drain(..);
                endings.extend(notices.filter_map(Ending::of).map(|it| (place, Ok(it))));
            }
        }
        request.into_iter().for_each(|request| replica.receive(request, Part::Whole, rank, now));
        Ok(())
    }
}

impl Ending {
    fn of(notice: Notice) -> Option<Self> {
        match notice {
            Notice::Finished(outcome) => Some(Self::Finished(outcome)),
            Notice::TimedOut(request) => Some(Self::Dropped(request, Dropped::TimedOut)),
            Notice::Step(_) | Notice::Reserved { .. } => None,
        }
    }
}
