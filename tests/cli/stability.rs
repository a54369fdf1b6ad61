//! The verdict on whether a deployment keeps up, on servers whose capacity is known by arithmetic.

use serde_json::Value;

use crate::support::{LLAMA, Sandbox, TEN_MS_STEPS, assert_near, json, number, warning_kinds};

/// Takes 20 requests at once, each for 0.2 s: 100 requests a second.
const HUNDRED_A_SECOND: &str =
    "--max-num-seqs 20 --no-async-scheduling --input-len 8 --output-len 20";

fn run(flags: &str) -> Value {
    json(&format!("simulate {TEN_MS_STEPS} {HUNDRED_A_SECOND} {flags}"))
}

#[test]
fn the_verdict_goes_by_capacity_however_short_the_run() {
    // Ten requests never fill the slots, so none of them waits.
    for flags in ["--num-prompts 10", "--num-prompts 400", "--num-prompts 400 --seed 1"] {
        for (rate, verdict) in [(80, "steady"), (110, "overloaded"), (400, "overloaded")] {
            let result = run(&format!("--request-rate {rate} {flags}"));
            assert_eq!(result["stability"], verdict, "{rate} {flags}");
            assert_eq!(warning_kinds(&result).contains(&"overloaded"), verdict == "overloaded");
        }
    }
}

#[test]
fn an_overloaded_run_says_how_much_is_sustained_by_any_number_of_replicas() {
    for replicas in [1, 3] {
        let rate = 125 * replicas;
        let result = run(&format!("--replicas {replicas} --request-rate {rate} --num-prompts 50"));
        assert_near(number(&result["sustained_share"]), 0.8, 0.02);
    }
}

#[test]
fn conversations_on_a_large_fleet_get_the_verdict_of_its_capacity() {
    // Each replica has one slot, and so takes 50 turns or 25 conversations a second.
    let fleet = "--replicas 256 --max-num-seqs 1 --output-len 2 --turns 2 --think-time 0.01 \
                 --router least-loaded --num-prompts 100";
    for (each, verdict) in [(18, "steady"), (40, "overloaded")] {
        assert_eq!(run(&format!("{fleet} --request-rate {}", 256 * each))["stability"], verdict);
    }
}

#[test]
fn a_large_fleet_gets_no_credit_for_the_hits_that_a_small_one_has_by_luck() {
    // A turn takes 0.1 s without its history. 5% of them find it among 256, and 25% among 32.
    let result = json(
        "simulate --linear-cost 1000,100 --num-gpu-blocks-override 100000 --replicas 256 \
         --router random --turns 20 --input-len 1000 --turn-input-len 1 --output-len 1 \
         --think-time 0.01 --request-rate 145 --num-prompts 50",
    );
    assert_ne!(result["stability"], "steady");
}

#[test]
fn a_load_at_capacity_is_unsure() {
    let result = run("--request-rate 100 --num-prompts 50");
    assert_eq!(
        (&result["stability"], warning_kinds(&result)),
        (&"unsure".into(), vec!["unsettled"])
    );
}

#[test]
fn a_full_decode_pool_or_link_overloads_a_fleet_too() {
    let fleet = "--prefill-replicas 1 --num-prompts 10 --request-rate";
    assert_eq!(run(&format!("{fleet} 70"))["stability"], "steady");
    assert_eq!(run(&format!("{fleet} 130"))["stability"], "overloaded");
    // A prompt's megabyte of KV takes 20 ms on this link.
    let link = format!("{LLAMA} --kv-transfer-bandwidth 0.05");
    assert_eq!(run(&format!("{fleet} 70 {link}"))["stability"], "overloaded");
}

#[test]
fn a_trace_that_is_survived_only_because_it_ends_is_overloaded() {
    let sandbox = Sandbox::new();
    let verdict = |rate: u32| {
        let rows = (0..15).map(|id| format!("{},8,20\n", f64::from(id) / f64::from(rate)));
        let header = "arrival_s,input_tokens,output_tokens\n".to_owned();
        sandbox.write("burst.csv", header + &String::from_iter(rows));
        let flags = "--max-num-seqs 20 --no-async-scheduling --workload burst.csv";
        sandbox.json(&format!("simulate {TEN_MS_STEPS} {flags}"))["stability"].clone()
    };
    assert_eq!([verdict(70), verdict(150)], ["steady", "overloaded"]);
}

