//! The trade between tokens a second per GPU and per user, from more and more clients.

use servesim_base::Result;

use super::FrontPoint;
use super::design::Design;
use super::question::Question;
use crate::jobs::{Job, Runner};

/// Requests per client, and the fewest in a run.
const ROUNDS: u32 = 4;
const LEAST_REQUESTS: u32 = 16;
const MOST_CLIENTS: u32 = 1 << 13;
/// Twice the clients for less than this many times the throughput is saturation.
const WORTHWHILE: f64 = 1.1;

impl Question {
    /// The points of `designs` that no other beats in both, from the fastest for a user.
    pub(super) fn front(
        &self,
        designs: &[&Design],
        runner: &mut Runner,
    ) -> Result<Vec<FrontPoint>> {
        let mut points = Vec::new();
        // A candidate's index, its design, and its throughput with half the clients.
        let mut rising = Vec::from_iter(designs.iter().enumerate().map(|(index, &design)| {
            let mut design = design.clone();
            if let [only] = &mut design.pools[..] {
                only.replicas = 1;
            }
            (index, design, 0.0)
        }));
        for doubling in 0..=MOST_CLIENTS.ilog2() {
            let clients = |design: &Design| {
                let pool = design.pools[design.pools.len() - 1];
                (pool.replicas * pool.shape.layout.dp) << doubling
            };
            rising.retain(|(_, design, _)| clients(design) <= MOST_CLIENTS);
            let jobs = rising.iter().map(|(_, design, _)| {
                let requests = LEAST_REQUESTS.max(ROUNDS * clients(design));
                Job::new(design.options(self.traffic.closed_loop(clients(design), requests)), None)
            });
            let mut readings = runner.run(jobs)?.into_iter().map(Result::unwrap_or_default);
            rising.retain_mut(|(candidate, design, before)| {
                let reading = readings.next().unwrap_or_default();
                let (per_gpu, tpot_ms) = (
                    reading.figure("output_throughput") / reading.figure("gpus"),
                    reading.figure("mean_tpot_ms"),
                );
                points.extend((tpot_ms > 0.0).then(|| FrontPoint {
                    candidate: *candidate,
                    max_concurrency: clients(design),
                    tokens_per_s_per_user: 1e3 / tpot_ms,
                    tokens_per_s_per_gpu: per_gpu,
                }));
                per_gpu > WORTHWHILE * std::mem::replace(before, per_gpu) && !reading.is_full
            });
        }
        points.sort_by(|a, b| b.tokens_per_s_per_user.total_cmp(&a.tokens_per_s_per_user));
        let mut best = 0.0;
        points.retain(|point| {
            let is_better = point.tokens_per_s_per_gpu > best;
            best = point.tokens_per_s_per_gpu.max(best);
            is_better
        });
        Ok(points)
    }
}
