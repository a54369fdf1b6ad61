//! Options as a scenario file: one flat table whose keys are the flags' names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use servesim_base::{Error, Result};
use servesim_files::{files_below, read_document, take_format_version};
use servesim_model::{Gpu, Model};

use super::values::{self, Written, as_flag_text};
use super::{Options, flags};
use crate::{FORMAT_VERSION, distinct};

/// The options whose value is a path, and those whose value is a name or a path.
const PATHS: [&str; 8] = [
    "profile",
    "lengths_from",
    "workload",
    "collectives",
    "operators",
    "curves",
    "collective_curve",
    "moe_curve",
];
const NAMES_OR_PATHS: [&str; 6] =
    ["model", "speculative_model", "gpu", "prefill_gpu", "decode_gpu", "expert_load"];

/// The options that belong to one kind of load.
const TRACE: &[&str] = &["workload", "speedup", "hash_block_size", "recorded_arrivals"];
const GENERATED: &[&str] = &[
    "input_len",
    "output_len",
    "range_ratio",
    "prefix_len",
    "lengths_from",
    "samples_per_prompt",
    "turns",
    "turn_input_len",
];
/// An option, and those that it replaces.
const RIVALS: [(&str, &[&str]); 6] = [
    ("workload", GENERATED),
    ("input_len", TRACE),
    ("input_len", &["lengths_from"]),
    ("lengths_from", &["workload", "input_len", "output_len", "range_ratio"]),
    ("request_rate", &["rate_schedule"]),
    ("rate_schedule", &["request_rate"]),
];

type Table = Map<String, Value>;

