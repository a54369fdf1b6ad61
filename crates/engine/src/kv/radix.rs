//! The cache as SGLang's radix tree, whose nodes are the pool's runs.
//!
//! Tokens enter it once they are computed, equal tokens are stored once, and nothing is evicted
//! while blank blocks remain.

use super::{Blocks, Hit, KvCache};
use crate::Request;

impl KvCache {
    /// Makes a new cache a radix cache, which [`KvCache::register`] leaves alone.
    pub fn into_radix(mut self) -> Self {
        self.pool.keep_blanks_apart();
        self
    }

    /// Enters a request's first `tokens`. It gives up its copy of any that are cached already.
    pub fn insert(&mut self, blocks: &mut Blocks, request: &Request, tokens: u32) {
        blocks.registered = blocks.registered.max(tokens);
        self.assign_keys(blocks, request);
    }

    /// Makes a hit the most recently used, as any look-up in the tree does.
    pub fn refresh(&mut self, mut hit: Hit) {
        for mut table in self.claim(&mut hit) {
            table.release_below(hit.on_gpu, &mut self.pool);
        }
    }

    /// Prepares for `tokens` more. If they do not fit, SGLang evicts as many, not just the shortfall.
    #[inline]
    pub fn make_room(&mut self, tokens: u32) {
        self.pool.make_room(tokens.div_ceil(self.config.block_size));
    }

    /// The blocks that [`KvCache::grow`] would take to reach `tokens`.
    #[inline]
    pub fn blocks_to_grow(&self, blocks: &Blocks, tokens: u32) -> u64 {
        self.in_all_groups(tokens.div_ceil(self.config.block_size).saturating_sub(blocks.length))
    }

    /// The blocks that `tokens` more add to a long request, in the layers that keep them all.
    pub fn blocks_to_add(&self, tokens: u32) -> u64 {
        let growing = self.config.groups.iter().filter(|span| span.most_behind().is_none());
        growing.count() as u64 * u64::from(tokens.div_ceil(self.config.block_size))
    }

    /// A request's leading tokens that are in the cache.
    pub fn tokens_in_cache(&self, blocks: &Blocks) -> u32 {
        let size = self.config.block_size;
        if self.config.prefix_caching { blocks.registered / size * size } else { 0 }
    }

    /// Whether a decoded token takes one block and changes nothing else, so that a whole step's can
    /// be taken at once.
    #[inline]
    pub fn counts_tokens(&self) -> bool {
        self.pool.is_radix()
            && self.config.block_size == 1
            && matches!(self.config.groups[..], [span] if span.most_behind().is_none())
    }

    /// Takes a block for each of `requests` if there is room, to be handed over by
    /// [`KvCache::hand_over`].
    #[inline]
    pub fn take_for(&mut self, requests: u32) -> bool {
        let fits = requests <= self.free_blocks();
        if fits {
            self.pool.make_room(requests);
            self.pool.take(requests);
            self.unassigned += requests;
        }
        fits
    }

    /// [`KvCache::take_for`] for many steps that are sure to have room. Each step that finds too few
    /// blank blocks evicts for itself alone.
    pub fn take_for_steps(&mut self, requests: u32, mut steps: u32) {
        while steps > 0 {
            let together = (self.pool.blank_blocks() / requests).clamp(1, steps);
            self.take_for(together * requests);
            steps -= together;
        }
    }

    pub fn hand_over(&mut self, blocks: &mut Blocks, count: u32) {
        blocks.length += count;
        self.unassigned -= count;
    }
}
