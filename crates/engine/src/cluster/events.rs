//! A cluster's event loop.
//!
//! A replica is advanced only when something depends on it. While nothing reacts to outputs, each
//! runs by itself. Otherwise their events are taken in time order, but for those that surely have
//! no output, which a replica catches up with when it is next looked at.

use servesim_base::{Nanos, Result};

use super::{Cluster, ENTRY, Pool};
use crate::replica::{Action, Event};
use crate::scheduler::EngineOutput;
use crate::{Dropped, Output};

/// What happens between replicas. At one instant, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Transfer,
    Scaling(usize),
}

impl Cluster<'_> {
    /// As [`Cluster::advance_to`], but stops early, and says so, once there may be an output.
    pub(crate) fn advance_to_output(&mut self, time: Nanos) -> Result<bool> {
        if !self.is_coupled && !self.driver_reacts && time == Nanos::NEVER {
            return self.drain();
        }
        while (self.is_coupled || self.driver_reacts)
            && (time != Nanos::NEVER || self.unfinished > 0)
        {
            let (due, timer) = self.next_timer();
            if self.run_in_order(time.min(due))? {
                return Ok(true);
            } else if due > time || due == Nanos::NEVER {
                break;
            }
            self.now = due;
            match timer {
                Timer::Transfer => self.finish_transfer()?,
                Timer::Scaling(pool) => self.pools[pool].scale(due)?,
            }
            if !self.outputs.is_empty() {
                return Ok(true);
            }
        }
        if time != Nanos::NEVER {
            self.now = self.now.max(time);
        }
        Ok(false)
    }

    /// Runs a replica by itself up to a request that arrives at `time`. Stops early, and says so,
    /// at an output.
    pub(crate) fn advance_replica(
        &mut self,
        pool: usize,
        replica: usize,
        time: Nanos,
    ) -> Result<bool> {
        self.run(pool, replica, (time, Action::Schedule), time)
    }

    /// Runs one replica after another to its end.
    fn drain(&mut self) -> Result<bool> {
        while self.drained < self.pools[ENTRY].replicas.len() {
            if self.advance_replica(ENTRY, self.drained, Nanos::NEVER)? {
                return Ok(true);
            }
            self.drained += 1;
        }
        Ok(false)
    }

    pub(super) fn next_timer(&self) -> (Nanos, Timer) {
        let scalings = self.pools.iter().enumerate();
        let scalings = scalings.map(|(index, pool)| (pool.next_scaling(), Timer::Scaling(index)));
        scalings.fold((self.transfers.next_end(), Timer::Transfer), Ord::min)
    }

    /// The earliest event in any pool's queue, with its replica and that pool.
    #[inline]
    pub(super) fn first_event(&self) -> (Event, usize, usize) {
        let firsts = self.pools.iter().map(Pool::first_event).zip(0..);
        let first = firsts.map(|((event, replica), pool)| (event, replica, pool)).min();
        first.expect("there is a pool")
    }

    /// Runs the replicas in time order up to `time`. Stops early, and says so, at an output.
    fn run_in_order(&mut self, time: Nanos) -> Result<bool> {
        loop {
            let (event, replica, pool) = self.first_event();
            if event >= (time, Action::Schedule) {
                return Ok(false);
            }
            // It goes on until another replica may have an output. Its steps that need no decision
            // can go further, if no such output could bring it a request.
            let other_pool =
                self.pools.get(1 - pool).map_or(Nanos::NEVER, |it| it.first_event().0.0);
            let others = self.pools[pool].first_event_of_others(replica).min(other_pool);
            let turn_ends =
                (others, Action::Complete).max(after(event)).min((time, Action::Schedule));
            let undisturbed =
                if self.driver_reacts || self.pools.len() > 1 { others } else { time };
            if self.run(pool, replica, turn_ends, undisturbed.min(time))? {
                return Ok(true);
            }
        }
    }

    #[inline]
    fn run(&mut self, pool: usize, replica: usize, end: Event, undisturbed: Nanos) -> Result<bool> {
        let Pool { replicas, context, .. } = &mut self.pools[pool];
        let output = replicas[replica].run(end, undisturbed, context)?;
        // A time-out makes a client send while steps are planned, and then their order matters.
        let is_queued = (self.is_coupled || self.driver_reacts) && replicas.len() > 1;
        let looks_ahead = is_queued && output.is_none() && self.timeout.is_none();
        let quiet_until =
            if looks_ahead { replicas[replica].quiet_until(context) } else { Nanos::ZERO };
        self.pools[pool].queue_event(replica, quiet_until);
        output.map_or(Ok(false), |time| self.handle_outputs(pool, replica, time).map(|()| true))
    }

    fn handle_outputs(&mut self, pool: usize, replica: usize, time: Nanos) -> Result<()> {
        self.now = self.now.max(time);
        let mut events = std::mem::take(&mut self.pools[pool].context.outputs.events);
        for event in events.drain(..) {
            match event {
                EngineOutput::Other(output) => self.outputs.push((time, output)),
                EngineOutput::ReadyToReceive { id, blocks } => {
                    self.start_transfer(id, blocks, replica)
                }
                EngineOutput::Finished(outcome) => {
                    self.pools[pool].left(replica, outcome.id, outcome.input_tokens, time);
                    if let Some(outcome) = self.pass_on(pool, outcome)? {
                        self.end_request(outcome.id, time, Output::Finished(outcome));
                    }
                }
                EngineOutput::Aborted(request) => {
                    self.pools[pool].left(replica, request.id, request.input_tokens, time);
                    let request = self.cancel_transfer(request);
                    let on_demand = self.locations.get(&request.id).is_some_and(|it| it.is_aborted);
                    let reason = if on_demand { Dropped::Aborted } else { Dropped::TimedOut };
                    self.end_request(request.id, time, Output::Dropped(request, reason));
                }
            }
        }
        self.pools[pool].context.outputs.events = events;
        Ok(())
    }
}

/// The earliest event that is later than `event`.
fn after((time, action): Event) -> Event {
    match action {
        Action::Complete => (time, Action::Schedule),
        Action::Schedule => (time + Nanos(1), Action::Complete),
    }
}
