//! Random draws keyed by seed, purpose and subject, so that no draw depends on the order of others.

/// What a stream of draws is for. The numbers are part of every seeded result: never change them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The gap before a request.
    Arrival = 1,
    /// A prompt's length.
    InputLength = 2,
    /// An output's length.
    OutputLength = 3,
    /// Which draft tokens are accepted.
    Acceptance = 4,
    /// Which replica gets a request.
    Routing = 5,
    /// A prompt's class.
    Class = 11,
    /// How many turns a conversation has.
    Turns = 12,
    /// The time before a later turn.
    Pause = 13,
    /// A prompt's LoRA adapter.
    Adapter = 14,
    /// Made-up words or vectors.
    Text = 15,
}

/// A SplitMix64 stream (Steele, Lea and Flood, 2014). Each request opens several, so starting one
/// must cost next to nothing, which rules out a block cipher.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Draws(u64);

impl Draws {
    /// The stream for one `subject`, such as a request's id.
    #[inline]
    pub fn new(seed: u64, purpose: Purpose, subject: u64) -> Self {
        Self::for_any(seed, purpose).of(subject)
    }

    /// What the streams of all subjects start from, for [`Draws::of`].
    #[inline]
    pub fn for_any(seed: u64, purpose: Purpose) -> Self {
        Self(0).of(seed).of(purpose as u64)
    }

    /// The stream for one `subject`.
    #[inline]
    pub fn of(&self, subject: u64) -> Self {
        Self(Self(self.0 ^ subject).next_u64())
    }

    #[inline]
    fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Uniform between 0 and 1, both excluded, so its logarithm is finite.
    #[inline]
    pub fn unit(&mut self) -> f64 {
        ((self.next_u64() >> 12) as i64 as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Uniform from `low` to `high`, both included.
    pub fn between(&mut self, low: u32, high: u32) -> u32 {
        let choices = u128::from(high - low) + 1;
        low + ((u128::from(self.next_u64()) * choices) >> 64) as u32
    }

    /// Standard normal, by the Box-Muller transform.
    pub fn normal(&mut self) -> f64 {
        let radius = libm::sqrt(-2.0 * libm::log(self.unit()));
        radius * libm::cos(std::f64::consts::TAU * self.unit())
    }
}
