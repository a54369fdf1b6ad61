//! A checkpoint's description by its Hugging Face id: from the local cache, or else downloaded.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use servesim_base::{Bytes, Error, Result};
use servesim_files::{excerpt, write_atomic};
use ureq::http::{Response, Uri};
use ureq::{Agent, Body, Proxy};

use crate::config::{CONFIG, Checkpoint, MODULES, QUANT_CONFIG, parse_config};
use crate::web_client;

/// Long ignore lists take a config to a few MiB.
const MAX_SIZE: Bytes = Bytes(16 << 20);
const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(20);
/// Our downloads stay apart in the cache, so that they never move another tool's `main`.
const OURS: &str = ".servesim";
const QUANTISED_NAMES: [&str; 6] = ["fp8", "fp4", "int8", "int4", "w4a", "w8a"];
const OR_A_FILE: &str = "or give --model the path of a config.json";

/// The hub and its cache, as the environment sets them. Not `Debug`, since it holds the token.
pub struct Hub {
    cache: Option<PathBuf>,
    endpoint: String,
    token: Option<String>,
    offline: bool,
    proxy: Option<Proxy>,
    timeout: Duration,
}

/// Whether `text` is an `owner/name`. Such an id is safe in a URL and as a folder's name.
pub fn is_id(text: &str) -> bool {
    let valid = |part: &str| {
        (1..=96).contains(&part.len())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !part.starts_with(['.', '-'])
            && !part.contains("--")
    };
    text.split_once('/').is_some_and(|(owner, name)| valid(owner) && valid(name))
}

impl Hub {
    pub fn from_env() -> Self {
        let hub = Self::from_vars(|name| std::env::var(name).ok());
        Self { proxy: Proxy::try_from_env(), ..hub }
    }