#[test]
fn one_replica_that_gets_all_the_long_requests_of_a_trace_is_overloaded() {
    let sandbox = Sandbox::new();
    // Each of two replicas gets 70 a second. One's take 0.38 s, in 20 slots.
    let rows =
        (0..16).map(|id| format!("{},8,{}\n", f64::from(id) / 140.0, [38, 2][id as usize % 2]));
    let header = "arrival_s,input_tokens,output_tokens\n".to_owned();
    sandbox.write("turns.csv", header + &String::from_iter(rows));
    let flags = "--max-num-seqs 20 --no-async-scheduling --replicas 2 --workload turns.csv";
    assert_eq!(
        sandbox.json(&format!("simulate {TEN_MS_STEPS} {flags}"))["stability"],
        "overloaded"
    );
}

#[test]
fn a_schedule_s_lull_counts_at_its_end_as_at_its_start() {
    for schedule in ["0:200,1:200,1:0,9:0", "0:0,8:0,8:200,9:200"] {
        assert_eq!(
            run(&format!("--rate-schedule {schedule}"))["stability"],
            "steady",
            "{schedule}"
        );
    }
}

#[test]
fn a_cache_that_a_surge_would_make_thrash_for_good_is_not_steady() {
    // With its history cached a conversation computes 690 tokens, and without it about 3,300.
    let flags = "--linear-cost 1000,100 --num-gpu-blocks-override 260 --block-size 128 --turns 5 \
                 --max-model-len 1024 --input-len 640 --turn-input-len 8 --output-len 2 \
                 --think-time 1 --num-prompts 20 --request-rate";
    let at = |rate: f64| json(&format!("simulate {flags} {rate}"));
    assert_eq!(at(2.0)["stability"], "steady");
    let doubted = [5.0, 5.25, 5.5, 5.75].into_iter().map(at).find(|it| it["stability"] != "steady");
    assert!(doubted.unwrap()["warnings"].to_string().contains("never recovers"));
}

#[test]
fn clients_that_wait_are_steady_and_a_flood_is_not() {
    assert_eq!(run("--max-concurrency 50 --num-prompts 200")["stability"], "steady");
    assert_eq!(run("--num-prompts 400")["stability"], "overloaded");
}

#[test]
fn a_run_lasts_from_its_first_arrival_to_its_last_time_out() {
    let sandbox = Sandbox::new();
    // At noon, a request of 0.1 s. Nine seconds later, one that is given up after a second.
    sandbox.write("noon.csv", "arrival_s,input_tokens,output_tokens\n43200,8,10\n43209,8,500\n");
    let flags = "--workload noon.csv --request-timeout 1 --no-async-scheduling";
    let result = sandbox.json(&format!("simulate {TEN_MS_STEPS} {flags}"));
    assert_near(number(&result["duration"]), 10.0, 0.002);
    assert_near(number(&result["output_throughput"]), 1.0, 0.002);
    assert_near(number(&result["gpu_hours"]), 10.0 / 3600.0, 0.002);
}

#[test]
fn a_sweep_has_the_verdict_of_each_point() {
    let flags = "--num-prompts 10 --vary request-rate=50,200";
    let sweep = json(&format!("sweep {TEN_MS_STEPS} {HUNDRED_A_SECOND} {flags}"));
    let verdicts = [0, 1].map(|point| sweep["points"][point]["stability"].clone());
    assert_eq!(verdicts, ["steady", "overloaded"]);
}

#[test]
fn the_queue_autoscaler_settles_under_a_steady_load() {
    // Three replicas keep up, and two do not.
    let scaling = "--autoscale queue --autoscale-interval 1 --startup-delay 4 --scale-down-delay 5";
    let result = run(&format!("--request-rate 220 --num-prompts 14000 --replicas 3 {scaling}"));
    assert!(number(&result["pools"][0]["peak_replicas"]) <= 4.0, "{}", result["pools"]);
    assert!(number(&result["p99_ttft_ms"]) < 200.0);
}
