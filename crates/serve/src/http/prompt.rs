//! From the prompts or the messages of a request to tokens.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use servesim_base::Error;

use crate::frontend::Refusal;
use crate::job::Prompt;
use crate::settings::Settings;
use crate::tokenizer::made_up_id;

/// The most prompts in a request, times their samples.
pub const MOST_CHOICES: usize = 2048;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, token ids, or a list of either")]
pub enum Prompts {
    Text(String),
    Ids(Vec<u32>),
    Texts(Vec<String>),
    IdLists(Vec<Vec<u32>>),
}

#[derive(Deserialize)]
pub struct Message {
    role: String,
    content: Option<Content>,
    tool_calls: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text or a list of parts")]
enum Content {
    Text(String),
    Parts(Vec<Value>),
}

impl Prompts {
    /// `field` is where they stood.
    pub fn tokenize(self, settings: &Settings, field: &str) -> Result<Vec<Arc<Prompt>>, Refusal> {
        let encode = |text: &String| settings.tokenizer.encode(text, true).map_err(unreadable);
        let lists = match self {
            Self::Text(text) => vec![encode(&text)?],
            Self::Ids(ids) => vec![ids],
            Self::Texts(texts) => {
                texts.iter().take(MOST_CHOICES + 1).map(encode).collect::<Result<_, _>>()?
            }
            Self::IdLists(lists) => lists,
        };
        if lists.len() > MOST_CHOICES {
            return Err(Refusal::bad(field, format!("A request may have {MOST_CHOICES} prompts.")));
        }
        if lists.iter().any(Vec::is_empty) {
            return Err(Refusal::bad(field, "The prompt cannot be empty."));
        }
        Ok(lists
            .into_iter()
            .map(|tokens| Arc::new(Prompt { tokens, images: Vec::new() }))
            .collect())
    }
}

/// A conversation as ChatML frames it: three tokens before a message and two after it, then the
/// start of the answer. Tools and their calls count as their JSON.
pub fn conversation(
    settings: &Settings,
    messages: &[Message],
    tools: Option<&Value>,
) -> Result<Prompt, Refusal> {
    if messages.is_empty() {
        return Err(Refusal::bad("messages", "There must be a message."));
    }
    let opening = |role: &str| ["<|im_start|>", role, "\n"].map(made_up_id);
    let mut writer = Writer { settings, prompt: Prompt::default() };
    writer.json(tools)?;
    for Message { role, content, tool_calls } in messages {
        writer.prompt.tokens.extend(opening(role));
        match content {
            Some(Content::Text(text)) => writer.text(text)?,
            Some(Content::Parts(parts)) => parts.iter().try_for_each(|part| writer.part(part))?,
            None => {}
        }
        writer.json(tool_calls.as_ref())?;
        writer.prompt.tokens.extend(["<|im_end|>", "\n"].map(made_up_id));
    }
    writer.prompt.tokens.extend(opening("assistant"));
    Ok(writer.prompt)
}

pub fn unreadable(error: Error) -> Refusal {
    Refusal::bad("prompt", format!("The tokenizer failed: {}.", error.brief()))
}

struct Writer<'a> {
    settings: &'a Settings,
    prompt: Prompt,
}

impl Writer<'_> {
    fn text(&mut self, text: &str) -> Result<(), Refusal> {
        self.prompt.tokens.extend(self.settings.tokenizer.encode(text, false).map_err(unreadable)?);
        Ok(())
    }

    fn json(&mut self, value: Option<&Value>) -> Result<(), Refusal> {
        let value = value.filter(|it| it.as_array().is_none_or(|list| !list.is_empty()));
        value.map_or(Ok(()), |value| self.text(&value.to_string()))
    }

    fn part(&mut self, part: &Value) -> Result<(), Refusal> {
        match (part.as_str().or(part["text"].as_str()), &part["image_url"]) {
            (Some(text), _) => self.text(text),
            (None, Value::Null) => {
                Err(Refusal::bad("messages", "Only parts with text or an image_url are simulated."))
            }
            (None, image) => self.image(image),
        }
    }

    /// An image is known by its URL, and never fetched.
    fn image(&mut self, image: &Value) -> Result<(), Refusal> {
        let facts = &self.settings.facts;
        let Some(tokens) = facts.image_tokens else {
            let message = match facts.scheduler.encoder {
                Some(_) => {
                    "The tokens of an image are not known; start the server with --image-tokens."
                }
                None => "This is not a multimodal model.",
            };
            return Err(Refusal::bad("messages", message));
        };
        // A short body could otherwise ask for any number of tokens.
        let start = self.prompt.length();
        self.settings.frontend.max_tokens(start + tokens, None, facts)?;
        self.prompt.images.push(start..start + tokens);
        self.prompt
            .tokens
            .extend(std::iter::repeat_n(made_up_id(&image.to_string()), tokens as usize));
        Ok(())
    }
}
