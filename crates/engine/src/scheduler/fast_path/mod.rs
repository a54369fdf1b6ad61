//! The fast path: multi-step decoding. A request that decodes steadily needs no decision, so it
//! joins a [`DecodeBatch`], and its own counters stand still until it leaves. While every running
//! request is in one, [`Scheduler::horizon`] steps can be taken at once.
//!
//! Nothing here alters a result: a property test compares it with planning every step.

mod batch;
mod blocks;
mod members;
mod rooms;

use servesim_base::Nanos;

use self::batch::Member;
pub use self::batch::{DecodeBatch, Shape};
use super::{EngineOutput, Outputs, Path, Planner, Scheduler};
use crate::Batch;
use crate::Output;

impl Scheduler<'_> {
    /// The steps that each batch in flight can take before the next decision: a finish, an
    /// admission, the edge of a window, or memory running short. Arrivals and timers are not counted.
    #[inline]
    pub fn horizon(&self, planner: &dyn Planner) -> u32 {
        if self.planned_steps > 0
            || self.decoding != self.running.len()
            || self.transfers.may_change(self.kv.slides())
        {
            return 0;
        } else if self.in_flight.is_empty() {
            return if self.running.is_empty() && self.waiting.is_empty() { u32::MAX } else { 0 };
        }
        let mut steps = u32::MAX;
        for decodes in self.decodes.iter().filter(|it| it.in_flight > 0) {
            steps =
                if decodes.in_flight > self.shape.lag { steps.min(decodes.horizon()) } else { 0 };
        }
        if steps == 0 || !planner.only_decodes(self) {
            return 0;
        }
        self.kv.sure_growth(self.decoding as u32 * self.shape.most_blocks, steps)
    }

    /// The batch of the `place`-th oldest step in flight.
    #[inline]
    pub fn decodes_in_flight(&self, place: usize) -> &DecodeBatch {
        &self.decodes[self.in_flight[place].decodes]
    }

    /// Completes `steps` steps within the horizon, and launches as many. The batches take turns.
    /// `last_outputs` are when the latest step of each ended, in the order of those in flight now.
    pub fn advance(
        &mut self,
        planner: &mut dyn Planner,
        steps: u32,
        last_outputs: impl Iterator<Item = Nanos>,
        outputs: &mut Outputs,
    ) {
        let batches = self.in_flight.len() as u32 - self.shape.lag;
        if batches == 1 {
            self.advance_batch(self.in_flight[0].decodes, steps, outputs);
        } else {
            let turns = if self.kv.order_matters() { steps } else { batches.min(steps) };
            for turn in 0..turns {
                let index = self.in_flight[(turn % batches) as usize].decodes;
                self.advance_batch(index, (steps - turn).div_ceil(turns), outputs);
            }
        }
        for (step, time) in self.in_flight.iter().zip(last_outputs) {
            self.decodes[step.decodes].last_output = time;
            self.last_output = self.last_output.max(time);
        }
        if batches > 1 {
            self.in_flight.rotate_left((steps % batches) as usize);
        }
        planner.decoded(steps);
    }

    /// The same for the oldest step alone, which ended at `end`. Returns the step that it launches.
    #[inline]
    pub fn advance_one(
        &mut self,
        planner: &mut dyn Planner,
        end: Nanos,
        outputs: &mut Outputs,
    ) -> Batch {
        let index = self.in_flight[0].decodes;
        let decodes = &mut self.decodes[index];
        outputs.itl.record(end - decodes.last_output, decodes.len().into());
        let batch = decodes.next;
        (decodes.last_output, self.last_output) = (end, end);
        self.advance_batch(index, 1, outputs);
        if self.config.pipeline_stages > 1 {
            self.in_flight.rotate_left(1);
        }
        planner.decoded(1);
        batch
    }

    #[inline(always)]
    fn advance_batch(&mut self, index: usize, steps: u32, outputs: &mut Outputs) {
        let decodes = &self.decodes[index];
        outputs.tokens += u64::from(steps) * u64::from(decodes.len() + decodes.accepted);
        self.allocate_decodes(index, steps);
        self.decodes[index].advance(steps, &self.shape, self.config.speculation.as_ref());
    }

    /// What the fast path has put in the step being planned.
    #[inline]
    pub fn next_decodes(&self) -> &Batch {
        &self.decodes[self.turn].next
    }

    /// Whether that is any request.
    #[inline]
    pub fn has_decodes(&self) -> bool {
        self.decodes[self.turn].len() > 0
    }

    /// How many of the first running requests are all on the fast path.
    #[inline]
    pub fn leading_decodes(&self) -> usize {
        let (mut others, mut index) = (self.running.len() - self.decoding, self.running.len());
        while others > 0 && self.decoding > 0 {
            index -= 1;
            others -= usize::from(self.sequences[self.running[index]].path == Path::Planned);
        }
        index - others
    }

    /// Whether a step has room for every running request's token and drafts.
    #[inline]
    pub fn budget_holds_decodes(&self) -> bool {
        let (tokens, config) = (self.shape.tokens, &self.config);
        self.running.len() as u64 * u64::from(tokens) <= config.max_num_batched_tokens.into()
            && config.long_prefill_token_threshold.is_none_or(|most| tokens <= most)
    }

    /// Readies the decodes of the next step, and says whether they are all of it.
    #[inline]
    pub(super) fn prepare_decodes(&mut self, planner: &mut dyn Planner) -> bool {
        if self.config.fast_path && self.decodes[self.turn].in_flight == self.shape.lag {
            let only_decodes = planner.only_decodes(self);
            let may_mix = planner.continues_after_decodes(self) && self.cannot_preempt();
            let has_all = (only_decodes || may_mix) && self.join(may_mix);
            let is_whole = only_decodes && has_all && self.decoding > 0;
            if may_mix || is_whole && self.next_decodes_fit() {
                if self.has_decodes() {
                    self.allocate_decodes(self.turn, 1);
                    planner.decoded(1);
                }
                return is_whole;
            }
        }
        self.leave_fast_path();
        false
    }

    /// Notes that the next step is launched.
    #[inline]
    pub(super) fn launch_decodes(&mut self) {
        let decodes = &mut self.decodes[self.turn];
        decodes.in_flight += 1;
        if decodes.len() > 0 {
            decodes.advance(1, &self.shape, self.config.speculation.as_ref());
        }
        if self.config.pipeline_stages > 1 {
            let idle = self.decodes.iter().position(|it| it.in_flight == 0);
            self.turn = idle.unwrap_or_else(|| {
                self.decodes.push(DecodeBatch::new(&self.config));
                self.decodes.len() - 1
            });
        }
    }

    /// Gives their tokens to the decodes of the oldest step in flight, which ended at `end`. Those
    /// that are about to finish leave first, and so get theirs as entries.
    #[inline]
    pub(super) fn complete_decodes(
        &mut self,
        planner: &dyn Planner,
        end: Nanos,
        outputs: &mut Outputs,
    ) {
        self.turn = self.in_flight[0].decodes;
        if self.decodes[self.turn].has_exit() {
            self.leave_at_exit(planner.skips_finishing(self));
        }
        let decodes = &mut self.decodes[self.turn];
        let last = std::mem::replace(&mut decodes.last_output, end);
        decodes.in_flight -= 1;
        outputs.tokens += u64::from(decodes.len() + decodes.accepted);
        outputs.itl.record(end.excess_over(last), decodes.len().into());
        if outputs.wants_tokens {
            let tokens = |it: &Member| {
                EngineOutput::Other(Output::Tokens { id: it.id, count: 1 + it.accepted, time: end })
            };
            outputs.events.extend(decodes.members.iter().map(tokens));
        }
    }
}
