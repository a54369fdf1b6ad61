//! Reading a request's body, and the fields that all requests for a model have.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use futures_util::StreamExt;
use rustc_hash::FxBuildHasher;
use serde::de::DeserializeOwned;
use servesim_files::excerpt;

use super::{Server, stopping};
use crate::frontend::Refusal;
use crate::job::Sender;
use crate::settings::Settings;

const BODY_TIME: Duration = Duration::from_secs(60);
/// A larger body is read on a thread of its own, so that other clients' tokens are not held up.
const QUICK_BODY: usize = 16 << 10;
/// Up to this multiple of the limit is read and dropped, since many clients look for an answer
/// only once they have sent it all.
const MOST_DRAINED: usize = 8;

/// Parses the body, and makes something of it with `prepare`.
pub async fn read<B: DeserializeOwned, T: Send + 'static>(
    server: Arc<Server>,
    request: Request,
    prepare: impl FnOnce(&Server, B) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "The body took too long to arrive.");
    let body = tokio::time::timeout(BODY_TIME, body(request, server.settings.max_body))
        .await
        .map_err(slow)??;
    let is_quick = body.len() <= QUICK_BODY;
    let work = move || prepare(&server, parse(&body)?);
    if is_quick {
        work()
    } else {
        tokio::task::spawn_blocking(work).await.map_err(|_| stopping())?
    }
}

async fn body(request: Request, limit: usize) -> Result<Vec<u8>, Refusal> {
    let (mut chunks, mut body, mut size) = (request.into_body().into_data_stream(), Vec::new(), 0);
    while size <= limit.saturating_mul(MOST_DRAINED)
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|_| Refusal::bad("body", "The body broke off."))?;
        size += chunk.len();
        body.extend_from_slice(if size <= limit { &chunk } else { &[] });
    }
    let message = || format!("The body is over {} MB; see --max-body-mb.", limit / 1_000_000);
    if size <= limit {
        Ok(body)
    } else {
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message()))
    }
}

fn parse<B: DeserializeOwned>(body: &[u8]) -> Result<B, Refusal> {
    let invalid = |error: &serde_json::Error| {
        Refusal::bad("body", format!("The body is not valid JSON: {error}."))
    };
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Refusal::bad("body", "The body is not a JSON object."));
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let field =
            Some(error.path().to_string()).filter(|it| it != ".").unwrap_or("body".to_owned());
        // It may quote a whole prompt.
        let cause = String::from_iter(error.inner().to_string().chars().take(200));
        match error.inner().is_data() {
            true => Refusal::bad(&field, format!("`{field}` is not valid: {cause}.")),
            false => invalid(error.inner()),
        }
    })?;
    json.end().map(|()| parsed).map_err(|error| invalid(&error))
}

/// The name to answer under, and who sent a request.
pub fn sender(
    settings: &Settings,
    model: Option<&str>,
    priority: Option<i32>,
    cache_salt: Option<&str>,
) -> Result<(String, Sender), Refusal> {
    let model = model.filter(|it| !it.is_empty()).unwrap_or(&settings.names[0]);
    // SGLang writes an adapter as MODEL:NAME.
    let is_it =
        |name: &String| model == name || model.rsplit_once(':').is_some_and(|it| it.1 == name);
    let adapter = settings.adapters.iter().position(is_it);
    let is_base = settings.names.iter().any(|it| it == model)
        || settings.takes_root && settings.root == model;
    if adapter.is_none() && !is_base && settings.frontend.checks_model() {
        let message = format!("The model `{}` does not exist.", excerpt(model));
        return Err(Refusal { status: StatusCode::NOT_FOUND, ..Refusal::bad("model", message) });
    }
    let sender = Sender {
        priority: priority.unwrap_or(0),
        adapter: adapter.map(|index| index as u16),
        salt: cache_salt.map_or(0, |salt| FxBuildHasher.hash_one(salt)),
        is_streaming: false,
    };
    Ok((adapter.map_or(&settings.names[0], |index| &settings.adapters[index]).clone(), sender))
}
