//! `sglang serve`, to and from our options.

use std::sync::OnceLock;

use servesim_base::{Bytes, Error, Result};

use super::other_flags::OTHERS;
use crate::options::WIDEST_GATHER;
use crate::serving_engine::flag::Form::{Choice, Largest, Off, On, Text, Value};
use crate::serving_engine::flag::{
    self, AS_STORED, CONFIG_FILE, CommandLine, Flag, Read, Reader, TUNING, Values, flag,
};
use crate::serving_engine::other_flag::OtherFlags;
use crate::serving_engine::{Server, Version};
use crate::{PolicyName, SpeculativeMethod};

/// Whether attention is data-parallel inside the TP group.
const ATTENTION_DP: &str = "attention_dp";
/// Into how many ranks attention divides the TP group.
const ATTENTION_DP_SIZE: &str = "attention_dp_size";
/// The size of the KV cache, as `--num-gpu-blocks-override` sets it.
const KV_TOKENS: &str = "kv_tokens";
/// A request's drafts and the token before them.
const VERIFIED_TOKENS: &str = "verified_tokens";
/// Candidates for each draft. Only a chain, of width 1, is simulated.
const DRAFT_WIDTH: &str = "draft_width";
/// Whether KV is offloaded to host memory, and how many [`GB`] each GPU has there.
const OFFLOADS: &str = "offloads";
const HOST_GB_PER_GPU: &str = "host_gb_per_gpu";
/// The requests of its largest CUDA graph.
const GRAPH_REQUESTS: &str = "graph_requests";
/// Whether requests have priorities, and whether the lowest goes first, as ours does.
const PRIORITIES: &str = "priorities";
const LOWEST_FIRST: &str = "lowest_first";
/// Whether it is a server of a prefill or decode pool.
const IS_OF_POOL: &str = "is_of_pool";
/// Whether it is a pooling server, and whether each TP rank has the whole vision encoder.
const POOLS: &str = "pools";
const COPIES_ENCODER: &str = "copies_encoder";
const GB: Bytes = Bytes(1_000_000_000);

