//! How TensorRT-LLM's in-flight batching fills a step: generation first, then prompts.
//!
//! The real engine asks a capacity scheduler which requests fit in memory, and then a micro-batch
//! scheduler which of those fit in the token budget. Both go in order and stop at the first that
//! does not, so one pass does for both.

use servesim_base::Nanos;

use crate::SchedulerConfig;
use crate::scheduler::{Path, Planner, Scheduler, Sequence, Slot};

/// The settings of TensorRT-LLM's scheduler.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TrtllmRules {
    /// Whether a request is admitted only if it could run to its `max_tokens`. Otherwise its prompt
    /// must fit, and requests are paused when memory runs out: the max-utilisation policy.
    pub guaranteed_no_evict: bool,
}

impl Planner for TrtllmRules {
    fn plan(&mut self, sched: &mut Scheduler<'_>, now: Nanos) {
        let mut budget = sched.config.max_num_batched_tokens - sched.next_decodes().tokens();
        let mut all_generate = true;
        continue_started(sched, &mut budget, |config, sequence, budget| {
            all_generate &= sequence.uncomputed() <= 1;
            generation_tokens(config, sequence, budget)
        });
        if !all_generate {
            continue_started(sched, &mut budget, |config, sequence, budget| {
                let left = sequence.uncomputed();
                if left > 1 { chunk(config, left, budget) } else { 0 }
            });
        }
        if sched.preempted.is_empty() && sched.below_max_num_seqs() && !sched.waiting.is_empty() {
            let generating = sched.plan.len();
            self.start_prompts(sched, budget, now);
            // Decoding leaves the budget as it is and frees no memory, so the head would be refused
            // again. But a window frees blocks, and a pipeline's other steps have their own budget.
            sched.head_is_blocked = all_generate
                && sched.plan.len() == generating
                && generating == sched.running.len()
                && sched.config.pipeline_stages == 1
                && (self.guaranteed_no_evict || !sched.kv.slides());
        }
    }

    /// Admitting a prompt takes every request's count of blocks, which the fast path puts off.
    fn continues_after_decodes(&self, sched: &Scheduler<'_>) -> bool {
        sched.waiting.is_empty() || !sched.below_max_num_seqs()
    }

    fn transfer_headroom(&self, sched: &mut Scheduler<'_>, slot: Slot) -> u64 {
        let longest = sched.config.peak_blocks(sched.config.max_model_len);
        let fits_anyway = (sched.holder_count() + 1) * longest <= sched.config.kv.blocks.into();
        if fits_anyway && !sched.kv.slides() {
            return 0;
        }
        sched.leave_fast_path();
        let (config, sequence) = (&sched.config, &sched.sequences[slot]);
        let prompt = config.peak_blocks(sequence.request.input_tokens);
        self.owed(config, sched.holders())
            + self.reservation(config, sequence).saturating_sub(prompt)
    }
}

impl TrtllmRules {
    /// Admits requests from the head of the queue. A prefix hit is found only after that, so it
    /// shortens the step, but makes room for no other request in the budget or in memory.
    fn start_prompts(&self, sched: &mut Scheduler<'_>, mut budget: u32, now: Nanos) {
        let stay = sched.holders().filter(|it| it.running || sched.transfers.sending == 0);
        let owed = self.owed(&sched.config, stay);
        let mut unreserved = u64::from(sched.kv.free_blocks()).saturating_sub(owed);
        while sched.below_max_num_seqs()
            && let Some(slot) = self.next_prompt(sched)
        {
            let (config, sequence) = (&sched.config, &sched.sequences[slot]);
            let (known, reserved) = (sequence.known(), self.reservation(config, sequence));
            // The real server turns away a prompt that no step could hold. It is chunked instead.
            let may_chunk = config.chunked_prefill || known > config.max_num_batched_tokens;
            let charged = chunk(config, known, budget);
            if reserved > unreserved || charged == 0 || (charged < known && !may_chunk) {
                return;
            }
            let hit = sched.admission_hit(slot);
            let cached = hit.blocks * config.kv.block_size;
            let tokens = charged.min(known - cached);
            // The whole prompt gets its blocks at once, unless a window lets it reuse them.
            let slots = if sched.kv.slides() { cached + tokens } else { known };
            let Some(blocks) = sched.kv.admit(hit, slots) else { return };
            sched.run_head(blocks, cached, now);
            sched.add_to_plan(slot, tokens, 0);
            budget -= charged;
            unreserved -= reserved;
        }
    }

    /// The request to try next. Only guaranteed-no-evict looks past one without an adapter slot.
    fn next_prompt(&self, sched: &mut Scheduler<'_>) -> Option<Slot> {
        match self.guaranteed_no_evict {
            true => sched.head_with_adapter_slot(),
            false => sched.head().filter(|&slot| sched.has_adapter_slot(slot)),
        }
    }

    /// The blocks that are set aside for these requests, and that they do not hold yet.
    fn owed<'s>(&self, config: &SchedulerConfig, all: impl Iterator<Item = &'s Sequence>) -> u64 {
        all.map(|it| self.reservation(config, it).saturating_sub(it.blocks.held())).sum()
    }

    /// The blocks set aside for a request: enough to finish, or only for the tokens that it has.
    /// One that asks for more than there is runs alone, as it may well stop early.
    fn reservation(&self, config: &SchedulerConfig, sequence: &Sequence) -> u64 {
        let tokens = if self.guaranteed_no_evict {
            // Two steps' drafts can be in flight past the last token.
            let ahead = 2 * config.drafts() + config.lookahead();
            sequence.request.input_tokens + sequence.request.max_tokens + ahead
        } else {
            sequence.known()
        };
        config.peak_blocks(tokens).min(config.kv.blocks.into())
    }
}

/// Plans the `tokens_of` each running request, and pauses requests if memory runs out.
#[inline]
fn continue_started(
    sched: &mut Scheduler<'_>,
    budget: &mut u32,
    mut tokens_of: impl FnMut(&SchedulerConfig, &Sequence, u32) -> u32,
) {
    let mut next = sched.leading_decodes();
    while let Some(&slot) = sched.running.get(next) {
        next += 1;
        let sequence = &sched.sequences[slot];
        if sequence.path != Path::Planned {
            continue;
        }
        let (uncomputed, tokens) =
            (sequence.uncomputed(), tokens_of(&sched.config, sequence, *budget));
        if tokens == 0 {
            continue;
        }
        while !sched.allocate(slot, tokens) {
            let (_, victim, planned) = sched.preempt_victim();
            if victim == slot {
                return;
            }
            *budget += planned.unwrap_or(0);
            next -= usize::from(sched.running.get(next - 1) != Some(&slot));
        }
        sched.add_to_plan(slot, tokens, tokens.saturating_sub(uncomputed));
        *budget -= tokens;
    }
}

/// The next token of a request that generates, with its drafts.
#[inline]
fn generation_tokens(config: &SchedulerConfig, sequence: &Sequence, budget: u32) -> u32 {
    if sequence.uncomputed() != 1 || sequence.is_sure_to_finish() {
        return 0;
    }
    let room = config.most_computed().saturating_sub(sequence.computed);
    (1 + sequence.drafts).min(budget).min(room)
}

/// All of `tokens` if they fit in `budget`, or else as many whole blocks of them as do.
fn chunk(config: &SchedulerConfig, tokens: u32, budget: u32) -> u32 {
    let unit = config.kv.block_size.min(config.max_num_batched_tokens);
    if tokens <= budget { tokens } else { budget / unit * unit }
}
