//! What a replica tells a driver that wants more than the ends of requests.

use servesim_base::Nanos;

use super::{Context, Rank, Replica};
use crate::scheduler::Scheduler;
use crate::{EngineState, Output, Step};

impl Replica<'_> {
    pub fn engines(&self, context: &Context<'_>) -> impl Iterator<Item = EngineState> {
        let state = |(engine, it): (u32, &Scheduler<'_>)| EngineState {
            engine,
            waiting: it.queued(),
            running: it.running.len(),
            kv_use: it.kv_use(),
        };
        (self.first_engine(context)..).zip(self.schedulers()).map(state)
    }

    fn first_engine(&self, context: &Context<'_>) -> u32 {
        context.first_engine + self.index * self.ranks.len() as u32
    }

    /// Tells of the step just planned, which the GPU will `start`.
    pub(super) fn report_step(&self, start: Nanos, context: &mut Context<'_>) {
        for (rank, (scheduler, &batch)) in (0..).zip(self.schedulers().zip(&self.batches)) {
            let has_work = batch.tokens() > 0;
            if has_work || !scheduler.preempted.is_empty() {
                context.outputs.tell(Output::Step(Box::new(Step {
                    pool: context.pool,
                    replica: self.index,
                    rank,
                    start,
                    end: start.max(self.last_end()),
                    scheduled: if has_work { scheduler.scheduled() } else { Vec::new() },
                    preempted: scheduler.preempted.clone(),
                    free_blocks: scheduler.kv.free_blocks(),
                    batch,
                })));
            }
        }
    }

    /// Tells whom it admitted and preempted, and how the caches have changed since the step before.
    pub(super) fn report_changes(&mut self, context: &mut Context<'_>) {
        for (engine, Rank { scheduler, .. }) in (self.first_engine(context)..).zip(&mut self.ranks)
        {
            let admitted = scheduler.admitted.iter();
            admitted
                .map(|&(id, cached_tokens)| Output::Admitted { id, engine, cached_tokens })
                .chain(scheduler.preempted.iter().copied().map(Output::Preempted))
                .chain(scheduler.kv.events().map(|event| Output::Cache(engine, event)))
                .for_each(|output| context.outputs.tell(output));
        }
    }
}