pub static COMMAND_LINE: CommandLine = CommandLine {
    program: &["python3", "-m", "sglang.launch_server", "--model-path"],
    launchers: &[
        &["sglang", "serve"],
        &["sglang.launch_server"],
        &["sglang_router.launch_server"],
        &["dynamo.sglang"],
    ],
    image: "lmsysorg/sglang",
    image_serves: false,
    variables: &["SGL"],
    flags: FLAGS,
    spellings: OnceLock::new(),
    others: OtherFlags::new(OTHERS),
    read,
    write,
    takes_abbreviations: true,
    file_wins: Version(0, 0, 0)..Version(0, 0, 0),
    port: 30000,
};

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    flag("--model-path --model", "model", Text),
    flag("--config", CONFIG_FILE, Text),
    flag("--tp-size --tensor-parallel-size --tp", "tp", Value),
    flag("--pp-size --pipeline-parallel-size --pp", "pp", Value),
    flag("SGLANG_PP_LAYER_PARTITION", "pp_layer_partition", Value),
    flag("--dp-size --data-parallel-size --dp", "dp", Value).before(1, 0),
    flag("--enable-dp-attention", ATTENTION_DP, On).before(1, 0),
    flag("--attn-dp-size --attention-data-parallel-size", ATTENTION_DP_SIZE, Value).since(1, 0),
    flag("--nnodes", "nnodes", Value),
    flag("--ep-size --expert-parallel-size --ep", "ep", Value),
    flag("--enable-ep-moe", "enable_expert_parallel", On),
    flag("--moe-a2a-backend", "all2all_backend", Choice(&[
        ("none", "all-gather"), ("deepep", "all-to-all"), ("deepep", "deepep_high_throughput"),
        ("deepep", "deepep_v2"), ("deepep_v2", "all-to-all"), ("mooncake", "all-to-all"),
        ("flashinfer", "all-to-all"), ("mori", "all-to-all"),
    ])),
    flag("--dcp-size --decode-context-parallel-size", "decode_context_parallel_size", Value).since(1, 0),
    flag("--enable-two-batch-overlap", "enable_dbo", On),
    flag("--enable-eplb", "enable_eplb", On),
    flag("--ep-num-redundant-experts", "num_redundant_experts", Value),
    flag("--enable-lora", "enable_lora", On),
    flag("--max-loras-per-batch", "max_loras", Value).before(1, 0),
    flag("--max-device-loras", "max_loras", Value).since(1, 0),
    flag("--max-lora-rank", "max_lora_rank", Value),
    flag("--max-loaded-loras", "max_cpu_loras", Value).before(1, 0),
    flag("--max-host-loras", "max_cpu_loras", Value).since(1, 0),
    flag("--is-embedding", POOLS, On),
    flag("--mm-enable-dp-encoder", COPIES_ENCODER, On),
    flag("--quantization", "quantization", Choice(&[
        ("fp8", "fp8"), ("modelopt_fp8", "fp8"), ("w8a8_fp8", "fp8"), ("modelopt_fp4", "nvfp4"),
        ("mxfp4", "mxfp4"), ("awq", "int4"), ("gptq", "int4"), ("*_marlin", "int4"), ("moe_wna16", "int4"),
        ("w8a8_int8", "int8"), ("compressed-tensors", AS_STORED), ("modelopt", AS_STORED),
        ("modelopt_mixed", AS_STORED), ("quark", AS_STORED), ("auto-round", AS_STORED),
    ])),
    flag("--kv-cache-dtype", "kv_cache_dtype", Choice(&[
        ("auto", "auto"), ("bf16", "bf16"), ("bfloat16", "bf16"), ("fp8_e4m3", "fp8"), ("fp8_e5m2", "fp8"),
        ("nvfp4", "nvfp4"),
    ])),
    flag("--language-model-only", "language_model_only", On).since(1, 0),
    flag("--mem-fraction-static", "gpu_memory_utilization", Value),
    flag("--context-length", "max_model_len", Value),
    flag("--max-running-requests", "max_running_requests", Value),
    flag("--max-queued-requests", "max_queued_requests", Value),
    flag("--chunked-prefill-size", "max_num_batched_tokens", Value),
    flag("--page-size", "block_size", Value),
    flag("--max-total-tokens", "max_total_tokens", Value),
    flag("--max-total-tokens", KV_TOKENS, Value),
    flag("--enable-hierarchical-cache --enable-hicache", OFFLOADS, On),
    flag("--hicache-size", HOST_GB_PER_GPU, Value),
    flag("--max-prefill-tokens", "max_prefill_tokens", Value),
    flag("--schedule-policy", "scheduling_policy", Choice(&[("fcfs", "fcfs"), ("lpm", "lpm")])),
    flag("--enable-priority-scheduling", PRIORITIES, On),
    flag("--schedule-low-priority-values-first", LOWEST_FIRST, On),
    flag("--disaggregation-mode", IS_OF_POOL, Choice(&[("null", "false"), ("prefill", "true"), ("decode", "true")])),
    flag("--cuda-graph-max-bs", GRAPH_REQUESTS, Value).before(1, 0),
    flag("--cuda-graph-max-bs-decode", GRAPH_REQUESTS, Value).since(1, 0),
    flag("--cuda-graph-bs-decode --cuda-graph-bs", GRAPH_REQUESTS, Largest),
    flag("--schedule-conservativeness", "schedule_conservativeness", Value),
    flag("--scheduler-recv-interval", "scheduler_recv_interval", Value),
    flag("--enable-mixed-chunk", "enable_mixed_chunk", On),
    flag("--disable-radix-cache", "enable_prefix_caching", Off),
    flag("--disable-overlap-schedule", "async_scheduling", Off),
    flag("--stream-interval", "stream_interval", Value),
    flag("--disable-cuda-graph", "enforce_eager", On).before(1, 0),
    flag("--disable-decode-cuda-graph", "enforce_eager", On).since(1, 0),
    flag("--cuda-graph-backend-decode", "enforce_eager", Choice(&[("disabled", "true"), ("full", "false"), ("*", TUNING)])),
    flag("--speculative-algorithm --speculative-algo", "speculative_method", Choice(&[
        ("NGRAM", "ngram"), ("EAGLE", "eagle"), ("EAGLE3", "eagle3"), ("NEXTN", "mtp"),
        ("STANDALONE", "draft-model"), ("DFLASH", "dflash"), ("DSPARK", "dspark"),
    ])),
    flag("--speculative-draft-model-path --speculative-draft-model", "speculative_model", Text),
    flag("--speculative-num-steps", "num_speculative_tokens", Value),
    flag("--speculative-eagle-topk", DRAFT_WIDTH, Choice(&[("1", "1")])),
    flag("--speculative-num-draft-tokens --speculative-dflash-block-size", VERIFIED_TOKENS, Value),
];

