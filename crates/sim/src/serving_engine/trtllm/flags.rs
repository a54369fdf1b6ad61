//! `trtllm-serve` and its config file, to and from our options.

use std::sync::OnceLock;

use servesim_base::{Bytes, Error, Result};
use servesim_model::Model;

use super::other_flags::OTHERS;
use crate::SpeculativeMethod;
use crate::serving_engine::flag::Form::{Choice, Largest, Off, On, Text, Value};
use crate::serving_engine::flag::{
    self, CONFIG_FILE, CommandLine, Flag, Read, Reader, Values, flag,
};
use crate::serving_engine::other_flag::OtherFlags;
use crate::serving_engine::{Server, Version};

/// The default tokens per block, which its size of the KV cache is converted with.
pub const BLOCK_SIZE: u32 = 32;

/// Whether attention is data-parallel over the TP group.
const ATTENTION_DP: &str = "attention_dp";
/// Whether prompts wait until each of its ranks has one.
const BALANCES: &str = "balances";
/// For how many steps they wait by default.
const BALANCE_STEPS: u32 = 50;
/// A layer's experts together with the copies that EPLB makes.
const EXPERT_SLOTS: &str = "expert_slots";
/// The size of the KV cache.
const KV_TOKENS: &str = "kv_tokens";
/// The drafts of MTP, which it counts apart from other drafts.
const MTP_DRAFTS: &str = "mtp_drafts";
/// The host memory for each GPU's KV.
const HOST_BYTES_PER_GPU: &str = "host_bytes_per_gpu";
/// The requests of its largest CUDA graph.
const GRAPH_REQUESTS: &str = "graph_requests";
/// Whether it is a server of a prefill or decode pool.
const IS_OF_POOL: &str = "is_of_pool";

pub static COMMAND_LINE: CommandLine = CommandLine {
    program: &["trtllm-serve"],
    launchers: &[&["trtllm-serve", "serve"], &["trtllm-serve"], &["tensorrt_llm.commands.serve"]],
    image: "tensorrt-llm/release",
    image_serves: false,
    variables: &["TRTLLM_", "TLLM_"],
    flags: FLAGS,
    spellings: OnceLock::new(),
    others: OtherFlags::new(OTHERS),
    read,
    write,
    takes_abbreviations: false,
    // A change of June 2026, after 1.2, lets a typed flag win.
    file_wins: Version(0, 0, 0)..Version(1, 3, 0),
    port: 8000,
};

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    flag("--model", "model", Text),
    flag("--extra_llm_api_options --config", CONFIG_FILE, Text),
    flag("--tp_size --tensor_parallel_size", "tp", Value),
    flag("--pp_size --pipeline_parallel_size", "pp", Value),
    flag("--ep_size --moe_expert_parallel_size", "ep", Value),
    flag("enable_attention_dp", ATTENTION_DP, On),
    flag("attention_dp_config.enable_balance", BALANCES, On),
    flag("attention_dp_config.timeout_iters", "dp_balance_steps", Value),
    flag("moe_config.load_balancer.num_slots", EXPERT_SLOTS, Value),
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
    flag("cuda_graph_config.max_batch_size", GRAPH_REQUESTS, Value),
    flag("cuda_graph_config.batch_sizes", GRAPH_REQUESTS, Largest),
    flag("cache_transceiver_config.backend", IS_OF_POOL, Choice(&[("*", "true")])),
    flag("stream_interval", "stream_interval", Value),
    flag("speculative_config.decoding_type", "speculative_method", Choice(&[
        ("NGram", "ngram"), ("Eagle", "eagle"), ("Eagle3", "eagle3"), ("MTP", "mtp"),
        ("DraftTarget", "draft-model"),
    ])),
    flag("speculative_config.speculative_model_dir speculative_config.speculative_model",
        "speculative_model", Text),
    flag("speculative_config.max_draft_len", "num_speculative_tokens", Value),
    flag("speculative_config.num_nextn_predict_layers", MTP_DRAFTS, Value),
];

