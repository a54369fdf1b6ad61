//! The loads of a probe. Each leans on other constants of a profile.

use std::fmt;
use std::time::Duration;

use servesim_base::{Draws, Purpose};
use servesim_workload::Lengths;

use super::discovery::Discovered;

/// The clients, as far as the cap allows, and the mean lengths of prompts and outputs.
const LOADS: [(u32, u32, u32); 8] = [
    // The least step, and the delays around a request.
    (1, 128, 48),
    // A prompt that is launched layer by layer, then one that keeps the GPU busy.
    (1, 1536, 8),
    (1, 8192, 8),
    // Prompts that meet other requests' steps: short ones, then ones that take several.
    (4, 128, 48),
    (2, 16_384, 48),
    (16, 512, 96),
    // What each request adds to a step, above all on the host.
    (u32::MAX, 64, 128),
    // Attention over long contexts.
    (32, 4096, 128),
];
/// Lengths reach this share of their mean either way, so that requests do not stay in step.
const SPREAD: f64 = 0.5;
/// No load should fill more of the KV cache, as preemptions would hide the step times.
const MOST_KV_USE: f64 = 0.8;
/// For a server that does not tell its own.
const USUAL_CONTEXT: u32 = 8192;
const LEAST_TOKENS: u32 = 8;
/// No server refuses this for its length.
const SHORT_PROMPT: u32 = 256;

/// Clients that each send a request as soon as their last is answered.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub clients: u32,
    /// Mean lengths.
    input: u32,
    output: u32,
}

/// How quick the server was when it warmed up.
#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub per_prompt_token: Duration,
    pub per_output_token: Duration,
}

impl Load {
    pub fn all(most_clients: u32, server: &Discovered) -> Vec<Self> {
        let context = server.options.deployment.scheduler.max_model_len.unwrap_or(USUAL_CONTEXT);
        // The longest draws leave a little room for a chat template.
        let room = (f64::from(context) * 0.9 / (1.0 + SPREAD)) as u32;
        let fitted = |(clients, input, output): (u32, u32, u32)| {
            let output = output.min(room / 2).max(1);
            let input = input.min(room.saturating_sub(output)).max(1);
            let fitting = server
                .kv_cache_tokens
                .map(|it| it as f64 * MOST_KV_USE / f64::from(input + output));
            let clients = f64::from(clients.min(most_clients)).min(fitting.unwrap_or(f64::MAX));
            Self { clients: (clients as u32).max(1), input, output }
        };
        LOADS.map(fitted).into()
    }

    /// The same, short enough for a few rounds in its `share` of the time.
    pub fn within(self, share: Duration, pace: Pace) -> Self {
        let cut = |tokens: u32, each: Duration| {
            let affordable = (share / 4).div_duration_f64(each) as u32;
            tokens.min(affordable.max(LEAST_TOKENS))
        };
        // A batch's step takes about twice as long as a lone request's.
        let output = cut(self.output, pace.per_output_token * self.clients.min(2));
        Self { input: cut(self.input, pace.per_prompt_token * self.clients), output, ..self }
    }

    pub fn with_clients(self, clients: u32) -> Self {
        Self { clients, ..self }
    }

    /// The same with prompts of half the length, unless they are short already.
    pub fn with_shorter_prompts(self) -> Option<Self> {
        (self.input > SHORT_PROMPT).then_some(Self { input: self.input / 2, ..self })
    }

    /// Those of prompts, then of outputs.
    pub fn lengths(self) -> [Lengths; 2] {
        [self.input, self.output]
            .map(|it| Lengths::with_range_ratio(it, SPREAD).expect("a mean is at least 1"))
    }

    /// The lengths of a request: the very ones that a simulation of this load draws.
    pub fn draw(self, id: u32) -> [u32; 2] {
        let [input, output] = self.lengths();
        let draws = |purpose| Draws::new(0, purpose, id.into());
        [input.draw(draws(Purpose::InputLength)), output.draw(draws(Purpose::OutputLength))]
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [input, output] = self.lengths();
        write!(f, "{} at a time, {input} tokens in and {output} out", self.clients)
    }
}
