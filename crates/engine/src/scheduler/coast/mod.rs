//! The fast path. A request that decodes steadily needs no decision, so it "rides": steps count it
//! in their sums without touching it, and it catches up when it "alights".
//!
//! Nothing here alters a result: a property test compares it with plain stepping.

mod boarding;
mod quiet;

use std::collections::VecDeque;

use servesim_base::Nanos;

use super::sequence::Sequence;
use super::{Output, Scheduler, Slot};
use crate::{Batch, Phase, Rules, Span};

/// The riders. Steps are numbered from 0, in the order of their launch.
#[derive(Debug, Default)]
pub struct Coast {
    /// In the order of the running list, and ahead of every request in it that still has a prompt.
    riders: Vec<Rider>,
    /// Their part of the next step.
    decode: Phase,
    /// Those whose windowed context still grows.
    growing_locally: u32,
    /// The least `end` and `due` among them.
    next_end: u64,
    next_due: u64,
    launched: u64,
    completed: u64,
    /// How many ride in each step in flight, oldest first.
    aboard: VecDeque<u32>,
}

#[derive(Debug, Clone, Copy)]
struct Rider {
    slot: Slot,
    /// Its first step, and the tokens that it had computed before it.
    boarded: u64,
    computed: u32,
    /// The step after the one that finishes it, or in which its context outgrows a window or chunk.
    end: u64,
    /// The step in which its blocks next change.
    due: u64,
    /// Whether its windowed context still grows.
    grows_locally: bool,
    /// Whether it is in no step from `end` on.
    is_done_at_end: bool,
}

/// What is left to do for a step once the riders are seen to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remainder {
    /// They are the whole step.
    Nothing,
    /// There is no step: a pipeline has room for another, but all ride in the one in flight.
    NoStep,
    /// The engine's rules must see to the other requests.
    Planning,
}

impl Coast {
    pub fn riders(&self) -> u32 {
        self.decode.sequences
    }

    /// The riders' part of the next step.
    #[inline]
    pub fn batch(&self) -> Batch {
        Batch { decode: self.decode, sampling: self.riders(), ..Batch::default() }
    }

    /// Notes that the next step is launched.
    #[inline]
    pub fn launch(&mut self) {
        self.aboard.push_back(self.riders());
        self.launched += 1;
        if self.riders() > 0 {
            self.decode.advance(1, self.growing_locally);
        }
    }

    fn count(&mut self, rider: Rider, local: Option<Span>) {
        if self.riders() == 0 {
            (self.next_end, self.next_due) = (u64::MAX, u64::MAX);
        }
        self.decode.add(rider.position(self.launched), 1, local);
        self.growing_locally += u32::from(rider.grows_locally);
        self.next_end = self.next_end.min(rider.end);
        self.next_due = self.next_due.min(rider.due);
    }

    /// Starts the sums afresh from `riders`.
    fn recount(&mut self, riders: Vec<Rider>, local: Option<Span>) {
        let (mut decode, mut next_end, mut next_due) = (Phase::default(), u64::MAX, u64::MAX);
        let mut growing_locally = 0;
        for rider in &riders {
            decode.add(rider.position(self.launched), 1, local);
            growing_locally += u32::from(rider.grows_locally);
            (next_end, next_due) = (next_end.min(rider.end), next_due.min(rider.due));
        }
        (self.riders, self.decode, self.growing_locally) = (riders, decode, growing_locally);
        (self.next_end, self.next_due) = (next_end, next_due);
    }
}

impl Rider {
    /// The position of the token that it computes in `step`.
    #[inline]
    fn position(&self, step: u64) -> u32 {
        self.computed + (step - self.boarded) as u32
    }
}

