//! `servesim serve`, as a client meets it. Times are checked by the simulated clock, never the host's.

use serde_json::{Value, json};

use crate::live::{Live, eventually, metric, read_all, request};
use crate::support::{LLAMA, Sandbox, TEN_MS_STEPS, assert_near, json, number};

const COMPLETIONS: &str = "/v1/completions";
const CHAT: &str = "/v1/chat/completions";
const RUNNING: &str = "vllm:num_requests_running{";

fn quick(flags: &str) -> Live {
    Live::start(&format!("{TEN_MS_STEPS} --block-size 16 --time-scale 100 {flags}"))
}

fn cached(answer: &Value) -> f64 {
    number(&answer["usage"]["prompt_tokens_details"]["cached_tokens"])
}

fn endless(stream: bool) -> Value {
    json!({"prompt": "a", "max_tokens": 100_000, "stream": stream})
}

#[test]
fn a_lone_request_has_the_latencies_that_simulate_gives_under_each_engine() {
    for (engine, prefix, per_token) in [
        ("vllm", "vllm:", "request_time_per_output_token"),
        ("sglang", "sglang:", "request_time_per_output_token"),
        ("trtllm", "trtllm_", "time_per_output_token"),
    ] {
        let deployment = format!("{LLAMA} --engine {engine}");
        let server = Live::start(&format!("{deployment} --time-scale 10"));
        server.complete(json!({"prompt": vec![7; 3000], "max_tokens": 20}));
        let simulated = json(&format!(
            "simulate {deployment} --input-len 3000 --output-len 20 --num-prompts 1"
        ));
        let millis = |name: &str| 1e3 * server.metric(&format!("{prefix}{name}_seconds_sum"));
        assert_near(millis(per_token), number(&simulated["mean_tpot_ms"]), 1e-6);
        // Its arrival counts from before the body is read, which here takes simulated time too.
        assert!(millis("time_to_first_token") >= number(&simulated["mean_ttft_ms"]) - 1e-6);
        assert_eq!(server.metric(&format!("{prefix}generation_tokens_total")), 20.0);
    }
}

#[test]
fn a_stream_has_a_chunk_for_each_token_and_then_the_usage() {
    let server =
        quick("--speculative-method ngram --num-speculative-tokens 3 --acceptance-rate 0.9");
    let options =
        json!({"include_usage": true, "continuous_usage_stats": true, "include_due_time": true});
    let messages = json!([{"role": "user", "content": [{"type": "text", "text": "two words"}]}]);
    let body = json!({"messages": messages, "max_completion_tokens": 9, "stream": true, "stream_options": options});
    let chunks = server.stream(CHAT, &body);
    let [role, tokens @ .., usage] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!(role["choices"][0]["delta"], json!({"role": "assistant", "content": ""}));
    assert!(
        tokens
            .iter()
            .map(|it| number(&it["usage"]["completion_tokens"]))
            .eq((1..=9).map(f64::from))
    );
    let reasons = tokens.iter().map(|it| it["choices"][0]["finish_reason"].as_str());
    assert!(reasons.eq([None; 8].into_iter().chain([Some("length")])));
    // Three tokens open a message and two close it.
    assert_eq!(
        (&usage["choices"], &usage["usage"]["prompt_tokens"]),
        (&json!([]), &json!(3 + 2 + 2 + 3))
    );
    // A step of 10 ms takes 100 us, and drafts come with the token before them.
    let steps = server.metric("vllm:spec_decode_num_drafts_total");
    assert_eq!(steps + server.metric("vllm:spec_decode_num_accepted_tokens_total"), 8.0);
    assert_near(number(&tokens[8]["due_us"]) - number(&tokens[0]["due_us"]), 100.0 * steps, 0.02);
}

#[test]
fn outputs_end_where_the_request_or_the_flag_says() {
    let end = |server: &Live, body: Value| {
        let answer = server.complete(body);
        (
            number(&answer["usage"]["completion_tokens"]),
            answer["choices"][0]["finish_reason"] == "stop",
        )
    };
    let (plain, natural) = (quick(""), quick("--output-len 5"));
    assert_eq!(end(&plain, json!({"prompt": "a"})), (16.0, false));
    assert_eq!(end(&plain, json!({"prompt": "a", "max_tokens": 300})), (300.0, false));
    assert_eq!(end(&plain, json!({"messages": [{"role": "user", "content": "a"}]})), (256.0, true));
    assert_eq!(end(&natural, json!({"prompt": "a"})), (5.0, true));
    assert_eq!(end(&natural, json!({"prompt": "a", "min_tokens": 7})), (7.0, true));
    assert_eq!(end(&natural, json!({"prompt": "a", "ignore_eos": true})), (16.0, false));
}

