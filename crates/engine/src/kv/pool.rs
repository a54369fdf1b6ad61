//! The pool of KV blocks: the free queue, reference counts and the prefix cache.
//!
//! It behaves as vLLM's block pool does, but handles *runs* of blocks, split only when part of one
//! is touched. Blocks in use that have no key are interchangeable, so they are merely counted.

use std::ops::Range;

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::list::{Links, List, Node};
use super::log::Log;

/// Whose tokens a block holds, and for which layers. With the block's index, it is its cache key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner {
    pub origin: u64,
    pub group: u32,
}

/// Consecutive blocks with one owner and one reference count. Requests free their blocks last to
/// first, so in the free queue a run's highest block is the next to be evicted.
#[derive(Debug, Clone)]
struct Run {
    owner: Option<Owner>,
    blocks: Range<u32>,
    references: u32,
    /// The upper part of the latest split, through which earlier holders find all their blocks.
    upper: Node,
}

/// Cached blocks, starting in `run`: the answer to a look-up, or part of a block table.
#[derive(Debug, Clone)]
pub struct Piece {
    run: Node,
    pub blocks: Range<u32>,
}

/// Pieces in ascending order, none overlapping.
pub type Pieces = SmallVec<[Piece; 2]>;

#[derive(Debug, Default)]
pub struct BlockPool {
    runs: Slab<Run>,
    free_blocks: u32,
    /// Whether blocks without a key join the free queue at its front.
    unkeyed_first: bool,
    free_queue: List,
    free_links: Links,
    /// Each owner's runs, in order of registration. Duplicates are never merged.
    cache: FxHashMap<Owner, List>,
    cache_links: Links,
    /// In a radix cache, the free blocks that hold nothing. They are not in the free queue.
    blank: Option<u32>,
    pub log: Log,
}

impl BlockPool {
    pub fn new(blocks: u32, unkeyed_first: bool) -> Self {
        let mut pool = Self { unkeyed_first, ..Self::default() };
        pool.release_unkeyed(blocks);
        pool
    }

    pub fn free_blocks(&self) -> u32 {
        self.free_blocks
    }

    /// Whether the first group has any of this request's own blocks in the cache.
    pub fn has_cached(&self, origin: u64) -> bool {
        self.cache.contains_key(&Owner { origin, group: 0 })
    }

    /// The origins of all cached blocks, as cache keys.
    pub fn origins(&self) -> impl Iterator<Item = u64> {
        self.cache.keys().map(|owner| owner.origin)
    }

    /// Takes blocks from the front of the free queue, evicting what they held.
    #[inline]
    pub fn take(&mut self, mut count: u32) {
        self.free_blocks -= count;
        if self.is_radix() {
            self.evict_until(count);
            self.blank = self.blank.map(|blank| blank - count);
            return;
        }
        while count > 0 {
            let node = self.free_queue.front().expect("the free count covers the free queue");
            let Run { owner, blocks, .. } = &mut self.runs[node as usize];
            let taken = count.min(blocks.end - blocks.start);
            self.log.evicted(*owner, blocks.end - taken..blocks.end);
            blocks.end -= taken;
            count -= taken;
            if blocks.start == blocks.end {
                self.discard(node);
            }
        }
    }

    /// Puts blocks that have no key in the free queue.
    pub fn release_unkeyed(&mut self, count: u32) {
        self.free_blocks += count;
        if let Some(blank) = &mut self.blank {
            *blank += count;
            return;
        }
        let end = if self.unkeyed_first { self.free_queue.front() } else { self.free_queue.back() };
        match end.map(|node| &mut self.runs[node as usize]) {
            Some(run) if run.owner.is_none() => run.blocks.end += count,
            _ if count > 0 => {
                let node = self.insert(None, 0..count, 0);
                match end.filter(|_| self.unkeyed_first) {
                    Some(front) => self.free_links.insert_before(&mut self.free_queue, front, node),
                    None => self.free_links.push_back(&mut self.free_queue, node),
                }
            }
            _ => {}
        }
    }

