//! The router that weighs what caches really hold against load, as Dynamo's and llm-d's precise one do.

use rustc_hash::FxHashMap;
use servesim_base::{Nanos, Result};
use smallvec::SmallVec;

use super::{Replicas, Router};
use crate::RequestView;

/// The most caches that are looked into for one request, besides the least loaded replica's.
const CANDIDATES: usize = 8;
/// Prompts are remembered in two generations of this many, far more than caches hold.
const GENERATION: usize = 1 << 18;

/// Where the tokens that first appeared in one request were sent, and since when; latest last.
type Holders = SmallVec<[(u32, Nanos); 1]>;

/// Sends a request where `cache_weight` x its uncached tokens + the replica's load in tokens is
/// least. It remembers where prompts went, and so asks only a few caches.
#[derive(Debug, Clone)]
pub struct PrefixAware {
    cache_weight: f64,
    recent: FxHashMap<u64, Holders>,
    older: FxHashMap<u64, Holders>,
}

impl PrefixAware {
    /// With a `cache_weight` of 0, only load counts.
    pub fn new(cache_weight: f64) -> Self {
        Self { cache_weight, recent: FxHashMap::default(), older: FxHashMap::default() }
    }

    /// The least loaded replica, then those that got the longest prefixes of this prompt.
    fn candidates(&self, replicas: &Replicas<'_>) -> SmallVec<[usize; 1 + CANDIDATES]> {
        let request = replicas.request;
        let origins = request.shared.iter().rev().map(|span| request.cache_key(span.origin));
        let holders = origins.filter_map(|it| self.recent.get(&it).or_else(|| self.older.get(&it)));
        let known = holders.flat_map(|it| it.iter().rev()).filter(|it| replicas.knows_of(it.1));
        let mut found = SmallVec::from_slice(&[replicas.least_loaded()]);
        for replica in known.map(|it| it.0 as usize).filter(|&it| it < replicas.count()) {
            if found.len() > CANDIDATES || found.len() == replicas.count() {
                break;
            } else if !found.contains(&replica) {
                found.push(replica);
            }
        }
        found
    }

    fn remember(&mut self, origin: u64, replica: u32, now: Nanos) {
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        let inherited = || self.older.remove(&origin).unwrap_or_default();
        let holders = self.recent.entry(origin).or_insert_with(inherited);
        let since = match holders.iter().position(|it| it.0 == replica) {
            Some(place) => holders.remove(place).1,
            None => now,
        };
        if holders.len() == CANDIDATES {
            holders.remove(0);
        }
        holders.push((replica, since));
    }
}

impl Router for PrefixAware {
    fn route(&mut self, request: &RequestView, replicas: &Replicas<'_>) -> Result<usize> {
        let costs = self.candidates(replicas).into_iter().map(|replica| {
            let uncached = request.input_tokens - replicas.cached_tokens(replica);
            let load = replicas.load(replica).tokens as f64;
            (self.cache_weight * f64::from(uncached) + load, replica)
        });
        let choice = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |(_, replica)| replica);
        for origin in replicas.request.shared.iter().map(|it| it.origin).chain([request.id]) {
            self.remember(replicas.request.cache_key(origin), choice as u32, replicas.now);
        }
        Ok(choice)
    }
}
