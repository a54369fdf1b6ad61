//! A `servesim serve` on loopback that stops with its test, and requests to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::Sandbox;

pub struct Live {
    pub urls: Vec<String>,
    pub sandbox: Sandbox,
    process: Running,
}

/// A command whose log is read as it comes.
pub struct Running {
    child: Child,
    log: BufReader<ChildStderr>,
}

impl Running {
    pub fn start(sandbox: &Sandbox, words: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_servesim"));
        command.args(shlex::split(words).unwrap()).arg("--json").current_dir(sandbox.path(""));
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", sandbox.path("hub"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { log: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// The rest of the next line that starts with `label`.
    pub fn wait_for(&mut self, label: &str) -> String {
        let mut said = String::new();
        for line in (&mut self.log).lines().map(Result::unwrap) {
            match line.strip_prefix(label) {
                Some(rest) => return rest.trim().to_owned(),
                None => said += &line,
            }
        }
        panic!("it never said {label}: {said}")
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// What it prints once it has ended well.
    pub fn result(&mut self) -> Value {
        let result = serde_json::from_reader(self.child.stdout.take().unwrap()).unwrap();
        assert!(self.child.wait().unwrap().success());
        result
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

impl Live {
    pub fn start(flags: &str) -> Self {
        Self::with(Sandbox::new(), flags, 1)
    }

    pub fn with(sandbox: Sandbox, flags: &str, ports: usize) -> Self {
        let mut process = Running::start(&sandbox, &format!("serve --port 0 {flags}"));
        Self {
            urls: (0..ports).map(|_| process.wait_for("listening:")).collect(),
            sandbox,
            process,
        }
    }

    pub fn log(&mut self, label: &str) -> String {
        self.process.wait_for(label)
    }

    pub fn stop(&mut self) -> Value {
        self.process.signal("TERM");
        self.process.result()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        request(&self.urls[0], path, None, None)
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let (status, text) = request(&self.urls[0], path, Some(&body.to_string()), None);
        (status, serde_json::from_str(&text).unwrap())
    }

    pub fn complete(&self, body: Value) -> Value {
        let path = if body["messages"].is_null() { "completions" } else { "chat/completions" };
        let (status, answer) = self.post(&format!("/v1/{path}"), &body);
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// The chunks of a stream that ends properly.
    pub fn stream(&self, path: &str, body: &Value) -> Vec<Value> {
        let (_, text) = request(&self.urls[0], path, Some(&body.to_string()), None);
        let events = text.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
        events.map(|it| serde_json::from_str(it.strip_prefix("data: ").unwrap()).unwrap()).collect()
    }

    /// Sends a completion, and leaves its answer unread.
    pub fn open(&self, body: &Value) -> TcpStream {
        let mut connection = self.connect();
        let body = body.to_string();
        let head =
            "POST /v1/completions HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length";
        write!(connection, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
        connection
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(self.urls[0].trim_start_matches("http://")).unwrap()
    }

    pub fn metric(&self, start: &str) -> f64 {
        metric(&self.urls[0], start)
    }

    pub fn wait_until(&self, start: &str, value: f64) {
        eventually(start, || self.metric(start) == value);
    }
}

/// The sum of the samples whose line begins with `start`, of which there must be one.
pub fn metric(url: &str, start: &str) -> f64 {
    let (_, text) = request(url, "/metrics", None, None);
    let values =
        text.lines().filter(|it| it.starts_with(start)).map(|it| it.rsplit(' ').next().unwrap());
    values
        .map(|it| it.parse::<f64>().unwrap())
        .reduce(|a, b| a + b)
        .unwrap_or_else(|| panic!("no {start} in {text}"))
}

pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let end = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < end, "{what} never came");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn request(url: &str, path: &str, body: Option<&str>, key: Option<&str>) -> (u16, String) {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let mut request = ureq::http::Request::builder().uri(format!("{url}{path}"));
    request = request.method(if body.is_some() { "POST" } else { "GET" });
    if let Some(key) = key {
        request = request.header("Authorization", format!("Bearer {key}"));
    }
    let agent = config.build().new_agent();
    let mut response = agent.run(request.body(body.unwrap_or_default()).unwrap()).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

pub fn read_all(mut connection: TcpStream) -> String {
    let mut text = String::new();
    connection.read_to_string(&mut text).unwrap();
    text
}
