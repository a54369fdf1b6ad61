//! SGLang's decode batch, and the retraction of requests when it outgrows memory.

use std::cmp::Reverse;

use super::Sglang;
use super::estimate::STEPS_AFTER_RETRACTION;
use crate::scheduler::{Entry, Path, Planner, Scheduler, Slot};

impl Sglang {
    pub(super) fn plan_decode(&mut self, sched: &mut Scheduler<'_>) {
        self.filter_batch(sched);
        let finishing = self.gather_decodes(sched, &[]);
        if sched.plan.is_empty() {
            return;
        }
        if decodes_fit(sched, 0) {
            // The fast path has counted a step that it has requests in.
            self.decoded((!sched.has_decodes()).into());
        } else if finishing {
            // The step in flight is about to free memory.
            sched.plan.clear();
        } else {
            self.retract(sched);
        }
        allocate_decodes(sched, 0);
    }

    /// Adds the running requests to a prefill batch, if they fit beside it.
    pub(super) fn mix_in_decodes(&mut self, sched: &mut Scheduler<'_>) {
        self.filter_batch(sched);
        let prompts: Vec<_> = sched.plan.iter().map(|entry| entry.slot).collect();
        self.gather_decodes(sched, &prompts);
        if decodes_fit(sched, prompts.len()) {
            allocate_decodes(sched, prompts.len());
            // The mixed batch, in its own order, becomes the decode batch.
            sched.running.retain(|slot| !prompts.contains(slot));
            sched.running.splice(..0, prompts);
        } else {
            sched.plan.truncate(prompts.len());
        }
    }

    /// Plans a token for each running request but `prompts`, and says whether any was left out as
    /// sure to finish.
    fn gather_decodes(&mut self, sched: &mut Scheduler<'_>, prompts: &[Slot]) -> bool {
        let (chunked, mut finishing) = (self.chunked(), false);
        for &slot in &sched.running[sched.leading_decodes()..] {
            let sequence = &sched.sequences[slot];
            let is_elsewhere = Some(slot) == chunked || prompts.contains(&slot);
            if sequence.path != Path::Planned || is_elsewhere || sequence.uncomputed() == 0 {
                continue;
            }
            let room = sched.config.max_model_len.saturating_sub(sequence.computed);
            let ends = sequence.pending > 0
                && (sequence.generated + 1 >= sequence.request.max_tokens
                    || sequence.known() + 1 >= sched.config.max_model_len);
            if room == 0 || self.rules.release.skips_finishing_requests && ends {
                finishing = true;
                continue;
            }
            let (id, drafts) = (sequence.request.id, sequence.drafts.min(room - 1));
            sched.plan.push(Entry::new(slot, id, 1 + drafts, drafts));
        }
        self.batch_is_full &= !finishing;
        finishing
    }

    /// Sends requests back to the queue until the rest fit: those with the least output first, and
    /// of those the longest prompt.
    fn retract(&mut self, sched: &mut Scheduler<'_>) {
        if sched.config.drafts() == 0 || self.rules.release.sorts_speculative_retractions {
            let progress = |slot: Slot| {
                let sequence = &sched.sequences[slot];
                (Reverse(sequence.generated), sequence.request.input_tokens)
            };
            // The batch stays in this order afterwards.
            sched.plan.sort_by_key(|entry| progress(entry.slot));
            sched.running.sort_by_key(|&slot| progress(slot));
        }
        while let Some(victim) = sched.plan.pop() {
            withdraw(sched, victim);
            sched.kv.make_room(STEPS_AFTER_RETRACTION * sched.plan.len() as u32);
            if decodes_fit(sched, 0) {
                break;
            }
        }
        self.ratio.learn_from(sched.plan.iter().map(|entry| &sched.sequences[entry.slot]));
        self.filter_batch(sched);
    }
}

/// The slots that a request needs for its part in a step.
fn slots_for(sched: &Scheduler<'_>, entry: &Entry) -> u32 {
    let slots = sched.sequences[entry.slot].computed + entry.tokens + sched.config.lookahead();
    slots.min(sched.config.max_model_len)
}

/// Whether there is memory for the plan from entry `first` on.
fn decodes_fit(sched: &mut Scheduler<'_>, first: usize) -> bool {
    let fits = |sched: &Scheduler<'_>| {
        let blocks = |entry: &Entry| {
            sched.kv.blocks_to_grow(&sched.sequences[entry.slot].blocks, slots_for(sched, entry))
        };
        sched.plan[first..].iter().map(blocks).sum::<u64>() <= sched.kv.free_blocks().into()
    };
    if fits(sched) {
        return true;
    }
    // Windows may have blocks to give up first.
    for entry in &sched.plan[first..] {
        let it = &mut sched.sequences[entry.slot];
        sched.kv.grow(&mut it.blocks, &it.request, it.computed, 0);
    }
    fits(sched)
}

fn allocate_decodes(sched: &mut Scheduler<'_>, first: usize) {
    if sched.kv.counts_tokens() {
        sched.kv.make_room((sched.plan.len() - first) as u32);
    }
    for index in first..sched.plan.len() {
        let Entry { slot, tokens, .. } = sched.plan[index];
        sched.allocate(slot, tokens);
        sched.sequences[slot].drafts = 0;
    }
}

/// Preempts a request. Unlike vLLM, SGLang throws away its token in flight.
fn withdraw(sched: &mut Scheduler<'_>, victim: Entry) {
    for entry in sched
        .in_flight
        .iter_mut()
        .flat_map(|step| &mut step.entries)
        .filter(|entry| entry.id == victim.id)
    {
        entry.samples = false;
    }
    let sequence = &mut sched.sequences[victim.slot];
    (sequence.pending, sequence.prefilled) = (0, 0);
    let index = sched.running.iter().position(|&slot| slot == victim.slot);
    sched.preempt(index.expect("a planned request is running"));
}
