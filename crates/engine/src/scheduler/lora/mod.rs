//! Multi-LoRA: a request runs only while its adapter has one of the GPU's slots.
//!
//! The engines pass over the others again in every step. Here they are parked outside the queue, so
//! that steps can be skipped while they wait. Whenever some of them could run, the first
//! of those is back in the queue, and so requests start in the same order.

mod cache;
mod set;
mod slots;

use std::collections::{BTreeMap, BinaryHeap};

pub use self::set::AdapterSet;
use self::slots::{Adapter, AdapterSlots};
use super::{Queued, Scheduler, Slot};
use crate::{Batch, SchedulerConfig};

#[derive(Debug)]
pub struct Adapters {
    slots: AdapterSlots,
    /// No queue here is empty.
    parked: BTreeMap<Adapter, BinaryHeap<Queued>>,
    /// The requests in all of them.
    parked_count: usize,
    /// Kept for its allocation.
    in_step: AdapterSet,
}

impl Adapters {
    pub fn new(config: &SchedulerConfig) -> Option<Box<Self>> {
        let slots = AdapterSlots::new(config.lora?, config.behaviour.base_takes_slot);
        let (parked, parked_count, in_step) = Default::default();
        Some(Box::new(Self { slots, parked, parked_count, in_step }))
    }

    /// While a slot is free, moves the first of all parked requests to `queue`.
    fn unpark_for_free_slot(&mut self, queue: &mut BinaryHeap<Queued>) {
        if !self.slots.are_full()
            && let Some((&adapter, _)) = self.parked.iter().max_by_key(|it| it.1.peek())
        {
            self.unpark_first(adapter, queue);
        }
    }

    /// Moves the first parked request of `adapter` to `queue`.
    fn unpark_first(&mut self, adapter: Adapter, queue: &mut BinaryHeap<Queued>) {
        let Some(parked) = self.parked.get_mut(&adapter) else { return };
        queue.extend(parked.pop());
        self.parked_count -= 1;
        if parked.is_empty() {
            self.parked.remove(&adapter);
        }
    }
}

impl Scheduler<'_> {
    /// Whether the request in `slot` could start, as far as its adapter goes.
    #[inline]
    pub fn has_adapter_slot(&self, slot: Slot) -> bool {
        self.adapters.as_ref().is_none_or(|it| it.slots.admit(self.sequences[slot].request.adapter))
    }

    /// The first waiting request that could. It becomes the head of the queue.
    #[inline]
    pub fn head_with_adapter_slot(&mut self) -> Option<Slot> {
        loop {
            let slot = self.head()?;
            if self.has_adapter_slot(slot) {
                return Some(slot);
            }
            self.park_head(slot);
        }
    }

    /// How many requests wait outside the queue.
    #[inline]
    pub fn parked_count(&self) -> usize {
        self.adapters.as_ref().map_or(0, |it| it.parked_count)
    }

    /// Those requests, in no order.
    pub fn parked(&self) -> impl Iterator<Item = &Queued> {
        self.adapters.iter().flat_map(|it| it.parked.values().flatten())
    }

    pub fn unpark_all(&mut self) {
        if let Some(adapters) = &mut self.adapters {
            self.waiting.extend(std::mem::take(&mut adapters.parked).into_values().flatten());
            adapters.parked_count = 0;
        }
    }

    /// The request in `slot` has left the queue, so the next that could run stands in for it.
    #[inline]
    pub(super) fn unpark_next(&mut self, slot: Slot) {
        if let Some(adapters) = &mut self.adapters {
            adapters.unpark_first(self.sequences[slot].request.adapter, &mut self.waiting);
            adapters.unpark_for_free_slot(&mut self.waiting);
        }
    }

    /// Forgets a request if it is parked.
    pub(super) fn cancel_parked(&mut self, slot: Slot) {
        let (Some(adapters), sequence) = (&mut self.adapters, &self.sequences[slot]) else {
            return;
        };
        let Some(parked) = adapters.parked.get_mut(&sequence.request.adapter) else { return };
        let before = parked.len();
        parked.retain(|it| it.0.2 != slot);
        adapters.parked_count -= before - parked.len();
        if parked.is_empty() {
            adapters.parked.remove(&sequence.request.adapter);
        }
    }

    #[inline]
    pub(super) fn hold_adapter(&mut self, slot: Slot) {
        if let Some(adapters) = &mut self.adapters {
            adapters.slots.hold(self.sequences[slot].request.adapter);
        }
    }

    #[inline]
    pub(super) fn load_adapter(&mut self, slot: Slot) {
        if let Some(adapters) = &mut self.adapters {
            adapters.slots.load(self.sequences[slot].request.adapter);
        }
    }

    #[inline]
    pub(super) fn release_adapter(&mut self, slot: Slot) {
        let Some(adapters) = &mut self.adapters else { return };
        let were_full = adapters.slots.are_full();
        adapters.slots.release(self.sequences[slot].request.adapter);
        if were_full {
            adapters.unpark_for_free_slot(&mut self.waiting);
        }
    }

    /// Enters the adapters of the step that is launched in its `batch`.
    #[inline]
    pub(super) fn launch_adapters(&mut self, batch: &mut Batch) {
        let Some(adapters) = &mut self.adapters else { return };
        adapters.slots.charge(batch);
        adapters.in_step.copy_from(&self.decodes[self.turn].adapters);
        let planned = self.plan.iter().map(|it| self.sequences[it.slot].request.adapter);
        batch.adapters = adapters.in_step.add(planned);
    }

    #[cold]
    fn park_head(&mut self, slot: Slot) {
        let (adapter, head) = (self.sequences[slot].request.adapter, self.waiting.pop());
        if let Some(adapters) = &mut self.adapters {
            adapters.parked.entry(adapter).or_default().extend(head);
            adapters.parked_count += 1;
        }
    }
}