impl Options {
    /// Reads a TOML, YAML or JSON scenario. Paths in it are relative to its folder.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let written: BTreeMap<String, Written> = read_document(path)?;
        let table = written.into_iter().map(|(key, value)| (key, value.into())).collect();
        let options = Self::from_table(table).map_err(|it| it.at(path.display()))?;
        Ok(options.relative_to(path))
    }

    /// These options as written in `file`: their paths start from its folder.
    #[must_use]
    pub fn relative_to(&self, file: &Path) -> Self {
        let folder = file.parent().unwrap_or(Path::new(""));
        self.with_paths(|key, value| {
            let beside = folder.join(value);
            (PATHS.contains(&key) || beside.exists()).then_some(beside)
        })
    }

    /// These options, with every one that `other` sets replaced. A trace replaces generated
    /// lengths and a schedule a rate, and the other way round; and `other`'s server command
    /// replaces what it sets.
    #[must_use]
    pub fn overridden_by(&self, other: &Self) -> Self {
        if *other == Self::default() {
            return self.clone();
        }
        let mut table = self.to_table();
        let overrides = other.to_table();
        for (option, rivals) in RIVALS {
            if overrides.contains_key(option) {
                table.retain(|key, _| !rivals.contains(&key.as_str()));
            }
        }
        if other.deployment.serve_args.is_some() {
            let commanded = Self::from(other.deployment.set_by_serve_args()).to_table();
            table.retain(|key, _| !commanded.contains_key(key));
        }
        table.extend(overrides);
        Self::from_checked_table(table)
    }

    /// The options as a scenario file that works from any folder.
    pub fn to_toml(&self) -> String {
        let mut table = Table::from_iter([("format_version".to_owned(), FORMAT_VERSION.into())]);
        table.extend(self.with_paths(|_, value| value.canonicalize().ok()).to_stored_table());
        toml::to_string(&table).expect("options are plain values")
    }

    /// The files and folders that the options name, in a pool's flags and a server's command too.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let (deployment, mut table) = (&self.deployment, self.with_commanded_models().to_table());
        let mut named = Vec::from_iter(paths(&mut table).map(|(_, path)| PathBuf::from(&path)));
        let scrapes = self.load.workload.as_deref().and_then(|it| it.split_once(','));
        named.extend(scrapes.into_iter().flat_map(<[_; 2]>::from).map(PathBuf::from));
        let gpus = deployment.scaling.price.iter().flatten().map(|it| &it.gpu);
        named.extend(gpus.filter(|it| !Gpu::is_built_in(it)).map(PathBuf::from));
        named.extend(deployment.config_files());
        // A checkpoint's format may be in a file beside its config.
        let configs = named.iter().filter(|it| it.is_file()).filter_map(|it| Model::files_at(it));
        named = distinct(named.iter().cloned().chain(configs.flatten()));
        let pools = &deployment.pools;
        let of_pools = [&pools.prefill_args, &pools.decode_args].into_iter().flatten();
        let of_pools = of_pools.filter_map(|args| Self::from_flags(shlex::split(args)?).ok());
        named.retain(|path| path.exists());
        named.extend(of_pools.flat_map(|it| it.input_files()));
        named
    }

    /// Those as single files, which no output may replace.
    #[doc(hidden)]
    pub fn files_read(&self) -> Vec<PathBuf> {
        let files = |path: PathBuf| Model::files_at(&path).unwrap_or_else(|| files_below(&path));
        self.input_files().into_iter().flat_map(files).collect()
    }

    /// The same options, with the models that a server command names set in their own right.
    #[doc(hidden)]
    pub fn with_commanded_models(&self) -> Self {
        let (mut options, commanded) = (self.clone(), self.deployment.set_by_serve_args());
        let (model, drafter) =
            (&mut options.deployment.model, &mut options.deployment.speculation.speculative_model);
        *model = model.take().or(commanded.model);
        *drafter = drafter.take().or(commanded.speculation.speculative_model);
        options
    }

    /// The same options, with each path replaced by what `moved` makes of its key and of it.
    #[doc(hidden)]
    pub fn with_paths(&self, moved: impl Fn(&str, &Path) -> Option<PathBuf>) -> Self {
        let mut table = self.to_table();
        for (key, value) in paths(&mut table) {
            if let Some(path) = moved(key, Path::new(value)) {
                *value = path.to_string_lossy().into_owned();
            }
        }
        Self::from_checked_table(table)
    }

    /// Reads the table of a scenario file, which a manifest holds several of.
    #[doc(hidden)]
    pub fn from_table(mut written: Table) -> Result<Self> {
        take_format_version(&mut written)?;
        let mut table = Table::new();
        for (key, value) in written {
            let arg = flags::find(&key)?;
            let flag = arg.get_long().unwrap_or_default();
            // One at a time, so that an error names its key.
            let checked = |value: Value| {
                let one = Table::from_iter([(arg.get_id().to_string(), value)]);
                serde_json::from_value::<Self>(one.clone().into()).map(|_| one)
            };
            let bare = unquoted(&value);
            let one = checked(value).or_else(|error| {
                let fix = format!("see --{flag} in `servesim simulate --help`");
                let refusal = Error::new(error).at(format!("`{key}`")).fix(fix);
                bare.and_then(|value| checked(value).ok()).ok_or(refusal)
            })?;
            if table.contains_key(arg.get_id().as_str()) {
                return Err(Error::new(format!("`{key}` is set twice")).fix("remove one of them"));
            }
            table.extend(one);
        }
        Ok(Self::from_checked_table(table))
    }

    fn from_checked_table(table: Table) -> Self {
        serde_json::from_value(table.into()).expect("each value was read or written as its option")
    }

    /// The options that are set, each with the text that would follow its flag.
    pub(crate) fn to_flag_texts(&self) -> BTreeMap<String, String> {
        self.to_table().into_iter().map(|(key, value)| (key, as_flag_text(&value))).collect()
    }

    /// The options that are set, with commands as they were given.
    fn to_table(&self) -> Table {
        let mut rest = self.clone();
        let it = &mut rest.deployment;
        let commands = [
            ("serve_args", it.serve_args.take()),
            ("prefill_args", it.pools.prefill_args.take()),
            ("decode_args", it.pools.decode_args.take()),
        ];
        let mut table = rest.to_stored_table();
        table.extend(
            commands.into_iter().filter_map(|(key, it)| Some((key.to_owned(), it?.into()))),
        );
        table
    }

    /// The options that are set, as they may be shown.
    pub(super) fn to_stored_table(&self) -> Table {
        let Ok(Value::Object(mut table)) = serde_json::to_value(self) else {
            unreachable!("options are a table of plain values")
        };
        table.retain(|_, value| !value.is_null());
        table
    }
}

/// The number or the switch that a template has put in quotes.
fn unquoted(value: &Value) -> Option<Value> {
    let bare = Value::from(serde_json::from_str::<Written>(value.as_str()?).ok()?);
    (bare.is_number() || bare.is_boolean()).then_some(bare)
}

/// Every value that may be a path, with its key.
fn paths(table: &mut Table) -> impl Iterator<Item = (&str, &mut String)> {
    let may_be_path =
        |key: &str| PATHS.contains(&key) || NAMES_OR_PATHS.contains(&key) || key == "class";
    table.iter_mut().filter(move |(key, _)| may_be_path(key)).flat_map(|(key, value)| {
        let values = match value {
            Value::Array(values) => values.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        values.iter_mut().filter_map(|value| match value {
            Value::Object(class) => match class.get_mut("lengths_from")? {
                Value::String(path) => Some(("lengths_from", path)),
                _ => None,
            },
            Value::String(path) if !is_built_in(key, path) => Some((key.as_str(), path)),
            _ => None,
        })
    })
}

fn is_built_in(key: &str, name: &str) -> bool {
    match key {
        "model" | "speculative_model" => Model::is_built_in(name),
        "gpu" | "prefill_gpu" | "decode_gpu" => Gpu::is_built_in(name),
        "expert_load" => values::names_an_expert_load(name),
        _ => false,
    }
}
