//! How vLLM's V1 scheduler fills a step: running requests first, then waiting ones.

use std::cmp::Reverse;

use servesim_base::Nanos;

use crate::Behaviour;
use crate::scheduler::{Path, Planner, Scheduler};

/// The prefill tokens below which a step is not split to fill a pipeline.
const LEAST_MICROBATCH: u32 = 4096;

/// The settings of vLLM's scheduler.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct VllmRules {
    /// Whether a request is admitted only if its whole prompt would fit in memory now.
    pub reserve_full_isl: bool,
    /// Whose behaviour to follow where releases differ.
    pub release: VllmRelease,
}

/// How the releases whose schedulers were recorded differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VllmRelease {
    /// Prompts are spread over all stages of a pipeline.
    fills_pipeline: bool,
    /// `long_prefill_token_threshold` applies only where it leaves room for others.
    spares_lone_request: bool,
    /// A preemption makes no other running request miss the step.
    preempts_without_skipping: bool,
    /// A request gets its drafter's slots when it is admitted.
    admits_with_lookahead: bool,
    /// A new request with one token to compute gets dummy drafts.
    pads_drafts: bool,
    pub(super) behaviour: Behaviour,
}

impl VllmRelease {
    /// 0.20.2.
    pub const V0_20: Self = Self::all(false);
    /// 0.35.0.
    pub const V0_35: Self = Self::all(true);

    const fn all(on: bool) -> Self {
        Self {
            fills_pipeline: on,
            spares_lone_request: on,
            preempts_without_skipping: on,
            admits_with_lookahead: on,
            pads_drafts: on,
            behaviour: Behaviour {
                unkeyed_first: on,
                window_checkpoints: on,
                slides_late: on,
                keys_cover_drafter: on,
                caches_accepted_drafts: on,
                ..Behaviour::NONE
            },
        }
    }
}

/// The limits of the step being filled.
struct Limits {
    /// Tokens left.
    budget: u32,
    /// The most tokens for one request.
    per_request: u32,
    /// Running requests scheduled so far, by what they were doing.
    has_decodes: bool,
    has_prefills: bool,
}

impl Planner for VllmRules {
    fn plan(&mut self, sched: &mut Scheduler<'_>, now: Nanos) {
        let limits = &mut self.limits(sched);
        self.continue_running(sched, limits);
        if sched.preempted.is_empty() {
            while limits.budget > 0
                && sched.below_max_num_seqs()
                && let Some(tokens) = self.admit_head(sched, limits, now)
            {
                limits.budget -= tokens;
            }
        }
    }

    fn continues_after_decodes(&self, _: &Scheduler<'_>) -> bool {
        true
    }
}

impl VllmRules {
    fn limits(&self, sched: &Scheduler<'_>) -> Limits {
        let config = &sched.config;
        let mut budget = config.max_num_batched_tokens;
        // A smaller step might never hold an image that cannot be split.
        let splits = config.chunked_prefill && config.encoder.is_none_or(|it| it.chunked);
        if self.release.fills_pipeline && splits && config.pipeline_stages > 1 {
            budget = budget.min(microbatch(sched));
        }
        let has_others = config.chunked_prefill && sched.running.len() + sched.waiting_count() > 1;
        let applies =
            has_others || !(self.release.spares_lone_request || config.needs_whole_prompts());
        Limits {
            budget: budget - sched.next_decodes().tokens(),
            per_request: config
                .long_prefill_token_threshold
                .filter(|_| applies)
                .unwrap_or(u32::MAX),
            has_decodes: sched.next_decodes().tokens() > 0,
            has_prefills: false,
        }
    }

