//! The GPU's adapter slots: who holds them, and what must be loaded into them.

use rustc_hash::FxHashMap;

use super::cache::AdapterCache;
use crate::{Batch, Lora};

/// An adapter, or `None` for the base model.
pub type Adapter = Option<u16>;

#[derive(Debug, Clone, Copy, Default)]
struct Loads {
    copies: u16,
    reads: u16,
}

#[derive(Debug)]
struct Held {
    requests: u32,
    /// What the first of them to run has yet to wait for.
    owed: Loads,
}

#[derive(Debug)]
pub struct AdapterSlots {
    slots: usize,
    base_takes_slot: bool,
    held: FxHashMap<Adapter, Held>,
    gpu: AdapterCache,
    cpu: AdapterCache,
    /// Those of the step being planned.
    loads: Loads,
}

impl AdapterSlots {
    pub fn new(lora: Lora, base_takes_slot: bool) -> Self {
        let slots = lora.max_loras.max(1) as usize;
        Self {
            slots,
            base_takes_slot,
            held: FxHashMap::default(),
            gpu: AdapterCache::new(slots),
            cpu: AdapterCache::new(slots.max(lora.max_cpu_loras as usize)),
            loads: Loads::default(),
        }
    }

    pub fn are_full(&self) -> bool {
        self.held.len() >= self.slots
    }

    /// Whether a request for `adapter` could start.
    pub fn admit(&self, adapter: Adapter) -> bool {
        !self.are_full() || !self.needs_one(adapter) || self.held.contains_key(&adapter)
    }

    /// Keeps a slot for one more request, which [`AdapterSlots::admit`] has allowed.
    pub fn hold(&mut self, adapter: Adapter) {
        if let Some(held) = self.held.get_mut(&adapter) {
            held.requests += 1;
        } else if self.needs_one(adapter) {
            debug_assert!(!self.are_full(), "only a request with a slot starts");
            let fetch =
                |it| Loads { copies: self.gpu.hold(it).into(), reads: self.cpu.hold(it).into() };
            let owed = adapter.map(fetch).unwrap_or_default();
            self.held.insert(adapter, Held { requests: 1, owed });
        }
    }

    /// A request that holds a slot starts to run, so its adapter is loaded if it is not yet.
    pub fn load(&mut self, adapter: Adapter) {
        let Some(held) = self.held.get_mut(&adapter) else { return };
        let Loads { copies, reads } = std::mem::take(&mut held.owed);
        self.loads.copies = self.loads.copies.saturating_add(copies);
        self.loads.reads = self.loads.reads.saturating_add(reads);
    }

    pub fn release(&mut self, adapter: Adapter) {
        let Some(held) = self.held.get_mut(&adapter) else { return };
        held.requests -= 1;
        if held.requests == 0 {
            self.held.remove(&adapter);
            if let Some(adapter) = adapter {
                self.gpu.release(adapter);
                self.cpu.release(adapter);
            }
        }
    }

    /// Moves the loads so far to the step that is launched.
    pub fn charge(&mut self, batch: &mut Batch) {
        let Loads { copies, reads } = std::mem::take(&mut self.loads);
        (batch.adapter_loads, batch.adapter_reads) = (copies, reads);
    }

    fn needs_one(&self, adapter: Adapter) -> bool {
        adapter.is_some() || self.base_takes_slot
    }
}
