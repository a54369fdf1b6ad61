//! Replicas that never hear of each other, run on several threads.
//!
//! The calling thread sends and routes requests, and each worker has a cluster of every n-th
//! replica. Their outputs are put back in the order in which one thread would have seen them, so
//! their number changes no result.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use servesim_base::{Error, Interrupt, Nanos, Result};

use super::worker::{Command, Place, Replies, Share};
use super::{Driver, tell};
use crate::cluster::Target;
use crate::{Output, PoolState, Run, StepCost};

/// Commands that are handed out at once, and how many such rounds the workers may lag.
const ROUND: usize = 512;
const ROUNDS_AHEAD: usize = 8;

/// The calling thread's ends of the channels to and from a worker.
type Link = (Sender<Vec<(usize, Command)>>, Receiver<Replies>);

/// What happens in a round, each thing with its place there.
#[derive(Default)]
struct Round {
    /// By worker.
    commands: Vec<Vec<(usize, Command)>>,
    /// The requests that never reached a replica.
    rejected: Vec<(Place, Result<Output>)>,
    samples: Vec<(usize, Nanos)>,
}

impl Round {
    fn new(workers: usize) -> Self {
        Self { commands: (0..workers).map(|_| Vec::new()).collect(), ..Self::default() }
    }

    /// `command` gets the replica's number on its worker.
    fn add(&mut self, place: usize, replica: usize, command: impl FnOnce(usize) -> Command) {
        let workers = self.commands.len();
        self.commands[replica % workers].push((place, command(replica / workers)));
    }

    fn add_sample(&mut self, place: usize, time: Nanos) {
        self.commands.iter_mut().for_each(|it| it.push((place, Command::Sample(time))));
        self.samples.push((place, time));
    }

    /// Sends its commands. A worker that has failed takes no more, and its error is on its way.
    fn start(mut self, links: &[Link]) -> Self {
        links.iter().zip(self.commands.drain(..)).for_each(|(link, own)| _ = link.0.send(own));
        self
    }
}

impl Driver<'_, '_> {
    /// As [`Driver::play`], with a worker for each of `costs`.
    pub(super) fn play_on_workers<'c>(
        mut self,
        share: &Share<'_>,
        costs: Vec<&'c mut (dyn StepCost + Send)>,
    ) -> Result<Run> {
        let (workers, interrupt) = (costs.len(), &Interrupt::current());
        thread::scope(|scope| {
            let start = |(first, cost): (usize, &'c mut (dyn StepCost + Send))| {
                let ((to_worker, commands), (outputs, from_worker)) = (channel(), channel());
                let thread = scope.spawn(move || {
                    interrupt.heed();
                    let own = Vec::from_iter((first..share.replicas).step_by(workers));
                    share.work(&own, cost, (commands, outputs))
                });
                ((to_worker, from_worker), thread)
            };
            let (links, threads): (Vec<_>, Vec<_>) =
                costs.into_iter().enumerate().map(start).unzip();
            let dispatched = self.dispatch(share.replicas, &links);
            drop(links);
            for thread in threads {
                self.cluster.absorb(&thread.join().unwrap_or_else(|it| resume_unwind(it)));
            }
            dispatched.map(|()| self.cluster.finish())
        })
    }

    fn dispatch(&mut self, replicas: usize, links: &[Link]) -> Result<()> {
        self.cluster.set_driver_reacts(false);
        let (mut rounds, mut next_sample) = (VecDeque::new(), self.observer.next_sample());
        let mut unfinished = 0..if next_sample == Nanos::NEVER { replicas } else { 0 };
        while self.client.next_send() != Nanos::NEVER || !unfinished.is_empty() {
            let mut round = Round::new(links.len());
            if self.client.next_send() == Nanos::NEVER {
                let last = unfinished.by_ref().take(links.len());
                last.for_each(|replica| round.add(replica, replica, Command::Finish));
            }
            self.fill(&mut round, &mut next_sample)?;
            rounds.push_back(round.start(links));
            if rounds.len() > ROUNDS_AHEAD {
                self.report_round(rounds.pop_front().unwrap_or_default(), links)?;
            }
        }
        rounds.into_iter().try_for_each(|round| self.report_round(round, links))?;
        // Only a sample shows whether another is due.
        while !self.client.is_done() {
            let mut round = Round::new(links.len());
            round.add_sample(0, self.observer.next_sample());
            self.report_round(round.start(links), links)?;
        }
        Ok(())
    }

    /// Routes a round of requests, with the samples that are due between them.
    fn fill(&mut self, round: &mut Round, next_sample: &mut Nanos) -> Result<()> {
        for place in 0..ROUND {
            match self.client.next_send() {
                Nanos::NEVER => break,
                time if *next_sample < time => {
                    round.add_sample(place, *next_sample);
                    *next_sample = self.observer.sample_after(*next_sample).unwrap_or(Nanos::NEVER);
                    continue;
                }
                time => self.cluster.advance_to(time)?,
            }
            let request = self.client.send(self.cluster.now());
            assert!(!self.client.awaits_answers(), "workers take no conversations");
            match self.cluster.route(&request)? {
                Some(Target { replica, rank }) => round.add(place, replica, |replica| {
                    Command::Submit(Target { replica, rank }, request)
                }),
                None => {
                    round.rejected.extend(self.cluster.outputs().map(|it| ((place, 0), Ok(it.1))))
                }
            }
        }
        Ok(())
    }

    /// Tells the observer what came of the oldest round.
    fn report_round(&mut self, round: Round, links: &[Link]) -> Result<()> {
        let (mut outputs, mut states) = (round.rejected, Vec::new());
        for (_, from_worker) in links {
            // One that fails says so before it stops, so this one has panicked.
            let replies = from_worker.recv().map_err(|_| Error::new("a thread has stopped"))?;
            outputs.extend(replies.outputs);
            states.push(replies.states.into_iter());
        }
        outputs.sort_by_key(|&(place, _)| place);
        let mut outputs = outputs.into_iter().peekable();
        for (place, time) in round.samples {
            while let Some((_, output)) = outputs.next_if(|it| it.0.0 <= place) {
                self.report_output(&output?)?;
            }
            let parts = Vec::from_iter(states.iter_mut().filter_map(Iterator::next));
            self.observer.sample(time, &[whole_pool(&parts)])?;
        }
        outputs.try_for_each(|(_, output)| self.report_output(&output?))
    }

    fn report_output(&mut self, output: &Output) -> Result<()> {
        self.client.hears(output, Nanos::ZERO);
        tell(self.observer, output)
    }
}

/// The state of a pool, from those of the workers' parts of it.
fn whole_pool(parts: &[(PoolState, Vec<f64>)]) -> PoolState {
    let sum = |of: fn(&PoolState) -> u64| parts.iter().map(|it| of(&it.0)).sum::<u64>();
    let replicas = sum(|it| it.replicas.into()) as usize;
    // In the order of the replicas, as a sum of floats depends on that.
    let kv_uses = (0..replicas).map(|it| parts[it % parts.len()].1[it / parts.len()]);
    PoolState {
        replicas: replicas as u32,
        paid_replicas: replicas as u32,
        waiting: sum(|it| it.waiting),
        running: sum(|it| it.running),
        kv_use: kv_uses.sum::<f64>() / replicas as f64,
        prefill_tokens: sum(|it| it.prefill_tokens),
        output_tokens: sum(|it| it.output_tokens),
    }
}
