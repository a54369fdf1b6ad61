//! A fixed length, or a distribution to draw lengths from.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use servesim_base::{Draws, Error, Result};
use servesim_engine::MAX_TOKENS;
use servesim_files::{Decimal, excerpt};

use crate::spread::{self, Spread};

/// Counts: `1024`, a uniform range with both ends such as `819..1024`, or `lognormal:800:0.9`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Lengths(Spread);

impl Lengths {
    /// From `min` to `max`, both included.
    pub fn new(min: u32, max: u32) -> Result<Self> {
        Spread::uniform(checked_tokens(min)?.into(), checked_tokens(max)?.into()).map(Self)
    }

    /// Always `tokens`.
    pub fn fixed(tokens: u32) -> Result<Self> {
        Self::new(tokens, tokens)
    }

    /// The range that `vllm bench serve --random-range-ratio` makes around `tokens`.
    pub fn with_range_ratio(tokens: u32, ratio: f64) -> Result<Self> {
        if !(0.0..1.0).contains(&ratio) {
            let error = Error::new(format!("a range ratio of {ratio} is out of range"));
            return Err(error.fix("use at least 0 and less than 1"));
        }
        let tokens = f64::from(checked_tokens(tokens)?);
        let (min, max) = ((tokens * (1.0 - ratio)).floor(), (tokens * (1.0 + ratio)).ceil());
        Self::new((min as u32).max(1), max as u32)
    }

    /// The shortest length.
    pub fn min(self) -> u32 {
        (self.0.bounds().0 as u32).max(1)
    }

    /// The longest length.
    pub fn max(self) -> u32 {
        self.0.bounds().1 as u32
    }

    /// The expected length.
    pub fn mean(self) -> f64 {
        self.0.mean()
    }

    /// One length.
    pub fn draw(self, mut draws: Draws) -> u32 {
        match self.0 {
            Spread::Uniform { min, max } => draws.between(min as u32, max as u32),
            lognormal => (lognormal.draw(draws).round() as u32).max(1),
        }
    }
}

/// Refuses a length that no request can have.
pub(crate) fn checked_tokens(tokens: u32) -> Result<u32> {
    if (1..=MAX_TOKENS).contains(&tokens) {
        return Ok(tokens);
    }
    let error = Error::new(format!("a length of {tokens} tokens is out of range"));
    Err(error.fix(format!("use 1 to {MAX_TOKENS}")))
}

impl FromStr for Lengths {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let whole = |end: &str| {
            // In `1...5`, the stray dot is a slip and not a decimal point.
            let end = Some(end.trim()).filter(|end| !end.starts_with('.'));
            let tokens = end.and_then(Decimal::parse).and_then(Decimal::whole).ok_or_else(|| {
                Error::new(format!("`{}` is not a length", excerpt(text)))
                    .fix("write a number such as 1024, a range such as 819..1024, or lognormal:800:0.9")
            })?;
            checked_tokens(tokens).map(f64::from)
        };
        Spread::parse(text, MAX_TOKENS.into(), whole).map(Self)
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Lengths {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        spread::deserialize(input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_ratio_widens_outwards_to_whole_tokens() {
        let around = |tokens, ratio| Lengths::with_range_ratio(tokens, ratio).unwrap().to_string();
        // 1024 * 0.8 = 819.2 and 1024 * 1.2 = 1228.8.
        assert_eq!(around(1024, 0.2), "819..1229");
        assert_eq!(around(1024, 0.0), "1024");
        assert_eq!(around(1, 0.5), "1..2");
        assert!(Lengths::with_range_ratio(1024, 1.0).is_err());
    }

    #[test]
    fn numbers_and_ranges_survive_a_round_trip() {
        let lengths: Vec<Lengths> = serde_json::from_str(r#"[7, 7.0, "7", "2 .. 5"]"#).unwrap();
        assert_eq!(serde_json::to_string(&lengths).unwrap(), r#"[7,7,7,"2..5"]"#);
        assert_eq!((lengths[3].min(), lengths[3].mean(), lengths[3].max()), (2, 3.5, 5));
    }

    #[test]
    fn impossible_lengths_are_refused() {
        for text in ["0", "-1", "1.5", "9..3", "1..", "1...5e1", "1-5", "100000001", "", "many"] {
            assert!(text.parse::<Lengths>().is_err(), "{text}");
        }
        for rest in ["800", "0:1", "800:0", "800:nan", "800:9", "800:1:700", "800:1:900:1"] {
            assert!(format!("lognormal:{rest}").parse::<Lengths>().is_err(), "{rest}");
        }
    }
}
