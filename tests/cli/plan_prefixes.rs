//! `plan` for conversations: the router, KV offload, and a benchmark that sends their prefixes.

use serde_json::Value;

use crate::support::{Sandbox, assert_near, number};

/// A first prompt takes 0.1 s. Each of three more turns takes next to none if it finds that cached.
const CHAT: &str = "--model llama-3.1-8b --gpu h100 --linear-cost 1000,100 --tp 1 --pp 1 \
    --max-num-seqs 64 --max-num-batched-tokens 2048 --max-model-len 2048 --block-size 128 --turns 4 \
    --input-len 1024 --turn-input-len 8 --output-len 2 --think-time 2 --burstiness inf \
    --disaggregation off --max-gpus 8 --slo p99_ttft_ms=900";

fn winner(flags: &str) -> Value {
    Sandbox::new().json(&format!("plan {CHAT} {flags}"))["candidates"][0].clone()
}

#[test]
fn conversations_get_a_router_that_finds_their_history() {
    let flags = "--request-rate 12 --num-gpu-blocks-override 900 --max-host-memory 0";
    let (free, pinned) = (winner(flags), winner(&format!("{flags} --router round-robin")));
    assert_eq!(free["gpus"], 2);
    assert!(["prefix-aware", "session"].contains(&free["pools"][0]["router"].as_str().unwrap()));
    assert!(number(&pinned["gpus"]) > 2.0);
}

#[test]
fn offload_is_used_only_where_it_saves_gpus() {
    // About 36 conversations are open at once, with nine blocks each.
    let plan =
        |blocks: u32| winner(&format!("--request-rate 6 --num-gpu-blocks-override {blocks}"));
    let (tight, roomy) = (plan(100), plan(900));
    assert_eq!([&tight["gpus"], &roomy["gpus"]], [1, 1]);
    assert!(tight["pools"][0]["serve_command"].as_str().unwrap().contains("-offloading-size 200"));
    assert!(roomy["pools"][0]["settings"]["kv_offloading_size"].is_null());
}

#[test]
fn the_benchmark_sends_the_planned_requests_with_their_prefixes_to_the_engine_s_port() {
    let sandbox = Sandbox::new();
    let flags = "--request-rate 2 --num-gpu-blocks-override 900 --engine sglang --out plan";
    let plan = sandbox.json(&format!("plan {CHAT} {flags}"));
    let command = plan["bench_command"].as_str().unwrap();
    for part in ["--port 30000 ", "--dataset-path plan/bench.jsonl ", "-chunk-hash-size 16 "] {
        assert!(command.contains(part), "{command}");
    }
    let server = CHAT.split(" --turns").next().unwrap();
    let replay = sandbox.json(&format!(
        "simulate {server} --engine sglang --num-gpu-blocks-override 900 \
         --workload plan/bench.jsonl --hash-block-size 16"
    ));
    for key in ["completed", "total_input_tokens", "prefix_cache_hit_rate", "mean_ttft_ms"] {
        assert_near(number(&replay[key]), number(&plan["candidates"][0][key]), 0.02);
    }
}
