//! How a request gets on the fast path, and how it catches up when it gets off.

use super::{Coast, Rider};
use crate::scheduler::sequence::Sequence;
use crate::scheduler::{Entry, Scheduler};

impl Scheduler<'_> {
    /// Boards running requests in order, up to the first that is not about to decode. Unless they
    /// may mix, that must be all of them.
    pub(super) fn board(&mut self, mixes: bool) {
        let (lag, window_lag, local) = (self.lag(), self.window_lag(), self.config.local_span());
        let (last_output, launched) = (self.last_output, self.coast.launched);
        let remaining = |it: &Sequence| it.final_output.saturating_sub(it.generated + lag);
        let is_steady = |it: &Sequence| {
            let in_previous_step = match lag {
                0 => it.last_token == last_output,
                _ => {
                    it.pending == lag
                        && it.in_flight >= lag
                        && (window_lag == 0 || it.in_flight == lag)
                }
            };
            in_previous_step && it.uncomputed() == 1 && remaining(it) > 0
        };
        let mut all = self.running.iter().map(|&slot| &self.sequences[slot]);
        if !mixes && !all.all(|it| it.rides || is_steady(it)) {
            return;
        }
        // Only a request that has just alighted can be among the riders, and it is not steady.
        let (ahead, behind) = self.running.split_at(self.coast.riders.len());
        if ahead.last() != self.coast.riders.last().map(|rider| &rider.slot) {
            return;
        }
        for &slot in behind {
            let sequence = &mut self.sequences[slot];
            if !is_steady(sequence) {
                break;
            }
            let (computed, remaining) = (sequence.computed, remaining(sequence));
            let growing = local.and_then(|span| span.grows_for(computed));
            let steps = remaining.min(growing.unwrap_or(u32::MAX));
            // Planning ahead gives one more step to a request that ends before its `max_tokens`.
            let ends_as_planned = lag == 0 || sequence.final_output == sequence.request.max_tokens;
            let due = self.kv.next_change(&sequence.blocks, window_lag).saturating_sub(computed);
            let [end, due] = [steps, due].map(|it| launched + u64::from(it));
            let rider = Rider {
                slot,
                boarded: launched,
                computed,
                end,
                due,
                grows_locally: growing.is_some(),
                is_done_at_end: steps == remaining && ends_as_planned,
            };
            sequence.rides = true;
            self.coast.count(rider, local);
            self.coast.riders.push(rider);
        }
    }

    /// Has those alight whose ride ends before `step`. With windows, one that goes on would board
    /// or release its blocks out of order, so then all alight.
    #[inline]
    pub(super) fn alight_if_ending(&mut self, step: u64) {
        if self.coast.riders() > 0 && self.coast.next_end <= step {
            let mut ending = self.coast.riders.iter().filter(|rider| rider.end <= step);
            let keeps_order = self.kv.keeps_and_reads_all() || ending.all(|it| it.is_done_at_end);
            self.alight(if keeps_order { step } else { u64::MAX });
        }
    }

    /// Has the riders alight whose `end` is at most `step`.
    pub(super) fn alight(&mut self, step: u64) {
        let mut riders = std::mem::take(&mut self.coast.riders);
        let mut rejoined = [0; 2];
        riders.retain(|&rider| {
            if rider.end <= step {
                self.catch_up(rider, &mut rejoined);
            }
            rider.end > step
        });
        self.coast.recount(riders, self.config.local_span());
    }

    /// Leaves a rider as plain stepping would have, with its entries in the steps in flight. Riders
    /// come first in a step, and `rejoined` counts those that are in each already.
    #[inline(never)]
    fn catch_up(&mut self, rider: Rider, rejoined: &mut [usize; 2]) {
        let Coast { launched, completed, .. } = self.coast;
        let sequence = &mut self.sequences[rider.slot];
        let first_in_flight = completed.max(rider.boarded);
        let [done, in_flight] =
            [first_in_flight - rider.boarded, launched - first_in_flight].map(|it| it as u32);
        if self.kv.counts_tokens() {
            self.kv.hand_over(&mut sequence.blocks, done + in_flight);
        }
        sequence.rides = false;
        sequence.computed += done + in_flight;
        sequence.generated += done;
        sequence.in_flight += in_flight;
        sequence.pending += if self.config.async_scheduling { in_flight } else { 0 };
        if done > 0 {
            sequence.last_token = self.last_output;
        }
        let certain = sequence.computed - sequence.pending;
        self.kv.register(&mut sequence.blocks, &sequence.request, certain);
        let (slot, id) = (rider.slot, sequence.request.id);
        let entry = Entry { slot, id, tokens: 1, drafts: 0, samples: true };
        let steps = self.in_flight.iter_mut().zip(&mut self.coast.aboard).zip(rejoined);
        for ((step, aboard), rejoined) in steps.skip((first_in_flight - completed) as usize) {
            step.insert(*rejoined, entry);
            *rejoined += 1;
            *aboard -= 1;
        }
    }
}