fn read(mut values: Values, reader: &Reader) -> Result<Read> {
    let is_of_pool = flag::take_switch(&mut values, IS_OF_POOL);
    if is_of_pool && !reader.has_pools {
        return Err(Error::new("such a server is half of a disaggregated fleet")
            .at("cache_transceiver_config")
            .fix("add --prefill-replicas and --decode-replicas"));
    }
    let host_gib = flag::take_gib(&mut values, HOST_BYTES_PER_GPU, Bytes(1))?;
    let attention_dp = flag::take_switch(&mut values, ATTENTION_DP);
    let balances = flag::take_switch(&mut values, BALANCES);
    let [kv_tokens, mtp_drafts, graph, slots] =
        [KV_TOKENS, MTP_DRAFTS, GRAPH_REQUESTS, EXPERT_SLOTS]
            .map(|it| flag::take_count(&mut values, it));

    let mut options = flag::into_options(values)?;
    if let Some(ranks) = options.tp.filter(|_| attention_dp) {
        flag::divide_attention(&mut options, ranks)?;
    }
    let steps = &mut options.scheduler.dp_balance_steps;
    *steps = balances.then(|| steps.unwrap_or(BALANCE_STEPS));
    if let Some(slots) = slots? {
        let model = reader.own.model.as_ref().or(options.model.as_ref());
        let experts = model.and_then(|it| Model::load(it).ok()?.experts());
        options.parallel.enable_eplb = Some(true);
        options.parallel.num_redundant_experts = experts.map(|it| slots.saturating_sub(it));
    }
    let block_size = options.scheduler.block_size.unwrap_or(BLOCK_SIZE);
    options.scheduler.num_gpu_blocks_override =
        kv_tokens?.and_then(|it| it.checked_div(block_size));
    options.offload.kv_offloading_size = host_gib.map(|it| it * flag::gpus_per_rank(&options));
    let drafts = &mut options.speculation.num_speculative_tokens;
    *drafts = mtp_drafts?.or(*drafts);
    flag::set_largest_graph(&mut options, graph?.filter(|&requests| requests > 0));
    Ok(options.into())
}

fn write(server: &Server, values: &mut Values) {
    let options = server.options;
    let ([tp, dp, ep], limits) = (flag::degrees(options), &options.scheduler);
    values.retain(|&name, value| match name {
        "scheduling_policy" => value != "fcfs",
        // It lowers the length to what fits by itself.
        "max_model_len" => !server.has_no_slack(),
        _ => !CONVERTED.contains(&name),
    });
    let block_size = u64::from(limits.block_size.unwrap_or(BLOCK_SIZE));
    let is_mtp = options.speculation.method() == Some(SpeculativeMethod::Mtp);
    let usual_graph = super::LARGEST_GRAPH / options.speculation.tokens_per_request();
    let graph = options
        .graph_requests()
        .unwrap_or(usual_graph.min(limits.max_num_seqs.unwrap_or(u32::MAX)));
    let counts = [
        ("tp", Some(tp * dp)),
        ("ep", Some(ep)),
        (KV_TOKENS, limits.num_gpu_blocks_override.map(|blocks| u64::from(blocks) * block_size)),
        (HOST_BYTES_PER_GPU, flag::host_bytes_per_gpu(options).map(|it| it.0)),
        (MTP_DRAFTS, options.speculation.drafts().filter(|_| is_mtp).map(u64::from)),
        (GRAPH_REQUESTS, (limits.enforce_eager != Some(true)).then_some(graph.into())),
    ];
    values.extend(counts.into_iter().filter_map(|(name, count)| Some((name, count?.to_string()))));
    values.extend((dp > 1).then(|| (ATTENTION_DP, true.to_string())));
    values.extend(limits.dp_balance_steps.map(|_| (BALANCES, true.to_string())));
}

/// The options that it says in other words.
const CONVERTED: [&str; 2] = ["kv_offloading_size", "max_cudagraph_capture_size"];
