//! Hits that go on where the GPU's cache ends, with KV that is loaded from elsewhere.

use std::ops::Range;

use super::{Blocks, Hit, KvCache, Stretches};
use crate::Request;

impl KvCache {
    /// The blocks whose keys lie within a request's first `tokens`, by origin.
    pub fn stretches(&self, request: &Request, tokens: u32) -> Stretches {
        let blocks = tokens.saturating_sub(self.key_lookahead()) / self.config.block_size;
        let owners = self.keys(request, 0).owners(0..blocks);
        let mut stretches = Stretches::with_capacity(request.shared.len() + 1);
        stretches.extend(owners.map(|(owner, blocks)| (owner.origin, blocks)));
        stretches
    }

    /// The blocks at these positions that attention reads from their end on, over all groups.
    pub fn blocks_read(&self, positions: Range<u32>) -> u64 {
        let tokens = positions.end * self.config.block_size;
        let first = |&spec| self.first_read(spec, tokens).max(positions.start);
        self.config.groups.iter().map(|spec| u64::from(positions.end - first(spec))).sum()
    }

    /// Lengthens a hit to the `reach` blocks that can be loaded, if they are more.
    pub fn extend_hit(&self, hit: &mut Hit, reach: u32, drafter_has_kv: bool) {
        let reach = reach.saturating_sub(self.drops_last(drafter_has_kv).into());
        if reach > hit.blocks {
            hit.loaded = self.blocks_read(hit.blocks..reach) as u32;
            hit.blocks = reach;
            hit.idle = self.trim(&mut hit.groups, reach) + hit.loaded;
        }
    }

    /// Enters what was loaded for a request just admitted in the prefix cache. Returns those
    /// tokens, and their blocks over all groups.
    pub fn claim_loaded(
        &mut self,
        blocks: &mut Blocks,
        request: &Request,
    ) -> Option<(Range<u32>, u32)> {
        let (from, to) = (blocks.loaded_from, blocks.registered / self.config.block_size);
        (from < to).then(|| {
            self.assign_keys(blocks, request);
            let size = self.config.block_size;
            (from * size..to * size, self.blocks_read(from..to) as u32)
        })
    }
}
