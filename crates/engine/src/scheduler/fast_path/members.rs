//! How a request joins the fast path, and how it catches up when it leaves.

use super::batch::Member;
use crate::scheduler::{Entry, Path, Scheduler, Sequence, Slot};

impl Scheduler<'_> {
    /// Has the requests that the next step could hold join in order, up to the first that is not
    /// steady, and says whether that was all of them. Unless `in_part`, all join or none.
    #[inline]
    pub(super) fn join(&mut self, in_part: bool) -> bool {
        if self.decoding == self.running.len() {
            return true;
        }
        let others = self.leading_decodes()..self.running.len();
        let is_ready = |it: &Sequence| it.path == Path::Planned && it.uncomputed() + it.drafts > 0;
        let blocks_the_rest = |&index: &usize| {
            let slot = self.running[index];
            is_ready(&self.sequences[slot]) && !self.is_steady(slot)
        };
        let end = others.clone().find(blocks_the_rest);
        let before = self.decodes[self.turn].members.len();
        for index in others.start..end.map_or(others.end, |end| if in_part { end } else { 0 }) {
            if is_ready(&self.sequences[self.running[index]]) {
                self.add_member(self.running[index]);
            }
        }
        if self.decodes[self.turn].members.len() > before {
            // Their entries in flight become part of the batch, which planned ones follow.
            for step in self.in_flight.iter_mut().filter(|step| step.decodes == self.turn) {
                let had_entries = !step.entries.is_empty();
                step.entries.retain_mut(|entry| {
                    let sequence =
                        self.sequences.get(entry.slot).filter(|it| it.request.id == entry.id);
                    let path = sequence.map_or(Path::Planned, |it| it.path);
                    entry.order = if path == Path::Finishing { entry.order } else { u64::MAX };
                    path != Path::Member
                });
                self.planned_steps -= usize::from(had_entries && step.entries.is_empty());
            }
            self.decodes[self.turn].count_from(before, &self.shape);
        }
        end.is_none()
    }

    /// Whether a request's last step, the one in flight and the next are those of a member.
    #[inline]
    fn is_steady(&self, slot: Slot) -> bool {
        let (it, ahead) = (&self.sequences[slot], self.shape.ahead());
        it.last_token == self.decodes[self.turn].last_output
            && (it.uncomputed(), it.pending, it.in_flight) == (1, ahead, ahead)
            && (it.drafts, it.padded, it.prefilled) == (self.shape.drafts(), false, 0)
            && it.known() < self.exit(it)
    }

    /// The length at which a request may finish in a step in flight, or has its drafts cut short.
    #[inline]
    fn exit(&self, sequence: &Sequence) -> u32 {
        let finishes = sequence.request.input_tokens + sequence.final_output - self.shape.lag;
        finishes.min(self.config.max_model_len.saturating_sub(self.shape.extra_slots()))
    }

    #[inline]
    fn add_member(&mut self, slot: Slot) {
        let (order, it) = (self.last_place(), &self.sequences[slot]);
        let speculation = self.config.speculation.as_ref();
        let member = Member {
            slot,
            id: it.request.id,
            adapter: it.request.adapter,
            order,
            known: it.known(),
            exit: self.exit(it),
            due: self.due(it),
            ease: speculation.map_or(0.0, |with| with.acceptance.ease(it.request.id)),
            verifications: it.verifications,
            // Not known here, and too few would count tokens as cached that are not.
            accepted: self.shape.drafts(),
        };
        let decodes = &mut self.decodes[self.turn];
        decodes.update_members();
        decodes.members.push(member);
        if let Some(rooms) = &mut decodes.rooms {
            let slots = member.slots(&self.shape);
            debug_assert!((slots..slots + self.config.kv.block_size).contains(&(member.due - 1)));
            *rooms.count_mut(slots) += 1;
        }
        self.decoding += 1;
        (self.sequences[slot].path, self.sequences[slot].drafts) = (Path::Member, 0);
    }

    /// Takes every request off the fast path, so that its counters and blocks are up to date.
    #[inline]
    pub fn leave_fast_path(&mut self) {
        if self.decoding > 0 {
            self.leave_all();
        }
    }

    #[inline(never)]
    fn leave_all(&mut self) {
        for index in 0..self.decodes.len() {
            self.decodes[index].update_members();
            let mut members = std::mem::take(&mut self.decodes[index].members);
            self.add_entries(index, &members);
            members.drain(..).for_each(|member| self.sync(index, &member));
            (self.decodes[index].members, self.decodes[index].accepted) = (members, 0);
            self.decodes[index].count_from(0, &self.shape);
        }
        // Those that remain are finishing.
        if std::mem::take(&mut self.decoding) > 0 {
            self.running.iter().for_each(|&slot| self.sequences[slot].path = Path::Planned);
        }
    }

    /// Takes the members that are at their exit off the batch whose step is completing. A planner
    /// that `skips_finishing` requests need not hear of those that are in their last step.
    #[inline(never)]
    pub(super) fn leave_at_exit(&mut self, skips_finishing: bool) {
        let (index, mut next) = (self.turn, 0);
        self.decodes[index].update_members();
        while let decodes = &mut self.decodes[index]
            && let Some(place) = decodes.members[next..].iter().position(|it| it.known >= it.exit)
        {
            next += place;
            let member = decodes.members.remove(next);
            decodes.accepted -= member.accepted;
            self.add_entries(index, &[member]);
            self.sync(index, &member);
            let it = &mut self.sequences[member.slot];
            let left = (it.request.input_tokens + it.final_output).saturating_sub(member.known);
            // Planning ahead gives one more step to a request that ends before its `max_tokens`.
            // It would come after the members, which matters if its window slides.
            let runs_on = left > 0 && it.final_output < it.request.max_tokens;
            if left > self.shape.lag || runs_on && self.kv.slides() {
                return self.leave_all();
            } else if skips_finishing && !runs_on {
                (it.path, self.decoding) = (Path::Finishing, self.decoding + 1);
            }
        }
        self.decodes[index].count_from(0, &self.shape);
    }

    /// Leaves a member as planning every step would have.
    #[inline(always)]
    fn sync(&mut self, index: usize, member: &Member) {
        let (decodes, shape) = (&self.decodes[index], self.shape);
        // Its oldest step has been counted as done.
        let is_early = decodes.in_flight > shape.lag;
        let known = member.known - if is_early { 1 + member.accepted } else { 0 };
        let cached = match is_early {
            true => known - self.kv.key_lookahead(),
            false => self.cached(member, known),
        };
        let it = &mut self.sequences[member.slot];
        it.path = Path::Planned;
        it.generated = known - it.request.input_tokens;
        it.in_flight = decodes.in_flight * shape.tokens;
        it.computed = known - 1 + it.in_flight;
        it.pending = shape.lag * it.in_flight;
        it.drafts = if is_early && shape.lag == 0 { 0 } else { shape.drafts() };
        it.verifications = member.verifications - u32::from(is_early && shape.tokens > 1);
        it.last_token = decodes.last_output;
        self.kv.register(&mut it.blocks, &it.request, cached);
        if let Some(rooms) = &mut self.decodes[index].rooms {
            let slots = member.slots(&shape);
            *rooms.count_mut(slots) -= 1;
            self.kv.assign(&mut it.blocks, slots);
        } else if !self.kv.slides() {
            self.kv.assign(&mut it.blocks, member.due - 1);
        }
        self.decoding -= 1;
    }

    /// Gives members that have left a batch their entries in its steps in flight.
    fn add_entries(&mut self, index: usize, members: &[Member]) {
        let (tokens, drafts) = (self.shape.tokens, self.shape.drafts());
        let planned = |it: &Member| Entry::new(it.slot, it.id, tokens, drafts);
        let entry = |it: &Member| Entry { samples: true, order: it.order, ..planned(it) };
        for step in self.in_flight.iter_mut().filter(|step| step.decodes == index) {
            let has_others = !step.entries.is_empty();
            step.entries.extend(members.iter().map(entry));
            if has_others {
                step.entries.sort_by_key(|it| it.order);
            } else {
                self.planned_steps += usize::from(!members.is_empty());
            }
        }
    }
}
