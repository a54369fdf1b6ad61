//! A store of KV outside the GPU, which drops the least recently used block first.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A prompt as stretches of block positions, in order, each with the request that first had it.
pub type Stretches = SmallVec<[(u64, Range<u32>); 4]>;

/// A stretch is always used from its start, so its later blocks are never the more recent ones.
#[derive(Debug)]
struct Held {
    start: u32,
    /// The end of each part that was used at one time, and that time; the nearest end last.
    parts: SmallVec<[(u32, u64); 1]>,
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
    clock: u64,
    by_origin: FxHashMap<u64, Held>,
    /// The origin of every part, by its last use.
    by_age: BTreeMap<u64, u64>,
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
            while let Some(&(_, time)) = held.parts.last().filter(|it| it.0 <= blocks.end) {
                held.parts.pop();
                self.by_age.remove(&time);
            }
            self.clock += 1;
            held.parts.push((blocks.end, self.clock));
            self.by_age.insert(self.clock, *origin);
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
        let oldest = self.by_age.first_entry().expect("every block is in a part");
        let held = self.by_origin.get_mut(oldest.get()).expect("every part is in a stretch");
        let floor = held.parts.get(1).map_or(held.start, |&(end, _)| end);
        let dropped = (self.used - self.capacity).min((held.end() - floor).into());
        self.used -= dropped;
        held.parts[0].0 -= dropped as u32;
        if held.end() == floor {
            held.parts.remove(0);
            let origin = oldest.remove();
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
