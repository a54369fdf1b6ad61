//! Requests to the one server that the user named. It uses no proxy and follows no redirect.

use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use serde_json::Value;
use servesim_base::{Error, Result};
use servesim_files::excerpt;
use servesim_model::web_client;
use ureq::http::{Request, Response, Uri};
use ureq::{Agent, Body};

const LARGEST_ANSWER: u64 = 32 << 20;
const LONGEST_QUOTE: usize = 300;
/// For the pages that describe the server.
const PAGE_TIME: Duration = Duration::from_secs(10);

/// Not `Debug`, since it holds the key.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    /// Without `/v1`.
    base: String,
    key: Option<String>,
    /// No request outlasts it.
    pub end: Instant,
}

/// Why a request or a load has no result.
#[derive(Debug)]
pub enum Failure {
    /// Another try may work.
    Passing {
        error: Error,
        retry_after: Duration,
    },
    /// Another kind of request may.
    Unsupported(Error),
    Lasting(Error),
    OutOfTime,
    Stopped,
}

impl Failure {
    pub fn into_error(self) -> Error {
        match self {
            Self::Passing { error, .. } | Self::Unsupported(error) | Self::Lasting(error) => error,
            Self::OutOfTime => Error::new("the time was up").fix("raise --max-seconds"),
            Self::Stopped => Error::new("interrupted"),
        }
    }
}

/// What one streamed answer showed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Streamed {
    pub first_token: Duration,
    pub last_token: Duration,
    /// Those that had tokens.
    pub chunks: u32,
    /// By the server's `usage`.
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub cached_tokens: u32,
}

impl Client {
    pub fn new(url: &str, key: Option<String>, connections: u32, end: Instant) -> Result<Self> {
        let connections = connections as usize;
        let config = web_client()
            .max_idle_connections(connections)
            .max_idle_connections_per_host(connections);
        // Servers close idle connections after as little as five seconds.
        let agent = config.max_idle_age(Duration::from_secs(2)).build().into();
        Ok(Self { agent, base: base_of(url)?, key, end })
    }

    pub fn get(&self, path: &str) -> Result<String, Failure> {
        let response = self.send(path, None)?;
        Ok(text_of(response))
    }

    /// A page that the server need not have.
    pub fn json(&self, path: &str) -> Option<Value> {
        serde_json::from_str(&self.get(path).ok()?).ok()
    }

    /// Times the tokens of an answer. It hangs up once the load `is_over`.
    pub fn stream(
        &self,
        path: &str,
        body: &Value,
        is_over: &dyn Fn() -> bool,
    ) -> Result<Streamed, Failure> {
        let body = body.to_string();
        let (start, mut streamed) = (Instant::now(), Streamed::default());
        let reader = self.send(path, Some(body))?.into_body().into_reader().take(LARGEST_ANSWER);
        let mut has_ended = false;
        for line in BufReader::new(reader).lines().take_while(|_| !is_over()) {
            let line = line.map_err(|error| self.broken(path, &error))?;
            let data = line.strip_prefix("data:").map(str::trim);
            let chunk = data.and_then(|it| serde_json::from_str::<Value>(it).ok());
            let reason = chunk.as_ref().map(|it| &it["choices"][0]["finish_reason"]);
            has_ended |= data == Some("[DONE]") || reason.is_some_and(Value::is_string);
            match chunk {
                Some(chunk) if !chunk["error"].is_null() => {
                    return Err(self.broken(path, &chunk["error"]));
                }
                Some(chunk) => streamed.add(&chunk, start.elapsed()),
                None => {}
            }
        }
        if streamed.chunks == 0 {
            let error = Error::new("the answer has no streamed tokens").at(path);
            return Err(Failure::Unsupported(error.fix("probe a server that streams")));
        }
        if has_ended { Ok(streamed) } else { Err(self.broken(path, &"the stream broke off")) }
    }

