//! SGLang's API server. The names and buckets are those of `srt/observability` in 1.0.

use axum::http::StatusCode;
use serde_json::{Value, json};
use servesim_model::KvDtype;
use servesim_sim::ServerFacts;

use super::{Frontend, Refusal, room};
use crate::kv_events::Encoding;
use crate::metrics::Kind::{Counter, Gauge};
use crate::metrics::Quantity::*;
use crate::metrics::{Label, Level, Series, histogram};
use crate::settings::Settings;

/// That of the first token stops at 400.
const REQUEST: &[f64] = &[
    0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 2.0, 4.0, 6.0, 8.0, 10.0, 20.0, 40.0, 60.0, 80.0, 100.0, 200.0,
    400.0, 600.0, 1200.0, 1800.0, 2400.0,
];
const PER_TOKEN: &[f64] = &[
    0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.025, 0.03, 0.035, 0.04, 0.06, 0.08, 0.1, 0.2,
    0.4, 0.6, 0.8, 1.0, 2.0, 4.0, 6.0, 8.0,
];
const QUEUE: &[f64] = &[
    0.0, 0.001, 0.005, 0.01, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 10.0, 15.0, 20.0, 30.0,
    40.0, 50.0, 60.0, 70.0, 80.0, 90.0, 100.0, 200.0, 300.0, 400.0, 500.0, 600.0, 700.0, 800.0,
    900.0, 1e3, 1.2e3, 1.4e3, 1.6e3, 1.8e3, 2e3, 2.5e3, 3e3,
];
const LENGTHS: &[f64] = &[
    100.0, 300.0, 500.0, 700.0, 1e3, 1.5e3, 2e3, 3e3, 4e3, 5e3, 6e3, 7e3, 8e3, 9e3, 1e4, 1.25e4,
    1.5e4, 1.75e4, 2e4, 2.25e4, 2.5e4, 2.75e4, 3e4, 3.5e4, 4e4, 6e4, 8e4, 1e5, 2e5, 3e5, 4e5, 6e5,
    8e5, 1e6, 1.1e6,
];

pub struct Sglang;

impl Frontend for Sglang {
    fn owner(&self) -> &'static str {
        "sglang"
    }

    fn max_tokens(
        &self,
        prompt: u32,
        asked: Option<u32>,
        facts: &ServerFacts,
    ) -> Result<u32, Refusal> {
        let (longest, room) = (facts.longest_prompt, room(prompt, facts));
        let message = match asked {
            _ if prompt > longest => {
                format!(
                    "Input length ({prompt} tokens) exceeds the maximum allowed length ({longest} tokens)."
                )
            }
            Some(asked) if asked > room => format!(
                "{prompt} input and {asked} output tokens exceed the model's maximum context length of {} tokens.",
                facts.max_model_len
            ),
            _ => return Ok(asked.unwrap_or(room)),
        };
        Err(Refusal::new(StatusCode::BAD_REQUEST, message))
    }

    fn series(&self, settings: &Settings) -> Vec<Series> {
        let (facts, text) = (&settings.facts, Label::text);
        let server =
            vec![("model_name", Label::text(&settings.names[0])), ("engine_type", text("unified"))];
        let with = |more: &[_]| [&server[..], more].concat();
        let mut scheduler = with(&["tp_rank", "pp_rank", "moe_ep_rank"].map(|it| (it, text("0"))));
        scheduler.extend(
            (settings.engines() > 1 || !facts.is_plain).then_some(("dp_rank", Label::Engine)),
        );
        let (kv, fixed) = (&facts.scheduler.kv, |value: u64| Gauge(Level::Fixed(value as f64)));
        let of_scheduler = [
            ("num_running_reqs", Gauge(Level::Running)),
            ("num_queue_reqs", Gauge(Level::Waiting)),
            ("token_usage", Gauge(Level::KvUse)),
            ("num_used_tokens", Gauge(Level::KvTokens)),
            ("cache_hit_rate", Gauge(Level::HitRate)),
            ("spec_accept_length", Gauge(Level::AcceptanceLength)),
            ("max_total_num_tokens", fixed(facts.kv_cache_tokens)),
            ("page_size", fixed(kv.block_size.into())),
            ("num_pages", fixed(kv.blocks.into())),
            ("context_len", fixed(facts.max_model_len.into())),
            ("num_retracted_requests_total", Counter(Preemptions)),
            ("queue_time_seconds", histogram(QueueTime, QUEUE)),
        ];
        let of_server = [
            ("num_aborted_requests_total", Counter(Aborted)),
            ("inter_token_latency_seconds", histogram(Itl, PER_TOKEN)),
            ("prompt_tokens_histogram", histogram(PromptLength, LENGTHS)),
            ("generation_tokens_histogram", histogram(OutputLength, LENGTHS)),
        ];
        let by_streaming = [
            ("prompt_tokens_total", Counter(PromptLength)),
            ("generation_tokens_total", Counter(OutputLength)),
            ("num_requests_total", Counter(Stopped)),
            ("num_requests_total", Counter(CutAtLength)),
            ("time_to_first_token_seconds", histogram(Ttft, &REQUEST[..18])),
            ("request_time_per_output_token_seconds", histogram(Tpot, PER_TOKEN)),
            ("e2e_request_latency_seconds", histogram(E2e, REQUEST)),
        ];
        let cached = [("cached_tokens_total", Counter(CachedTokens))];
        [
            Series::all("sglang:", &scheduler, of_scheduler),
            Series::all("sglang:", &server, of_server),
            Series::all("sglang:", &with(&[("is_streaming", Label::IsStreaming)]), by_streaming),
            Series::all("sglang:", &with(&[("cache_source", text("device"))]), cached),
        ]
        .concat()
    }

    fn pages(&self, settings: &Settings) -> Vec<(&'static str, Value)> {
        let (facts, it) = (&settings.facts, &settings.facts.deployment);
        let model = json!({
            "model_path": settings.root,
            "served_model_name": settings.names[0],
            "is_generation": !facts.scheduler.pooling,
        });
        let server = json!({
            "model_path": settings.root,
            "served_model_name": settings.names[0],
            "version": it.engine_version,
            // Under DP attention, SGLang counts all the GPUs as one TP group.
            "tp_size": it.tp * if facts.has_dp_attention { it.dp } else { 1 },
            "pp_size": it.pp,
            "dp_size": it.dp,
            "ep_size": it.ep,
            "enable_dp_attention": facts.has_dp_attention,
            "context_length": facts.max_model_len,
            "page_size": facts.scheduler.kv.block_size,
            "max_total_num_tokens": facts.kv_cache_tokens,
            "kv_cache_dtype": match it.kv_cache_dtype {
                Some(KvDtype::Fp8) => "fp8_e4m3",
                _ => "auto",
            },
            "disable_radix_cache": !it.enable_prefix_caching,
            "max_running_requests": it.max_num_seqs * if facts.has_dp_attention { it.dp } else { 1 },
        });
        vec![
            ("/get_model_info", model.clone()),
            ("/model_info", model),
            ("/get_server_info", server.clone()),
            ("/server_info", server),
        ]
    }

    fn kv_event_encoding(&self, facts: &ServerFacts) -> Option<Encoding> {
        Some(if facts.version.is_at_least(1, 0, 0) { Encoding::Map } else { Encoding::Array })
    }
}
