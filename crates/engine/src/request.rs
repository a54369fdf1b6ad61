//! A request as the client sends it.

use servesim_base::{Error, Nanos, Result};

use crate::{Images, RequestView};

/// The most tokens in a prompt, an output or a step. Sums of a few such counts fit in 32 bits.
pub const MAX_TOKENS: u32 = 100_000_000;

/// Puts an adapter in the bits of a cache key that no count of requests reaches.
const ADAPTER_SHIFT: u32 = 47;

/// One request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    /// Its place in the workload, from 0.
    pub id: u64,
    /// When the client is ready to send it.
    pub arrival: Nanos,
    /// For a later turn of a conversation, the time that the user or a tool takes once the request
    /// before it in the workload is over. It is still not sent before its `arrival`.
    pub pause: Option<Nanos>,
    /// The conversation that it is a turn of: the id of the first turn.
    pub session: u64,
    /// Its class, for reporting: an index into the workload's list of them.
    pub class: u16,
    /// Its LoRA adapter, or `None` for the base model. It shares cached tokens only with requests
    /// that have the same.
    pub adapter: Option<u16>,
    /// The prompt's length, at least 1, with the tokens of its images.
    pub input_tokens: u32,
    /// Where the output really ends, at least 1. Scheduling never looks at it.
    pub output_tokens: u32,
    /// The cap on the output that the client sent, at least `output_tokens`.
    pub max_tokens: u32,
    /// Lower is more urgent.
    pub priority: i32,
    /// The start of the prompt that earlier requests also had, in order. The rest is its own.
    pub shared: Vec<SharedSpan>,
    /// The images among the prompt's tokens.
    pub images: Images,
}

/// A stretch of a prompt that first appeared, at the same position, in another request.
///
/// Naming tokens by their first owner turns prefix matching into a few range look-ups, however
/// long the prompt. Two requests that agree up to a position must name the same `origin` for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SharedSpan {
    /// The id of the request that first had these tokens.
    pub origin: u64,
    /// The position just after the stretch. It starts where the previous span ends, or at 0.
    pub end: u32,
}

impl Request {
    /// A request that shares nothing, and whose client asks for exactly `output_tokens`.
    pub fn new(id: u64, arrival: Nanos, input_tokens: u32, output_tokens: u32) -> Self {
        Self {
            id,
            arrival,
            pause: None,
            session: id,
            class: 0,
            adapter: None,
            input_tokens,
            output_tokens,
            max_tokens: output_tokens,
            priority: 0,
            shared: Vec::new(),
            images: Images::default(),
        }
    }

    /// Refuses what no workload has, given the id of the request before it.
    pub(crate) fn check(&self, last_id: Option<u64>) -> Result<()> {
        let Self { id, input_tokens, output_tokens, max_tokens, ref shared, .. } = *self;
        let lengths =
            format!("use lengths from 1 to {MAX_TOKENS}, and an output within max_tokens");
        let (cause, fix) = if let Some(last) = last_id.filter(|&last| last >= id) {
            (
                format!("it comes after request {last}"),
                "give each request a higher id than the last",
            )
        } else if !(1..=MAX_TOKENS).contains(&input_tokens) {
            (format!("its prompt has {input_tokens} tokens"), &*lengths)
        } else if !(1..=max_tokens).contains(&output_tokens) || max_tokens > MAX_TOKENS {
            (
                format!("its output has {output_tokens} tokens, and max_tokens is {max_tokens}"),
                &*lengths,
            )
        } else if !shared.is_sorted_by_key(|it| it.end)
            || shared.iter().any(|it| it.end > input_tokens || it.origin >= id)
        {
            (
                "its shared spans are not a start of its prompt".to_owned(),
                "list them in order, each from an earlier request",
            )
        } else if !self.images.fit(input_tokens) {
            (
                "its images overlap, are empty or pass the end of its prompt".to_owned(),
                "list them in order, and count their tokens in input_tokens",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(cause).at(format_args!("request {id}")).fix(fix))
    }

    /// What caches call the tokens that `origin` first had, as computed with this request's adapter.
    #[inline]
    pub(crate) fn cache_key(&self, origin: u64) -> u64 {
        origin ^ self.adapter.map_or(0, |adapter| (u64::from(adapter) + 1) << ADAPTER_SHIFT)
    }

    /// The origin in such a key.
    pub(crate) fn origin_in(key: u64) -> u64 {
        key % (1 << ADAPTER_SHIFT)
    }

    pub(crate) fn view(&self) -> RequestView {
        let Self { id, session, arrival, priority, input_tokens, max_tokens, .. } = *self;
        RequestView { id, session, arrival, priority, input_tokens, max_tokens, generated: 0 }
    }
}
