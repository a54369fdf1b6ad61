//! Finding how much of a request is already in the prefix cache.

use smallvec::SmallVec;

use super::KvCache;
use super::pool::{Piece, Pieces};
use crate::{KvSpec, Request};

/// A prefix hit. It is valid until the pool next changes.
#[derive(Debug, Default)]
pub struct Hit {
    /// Its length in blocks.
    pub blocks: u32,
    /// Its blocks that sit in the free queue or are to be loaded, so that claiming them uses up
    /// free blocks.
    pub idle: u32,
    /// Its length before [`KvCache::extend_hit`].
    pub(super) on_gpu: u32,
    /// The blocks to be loaded beyond that, over all groups.
    pub(super) loaded: u32,
    /// The longer hit that the layers with full attention had by themselves, or else zero.
    pub(super) junction: u32,
    /// What each group still reads of it.
    pub(super) groups: SmallVec<[Pieces; 1]>,
}

impl KvCache {
    /// The hit for a request with `known` tokens. A drafter with KV of its own makes it one block
    /// shorter, unless keys cover what the drafter reads.
    pub fn find_hit(&self, request: &Request, known: u32, drafter_has_kv: bool) -> Hit {
        let is_all_new =
            || request.shared.is_empty() && !self.pool.has_cached(request.cache_key(request.id));
        if !self.config.prefix_caching || (self.config.groups == [KvSpec::Full] && is_all_new()) {
            return Hit::default();
        }
        let drop_last = self.drops_last(drafter_has_kv);
        // The last token must be run to get logits, even if it is cached.
        let mut blocks = (known - 1) / self.config.block_size;
        let mut groups: SmallVec<[Pieces; 1]> = SmallVec::new();
        for group in 0..self.config.groups.len() {
            let mut found = Pieces::with_capacity(request.shared.len() + 1);
            for (owner, part) in self.keys(request, group).owners(0..blocks) {
                self.pool.look_up(owner, part, &mut found);
            }
            groups.push(found);
        }
        let full = groups.iter().zip(&self.config.groups).find(|(_, spec)| **spec == KvSpec::Full);
        let alone = full.map_or(0, |(found, &spec)| self.longest_hit(found, spec, blocks, false));
        // A shorter hit needs other blocks of a window, so go round until all groups agree.
        while let Some(shorter) = (groups.iter().zip(&self.config.groups))
            .map(|(found, &spec)| self.longest_hit(found, spec, blocks, drop_last))
            .find(|&longest| longest < blocks)
        {
            blocks = shorter;
        }
        let junction = if alone > blocks { alone } else { 0 };
        blocks = blocks.saturating_sub(drop_last.into());
        let idle = self.trim(&mut groups, blocks);
        Hit { blocks, idle, on_gpu: blocks, loaded: 0, junction, groups }
    }

    pub(super) fn drops_last(&self, drafter_has_kv: bool) -> bool {
        drafter_has_kv && self.key_lookahead == 0
    }

    /// Cuts `groups` down to what is read after a hit of `blocks`, and counts the idle blocks left.
    pub(super) fn trim(&self, groups: &mut [Pieces], blocks: u32) -> u32 {
        let mut idle = 0;
        for (found, &spec) in groups.iter_mut().zip(&self.config.groups) {
            let first = self.first_read(spec, blocks * self.config.block_size);
            found.retain(|piece| {
                piece.blocks = piece.blocks.start.max(first)..piece.blocks.end.min(blocks);
                !piece.blocks.is_empty()
            });
            let idle_pieces = found.iter().filter(|piece| self.pool.is_idle(piece));
            idle += idle_pieces.map(|piece| piece.blocks.len() as u32).sum::<u32>();
        }
        idle
    }

    /// The longest hit, up to `limit` blocks, for which every block within `spec` was `found`.
    fn longest_hit(&self, found: &[Piece], spec: KvSpec, limit: u32, drop_last: bool) -> u32 {
        let stretches = found.chunk_by(|lower, upper| lower.blocks.end == upper.blocks.start);
        let hit_within = |stretch: &[Piece]| {
            let end = stretch.last()?.blocks.end.min(limit);
            let kept_tokens = end.saturating_sub(drop_last.into()) * self.config.block_size;
            (stretch[0].blocks.start <= self.first_read(spec, kept_tokens)).then_some(end)
        };
        let cached = stretches.rev().find_map(hit_within).unwrap_or(0);
        match spec {
            KvSpec::Chunk(chunk) if !drop_last => cached.max(self.last_fresh_start(chunk, limit)),
            _ => cached,
        }
    }

    /// The last block up to `limit` that opens a chunk, and so needs no block before it.
    fn last_fresh_start(&self, chunk: u32, limit: u32) -> u32 {
        let size = self.config.block_size;
        let starts = (0..=limit * size / chunk).map(|index| index * chunk);
        starts.rev().find(|start| start.is_multiple_of(size)).unwrap_or(0) / size
    }
}
