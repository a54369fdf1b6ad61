//! The paged KV cache. It does all the block arithmetic, so that schedulers speak in tokens.

mod hit;
mod list;
mod load;
mod log;
mod pool;
mod radix;
mod retention;
mod table;
mod tier;

use smallvec::SmallVec;

pub use self::hit::Hit;
use self::pool::BlockPool;
use self::table::{Keys, Table};
pub use self::tier::{Store, Stretches};
use crate::{KvConfig, KvSpec, Request, SchedulerConfig};

/// The blocks of one request.
#[derive(Debug, Default)]
pub struct Blocks {
    /// Entries in each table.
    length: u32,
    /// Until this many tokens are computed, no block falls out of a spec.
    slides_at: u32,
    /// Tokens whose full blocks count as cached. No other request can hit a running request's
    /// output, so those blocks get their keys only when they are released.
    registered: u32,
    /// The full blocks that there were when keys were last given out.
    keyed: u32,
    /// Blocks outside the tables, which hold states.
    fixed: u32,
    /// See [`Hit::junction`].
    junction: u32,
    /// The blocks of its hit that were on the GPU. The others were loaded.
    loaded_from: u32,
    /// One per group, or none while the request waits.
    tables: SmallVec<[Table; 1]>,
}

impl Blocks {
    /// How many they are, over all groups.
    pub fn held(&self) -> u64 {
        let paged = self.tables.iter().map(|table| self.length - table.first());
        paged.chain([self.fixed]).map(u64::from).sum()
    }
}

#[derive(Debug)]
pub struct KvCache {
    /// With only the groups that have tables.
    config: KvConfig,
    fixed_blocks: u32,
    window_checkpoints: bool,
    /// Tokens after a block that its key covers too.
    key_lookahead: u32,
    slides: bool,
    pool: BlockPool,
    /// Blocks taken by [`KvCache::take_ahead`], and not yet in any table.
    unassigned: u32,
}

impl KvCache {
    pub fn new(scheduler: &SchedulerConfig) -> Self {
        let SchedulerConfig { kv, behaviour, .. } = scheduler;
        let prefix_caching = kv.prefix_caching && !kv.groups.is_empty();
        let config = KvConfig { groups: kv.paged_groups().collect(), prefix_caching, ..*kv };
        let mut pool = BlockPool::new(config.blocks, behaviour.unkeyed_first);
        if behaviour.radix_cache {
            pool.keep_blanks_apart();
        }
        Self {
            fixed_blocks: kv.fixed_blocks(),
            window_checkpoints: behaviour.window_checkpoints,
            key_lookahead: scheduler.key_lookahead(),
            slides: config.slides(),
            unassigned: 0,
            pool,
            config,
        }
    }

    /// Whether running requests release blocks as they go.
    #[inline]
    pub fn slides(&self) -> bool {
        self.slides
    }

    /// Whether the order in which running requests take blocks decides what is evicted.
    pub fn order_matters(&self) -> bool {
        self.slides || self.pool.is_radix()
    }

    pub fn free_blocks(&self) -> u32 {
        self.pool.free_blocks()
    }

    /// The origins of all cached blocks, as cache keys.
    pub fn origins(&self) -> impl Iterator<Item = u64> {
        self.pool.origins()
    }

    /// Whether a waiting request with this hit could hold `blocks` in all, over all groups.
    pub fn has_room(&self, blocks: u64, hit: &Hit) -> bool {
        let new = blocks.saturating_sub(self.in_all_groups(hit.blocks));
        new + u64::from(hit.idle) <= self.free_blocks().into()
    }

    /// Whether `requests` running requests could each take one more block in every group.
    pub fn has_room_to_grow(&self, requests: u32) -> bool {
        self.in_all_groups(requests) <= self.free_blocks().into()
    }