    fn send(&self, path: &str, body: Option<String>) -> Result<Response<Body>, Failure> {
        let left = self.end.checked_duration_since(Instant::now()).ok_or(Failure::OutOfTime)?;
        let (method, patience) =
            if body.is_some() { ("POST", left) } else { ("GET", left.min(PAGE_TIME)) };
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        if let Some(key) = &self.key {
            request = request.header("Authorization", format!("Bearer {key}"));
        }
        let request = request.header("Content-Type", "application/json");
        let response = match body {
            Some(body) => self.run(request.body(body), patience),
            None => self.run(request.body(()), patience),
        };
        let response = response.map_err(|error| self.broken(path, &error))?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.refused(path, response))
        }
    }

    fn run(
        &self,
        request: ureq::http::Result<Request<impl ureq::AsSendBody>>,
        patience: Duration,
    ) -> Result<Response<Body>, ureq::Error> {
        self.agent
            .run(self.agent.configure_request(request?).timeout_global(Some(patience)).build())
    }

    fn refused(&self, path: &str, response: Response<Body>) -> Failure {
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (status, location, retry_after) =
            (response.status(), header("Location"), header("Retry-After"));
        let said = location.unwrap_or_else(|| text_of(response));
        let error =
            Error::new(format!("the server answered {status}: {}", self.quoted(&said))).at(path);
        match status.as_u16() {
            300..=399 => Failure::Lasting(
                error.fix("no redirect is followed; give that address if you trust it"),
            ),
            401 | 403 => {
                Failure::Lasting(error.fix("give its key with --api-key or SERVESIM_API_KEY"))
            }
            408 | 429 | 500 | 502.. => {
                let retry_after =
                    Duration::from_secs(retry_after.and_then(|it| it.parse().ok()).unwrap_or(0));
                Failure::Passing {
                    error: error.fix("wait until it is ready and idle"),
                    retry_after,
                }
            }
            _ => Failure::Unsupported(
                error.fix("give the address of an OpenAI-compatible server that generates text"),
            ),
        }
    }

    fn broken(&self, path: &str, cause: &dyn std::fmt::Display) -> Failure {
        if Instant::now() >= self.end {
            return Failure::OutOfTime;
        }
        let error = Error::new(format!("the request failed: {}", self.quoted(&cause.to_string())));
        let error = error
            .at(format!("{}{path}", self.base))
            .fix("check the address, and that the server is up");
        Failure::Passing { error, retry_after: Duration::ZERO }
    }

    /// A server may repeat the key in what it says.
    fn quoted(&self, text: &str) -> String {
        let text =
            self.key.iter().fold(text.trim().to_owned(), |text, key| text.replace(key, "REDACTED"));
        text.chars().take(LONGEST_QUOTE).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

impl Streamed {
    fn add(&mut self, chunk: &Value, time: Duration) {
        let (choice, usage) = (&chunk["choices"][0], &chunk["usage"]);
        let is_filled = |key| choice["delta"][key].as_str().is_some_and(|it| !it.is_empty());
        // A special token has no text, but the chunk that only ends a stream has no token.
        let has_text = choice["text"]
            .as_str()
            .is_some_and(|it| !it.is_empty() || choice["finish_reason"].is_null());
        if has_text || ["content", "reasoning", "reasoning_content"].into_iter().any(is_filled) {
            self.first_token = if self.chunks == 0 { time } else { self.first_token };
            (self.last_token, self.chunks) = (time, self.chunks + 1);
        }
        let count =
            |it: &Value| it.as_u64().and_then(|it| u32::try_from(it).ok()).filter(|&it| it > 0);
        self.input_tokens = count(&usage["prompt_tokens"]).or(self.input_tokens);
        self.output_tokens = count(&usage["completion_tokens"]).or(self.output_tokens);
        self.cached_tokens =
            count(&usage["prompt_tokens_details"]["cached_tokens"]).unwrap_or(self.cached_tokens);
    }

    pub fn generated(&self) -> u32 {
        self.output_tokens.unwrap_or(self.chunks)
    }

    /// `None` unless its tokens came at different times.
    pub fn tpot(&self) -> Option<Duration> {
        (self.last_token - self.first_token)
            .checked_div(self.generated() - 1)
            .filter(|it| !it.is_zero())
    }
}

fn text_of(response: Response<Body>) -> String {
    let mut body = response.into_body();
    body.with_config().limit(LARGEST_ANSWER).lossy_utf8(true).read_to_string().unwrap_or_default()
}

/// People give a host, a root, or any address under `/v1`.
fn base_of(url: &str) -> Result<String> {
    if url.contains(['@', '?', '#']) {
        let error = Error::new("the URL has a password or a query, which could end up in messages");
        return Err(error.fix("leave that out, and give a key with --api-key"));
    }
    let whole =
        if url.contains("://") { url.trim().to_owned() } else { format!("http://{}", url.trim()) };
    let base = whole.parse::<Uri>().ok().and_then(|uri| {
        let scheme = uri.scheme_str().filter(|it| ["http", "https"].contains(it))?;
        let path = format!("{}/", uri.path());
        let root = path.rsplit_once("/v1/").map_or(&*path, |it| it.0).trim_end_matches('/');
        Some(format!("{scheme}://{}{root}", uri.authority()?))
    });
    base.ok_or_else(|| {
        Error::new(format!("`{}` is not a web address", excerpt(url)))
            .fix("write it like http://localhost:8000")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_usual_spelling_of_a_server_gives_its_root() {
        for url in
            ["gpu:8000", "http://gpu:8000/", "HTTP://gpu:8000/v1", "gpu:8000/v1/chat/completions"]
        {
            assert_eq!(base_of(url).as_deref(), Ok("http://gpu:8000"), "{url}");
        }
        assert_eq!(base_of("https://gw/team/v1/").as_deref(), Ok("https://gw/team"));
        assert!(["ftp://gpu", "", "a b"].map(base_of).iter().all(Result::is_err));
    }
}
