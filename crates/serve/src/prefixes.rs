//! Naming a prompt's tokens after the requests that first had them, as the engine's caches want.
//!
//! Prompts and their replies form a radix tree, to which each request adds one edge. Edges that no
//! cache has any more are swept away, so the tree grows with the caches and not with the traffic.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use servesim_engine::SharedSpan;

use crate::job::{Choice, Sender};
use crate::tokenizer::{Reply, Tokenizer};

/// What an edge takes beside its tokens, in tokens.
const EDGE_SIZE: usize = 64;
/// A smaller tree is not worth sweeping.
const LEAST_SWEPT: usize = 1 << 18;

pub struct Prefixes<'a> {
    tokenizer: &'a Tokenizer,
    /// By request, so that a parent comes before its children.
    edges: BTreeMap<u64, Edge>,
    branches: FxHashMap<Branch, u64>,
    size: usize,
    size_after_sweep: usize,
}

struct Edge {
    branch: Branch,
    /// The rest of the prompt.
    tokens: Box<[u32]>,
    reply: Reply,
    adapter: Option<u16>,
    session: u64,
}

/// Where a request leaves the earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Branch {
    from: Parent,
    position: u32,
    next_token: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Parent {
    /// Only requests with one adapter and one salt share tokens.
    Root(Option<u16>, u64),
    Request(u64),
}

/// What a prompt has of earlier requests.
#[derive(Debug, Default)]
pub struct Shared {
    pub spans: Vec<SharedSpan>,
    /// The last of them whose whole reply it repeats.
    pub previous_turn: Option<u64>,
    /// The first turn of that conversation, or else the request itself.
    pub session: u64,
}

impl<'a> Prefixes<'a> {
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        let (edges, branches) = Default::default();
        Self { tokenizer, edges, branches, size: 0, size_after_sweep: 0 }
    }

    /// Adds a request whose `id` is above all earlier ones.
    pub fn insert(&mut self, id: u64, choice: &Choice, sender: Sender) -> Shared {
        let tokens = &choice.prompt.tokens[..];
        let mut shared = Shared { session: id, ..Shared::default() };
        let branch_at = |from, position: u32| {
            let first_of_reply = || self.tokenizer.piece(choice.reply, 0).2;
            let next_token = tokens.get(position as usize).copied().unwrap_or_else(first_of_reply);
            Branch { from, position, next_token }
        };
        let mut branch = branch_at(Parent::Root(sender.adapter, sender.salt), 0);
        while let Some(&origin) = self.branches.get(&branch)
            && (branch.position as usize) < tokens.len()
        {
            let (edge, rest) = (&self.edges[&origin], &tokens[branch.position as usize..]);
            let theirs = (0..).map_while(|offset| edge.token(offset, self.tokenizer));
            let agreed = theirs.zip(rest).take_while(|(theirs, ours)| theirs == *ours).count();
            if edge.reply.tokens > 0 && agreed == edge.tokens.len() + edge.reply.tokens as usize {
                (shared.previous_turn, shared.session) = (Some(origin), edge.session);
            }
            branch = branch_at(Parent::Request(origin), branch.position + agreed as u32);
            shared.spans.push(SharedSpan { origin, end: branch.position });
        }
        let tokens = tokens[branch.position as usize..].into();
        let edge = Edge {
            branch,
            tokens,
            reply: choice.reply,
            adapter: sender.adapter,
            session: shared.session,
        };
        if edge.token(0, self.tokenizer).is_some() {
            self.branches.entry(branch).or_insert(id);
        }
        self.size += edge.size();
        self.edges.insert(id, edge);
        shared
    }

    /// The request that first had a token of request `id`, and that token.
    pub fn token(&self, mut id: u64, position: u32) -> Option<(u64, u32)> {
        loop {
            let edge = self.edges.get(&id)?;
            match (position.checked_sub(edge.branch.position), edge.branch.from) {
                (Some(offset), _) => {
                    return Some((id, edge.token(offset as usize, self.tokenizer)?));
                }
                (None, Parent::Request(parent)) => id = parent,
                (None, Parent::Root(..)) => return None,
            }
        }
    }

    pub fn adapter(&self, id: u64) -> Option<u16> {
        self.edges.get(&id)?.adapter
    }

    /// Whether it has grown enough for a sweep to pay.
    pub fn needs_sweep(&self) -> bool {
        self.size > LEAST_SWEPT + self.size_after_sweep * 3 / 2
    }

    /// Forgets all but the requests `in_use` and their ancestors.
    pub fn sweep(&mut self, in_use: impl Iterator<Item = u64>) {
        let mut kept = FxHashSet::from_iter(in_use);
        for (id, edge) in self.edges.iter().rev() {
            if let (true, Parent::Request(parent)) = (kept.contains(id), edge.branch.from) {
                kept.insert(parent);
            }
        }
        self.edges.retain(|id, _| kept.contains(id));
        self.branches.retain(|_, id| kept.contains(id));
        self.size = self.edges.values().map(Edge::size).sum();
        self.size_after_sweep = self.size;
    }
}

