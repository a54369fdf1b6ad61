//! Each engine's names for our options. One table serves both reading and writing.

use std::ops::Range;

use self::Form::{Choice, Negatable, Off, On, Value};
use crate::{Engine, Version};

// What the tables name besides options. `read` and `write` convert between the two.

/// Whether attention is data-parallel inside the engine's TP group.
pub const ATTENTION_DP: &str = "attention_dp";
/// Into how many ranks attention divides the engine's TP group.
pub const ATTENTION_DP_SIZE: &str = "attention_dp_size";
/// The size of the KV cache in tokens.
pub const KV_TOKENS: &str = "kv_tokens";
/// A request's drafts and the token before them.
pub const VERIFIED_TOKENS: &str = "verified_tokens";
/// The drafts of MTP, where the engine counts them apart from other drafts.
pub const MTP_DRAFTS: &str = "mtp_drafts";
/// Candidates for each draft. Only a chain, of width 1, is simulated.
pub const DRAFT_WIDTH: &str = "draft_width";
/// Whether KV is offloaded to host memory.
pub const OFFLOADS: &str = "offloads";
/// The host memory for each GPU's KV, in 10^9 bytes.
pub const HOST_GB_PER_GPU: &str = "host_gb_per_gpu";
/// The same in bytes.
pub const HOST_BYTES_PER_GPU: &str = "host_bytes_per_gpu";
/// A file with more settings.
pub const CONFIG_FILE: &str = "config_file";

/// One setting of an engine.
#[derive(Debug)]
pub struct Flag {
    /// Its spellings, between spaces; the first is the one written. `--a.b` is a key in the JSON
    /// after `--a`, a name without dashes a key in the config file, and `A_B` an environment variable.
    pub names: &'static str,
    /// What it sets.
    pub option: &'static str,
    pub form: Form,
    /// The versions for which it is written. It is read whatever the version.
    pub versions: Range<Version>,
}

/// How a setting's value relates to the option's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    /// They are the same.
    Value,
    /// Pairs of the engine's word and ours. The engine's may start with `*`, for any text.
    Choice(&'static [(&'static str, &'static str)]),
    /// A switch that turns the option on.
    On,
    /// A switch that turns it off.
    Off,
    /// A switch that has a `--no-` form.
    Negatable,
}

const fn flag(names: &'static str, option: &'static str, form: Form) -> Flag {
    Flag { names, option, form, versions: Version::new(0, 0)..Version::new(u32::MAX, 0) }
}

impl Flag {
    const fn since(mut self, major: u32, minor: u32) -> Self {
        self.versions.start = Version::new(major, minor);
        self
    }

    const fn before(mut self, major: u32, minor: u32) -> Self {
        self.versions.end = Version::new(major, minor);
        self
    }

    /// Its spellings, as [`plain`] leaves them.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        self.names.split(' ').map(plain)
    }
}

/// A name without what engines do not agree on: its dashes in front, and `_` for `-`.
pub fn plain(name: &str) -> String {
    name.trim_start_matches('-').replace('_', "-")
}

/// The table of `engine`. A name that it lists twice is read as its first entry.
pub fn of(engine: Engine) -> &'static [Flag] {
    match engine {
        Engine::Vllm => VLLM,
        Engine::Sglang => SGLANG,
        Engine::Trtllm => TRTLLM,
    }
}

