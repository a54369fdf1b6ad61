//! A scheduler's KV in host memory and on disk.
//!
//! A request's KV is written to every tier when it gives up its blocks. What only the disk has is
//! read into host memory before a new request joins the queue. What the host has counts as a hit at
//! admission, and the step waits for the copy. So only running requests hold GPU blocks.

use std::collections::VecDeque;

use servesim_base::Nanos;

use super::{Scheduler, Slot};
use crate::kv::{Hit, Store, Stretches};
use crate::{Offload, Request, Tier};

#[derive(Debug)]
pub struct Tiers {
    host: Level,
    disk: Option<Level>,
    /// Requests that wait for the disk, with the times at which it is done for them.
    reading: VecDeque<(Nanos, Slot)>,
}

#[derive(Debug)]
struct Level {
    store: Store,
    per_block: Nanos,
    /// When its link has carried all that it was given.
    link_free: Nanos,
}

impl Tiers {
    /// For a cache whose every position has a block in each of `groups`.
    pub fn new(offload: Offload, groups: usize) -> Self {
        let level = |tier: Tier| Level {
            store: Store::new(tier.blocks / groups as u64),
            per_block: tier.per_block,
            link_free: Nanos::ZERO,
        };
        Self { host: level(offload.host), disk: offload.disk.map(level), reading: VecDeque::new() }
    }

    fn levels(&self) -> impl Iterator<Item = &Level> {
        [&self.host].into_iter().chain(&self.disk)
    }
}

impl Level {
    /// Queues `blocks` on its link, and returns when they have arrived.
    fn carry(&mut self, blocks: u64, now: Nanos) -> Nanos {
        self.link_free =
            (self.link_free.max(now) + self.per_block * blocks).min(Nanos::END_OF_TIME);
        self.link_free
    }
}

impl Scheduler<'_> {
    /// The hit that a waiting request would be admitted with: on the GPU, or else in host memory.
    pub fn admission_hit(&self, slot: Slot) -> Hit {
        let (request, known) = (&self.sequences[slot].request, self.sequences[slot].known());
        let drafter_has_kv = self.config.lookahead() > 0;
        let mut hit = self.kv.find_hit(request, known, drafter_has_kv);
        if let Some(tiers) = &self.tiers {
            let reach = tiers.host.store.reach(&self.kv.stretches(request, known - 1));
            self.kv.extend_hit(&mut hit, reach, drafter_has_kv);
        }
        hit
    }

    /// Starts copying what the request in `slot`, just admitted, found in host memory.
    pub(super) fn load(&mut self, slot: Slot, now: Nanos) {
        let sequence = &mut self.sequences[slot];
        let Some(tiers) = &mut self.tiers else { return };
        let Some((tokens, blocks)) = self.kv.claim_loaded(&mut sequence.blocks, &sequence.request)
        else {
            return;
        };
        tiers.host.carry(blocks.into(), now);
        if sequence.preemptions == 0 {
            let read = &sequence.read_from_disk;
            sequence.disk_tokens =
                tokens.end.min(read.end).saturating_sub(tokens.start.max(read.start));
            sequence.host_tokens = tokens.end - tokens.start - sequence.disk_tokens;
        }
    }

    /// When the KV of every admitted request is on the GPU.
    #[inline]
    pub fn loaded_at(&self) -> Nanos {
        self.tiers.as_ref().map_or(Nanos::ZERO, |tiers| tiers.host.link_free)
    }

    /// Writes what the request in `slot` has computed to every tier.
    pub(super) fn write_out(&mut self, slot: Slot) {
        let Some(tiers) = &mut self.tiers else { return };
        let sequence = &self.sequences[slot];
        let done = sequence.computed.saturating_sub(sequence.in_flight).min(sequence.known() - 1);
        let prompt = self.kv.stretches(&sequence.request, done);
        for level in [&mut tiers.host].into_iter().chain(&mut tiers.disk) {
            level.store.write(&prompt);
        }
    }

    /// How many blocks of a new request's prompt any tier holds.
    pub(super) fn offloaded_blocks(&self, request: &Request) -> u32 {
        let Some(tiers) = &self.tiers else { return 0 };
        let prompt = self.reusable(request);
        tiers.levels().map(|level| level.store.reach(&prompt)).max().unwrap_or(0)
    }

    /// Queues a new request, once the disk has read whatever of its prompt is nowhere nearer.
    pub(super) fn enqueue_after_reading(&mut self, slot: Slot, now: Nanos) {
        if self.tiers.as_ref().is_none_or(|tiers| tiers.disk.is_none()) {
            return self.enqueue(slot);
        }
        let nearer = self.admission_hit(slot).blocks;
        let reach = self.offloaded_blocks(&self.sequences[slot].request);
        if let Some(Tiers { disk: Some(disk), reading, .. }) = self.tiers.as_deref_mut()
            && reach > nearer
        {
            let size = self.config.kv.block_size;
            self.sequences[slot].read_from_disk = nearer * size..reach * size;
            reading.push_back((disk.carry(self.kv.blocks_read(nearer..reach), now), slot));
        } else {
            self.enqueue(slot);
        }
    }

    #[inline]
    pub(super) fn finish_reads(&mut self, now: Nanos) {
        while let Some(tiers) = &mut self.tiers
            && let Some((_, slot)) = tiers.reading.pop_front_if(|it| it.0 <= now)
        {
            let sequence = &self.sequences[slot];
            let tokens = sequence.read_from_disk.end + self.kv.key_lookahead();
            tiers.host.store.write(&self.kv.stretches(&sequence.request, tokens));
            self.enqueue(slot);
        }
    }

    /// Forgets a request's read, and says whether it had one. The disk's time stays spent.
    pub(super) fn cancel_read(&mut self, slot: Slot) -> bool {
        let Some(tiers) = &mut self.tiers else { return false };
        let place = tiers.reading.iter().position(|it| it.1 == slot);
        place.and_then(|place| tiers.reading.remove(place)).is_some()
    }

    pub(super) fn reads(&self) -> usize {
        self.tiers.as_ref().map_or(0, |tiers| tiers.reading.len())
    }

    /// When the next read is done.
    #[inline]
    pub(super) fn next_read(&self) -> Nanos {
        let first = self.tiers.as_ref().and_then(|tiers| tiers.reading.front());
        first.map_or(Nanos::NEVER, |it| it.0)
    }

    /// The requests whose tokens are in the prefix cache, or offloaded. One may come twice.
    pub fn cached_origins(&self) -> impl Iterator<Item = u64> {
        let levels = self.tiers.iter().flat_map(|tiers| tiers.levels());
        self.kv.origins().chain(levels.flat_map(|it| it.store.origins())).map(Request::origin_in)
    }

    fn reusable(&self, request: &Request) -> Stretches {
        self.kv.stretches(request, request.input_tokens - 1)
    }
}
