//! `/v1/embeddings`. Equal inputs get the same made-up unit vector.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use servesim_base::{Draws, Purpose};

use super::call::Call;
use super::prompt::Prompts;
use super::request::{read, sender};
use super::{Answer, Server, json, stopping};
use crate::frontend::Refusal;
use crate::job::{Choice, Prompt};
use crate::tokenizer::Reply;

/// For a scheduler without a model.
const USUAL_WIDTH: u32 = 1024;

#[derive(Deserialize)]
struct Body {
    model: Option<String>,
    input: Prompts,
    encoding_format: Option<Format>,
    dimensions: Option<u32>,
    priority: Option<i32>,
    cache_salt: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Float,
    Base64,
}

#[derive(Serialize)]
struct Embeddings {
    #[serde(flatten)]
    head: Value,
    data: Vec<Embedding>,
}

#[derive(Serialize)]
struct Embedding {
    index: usize,
    object: &'static str,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    Packed(String),
}

pub async fn embed(server: Arc<Server>, request: Request) -> Answer {
    let arrival = Instant::now();
    let (model, sender, choices, width, format) =
        read(server.clone(), request, |server, body: Body| {
            let (settings, facts) = (&server.settings, &server.settings.facts);
            let (model, sender) =
                sender(settings, body.model.as_deref(), body.priority, body.cache_salt.as_deref())?;
            if !facts.scheduler.pooling {
                return Err(Refusal::bad(
                    "model",
                    "This model generates text; for embeddings, start it with --runner pooling.",
                ));
            }
            let whole = facts.hidden.unwrap_or(USUAL_WIDTH);
            let width =
                Some(body.dimensions.unwrap_or(whole)).filter(|it| (1..=whole).contains(it));
            let width = width.ok_or_else(|| {
                Refusal::bad("dimensions", format!("dimensions must be from 1 to {whole}."))
            })?;
            let choice = |prompt: Arc<Prompt>| {
                let max_tokens = settings.frontend.max_tokens(prompt.length(), None, facts)?.min(1);
                Ok(Choice { prompt, max_tokens, reply: Reply::default() })
            };
            let choices: Result<Vec<_>, _> =
                body.input.tokenize(settings, "input")?.into_iter().map(choice).collect();
            Ok((model, sender, choices?, width, body.encoding_format))
        })
        .await?;
    let number = server.next_job();
    let mut call = Call::start(server.clone(), number, arrival, choices.clone(), sender).await?;
    // The vectors are made while the simulated server works.
    let answer = tokio::task::spawn_blocking(move || {
        let tokens: u64 = choices.iter().map(|it| u64::from(it.prompt.length())).sum();
        let head = json!({
            "id": format!("embd-{number:016x}"),
            "object": "list",
            "created": server.clock.unix_seconds(arrival) as u64,
            "model": model,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens, "completion_tokens": 0},
        });
        let embedding = |(index, it): (usize, &Choice)| Embedding {
            index,
            object: "embedding",
            embedding: vector(&it.prompt, width, format),
        };
        json(
            StatusCode::OK,
            &Embeddings { head, data: choices.iter().enumerate().map(embedding).collect() },
        )
    });
    call.finish().await?;
    answer.await.map_err(|_| stopping())
}

fn vector(prompt: &Prompt, width: u32, format: Option<Format>) -> Vector {
    let mut draws = Draws::new(0, Purpose::Text, FxBuildHasher.hash_one(&prompt.tokens));
    let size = f64::from(width).sqrt().recip() as f32;
    let values = (0..width).map(|_| if draws.unit() < 0.5 { size } else { -size });
    match format {
        Some(Format::Base64) => Vector::Packed(
            BASE64_STANDARD.encode(Vec::from_iter(values.flat_map(f32::to_le_bytes))),
        ),
        _ => Vector::Floats(values.collect()),
    }
}