    /// By how many tokens, up to `most`, each of `requests` running requests could surely grow.
    #[inline]
    pub fn sure_growth(&self, requests: u32, most: u32) -> u32 {
        let (each, free) = (self.in_all_groups(requests).max(1), u64::from(self.free_blocks()));
        if each.saturating_mul(most.into()) <= free {
            return most;
        }
        (free / each * u64::from(self.config.block_size)).min(most.into()) as u32
    }

    /// Gives a waiting request its hit and slots for `tokens` in all, if there is room.
    pub fn admit(&mut self, mut hit: Hit, tokens: u32) -> Option<Blocks> {
        let length = tokens.div_ceil(self.config.block_size).max(hit.blocks);
        let fixed = self.fixed_blocks;
        if !self.has_room(self.in_all_groups(length) + u64::from(fixed), &hit) {
            return None;
        }
        let registered = hit.blocks * self.config.block_size;
        hit.groups.resize(self.config.groups.len(), SmallVec::new());
        let tables = self.claim(&mut hit);
        self.pool.take(self.in_all_groups(length - hit.blocks) as u32 + hit.loaded + fixed);
        Some(Blocks {
            length,
            slides_at: self.slides_at(&tables),
            registered,
            keyed: 0,
            fixed,
            junction: hit.junction,
            loaded_from: hit.on_gpu,
            tables,
        })
    }

    /// Blocks for the KV of `tokens` that is computed elsewhere, and how many they are, if
    /// `headroom` more stay free. Only what attention still reads is sent.
    pub fn receive(&mut self, tokens: u32, headroom: u64) -> Option<(Blocks, u32)> {
        let length = tokens.div_ceil(self.config.block_size);
        let firsts = self.config.groups.iter().map(|&spec| self.first_read(spec, tokens));
        let firsts = SmallVec::<[u32; 4]>::from_iter(firsts);
        let fixed = self.fixed_blocks;
        let count: u64 =
            firsts.iter().map(|first| length - first).chain([fixed]).map(u64::from).sum();
        if count + headroom > self.free_blocks().into() {
            return None;
        }
        self.pool.take(count as u32);
        let table = |first| Table::from_hit(first..first, SmallVec::new(), &mut self.pool);
        let tables = SmallVec::from_iter(firsts.into_iter().map(table));
        let slides_at = self.slides_at(&tables);
        let blocks = Blocks { length, slides_at, fixed, tables, ..Blocks::default() };
        Some((blocks, count as u32))
    }

    /// Gives a running request slots for `tokens` in all, and says whether there was room. Blocks
    /// that are out of reach once `computed` tokens are done are released either way.
    #[inline]
    pub fn grow(
        &mut self,
        blocks: &mut Blocks,
        request: &Request,
        computed: u32,
        tokens: u32,
    ) -> bool {
        if computed >= blocks.slides_at {
            self.slide(blocks, request, computed);
        }
        if tokens <= blocks.length * self.config.block_size {
            return true;
        }
        let new = tokens.div_ceil(self.config.block_size) - blocks.length;
        if !self.has_room_to_grow(new) {
            return false;
        }
        self.pool.take(self.in_all_groups(new) as u32);
        blocks.length += new;
        true
    }

    /// Takes `entries` blocks in every group for `steps` steps of `requests` that decode, without
    /// touching their tables. Memory must suffice, and no window slide.
    #[inline]
    pub fn take_ahead(&mut self, entries: u32, requests: u32, steps: u32) {
        let blocks = self.in_all_groups(entries) as u32;
        self.unassigned += blocks;
        let taken =
            if self.counts_tokens() { self.make_room_each_step(requests, steps) } else { 0 };
        self.pool.take(blocks - taken);
    }

    /// Gives a request those of them that it needs for `tokens`.
    pub fn assign(&mut self, blocks: &mut Blocks, tokens: u32) {
        let new = tokens.div_ceil(self.config.block_size).saturating_sub(blocks.length);
        blocks.length += new;
        self.unassigned -= self.in_all_groups(new) as u32;
    }

