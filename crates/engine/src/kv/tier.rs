//! A store of KV outside the GPU, which drops the least recently used block first.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::list::{Links, List, Node};

/// A prompt as stretches of block positions, in order, each with the request that first had it.
pub type Stretches = SmallVec<[(u64, Range<u32>); 4]>;

/// A stretch is always used from its start, so its later blocks are never the more recent ones.
#[derive(Debug)]
struct Held {
    start: u32,
    /// The end of each part that was used at one time, and its node; the nearest end last.
    parts: SmallVec<[(u32, Node); 1]>,
}

impl Held {
    fn end(&self) -> u32 {
        self.parts.first().map_or(self.start, |&(end, _)| end)
    }
}

#[derive(Debug, Default)]
pub struct Store {
    capacity: u64,
    used: u64,
    by_origin: FxHashMap<u64, Held>,
    by_age: ByAge,
}

/// The origin of every part, from the least recently used.
#[derive(Debug, Default)]
struct ByAge {
    list: List,
    links: Links,
    origins: Vec<u64>,
    unused: Vec<Node>,
}

impl ByAge {
    fn push(&mut self, origin: u64) -> Node {
        let node = self.unused.pop().unwrap_or(self.origins.len() as Node);
        self.origins.resize(self.origins.len().max(node as usize + 1), 0);
        self.origins[node as usize] = origin;
        self.links.push_back(&mut self.list, node);
        node
    }

    fn remove(&mut self, node: Node) {
        self.links.remove(&mut self.list, node);
        self.unused.push(node);
    }

    fn oldest(&self) -> Option<u64> {
        self.list.front().map(|node| self.origins[node as usize])
    }
}

impl Store {
    /// With room for `capacity` block positions.
    pub fn new(capacity: u64) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// The origins of all that it holds, as cache keys.
    pub fn origins(&self) -> impl Iterator<Item = u64> {
        self.by_origin.keys().copied()
    }

    /// How many leading blocks of a prompt it holds.
    pub fn reach(&self, prompt: &Stretches) -> u32 {
        let mut reach = 0;
        for (origin, blocks) in prompt {
            let Some(held) = self.by_origin.get(origin).filter(|it| it.start <= reach) else {
                break;
            };
            reach = held.end().clamp(reach, blocks.end);
            if reach < blocks.end {
                break;
            }
        }
        reach
    }

    /// Enters a prompt, so that its end is dropped before its start.
    pub fn write(&mut self, prompt: &Stretches) {
        for (origin, blocks) in prompt.iter().rev() {
            let fresh = || Held { start: blocks.start, parts: SmallVec::new() };
            let held = self.by_origin.entry(*origin).or_insert_with(fresh);
            if !(held.start..=held.end()).contains(&blocks.start) {
                continue;
            }
            self.used += u64::from(blocks.end.saturating_sub(held.end()));
            while let Some(&(_, node)) = held.parts.last().filter(|it| it.0 <= blocks.end) {
                held.parts.pop();
                self.by_age.remove(node);
            }
            held.parts.push((blocks.end, self.by_age.push(*origin)));
        }
        while self.used > self.capacity {
            self.trim_oldest();
        }
        debug_assert_eq!(
            self.by_origin.values().map(|it| u64::from(it.end() - it.start)).sum::<u64>(),
            self.used,
            "blocks are conserved"
        );
    }

    fn trim_oldest(&mut self) {
        let origin = self.by_age.oldest().expect("every block is in a part");
        let held = self.by_origin.get_mut(&origin).expect("every part is in a stretch");
        let floor = held.parts.get(1).map_or(held.start, |&(end, _)| end);
        let dropped = (self.used - self.capacity).min((held.end() - floor).into());
        self.used -= dropped;
        held.parts[0].0 -= dropped as u32;
        if held.end() == floor {
            self.by_age.remove(held.parts.remove(0).1);
            if held.parts.is_empty() {
                self.by_origin.remove(&origin);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;

    #[test]
    fn a_popular_start_does_not_keep_the_rest_of_its_first_prompt() {
        let mut store = Store::new(10);
        let first = smallvec![(0, 0..8)];
        let [second, third] = [1, 2].map(|id| smallvec![(0, 0..2), (id, 2..7)]);
        store.write(&first);
        store.write(&second);
        assert_eq!([&first, &second].map(|it| store.reach(it)), [5, 7]);
        store.write(&third);
        assert_eq!([&first, &second, &third].map(|it| store.reach(it)), [2, 5, 7]);
    }
}
