//! Requests that decode together step after step, kept as a few sums so that a step need not touch
//! them. Everything here is as of their next step: the oldest in flight counts as done.

use servesim_base::Nanos;

use super::rooms::Rooms;
use crate::scheduler::Slot;
use crate::scheduler::lora::AdapterSet;
use crate::{Batch, KvSpec, SchedulerConfig, Speculation};

/// What a step is to each request that decodes.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// Its token and its drafts.
    pub tokens: u32,
    /// Its steps that are still in flight when the next is planned.
    pub lag: u32,
    /// The slots that its drafter needs beyond those tokens.
    pub lookahead: u32,
    /// The most blocks that it takes in each group.
    pub most_blocks: u32,
    /// The most that the prompts beside it take in each.
    pub prompt_blocks: u32,
    pub attention: Option<KvSpec>,
    pub has_adapters: bool,
}

impl Shape {
    pub fn of(config: &SchedulerConfig) -> Self {
        let (tokens, lookahead) = (1 + config.drafts(), config.lookahead());
        Self {
            tokens,
            lag: config.async_scheduling.into(),
            lookahead,
            most_blocks: (tokens + lookahead).div_ceil(config.kv.block_size),
            prompt_blocks: config.max_num_batched_tokens / config.kv.block_size + 1,
            attention: config.local_attention(),
            has_adapters: config.lora.is_some(),
        }
    }

    #[inline]
    pub fn drafts(&self) -> u32 {
        self.tokens - 1
    }

    /// The tokens in flight when a step is planned.
    #[inline]
    pub fn ahead(&self) -> u32 {
        self.lag * self.tokens
    }

    /// How many more slots a step needs than a request has `known` tokens.
    #[inline]
    pub fn extra_slots(&self) -> u32 {
        self.ahead() + self.drafts() + self.lookahead
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub slot: Slot,
    pub id: u64,
    pub adapter: Option<u16>,
    /// Members are in this order, which is that of the running list.
    pub order: u64,
    /// Its tokens of prompt and output, less [`DecodeBatch::steps`].
    pub known: u32,
    /// With this many it can take no further step here.
    pub exit: u32,
    /// Its blocks change in the step that needs this many slots. With [`DecodeBatch::rooms`], it
    /// is not kept up.
    pub due: u32,
    /// See [`crate::Acceptance::ease`].
    pub ease: f64,
    pub verifications: u32,
    /// The drafts accepted at the latest of those.
    pub accepted: u32,
}

impl Member {
    /// The slots that it fills, with its steps in flight, once its tokens are up to date.
    #[inline]
    pub fn slots(&self, shape: &Shape) -> u32 {
        self.known - 1 + shape.ahead()
    }
}

#[derive(Debug, Default)]
pub struct DecodeBatch {
    pub members: Vec<Member>,
    /// Their next step.
    pub next: Batch,
    pub adapters: AdapterSet,
    /// If all grow by a token a step and release no blocks, when they need new ones.
    pub rooms: Option<Rooms>,
    /// Those whose limited attention still grows.
    pub growing: u32,
    /// The steps in flight that hold it. Each has all its members.
    pub in_flight: u32,
    /// When the latest of its steps ended.
    pub last_output: Nanos,
    /// The drafts that are accepted in the oldest step in flight.
    pub accepted: u32,
    /// Steps that have yet to be added to the members.
    pub steps: u32,
    /// The values of `steps` at which a member exits, one's blocks change, and `next` stops
    /// growing in a straight line.
    next_exit: u32,
    pub next_due: u32,
    next_count: u32,
}

impl DecodeBatch {
    pub fn new(config: &SchedulerConfig) -> Self {
        Self { rooms: Rooms::new(config), ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.members.len() as u32
    }

    /// Whether any member can take no further step.
    #[inline]
    pub fn has_exit(&self) -> bool {
        self.steps >= self.next_exit && self.len() > 0
    }

    /// The steps that [`DecodeBatch::advance`] can take at once.
    #[inline]
    pub fn horizon(&self) -> u32 {
        self.next_exit.min(self.next_count) - self.steps
    }

    /// Moves on by `steps`, which under speculation is one.
    #[inline(always)]
    pub fn advance(&mut self, steps: u32, shape: &Shape, speculation: Option<&Speculation>) {
        if let Some(speculation) = speculation {
            return self.verify(shape, speculation);
        }
        self.steps += steps;
        self.next.decode.advance(steps, self.growing);
        if self.steps >= self.next_count {
            self.update_members();
            self.count_from(0, shape);
        }
    }

    /// Which drafts are accepted is a keyed draw, and so is known before their step ends.
    #[inline(never)]
    fn verify(&mut self, shape: &Shape, Speculation { acceptance, drafts, .. }: &Speculation) {
        let mut accepted = 0;
        for it in &mut self.members {
            it.accepted = acceptance.accepted(it.id, it.ease, it.verifications).min(*drafts);
            (it.known, it.verifications) = (it.known + 1 + it.accepted, it.verifications + 1);
            accepted += it.accepted;
        }
        self.accepted = accepted;
        self.count_from(0, shape);
    }

    /// Adds the steps so far to each member.
    pub fn update_members(&mut self) {
        let steps = std::mem::take(&mut self.steps);
        if steps > 0 {
            self.members.iter_mut().for_each(|it| it.known += steps);
            for step in [&mut self.next_exit, &mut self.next_due, &mut self.next_count] {
                *step = step.saturating_sub(steps);
            }
        }
    }

    /// Adds the members from `first` on to the sums of those before. All must be up to date.
    pub fn count_from(&mut self, first: usize, shape: &Shape) {
        if first == 0 {
            (self.next, self.growing) = Default::default();
            self.adapters.clear();
            (self.next_exit, self.next_due, self.next_count) = (u32::MAX, u32::MAX, u32::MAX);
        }
        let (requests, new @ [_, ..]) = (self.len(), &self.members[first..]) else { return };
        let (mut sum, mut longest, mut exit, mut due) = (0, 0, i32::MAX, i32::MAX);
        for it in new {
            (sum, longest) = (sum + u64::from(it.known), longest.max(it.known));
            exit = exit.min(it.exit as i32 - it.known as i32);
            due = due.min(it.due as i32 - it.known as i32);
        }
        self.next_exit = self.next_exit.min(exit.max(0) as u32);
        self.next_due = self.next_due.min((due.max(0) as u32).saturating_sub(shape.extra_slots()));

        let (next, ahead, tokens) = (&mut self.next, shape.ahead(), shape.tokens);
        (next.sampling, next.drafts) = (requests, requests * shape.drafts());
        if shape.has_adapters {
            next.adapters = self.adapters.add(new.iter().map(|it| it.adapter));
        }
        let decode = &mut next.decode;
        (decode.sequences, decode.tokens) = (requests, requests * tokens);
        decode.longest_context = decode.longest_context.max(longest - 1 + ahead + tokens);
        let count = new.len() as u64;
        decode.full.add_alike(count, sum - count + count * u64::from(ahead), tokens);
        if let Some(spec) = shape.attention {
            for computed in new.iter().map(|it| it.known - 1 + ahead) {
                decode.local.add(computed, tokens, spec);
                let growth = spec.grows_for(computed);
                self.growing += u32::from(growth.is_some());
                self.next_count = self.next_count.min(growth.unwrap_or(u32::MAX));
            }
        }
        if tokens > 1 {
            self.next_count = 1;
        }
    }
}
