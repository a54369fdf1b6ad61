//! What a load measured, and where the server did not do as it was asked.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use servesim_base::{Warning, WarningKind, stats};

use super::client::Streamed;
use super::load::Load;

/// Counts that differ by less than this share are as asked.
const CLOSE: f64 = 0.01;

pub struct Answer {
    /// The lengths that were asked for.
    pub input: u32,
    pub output: u32,
    pub streamed: Streamed,
}

/// One load that ran to its end. The names are those of a benchmark table's columns.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ProbedRun {
    /// The requests in flight.
    pub max_concurrency: u32,
    /// The requests in all.
    pub num_prompts: u32,
    /// The range of the prompts' lengths.
    pub input_min: u32,
    /// Its other end.
    pub input_max: u32,
    /// The range of the outputs' lengths.
    pub output_min: u32,
    /// Its other end.
    pub output_max: u32,
    /// Time to the first token.
    pub mean_ttft_ms: f64,
    /// Time per output token, if any output came in parts.
    pub mean_tpot_ms: Option<f64>,
    /// Output tokens per second.
    pub output_throughput: f64,
    /// From the first request to the last token.
    pub duration_s: f64,
}

pub fn summarise(load: Load, answers: &[Answer], duration: Duration) -> (ProbedRun, Vec<Warning>) {
    let sum = |of: fn(&Answer) -> u32| answers.iter().map(|it| f64::from(of(it))).sum::<f64>();
    let asked = [sum(|it| it.input), sum(|it| it.output)];
    let got =
        [sum(|it| it.streamed.input_tokens.unwrap_or(it.input)), sum(|it| it.streamed.generated())];
    let is_off = [0, 1].map(|it| (got[it] / asked[it] - 1.0).abs() > CLOSE);
    // Where they differ, the range is scaled to the mean that the server reported.
    let [[input_min, input_max], [output_min, output_max]] = [0, 1].map(|it| {
        let (lengths, scale) =
            (load.lengths()[it], if is_off[it] { got[it] / asked[it] } else { 1.0 });
        [lengths.min(), lengths.max()].map(|end| ((f64::from(end) * scale).round() as u32).max(1))
    });
    let mean_ms = |of: fn(&Streamed) -> Option<Duration>| {
        stats::mean(&Vec::from_iter(
            answers.iter().filter_map(|it| Some(of(&it.streamed)?.as_secs_f64() * 1e3)),
        ))
    };
    let doubts = [
        (
            answers.iter().any(|it| it.streamed.output_tokens.is_none()),
            "the server reports no `usage`, so each chunk counts as a token",
        ),
        (
            is_off[0],
            "the server counts other prompt lengths than were sent; the table has its counts",
        ),
        (
            is_off[1],
            "outputs did not have the lengths asked for, as if `ignore_eos` had no effect; the table has the real mean",
        ),
        (
            sum(|it| it.streamed.cached_tokens) > 0.1 * got[0],
            "over a tenth of the prompts' tokens were cached, so TTFT is too low",
        ),
    ];
    let run = ProbedRun {
        max_concurrency: load.clients,
        num_prompts: answers.len() as u32,
        input_min,
        input_max,
        output_min,
        output_max,
        mean_ttft_ms: mean_ms(|it| Some(it.first_token)).unwrap_or_default(),
        mean_tpot_ms: mean_ms(Streamed::tpot),
        output_throughput: got[1] / duration.as_secs_f64(),
        duration_s: duration.as_secs_f64(),
    };
    (
        run,
        doubts
            .into_iter()
            .filter(|it| it.0)
            .map(|it| Warning::new(WarningKind::Ambiguous, it.1))
            .collect(),
    )
}

impl fmt::Display for ProbedRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { num_prompts, max_concurrency, duration_s, .. } = self;
        write!(f, "{num_prompts} requests, {max_concurrency} at a time, in {duration_s:.1} s")
    }
}
