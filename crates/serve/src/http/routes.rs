//! Who answers which path, what is checked first, and the short answers.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde::Deserialize;
use serde_json::{Value, json};
use servesim_base::Nanos;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use super::prompt::{Message, conversation, unreadable};
use super::request::read;
use super::{Answer, Server, completions, embeddings, json, stopping};
use crate::frontend::Refusal;
use crate::job::Command;

type Shared = Arc<Server>;

pub fn all(server: &Shared) -> Router {
    let settings = &server.settings;
    let mut router = Router::new()
        .route("/health", get(()))
        .route("/health_generate", get(()))
        .route("/ping", get(()))
        .route("/metrics", get(metrics))
        .route("/prometheus/metrics", get(metrics));
    let version = json!({"version": settings.facts.deployment.engine_version});
    let pages = [("/version", version), ("/v1/models", models(server))];
    for (path, page) in pages.into_iter().chain(settings.frontend.pages(settings)) {
        router = router.route(path, get(move || async move { json(StatusCode::OK, &page) }));
    }
    router = router
        .route("/v1/completions", posted(completions::complete))
        .route("/v1/chat/completions", posted(completions::chat))
        .route("/v1/embeddings", posted(embeddings::embed));
    // Clients trim their prompts by these, so an estimate would be worse than none.
    if settings.tokenizer.is_real() {
        router =
            router.route("/tokenize", posted(tokenize)).route("/detokenize", posted(detokenize));
    }
    let refuse = |status: StatusCode| {
        move || async move { json(status, &json!({"detail": status.canonical_reason()})) }
    };
    router
        .fallback(refuse(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED))
        .layer(middleware::from_fn_with_state(server.clone(), admit))
        .with_state(server.clone())
}

/// For a connection beyond the limit.
pub fn full(server: &Shared) -> Router {
    let refuse = |State(server): State<Shared>| async move {
        let most = server.settings.max_connections;
        let message = format!("The server has its {most} connections; see --max-connections.");
        server.respond(Err(Refusal::unavailable(&message)))
    };
    Router::new().fallback(refuse).with_state(server.clone())
}

fn posted<F: Future<Output = Answer> + Send + 'static>(
    handler: fn(Shared, Request) -> F,
) -> MethodRouter<Shared> {
    post(move |State(server): State<Shared>, request| async move {
        server.respond(handler(server.clone(), request).await)
    })
}

async fn admit(State(server): State<Shared>, request: Request, next: Next) -> Response {
    let settings = &server.settings;
    if server.clock.now() < settings.ready_at {
        return server.respond(Err(Refusal::unavailable("The server is starting up.")));
    }
    if settings.frontend.needs_key(request.uri().path())
        && !has_key(request.headers(), &settings.api_keys)
    {
        return server.respond(Err(Refusal::new(StatusCode::UNAUTHORIZED, "Unauthorized")));
    }
    next.run(request).await
}

fn has_key(headers: &HeaderMap, keys: &[String]) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // Digests are compared, so that the time taken says nothing of a key.
    keys.is_empty()
        || given
            .is_some_and(|it| keys.iter().any(|key| Sha256::digest(key) == Sha256::digest(it.1)))
}

fn models(server: &Server) -> Value {
    let settings = &server.settings;
    let card = |id: &String, root: &String, parent: Option<&String>| {
        json!({
            "id": id,
            "object": "model",
            "created": server.clock.unix_seconds(server.clock.instant(Nanos::ZERO)) as u64,
            "owned_by": settings.frontend.owner(),
            "root": root,
            "parent": parent,
            "max_model_len": parent.is_none().then_some(settings.facts.max_model_len),
        })
    };
    let base = settings.names.iter().map(|name| card(name, &settings.root, None));
    let adapters = settings.adapters.iter().map(|name| card(name, name, settings.names.first()));
    json!({"object": "list", "data": Vec::from_iter(base.chain(adapters))})
}

async fn metrics(State(server): State<Shared>) -> Response {
    let (answer, families) = oneshot::channel();
    _ = server.commands.send(Command::Scrape(server.index, answer));
    let text = families.await.ok().and_then(|it| TextEncoder::new().encode_to_string(&it).ok());
    server.respond(
        text.map(|it| ([(header::CONTENT_TYPE, TEXT_FORMAT)], it).into_response())
            .ok_or_else(stopping),
    )
}

async fn tokenize(server: Shared, request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Body {
        prompt: Option<String>,
        messages: Option<Vec<Message>>,
        tools: Option<Value>,
        add_special_tokens: Option<bool>,
    }
    read(server, request, |server, body: Body| {
        let settings = &server.settings;
        let tokens = match (body.prompt, body.messages) {
            (Some(text), _) => settings
                .tokenizer
                .encode(&text, body.add_special_tokens != Some(false))
                .map_err(unreadable)?,
            (_, messages) => {
                conversation(settings, &messages.unwrap_or_default(), body.tools.as_ref())?.tokens
            }
        };
        let longest = settings.facts.max_model_len;
        Ok(json(
            StatusCode::OK,
            &json!({"count": tokens.len(), "max_model_len": longest, "tokens": tokens}),
        ))
    })
    .await
}

async fn detokenize(server: Shared, request: Request) -> Answer {
    #[derive(Deserialize)]
    struct Body {
        tokens: Vec<u32>,
    }
    read(server, request, |server, body: Body| {
        let prompt = server.settings.tokenizer.decode(&body.tokens).map_err(unreadable)?;
        Ok(json(StatusCode::OK, &json!({"prompt": prompt})))
    })
    .await
}
