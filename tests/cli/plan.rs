//! `plan` on small spaces, checked by `simulate` and by arithmetic.

use serde_json::Value;

use crate::support::{LLAMA, Sandbox, assert_near, number};

/// Servers that take one request at a time, for ten steps of 10 ms: ten requests a second each.
const TEN_A_SECOND: &str = "--model llama-3.1-8b --linear-cost 10000,0 --no-async-scheduling \
    --max-num-seqs 1 --max-num-batched-tokens 2048 --tp 1 --pp 1 --input-len 16 --output-len 10";

fn queue(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.json(&format!("plan {TEN_A_SECOND} --disaggregation off {flags}"))
}

fn simulate(sandbox: &Sandbox, candidate: &Value, more: &str) -> Value {
    let args = candidate["simulate_args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    sandbox.json(&format!("simulate {} {more}", Vec::from_iter(args).join(" ")))
}

#[test]
fn the_winner_is_the_cheapest_that_simulating_everything_finds_on_any_number_of_threads() {
    let sandbox = Sandbox::new();
    let load = "--input-len 1500 --output-len 8 --request-rate 50 --burstiness inf";
    let tuning = "--pp 1 --max-num-seqs 256 --max-num-batched-tokens 8192";
    let question = format!(
        "plan {LLAMA} {load} {tuning} --tp 1,2 --max-gpus 6 --disaggregation off \
         --slo p99_ttft_ms=150 --slo p99_tpot_ms=15"
    );
    let plan = sandbox.json(&format!("{question} --threads 1"));
    assert_eq!(plan, sandbox.json(&format!("{question} --threads 3")));

    let meets = |tp: u64, replicas: u64| {
        let layout = format!("--tp {tp} --replicas {replicas}");
        let run = sandbox.json(&format!("simulate {LLAMA} {load} {tuning} {layout}"));
        number(&run["p99_ttft_ms"]) <= 150.0 && number(&run["p99_tpot_ms"]) <= 15.0
    };
    let fewest = |tp| (1..=6 / tp).find(|&replicas| meets(tp, replicas)).map(|it| it * tp);
    let mut expected = Vec::from_iter([1, 2].into_iter().filter_map(fewest));
    expected.sort_unstable();
    let found =
        plan["candidates"].as_array().unwrap().iter().map(|it| it["gpus"].as_u64().unwrap());
    assert!(expected[0] > 1);
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn the_winner_repeats_its_run_and_holds_on_new_seeds() {
    let sandbox = Sandbox::new();
    let plan = queue(&sandbox, "--gpu h100 --request-rate 25 --slo p99_ttft_ms=400 --out best");
    let winner = &plan["candidates"][0];
    assert_eq!(simulate(&sandbox, winner, "")["p99_ttft_ms"], winner["p99_ttft_ms"]);
    assert_eq!(sandbox.json("simulate best/scenario.toml")["p99_ttft_ms"], winner["p99_ttft_ms"]);
    let tails = (100..110).map(|seed| simulate(&sandbox, winner, &format!("--seed {seed}")));
    assert!(tails.filter(|run| number(&run["p99_ttft_ms"]) <= 400.0).count() >= 9);
    let command = winner["pools"][0]["serve_command"].as_str().unwrap();
    assert!(command.starts_with("vllm serve meta-llama/") && command.contains("--max-num-seqs 1"));
    assert!(plan["bench_command"].as_str().unwrap().contains("--request-rate 25"));
}

#[test]
fn a_queue_that_grows_slowly_does_not_pass_a_loose_target() {
    // Two servers fall behind by 2%, which a run of 50 s hides from a target of a minute.
    let flags = "--gpu h100 --request-rate 20.4 --num-prompts 50 --slo p99_ttft_ms=60000";
    assert_eq!(queue(&Sandbox::new(), flags)["candidates"][0]["gpus"], 3);
}

#[test]
fn prices_limits_spares_and_peaks_change_what_to_rent() {
    let sandbox = Sandbox::new();
    let priced = "--request-rate 15 --burstiness inf --price h100=2,h200=3";
    let winner = |more: &str| queue(&sandbox, &format!("{priced} {more}"))["candidates"][0].clone();
    let plain = winner("");
    assert_eq!((&plain["pools"][0]["gpu"], number(&plain["cost_per_hour"])), (&"h100".into(), 4.0));
    // 150 tokens a second are 0.54 million an hour, and two servers take a third more.
    assert_near(number(&plain["cost_per_million_output_tokens"]), 4.0 / 0.54, 0.01);
    assert!((0.27..0.34).contains(&number(&plain["headroom"])));
    assert_eq!(winner("--gpu-limit h100=1 --max-gpus 8")["pools"][0]["gpu"], "h200");
    assert_eq!(winner("--headroom 0.5 --spare-replicas 1")["gpus"], 4);
}

#[test]
fn with_no_load_it_finds_the_most_that_the_gpus_take() {
    let plan = queue(&Sandbox::new(), "--gpu h100 --max-gpus 3 --burstiness inf");
    let rate = number(&plan["candidates"][0]["load"]["request_rate"]);
    assert!((28.5..=30.0).contains(&rate), "{rate}");
}

#[test]
fn a_trace_is_planned_at_its_own_times() {
    let sandbox = Sandbox::new();
    let rows = (0..400).map(|id| format!("{},16,10\n", f64::from(id) / 25.0));
    let header = "arrived_at,num_prefill_tokens,num_decode_tokens\n";
    sandbox.write("trace.csv", header.to_owned() + &String::from_iter(rows));
    let servers = TEN_A_SECOND.split(" --input-len").next().unwrap();
    let plan = sandbox.json(&format!(
        "plan {servers} --gpu h100 --max-gpus 4 --workload trace.csv --goodput ttft:50"
    ));
    assert_eq!([&plan["candidates"][0]["gpus"], &plan["candidates"][0]["num_prompts"]], [3, 400]);
}

#[test]
fn each_pool_of_a_disaggregated_fleet_gets_its_own_size() {
    // A prompt takes one step, so one prefill server does; outputs take about ten.
    let flags = "--gpu h100 --request-rate 25 --burstiness inf --disaggregation on --max-gpus 8";
    let plan = Sandbox::new().json(&format!("plan {TEN_A_SECOND} {flags} --slo p99_ttft_ms=200"));
    let pools = &plan["candidates"][0]["pools"];
    assert_eq!([&pools[0]["replicas"], &pools[1]["replicas"]], [1, 3]);
    assert!(pools[1]["serve_command"].as_str().unwrap().contains("kv_consumer"));
}

#[test]
fn a_pipeline_ranks_after_tp_at_equal_cost_and_ep_takes_no_row_of_its_own() {
    let flags = "--model qwen3-30b-a3b --gpu h200 --request-rate 1 --tp 1,2 --pp 1,2 --dp 1";
    let plan = queue(&Sandbox::new(), &format!("{flags} --max-gpus 2"));
    let layouts = plan["candidates"].as_array().unwrap().iter().map(|it| &it["pools"][0]);
    let layouts = Vec::from_iter(layouts.map(|it| [&it["tp"], &it["pp"]]));
    assert_eq!(layouts, [[1, 1], [2, 1], [1, 2]]);
}

#[test]
fn the_bench_command_sends_ranges_of_lengths() {
    let sandbox = Sandbox::new();
    let bench = |load: &str| {
        let plan = queue(&sandbox, &format!("--gpu h100 --max-gpus 2 --request-rate 1 {load}"));
        plan["bench_command"].as_str().unwrap().to_owned()
    };
    let both = bench("--input-len 15..25 --output-len 3..5");
    assert!(both.contains("-input-len 20 ") && both.contains("-range-ratio 0.25 "), "{both}");
    let one = bench("--input-len 10..30");
    assert!(one.contains(r#"-range-ratio '{"input":0.5,"output":0}'"#), "{one}");
}

#[test]
fn requests_that_pile_up_in_the_batch_before_any_waits_are_overload() {
    // Each token adds 0.1 ms to a step, so a request of 50 takes 5 ms: 200 a second at most.
    let flags = "--linear-cost 1000,100 --max-num-seqs 1024 --input-len 1 --output-len 50 \
                 --gpu h100 --request-rate 215 --slo p99_ttft_ms=500";
    assert_eq!(queue(&Sandbox::new(), flags)["candidates"][0]["gpus"], 2);
}

#[test]
fn a_short_trace_is_a_rate_to_sustain_unless_it_has_a_deadline() {
    let sandbox = Sandbox::new();
    // Twelve requests at 25 a second, which one server would work off in 1.2 s.
    let rows = (0..12).map(|id| format!("{},16,10\n", f64::from(id) / 25.0));
    let header = "arrival_s,input_tokens,output_tokens\n";
    sandbox.write("burst.csv", header.to_owned() + &String::from_iter(rows));
    let servers = TEN_A_SECOND.split(" --input-len").next().unwrap();
    let question = format!("plan {servers} --gpu h100 --disaggregation off --workload burst.csv");
    let gpus = |more| sandbox.json(&format!("{question} {more}"))["candidates"][0]["gpus"].clone();
    assert_eq!([gpus("--slo p99_ttft_ms=5000"), gpus("--deadline 2")], [3, 1]);
}

#[test]
fn a_deadline_gets_the_fewest_gpus_that_meet_it_and_their_cost() {
    // 300 requests are 30 s of work, so four servers take 7.5 s and three take 10.
    let plan = queue(&Sandbox::new(), "--num-prompts 300 --deadline 9 --price h100=3.6");
    let winner = &plan["candidates"][0];
    assert_eq!(winner["gpus"], 4);
    assert_near(number(&winner["duration"]), 7.5, 0.01);
    assert_near(number(&winner["cost"]), 30.0 * 3.6 / 3600.0, 0.01);
}

#[test]
fn clients_that_only_wait_add_no_capacity() {
    let flags = "--gpu h100 --max-gpus 1 --max-num-seqs 8 --max-concurrency 2 --goal capacity";
    let plan = queue(&Sandbox::new(), &format!("{flags} --slo p99_tpot_ms=100"));
    let clients = number(&plan["candidates"][0]["load"]["max_concurrency"]);
    assert!((8.0..=10.0).contains(&clients), "{clients}");
}

#[test]
fn each_type_of_gpu_has_its_best_or_its_nearest_miss() {
    let flags = "--gpu h100,h200,b200 --gpu-limit h100=8,h200=8,b200=1 --request-rate 15 --top 1";
    let plan = queue(&Sandbox::new(), flags);
    let best =
        |gpu: &str| ["gpus", "meets_slo"].map(|key| plan["best_by_gpu"][gpu][key].to_string());
    assert_eq!(
        [best("h100"), best("h200"), best("b200")],
        [["2", "true"], ["2", "true"], ["1", "false"]]
    );
}

#[test]
fn when_nothing_fits_the_nearest_miss_names_its_target() {
    let flags = "--gpu h100 --max-gpus 2 --request-rate 2 --slo p99_tpot_ms=8,p99_ttft_ms=900";
    let sandbox = Sandbox::new();
    let miss = &queue(&sandbox, flags)["candidates"][0];
    assert_eq!(miss["meets_slo"], false);
    assert_near(number(&miss["targets"][0]["margin"]), 1.0 - 10.0 / 8.0, 1e-9);
    let text = sandbox.text(&format!("plan {TEN_A_SECOND} {flags}"));
    assert!(text.contains("nearest misses") && text.contains("p99_tpot_ms=8 is missed"), "{text}");
}

#[test]
fn a_question_that_cannot_be_answered_says_what_to_change() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--gpu h100", "--model"),
        ("--model qwen3-8b", "no --gpu"),
        ("--model deepseek-r1 --gpu h100 --max-gpus 2", "no layout within --max-gpus 2"),
        ("--model qwen3-8b --gpu h100 --tp 1,x", "--tp: `x`"),
        ("--model qwen3-8b --gpu h100 --tp 8 --max-gpus 4", "raise --max-gpus"),
        ("--model qwen3-8b --gpu h100,h200 --price h100=2", "--price h200="),
        ("--model qwen3-8b --gpu h100 --goal cheapest", "--request-rate"),
        ("--model qwen3-8b --gpu h100 --max-concurrency 8", "--slo"),
        ("--model qwen3-8b --gpu h100 --deadline 60", "--num-prompts"),
        ("--model qwen3-8b --gpu h100 --deadline 9 --num-prompts 20 --request-rate 1", "20 s"),
        ("--model qwen3-8b --gpu h100 --kv-cache-dtype auto,fp88", "fp88"),
        ("--model qwen3-8b --gpu h100 --kv-offloading-size 0,-5", "--kv-offloading-size"),
        ("--model qwen3-8b --gpu h100 --slo attainment=0.9", "--goodput"),
        ("--model qwen3-8b --gpu h100 --max-gpus 1 --workload nowhere.csv", "nowhere.csv"),
    ] {
        let message = sandbox.refusal(&format!("plan {flags}"));
        assert!(message.contains(expected), "{flags}: {message}");
    }
    assert_eq!(sandbox.run("plan --slo p98_ttft_ms=5").status.code(), Some(2));
}