fn read(mut values: Values, reader: &Reader) -> Result<Read> {
    if flag::take_switch(&mut values, IS_OF_POOL) && !reader.has_pools {
        return Err(Error::new("such a server is half of a disaggregated fleet")
            .at("--disaggregation-mode")
            .fix("add --prefill-replicas and --decode-replicas"));
    }
    // The size counts only with its switch.
    let offloads = flag::take_switch(&mut values, OFFLOADS);
    let host_gib =
        flag::take_gib(&mut values, HOST_GB_PER_GPU, GB)?.filter(|&it| offloads && it > 0.0);
    if offloads && host_gib.or(reader.own.offload.kv_offloading_size).is_none() {
        return Err(Error::new("a host cache that is sized by a ratio is not simulated")
            .at("--enable-hierarchical-cache")
            .fix("add --hicache-size to the command, or --kv-offloading-size beside it"));
    }
    // With an all-to-all, the experts are spread over all GPUs.
    if values.get("all2all_backend").is_some_and(|it| it == "all-to-all") {
        values.extend(values.get("tp").cloned().map(|gpus| ("ep", gpus)));
    }
    if flag::take_switch(&mut values, PRIORITIES) {
        values.insert("scheduling_policy", "priority".to_owned());
    }
    for (switch, option, value) in SWITCHED_CHOICES {
        if flag::take_switch(&mut values, switch) {
            values.insert(option, value.to_owned());
        }
    }
    values.retain(|name, _| ![DRAFT_WIDTH, LOWEST_FIRST].contains(name));
    let attention_dp = flag::take_switch(&mut values, ATTENTION_DP);
    let [mut ranks, verified, graph] = [ATTENTION_DP_SIZE, VERIFIED_TOKENS, GRAPH_REQUESTS]
        .map(|it| flag::take_count(&mut values, it));

    let mut options = flag::into_options(values)?;
    match attention_dp {
        true => ranks = Ok(options.dp.take()),
        false => options.replicas = options.dp.take(),
    }
    if let Some(ranks) = ranks? {
        options.tp = options.tp.or(reader.own.tp.map(|tp| tp.saturating_mul(ranks)));
        flag::divide_attention(&mut options, ranks)?;
        let budget = &mut options.scheduler.max_num_batched_tokens;
        *budget = budget.map(|all| (all / ranks).max(1));
    }
    options.offload.kv_offloading_size = host_gib.map(|it| it * flag::gpus_per_rank(&options));
    let it = &mut options.speculation;
    let steps = it.num_speculative_tokens.filter(|_| !drafts_a_block(it.speculative_method));
    it.num_speculative_tokens = steps.or(verified?.map(|it| it.saturating_sub(1)));
    if (it.speculative_method, &it.speculative_model) == (Some(SpeculativeMethod::Eagle), &None) {
        it.speculative_method = Some(SpeculativeMethod::Mtp);
    }
    flag::set_largest_graph(&mut options, graph?);
    Ok(options.into())
}

