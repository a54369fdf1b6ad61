//! The client: when it sends each request, given its concurrency cap and its conversations.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::iter::Peekable;

use rustc_hash::FxHashMap;
use servesim_base::Nanos;
use slab::Slab;

use crate::{Outcome, Output, Request};

pub struct Client<'a> {
    requests: Peekable<&'a mut dyn Iterator<Item = Request>>,
    max_concurrency: Option<u32>,
    /// Conversations under way. A lone request counts as one.
    open: u64,
    /// The turns still to come of each conversation that has any.
    later_turns: Slab<VecDeque<Request>>,
    /// By the id of a turn that is under way, what follows it.
    next_turns: FxHashMap<u64, NextTurn>,
    /// When each pause ends, the id of the turn before it, and its place in `later_turns`.
    pauses: BinaryHeap<Reverse<(Nanos, u64, usize)>>,
}

struct NextTurn {
    earliest: Nanos,
    pause: Nanos,
    place: usize,
}

impl<'a> Client<'a> {
    pub fn new(
        requests: &'a mut dyn Iterator<Item = Request>,
        max_concurrency: Option<u32>,
    ) -> Self {
        let (open, later_turns, next_turns, pauses) = Default::default();
        Self {
            requests: requests.peekable(),
            max_concurrency,
            open,
            later_turns,
            next_turns,
            pauses,
        }
    }

    /// Whether what it sends next may depend on when an answer comes.
    pub fn awaits_answers(&self) -> bool {
        self.max_concurrency.is_some() || !self.later_turns.is_empty()
    }

    pub fn is_done(&mut self) -> bool {
        self.open == 0 && self.requests.peek().is_none()
    }

    /// When it wants to send, unless an answer comes first. A time in the past means at once.
    pub fn next_send(&mut self) -> Nanos {
        let has_room = self.max_concurrency.is_none_or(|cap| self.open < cap.into());
        let first_turn = self.requests.peek().filter(|_| has_room);
        let later_turn = self.pauses.peek().map_or(Nanos::NEVER, |it| it.0.0);
        first_turn.map_or(later_turn, |request| request.arrival.min(later_turn))
    }

    /// The request that is due, with `now` as its arrival.
    pub fn send(&mut self, now: Nanos) -> Request {
        let (request, rest) = match self.pauses.peek() {
            Some(&Reverse((end, _, place))) if end <= now => {
                self.pauses.pop();
                let mut rest = self.later_turns.remove(place);
                (rest.pop_front(), rest)
            }
            _ => {
                self.open += 1;
                let first = self.requests.next();
                // A conversation that starts late keeps the spacing of its turns.
                let delay = first.as_ref().map_or(Nanos::ZERO, |first| now - first.arrival);
                let later = || self.requests.next_if(|next| next.pause.is_some());
                let delayed = |turn: Request| Request { arrival: turn.arrival + delay, ..turn };
                (first, std::iter::from_fn(later).map(delayed).collect())
            }
        };
        let request = request.expect("a request is due");
        if let Some(&Request { arrival: earliest, pause: Some(pause), .. }) = rest.front() {
            let place = self.later_turns.insert(rest);
            self.next_turns.insert(request.id, NextTurn { earliest, pause, place });
        }
        Request { arrival: now, ..request }
    }

    /// Takes note if a request is over, whether it finished or not.
    #[inline]
    pub fn hears(&mut self, output: &Output, now: Nanos) {
        let (&Output::Finished(Outcome { id, .. }) | &Output::Dropped(Request { id, .. }, _)) =
            output
        else {
            return;
        };
        match self.next_turns.remove(&id) {
            Some(NextTurn { earliest, pause, place }) => {
                let due = earliest.max(now + pause).min(Nanos::END_OF_TIME);
                self.pauses.push(Reverse((due, id, place)));
            }
            None => self.open -= 1,
        }
    }
}
