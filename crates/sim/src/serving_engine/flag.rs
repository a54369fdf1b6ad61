//! The form of an engine's command line, and the conversions that several engines share.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use servesim_base::{Bytes, Error, Result};

use super::command::Command;
use super::interface::Server;
use super::other_flag::OtherFlags;
use super::version::Version;
use crate::{DeploymentOptions, Options, Role};

/// What a table names, besides options, for a file with more settings.
pub const CONFIG_FILE: &str = "config_file";
/// The value of `quantization` for a method that leaves the format to the checkpoint.
pub const AS_STORED: &str = "as stored";
/// Our word for a choice that is not modelled, and only tunes the server.
pub const TUNING: &str = "tuning";

/// Values as they would follow a flag, by [`Flag::option`].
pub type Values = BTreeMap<&'static str, String>;

/// How an engine is started.
#[derive(Debug)]
pub struct CommandLine {
    /// What is written before the model.
    pub program: &'static [&'static str],
    /// The programs that start it, by the ends of their words.
    pub launchers: &'static [&'static [&'static str]],
    /// Its container image, whose tag is its version.
    pub image: &'static str,
    /// Whether that image's entry point is the server.
    pub image_serves: bool,
    /// How the variables that it reads begin.
    pub variables: &'static [&'static str],
    /// The settings that are modelled. One table serves both reading and writing, and a name
    /// listed twice is read as its first entry.
    pub flags: &'static [Flag],
    /// Their [`plain`] spellings, once they have been needed.
    pub spellings: OnceLock<Vec<(String, &'static Flag)>>,
    /// The others, as [`other_flag`](super::other_flag) describes them.
    pub others: OtherFlags,
    /// From the values of those flags to our options.
    pub read: fn(Values, &Reader) -> Result<Read>,
    /// The reverse. The values start as the options that are set.
    pub write: fn(&Server, &mut Values),
    /// Whether it takes any start of a flag that fits only one, as Python's argparse does.
    pub takes_abbreviations: bool,
    /// The versions in which its config file overwrites its flags.
    pub file_wins: Range<Version>,
    pub port: u16,
}

/// What is known beside a command that is read.
pub struct Reader<'a> {
    pub version: Version,
    /// The user's options, which win.
    pub own: &'a DeploymentOptions,
    /// Whether the command is of a server in a disaggregated fleet.
    pub has_pools: bool,
}

/// What a command means.
pub struct Read {
    pub options: DeploymentOptions,
    /// The pool that it is for, if it could serve whole requests too.
    pub role: Option<Role>,
}

impl From<DeploymentOptions> for Read {
    fn from(options: DeploymentOptions) -> Self {
        Self { options, role: None }
    }
}

impl CommandLine {
    /// Every [`plain`] spelling of a modelled setting.
    pub fn spellings(&self) -> impl Iterator<Item = (&str, &'static Flag)> {
        let own = |flag: &'static Flag| flag.spellings().map(move |it| (it, flag));
        let all = self.spellings.get_or_init(|| self.flags.iter().flat_map(own).collect());
        all.iter().map(|(name, flag)| (name.as_str(), *flag))
    }

    /// The flag that names a config file.
    pub fn config_flag(&self) -> &'static str {
        self.flags.iter().find(|it| it.option == CONFIG_FILE).map_or("", Flag::name)
    }
}

/// One setting of an engine.
#[derive(Debug)]
pub struct Flag {
    /// Its spellings, between spaces, as [`Command::set`] takes them. The first is the one written.
    pub names: &'static str,
    /// The option that it sets, or a name that its engine converts to and from options.
    pub option: &'static str,
    pub form: Form,
    /// The versions for which it is written. It is read whatever the version.
    pub versions: Range<Version>,
}

/// How a setting's value relates to the option's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    /// They are the same number.
    Value,
    /// They are the same name or path.
    Text,
    /// The option is the largest of several numbers.
    Largest,
    /// Pairs of the engine's word and ours. The engine's may start with `*`, for any text.
    Choice(&'static [(&'static str, &'static str)]),
    /// A switch that turns the option on.
    On,
    /// A switch that turns it off.
    Off,
    /// A switch that has a `--no-` form.
    Negatable,
}

pub(super) const fn flag(names: &'static str, option: &'static str, form: Form) -> Flag {
    Flag { names, option, form, versions: Version(0, 0, 0)..Version(u32::MAX, 0, 0) }
}

impl Flag {
    pub(super) const fn since(mut self, major: u32, minor: u32) -> Self {
        self.versions.start = Version(major, minor, 0);
        self
    }

