//! vLLM's API server. The names and buckets are those of `vllm/v1/metrics` in 0.36.

use servesim_sim::ServerFacts;

use super::{Frontend, Refusal, room};
use crate::kv_events::Encoding;
use crate::metrics::Kind::{Counter, Gauge};
use crate::metrics::Quantity::*;
use crate::metrics::{Label, Labels, Level, Series, histogram};
use crate::settings::Settings;

pub const REQUEST: &[f64] = &[
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0,
    480.0, 960.0, 1920.0, 7680.0,
];
pub const FIRST_TOKEN: &[f64] = &[
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0,
    20.0, 40.0, 80.0, 160.0, 640.0, 2560.0,
];
pub const PER_TOKEN: &[f64] = &[
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0,
    40.0, 80.0,
];

pub struct Vllm;

impl Frontend for Vllm {
    fn owner(&self) -> &'static str {
        "vllm"
    }

    fn checks_model(&self) -> bool {
        true
    }

    fn needs_key(&self, path: &str) -> bool {
        path.starts_with("/v1")
    }

    fn nests_errors(&self, facts: &ServerFacts) -> bool {
        facts.version.is_at_least(0, 10, 1)
    }

    fn max_tokens(
        &self,
        prompt: u32,
        asked: Option<u32>,
        facts: &ServerFacts,
    ) -> Result<u32, Refusal> {
        // Gateways look for these first words.
        let context =
            format!("This model's maximum context length is {} tokens.", facts.max_model_len);
        let (room, shortens) = (room(prompt, facts), facts.version.is_at_least(0, 35, 0));
        match asked {
            Some(asked) if asked > facts.max_model_len => Err(Refusal::bad(
                "max_tokens",
                format!("{context} A max_tokens of {asked} is over that; ask for fewer."),
            )),
            _ if prompt > facts.longest_prompt => Err(Refusal::bad(
                "input_tokens",
                format!(
                    "{context} The prompt has {prompt} input tokens, and may have {}; shorten it.",
                    facts.longest_prompt
                ),
            )),
            Some(asked) if asked > room && !shortens => Err(Refusal::bad(
                "input_tokens",
                format!(
                    "{context} The request has {prompt} input tokens and {asked} output tokens; ask for fewer."
                ),
            )),
            _ => Ok(asked.unwrap_or(room).min(room)),
        }
    }

    fn series(&self, settings: &Settings) -> Vec<Series> {
        let facts = &settings.facts;
        let labels = [("engine", Label::Engine), ("model_name", Label::text(&settings.names[0]))];
        let of = |list| Series::all("vllm:", &labels, list);
        let steps = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10f64.powi(power)));
        let lengths = &Vec::from_iter(steps.take_while(|&it| it <= facts.max_model_len.into()));
        let mut all = of(vec![
            ("num_requests_running", Gauge(Level::Running)),
            ("num_requests_waiting", Gauge(Level::Waiting)),
            ("kv_cache_usage_perc", Gauge(Level::KvUse)),
            ("prompt_tokens_total", Counter(PromptTokens)),
            ("generation_tokens_total", Counter(OutputTokens)),
            ("prefix_cache_queries_total", Counter(QueriedTokens)),
            ("prefix_cache_hits_total", Counter(CachedTokens)),
            ("prompt_tokens_cached_total", Counter(CachedTokens)),
            ("num_preemptions_total", Counter(Preemptions)),
            ("time_to_first_token_seconds", histogram(Ttft, FIRST_TOKEN)),
            ("inter_token_latency_seconds", histogram(Itl, PER_TOKEN)),
            ("request_time_per_output_token_seconds", histogram(Tpot, PER_TOKEN)),
            ("e2e_request_latency_seconds", histogram(E2e, REQUEST)),
            ("request_queue_time_seconds", histogram(QueueTime, REQUEST)),
            ("request_prefill_time_seconds", histogram(PrefillTime, REQUEST)),
            ("request_decode_time_seconds", histogram(DecodeTime, REQUEST)),
            ("request_inference_time_seconds", histogram(InferenceTime, REQUEST)),
            ("request_prompt_tokens", histogram(PromptLength, lengths)),
            ("request_generation_tokens", histogram(OutputLength, lengths)),
            ("request_params_max_tokens", histogram(MaxTokens, lengths)),
        ]);
        for (reason, quantity) in [("stop", Stopped), ("length", CutAtLength), ("abort", Aborted)] {
            let ended = of(vec![("request_success_total", Counter(quantity))]);
            all.extend(ended.into_iter().map(|it| it.with("finished_reason", Label::text(reason))));
        }
        if facts.scheduler.drafts() > 0 {
            all.extend(of(vec![
                ("spec_decode_num_drafts_total", Counter(Drafts)),
                ("spec_decode_num_draft_tokens_total", Counter(DraftTokens)),
                ("spec_decode_num_accepted_tokens_total", Counter(AcceptedTokens)),
            ]));
        }
        all.extend(Series::all(
            "vllm:",
            &cache_config(facts),
            [("cache_config_info", Gauge(Level::Fixed(1.0)))],
        ));
        if let Some(lora) = facts.scheduler.lora {
            let labels = [
                ("max_lora", Label::text(lora.max_loras)),
                ("running_lora_adapters", Label::RunningAdapters),
                ("waiting_lora_adapters", Label::WaitingAdapters),
            ];
            all.extend(Series::all(
                "vllm:",
                &labels,
                [("lora_requests_info", Gauge(Level::UnixTime))],
            ));
        }
        all
    }

    fn kv_event_encoding(&self, facts: &ServerFacts) -> Option<Encoding> {
        Some(if facts.version.is_at_least(0, 24, 0) { Encoding::Map } else { Encoding::Array })
    }
}

fn cache_config(facts: &ServerFacts) -> Labels {
    let (kv, deployment) = (&facts.scheduler.kv, &facts.deployment);
    let dtype = deployment.kv_cache_dtype.filter(|&it| it != Default::default());
    vec![
        ("block_size", Label::text(kv.block_size)),
        ("cache_dtype", dtype.map_or(Label::text("auto"), Label::text)),
        ("enable_prefix_caching", Label::text(if kv.prefix_caching { "True" } else { "False" })),
        ("engine", Label::Engine),
        (
            "gpu_memory_utilization",
            deployment.gpu_memory_utilization.map_or(Label::text("None"), Label::text),
        ),
        ("kv_cache_size_tokens", Label::text(facts.kv_cache_tokens)),
        // vLLM counts the block that it never hands out.
        ("num_gpu_blocks", Label::text(u64::from(kv.blocks) + 1)),
    ]
}
