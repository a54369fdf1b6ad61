//! Routers, admission control, disaggregation, autoscaling and cost.

use std::collections::HashSet;

use serde_json::Value;

use crate::support::{LLAMA, Sandbox, TEN_MS_STEPS, assert_near, json, number, warning_kinds};

const MOONCAKE: &str = "shared/workloads/mooncake_conversation.jsonl";

#[test]
fn routers_that_see_the_load_wait_less_unless_their_view_is_stale() {
    let load =
        "--replicas 8 --max-num-seqs 1 --output-len 1..20 --request-rate 55 --num-prompts 600";
    let ttft = |router: &str| {
        number(&json(&format!("simulate {TEN_MS_STEPS} {load} --router {router}"))["mean_ttft_ms"])
    };
    let ranked = ["least-loaded", "power-of-two", "random", "least-loaded --router-delay 2"];
    let ranked = ranked.map(ttft);
    assert!(ranked.is_sorted_by(|better, worse| 1.2 * better < *worse), "{ranked:?}");
}

#[test]
fn routers_that_follow_conversations_hit_every_earlier_turn() {
    let load = "--replicas 4 --num-prompts 9 --turns 2 --input-len 1600 --turn-input-len 399 \
                --output-len 1 --think-time 1 --request-rate 20";
    let hits = |router: &str| {
        let result = json(&format!("simulate {TEN_MS_STEPS} {load} --router {router}"));
        number(&result["prefix_cache_hit_rate"])
    };
    assert_near(hits("session"), 1600.0 / (1600.0 + 2000.0), 1e-9);
    assert_near(hits("prefix-aware"), 1600.0 / (1600.0 + 2000.0), 1e-9);
    assert_eq!(hits("round-robin"), 0.0);
}

#[test]
fn a_router_chooses_among_dp_ranks_as_among_replicas() {
    let run = "simulate --model qwen3-30b-a3b --gpu h200 --turns 4 --input-len 500 --output-len 2 \
               --turn-input-len 20 --num-prompts 24 --max-concurrency 5";
    let hits = |flags: &str| number(&json(&format!("{run} {flags}"))["prefix_cache_hit_rate"]);
    let replicas = hits("--replicas 4 --router session");
    for router in ["session", "prefix-aware"] {
        assert_near(hits(&format!("--dp 4 --ep 4 --router {router}")), replicas, 0.01);
    }
    assert!(hits("--dp 4 --ep 4 --router round-robin") < 0.7 * replicas);
}

#[test]
fn rejected_and_timed_out_requests_are_counted() {
    // Five of the eight are queued, and each takes 0.1 s on its own.
    let load = "--num-prompts 8 --output-len 10 --max-num-seqs 1 --no-async-scheduling";
    let limits = "--max-queued-requests 5 --request-timeout 0.25";
    let result = json(&format!("simulate {TEN_MS_STEPS} {load} {limits}"));
    assert_eq!(["completed", "aborted", "rejected"].map(|key| number(&result[key])), [2., 3., 3.]);
    assert!(warning_kinds(&result).contains(&"overloaded"));
}

#[test]
fn the_bottleneck_is_the_part_that_was_made_too_small() {
    let few_slots = "--input-len 100 --decode-args=--max-num-seqs=2";
    for (flags, part) in [
        ("--input-len 8000 --output-len 4", "prefill"),
        ("--output-len 4 --kv-transfer-bandwidth 0.5", "transfer"),
        (few_slots, "decode"),
        (&format!("{few_slots} --request-timeout 1"), "decode"),
    ] {
        let load = "--decode-replicas 1 --request-rate 20 --num-prompts 40";
        let result = json(&format!("simulate {LLAMA} {load} {flags}"));
        assert_eq!(result["bottleneck"], part, "{flags}");
        assert!(warning_kinds(&result).contains(&"overloaded"), "{flags}");
    }
}

#[test]
fn a_transfer_takes_its_bytes_over_the_bandwidth_under_every_engine() {
    for engine in ["vllm", "sglang", "trtllm"] {
        let flags = format!("--engine {engine} --num-prompts 1 --kv-transfer-bandwidth 10");
        let result = json(&format!("simulate {LLAMA} {flags} --constants handover_us=2000"));
        let split = &result["ttft_split"];
        // 1,024 tokens of 128 KiB, and 2 ms of messages.
        assert_near(number(&split["transfer_ms"]), 1024.0 * 131_072.0 / 10e6 + 2.0, 1e-3);
        let parts: f64 = split.as_object().unwrap().values().map(number).sum();
        assert_near(parts, number(&result["mean_ttft_ms"]), 1e-9);
    }
}

#[test]
fn each_pool_has_its_own_gpus_flags_and_price_and_the_scenario_repeats_the_run() {
    let sandbox = Sandbox::new();
    let pools = "--prefill-replicas 2 --prefill-args=--max-num-batched-tokens=4096 --decode-gpu h200 \
                 --decode-tp 2 --price h100=2,h200=3 --router prefix-aware --kv-offloading-size 400";
    let result = sandbox.json(&format!("simulate {LLAMA} {pools} --num-prompts 20 --out out"));
    let both = |key: &str| Value::from_iter([0, 1].map(|pool| result["pools"][pool][key].clone()));
    assert_eq!(both("gpu"), serde_json::json!(["h100", "h200"]));
    assert_eq!(both("max_num_batched_tokens"), serde_json::json!([4096, 8192]));
    assert_eq!(both("router"), serde_json::json!(["prefix-aware", "least-loaded"]));
    let hours = number(&result["duration"]) / 3600.0;
    assert_near(number(&result["cost"]), (2.0 * 2.0 + 2.0 * 3.0) * hours, 1e-9);
    assert_eq!(sandbox.json("simulate out/scenario.toml"), result);
}

