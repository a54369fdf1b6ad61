//! Applying a step's output: tokens arrive, drafts are judged, requests finish.

use servesim_base::Nanos;

use super::{Entry, Part, Planner, Scheduler, Slot};
use crate::{Histogram, Outcome, Output, Request, Speculation};

/// Where the results of steps collect.
#[derive(Debug, Default)]
pub struct Outputs {
    pub events: Vec<EngineOutput>,
    pub wants_tokens: bool,
    /// Output tokens so far.
    pub tokens: u64,
    /// Inter-token latencies: the gaps between consecutive deliveries to one request.
    pub itl: Histogram,
}

impl Outputs {
    pub fn tell(&mut self, output: Output) {
        self.events.push(EngineOutput::Other(output));
    }
}

/// What a replica tells its cluster.
#[derive(Debug)]
pub enum EngineOutput {
    /// It is done with its part of a request.
    Finished(Outcome),
    /// It has set blocks aside for a request's KV.
    ReadyToReceive {
        id: u64,
        blocks: u32,
    },
    Aborted(Request),
    /// What the cluster passes on as it is.
    Other(Output),
}

impl Scheduler<'_> {
    /// Applies the output of the oldest step in flight, which ended at `end`.
    #[inline]
    pub fn complete(&mut self, planner: &mut dyn Planner, end: Nanos, outputs: &mut Outputs) {
        self.complete_decodes(planner, end, outputs);
        let mut step = self.in_flight.pop_front().expect("only launched steps are completed");
        if !step.entries.is_empty() {
            match self.config.pooling {
                true => self.complete_pooled(planner, &step.entries, end, outputs),
                false => self.complete_entries(planner, &step.entries, end, outputs),
            }
            step.entries.clear();
            self.planned_steps -= 1;
        }
        self.spares.push(step.entries);
        self.last_output = end;
    }

    fn complete_entries(
        &mut self,
        planner: &mut dyn Planner,
        entries: &[Entry],
        end: Nanos,
        outputs: &mut Outputs,
    ) {
        // Most requests were in the previous step too, and so share one gap.
        let mut in_previous_step = 0;
        for &entry in entries {
            let Some(sequence) = self.sequences.get_mut(entry.slot) else { continue };
            if sequence.request.id != entry.id || sequence.generated == sequence.final_output {
                continue;
            }
            sequence.in_flight -= entry.tokens;
            if !entry.samples {
                continue;
            }
            match std::mem::replace(&mut sequence.last_token, end) {
                Nanos::NEVER => sequence.first_token = end,
                last if last == self.last_output => in_previous_step += 1,
                last => outputs.itl.record(end - last, 1),
            }
            let finished = self.receive_tokens(entry, end, outputs);
            planner.sampled(self, entry.slot, finished);
            if finished {
                outputs.events.push(EngineOutput::Finished(self.retire(entry.slot)));
            }
        }
        outputs.itl.record(end - self.last_output, in_previous_step);
    }

    /// Gives a request its new token and accepted drafts, and says whether that finishes it. Under
    /// async scheduling it gets them even if it was preempted since the step was planned.
    #[inline]
    fn receive_tokens(&mut self, entry: Entry, end: Nanos, outputs: &mut Outputs) -> bool {
        let sequence = &mut self.sequences[entry.slot];
        let mut accepted = 0;
        if let Some(Speculation { acceptance, .. }) = &self.config.speculation
            && entry.drafts > 0
        {
            if !std::mem::take(&mut sequence.padded) {
                let ease = acceptance.ease(entry.id);
                let right = acceptance.accepted(entry.id, ease, sequence.verifications);
                accepted = right.min(entry.drafts);
                sequence.verifications += 1;
            }
            sequence.computed = sequence.computed.saturating_sub(entry.drafts - accepted);
            sequence.pending = sequence.pending.saturating_sub(entry.drafts - accepted);
        }
        let kept = (1 + accepted).min(sequence.final_output - sequence.generated);
        sequence.generated += kept;
        outputs.tokens += u64::from(kept);
        if outputs.wants_tokens && sequence.part != Part::Prefill {
            outputs.tell(Output::Tokens { id: entry.id, count: kept, time: end });
        }
        self.fruitless_preemptions = 0;

        if self.config.async_scheduling {
            sequence.pending -= kept;
            if sequence.running {
                let certain = sequence.computed.saturating_sub(sequence.pending);
                self.kv.register(&mut sequence.blocks, &sequence.request, certain);
            }
        } else {
            sequence.drafts = self.config.drafts();
            if sequence.drafts > 0
                && sequence.running
                && self.config.behaviour.caches_accepted_drafts
            {
                let certain = sequence.computed.min(sequence.known() - 1);
                self.kv.register(&mut sequence.blocks, &sequence.request, certain);
            }
        }
        sequence.generated == sequence.final_output
    }

    pub(super) fn retire(&mut self, slot: Slot) -> Outcome {
        self.unlist(slot);
        let sequence = &self.sequences[slot];
        if sequence.part != Part::Prefill {
            return self.forget(slot).outcome();
        }
        self.transfers.holding.insert(sequence.request.id, slot);
        self.transfers.sending += 1;
        sequence.outcome()
    }
}
