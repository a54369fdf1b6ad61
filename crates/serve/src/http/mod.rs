//! The HTTP side: `listener` takes connections, `routes` says who answers what, `request` and
//! `prompt` read bodies, and `completions` and `embeddings` answer with what a `call` to the driver brings.

mod call;
mod completions;
mod embeddings;
mod listener;
mod prompt;
mod request;
mod routes;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub use self::listener::Http;
use crate::clock::Clock;
use crate::frontend::Refusal;
use crate::job::Command;
use crate::lag::Lag;
use crate::settings::Settings;

/// What the handlers of one port share.
struct Server {
    index: usize,
    settings: Arc<Settings>,
    clock: Clock,
    commands: mpsc::Sender<Command>,
    lag: Lag,
    /// The jobs so far, on all ports.
    jobs: Arc<AtomicU64>,
}

type Answer = Result<Response, Refusal>;

impl Server {
    fn respond(&self, answer: Answer) -> Response {
        answer.unwrap_or_else(|refusal| json(refusal.status, &refusal.body(&self.settings)))
    }
}

fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let text = serde_json::to_vec(body).expect("an answer has only text keys");
    (status, [(header::CONTENT_TYPE, "application/json")], text).into_response()
}

fn stopping() -> Refusal {
    Refusal::unavailable("The server is shutting down.")
}
