//! `vllm serve`, to and from our options, which are named after it.

use std::sync::OnceLock;

use servesim_base::{Bytes, Result};

use super::other_flags::OTHERS;
use super::{SHARE_OF_FIXED_CACHE, dispatch, has_fixed_cache};
use crate::serving_engine::flag::Form::{Choice, Largest, Negatable, On, Text, Value};
use crate::serving_engine::flag::{
    self, AS_STORED, CONFIG_FILE, CommandLine, Flag, Read, Reader, TUNING, Values, flag,
};
use crate::serving_engine::other_flag::OtherFlags;
use crate::serving_engine::{Server, Version};
use crate::{Role, SpeculativeMethod};

/// Whether its KV connector sends KV to other servers, and its part in that.
const TRANSFERS: &str = "transfers";
const ROLE: &str = "role";
/// A connector among several, which is only checked.
const INNER_CONNECTOR: &str = "inner_connector";
/// The host memory of its connector for offload.
const HOST_BYTES: &str = "host_bytes";
/// Whether its cache is sized after start-up, and so can take nearly all memory.
const EXTENSIBLE: &str = "extensible";
/// Whether a level of optimisation or a mode leaves out CUDA graphs.
const NO_GRAPHS: &str = "no_graphs";
/// Whether it takes no images, and no videos. Without both, it loads no encoder.
const NO_IMAGES: &str = "no_images";
const NO_VIDEOS: &str = "no_videos";
/// Whether a flag other than `--runner` makes it a pooling server.
const POOLS: &str = "pools";
const NONE_ALLOWED: &[(&str, &str)] = &[("0", "true"), ("*", TUNING)];

pub static COMMAND_LINE: CommandLine = CommandLine {
    program: &["vllm", "serve"],
    launchers: &[&["vllm", "serve"], &["vllm.entrypoints.openai.api_server"], &["dynamo.vllm"]],
    image: "vllm/vllm-openai",
    image_serves: true,
    variables: &["VLLM_"],
    flags: FLAGS,
    spellings: OnceLock::new(),
    others: OtherFlags::new(OTHERS),
    read,
    write,
    takes_abbreviations: true,
    file_wins: Version(0, 0, 0)..Version(0, 0, 0),
    port: 8000,
};

