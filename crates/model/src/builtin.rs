//! The models and GPUs that are compiled in. A file is parsed only when it is asked for.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use serde::de::DeserializeOwned;

use crate::Model;

/// TOML files by name. A study asks for the same few thousands of times.
pub struct Catalog<T> {
    /// Each name, with the text of its file.
    files: &'static [(&'static str, &'static str)],
    parsed: Vec<OnceLock<T>>,
    /// The place of each, by the [`letters`] of its name and aliases.
    places: HashMap<String, usize>,
}

macro_rules! catalog {
    ($folder:literal: $($name:literal),+ $(,)?) => {
        std::sync::LazyLock::new(|| $crate::builtin::Catalog::new(
            &[$(($name, include_str!(concat!("../data/", $folder, "/", $name, ".toml")))),+]
        ))
    };
}
pub(crate) use catalog;

pub static MODELS: LazyLock<Catalog<Model>> = catalog!("models":
    "codellama-34b", "deepseek-r1", "deepseek-v3.2", "deepseek-v4-flash", "deepseek-v4-pro",
    "gemma-3-27b", "gemma-4-26b-a4b", "glm-4.5-air", "glm-4.6", "glm-5", "glm-5.2", "gpt-oss-120b",
    "gpt-oss-20b", "kimi-k2.5", "llama-2-70b", "llama-2-7b", "llama-3.1-405b", "llama-3.1-70b-fp8",
    "llama-3.1-8b", "llama-3.3-70b", "llama-4-maverick", "llama-4-scout", "minimax-m2.5",
    "mixtral-8x7b", "nemotron-3-nano-30b-a3b", "qwen2.5-14b", "qwen2.5-7b", "qwen3-0.6b",
    "qwen3-1.7b", "qwen3-14b", "qwen3-235b-a22b", "qwen3-30b-a3b", "qwen3-32b", "qwen3-32b-fp8",
    "qwen3-4b", "qwen3-8b", "qwen3-coder-480b-a35b", "qwen3-next-80b-a3b", "qwen3-vl-235b-a22b",
    "qwen3-vl-30b-a3b", "qwen3-vl-32b", "qwen3-vl-8b", "qwen3.5-122b-a10b", "qwen3.5-27b",
    "qwen3.5-35b-a3b", "qwen3.5-397b-a17b", "qwen3.5-9b",
);

impl<T: DeserializeOwned + Clone> Catalog<T> {
    pub fn new(files: &'static [(&'static str, &'static str)]) -> Self {
        let mut places = HashMap::new();
        for (place, &(name, text)) in files.iter().enumerate() {
            for name in aliases(text).chain([name]) {
                places.entry(letters(name)).or_insert(place);
            }
        }
        Self { files, parsed: vec![OnceLock::new(); files.len()], places }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.files.iter().map(|&(name, _)| name)
    }

    /// The entry with this name or alias, whatever its case and punctuation.
    pub fn find(&self, wanted: &str) -> Option<T> {
        self.places.get(&letters(wanted)).map(|&place| self.get(place))
    }

    /// Whether `source` names an entry and is not plainly a path.
    pub fn has(&self, source: &str) -> bool {
        !source.starts_with(['.', '/']) && self.places.contains_key(&letters(source))
    }

    pub fn all(&self) -> Vec<T> {
        (0..self.files.len()).map(|place| self.get(place)).collect()
    }

    fn get(&self, place: usize) -> T {
        let parse = || toml::from_str(self.files[place].1).expect("built-in data is valid");
        self.parsed[place].get_or_init(parse).clone()
    }
}

/// The strings of a file's `aliases`, found without parsing the rest.
fn aliases(text: &str) -> impl Iterator<Item = &str> {
    let list = text.split_once("aliases = [").and_then(|(_, rest)| rest.split_once(']'));
    list.into_iter().flat_map(|(list, _)| list.split('"').skip(1).step_by(2))
}

fn letters(name: &str) -> String {
    name.replace([' ', '-', '_'], "").to_ascii_lowercase()
}
