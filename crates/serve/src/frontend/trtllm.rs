//! TensorRT-LLM's API server. The names are those of `tensorrt_llm/metrics`, with vLLM's buckets.

use axum::http::StatusCode;
use servesim_sim::ServerFacts;

use super::vllm::{FIRST_TOKEN, PER_TOKEN, REQUEST};
use super::{Frontend, Refusal, room};
use crate::metrics::Kind::{Counter, Gauge};
use crate::metrics::Quantity::*;
use crate::metrics::{Label, Level, Series, histogram};
use crate::settings::Settings;

const PREFILL: &[f64] = &[
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0,
    640.0, 2560.0,
];

pub struct Trtllm;

impl Frontend for Trtllm {
    fn owner(&self) -> &'static str {
        "tensorrt_llm"
    }

    fn max_tokens(
        &self,
        prompt: u32,
        asked: Option<u32>,
        facts: &ServerFacts,
    ) -> Result<u32, Refusal> {
        let (config, room) = (&facts.scheduler, room(prompt, facts));
        let (limit, longest) =
            match config.chunked_prefill || config.max_num_batched_tokens > facts.longest_prompt {
                true => ("max_seq_len", facts.longest_prompt),
                false => ("max_num_tokens", config.max_num_batched_tokens),
            };
        let message = || format!("The prompt has {prompt} tokens, and {limit} allows {longest}.");
        match prompt > longest {
            true => Err(Refusal::new(StatusCode::BAD_REQUEST, message())),
            false => Ok(asked.unwrap_or(room).min(room)),
        }
    }

    fn series(&self, settings: &Settings) -> Vec<Series> {
        let server = [
            ("model_name", Label::text(&settings.names[0])),
            ("engine_type", Label::text("pytorch")),
        ];
        let with = |label| [&server[..], &[label]].concat();
        let of_server = [
            ("prompt_tokens_total", Counter(PromptLength)),
            ("generation_tokens_total", Counter(OutputLength)),
            ("prompt_cached_tokens_total", Counter(CachedTokens)),
            ("e2e_request_latency_seconds", histogram(E2e, REQUEST)),
            ("time_to_first_token_seconds", histogram(Ttft, FIRST_TOKEN)),
            ("time_per_output_token_seconds", histogram(Tpot, PER_TOKEN)),
            ("request_queue_time_seconds", histogram(QueueTime, REQUEST)),
            ("request_prefill_time_seconds", histogram(PrefillTime, PREFILL)),
            ("request_decode_time_seconds", histogram(DecodeTime, REQUEST)),
            ("request_inference_time_seconds", histogram(InferenceTime, REQUEST)),
        ];
        let of_rank = [
            ("num_requests_running", Gauge(Level::Running)),
            ("num_requests_waiting", Gauge(Level::Waiting)),
            ("kv_cache_utilization", Gauge(Level::KvUse)),
            ("kv_cache_hit_rate", Gauge(Level::HitRate)),
        ];
        let ended = |reason: &str, quantity| {
            let labels = with(("finished_reason", Label::text(reason)));
            Series::all("trtllm_", &labels, [("request_success_total", Counter(quantity))])
        };
        [
            Series::all("trtllm_", &server, of_server),
            Series::all("trtllm_", &with(("dp_rank", Label::Engine)), of_rank),
            ended("stop", Stopped),
            ended("length", CutAtLength),
        ]
        .concat()
    }
}
