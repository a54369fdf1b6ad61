//! From what follows `--model` to a checked value.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use servesim_base::{Error, Result};
use servesim_files::{excerpt, from_json, read_versioned, take_format_version};

use crate::Model;
use crate::builtin::MODELS;
use crate::config::{CONFIG, Checkpoint, MODULES, QUANT_CONFIG, read_config};
use crate::hub::{self, Hub};

impl Model {
    /// Loads a `config.json` or its folder, a model file, a built-in model or a Hugging Face id,
    /// whichever `source` is first found to be.
    pub fn load(source: &str) -> Result<Self> {
        let path = Path::new(source);
        if path.join(CONFIG).exists() {
            return Self::from_folder(path);
        }
        if is_file(path) || has_extension(path, &["json", "toml", "yaml", "yml"]) {
            return Self::from_file(path);
        }
        if let Some(model) = MODELS.find(source) {
            return Ok(model);
        }
        if path.is_dir() {
            return Self::from_folder(path);
        }
        if hub::is_id(source) {
            let checkpoint = Hub::from_env().checkpoint(source);
            let model = checkpoint.and_then(|checkpoint| checkpoint.model(source.to_owned()));
            return model.map_err(|error| error.at(format!("--model {source}")));
        }
        if source.contains(['/', '\\']) {
            return Self::from_file(path);
        }
        let others = ["a config.json or its folder", "or a Hugging Face id (owner/name)"];
        Err(Error::unknown("model", &excerpt(source), MODELS.names().chain(others)).at("--model"))
    }

    /// Whether `source` stands for a built-in model and not for a file.
    pub fn is_built_in(source: &str) -> bool {
        MODELS.has(source) && !Path::new(source).join(CONFIG).exists()
    }

    /// What the engines call `source`: they know a built-in model only by its Hugging Face id.
    pub fn hub_name(source: &str) -> String {
        let is_ours = !source.contains('/') && Self::is_built_in(source);
        let built_in = is_ours.then(|| Self::load(source).ok()).flatten();
        built_in.and_then(|it| it.aliases.into_iter().next()).unwrap_or_else(|| source.to_owned())
    }

    /// Whether loading `source` would ask the hub for it.
    pub fn needs_download(source: &str) -> bool {
        let is_here = Path::new(source).exists() || MODELS.has(source);
        !is_here && hub::is_id(source) && Hub::from_env().cached(source).is_none()
    }

    /// Where a file of the checkpoint `source` is on this machine: beside its config, or in the
    /// Hugging Face cache. Nothing is downloaded.
    pub fn local_file(source: &str, file: &str) -> Option<PathBuf> {
        let (path, id) = (Path::new(source), Self::hub_name(source));
        let folder = if path.ends_with(CONFIG) { path.parent()? } else { path };
        let cached = || hub::is_id(&id).then(|| Hub::from_env().snapshot(&id))?;
        let folders = [Some(folder.to_owned()), cached()].into_iter().flatten();
        folders.map(|it| it.join(file)).find(|it| it.is_file())
    }

    /// The files that are read of a checkpoint, if `path` is its folder or its `config.json`.
    pub fn files_at(path: &Path) -> Option<Vec<PathBuf>> {
        let folder = if path.ends_with(CONFIG) { path.parent()? } else { path };
        let files = [CONFIG, QUANT_CONFIG, MODULES].map(|name| folder.join(name));
        files[0].exists().then(|| files.into_iter().filter(|it| it.exists()).collect())
    }

    /// The built-in models, by name.
    pub fn built_in() -> Vec<Self> {
        MODELS.all()
    }

    fn from_folder(folder: &Path) -> Result<Self> {
        let absolute = std::path::absolute(folder).unwrap_or_default();
        let model = Checkpoint::read(folder)?.model(label(absolute.file_name()));
        model.map_err(|error| error.at(folder.join(CONFIG).display()))
    }

    fn from_file(path: &Path) -> Result<Self> {
        if let Some(folder) = path.parent().filter(|_| path.ends_with(CONFIG)) {
            let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
            return Self::from_folder(folder);
        }
        let name = label(path.file_stem());
        let model = if has_extension(path, &["toml", "yaml", "yml"]) {
            read_versioned::<Self>(path)?.checked(name)
        } else {
            match read_config(path)? {
                Value::Object(mut table) if is_model_file(&table) => {
                    take_format_version(&mut table)
                        .and_then(|_| from_json::<Self>(table.into())?.checked(name))
                }
                config => Checkpoint { config, quant_config: None, modules: None, doubt: None }
                    .model(name),
            }
        };
        model.map_err(|error| error.at(path.display()))
    }

    /// A user's model file, checked, and called `default_name` unless it says otherwise.
    fn checked(mut self, default_name: String) -> Result<Self> {
        self.name = if self.name.is_empty() { default_name } else { plain(&self.name) };
        self.caveats = self.caveats.iter().map(|caveat| plain(caveat)).collect();
        self.check().map(|()| self)
    }
}

/// Whether a JSON file is one of ours, and not a checkpoint's config.
fn is_model_file(table: &Map<String, Value>) -> bool {
    let has = |key| table.contains_key(key);
    (has("layers") || has("format_version")) && !has("model_type")
}

/// Unlike [`Path::is_file`], true of a pipe too.
pub(crate) fn is_file(path: &Path) -> bool {
    path.exists() && !path.is_dir()
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|ours| extensions.iter().any(|e| ours.eq_ignore_ascii_case(e)))
}

pub(crate) fn label(file_name: Option<&OsStr>) -> String {
    plain(&file_name.unwrap_or(OsStr::new("unnamed")).to_string_lossy())
}

/// A user's text without the characters that steer a terminal.
pub(crate) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}