#[test]
fn a_later_turn_hits_its_history_and_is_recorded_without_its_text() {
    let mut server = quick("--record load.jsonl --enable-lora --lora-modules mine=/adapters/mine");
    let text = ["private"; 90].join(" ");
    let mut messages = vec![json!({"role": "user", "content": text})];
    let first = server.complete(json!({"messages": messages, "max_tokens": 40}));
    messages.extend([
        first["choices"][0]["message"].clone(),
        json!({"role": "user", "content": "more"}),
    ]);
    // 98 tokens of prompt and 39 of the reply were computed, in blocks of 16.
    assert_eq!(cached(&server.complete(json!({"messages": messages, "max_tokens": 3}))), 128.0);
    for (key, value) in [("cache_salt", "other"), ("model", "mine")] {
        assert_eq!(
            cached(&server.complete(json!({"messages": messages, "max_tokens": 3, key: value}))),
            0.0
        );
    }
    assert_eq!(server.stop()["completed"], 4);
    assert!(!server.sandbox.read("load.jsonl").contains("private"));
    let replay = format!(
        "simulate {TEN_MS_STEPS} --block-size 16 --enable-lora --workload load.jsonl --out run"
    );
    assert_eq!(server.sandbox.json(&replay)["warnings"], json!([]));
    let rows = server.sandbox.rows("run/requests.csv");
    let lengths = rows
        .iter()
        .map(|it| ["input_tokens", "output_tokens", "cached_tokens"].map(|key| &*it[key]));
    assert!(
        lengths.eq([["98", "40", "0"], ["149", "3", "128"], ["149", "3", "0"], ["149", "3", "0"]]),
        "{rows:?}"
    );
}

#[test]
fn a_prefix_is_remembered_while_it_is_cached_however_much_else_comes() {
    let server = Live::start(
        "--linear-cost 10,0 --num-gpu-blocks-override 2000 --block-size 16 --max-model-len 9000",
    );
    let prompt = |first: u32| json!({"prompt": vec![first; 8001], "max_tokens": 1});
    for other in 1..40 {
        assert_eq!(cached(&server.complete(prompt(0))), if other == 1 { 0.0 } else { 8000.0 });
        server.complete(prompt(other));
    }
    assert_eq!(cached(&server.complete(prompt(1))), 0.0);
}