    /// Gives keys to blocks in use, which follow those that their request already `held`.
    pub fn register(&mut self, owner: Owner, blocks: Range<u32>, held: &mut Pieces) {
        if self.is_radix() {
            return self.merge(owner, blocks, held);
        }
        // Only the owner's latest run may grow, or it would overtake a duplicate in look-ups.
        if let Some(last) = held.last_mut()
            && let run = &mut self.runs[last.run as usize]
            && (run.owner, run.references, run.blocks.end) == (Some(owner), 1, blocks.start)
            && self.cache[&owner].back() == Some(last.run)
        {
            run.blocks.end = blocks.end;
            last.blocks.end = blocks.end;
            return self.log.stored(owner, blocks);
        }
        self.add_run(owner, blocks, held);
    }

    fn add_run(&mut self, owner: Owner, blocks: Range<u32>, held: &mut Pieces) {
        self.log.stored(owner, blocks.clone());
        let run = self.insert(Some(owner), blocks.clone(), 1);
        self.cache_links.push_back(self.cache.entry(owner).or_default(), run);
        held.push(Piece { run, blocks });
    }

    /// Appends to `found` those of `blocks` that are cached, each from its earliest holder.
    pub fn look_up(&self, owner: Owner, blocks: Range<u32>, found: &mut Pieces) {
        let Some(&runs) = self.cache.get(&owner) else { return };
        for run in self.cache_links.iter(runs) {
            let has = &self.runs[run as usize].blocks;
            let (mut start, end) = (has.start.max(blocks.start), has.end.min(blocks.end));
            // Fill the gaps that earlier runs left between `start` and `end`.
            while start < end {
                let index = found.partition_point(|piece| piece.blocks.end <= start);
                let next = found.get(index).map_or(end..end, |piece| piece.blocks.clone());
                if start < next.start {
                    found.insert(index, Piece { run, blocks: start..next.start.min(end) });
                }
                start = next.end;
            }
        }
    }

    /// Whether a piece just looked up sits in the free queue.
    pub fn is_idle(&self, piece: &Piece) -> bool {
        self.runs[piece.run as usize].references == 0
    }

    /// Takes a reference to pieces just looked up.
    pub fn touch(&mut self, pieces: &mut [Piece]) {
        // Downwards, since a split leaves the lower part in the node that lower pieces name.
        for piece in pieces.iter_mut().rev() {
            self.split(piece.run, piece.blocks.end);
            piece.run = self.split(piece.run, piece.blocks.start);
            if self.is_idle(piece) {
                self.free_links.remove(&mut self.free_queue, piece.run);
                self.free_blocks -= piece.blocks.len() as u32;
            }
            self.runs[piece.run as usize].references += 1;
        }
    }

    /// Drops a reference to the blocks of `piece` below `end`, last to first. The piece keeps the rest.
    pub fn release(&mut self, piece: &mut Piece, end: u32) {
        let end = end.min(piece.blocks.end);
        let mut nodes = SmallVec::<[Node; 4]>::new();
        while piece.blocks.start < end {
            self.split(piece.run, end);
            nodes.push(piece.run);
            let run = &self.runs[piece.run as usize];
            (piece.run, piece.blocks.start) = (run.upper, run.blocks.end);
        }
        for &node in nodes.iter().rev() {
            let run = &mut self.runs[node as usize];
            run.references -= 1;
            if run.references == 0 {
                self.free_blocks += run.blocks.len() as u32;
                self.free_links.push_back(&mut self.free_queue, node);
            }
        }
    }

