//! What studies need to know of a load before they choose what to run.

use servesim_base::{Nanos, Result};
use servesim_engine::Request;
use servesim_files::Dialect;

use super::Load;
use crate::LoadOptions;

/// A load in outline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadTraits {
    /// Whether first turns arrive over time, and not all at once.
    pub is_paced: bool,
    /// For how long they come.
    pub period: Nanos,
    /// How many prompts there are, before samples and later turns.
    pub openings: u64,
    /// How many with those.
    pub requests: u64,
    /// Whether any request waits for the one before it.
    pub has_conversations: bool,
    /// Whether any prompt starts as an earlier one does.
    pub shares_prefixes: bool,
    /// Whether over three quarters of the prompts' tokens are their own conversations' earlier
    /// turns. Only [`LoadTraits::of`] looks.
    pub is_mostly_history: bool,
}

/// The lengths of a load's typical request, in tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MeanLengths {
    /// Its prompt.
    pub input: u32,
    /// Its output.
    pub output: u32,
    /// What is behind an output token.
    pub context: u32,
}

impl LoadTraits {
    /// Checks a load, and reads its trace if it has one. The lengths are those of its requests up
    /// to the `longest`, unless they share prefixes, which makes the work depend on the caches.
    pub fn of(
        options: &LoadOptions,
        dialect: &Dialect,
        longest: u32,
    ) -> Result<(Self, Option<MeanLengths>)> {
        /// Enough drawn requests for their means to be those of any number.
        const SAMPLE: usize = 20_000;
        let load = Load::new(options, dialect, None)?;
        let traits = load.traits();
        if traits.shares_prefixes {
            let is_mostly_history = history_share(load.requests().take(SAMPLE)) > 0.75;
            return Ok((Self { is_mostly_history, ..traits }, None));
        }
        let sample = if load.trace.is_some() { usize::MAX } else { SAMPLE };
        let [mut count, mut inputs, mut outputs, mut contexts] = [0.0; 4];
        for request in load.requests().take(sample) {
            let [input, output] = [request.input_tokens, request.output_tokens].map(f64::from);
            count += 1.0;
            if request.input_tokens.saturating_add(request.max_tokens) <= longest {
                (inputs, outputs) = (inputs + input, outputs + output);
                contexts += output * (input + output / 2.0);
            }
        }
        let [input, output, context] =
            [inputs / count, outputs / count, contexts / outputs].map(|it| it as u32);
        Ok((traits, (input.min(output) > 0).then_some(MeanLengths { input, output, context })))
    }
}

/// The share of the prompts' tokens that first appeared earlier in their own conversations.
fn history_share(requests: impl Iterator<Item = Request>) -> f64 {
    let (mut history, mut all) = (0, 0);
    for Request { session, input_tokens, shared, .. } in requests {
        let common = shared.iter().take_while(|it| it.origin < session).last();
        history += u64::from(shared.last().map_or(0, |it| it.end) - common.map_or(0, |it| it.end));
        all += u64::from(input_tokens);
    }
    history as f64 / all as f64
}

impl Load {
    pub fn traits(&self) -> LoadTraits {
        LoadTraits {
            is_paced: self.is_paced(),
            period: self.period(),
            openings: self.openings(),
            requests: self.count,
            has_conversations: self.has_conversations,
            shares_prefixes: self.shares_prefixes(),
            is_mostly_history: false,
        }
    }
}
