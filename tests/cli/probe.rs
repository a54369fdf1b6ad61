//! `servesim probe`, against `serve` and against servers that misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::live::{Live, Running};
use crate::support::{LLAMA, Sandbox, TEN_MS_STEPS, assert_near, number};

const MODELS: &str = "200 OK\r\n\r\n{\"data\": [{\"id\": \"=mine\", \"max_model_len\": 600}]}";

/// Answers each request with what `answer` makes of its path and body: a status, headers and a body.
/// Returns its URL, and the paths so far.
fn mock(
    answer: impl Fn(&str, Value) -> String + Send + 'static,
) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, paths) = (
        format!("http://{}", listener.local_addr().unwrap()),
        Arc::<Mutex<Vec<String>>>::default(),
    );
    let seen = paths.clone();
    std::thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            let mut reader = BufReader::new(&connection);
            let head = Vec::from_iter(
                (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
            );
            let length =
                head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let body =
                serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
            let Some(path) = head.first().and_then(|it| it.split(' ').nth(1)) else { continue };
            seen.lock().unwrap().push(path.to_owned());
            let text = answer(path, body).replacen("\r\n", "\r\nConnection: close\r\n", 1);
            _ = write!(&connection, "HTTP/1.1 {text}");
        }
    });
    (url, paths)
}

/// A chat's stream of four tokens.
fn four_tokens(prompt_tokens: usize) -> String {
    let token = json!({"choices": [{"delta": {"content": "x"}}]});
    let usage =
        json!({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 4}});
    format!(
        "200 OK\r\n\r\n{}data: {usage}\n\ndata: [DONE]\n\n",
        format!("data: {token}\n\n").repeat(4)
    )
}

#[test]
fn its_table_has_what_the_server_told_and_the_very_requests_that_it_sent() {
    let flags = "--max-model-len 700 --kv-cache-dtype fp8 --block-size 32 --max-num-seqs 77 --api-key hush-hush --record sent.jsonl";
    let mut server = Live::start(&format!("{LLAMA} {flags} --served-model-name chat"));
    let (sandbox, url) = (&server.sandbox, &server.urls[0]);
    assert!(sandbox.refusal(&format!("probe {url}")).contains("--api-key"));
    let words = format!(
        "probe {url}/v1 --api-key hush-hush --gpu h100 --max-num-seqs 77 --max-concurrency 3 --max-seconds 16"
    );
    assert_eq!(sandbox.json(&format!("{words} --dry-run"))["runs"], json!([]));
    assert_eq!(server.metric("vllm:prompt_tokens_total"), 0.0);

    let probe = sandbox.json(&format!("{words} --out runs.csv --profile-out profile.json"));
    let runs = probe["runs"].as_array().unwrap();
    assert!(
        runs.iter()
            .map(|it| number(&it["max_concurrency"]))
            .eq([1.0, 1.0, 1.0, 3.0, 2.0, 3.0, 3.0, 3.0])
    );
    assert!(
        ![probe.to_string(), sandbox.read("runs.csv"), sandbox.read("profile.json")]
            .concat()
            .contains("hush")
    );
    let row = &sandbox.rows("runs.csv")[0];
    assert_eq!([&*row["model"], &row["engine_version"]], ["meta-llama/Llama-3.1-8B", "0.36.0"]);
    for flag in
        ["--max-model-len 700", "--kv-cache-dtype fp8", "--block-size 32", "--max-num-seqs 77"]
    {
        assert!(row["simulate_args"].contains(flag), "{flag}: {row:?}");
    }
    let profile: Value = serde_json::from_str(&sandbox.read("profile.json")).unwrap();
    assert_eq!(
        profile["measurements"][0]["data"]["kv_cache"]["bytes_above_estimate"]
            .as_i64()
            .map(i64::signum),
        Some(0)
    );
    assert_eq!(
        sandbox.json("validate runs.csv --profile profile.json")["points"]
            .as_array()
            .unwrap()
            .len(),
        8
    );

    server.stop();
    let ends = ["input_min", "input_max", "output_min", "output_max", "num_prompts"]
        .map(|it| runs[0][it].to_string());
    let load = format!(
        "--input-len {}..{} --output-len {}..{} --num-prompts {}",
        ends[0], ends[1], ends[2], ends[3], ends[4]
    );
    let lengths = |load: &str| {
        server.sandbox.text(&format!("simulate {TEN_MS_STEPS} {load} --out run"));
        Vec::from_iter(
            server
                .sandbox
                .rows("run/requests.csv")
                .iter()
                .map(|it| it["input_tokens"].clone() + " " + &it["output_tokens"]),
        )
    };
    // The first two warmed the server up.
    assert!(lengths("--workload sent.jsonl")[2..].starts_with(&lengths(&load)));
}