    fn from_vars(var: impl Fn(&str) -> Option<String>) -> Self {
        let var = |name| var(name).map(|text| text.trim().to_owned()).filter(|t| !t.is_empty());
        let under = |name, rest: &str| var(name).map(|folder| Path::new(&folder).join(rest));
        let endpoint = var("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let is_true = |text: String| ["1", "on", "yes", "true"].contains(&&*text.to_lowercase());
        Self {
            cache: under("HF_HUB_CACHE", "")
                .or_else(|| under("HF_HOME", "hub"))
                .or_else(|| under("XDG_CACHE_HOME", "huggingface/hub"))
                .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface/hub"))),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token: var("HF_TOKEN"),
            offline: var("HF_HUB_OFFLINE").is_some_and(is_true),
            proxy: None,
            timeout: TIMEOUT,
        }
    }

    /// The files of the main branch of `id`, for which [`is_id`] holds.
    pub fn checkpoint(&self, id: &str) -> Result<Checkpoint> {
        if let Some(folder) = self.cached(id) {
            let checkpoint = Checkpoint::read(&folder)?;
            let is_whole = self.is_whole(id, &checkpoint);
            return if is_whole { Ok(checkpoint) } else { self.completed(id, checkpoint) };
        }
        if self.offline {
            return Err(Error::new("not in the Hugging Face cache, and HF_HUB_OFFLINE is set")
                .fix(format!("unset it, {OR_A_FILE}")));
        }
        let config = self.download(id, CONFIG)?.ok_or_else(|| {
            Error::new("no such file, nor a model with a config.json on the hub")
                .fix("check the spelling, and set HF_TOKEN if the model is private")
        })?;
        let quant_config = match config["quantization_config"] {
            Value::Null => self.download(id, QUANT_CONFIG)?,
            _ => None,
        };
        // An embedding model may have a generator's config. Others are spared the request.
        let modules = match id.to_lowercase().contains("embed") {
            true => self.download(id, MODULES)?,
            false => None,
        };
        let checkpoint = Checkpoint { config, quant_config, modules, doubt: None };
        // A cache that cannot be written only costs the next run a download.
        let _ = self.folder(OURS, id).and_then(|folder| keep(&checkpoint, &folder));
        Ok(checkpoint)
    }

    /// Whether a cached checkpoint is known to lack no file that says how it is quantised. Other
    /// tools download only the files that they need.
    fn is_whole(&self, id: &str, checkpoint: &Checkpoint) -> bool {
        let is_known_absent = self.folder("", id).and_then(|repository| {
            let commit = snapshot(&repository)?.file_name()?.to_owned();
            Some(repository.join(".no_exist").join(commit).join(QUANT_CONFIG).exists())
        });
        let is_ours = self.cached(id) == self.folder(OURS, id);
        checkpoint.is_quantised() || is_ours || is_known_absent == Some(true)
    }

    /// Asks for that file, unless an earlier download has the answer.
    fn completed(&self, id: &str, mut checkpoint: Checkpoint) -> Result<Checkpoint> {
        let ours = self.folder(OURS, id);
        let earlier = ours.as_deref().and_then(|it| Checkpoint::read(it).ok());
        if let Some(earlier) = earlier.filter(|it| it.config == checkpoint.config) {
            return Ok(earlier);
        }
        if let Some(Ok(quant_config)) = (!self.offline).then(|| self.download(id, QUANT_CONFIG)) {
            checkpoint.quant_config = quant_config;
            let _ = ours.and_then(|folder| keep(&checkpoint, &folder));
            return Ok(checkpoint);
        }
        let lack = format!("the cache has no {QUANT_CONFIG}, and the hub could not be asked");
        if QUANTISED_NAMES.iter().any(|it| id.to_lowercase().contains(it)) {
            return Err(Error::new(format!("its name says that it is quantised, but {lack}"))
                .fix("download that file, or give the unquantised model with --quantization"));
        }
        checkpoint.doubt = Some(format!("{lack}, so it is taken as unquantised"));
        Ok(checkpoint)
    }

    /// The folder in which the cache has them, if it does.
    pub fn cached(&self, id: &str) -> Option<PathBuf> {
        let mut folders = self.snapshot(id).into_iter().chain(self.folder(OURS, id));
        folders.find(|it| it.join(CONFIG).is_file())
    }

    /// The folder into which other tools have downloaded `id`.
    pub fn snapshot(&self, id: &str) -> Option<PathBuf> {
        snapshot(&self.folder("", id)?)
    }

    fn folder(&self, part: &str, id: &str) -> Option<PathBuf> {
        assert!(is_id(id), "only a checked id may become a path");
        Some(self.cache.as_ref()?.join(part).join(format!("models--{}", id.replace('/', "--"))))
    }

    /// A JSON file of the repository, or `None` if it has no such file.
    fn download(&self, id: &str, file: &str) -> Result<Option<Value>> {
        let mut response = self.get(format!("{}/{id}/resolve/main/{file}", self.endpoint))?;
        let refused = |status| Error::new(format!("the hub answered {status} for {file}"));
        match response.status().as_u16() {
            200 => {}
            404 => return Ok(None),
            status @ (401 | 403) => {
                return Err(refused(status).fix(format!(
                    "check the id; for a gated or private model set HF_TOKEN, {OR_A_FILE}"
                )));
            }
            status => return Err(refused(status).fix(format!("try again later, {OR_A_FILE}"))),
        }
        let body = response.body_mut().with_config().limit(MAX_SIZE.0).read_to_vec();
        let json = parse_config(&body.map_err(unreachable_hub)?).map_err(|error| {
            Error::new(format!("the hub's {file} is not JSON: {error}"))
                .fix(format!("check HF_ENDPOINT and your proxy, {OR_A_FILE}"))
        })?;
        Ok(Some(json))
    }

    /// Follows redirects itself, so that the token goes only to the hub's scheme, host and port.
    fn get(&self, mut url: String) -> Result<Response<Body>> {
        let hub = origin(&self.endpoint).ok_or_else(|| {
            Error::new("HF_ENDPOINT is not a URL").fix("write it like https://huggingface.co")
        })?;
        let agent = self.agent();
        for _ in 0..=MAX_REDIRECTS {
            let Some(server) = origin(&url) else { break };
            let mut request = agent.get(&url);
            if let Some(token) = self.token.as_ref().filter(|_| server == hub) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call().map_err(unreachable_hub)?;
            let location = response.headers().get("Location").and_then(|to| to.to_str().ok());
            url = match location.filter(|_| response.status().is_redirection()) {
                Some(path) if path.starts_with('/') => format!("{server}{path}"),
                Some(elsewhere) => elsewhere.to_owned(),
                None => return Ok(response),
            };
        }
        Err(Error::new("the hub's redirects lead nowhere")
            .fix(format!("check HF_ENDPOINT, {OR_A_FILE}")))
    }

    fn agent(&self) -> Agent {
        web_client().proxy(self.proxy.clone()).timeout_global(Some(self.timeout)).build().into()
    }
}

/// The folder of `main` in one repository of huggingface_hub's cache.
fn snapshot(repository: &Path) -> Option<PathBuf> {
    let commit = fs::read_to_string(repository.join("refs/main")).ok()?;
    let commit = Some(commit.trim()).filter(|hash| hash.chars().all(char::is_alphanumeric))?;
    Some(repository.join("snapshots").join(commit))
}

/// Writes the config last, since it is what marks the folder as complete.
fn keep(checkpoint: &Checkpoint, folder: &Path) -> Option<()> {
    fs::create_dir_all(folder).ok()?;
    let quant_config = checkpoint.quant_config.iter().map(|json| (QUANT_CONFIG, json));
    let modules = checkpoint.modules.iter().map(|json| (MODULES, json));
    quant_config.chain(modules).chain([(CONFIG, &checkpoint.config)]).try_for_each(
        |(file, json)| write_atomic(folder.join(file), |out| writeln!(out, "{json:#}")).ok(),
    )
}

/// The scheme, host and port of a web address.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    Some(format!("{scheme}://{}", uri.authority()?))
}

fn unreachable_hub(error: ureq::Error) -> Error {
    let cause = match error {
        ureq::Error::BodyExceedsLimit(_) => format!("the file is over {MAX_SIZE}"),
        ureq::Error::Timeout(_) => "it timed out".to_owned(),
        ureq::Error::Http(_) => "HF_TOKEN has characters that no token has".to_owned(),
        other => excerpt(&other.to_string()),
    };
    Error::new(format!("cannot download from the hub: {cause}"))
        .fix(format!("check the network, HF_ENDPOINT and HF_TOKEN, {OR_A_FILE}"))
}

#[cfg(test)]
mod tests;