fn write(server: &Server, values: &mut Values) {
    let options = server.options;
    let ([tp, dp, ep], limits, own) = (flag::degrees(options), &options.scheduler, &options.sglang);
    values.extend(server.dispatch().map(|it| ("all2all_backend", it.to_string())));
    let has_priorities = limits.scheduling_policy == Some(PolicyName::Priority);
    values.retain(|&name, value| match name {
        "all2all_backend" => value != "all-gather" || ep > WIDEST_GATHER.into(),
        "scheduling_policy" => !has_priorities,
        // It lowers the length to what fits by itself.
        "max_model_len" => !server.has_no_slack(),
        "num_speculative_tokens" => !drafts_a_block(options.speculation.method()),
        _ => !CONVERTED.contains(&name),
    });
    for (switch, option, value) in SWITCHED_CHOICES {
        if values.remove(option).is_some_and(|it| it == value) {
            values.insert(switch, true.to_string());
        }
    }
    let of_all_ranks = |each: Option<u32>| each.map(|each| (u64::from(each) * dp) as i64);
    let whole_prompts = (limits.enable_chunked_prefill == Some(false)).then_some(-1);
    let chunk = whole_prompts.or(of_all_ranks(limits.max_num_batched_tokens));
    let page = i64::from(limits.block_size.unwrap_or(1));
    let host_gb = flag::host_bytes_per_gpu(options).map(|it| it.0.div_ceil(GB.0) as i64);
    let drafts = options.speculation.method().and(options.speculation.drafts());
    let running = of_all_ranks(limits.max_num_seqs).or(own.max_running_requests.map(i64::from));
    let kv_tokens = limits.num_gpu_blocks_override.map(|blocks| page.saturating_mul(blocks.into()));
    let counts = [
        ("tp", Some((tp * dp) as i64)),
        ("ep", Some(ep as i64)),
        (ATTENTION_DP_SIZE, (dp > 1).then_some(dp as i64)),
        ("max_running_requests", running),
        ("max_num_batched_tokens", chunk.or(own.chunked_prefill_size.map(i64::from))),
        (KV_TOKENS, kv_tokens),
        (HOST_GB_PER_GPU, host_gb),
        (GRAPH_REQUESTS, options.graph_requests().map(i64::from)),
        (DRAFT_WIDTH, drafts.map(|_| 1)),
        (VERIFIED_TOKENS, drafts.map(|drafts| i64::from(drafts) + 1)),
    ];
    values.extend(counts.into_iter().filter_map(|(name, count)| Some((name, count?.to_string()))));
    values.remove(if server.version < Version(1, 0, 0) { ATTENTION_DP_SIZE } else { "dp" });
    let switches = [
        (ATTENTION_DP, dp > 1 && server.version < Version(1, 0, 0)),
        (OFFLOADS, host_gb.is_some()),
        (PRIORITIES, has_priorities),
        (LOWEST_FIRST, has_priorities),
    ];
    values.extend(switches.into_iter().filter(|it| it.1).map(|it| (it.0, true.to_string())));
}

/// Such a drafter takes one step, whatever the number of its drafts.
fn drafts_a_block(method: Option<SpeculativeMethod>) -> bool {
    matches!(method, Some(SpeculativeMethod::Dflash | SpeculativeMethod::Dspark))
}

/// Its switches that stand for one value of an option.
const SWITCHED_CHOICES: [(&str, &str, &str); 2] =
    [(POOLS, "runner", "pooling"), (COPIES_ENCODER, "mm_encoder_tp_mode", "data")];

/// The options that it says in other words.
const CONVERTED: [&str; 3] =
    ["enable_expert_parallel", "kv_offloading_size", "max_cudagraph_capture_size"];
