//! A run's requests as a file that `vllm bench serve --dataset-name timed_trace` sends. It has the
//! layout of Mooncake's traces, so `--workload` reads it too.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::json;
use servesim_base::{Nanos, Result};
use servesim_engine::{Observer, Outcome, Request};

use crate::Scenario;

/// Tokens per hash id: from a KV block's, up to what keeps a mean prompt within so many ids.
const LEAST_CHUNK: u32 = 16;
const MOST_CHUNK: u32 = 512;
const IDS_PER_PROMPT: u64 = 64;

/// Observes a run, for when its client sent each request.
pub struct BenchDataset<'a> {
    scenario: &'a Scenario,
    /// By id, for those that finished.
    sent: Vec<Option<Nanos>>,
}

impl<'a> BenchDataset<'a> {
    /// An observer for one run of `scenario`.
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, sent: vec![None; scenario.requests() as usize] }
    }

    /// The tokens that each hash id stands for.
    pub fn chunk_size(scenario: &Scenario) -> u32 {
        let load = &scenario.load;
        if !load.shares_prefixes() {
            return MOST_CHUNK;
        }
        let tokens: u64 = load.requests().map(|request| u64::from(request.input_tokens)).sum();
        let even = (tokens / load.count() / IDS_PER_PROMPT).min(MOST_CHUNK.into()) as u32;
        even.next_power_of_two().max(LEAST_CHUNK)
    }

    /// Writes a line for each request, in the order of sending.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let load = &self.scenario.load;
        // The benchmark cannot wait for an answer, so a later turn keeps its simulated time. Without
        // any, its own `--max-concurrency` holds requests back.
        let timed = load.requests().filter_map(|request| {
            let sent = self.sent[request.id as usize]?;
            Some((if load.has_conversations { sent } else { request.arrival }, request))
        });
        let mut timed = Vec::from_iter(timed);
        timed.sort_by_key(|&(time, _)| time);
        let start = timed.first().map_or(Nanos::ZERO, |it| it.0);
        let mut ids = HashIds { chunk: Self::chunk_size(self.scenario), known: HashMap::new() };
        timed.iter().try_for_each(|(time, request)| {
            let line = json!({
                "timestamp": (*time - start).millis(),
                "input_length": request.input_tokens,
                "output_length": request.output_tokens,
                "hash_ids": ids.of(request),
            });
            writeln!(out, "{line}")
        })
    }
}

impl Observer for BenchDataset<'_> {
    fn finished(&mut self, outcome: &Outcome) -> Result<()> {
        self.sent[outcome.id as usize] = Some(outcome.arrival);
        Ok(())
    }
}

struct HashIds {
    chunk: u32,
    /// By the request that first had a chunk's last token, and the position after it.
    known: HashMap<(u64, u32), usize>,
}

impl HashIds {
    fn of(&mut self, request: &Request) -> Vec<usize> {
        let ends = (1..=request.input_tokens.div_ceil(self.chunk))
            .map(|chunks| request.input_tokens.min(chunks * self.chunk));
        Vec::from_iter(ends.map(|end| {
            let span = request.shared.get(request.shared.partition_point(|it| it.end < end));
            let next = self.known.len();
            *self.known.entry((span.map_or(request.id, |it| it.origin), end)).or_insert(next)
        }))
    }
}
