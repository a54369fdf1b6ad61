//! Many steps of riders alone, taken in one go.

use servesim_base::Nanos;

use super::Coast;
use crate::Batch;
use crate::scheduler::{Output, Scheduler};

/// Steps of riders alone that can be taken in one go.
pub struct QuietCoast {
    /// How many times a step can complete and another be launched, at least once.
    pub steps: u32,
    pub batch: Batch,
    pub growing_locally: u32,
    pub last_output: Nanos,
}

impl Scheduler<'_> {
    /// Whether the steps in flight hold riders alone.
    #[inline]
    pub fn is_coasting(&self) -> bool {
        self.all_ride() && self.in_flight.iter().all(Vec::is_empty)
    }

    /// Right after such a step was launched: what follows for sure, if no request arrives.
    pub fn quiet_coast(&self) -> Option<QuietCoast> {
        let Coast { growing_locally, next_end, launched, .. } = self.coast;
        let is_steady = self.in_flight.len() as u32 == 1 + self.lag() && self.queue_stands_still();
        // A window frees blocks as it goes, which may make room for a transfer.
        let is_undisturbed =
            !self.handover.has_landed() && (self.handover.incoming.is_empty() || !self.kv.slides());
        let steps = ((next_end - launched) as u32).min(self.kv.sure_growth(self.coast.riders()));
        let (batch, last_output) = (self.coast.batch(), self.last_output);
        let coast = QuietCoast { steps, batch, growing_locally, last_output };
        (is_steady && is_undisturbed && steps > 0).then_some(coast)
    }

    /// Catches up with `steps` of those, the last of whose outputs came at `last_output`.
    pub fn coast_ahead(&mut self, steps: u32, last_output: Nanos, output: &mut Output) {
        let (riders, end) = (self.coast.riders(), self.coast.launched + u64::from(steps));
        if self.kv.counts_tokens() {
            self.kv.take_for_steps(riders, steps);
        } else {
            while self.coast.next_due < end {
                // The order in which windows release blocks is the order of their eviction.
                self.grow_riders(if self.kv.slides() { self.coast.next_due } else { end - 1 });
            }
        }
        self.sglang.decoded(steps);
        (self.coast.launched, self.last_output) = (end, last_output);
        self.coast.completed += u64::from(steps);
        self.coast.decode.advance(steps, self.coast.growing_locally);
        output.tokens += u64::from(steps) * u64::from(riders);
    }
}