impl Scheduler<'_> {
    /// Lets requests alight and board before a step, and gives the riders their blocks.
    #[inline]
    pub(super) fn see_to_riders(&mut self) -> Remainder {
        let (unfinished, lag) = (self.in_flight.len() as u32, self.lag());
        if unfinished > lag && self.all_ride() && self.queue_stands_still() {
            return Remainder::NoStep;
        }
        if unfinished == lag && self.can_coast() {
            self.alight_if_ending(self.coast.launched);
            let (mixes, stands_still) = (self.can_mix(), self.queue_stands_still());
            if !self.all_ride() && (mixes || stands_still) {
                self.board(mixes);
            }
            let alone = stands_still && self.all_ride();
            if (alone || mixes) && self.grow_due_riders() {
                return if alone { Remainder::Nothing } else { Remainder::Planning };
            }
        }
        self.land();
        Remainder::Planning
    }

    /// Gives the riders their tokens of the oldest step in flight, which ended at `end`.
    #[inline]
    pub(super) fn deliver_to_riders(&mut self, end: Nanos, output: &mut Output) {
        self.alight_if_ending(self.coast.completed + 1);
        let riders = self.coast.aboard.pop_front().map_or(0, u64::from);
        self.coast.completed += 1;
        output.tokens += riders;
        output.token_gaps.record(end - self.last_output, riders);
    }

    /// Has every rider alight.
    #[inline]
    pub(super) fn land(&mut self) {
        if self.coast.riders() > 0 {
            self.alight(u64::MAX);
        }
    }

    #[inline]
    fn all_ride(&self) -> bool {
        !self.running.is_empty() && self.coast.riders.len() == self.running.len()
    }

    /// Steps still in flight when the next one is planned.
    #[inline]
    fn lag(&self) -> u32 {
        self.config.async_scheduling.into()
    }

    /// Tokens by which windows trail the planned steps.
    fn window_lag(&self) -> u32 {
        self.lag() * u32::from(self.kv.slides() && self.config.slides_late())
    }

    #[inline]
    fn queue_stands_still(&self) -> bool {
        if self.is_sglang() {
            return self.sglang_stands_still();
        }
        self.waiting.is_empty()
            || self.head_is_blocked
            || self.running.len() >= self.config.max_num_seqs as usize
    }

    #[inline]
    fn can_coast(&self) -> bool {
        let fits = self.running.len() <= self.config.max_num_batched_tokens as usize;
        (fits || self.is_sglang()) && self.config.speculation.is_none() && self.config.fast_path
    }

    /// Whether riders may share a step with requests that are planned: only where they would come
    /// first anyway, and memory is so ample that nobody can be preempted.
    #[inline]
    fn can_mix(&self) -> bool {
        let config = self.config;
        let most_blocks = || config.max_num_batched_tokens / config.kv.block_size + 1;
        matches!(config.rules, Rules::Vllm(_))
            && config.pipeline_stages == 1
            && self.kv.has_room_to_grow(self.running.len() as u32 + most_blocks())
    }

    /// Takes and releases this step's blocks, unless memory might run out.
    #[inline]
    fn grow_due_riders(&mut self) -> bool {
        let step = self.coast.launched;
        if self.kv.counts_tokens() {
            return self.kv.take_for(self.coast.riders());
        } else if self.coast.riders() == 0 || step < self.coast.next_due {
            return true;
        }
        let due = || self.coast.riders.iter().filter(|rider| rider.due == step).count() as u32;
        let fits = self.kv.has_room_to_grow(self.coast.riders()) || self.kv.has_room_to_grow(due());
        if fits {
            self.grow_riders(step);
        }
        fits
    }

    /// Gives every rider the blocks that it needs up to and in `step`.
    fn grow_riders(&mut self, step: u64) {
        let (lag, window_lag, mut next_due) = (self.lag(), self.window_lag(), u64::MAX);
        let (slides, mut lengthened) = (self.kv.slides(), 0);
        for rider in &mut self.coast.riders {
            if rider.due <= step {
                let Sequence { blocks, request, .. } = &mut self.sequences[rider.slot];
                let position = rider.position(step);
                self.kv.register(blocks, request, position - lag);
                if slides {
                    self.kv.grow(blocks, request, position - window_lag, position + 1);
                } else {
                    lengthened += self.kv.lengthen(blocks, position + 1);
                }
                rider.due = step + u64::from(self.kv.next_change(blocks, window_lag) - position);
            }
            next_due = next_due.min(rider.due);
        }
        self.kv.take_entries(lengthened);
        self.coast.next_due = next_due;
    }
}
