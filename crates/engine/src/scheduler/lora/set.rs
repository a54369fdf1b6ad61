//! The distinct adapters of a step.

#[derive(Debug, Default)]
pub struct AdapterSet {
    /// One for each adapter, up to the highest so far.
    bits: Vec<u64>,
    len: u32,
}

impl AdapterSet {
    /// Adds the adapters of some requests, and returns how many it then has.
    #[inline(never)]
    pub fn add(&mut self, adapters: impl Iterator<Item = Option<u16>>) -> u16 {
        for adapter in adapters.flatten() {
            let (word, bit) = (usize::from(adapter / 64), 1 << (adapter % 64));
            if word >= self.bits.len() {
                self.bits.resize(word + 1, 0);
            }
            self.len += u32::from(self.bits[word] & bit == 0);
            self.bits[word] |= bit;
        }
        self.len.try_into().unwrap_or(u16::MAX)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bits.clear();
        self.len = 0;
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.bits.clone_from(&other.bits);
        self.len = other.len;
    }
}