#[rustfmt::skip]
const VLLM: &[Flag] = &[
    flag("--model", "model", Value),
    flag("--config", CONFIG_FILE, Value),
    flag("--tensor-parallel-size -tp", "tp", Value),
    flag("--pipeline-parallel-size -pp", "pp", Value),
    flag("VLLM_PP_LAYER_PARTITION", "pp_layer_partition", Value),
    flag("--data-parallel-size -dp", "dp", Value),
    flag("--enable-expert-parallel -ep", "enable_expert_parallel", On),
    flag("--all2all-backend VLLM_ALL2ALL_BACKEND", "all2all_backend", Choice(&[
        ("allgather_reducescatter", "all-gather"), ("deepep_low_latency", "all-to-all"),
        ("deepep_high_throughput", "deepep_high_throughput"),
    ])),
    flag("--quantization -q", "quantization", Choice(&[
        ("fp8", "fp8"), ("fp8_per_block", "fp8-block"), ("modelopt_fp4", "nvfp4"), ("mxfp4", "mxfp4"),
        ("awq", "int4"), ("awq_marlin", "int4"),
    ])),
    flag("--kv-cache-dtype", "kv_cache_dtype", Choice(&[
        ("auto", "auto"), ("bfloat16", "bf16"), ("float16", "bf16"), ("fp8", "fp8"),
        ("fp8_e4m3", "fp8"), ("fp8_e5m2", "fp8"), ("fp8_ds_mla", "fp8"), ("nvfp4", "nvfp4"),
    ])),
    flag("--gpu-memory-utilization --device-memory-utilization", "gpu_memory_utilization", Value),
    flag("--max-model-len", "max_model_len", Value),
    flag("--max-num-seqs", "max_num_seqs", Value),
    flag("--max-num-batched-tokens", "max_num_batched_tokens", Value),
    flag("--block-size", "block_size", Value),
    flag("--num-gpu-blocks-override", "num_gpu_blocks_override", Value),
    flag("--kv-offloading-size", "kv_offloading_size", Value),
    flag("--long-prefill-token-threshold", "long_prefill_token_threshold", Value),
    flag("--scheduling-policy", "scheduling_policy", Value),
    flag("--enable-prefix-caching", "enable_prefix_caching", Negatable),
    flag("--enable-chunked-prefill", "enable_chunked_prefill", Negatable),
    flag("--async-scheduling", "async_scheduling", Negatable),
    flag("--scheduler-reserve-full-isl", "scheduler_reserve_full_isl", Negatable).since(0, 19),
    flag("--enforce-eager", "enforce_eager", On),
    flag("--stream-interval", "stream_interval", Value),
    flag("--speculative-config.method -sc.method --spec-method", "speculative_method", Choice(&[
        ("ngram", "ngram"), ("ngram_gpu", "ngram"), ("eagle", "eagle"), ("eagle3", "eagle"),
        ("mtp", "mtp"), ("*_mtp", "mtp"), ("draft_model", "draft-model"),
    ])),
    flag("--speculative-config.model -sc.model --spec-model", "speculative_model", Value),
    flag("--speculative-config.num_speculative_tokens -sc.num_speculative_tokens --spec-tokens",
        "num_speculative_tokens", Value),
];

#[rustfmt::skip]
const SGLANG: &[Flag] = &[
    flag("--model-path --model", "model", Value),
    flag("--config", CONFIG_FILE, Value),
    flag("--tp-size --tensor-parallel-size --tp", "tp", Value),
    flag("--pp-size --pipeline-parallel-size --pp", "pp", Value),
    flag("SGLANG_PP_LAYER_PARTITION", "pp_layer_partition", Value),
    flag("--dp-size --data-parallel-size --dp", "dp", Value).before(1, 0),
    flag("--enable-dp-attention", ATTENTION_DP, On).before(1, 0),
    flag("--attn-dp-size --attention-data-parallel-size", ATTENTION_DP_SIZE, Value).since(1, 0),
    flag("--ep-size --expert-parallel-size --ep", "ep", Value),
    flag("--enable-ep-moe", "enable_expert_parallel", On),
    flag("--moe-a2a-backend", "all2all_backend", Choice(&[("none", "all-gather"), ("deepep", "all-to-all"), ("deepep", "deepep_high_throughput")])),
    flag("--quantization", "quantization", Choice(&[
        ("fp8", "fp8"), ("modelopt_fp8", "fp8"), ("w8a8_fp8", "fp8"), ("modelopt_fp4", "nvfp4"),
        ("mxfp4", "mxfp4"), ("awq", "int4"), ("awq_marlin", "int4"), ("w8a8_int8", "int8"),
    ])),
    flag("--kv-cache-dtype", "kv_cache_dtype", Choice(&[
        ("auto", "auto"), ("bf16", "bf16"), ("bfloat16", "bf16"), ("fp8_e4m3", "fp8"), ("fp8_e5m2", "fp8"),
    ])),
    flag("--mem-fraction-static", "gpu_memory_utilization", Value),
    flag("--context-length", "max_model_len", Value),
    flag("--max-running-requests", "max_num_seqs", Value),
    flag("--chunked-prefill-size", "max_num_batched_tokens", Value),
    flag("--page-size", "block_size", Value),
    flag("--max-total-tokens", "max_total_tokens", Value),
    flag("--max-total-tokens", KV_TOKENS, Value),
    flag("--enable-hierarchical-cache", OFFLOADS, On),
    flag("--hicache-size", HOST_GB_PER_GPU, Value),
    flag("--max-prefill-tokens", "max_prefill_tokens", Value),
    flag("--schedule-policy", "scheduling_policy", Choice(&[("fcfs", "fcfs"), ("lpm", "lpm")])),
    flag("--schedule-conservativeness", "schedule_conservativeness", Value),
    flag("--enable-mixed-chunk", "enable_mixed_chunk", On),
    flag("--disable-radix-cache", "enable_prefix_caching", Off),
    flag("--disable-overlap-schedule", "async_scheduling", Off),
    flag("--stream-interval", "stream_interval", Value),
    flag("--disable-cuda-graph", "enforce_eager", On).before(1, 0),
    flag("--disable-decode-cuda-graph", "enforce_eager", On).since(1, 0),
    flag("--speculative-algorithm --speculative-algo", "speculative_method", Choice(&[
        ("NGRAM", "ngram"), ("EAGLE", "eagle"), ("EAGLE3", "eagle"), ("NEXTN", "mtp"),
        ("STANDALONE", "draft-model"),
    ])),
    flag("--speculative-draft-model-path --speculative-draft-model", "speculative_model", Value),
    flag("--speculative-num-steps", "num_speculative_tokens", Value),
    flag("--speculative-eagle-topk", DRAFT_WIDTH, Choice(&[("1", "1")])),
    flag("--speculative-num-draft-tokens", VERIFIED_TOKENS, Value),
];