#[test]
fn an_autoscaled_pool_starts_at_its_minimum_and_is_paid_for_as_it_grows() {
    let scaling = "--autoscale requests --autoscale-target 1 --min-replicas 2 --max-replicas 3 \
                   --autoscale-interval 0.25 --price h100=3600";
    let load = "--linear-cost 10000,0 --num-prompts 8 --output-len 100";
    let result = json(&format!("simulate {LLAMA} {load} {scaling}"));
    assert_eq!(result["pools"][0]["peak_replicas"], 3);
    // Two for the whole second, and a third from the first decision on.
    assert_near(number(&result["cost"]), 2.0 + 0.75, 1e-9);
}

#[test]
fn flags_that_change_nothing_are_pointed_out() {
    for (words, expected) in [
        ("step --decode 8 --decode-tp 2", "one replica's"),
        ("simulate --num-prompts 1 --router-cache-weight 2", "--router prefix-aware"),
        ("simulate --num-prompts 1 --router-delay 2", "--router-delay"),
        ("simulate --num-prompts 1 --price a100=2", "no --price is for h100"),
        ("simulate --num-prompts 1 --decode-args=--kv-cache-dtype=fp8", "converted"),
        ("simulate --num-prompts 1 --kv-offloading-size 8", "GiB of KV in GPU memory"),
    ] {
        let warnings = json(&format!("{words} {LLAMA}"))["warnings"].to_string();
        assert!(warnings.contains(expected), "{words}: {warnings}");
    }
}

#[test]
fn bad_fleet_flags_are_refused_with_a_fix() {
    for (flags, expected) in [
        ("--router-delay -1", "--router-delay"),
        ("--request-timeout 0", "--request-timeout"),
        ("--max-queued-requests 0", "--max-queued-requests"),
        ("--prefill-tp 3", "the prefill pool"),
        ("--prefill-args=--bad", "--prefill-args"),
        ("--prefill-args=--seed=1", "not one pool's to set"),
        ("--decode-args=--max-queued-requests=1", "rejects no request"),
        ("--replicas 2 --decode-tp 2", "--prefill-replicas"),
        ("--min-replicas 2", "without --autoscale"),
        ("--autoscale queue --replicas 5 --max-replicas 2", "from 5"),
        ("--kv-offloading-size -1", "--kv-offloading-size"),
        ("--kv-disk-size 500", "add --kv-offloading-size"),
        ("--kv-offloading-size 500 --kv-disk-bandwidth 3", "add --kv-disk-size"),
        ("--kv-offloading-size 500 --no-enable-prefix-caching", "add --enable-prefix-caching"),
    ] {
        let message = Sandbox::new().refusal(&format!("simulate {LLAMA} {flags}"));
        assert!(message.contains(expected) && message.contains("fix: "), "{flags}: {message}");
    }
}

#[test]
#[ignore = "needs SERVESIM_SHARED"]
fn prefix_aware_routing_has_over_one_and_a_half_times_the_hits_of_round_robin() {
    let fleet = format!("--model llama-3.1-8b --gpu h200 --replicas 8 --workload {MOONCAKE}");
    let [aware, blind] = ["prefix-aware", "round-robin"].map(|router| {
        let result = Sandbox::with_shared().json(&format!("simulate {fleet} --router {router}"));
        number(&result["prefix_cache_hit_rate"])
    });
    assert!(aware > 1.5 * blind, "{aware} beside {blind}");
}

#[test]
#[ignore = "needs SERVESIM_SHARED"]
fn with_unlimited_memory_the_hit_rate_is_that_of_the_file() {
    let sandbox = Sandbox::with_shared();
    let (mut seen, mut hits, mut tokens) = (HashSet::new(), 0, 0);
    for line in sandbox.read(MOONCAKE).lines() {
        let row: Value = serde_json::from_str(line).unwrap();
        let length = row["input_length"].as_u64().unwrap();
        let ids = row["hash_ids"].as_array().unwrap().iter().map(|id| id.as_u64().unwrap());
        let known = ids.clone().take_while(|id| seen.contains(id)).count() as u64;
        // Only whole blocks of 16 are cached, and the last token is always computed.
        hits += (512 * known).min(length - 1) / 16 * 16;
        tokens += length;
        seen.extend(ids);
    }
    // Few large steps, as a debug build audits the whole cache after each.
    let server = "--linear-cost 10000000,0 --block-size 16 --num-gpu-blocks-override 100000000 \
                  --max-num-seqs 10000 --max-num-batched-tokens 10000000";
    let result = sandbox.json(&format!("simulate {server} --workload {MOONCAKE}"));
    assert_eq!(number(&result["prefix_cache_hit_rate"]), hits as f64 / tokens as f64);
}

#[test]
fn the_number_of_threads_changes_no_byte_of_a_result() {
    let flags = "simulate --model qwen3-30b-a3b --gpu h200 --dp 2 --replicas 3 --num-prompts 6000 \
                 --input-len 90..110 --output-len 2..4 --request-rate 150 --json --out run";
    let [one, three] = ["1", "3"].map(|threads| {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command();
        command.env("RAYON_NUM_THREADS", threads).args(flags.split_whitespace());
        let printed = command.assert().success().get_output().stdout.clone();
        (printed, sandbox.read("run/series.csv"), sandbox.read("run/requests.csv"))
    });
    assert!(one == three);
}