const BACK_ENDS: &[(&str, &str)] = &[
    ("allgather_reducescatter", "all-gather"),
    ("naive", "all-gather"),
    ("deepep_low_latency", "all-to-all"),
    ("deepep_high_throughput", "deepep_high_throughput"),
    ("deepep_v2", "deepep_v2"),
    ("flashinfer_nvlink_one_sided", "deepep_v2"),
    ("flashinfer_nvlink_two_sided", "deepep_v2"),
    ("flashinfer_all2allv", "deepep_v2"),
];
const CONNECTORS: &[(&str, &str)] = &[
    ("NixlConnector", "true"),
    ("MooncakeConnector", "true"),
    ("MoRIIOConnector", "true"),
    ("P2pNcclConnector", "true"),
    ("MultiConnector", "true"),
    ("OffloadingConnector", "false"),
];

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    flag("--model", "model", Text),
    flag("--config", CONFIG_FILE, Text),
    flag("--tensor-parallel-size -tp", "tp", Value),
    flag("--pipeline-parallel-size -pp", "pp", Value),
    flag("VLLM_PP_LAYER_PARTITION", "pp_layer_partition", Value),
    flag("--data-parallel-size -dp", "dp", Value),
    flag("--nnodes -n", "nnodes", Value),
    flag("--enable-expert-parallel -ep", "enable_expert_parallel", On),
    flag("--all2all-backend", "all2all_backend", Choice(BACK_ENDS)).since(0, 12),
    flag("VLLM_ALL2ALL_BACKEND", "all2all_backend", Choice(BACK_ENDS)),
    flag("--decode-context-parallel-size -dcp", "decode_context_parallel_size", Value).since(0, 11),
    flag("--enable-dbo", "enable_dbo", On).since(0, 11),
    flag("--dbo-decode-token-threshold", "dbo_decode_token_threshold", Value),
    flag("--dbo-prefill-token-threshold", "dbo_prefill_token_threshold", Value),
    flag("--enable-eplb", "enable_eplb", On),
    flag("--eplb-config.num_redundant_experts --num-redundant-experts", "num_redundant_experts", Value),
    flag("--enable-lora", "enable_lora", On),
    flag("--max-loras", "max_loras", Value),
    flag("--max-lora-rank", "max_lora_rank", Value),
    flag("--max-cpu-loras", "max_cpu_loras", Value),
    flag("--runner", "runner", Choice(&[("generate", "generate"), ("pooling", "pooling"), ("auto", "auto")])),
    flag("--convert --task", POOLS, Choice(&[
        ("auto", "false"), ("none", "false"), ("generate", "false"), ("embed", "true"),
        ("embedding", "true"), ("classify", "true"), ("score", "true"), ("reward", "true"),
    ])),
    flag("--mm-encoder-tp-mode", "mm_encoder_tp_mode", Choice(&[("weights", "weights"), ("data", "data")])),
    flag("--disable-chunked-mm-input", "disable_chunked_mm_input", On),
    flag("--quantization -q", "quantization", Choice(&[
        ("fp8", "fp8"), ("fp8_per_tensor", "fp8"), ("fp8_per_channel", "fp8"), ("fbgemm_fp8", "fp8"),
        ("fp8_per_block", "fp8-block"), ("modelopt_fp4", "nvfp4"), ("mxfp4", "mxfp4"),
        ("gpt_oss_mxfp4", "mxfp4"), ("*awq", "int4"), ("*gptq", "int4"), ("*_marlin", "int4"),
        ("moe_wna16", "int4"), ("compressed-tensors", AS_STORED), ("modelopt", AS_STORED),
        ("modelopt_mixed", AS_STORED), ("quark", AS_STORED), ("inc", AS_STORED),
        ("auto-round", AS_STORED), ("None", "auto"),
    ])),
    flag("--kv-cache-dtype", "kv_cache_dtype", Choice(&[
        ("auto", "auto"), ("bfloat16", "bf16"), ("float16", "bf16"), ("fp8", "fp8"),
        ("fp8_e4m3", "fp8"), ("fp8_e5m2", "fp8"), ("fp8_ds_mla", "fp8"), ("nvfp4", "nvfp4"),
    ])),
    flag("--language-model-only", "language_model_only", On).since(0, 17),
    flag("--limit-mm-per-prompt.image", NO_IMAGES, Choice(NONE_ALLOWED)),
    flag("--limit-mm-per-prompt.video", NO_VIDEOS, Choice(NONE_ALLOWED)),
    flag("--gpu-memory-utilization --device-memory-utilization", "gpu_memory_utilization", Value),
    flag("--enable-extensible-kv-cache", EXTENSIBLE, Negatable),
    flag("--kv-cache-memory-bytes", "kv_cache_memory_bytes", Value).since(0, 11),
    flag("--max-model-len", "max_model_len", Value),
    flag("--max-num-seqs", "max_num_seqs", Value),
    flag("--max-num-batched-tokens", "max_num_batched_tokens", Value),
    flag("--performance-mode", "performance_mode", Choice(&[
        ("balanced", "balanced"), ("interactivity", "balanced"), ("throughput", "throughput"),
    ])).since(0, 17),
    flag("--block-size", "block_size", Value),
    flag("--num-gpu-blocks-override", "num_gpu_blocks_override", Value),
    flag("--kv-offloading-size", "kv_offloading_size", Value).since(0, 12),
    flag("--long-prefill-token-threshold", "long_prefill_token_threshold", Value),
    flag("--scheduling-policy", "scheduling_policy", Choice(&[("fcfs", "fcfs"), ("priority", "priority")])),
    flag("--enable-prefix-caching", "enable_prefix_caching", Negatable),
    flag("--enable-chunked-prefill", "enable_chunked_prefill", Negatable),
    flag("--async-scheduling", "async_scheduling", Negatable),
    flag("--scheduler-reserve-full-isl", "scheduler_reserve_full_isl", Negatable).since(0, 19),
    flag("--enforce-eager", "enforce_eager", On),
    flag("--optimization-level -O", NO_GRAPHS, Choice(&[("0", "true"), ("1", TUNING), ("2", "false"), ("3", "false")])),
    flag("--compilation-config.cudagraph_mode -cc.cudagraph_mode -O.cudagraph_mode", NO_GRAPHS, Choice(&[
        ("NONE", "true"), ("FULL_AND_PIECEWISE", "false"), ("FULL", TUNING),
        ("FULL_DECODE_ONLY", TUNING), ("PIECEWISE", TUNING),
    ])),
    flag("--max-cudagraph-capture-size --compilation-config.max_cudagraph_capture_size \
        -cc.max_cudagraph_capture_size", "max_cudagraph_capture_size", Value).since(0, 12),
    flag("--cudagraph-capture-sizes --cuda-graph-sizes --compilation-config.cudagraph_capture_sizes \
        -cc.cudagraph_capture_sizes", "max_cudagraph_capture_size", Largest),
    flag("--stream-interval", "stream_interval", Value),
    flag("--speculative-config.method -sc.method --spec-method", "speculative_method", Choice(&[
        ("ngram", "ngram"), ("ngram_gpu", "ngram"), ("eagle", "eagle"), ("eagle3", "eagle3"),
        ("mtp", "mtp"), ("*_mtp", "mtp"), ("draft_model", "draft-model"), ("dflash", "dflash"),
        ("dspark", "dspark"),
    ])),
    flag("--speculative-config.model -sc.model --spec-model", "speculative_model", Text),
    flag("--speculative-config.num_speculative_tokens -sc.num_speculative_tokens --spec-tokens",
        "num_speculative_tokens", Value),
    flag("--kv-transfer-config.kv_connector", TRANSFERS, Choice(CONNECTORS)),
    flag("--kv-transfer-config.kv_connector_extra_config.connectors.kv_connector", INNER_CONNECTOR,
        Choice(CONNECTORS)),
    flag("--kv-transfer-config.kv_role", ROLE, Choice(&[
        ("kv_producer", "prefill"), ("kv_consumer", "decode"), ("kv_both", "both"),
    ])),
    flag("--kv-transfer-config.kv_connector_extra_config.cpu_bytes_to_use \
        --kv-transfer-config.kv_connector_extra_config.connectors.kv_connector_extra_config.cpu_bytes_to_use",
        HOST_BYTES, Value),
];