    /// The `computed` at which [`KvCache::grow`] next releases a block, and the `tokens` at which
    /// it next takes one.
    #[inline]
    pub fn next_changes(&self, blocks: &Blocks) -> (u32, u32) {
        (blocks.slides_at, blocks.length * self.config.block_size + 1)
    }

    /// Enters the full blocks among a request's first `tokens` in the prefix cache.
    #[inline]
    pub fn register(&mut self, blocks: &mut Blocks, request: &Request, tokens: u32) {
        if self.pool.is_radix() {
            return;
        }
        let in_prompt = blocks.registered < request.input_tokens;
        blocks.registered = blocks.registered.max(tokens);
        if in_prompt {
            self.assign_keys(blocks, request);
        }
    }

    /// Releases all of a request's blocks. Those with keys stay cached until they are taken.
    pub fn free(&mut self, blocks: &mut Blocks, request: &Request) {
        self.assign_keys(blocks, request);
        for table in &mut blocks.tables {
            table.release_below(blocks.length, &mut self.pool);
        }
        self.pool.release_unkeyed(blocks.fixed);
        *blocks = Blocks::default();
    }

    /// Asserts that every block is either free or held by one of `requests`.
    pub fn check<'a>(&self, requests: impl Iterator<Item = &'a Blocks>) {
        let held = requests.flat_map(|it| {
            it.tables.iter().map(|table| table.held(it.length)).chain([(0, it.fixed.into())])
        });
        let (keyed, unkeyed) = held.fold((0, 0), |sum, held| (sum.0 + held.0, sum.1 + held.1));
        self.pool.check(self.config.blocks, keyed, unkeyed + u64::from(self.unassigned));
    }

    /// Tables that hold the part of a hit that is on the GPU.
    fn claim(&mut self, hit: &mut Hit) -> SmallVec<[Table; 1]> {
        let mut tables = SmallVec::new();
        for (pieces, &spec) in hit.groups.drain(..).zip(&self.config.groups) {
            let first = self.first_read(spec, hit.blocks * self.config.block_size);
            tables.push(Table::from_hit(first..hit.on_gpu.max(first), pieces, &mut self.pool));
        }
        tables
    }

    fn slide(&mut self, blocks: &mut Blocks, request: &Request, computed: u32) {
        self.assign_keys(blocks, request);
        for (table, &spec) in blocks.tables.iter_mut().zip(&self.config.groups) {
            if let first @ 1.. = self.first_read(spec, computed) {
                table.release_below(first, &mut self.pool);
            }
        }
        blocks.slides_at = self.slides_at(&blocks.tables);
    }

    fn slides_at(&self, tables: &[Table]) -> u32 {
        let of_group = |(table, spec): (&Table, &KvSpec)| {
            spec.first_to_start_at((table.first() + 1) * self.config.block_size)
        };
        tables.iter().zip(&self.config.groups).map(of_group).min().unwrap_or(u32::MAX)
    }

    fn assign_keys(&mut self, blocks: &mut Blocks, request: &Request) {
        let full_blocks = blocks.registered / self.config.block_size;
        if self.config.prefix_caching
            && std::mem::replace(&mut blocks.keyed, full_blocks) != full_blocks
        {
            for (group, table) in blocks.tables.iter_mut().enumerate() {
                let spec = self.config.groups[group];
                for kept in self.worth_keeping(spec, request, blocks.junction) {
                    let kept = kept.start..kept.end.min(full_blocks);
                    table.register(kept, self.keys(request, group), &mut self.pool);
                }
            }
        }
    }

    fn keys<'a>(&self, request: &'a Request, group: usize) -> Keys<'a> {
        Keys {
            request,
            group: group as u32,
            block_size: self.config.block_size,
            lookahead: self.key_lookahead,
        }
    }

    /// The first block that attention still reads once `computed` tokens are done.
    fn first_read(&self, spec: KvSpec, computed: u32) -> u32 {
        spec.start(computed) / self.config.block_size
    }

    fn in_all_groups(&self, blocks: u32) -> u64 {
        u64::from(blocks) * self.config.groups.len() as u64
    }
}