    pub(super) const fn before(mut self, major: u32, minor: u32) -> Self {
        self.versions.end = Version(major, minor, 0);
        self
    }

    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    /// Sets it to our `value` in `command`, and says whether the engine has a word for that.
    pub fn write(&self, value: &str, command: &mut Command) -> bool {
        let value = match self.form {
            Form::Off if value == "true" => "false",
            Form::Off => "true",
            Form::Choice(pairs) => match pairs.iter().find(|pair| pair.1 == value) {
                Some(pair) => pair.0,
                None => return false,
            },
            _ => value,
        };
        match self.name().strip_prefix("--").filter(|_| self.is_switch()) {
            None => command.set(self.name(), value),
            Some(_) if value == "true" => command.set_all(self.name(), Vec::new()),
            Some(name) if self.form == Form::Negatable => {
                command.set_all(&format!("--no-{name}"), Vec::new());
            }
            Some(_) => {}
        }
        true
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.form, Form::On | Form::Off | Form::Negatable)
    }

    /// Its spellings, as [`plain`] leaves them.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        self.names.split(' ').map(plain)
    }
}

/// A name without what engines do not agree on: its dashes in front, and `_` for `-`.
pub fn plain(name: &str) -> String {
    name.trim_start_matches('-').chars().map(|c| if c == '_' { '-' } else { c }).collect()
}

/// The options that `values` name.
pub(super) fn into_options(mut values: Values) -> Result<DeploymentOptions> {
    // The engines' words for the longest that fits, which is our default, and for whole prompts.
    values.retain(|&option, value| option != "max_model_len" || !matches!(&**value, "auto" | "-1"));
    if values.get("max_num_batched_tokens").is_some_and(|it| it == "-1") {
        values.remove("max_num_batched_tokens");
        values.insert("enable_chunked_prefill", false.to_string());
    }
    let flags = values.iter().map(|(option, value)| format!("--{option}={value}"));
    Ok(Options::from_flags(flags)?.deployment)
}

pub(super) fn take_count(values: &mut Values, name: &str) -> Result<Option<u32>> {
    let fault = |_| Error::new("this is not a count").at(name).fix("write a whole number");
    values.remove(name).map(|text| text.parse().map_err(fault)).transpose()
}

/// Whether the switch of this name was on.
pub(super) fn take_switch(values: &mut Values, name: &str) -> bool {
    values.remove(name).is_some_and(|it| it == "true")
}

/// So many `unit`s of host memory, in GiB.
pub(super) fn take_gib(values: &mut Values, name: &str, unit: Bytes) -> Result<Option<f64>> {
    let fault = |_| Error::new("this is not a size of host cache").at(name).fix("write a number");
    values.remove(name).map(|text| Ok(unit.gib() * text.parse::<f64>().map_err(fault)?)).transpose()
}

/// For engines that count their largest CUDA graph in requests.
pub(super) fn set_largest_graph(options: &mut DeploymentOptions, requests: Option<u32>) {
    let each = options.speculation.tokens_per_request();
    options.scheduler.max_cudagraph_capture_size = requests.map(|it| it.saturating_mul(each));
}

/// `--kv-offloading-size`, for engines that count it by the GPU.
pub(super) fn host_bytes_per_gpu(options: &DeploymentOptions) -> Option<Bytes> {
    let gib = options.offload.kv_offloading_size.filter(|&gib| gib > 0.0)?;
    Some(Bytes::from_gib(gib / gpus_per_rank(options)))
}

/// The GPUs that share one DP rank's KV.
pub(super) fn gpus_per_rank(options: &DeploymentOptions) -> f64 {
    f64::from(options.tp.unwrap_or(1)) * f64::from(options.pp.unwrap_or(1))
}

/// For engines that count all GPUs of a stage as TP, where ours are `tp` x `dp`.
pub(super) fn divide_attention(options: &mut DeploymentOptions, ranks: u32) -> Result<()> {
    let gpus = options.tp.unwrap_or(1);
    if ranks == 0 || !gpus.is_multiple_of(ranks) {
        let cause = format!("{ranks} attention ranks do not divide a TP size of {gpus}");
        return Err(Error::new(cause).fix("make the TP size a multiple of the DP size"));
    }
    (options.tp, options.dp) = (Some(gpus / ranks), Some(ranks));
    Ok(())
}

/// TP, DP and EP.
pub(super) fn degrees(options: &DeploymentOptions) -> [u64; 3] {
    let [tp, dp, ep] = [options.tp, options.dp, options.ep].map(|it| u64::from(it.unwrap_or(1)));
    [tp, dp, if options.enable_expert_parallel == Some(true) { tp * dp } else { ep }]
}
