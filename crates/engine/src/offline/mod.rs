//! The offline driver: a client plays a whole load against a cluster, as fast as it can.

mod client;
mod observer;
mod worker;
mod workers;

use servesim_base::{Nanos, Result};

use self::client::Client;
pub use self::observer::Observer;
use crate::{Cluster, ClusterConfig, Detail, Output, Request, Run, StepCost};

/// A load.
pub struct Load<'a> {
    /// First turns in order of arrival, each followed by its later turns.
    pub requests: &'a mut dyn Iterator<Item = Request>,
    /// The client holds a conversation back until fewer than this many are under way, and its
    /// clock starts only then.
    pub max_concurrency: Option<u32>,
}

/// Plays a load to its end.
///
/// If nothing ties the replicas together, they are shared out among a thread for each of
/// `worker_costs`. Those must agree with the entry pool's cost, and the load have no later turns.
pub fn run(
    config: ClusterConfig<'_>,
    load: Load<'_>,
    worker_costs: Vec<&mut (dyn StepCost + Send)>,
    observer: &mut dyn Observer,
) -> Result<Run> {
    let mut client = Client::new(load.requests, load.max_concurrency);
    let start = if client.is_done() { Nanos::ZERO } else { client.next_send() };
    let share = worker::Share::of(&config);
    let detail = if observer.wants_steps() { Detail::Steps } else { Detail::Ends };
    let cluster = Cluster::new(ClusterConfig { detail, ..config }, start);
    let is_observed = observer.wants_steps() || observer.sample_after(start).is_none();
    let is_independent = cluster.has_independent_replicas() && !client.awaits_answers();
    let driver = Driver { cluster, client, observer };
    match is_independent && !is_observed && !worker_costs.is_empty() {
        true => driver.play_on_workers(&share, worker_costs),
        false => driver.play(),
    }
}

struct Driver<'a, 'c> {
    cluster: Cluster<'c>,
    client: Client<'a>,
    observer: &'a mut dyn Observer,
}

impl Driver<'_, '_> {
    fn play(mut self) -> Result<Run> {
        let mut next_sample = self.observer.next_sample();
        while !self.client.is_done() {
            let next_send = self.client.next_send().max(self.cluster.now());
            let time = next_send.min(next_sample);
            self.cluster.set_driver_reacts(self.client.awaits_answers());
            let has_output = self.cluster.advance_to_output(time);
            if self.report(has_output)? {
                continue;
            }
            assert!(time != Nanos::NEVER, "requests are conserved");
            if time == next_send {
                let sent = self.cluster.submit_now(self.client.send(time));
                self.report(sent)?;
            } else {
                let pools = self.cluster.pools();
                let pools = self.report(pools)?;
                self.observer.sample(time, &pools)?;
                next_sample = self.observer.next_sample().max(time + Nanos(1));
            }
        }
        Ok(self.cluster.finish())
    }

    /// Passes on the outputs of a call, which came before any error in its `result`.
    #[inline]
    fn report<T>(&mut self, result: Result<T>) -> Result<T> {
        for (time, output) in self.cluster.outputs() {
            self.client.hears(&output, time);
            tell(self.observer, &output)?;
        }
        result
    }
}

fn tell(observer: &mut dyn Observer, output: &Output) -> Result<()> {
    match output {
        Output::Finished(outcome) => observer.finished(outcome),
        Output::Dropped(request, reason) => observer.dropped(request, *reason),
        Output::Step(step) => observer.step(step),
        _ => Ok(()),
    }
}