impl Edge {
    #[inline]
    fn token(&self, offset: usize, tokenizer: &Tokenizer) -> Option<u32> {
        let Some(place) = offset.checked_sub(self.tokens.len()) else {
            return Some(self.tokens[offset]);
        };
        (place < self.reply.tokens as usize).then(|| tokenizer.piece(self.reply, place as u32).2)
    }

    fn size(&self) -> usize {
        self.tokens.len() + EDGE_SIZE
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::job::Prompt;

    fn choice(tokens: &[u32], reply: Reply) -> Choice {
        let prompt = Prompt { tokens: tokens.to_vec(), images: Vec::new() };
        Choice { prompt: prompt.into(), max_tokens: 9, reply }
    }

    #[test]
    fn a_later_turn_has_the_reply_of_its_own_sample() {
        let tokenizer = Tokenizer::estimating();
        let mut prefixes = Prefixes::new(&tokenizer);
        let replies = [0, 1].map(|first| Reply { first, tokens: 2, is_message: true });
        for (id, reply) in (0..).zip(replies) {
            prefixes.insert(id, &choice(&[5, 6], reply), Sender::default());
        }
        let said = [0, 1].map(|place| tokenizer.piece(replies[1], place).2);
        let turn = choice(&[5, 6, said[0], said[1], 7], replies[0]);
        let shared = prefixes.insert(2, &turn, Sender::default());
        let spans = [SharedSpan { origin: 0, end: 2 }, SharedSpan { origin: 1, end: 4 }];
        assert_eq!((&shared.spans[..], shared.previous_turn), (&spans[..], Some(1)));
        let salted = prefixes.insert(3, &turn, Sender { salt: 1, ..Sender::default() });
        assert_eq!(salted.spans, []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn kept_requests_share_exactly_their_common_tokens(prompts in vec((vec(0..2u32, 1..7), any::<bool>()), 1..14)) {
            let tokenizer = Tokenizer::estimating();
            let mut prefixes = Prefixes::new(&tokenizer);
            let mut kept = Vec::<(u64, &[u32])>::new();
            for (id, (tokens, stays)) in (0..).zip(&prompts) {
                let spans = prefixes.insert(id, &choice(tokens, Reply::default()), Sender::default()).spans;
                for at in 0..tokens.len() {
                    let origin = spans.iter().find(|it| it.end as usize > at).map_or(id, |it| it.origin);
                    prop_assert_eq!(prefixes.token(id, at as u32), Some((origin, tokens[at])));
                    for &(other, theirs) in kept.iter().filter(|it| it.1.len() > at) {
                        let is_same = prefixes.token(other, at as u32).unwrap().0 == origin;
                        prop_assert_eq!(is_same, theirs[..=at] == tokens[..=at]);
                    }
                }
                kept.extend(stays.then_some((id, &tokens[..])));
                prefixes.sweep(kept.iter().map(|it| it.0));
            }
            prefixes.sweep(std::iter::empty());
            prop_assert_eq!((prefixes.size, prefixes.branches.len()), (0, 0));
        }
    }
}