#[test]
fn a_hang_up_aborts_its_request_and_a_stalled_reader_holds_up_nobody() {
    let mut server =
        Live::start(&format!("{TEN_MS_STEPS} --max-num-seqs 2 --max-model-len 150000"));
    let connections = [true, false, true].map(|stream| server.open(&endless(stream)));
    server.wait_until("vllm:num_requests_waiting{", 1.0);
    drop(connections);
    server.wait_until("vllm:request_success_total{", 3.0);
    assert_eq!([RUNNING, "vllm:kv_cache_usage_perc"].map(|it| server.metric(it)), [0.0; 2]);
    assert_eq!(server.stop()["aborted"], 3);

    // Its 20 MB are more than the sockets hold.
    let server =
        Live::start("--linear-cost 10,0 --num-gpu-blocks-override 10000 --max-model-len 150000");
    let stalled = server.open(&endless(true));
    server.wait_until("vllm:generation_tokens_total", 100_000.0);
    server.complete(json!({"prompt": "b"}));
    assert_eq!(read_all(stalled).matches(r#""text":"#).count(), 100_000);
}

#[test]
fn bad_requests_get_their_status_and_the_server_carries_on() {
    let server = quick("--api-key old new --max-body-mb 1 --max-model-len 100");
    let send = |path, body: &str, key| request(&server.urls[0], path, Some(body), key);
    let long = json!({"prompt": vec![1; 100]}).to_string();
    let huge = json!({"prompt": "a".repeat(3_000_000)}).to_string();
    for (path, body, status, said) in [
        (COMPLETIONS, r#"{"prompt": "a"#, 400, "not valid JSON"),
        (COMPLETIONS, "[]", 400, "not a JSON object"),
        (COMPLETIONS, r#"{"prompt": "a"} x"#, 400, "not valid JSON"),
        (COMPLETIONS, r#"{"prompt": [-1]}"#, 400, r#""param":"prompt""#),
        (COMPLETIONS, r#"{"prompt": []}"#, 400, "cannot be empty"),
        (COMPLETIONS, r#"{"prompt": "a", "max_tokens": 0}"#, 400, "at least 1"),
        (COMPLETIONS, r#"{"prompt": "a", "max_tokens": 101}"#, 400, r#""param":"max_tokens""#),
        (COMPLETIONS, r#"{"prompt": "a", "min_tokens": 17}"#, 400, "over max_tokens=16"),
        (COMPLETIONS, r#"{"prompt": "a", "n": 0}"#, 400, "n must be"),
        (COMPLETIONS, r#"{"prompt": "a", "model": "other"}"#, 404, "NotFoundError"),
        (COMPLETIONS, &long, 400, "maximum context length is 100 tokens"),
        (COMPLETIONS, &huge, 413, "over 1 MB"),
        (CHAT, r#"{"prompt": "a"}"#, 400, "`messages` is required"),
        (
            CHAT,
            r#"{"messages": [{"role": "user", "content": [{"image_url": {}}]}]}"#,
            400,
            "multimodal",
        ),
        ("/v1/embeddings", r#"{"input": "a"}"#, 400, "--runner pooling"),
        ("/v1/other", "{}", 404, "Not Found"),
        ("/tokenize", "{}", 404, "Not Found"),
    ] {
        let answer = send(path, body, Some("new"));
        assert!(answer.0 == status && answer.1.contains(said), "{said}: {answer:?}");
    }
    for key in [None, Some("ne"), Some("")] {
        assert_eq!(send(COMPLETIONS, "{}", key), (401, r#"{"error":"Unauthorized"}"#.to_owned()));
    }
    assert_eq!(server.get("/health").0, 200);
    assert_eq!(
        send(COMPLETIONS, r#"{"prompt": "a", "temperature": 2, "stop": null}"#, Some("old")).0,
        200
    );
}

#[test]
fn a_prompt_and_an_output_that_pass_the_context_fare_as_in_that_engine() {
    let answer = |engine: &str| {
        let server = quick(&format!("--max-model-len 100 --engine {engine}"));
        server.post(COMPLETIONS, &json!({"prompt": vec![1; 90], "max_tokens": 20}))
    };
    for shortening in ["vllm", "trtllm"] {
        assert_eq!(answer(shortening).1["usage"]["completion_tokens"], 10);
    }
    let (status, old) = answer("vllm --engine-version 0.20.2");
    assert_eq!((status, &old["error"]["param"]), (400, &json!("input_tokens")));
    let (status, flat) = answer("sglang");
    assert_eq!((status, &flat["object"], &flat["code"]), (400, &json!("error"), &json!(400)));
}

#[test]
fn a_request_that_the_kv_cache_could_never_hold_is_refused_or_cut() {
    for engine in ["vllm", "sglang", "trtllm"] {
        let server = Live::start(&format!(
            "{LLAMA} --engine {engine} --block-size 32 --num-gpu-blocks-override 4 --time-scale 50"
        ));
        let ask = |prompt: usize| {
            server.post(COMPLETIONS, &json!({"prompt": vec![1; prompt], "max_tokens": null}))
        };
        assert_eq!(ask(200).0, 400, "{engine}");
        let (status, answer) = ask(60);
        assert_eq!(status, 200, "{engine}: {answer}");
        assert!(number(&answer["usage"]["total_tokens"]) <= 128.0, "{engine}");
    }
}

#[test]
fn a_full_queue_too_many_connections_and_a_start_up_are_unavailable() {
    let server = Live::start(&format!(
        "{TEN_MS_STEPS} --max-num-seqs 1 --max-queued-requests 1 --max-model-len 150000"
    ));
    let _first = server.open(&endless(true));
    server.wait_until(RUNNING, 1.0);
    let _second = server.open(&endless(true));
    server.wait_until("vllm:num_requests_waiting{", 1.0);
    assert_eq!(server.post(COMPLETIONS, &endless(true)).0, 503);

    let server = quick("--max-connections 1");
    let idle = server.connect();
    assert!(server.get("/health").1.contains("--max-connections"));
    drop(idle);
    eventually("a free connection", || server.get("/health").0 == 200);

    assert_eq!(quick("--startup-delay 100000").get("/health").0, 503);
    let server = quick("--startup-delay 20");
    eventually("the start", || server.get("/health").0 == 200);
}

#[test]
fn each_replica_can_have_a_port_and_a_cache_of_its_own() {
    let server = Live::with(
        Sandbox::new(),
        &format!("{TEN_MS_STEPS} --block-size 16 --replicas 3 --port-per-replica"),
        3,
    );
    let body = json!({"prompt": vec![5; 40], "max_tokens": 1}).to_string();
    for replica in [0, 2, 2] {
        assert_eq!(request(&server.urls[replica], COMPLETIONS, Some(&body), None).0, 200);
    }
    let of_each = |name| Vec::from_iter(server.urls.iter().map(|url| metric(url, name)));
    assert_eq!(of_each("vllm:prompt_tokens_total"), [40.0, 0.0, 80.0]);
    assert_eq!(of_each("vllm:prefix_cache_hits_total"), [0.0, 0.0, 32.0]);
}

#[test]
fn pools_ranks_images_and_an_autoscaler_stand_behind_one_port() {
    let image = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    let chat = |url| json!({"messages": [{"role": "user", "content": [image(url)]}], "max_tokens": 3, "n": 2});
    for (flags, engines) in [
        ("--dp 2 --replicas 2", 4.0),
        ("--prefill-replicas 1 --decode-replicas 2", 3.0),
        ("--autoscale queue", 1.0),
    ] {
        let server = Live::start(&format!(
            "--model qwen3-vl-8b --gpu h100 --image-tokens 500 --time-scale 20 {flags}"
        ));
        let usage = &server.complete(chat("data:one"))["usage"];
        assert_eq!([&usage["prompt_tokens"], &usage["completion_tokens"]], [508, 6], "{flags}");
        assert_eq!(cached(&server.complete(chat("data:two"))), 0.0);
        assert_eq!(server.metric("vllm:cache_config_info"), engines);
        assert_eq!(server.metric("vllm:generation_tokens_total"), 12.0);
    }
}

#[test]
fn a_servers_own_command_gives_its_name_and_key_but_not_its_host() {
    let command = "vllm serve Qwen/Qwen3-8B --host 0.0.0.0 --served-model-name a b --api-key k --max-model-len 2048";
    let server = Live::start(&format!("--gpu h100 --serve-args '{command}'"));
    assert!(server.urls[0].starts_with("http://127.0.0.1:"));
    assert_eq!(server.get("/v1/models").0, 401);
    let models: Value =
        serde_json::from_str(&request(&server.urls[0], "/v1/models", None, Some("k")).1).unwrap();
    let second = ["id", "root", "max_model_len"].map(|key| models["data"][1][key].clone());
    assert_eq!(second, [json!("b"), json!("Qwen/Qwen3-8B"), json!(2048)]);
}

#[test]
fn the_tokenizer_is_found_in_the_hub_cache() {
    let sandbox = Sandbox::new();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "the": 1, "antidisestablishment": 2}, "unk_token": "?"},
    });
    sandbox.write("hub/models--Qwen--Qwen3-8B/refs/main", "abc");
    sandbox.write("hub/models--Qwen--Qwen3-8B/snapshots/abc/tokenizer.json", tokenizer.to_string());
    let server = Live::with(sandbox, "--model qwen3-8b --gpu h100", 1);
    assert_eq!(
        server.post("/tokenize", &json!({"prompt": "antidisestablishment the"})).1["tokens"],
        json!([2, 1])
    );
    let refusal =
        server.sandbox.refusal(&format!("serve {LLAMA} --port 0 --tokenizer nobody/nothing"));
    assert!(refusal.contains("no tokenizer.json"), "{refusal}");
}

#[test]
fn a_signal_ends_streams_with_an_error_or_lets_them_finish() {
    for (flags, last_words) in [("", "shutting down"), ("--shutdown-timeout 60", r#""length""#)] {
        let mut server = Live::start(&format!("{TEN_MS_STEPS} --max-model-len 150000 {flags}"));
        let tokens = if flags.is_empty() { 100_000 } else { 100 };
        let stream = server.open(&json!({"prompt": "a", "max_tokens": tokens, "stream": true}));
        server.wait_until("vllm:prompt_tokens_total", 1.0);
        assert_eq!(server.stop()["aborted"], u32::from(flags.is_empty()));
        let text = read_all(stream);
        assert!(text.contains(last_words) && text.contains("[DONE]"), "{text}");
    }
}

#[test]
fn a_host_that_falls_behind_says_so() {
    // No host takes a step in a nanosecond.
    let mut server = Live::start(
        "--linear-cost 1,0 --num-gpu-blocks-override 400000 --max-model-len 150000 --time-scale 1000",
    );
    let body = json!({"prompt": "a", "max_tokens": 20_000, "n": 20});
    server.complete(body);
    assert!(server.metric("servesim_token_lag_seconds_sum") > 0.005);
    assert!(server.log("warning:").contains("not keeping up"));
    assert_eq!(server.stop()["warnings"][0]["kind"], "lagging");
}

#[test]
fn bad_flags_are_refused_before_anything_is_served() {
    let server = quick("");
    let taken = server.urls[0].rsplit(':').next().unwrap();
    for (flags, said) in [
        (&*format!("--port {taken}"), "cannot listen"),
        ("--time-scale 0", "--time-scale"),
        ("--time-scale nan", "--time-scale"),
        ("--port 65535 --replicas 2 --port-per-replica", "--port"),
        ("--autoscale queue --port-per-replica", "share one port"),
        ("--lora-modules a", "--enable-lora"),
        ("--kv-events-config {\"endpont\":1}", "endpont"),
        ("--kv-events-config {\"publisher\":\"zmq\"} --engine trtllm", "not emulated"),
        ("--record no/such/folder.jsonl", "folder does not exist"),
    ] {
        let refusal = server.sandbox.refusal(&format!("serve {TEN_MS_STEPS} --port 0 {flags}"));
        assert!(refusal.contains(said), "{flags}: {refusal}");
    }
}