fn read(mut values: Values, reader: &Reader) -> Result<Read> {
    let transfers = flag::take_switch(&mut values, TRANSFERS);
    let is_decode = values.remove(ROLE).is_some_and(|it| it == "decode");
    let is_fixed = values.remove(EXTENSIBLE).map_or(transfers, |it| it == "false");
    let host_gib = flag::take_gib(&mut values, HOST_BYTES, Bytes(1))?;
    values.remove(INNER_CONNECTOR);
    if flag::take_switch(&mut values, NO_GRAPHS) {
        values.insert("enforce_eager", true.to_string());
    }
    if [NO_IMAGES, NO_VIDEOS].map(|it| flag::take_switch(&mut values, it)) == [true; 2] {
        values.insert("language_model_only", true.to_string());
    }
    values.retain(|&name, value| name != "runner" || value != "auto");
    if flag::take_switch(&mut values, POOLS) {
        values.insert("runner", "pooling".to_owned());
    }
    let mut options = flag::into_options(values)?;
    if is_fixed && reader.version >= Version(0, 34, 0) {
        options.gpu_memory_utilization.get_or_insert(SHARE_OF_FIXED_CACHE);
    }
    options.offload.kv_offloading_size = options.offload.kv_offloading_size.or(host_gib);
    // It takes `"model": "ngram"` for the method.
    let speculation = &mut options.speculation;
    if speculation.speculative_model.take_if(|it| it.trim_matches(['[', ']']) == "ngram").is_some()
    {
        speculation.speculative_method = Some(SpeculativeMethod::Ngram);
    }
    let role = transfers.then_some(if is_decode { Role::Decode } else { Role::Prefill });
    Ok(Read { options, role })
}

fn write(server: &Server, values: &mut Values) {
    let [_, _, ep] = flag::degrees(server.options);
    values.insert("enable_expert_parallel", (ep > 1).to_string());
    // Its own choice varies with the GPU and the version.
    values.extend(dispatch(server).map(|it| ("all2all_backend", it.to_string())));
    if has_fixed_cache(server) {
        values.entry("gpu_memory_utilization").or_insert(SHARE_OF_FIXED_CACHE.to_string());
    }
    if server.options.pp > Some(1) {
        // Within a pipeline it is not simulated.
        values.insert("async_scheduling", false.to_string());
    }
    let media = server.shard.map(|it| it.model.extras.unchunked_media);
    if let Some(config) = server.config.filter(|it| Some(it.max_num_batched_tokens) == media) {
        // Not every release lifts its default to that.
        values.insert("max_num_batched_tokens", config.max_num_batched_tokens.to_string());
    }
    if server.role != Role::Aggregated {
        // That flag would replace the connector.
        values.remove("kv_offloading_size");
    }
    if let Some(config) = server.config.filter(|it| it.chunked_prefill && server.has_no_slack()) {
        // From 0.14 it finds the longest that fits itself.
        let finds_it = server.version >= Version(0, 14, 0);
        let length = if finds_it { -1 } else { i64::from(config.max_model_len) * 7 / 8 };
        values.insert("max_model_len", length.to_string());
    }
}
