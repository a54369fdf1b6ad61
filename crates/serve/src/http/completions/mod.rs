//! `/v1/completions` and `/v1/chat/completions`.

mod answer;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use serde::Deserialize;
use serde_json::Value;
use servesim_base::{Draws, Purpose};

use self::answer::{Answering, Style};
use super::call::Call;
use super::prompt::{MOST_CHOICES, Message, Prompts, conversation};
use super::request::{read, sender};
use super::{Answer, Server};
use crate::frontend::Refusal;
use crate::job::{Choice, Prompt, Sender};
use crate::settings::Settings;
use crate::tokenizer::Reply;

/// OpenAI's default for a completion.
const USUAL_MAX_TOKENS: i64 = 16;
/// Where a reply ends if nothing else says.
const USUAL_REPLY: u32 = 256;

/// Other fields, such as those for sampling, change nothing here.
#[derive(Deserialize)]
struct Body {
    model: Option<String>,
    prompt: Option<Prompts>,
    messages: Option<Vec<Message>>,
    tools: Option<Value>,
    /// A completion's `null` asks for no cap, and is not the default.
    #[serde(default, deserialize_with = "present")]
    max_tokens: Option<Option<i64>>,
    max_completion_tokens: Option<i64>,
    min_tokens: Option<u32>,
    ignore_eos: Option<bool>,
    n: Option<usize>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    priority: Option<i32>,
    cache_salt: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
    continuous_usage_stats: Option<bool>,
    /// Ours: each token says when it was due, so that a client can time what lies in between.
    include_due_time: Option<bool>,
}

fn present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Option<i64>>, D::Error> {
    Option::deserialize(from).map(Some)
}

pub async fn complete(server: Arc<Server>, request: Request) -> Answer {
    generate(server, request, false).await
}

pub async fn chat(server: Arc<Server>, request: Request) -> Answer {
    generate(server, request, true).await
}

async fn generate(server: Arc<Server>, request: Request, is_chat: bool) -> Answer {
    let (arrival, number) = (Instant::now(), server.next_job());
    let prepare =
        move |server: &Server, body: Body| body.prepare(&server.settings, number, is_chat);
    let (choices, sender, style) = read(server.clone(), request, prepare).await?;
    let answering =
        Answering::new(Call::start(server, number, arrival, choices, sender).await?, style);
    if sender.is_streaming { Ok(answering.stream()) } else { answering.whole().await }
}

impl Body {
    fn prepare(
        mut self,
        settings: &Settings,
        job: u64,
        is_chat: bool,
    ) -> Result<(Vec<Choice>, Sender, Style), Refusal> {
        let (model, sender) =
            sender(settings, self.model.as_deref(), self.priority, self.cache_salt.as_deref())?;
        if settings.facts.scheduler.pooling {
            return Err(Refusal::bad(
                "model",
                "This model gives embeddings, and generates no text.",
            ));
        }
        let is_streaming = self.stream == Some(true);
        if self.stream_options.is_some_and(|it| it != StreamOptions::default()) && !is_streaming {
            return Err(Refusal::bad(
                "stream_options",
                "stream_options needs `stream` to be true.",
            ));
        }
        let prompts = match (is_chat, self.prompt.take(), &self.messages) {
            (false, Some(prompts), _) => prompts.tokenize(settings, "prompt")?,
            (true, _, Some(messages)) => {
                vec![conversation(settings, messages, self.tools.as_ref())?.into()]
            }
            (false, ..) => return Err(Refusal::bad("prompt", "`prompt` is required.")),
            (true, ..) => return Err(Refusal::bad("messages", "`messages` is required.")),
        };
        let (samples, most) = (self.n.unwrap_or(1), MOST_CHOICES / prompts.len());
        if !(1..=most).contains(&samples) {
            return Err(Refusal::bad("n", format!("n must be from 1 to {most}.")));
        }
        let asked = self.max_tokens(is_chat)?;
        let prompts = prompts.into_iter().flat_map(|it| std::iter::repeat_n(it, samples));
        let choice = |(index, prompt): (u64, Arc<Prompt>)| {
            let max_tokens =
                settings.frontend.max_tokens(prompt.length(), asked, &settings.facts)?;
            let draws = |purpose| Draws::new(settings.seed, purpose, job + (index << 48));
            let natural = settings.output_len.map(|it| it.draw(draws(Purpose::OutputLength)));
            let tokens = match self.ignore_eos {
                Some(true) => max_tokens,
                _ => natural.or(asked).unwrap_or(USUAL_REPLY).max(self.min_tokens.unwrap_or(0)),
            };
            // Samples of one prompt must start differently, or their later turns would be mixed up.
            let first = (job + index) as u16;
            let reply =
                Reply { first: first.into(), tokens: tokens.min(max_tokens), is_message: is_chat };
            Ok(Choice { prompt, max_tokens, reply })
        };
        let choices = (0..).zip(prompts).map(choice).collect::<Result<_, _>>()?;
        let style =
            Style { model, is_chat, samples, options: self.stream_options.unwrap_or_default() };
        Ok((choices, Sender { is_streaming, ..sender }, style))
    }

    fn max_tokens(&self, is_chat: bool) -> Result<Option<u32>, Refusal> {
        let asked = match is_chat {
            true => self.max_completion_tokens.or(self.max_tokens.flatten()),
            false => self.max_tokens.unwrap_or(Some(USUAL_MAX_TOKENS)),
        };
        match (asked, self.min_tokens) {
            (Some(most @ ..=0), _) => Err(Refusal::bad(
                "max_tokens",
                format!("max_tokens must be at least 1, not {most}."),
            )),
            (Some(most), Some(least)) if i64::from(least) > most => Err(Refusal::bad(
                "min_tokens",
                format!("min_tokens is {least}, which is over max_tokens={most}."),
            )),
            _ => Ok(asked.map(|it| it.try_into().unwrap_or(u32::MAX))),
        }
    }
}