    /// Cuts a run in two at `block`, if that is inside it, and returns the upper part.
    fn split(&mut self, node: Node, block: u32) -> Node {
        let mut run = self.runs[node as usize].clone();
        if block <= run.blocks.start || block >= run.blocks.end {
            return node;
        }
        run.blocks.start = block;
        let upper = self.runs.vacant_key() as Node;
        if run.references == 0 {
            self.free_links.insert_before(&mut self.free_queue, node, upper);
        }
        if let Some(runs) = run.owner.and_then(|owner| self.cache.get_mut(&owner)) {
            self.cache_links.insert_before(runs, node, upper);
        }
        self.runs.insert(run);
        let lower = &mut self.runs[node as usize];
        (lower.blocks.end, lower.upper) = (block, upper);
        upper
    }

    fn insert(&mut self, owner: Option<Owner>, blocks: Range<u32>, references: u32) -> Node {
        self.runs.insert(Run { owner, blocks, references, upper: Node::MAX }) as Node
    }

    /// Forgets a free run whose last block was taken.
    fn discard(&mut self, node: Node) {
        self.free_links.remove(&mut self.free_queue, node);
        if let Some(owner) = self.runs.remove(node as usize).owner
            && let Some(runs) = self.cache.get_mut(&owner)
        {
            self.cache_links.remove(runs, node);
            if runs.front().is_none() {
                self.cache.remove(&owner);
            }
        }
    }

    /// Audits the pool against what block tables hold: `keyed` references and `unkeyed` blocks.
    pub fn check(&self, capacity: u32, keyed: u64, unkeyed: u64) {
        let size = |run: &Run| run.blocks.len() as u64;
        let queued = self.free_links.iter(self.free_queue).map(|node| &self.runs[node as usize]);
        let runs = || self.runs.iter().map(|(_, run)| run);
        let blank = u64::from(self.blank.unwrap_or(0));
        assert_eq!(queued.map(size).sum::<u64>() + blank, u64::from(self.free_blocks));
        assert_eq!(runs().map(|run| size(run) * u64::from(run.references)).sum::<u64>(), keyed);
        assert_eq!(
            runs().map(size).sum::<u64>() + blank + unkeyed,
            u64::from(capacity),
            "blocks leaked"
        );
    }
}

/// What a radix cache does differently.
impl BlockPool {
    pub fn keep_blanks_apart(&mut self) {
        self.blank = Some(0);
        self.evict_until(self.free_blocks);
    }

    #[inline]
    pub fn is_radix(&self) -> bool {
        self.blank.is_some()
    }

    /// Evicts at least `count` blocks, unless as many are blank.
    #[inline]
    pub fn make_room(&mut self, count: u32) {
        if let Some(blank) = self.blank.filter(|&blank| blank < count) {
            self.evict_until(blank + count);
        }
    }

    /// The free blocks that can be taken without evicting any.
    pub fn blank_blocks(&self) -> u32 {
        self.blank.unwrap_or(0)
    }

    /// Evicts whole runs until `count` blocks are blank.
    #[inline]
    fn evict_until(&mut self, count: u32) {
        while let Some(blank) = self.blank.filter(|&blank| blank < count)
            && let Some(node) = self.free_queue.front()
        {
            let Run { owner, blocks, .. } = &self.runs[node as usize];
            self.blank = Some(blank + blocks.len() as u32);
            self.log.evicted(*owner, blocks.clone());
            self.discard(node);
        }
    }

    /// Registers blocks, but swaps those that are cached already for the cached ones.
    fn merge(&mut self, owner: Owner, blocks: Range<u32>, held: &mut Pieces) {
        let mut found = Pieces::new();
        self.look_up(owner, blocks.clone(), &mut found);
        self.touch(&mut found);
        let mut next = blocks.start;
        for piece in found {
            if next < piece.blocks.start {
                self.add_run(owner, next..piece.blocks.start, held);
            }
            self.release_unkeyed(piece.blocks.len() as u32);
            next = piece.blocks.end;
            held.push(piece);
        }
        if next < blocks.end {
            self.add_run(owner, next..blocks.end, held);
        }
    }
}