    fn continue_running(&self, sched: &mut Scheduler<'_>, limits: &mut Limits) {
        let skips_nobody = self.release.preempts_without_skipping;
        let mut next = sched.leading_decodes();
        'requests: while limits.budget > 0
            && let Some(&slot) = sched.running.get(next)
        {
            next += 1;
            let sequence = &sched.sequences[slot];
            let (uncomputed, was_prefilling) = (sequence.uncomputed(), sequence.mid_prefill);
            let tokens = (uncomputed + sequence.drafts)
                .min(limits.per_request)
                .min(limits.budget)
                .min(sched.config.most_computed().saturating_sub(sequence.computed));
            if sequence.path != Path::Planned || tokens == 0 || sequence.is_sure_to_finish() {
                continue;
            }
            let tokens = sched.fit_images(slot, sequence.computed, tokens);
            if tokens == 0 {
                sched.release_images(slot);
                continue;
            }
            while !sched.allocate(slot, tokens) {
                let (place, victim, planned) = sched.preempt_victim();
                limits.budget += planned.unwrap_or(0);
                // 0.20 steps back only for a victim that it had scheduled. After one that it had
                // skipped, the next request therefore misses this step.
                next -= usize::from(if skips_nobody { place < next } else { planned.is_some() });
                match victim == slot {
                    true if skips_nobody => continue 'requests,
                    true => return,
                    false => {}
                }
            }
            sched.add_to_plan(slot, tokens, tokens.saturating_sub(uncomputed));
            limits.budget -= tokens;
            limits.has_prefills |= was_prefilling;
            limits.has_decodes |= !was_prefilling;
        }
    }

    /// Admits the head of the queue and returns its tokens, or 0 if it is passed over. No request
    /// overtakes a head that waits for memory or tokens, and it never causes a preemption.
    fn admit_head(&self, sched: &mut Scheduler<'_>, limits: &Limits, now: Nanos) -> Option<u32> {
        let slot = sched.head_with_adapter_slot()?;
        let config = &sched.config;
        let (known, hit) = (sched.sequences[slot].known(), sched.admission_hit(slot));
        let cached = hit.blocks * config.kv.block_size;
        // Dummy drafts keep a step of decodes uniform, and so within one CUDA graph.
        let pads = self.release.pads_drafts
            && known == cached + 1
            && !limits.has_prefills
            && (limits.has_decodes || cached > 0)
            && known + config.drafts() < config.max_model_len;
        let padding = if pads { config.drafts() } else { 0 };
        let wanted = (known - cached + padding).min(limits.per_request);
        if wanted > limits.budget && (padding > 0 || !config.chunked_prefill) {
            return None;
        }
        let offered = wanted.min(limits.budget);
        let is_whole = !config.chunked_prefill && cached + offered >= known;
        let tokens = sched.fit_images(slot, cached, offered);
        if tokens == 0 || (is_whole && tokens < offered) {
            sched.release_images(slot);
            return sched.pass_over_head().then_some(0);
        }
        let config = &sched.config;
        if self.reserve_full_isl && !sched.kv.has_room(config.peak_blocks(known), &hit) {
            sched.release_images(slot);
            sched.head_is_blocked = !sched.kv.slides() && sched.images_can_wait(slot);
            return None;
        }
        let lookahead = if self.release.admits_with_lookahead { config.lookahead() } else { 0 };
        let slots = (cached + tokens + lookahead).min(config.max_model_len);
        let Some(blocks) = sched.kv.admit(hit, slots) else {
            sched.release_images(slot);
            return None;
        };

        sched.run_head(blocks, cached, now);
        let drafts = tokens.saturating_sub(known - cached);
        sched.sequences[slot].padded = drafts > 0;
        sched.add_to_plan(slot, tokens, drafts);
        Some(tokens)
    }
}

/// The step size that spreads the prefill backlog over all stages of a pipeline.
fn microbatch(sched: &Scheduler<'_>) -> u32 {
    let (config, leading) = (&sched.config, sched.leading_decodes());
    let (mut prefill, mut decode) = (0, leading as u32 + sched.next_decodes().drafts);
    for sequence in sched.running[leading..].iter().map(|&slot| &sched.sequences[slot]) {
        if sequence.mid_prefill {
            prefill += u64::from(sequence.uncomputed());
        }
        if sequence.computed >= sequence.request.input_tokens {
            decode += 1 + sequence.drafts;
        }
    }
    let stages = u64::from(config.pipeline_stages);
    let enough = u64::from(config.max_num_batched_tokens) * stages;
    for &Reverse((_, _, slot)) in sched.waiting.iter().chain(sched.parked()) {
        if prefill >= enough {
            break;
        }
        let (request, known) = (&sched.sequences[slot].request, sched.sequences[slot].known());
        let hit = sched.kv.find_hit(request, known, config.lookahead() > 0);
        prefill += u64::from(known - hit.blocks * config.kv.block_size);
    }
    (prefill.min(enough).div_ceil(stages) as u32).max(LEAST_MICROBATCH) + decode
}
