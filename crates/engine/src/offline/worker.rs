//! One thread's part of a cluster whose replicas never hear of each other.

use std::sync::mpsc::{Receiver, Sender};

use servesim_base::{Interrupt, Nanos, Result};

use crate::cluster::Target;
use crate::router::RoundRobin;
use crate::{
    Cluster, ClusterConfig, Detail, Output, PoolConfig, PoolState, ReplicaConfig, Request, Run,
    StepCost,
};

/// Replicas are numbered as on the worker.
pub enum Command {
    Submit(Target, Request),
    /// A replica is to finish the requests that it has.
    Finish(usize),
    /// All are to catch up with this time, and tell their state.
    Sample(Nanos),
}

/// A command's place in its round, and for a sample the replica's in the whole pool.
pub type Place = (usize, usize);

/// What came of a round's commands.
#[derive(Default)]
pub struct Replies {
    pub outputs: Vec<(Place, Result<Output>)>,
    /// For each sample, the state of the worker's replicas, and how full each one's cache is.
    pub states: Vec<(PoolState, Vec<f64>)>,
}

/// What a worker needs to build its part of a cluster.
pub struct Share<'a> {
    pub replicas: usize,
    replica: ReplicaConfig<'a>,
    timeout: Option<Nanos>,
}

impl<'a> Share<'a> {
    pub fn of(ClusterConfig { entry, timeout, .. }: &ClusterConfig<'a>) -> Self {
        Self {
            replicas: entry.replicas as usize,
            replica: entry.replica.clone(),
            timeout: *timeout,
        }
    }

    /// Runs the replicas with these numbers in the whole pool, until the commands end or one fails.
    pub fn work(
        &self,
        own: &[usize],
        cost: &mut dyn StepCost,
        (rounds, answers): (Receiver<Vec<(usize, Command)>>, Sender<Replies>),
    ) -> Run {
        let (router, replica) = (Box::new(RoundRobin::default()), self.replica.clone());
        let entry = PoolConfig::new(own.len() as u32, replica, Box::new(cost), router);
        let config = ClusterConfig {
            entry,
            decode: None,
            timeout: self.timeout,
            truncate: true,
            detail: Detail::Ends,
        };
        let mut worker =
            Worker { cluster: Cluster::new(config, Nanos::ZERO), own, replies: Replies::default() };
        worker.cluster.set_driver_reacts(false);
        for commands in rounds {
            let has_worked = commands.into_iter().all(|(place, it)| worker.execute(place, it));
            if answers.send(std::mem::take(&mut worker.replies)).is_err() || !has_worked {
                break;
            }
        }
        worker.cluster.finish()
    }
}

struct Worker<'a, 'c> {
    cluster: Cluster<'c>,
    own: &'a [usize],
    replies: Replies,
}

impl Worker<'_, '_> {
    /// Says whether it worked.
    fn execute(&mut self, place: usize, command: Command) -> bool {
        match command {
            Command::Submit(target, request) => self.attempt((place, 0), |cluster| {
                cluster.advance_to(request.arrival)?;
                cluster.submit_to(target, request)
            }),
            Command::Finish(replica) => self.advance((place, 0), replica, Nanos::NEVER),
            Command::Sample(time) => {
                let mut replicas = self.own.iter().enumerate();
                let has_worked =
                    replicas.all(|(replica, &number)| self.advance((place, number), replica, time));
                self.replies.states.push(self.cluster.entry_state());
                has_worked
            }
        }
    }

    fn advance(&mut self, place: Place, replica: usize, time: Nanos) -> bool {
        self.attempt(place, |cluster| {
            while cluster.advance_replica(0, replica, time)? {
                Interrupt::check()?;
            }
            Ok(())
        })
    }

    fn attempt(&mut self, place: Place, work: impl FnOnce(&mut Cluster<'_>) -> Result<()>) -> bool {
        let result = work(&mut self.cluster);
        let (outputs, has_worked) = (&mut self.replies.outputs, result.is_ok());
        outputs.extend(self.cluster.outputs().map(|(_, output)| (place, Ok(output))));
        outputs.extend(result.err().map(|error| (place, Err(error))));
        has_worked
    }
}
