//! A completion, whole or as server-sent events.

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Instant;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::StreamOptions;
use crate::http::call::Call;
use crate::http::{Answer, json};
use crate::job::{Choice, Update};

/// A reader that is behind gets about so many bytes at a time.
const LARGEST_WRITE: usize = 16 << 10;

/// What the client asked an answer to look like.
pub struct Style {
    pub model: String,
    pub is_chat: bool,
    /// The choices that follow one another for each prompt.
    pub samples: usize,
    pub options: StreamOptions,
}

pub struct Answering {
    call: Call,
    style: Style,
    /// The fields that every chunk has.
    head: Value,
    /// The same as the start of an event. Tokens are too many to go through a `Value` each.
    opening: String,
    /// The tokens of each choice so far.
    sent: Vec<u32>,
}

impl Answering {
    pub fn new(call: Call, style: Style) -> Self {
        let (prefix, object) = if style.is_chat {
            ("chatcmpl", "chat.completion.chunk")
        } else {
            ("cmpl", "text_completion")
        };
        let created = call.server.clock.unix_seconds(Instant::now()) as u64;
        let id = format!("{prefix}-{created:08x}{:08x}", call.number);
        let head = json!({"id": id, "object": object, "created": created, "model": style.model});
        let opening = format!("data: {},", head.to_string().strip_suffix('}').unwrap_or_default());
        Self { sent: vec![0; call.choices.len()], call, style, head, opening }
    }

    pub async fn whole(mut self) -> Answer {
        self.call.finish().await?;
        let tokenizer = &self.call.server.settings.tokenizer;
        let choice = |(index, it): (usize, &Choice)| {
            let pieces = (0..it.reply.tokens).map(|place| tokenizer.piece(it.reply, place));
            let text = String::from_iter(pieces.flat_map(|(space, word, _)| [space, word]));
            let (key, value) = match self.style.is_chat {
                true => ("message", json!({"role": "assistant", "content": text})),
                false => ("text", text.into()),
            };
            json!({"index": index, key: value, "logprobs": null, "finish_reason": it.finish_reason(), "stop_reason": null})
        };
        let mut body = self.head.clone();
        if self.style.is_chat {
            body["object"] = "chat.completion".into();
        }
        body["choices"] = self.call.choices.iter().enumerate().map(choice).collect();
        body["usage"] = self.usage();
        Ok(json(StatusCode::OK, &body))
    }

    pub fn stream(self) -> Response {
        let writes = futures_util::stream::unfold(Some(self), async |answering| {
            let mut answering = answering?;
            let (text, is_last) = answering.next_write().await;
            Some((Ok::<_, Infallible>(text), (!is_last).then_some(answering)))
        });
        let headers = [(header::CONTENT_TYPE, "text/event-stream; charset=utf-8")];
        (headers, Body::from_stream(writes)).into_response()
    }

    /// The next events, and whether they are the last.
    async fn next_write(&mut self) -> (String, bool) {
        let mut text = String::with_capacity(2 * self.opening.len() + 256);
        while text.is_empty() || self.call.has_updates() && text.len() < LARGEST_WRITE {
            let last = match self.call.next().await {
                Ok(Update::Tokens { choice, count, due }) => {
                    (0..count).for_each(|_| self.write_token(&mut text, choice as usize, due));
                    continue;
                }
                Ok(_) if !self.call.is_finished() => continue,
                Ok(_) if self.style.options.include_usage == Some(true) => {
                    format!("{}\"choices\":[],\"usage\":{}}}\n\n", self.opening, self.usage())
                }
                Ok(_) => String::new(),
                Err(refusal) => format!("data: {}\n\n", refusal.body_in_stream()),
            };
            return (text + &last + "data: [DONE]\n\n", true);
        }
        (text, false)
    }

    fn write_token(&mut self, text: &mut String, index: usize, due: Instant) {
        let (choice, place) = (&self.call.choices[index], self.sent[index]);
        let (space, word, _) = self.call.server.settings.tokenizer.piece(choice.reply, place);
        let reason = (place + 1 == choice.reply.tokens).then(|| choice.finish_reason());
        if !self.style.is_chat {
            self.sent[index] += 1;
            return self.write_chunk(text, index, &[r#""text":""#, space, word, "\""], reason, due);
        }
        // As in vLLM, the role is sent only once there is a token.
        if place == 0 {
            self.write_chunk(
                text,
                index,
                &[r#""delta":{"role":"assistant","content":""}"#],
                None,
                due,
            );
        }
        self.sent[index] += 1;
        self.write_chunk(
            text,
            index,
            &[r#""delta":{"content":""#, space, word, "\"}"],
            reason,
            due,
        );
    }

    /// `content` and `reason` need no escapes.
    fn write_chunk(
        &self,
        text: &mut String,
        index: usize,
        content: &[&str],
        reason: Option<&str>,
        due: Instant,
    ) {
        let StreamOptions { include_usage, continuous_usage_stats, include_due_time } =
            self.style.options;
        _ = write!(text, r#"{}"choices":[{{"index":{index},"#, self.opening);
        text.extend(content.iter().copied());
        text.push_str(r#","logprobs":null,"finish_reason":"#);
        text.extend(reason.map_or(["null", "", ""], |it| ["\"", it, r#"","stop_reason":null"#]));
        text.push_str("}]");
        if [include_usage, continuous_usage_stats] == [Some(true); 2] {
            let prompt = self.call.choices[index].prompt.length();
            _ = write!(text, r#","usage":{}"#, usage(prompt.into(), self.sent[index].into()));
        }
        if include_due_time == Some(true) {
            let micros = self.call.server.clock.unix_seconds(due) * 1e6;
            _ = write!(text, r#","due_us":{}"#, micros as u64);
        }
        text.push_str("}\n\n");
    }

    /// Once all have finished. A prompt counts once, however many samples it has.
    fn usage(&self) -> Value {
        let (choices, samples) = (self.call.choices.iter(), self.style.samples);
        let prompts = choices.clone().step_by(samples).map(|it| u64::from(it.prompt.length()));
        let cached: u64 =
            self.call.cached_tokens.iter().step_by(samples).map(|&it| u64::from(it)).sum();
        let mut usage = usage(prompts.sum(), choices.map(|it| u64::from(it.reply.tokens)).sum());
        usage["prompt_tokens_details"] = json!({"cached_tokens": cached});
        usage
    }
}

fn usage(prompt: u64, completion: u64) -> Value {
    json!({"prompt_tokens": prompt, "total_tokens": prompt + completion, "completion_tokens": completion})
}
