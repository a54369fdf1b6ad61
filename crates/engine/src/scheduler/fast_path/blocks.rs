//! The KV blocks of the requests on the fast path, which are taken for all of them at once.

use super::batch::Member;
use super::rooms::Rooms;
use crate::scheduler::{Scheduler, Sequence};

impl Scheduler<'_> {
    /// Whether memory and the budget are so ample that no running request could be preempted or
    /// left out, whatever else the step holds.
    #[inline]
    pub(super) fn cannot_preempt(&self) -> bool {
        let most = self.running.len() as u32 * self.shape.most_blocks + self.shape.prompt_blocks;
        self.budget_holds_decodes() && self.kv.has_room_to_grow(most)
    }

    /// Whether a radix cache has blank blocks for a step of every running request.
    #[inline]
    pub fn decodes_evict_nothing(&self) -> bool {
        self.kv.has_blanks_to_grow(self.running.len() as u32 * self.shape.most_blocks)
    }

    pub(super) fn next_decodes_fit(&self) -> bool {
        let decodes = &self.decodes[self.turn];
        let fit = |requests: u32| self.kv.has_room_to_grow(requests * self.shape.most_blocks);
        let ahead = decodes.steps + self.shape.extra_slots();
        let due = || decodes.members.iter().filter(|it| it.known + ahead >= it.due).count() as u32;
        fit(decodes.len()) || fit(decodes.rooms.as_ref().map_or_else(due, Rooms::due))
    }

    /// Takes and releases the blocks of a batch's next `steps`.
    #[inline]
    pub(super) fn allocate_decodes(&mut self, index: usize, steps: u32) {
        let last = self.decodes[index].steps + steps - 1;
        if self.kv.slides() {
            // The order in which windows release blocks is the order of their eviction.
            while self.decodes[index].next_due <= last {
                self.slide_decodes(index);
            }
            return;
        }
        let (decodes, size, mut entries) = (&mut self.decodes[index], self.config.kv.block_size, 0);
        if let Some(rooms) = &mut decodes.rooms {
            entries = rooms.advance(decodes.members.len() as u32, steps);
        } else if decodes.next_due <= last {
            let (ahead, mut least_room) = (self.shape.extra_slots() + last, u32::MAX);
            for it in &mut decodes.members {
                // Which of them are due is a toss-up, so the usual case has no branch.
                let short = (it.known + ahead + 1).saturating_sub(it.due);
                let new = if short <= size { short.min(1) } else { short.div_ceil(size) };
                (entries, it.due) = (entries + new, it.due + new * size);
                least_room = least_room.min(it.due - it.known);
            }
            decodes.next_due = least_room - self.shape.extra_slots();
        }
        self.kv.take_ahead(entries, decodes.len(), steps);
    }

    /// Takes and releases the blocks of the next step in which any change.
    fn slide_decodes(&mut self, index: usize) {
        let mut members = std::mem::take(&mut self.decodes[index].members);
        let (step, mut next_due) = (self.decodes[index].next_due, u32::MAX);
        for member in &mut members {
            let (known, extra) = (member.known + step, self.shape.extra_slots());
            if known + extra >= member.due {
                let (cached, done) = (self.cached(member, known), known - 1 + self.window_lead());
                let Sequence { blocks, request, .. } = &mut self.sequences[member.slot];
                self.kv.register(blocks, request, cached);
                self.kv.grow(blocks, request, done, known + extra);
                member.due = self.due(&self.sequences[member.slot]);
            }
            next_due = next_due.min(member.due - member.known - extra);
        }
        (self.decodes[index].members, self.decodes[index].next_due) = (members, next_due);
    }

    /// The slots that a request needs in the next step in which it takes or releases a block.
    #[inline]
    pub(super) fn due(&self, sequence: &Sequence) -> u32 {
        let (releases, takes) = self.kv.next_changes(&sequence.blocks);
        takes.min(releases.saturating_add(1 + self.shape.extra_slots() - self.window_lead()))
    }

    /// The tokens in flight that a window has already moved on by.
    #[inline]
    fn window_lead(&self) -> u32 {
        if self.config.behaviour.slides_late { 0 } else { self.shape.ahead() }
    }

    /// The tokens whose blocks count as cached when a member's next step is planned.
    #[inline]
    pub(super) fn cached(&self, member: &Member, known: u32) -> u32 {
        let has_drafts = self.shape.lag > 0 || self.config.behaviour.caches_accepted_drafts;
        (known - 1).saturating_sub(if has_drafts { 0 } else { member.accepted })
    }
}
