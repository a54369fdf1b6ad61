//! Text as token ids, and the words that outputs are made of.

use std::fmt;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use rustc_hash::FxBuildHasher;
use servesim_base::{Error, Result, Warning, WarningKind};
use servesim_files::excerpt;
use servesim_model::Model;
use servesim_workload::WORDS;
use tokenizers::{DecodeOptions, EncodeOptions, Override};

const FILE: &str = "tokenizer.json";
/// The most that an estimated token holds, beside a space before it.
const LETTER_BYTES: usize = 8;
const DIGITS: usize = 3;
const BLANKS: usize = 16;
const MARKS: usize = 2;

pub struct Tokenizer {
    /// Without one, text is cut up by [`pieces`].
    real: Option<(PathBuf, tokenizers::Tokenizer)>,
    words: Vec<Word>,
}

struct Word {
    text: &'static str,
    /// Its token after a space, and at the start of a message.
    spaced: u32,
    bare: u32,
}

/// A made-up output: the words in turn, from the `first` on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reply {
    pub first: u32,
    pub tokens: u32,
    /// Whether it starts a message, and so has no space before it.
    pub is_message: bool,
}

impl Tokenizer {
    pub fn estimating() -> Self {
        Self::with(None)
    }

    /// The one that `--tokenizer` names.
    pub fn open(source: &str) -> Result<Self> {
        let path = Some(PathBuf::from(source)).filter(|it| it.is_file());
        let path = path.or_else(|| Model::local_file(source, FILE)).ok_or_else(|| {
            Error::new(format!(
                "there is no {FILE} at `{}`, nor in the Hugging Face cache",
                excerpt(source)
            ))
            .fix(format!("give its path, or run `hf download OWNER/NAME {FILE}`"))
        });
        path.and_then(|it| Self::read(&it)).map_err(|error| error.at("--tokenizer"))
    }

    /// That of a checkpoint if it is on this machine, or else the estimate.
    pub fn of_model(source: Option<&str>, warnings: &mut Vec<Warning>) -> Self {
        let read = source.and_then(|it| Model::local_file(it, FILE)).map(|it| Self::read(&it));
        let read = read.transpose().unwrap_or_else(|error| {
            let message = format!("{}, so tokens are estimated", error.brief());
            warnings.push(Warning::new(WarningKind::Substituted, message));
            None
        });
        read.unwrap_or_else(Self::estimating)
    }

    fn read(path: &Path) -> Result<Self> {
        let real = tokenizers::from_file(path).map_err(|error| {
            Error::new(format!("it is not a tokenizer: {}", excerpt(&error.to_string())))
                .at(path.display())
                .fix(format!("give the checkpoint's {FILE}"))
        })?;
        Ok(Self::with(Some((path.to_owned(), real))))
    }

    fn with(real: Option<(PathBuf, tokenizers::Tokenizer)>) -> Self {
        let mut it = Self { real, words: Vec::new() };
        let encode = |text: &str| it.encode(text, false).unwrap_or_default();
        let word = |text: &'static str| {
            let ids = encode(&format!("{text} {text}"));
            let [bare, spaced] = [ids.first(), ids.last()].map(|id| id.copied().unwrap_or(0));
            (ids.len() == 2, Word { text, spaced, bare })
        };
        let (single, others): (Vec<_>, Vec<_>) = WORDS.map(word).into_iter().partition(|it| it.0);
        let words = if single.is_empty() { others } else { single };
        it.words = words.into_iter().map(|it| it.1).collect();
        it
    }

    pub fn is_real(&self) -> bool {
        self.real.is_some()
    }

    /// `special` adds what the tokenizer puts around a whole prompt, such as BOS.
    pub fn encode(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        let Some((_, real)) = &self.real else { return Ok(pieces(text).map(made_up_id).collect()) };
        let mut options = EncodeOptions::default();
        (options.add_special_tokens, options.padding, options.truncation) =
            (special, Override::Off, Override::Off);
        let encodings = real.encode(text, &options).wait().map_err(Error::new)?;
        Ok(encodings.iter().flat_map(|it| it.ids()).copied().collect())
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let (_, real) = self.real.as_ref().ok_or_else(|| Error::new("there is no tokenizer"))?;
        real.decode(ids, &DecodeOptions::default()).map_err(Error::new)
    }

    /// The space before a token of a reply, if it has one, its word, and its id.
    #[inline]
    pub fn piece(&self, reply: Reply, place: u32) -> (&'static str, &'static str, u32) {
        let word = &self.words[(reply.first as usize + place as usize) % self.words.len()];
        match reply.is_message && place == 0 {
            true => ("", word.text, word.bare),
            false => (" ", word.text, word.spaced),
        }
    }
}

impl fmt::Display for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.real {
            Some((path, _)) => path.display().fmt(f),
            None => f.write_str("an estimate (see --tokenizer)"),
        }
    }
}

/// An id for text that no tokenizer has seen. Equal text gets the same.
pub fn made_up_id(text: &str) -> u32 {
    (FxBuildHasher.hash_one(text) >> 33) as u32
}

/// Cuts text much as a byte-pair encoding would: into short runs of one kind of character, each
/// with the space before it.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    let longest = |c: char| match c {
        _ if c.is_alphabetic() => LETTER_BYTES,
        _ if c.is_numeric() => DIGITS,
        _ if c.is_whitespace() => BLANKS,
        _ => MARKS,
    };
    std::iter::from_fn(move || {
        let body = text.strip_prefix(' ').filter(|it| it.starts_with(|c: char| !c.is_whitespace()));
        let body = body.unwrap_or(text);
        let kind = longest(body.chars().next()?);
        let is_over =
            |&(at, c): &(usize, char)| at > 0 && (longest(c) != kind || at + c.len_utf8() > kind);
        let end = body.char_indices().find(is_over).map_or(body.len(), |it| it.0);
        let piece;
        (piece, text) = text.split_at(text.len() - body.len() + end);
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_cuts_words_numbers_and_marks() {
        let cut = Vec::from_iter(pieces("Hi, internationalisation 12345!\n\n  größer 日本語 🙂 "))
            .join("|");
        assert_eq!(cut, "Hi|,| internat|ionalisa|tion| 123|45|!|\n\n  |größer| 日本|語| 🙂| ");
    }

    #[test]
    fn a_reply_comes_back_as_the_tokens_that_it_was_made_of() {
        let tokenizer = Tokenizer::estimating();
        for is_message in [false, true] {
            let reply = Reply { first: 120, tokens: 300, is_message };
            let pieces = (0..reply.tokens).map(|place| tokenizer.piece(reply, place));
            let text = String::from_iter(pieces.clone().flat_map(|(space, word, _)| [space, word]));
            assert_eq!(tokenizer.encode(&text, false), Ok(pieces.map(|it| it.2).collect()));
        }
    }
}