#[rustfmt::skip]
const TRTLLM: &[Flag] = &[
    flag("--model", "model", Value),
    flag("--extra_llm_api_options --config", CONFIG_FILE, Value),
    flag("--tp_size --tensor_parallel_size", "tp", Value),
    flag("--pp_size --pipeline_parallel_size", "pp", Value),
    flag("--ep_size --moe_expert_parallel_size", "ep", Value),
    flag("enable_attention_dp", ATTENTION_DP, On),
    flag("kv_cache_config.dtype --kv_cache_dtype", "kv_cache_dtype", Choice(&[("auto", "auto"), ("fp8", "fp8"), ("nvfp4", "nvfp4")])),
    flag("kv_cache_config.free_gpu_memory_fraction --free_gpu_memory_fraction \
        --kv_cache_free_gpu_memory_fraction", "gpu_memory_utilization", Value),
    flag("--max_seq_len", "max_model_len", Value),
    flag("--max_batch_size", "max_num_seqs", Value),
    flag("--max_num_tokens", "max_num_batched_tokens", Value),
    flag("kv_cache_config.tokens_per_block", "block_size", Value),
    flag("kv_cache_config.max_tokens", KV_TOKENS, Value),
    flag("kv_cache_config.host_cache_size", HOST_BYTES_PER_GPU, Value),
    flag("kv_cache_config.enable_block_reuse", "enable_prefix_caching", On),
    flag("enable_chunked_prefill", "enable_chunked_prefill", On),
    flag("disable_overlap_scheduler", "async_scheduling", Off),
    flag("scheduler_config.capacity_scheduler_policy", "capacity_scheduler_policy", Choice(&[
        ("GUARANTEED_NO_EVICT", "guaranteed-no-evict"), ("MAX_UTILIZATION", "max-utilization"),
    ])),
    flag("cuda_graph_config", "enforce_eager", Choice(&[("null", "true")])),
    flag("stream_interval", "stream_interval", Value),
    flag("speculative_config.decoding_type", "speculative_method", Choice(&[
        ("NGram", "ngram"), ("Eagle", "eagle"), ("Eagle3", "eagle"), ("MTP", "mtp"),
        ("DraftTarget", "draft-model"),
    ])),
    flag("speculative_config.speculative_model_dir speculative_config.speculative_model",
        "speculative_model", Value),
    flag("speculative_config.max_draft_len", "num_speculative_tokens", Value),
    flag("speculative_config.num_nextn_predict_layers", MTP_DRAFTS, Value),
];
