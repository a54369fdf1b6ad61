//! The hub client against mock servers on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::*;

const TOKEN: &str = "hf_made_up_token";

/// A server that answers each request by its path, and keeps the requests' heads.
struct Mock {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    fn start(answer: impl Fn(&str) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                seen.lock().unwrap().push(head.clone());
                let _ = stream.write_all(answer(head.split(' ').nth(1).unwrap()).as_bytes());
            }
        });
        Self { url, requests }
    }

    fn hub(&self, home: &TempDir, more: &[(&str, &str)]) -> Hub {
        let home = home.path().to_str().unwrap();
        let vars = [("HF_ENDPOINT", &*self.url), ("HF_HOME", home), ("HF_TOKEN", TOKEN)];
        Hub::from_vars(|name| {
            more.iter().chain(&vars).find(|(key, _)| *key == name).map(|(_, v)| (*v).to_owned())
        })
    }

    fn tokens_seen(&self) -> Vec<bool> {
        self.requests.lock().unwrap().iter().map(|head| head.contains(TOKEN)).collect()
    }
}

fn reply(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn redirect(to: &str) -> String {
    reply(307, "").replacen("\r\n", &format!("\r\nLocation: {to}\r\n"), 1)
}

fn failure(answer: impl Fn(&str) -> String + Send + 'static) -> String {
    let home = tempdir().unwrap();
    let error = Mock::start(answer).hub(&home, &[]).checkpoint("acme/tiny").unwrap_err();
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0, "a failure caches nothing");
    assert!(!error.to_string().contains(TOKEN));
    error.to_string()
}

#[test]
fn a_download_is_kept_and_then_works_offline() {
    let server = Mock::start(|path| match path {
        "/acme/tiny/resolve/main/config.json" => reply(200, r#"{"a": 1}"#),
        "/acme/tiny/resolve/main/hf_quant_config.json" => reply(200, r#"{"b": 2}"#),
        _ => reply(404, ""),
    });
    let home = tempdir().unwrap();
    let offline = server.hub(&home, &[("HF_HUB_OFFLINE", "1")]);
    assert!(offline.checkpoint("acme/tiny").unwrap_err().to_string().contains("HF_HUB_OFFLINE"));
    let expected = Checkpoint {
        config: json!({"a": 1}),
        quant_config: Some(json!({"b": 2})),
        modules: None,
        doubt: None,
    };
    assert_eq!(server.hub(&home, &[]).checkpoint("acme/tiny").unwrap(), expected);
    assert_eq!(offline.checkpoint("acme/tiny").unwrap(), expected);
    assert_eq!(server.tokens_seen(), [true, true]);
}

#[test]
fn the_snapshot_of_main_in_the_local_cache_comes_first() {
    let (server, home, cache) =
        (Mock::start(|_| reply(500, "")), tempdir().unwrap(), tempdir().unwrap());
    let repository = cache.path().join("models--acme--tiny");
    for (file, text) in [
        ("refs/main", "b2"),
        ("snapshots/a1/config.json", "1"),
        ("snapshots/b2/config.json", "2"),
        (".no_exist/b2/hf_quant_config.json", ""),
    ] {
        fs::create_dir_all(repository.join(file).parent().unwrap()).unwrap();
        fs::write(repository.join(file), text).unwrap();
    }
    let hub = server.hub(&home, &[("HF_HUB_CACHE", cache.path().to_str().unwrap())]);
    assert_eq!(hub.checkpoint("acme/tiny").unwrap().config, 2);
    assert!(server.tokens_seen().is_empty());
}

#[test]
fn a_snapshot_without_its_quantisation_file_never_passes_silently_as_bf16() {
    let (server, home) = (Mock::start(|_| reply(200, r#"{"b": 2}"#)), tempdir().unwrap());
    for name in ["tiny", "tiny-NVFP4"] {
        let repository = home.path().join(format!("hub/models--acme--{name}"));
        for (file, text) in [("refs/main", "a1"), ("snapshots/a1/config.json", "{}")] {
            fs::create_dir_all(repository.join(file).parent().unwrap()).unwrap();
            fs::write(repository.join(file), text).unwrap();
        }
    }
    let offline = server.hub(&home, &[("HF_HUB_OFFLINE", "1")]);
    assert!(offline.checkpoint("acme/tiny").unwrap().doubt.is_some());
    assert!(offline.checkpoint("acme/tiny-NVFP4").unwrap_err().to_string().contains(QUANT_CONFIG));
    for hub in [server.hub(&home, &[]), offline] {
        assert_eq!(hub.checkpoint("acme/tiny-NVFP4").unwrap().quant_config, Some(json!({"b": 2})));
    }
}

#[test]
fn the_token_follows_a_redirect_only_within_the_hub() {
    let other = Mock::start(|_| reply(200, r#"{"quantization_config": {}}"#));
    let elsewhere = format!("{}/blob", other.url);
    let server =
        Mock::start(move |path| redirect(if path == "/moved" { &elsewhere } else { "/moved" }));
    server.hub(&tempdir().unwrap(), &[]).checkpoint("acme/tiny").unwrap();
    assert_eq!((server.tokens_seen(), other.tokens_seen()), (vec![true, true], vec![false]));
}

#[test]
fn each_bad_answer_is_explained() {
    assert!(failure(|_| reply(401, TOKEN)).contains("set HF_TOKEN"));
    assert!(failure(|_| reply(404, "")).contains("check the spelling"));
    assert!(failure(|_| reply(503, "")).contains("503"));
    assert!(failure(|_| reply(200, "<html>")).contains("not JSON"));
    assert!(failure(|_| reply(200, "{} ").trim_end().to_owned()).contains("cannot download"));
    assert!(failure(|_| redirect("/again")).contains("lead nowhere"));
    assert!(failure(|_| reply(200, &" ".repeat(17 << 20))).contains("over 16 MiB"));
}

#[test]
fn a_silent_server_times_out() {
    let server = Mock::start(|_| {
        loop {
            std::thread::park();
        }
    });
    let home = tempdir().unwrap();
    let hub = Hub { timeout: Duration::from_millis(50), ..server.hub(&home, &[]) };
    assert!(hub.checkpoint("acme/tiny").unwrap_err().to_string().contains("timed out"));
}

#[test]
fn a_broken_token_is_not_shown() {
    let (server, home) = (Mock::start(|_| reply(200, "{}")), tempdir().unwrap());
    let hub = server.hub(&home, &[("HF_TOKEN", "first\nsecond")]);
    let message = hub.checkpoint("acme/tiny").unwrap_err().to_string();
    assert!(message.contains("HF_TOKEN has") && !message.contains("first"), "{message}");
}

#[test]
fn only_an_owner_and_a_name_make_an_id() {
    assert!(is_id("Qwen/Qwen2.5-0.5B_x"));
    for text in ["../x", "a/..", "a/b/c", "/a", "a/", "a\\b/c", "a/b?x", "a/b%2f", "a--b/c", "a"] {
        assert!(!is_id(text), "{text}");
    }
}
