//! The requests that came, as a workload file without their text.
//!
//! It has the layout of Bailian's traces, which says which reply a later turn follows.

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;

use serde::Serialize;
use servesim_base::Result;
use servesim_files::AtomicFile;

use crate::driver::InFlight;

/// That layout's tokens per hash id.
const BLOCK: usize = 16;
/// Any reader of JSON keeps so many bits of a number.
const ID_BITS: u32 = 53;

pub struct Recorder<'a> {
    file: AtomicFile,
    /// Its key is never written, so nobody can test a guess at the text against the ids.
    hasher: RandomState,
    adapters: &'a [String],
}

#[derive(Serialize)]
struct Row<'a> {
    chat_id: u64,
    parent_chat_id: i64,
    timestamp: f64,
    input_length: usize,
    output_length: u32,
    max_tokens: u32,
    priority: i32,
    adapter: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    images: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image_tokens: Option<usize>,
    hash_ids: Vec<u64>,
}

impl<'a> Recorder<'a> {
    pub fn create(path: &Path, adapters: &'a [String]) -> Result<Self> {
        Ok(Self { file: AtomicFile::create(path)?, hasher: RandomState::new(), adapters })
    }

    /// Adds a request that has ended, with as many tokens as its client wanted.
    pub fn add(&mut self, id: u64, request: &InFlight, output_tokens: u32) -> Result<()> {
        let InFlight { choice, sender, .. } = request;
        let (tokens, images) = (&choice.prompt.tokens, &choice.prompt.images);
        let chain = tokens.chunks_exact(BLOCK).scan(sender.salt, |before, block| {
            *before = self.hasher.hash_one((*before, block)) >> (u64::BITS - ID_BITS);
            Some(*before)
        });
        let has_images = !images.is_empty();
        let row = Row {
            chat_id: id,
            parent_chat_id: request.previous_turn.map_or(-1, u64::cast_signed),
            timestamp: request.arrival.secs(),
            input_length: tokens.len(),
            output_length: output_tokens.max(1),
            max_tokens: choice.max_tokens,
            priority: sender.priority,
            adapter: sender.adapter.map(|index| &*self.adapters[usize::from(index)]),
            images: has_images.then_some(images.len()),
            image_tokens: has_images.then(|| images.iter().map(ExactSizeIterator::len).sum()),
            hash_ids: chain.collect(),
        };
        let written = serde_json::to_writer(&mut self.file, &row).map_err(Into::into);
        written.and_then(|()| writeln!(self.file)).map_err(|error| self.file.error(&error))
    }

    pub fn commit(self) -> Result<()> {
        self.file.commit()
    }
}
