//! The cache as SGLang's radix tree, whose nodes are the pool's runs.
//!
//! Tokens enter it once they are computed, equal tokens are stored once, and nothing is evicted
//! while blank blocks remain.

use super::{Blocks, Hit, KvCache};
use crate::Request;

impl KvCache {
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

    /// Whether `requests` running requests could each take a blank block in every group, and none
    /// would release any.
    #[inline]
    pub fn has_blanks_to_grow(&self, requests: u32) -> bool {
        !self.slides && self.in_all_groups(requests) <= self.pool.blank_blocks().into()
    }

    /// The blocks that [`KvCache::grow`] would take to reach `tokens`.
    #[inline]
    pub fn blocks_to_grow(&self, blocks: &Blocks, tokens: u32) -> u64 {
        self.in_all_groups(tokens.div_ceil(self.config.block_size).saturating_sub(blocks.length))
    }

    /// The blocks that `tokens` more add to a long request, in the layers that keep them all.
    pub fn blocks_to_add(&self, tokens: u32) -> u64 {
        let growing = self.config.groups.iter().filter(|spec| spec.most_behind().is_none());
        growing.count() as u64 * u64::from(tokens.div_ceil(self.config.block_size))
    }

    /// A request's leading tokens that are in the cache.
    pub fn tokens_in_cache(&self, blocks: &Blocks) -> u32 {
        let size = self.config.block_size;
        if self.config.prefix_caching { blocks.registered / size * size } else { 0 }
    }

    /// Whether a page is one token, so that SGLang makes room for a decode step as a whole.
    #[inline]
    pub fn counts_tokens(&self) -> bool {
        self.pool.is_radix()
            && self.config.block_size == 1
            && matches!(self.config.groups[..], [spec] if spec.most_behind().is_none())
    }

    /// Evicts for `steps` decode steps, each for itself alone. Takes the blocks of all but the last,
    /// one for each of `requests`, and returns how many those were.
    pub(super) fn make_room_each_step(&mut self, requests: u32, steps: u32) -> u32 {
        let mut left = steps - 1;
        while left > 0 {
            let together = (self.pool.blank_blocks() / requests).clamp(1, left);
            self.pool.make_room(together * requests);
            self.pool.take(together * requests);
            left -= together;
        }
        self.pool.make_room(requests);
        (steps - 1) * requests
    }
}
