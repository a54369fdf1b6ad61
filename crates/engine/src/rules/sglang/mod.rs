//! How SGLang fills a step: with prompts whenever one can be admitted, and otherwise with one token
//! of every running request.
//!
//! `prefill` and `decode` form the two kinds of batch, `budget` and `estimate` say what fits, and
//! `order` sorts the queue.

mod budget;
mod decode;
mod estimate;
mod order;
mod prefill;
mod settings;

use servesim_base::Nanos;

use self::estimate::NewTokenRatio;
pub use self::settings::{SglangRelease, SglangRules};
use crate::scheduler::{Planner, Scheduler, Slot};

/// What SGLang remembers from one step to the next.
#[derive(Debug)]
pub struct Sglang {
    rules: SglangRules,
    ratio: NewTokenRatio,
    /// A request was refused for want of memory or a slot. None is tried until one has left.
    batch_is_full: bool,
    /// The request in the middle of its prompt, and its id.
    chunked: Option<(Slot, u64)>,
    /// Running requests, and finished ones that have yet to be filtered out of the batch.
    held: usize,
    /// The output that those finished ones left unused, which is still held back for them.
    unused_output: u32,
    /// Whether the latest step was a mixed one, whose finished requests are filtered out at once.
    filter_is_due: bool,
}

impl Planner for Sglang {
    fn plan(&mut self, sched: &mut Scheduler<'_>, now: Nanos) {
        self.next_batch(sched, now);
        if sched.plan.is_empty() && sched.in_flight.is_empty() && !sched.has_decodes() {
            // SGLang's loop spins, so a round that only filtered the batch costs no time.
            self.ratio.reset();
            self.batch_is_full = false;
            self.next_batch(sched, now);
        }
    }

    fn only_decodes(&self, sched: &Scheduler<'_>) -> bool {
        (sched.waiting.is_empty() || self.batch_is_full)
            && self.chunked.is_none()
            && self.held == sched.running.len()
    }

    /// What is evicted depends on the size of the whole batch, so nothing may be.
    fn continues_after_decodes(&self, sched: &Scheduler<'_>) -> bool {
        sched.waiting.is_empty() && self.chunked.is_none() && sched.decodes_evict_nothing()
    }

    /// A request in its last step lets others be tried again.
    fn skips_finishing(&self, _: &Scheduler<'_>) -> bool {
        false
    }

    fn decoded(&mut self, steps: u32) {
        self.ratio.decay(steps);
        self.filter_is_due = false;
    }

    /// Enters in the radix cache what a request has computed: all of it if it has `finished`, and
    /// else its prompt if that has just ended.
    fn sampled(&mut self, sched: &mut Scheduler<'_>, slot: Slot, finished: bool) {
        let sequence = &mut sched.sequences[slot];
        let prefilled = std::mem::take(&mut sequence.prefilled);
        if finished && prefilled > 0 && !sched.config.async_scheduling {
            // It never joins the decode batch.
            (self.held, self.batch_is_full) = (self.held.saturating_sub(1), false);
        } else if finished {
            self.unused_output += estimate::likely_output(sequence);
        }
        let tokens = if finished { sequence.computed } else { prefilled };
        if tokens > 0 {
            sched.kv.insert(&mut sequence.blocks, &sequence.request, tokens);
        }
    }

    fn transfer_headroom(&self, sched: &mut Scheduler<'_>, _: Slot) -> u64 {
        match sched.holder_count() {
            // A lone request is never kept waiting.
            0 => 0,
            others => (others + 1) * sched.kv.blocks_to_add(self.rules.reserved_decode_tokens),
        }
    }
}

impl Sglang {
    pub fn new(rules: SglangRules) -> Self {
        let (batch_is_full, chunked, held, unused_output, filter_is_due) = Default::default();
        let ratio = NewTokenRatio::new(rules.conservativeness);
        Self { rules, ratio, batch_is_full, chunked, held, unused_output, filter_is_due }
    }

    fn next_batch(&mut self, sched: &mut Scheduler<'_>, now: Nanos) {
        let aborted = |&mut (slot, id): &mut (Slot, u64)| {
            sched.sequences.get(slot).is_none_or(|it| it.request.id != id)
        };
        self.chunked.take_if(aborted);
        // Requests whose KV came from elsewhere join without a prefill batch.
        self.held = self.held.max(sched.running.len());
        if std::mem::take(&mut self.filter_is_due) || self.rules.release.filters_every_step {
            self.filter_batch(sched);
        }
        self.plan_prefill(sched, now);
        if sched.plan.is_empty() {
            self.plan_decode(sched);
        }
    }

    /// Drops finished requests from the batch. Until then, their places stay taken.
    fn filter_batch(&mut self, sched: &Scheduler<'_>) {
        self.batch_is_full &= self.held <= sched.running.len();
        (self.held, self.unused_output) = (sched.running.len(), 0);
    }

    fn chunked(&self) -> Option<Slot> {
        self.chunked.map(|(slot, _)| slot)
    }
}