#[test]
fn ctrl_c_keeps_the_runs_that_finished_and_hangs_up_on_the_rest() {
    let server = Live::start(&format!("{TEN_MS_STEPS} --max-model-len 20000"));
    let mut probe = Running::start(
        &server.sandbox,
        &format!("probe {} --out runs.csv --max-seconds 24", server.urls[0]),
    );
    probe.wait_for("measured:");
    probe.signal("INT");
    let result = probe.result();
    assert!(result["warnings"].to_string().contains("of 8 loads ran: interrupted"), "{result}");
    assert_eq!(server.sandbox.rows("runs.csv").len(), result["runs"].as_array().unwrap().len());
    server.wait_until("vllm:num_requests_running{", 0.0);
}

#[test]
fn it_falls_back_to_chat_backs_off_and_goes_by_the_servers_counts() {
    let requests = Mutex::new(0..);
    let (url, _) = mock(move |path, body| match (path, body["messages"][0]["content"].as_str()) {
        ("/v1/models", _) => MODELS.to_owned(),
        (_, Some(_)) if requests.lock().unwrap().next() == Some(3) => {
            "429 Too Many\r\n\r\n".to_owned()
        }
        (_, Some(text)) => four_tokens(text.split(' ').count() + 11),
        _ => "404 Not Found\r\n\r\n".to_owned(),
    });
    let sandbox = Sandbox::new();
    let mut probe =
        Running::start(&sandbox, &format!("probe {url} --out runs.csv --max-concurrency 2"));
    assert!(probe.wait_for("warning:").contains("429"));
    let result = probe.result();
    let (first, warnings) = (&result["runs"][0], result["warnings"].to_string());
    // The 11 tokens of the template were allowed for.
    assert_eq!([&first["input_min"], &first["input_max"]], [64, 192]);
    assert_near(number(&first["output_min"]) + number(&first["output_max"]), 2.0 * 4.0, 0.15);
    assert!(warnings.contains("ignore_eos") && !warnings.contains("prompt lengths"), "{warnings}");
    assert_eq!(sandbox.rows("runs.csv")[5]["model"], "'=mine");
}

#[test]
fn it_shortens_prompts_that_are_refused_and_does_not_time_a_stream_that_broke_off() {
    let requests = Mutex::new(0..);
    let (url, _) = mock(move |path, body| {
        let tokens = body["prompt"].as_str().unwrap_or_default().split(' ').count();
        match path {
            "/v1/models" => "200 OK\r\n\r\n{\"data\": [{\"id\": \"mine\"}]}".to_owned(),
            "/v1/completions" if requests.lock().unwrap().next() == Some(0) => {
                four_tokens(tokens).replace("[DONE]", "")
            }
            "/v1/completions" if tokens <= 2000 => four_tokens(tokens),
            _ => "400 Too Long\r\n\r\n".to_owned(),
        }
    });
    let sandbox = Sandbox::new();
    let mut probe = Running::start(&sandbox, &format!("probe {url} --max-concurrency 2"));
    assert!(probe.wait_for("warning:").contains("broke off"));
    assert_eq!(probe.result()["runs"].as_array().unwrap().len(), 8);
}

#[test]
fn it_follows_no_redirect_repeats_no_key_and_gives_up_on_time() {
    let sandbox = Sandbox::new();
    let (elsewhere, reached) = mock(|_, _| MODELS.to_owned());
    let location = format!("307 Moved\r\nLocation: {elsewhere}/v1/models\r\n\r\n");
    let (url, _) = mock(move |_, _| location.clone());
    let output =
        sandbox.command().args(["probe", &url]).env("ALL_PROXY", &elsewhere).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("no redirect is followed"));
    assert!(reached.lock().unwrap().is_empty());

    let (url, _) = mock(|_, _| "401 No\r\n\r\nhush-hush is wrong".to_owned());
    assert!(
        sandbox.refusal(&format!("probe {url} --api-key hush-hush")).contains("REDACTED is wrong")
    );
    assert!(
        !sandbox.refusal(&format!("probe {}", url.replace("//", "//me:hush@"))).contains("hush")
    );

    let unknown =
        sandbox.refusal(&format!("probe {elsewhere} --gpu h100 --out a.csv --profile-out a.json"));
    assert!(unknown.contains("give --model"), "{unknown}");

    let silent = Live::start("--linear-cost 900000000,0 --num-gpu-blocks-override 1000");
    assert!(
        sandbox
            .refusal(&format!("probe {} --max-seconds 1 --out a.csv", silent.urls[0]))
            .contains("--max-seconds")
    );
    assert!(!sandbox.path("a.csv").exists());
}
