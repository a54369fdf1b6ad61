//! How the engines' API servers differ. This is the one place that picks among them.

mod sglang;
mod trtllm;
mod vllm;

use axum::http::StatusCode;
use serde_json::{Value, json};
use servesim_sim::{Engine, ServerFacts};

use crate::kv_events::Encoding;
use crate::metrics::Series;
use crate::settings::Settings;

pub trait Frontend: Sync + Send {
    /// What `/v1/models` says.
    fn owner(&self) -> &'static str;

    /// Whether it refuses a model that it does not serve.
    fn checks_model(&self) -> bool {
        false
    }

    /// Whether a path is closed without the API key.
    fn needs_key(&self, path: &str) -> bool {
        !["/health", "/metrics", "/prometheus"].iter().any(|open| path.starts_with(open))
    }

    /// Whether an error's fields stand under `error`, as OpenAI has them.
    fn nests_errors(&self, _facts: &ServerFacts) -> bool {
        false
    }

    /// The `max_tokens` that a request runs with, given its prompt and what it `asked` for.
    fn max_tokens(
        &self,
        prompt: u32,
        asked: Option<u32>,
        facts: &ServerFacts,
    ) -> Result<u32, Refusal>;

    /// Its Prometheus metrics, among which is one for TTFT.
    fn series(&self, settings: &Settings) -> Vec<Series>;

    /// The paths at which it describes itself, beside those that all have.
    fn pages(&self, _settings: &Settings) -> Vec<(&'static str, Value)> {
        Vec::new()
    }

    /// `None` unless it publishes KV-cache events as vLLM does.
    fn kv_event_encoding(&self, _facts: &ServerFacts) -> Option<Encoding> {
        None
    }
}

pub fn of(engine: Engine) -> &'static dyn Frontend {
    match engine {
        Engine::Sglang => &sglang::Sglang,
        Engine::Trtllm => &trtllm::Trtllm,
        _ => &vllm::Vllm,
    }
}

/// Why a request gets no answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
    /// The field at fault.
    pub param: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None }
    }

    pub fn bad(param: &str, message: impl Into<String>) -> Self {
        Self { param: Some(param.to_owned()), ..Self::new(StatusCode::BAD_REQUEST, message) }
    }

    pub fn unavailable(message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn body(&self, settings: &Settings) -> Value {
        if self.status == StatusCode::UNAUTHORIZED {
            return json!({"error": self.message});
        }
        let mut nested = self.body_in_stream();
        if settings.frontend.nests_errors(&settings.facts) {
            return nested;
        }
        nested["error"]["object"] = "error".into();
        nested["error"].take()
    }

    /// Within a stream, every engine nests it.
    pub fn body_in_stream(&self) -> Value {
        let Self { status, message, param } = self;
        let kind = status.canonical_reason().unwrap_or_default().replace(' ', "") + "Error";
        json!({"error": {"message": message, "type": kind, "param": param, "code": status.as_u16()}})
    }
}

/// The room for an output. An embedding needs none, but counts as one token.
fn room(prompt: u32, facts: &ServerFacts) -> u32 {
    facts.max_model_len.saturating_sub(prompt).max(1)
}
