//! What passes between the handlers of HTTP requests and the driver.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use prometheus::proto::MetricFamily;
use servesim_engine::Dropped;
use tokio::sync::{mpsc, oneshot};

use crate::tokenizer::Reply;

pub enum Command {
    Submit(Job),
    /// The client of the job with this number has hung up.
    Abort(u64),
    /// Asks for the metrics of a server.
    Scrape(usize, oneshot::Sender<Vec<MetricFamily>>),
}

/// One HTTP request. To the engine, each of its choices is a request.
pub struct Job {
    pub number: u64,
    /// Which port it came to.
    pub server: usize,
    pub arrival: Instant,
    pub choices: Vec<Choice>,
    pub sender: Sender,
    /// Unbounded, so that a slow reader never holds the driver up. Its requests' lengths bound it.
    pub updates: mpsc::UnboundedSender<Update>,
}

/// What a client says of all its choices.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sender {
    pub priority: i32,
    pub adapter: Option<u16>,
    /// The hash of its `cache_salt`.
    pub salt: u64,
    pub is_streaming: bool,
}

#[derive(Debug, Clone)]
pub struct Choice {
    pub prompt: Arc<Prompt>,
    pub max_tokens: u32,
    pub reply: Reply,
}

#[derive(Debug, Default)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Where among them its images are.
    pub images: Vec<Range<u32>>,
}

/// A job gets `Accepted` or `Dropped` first.
#[derive(Debug, Clone, Copy)]
pub enum Update {
    Accepted,
    Tokens { choice: u32, count: u32, due: Instant },
    Finished { choice: u32, cached_tokens: u32, due: Instant },
    Dropped(Dropped),
}

impl Prompt {
    pub fn length(&self) -> u32 {
        self.tokens.len().try_into().unwrap_or(u32::MAX)
    }
}

impl Choice {
    /// As the API calls it.
    pub fn finish_reason(&self) -> &'static str {
        if self.ends_at_max_tokens() { "length" } else { "stop" }
    }

    pub fn ends_at_max_tokens(&self) -> bool {
        self.reply.tokens == self.max_tokens
    }
}
