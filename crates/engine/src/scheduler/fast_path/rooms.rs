//! When requests that grow by a token a step need new blocks, without looking at each of them.

use crate::SchedulerConfig;

/// With larger blocks, so few requests are due in a step that counting them does not pay.
const LARGEST_BLOCK: u32 = 256;

/// The requests by the room that is left in their last block.
#[derive(Debug)]
pub struct Rooms {
    /// A ring, which starts with those that have no room.
    counts: Box<[u32]>,
    start: u32,
}

impl Rooms {
    /// There are none where drafts make requests grow unevenly, or windows release blocks.
    pub fn new(config: &SchedulerConfig) -> Option<Self> {
        let (size, is_even) = (config.kv.block_size, config.speculation.is_none());
        let applies = is_even && !config.kv.slides() && size <= LARGEST_BLOCK;
        applies.then(|| Self { counts: vec![0; size as usize].into(), start: 0 })
    }

    /// The count of the requests that have as much room as one that fills `slots`.
    #[inline]
    pub fn count_mut(&mut self, slots: u32) -> &mut u32 {
        let size = self.counts.len() as u32;
        let place = self.start + size - slots % size;
        &mut self.counts[(if place >= size { place - size } else { place }) as usize]
    }

    /// The blocks that the next step takes.
    #[inline]
    pub fn due(&self) -> u32 {
        self.counts[self.start as usize]
    }

    /// Moves all `requests` on by `steps`, and returns the blocks that they take.
    #[inline]
    pub fn advance(&mut self, requests: u32, steps: u32) -> u32 {
        let size = self.counts.len() as u32;
        let (turns, rest) = if steps < size { (0, steps) } else { (steps / size, steps % size) };
        let (start, end) = (self.start, self.start + rest);
        let sum = |from: u32, to: u32| self.counts[from as usize..to as usize].iter().sum::<u32>();
        let blocks = if end < size { sum(start, end) } else { requests - sum(end - size, start) };
        self.start = if end < size { end } else { end - size };
        turns * requests + blocks
    }
}
