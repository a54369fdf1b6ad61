//! The benchmark table: one real run a row, with its settings and what the client measured.

mod cells;
mod load;
mod server;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use servesim_base::{Error, Result};
use servesim_files::{Dialect, Table, excerpt};
use servesim_sim::{DeploymentOptions, Given, Options, Profile};

use self::cells::Cells;

/// The most runs in a file.
pub(crate) const MAX_RUNS: usize = 100_000;

/// A run that does not count its requests is taken to have sent this many from each client.
pub(crate) const ROUNDS: u32 = 10;

const MEASURED: [&str; 3] = ["mean_ttft_ms", "mean_tpot_ms", "output_throughput"];
/// What else a run may have measured.
const FURTHER: [&str; 5] =
    ["median_ttft_ms", "median_tpot_ms", "p99_ttft_ms", "p99_tpot_ms", "mean_power_w"];

/// One measured run.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Benchmark {
    /// The model, as the table, the flags or the server's command name it.
    pub model: String,
    /// The GPU, likewise.
    pub gpu: String,
    /// The engine, likewise.
    pub engine: String,
    /// Who measured it, if the table says.
    pub source: String,
    /// How well they documented it, if the table says.
    pub trust: String,
    /// What had to be assumed, as the table leaves it open.
    pub assumptions: Vec<String>,
    /// The options that simulate it, or why there are none.
    pub options: Result<Options>,
    /// What the client measured.
    pub measured: Measured,
    /// Whether the number of requests is on record, and not assumed.
    pub is_count_known: bool,
    /// The size of a rank's KV cache, if the table has what the server said.
    pub kv_cache_tokens: Option<u64>,
    /// Its requests, if they are on record, and the profile to simulate it with.
    pub given: Given,
}

impl Benchmark {
    pub(crate) fn new(options: Result<Options>, measured: Measured) -> Self {
        let deployment = options.as_ref().map(|it| applied(&it.deployment)).unwrap_or_default();
        Self {
            model: deployment.model.unwrap_or_default(),
            gpu: deployment.gpu.unwrap_or_default(),
            engine: deployment.engine.unwrap_or_default().to_string(),
            source: String::new(),
            trust: String::new(),
            assumptions: Vec::new(),
            options,
            measured,
            is_count_known: true,
            kv_cache_tokens: None,
            given: Given::default(),
        }
    }

    /// With what it leaves open taken from `flags`, and a manifest's `entry` on top.
    pub(crate) fn under(self, flags: &Options, entry: &Options) -> Self {
        let Ok(own) = &self.options else { return self };
        let options = Ok(paced(flags.overridden_by(own).overridden_by(entry)));
        let Self { source, trust, assumptions, is_count_known, kv_cache_tokens, measured, .. } =
            self;
        Self {
            source,
            trust,
            assumptions,
            is_count_known,
            kv_cache_tokens,
            ..Self::new(options, measured)
        }
    }

    /// To be simulated with `profile`.
    #[must_use]
    pub fn with_profile(mut self, profile: &Arc<Profile>) -> Self {
        self.given.profile = Some(profile.clone());
        self
    }
}

/// What is simulated of `deployment`. A fault in its server's command shows when it runs.
pub(crate) fn applied(deployment: &DeploymentOptions) -> DeploymentOptions {
    deployment.with_serve_args_applied(&mut Vec::new()).unwrap_or_else(|_| deployment.clone())
}

/// Without a burstiness that was given for other runs: it means nothing to one that has no rate.
pub(crate) fn paced(mut options: Options) -> Options {
    let load = &mut options.load;
    load.burstiness.take_if(|_| load.request_rate.is_none() && load.rate_schedule.is_none());
    options
}

/// The figures of a real run: means over its requests, unless they say otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Measured {
    /// Time to the first token.
    #[serde(rename = "measured_ttft_ms")]
    pub ttft_ms: Option<f64>,
    /// Time per output token.
    #[serde(rename = "measured_tpot_ms")]
    pub tpot_ms: Option<f64>,
    /// Output tokens per second.
    #[serde(rename = "measured_output_throughput")]
    pub output_throughput: Option<f64>,
    /// The median TTFT.
    #[serde(rename = "measured_median_ttft_ms", skip_serializing_if = "Option::is_none")]
    pub median_ttft_ms: Option<f64>,
    /// The median TPOT.
    #[serde(rename = "measured_median_tpot_ms", skip_serializing_if = "Option::is_none")]
    pub median_tpot_ms: Option<f64>,
    /// The p99 of TTFT.
    #[serde(rename = "measured_p99_ttft_ms", skip_serializing_if = "Option::is_none")]
    pub p99_ttft_ms: Option<f64>,
    /// The p99 of TPOT.
    #[serde(rename = "measured_p99_tpot_ms", skip_serializing_if = "Option::is_none")]
    pub p99_tpot_ms: Option<f64>,
    /// What one GPU drew.
    #[serde(rename = "measured_mean_power_w", skip_serializing_if = "Option::is_none")]
    pub mean_power_w: Option<f64>,
}

/// Reads a table. A bad row spoils only itself. Paths in it are relative to its folder.
pub fn read_benchmarks(path: &Path) -> Result<Vec<Benchmark>> {
    read_table(path, &Dialect::default()).map(|(benchmarks, _)| benchmarks)
}

/// The same, with any doubts about its columns and rows.
pub(crate) fn read_table(path: &Path, dialect: &Dialect) -> Result<(Vec<Benchmark>, Vec<String>)> {
    let of_run = [
        &["source", "trust", "simulate_args", "kv_cache_tokens"][..],
        &server::COLUMNS.concat(),
        &load::COLUMNS.concat(),
    ];
    let names = [&MEASURED[..], &FURTHER, &of_run.concat()].concat();
    let mut table = Table::open(path, &names, dialect)?.limited_to(MAX_RUNS);
    table.column(&MEASURED)?;
    let columns = names.iter().map(|&name| Ok((name, table.find(&[name])?)));
    let columns: HashMap<_, _> = columns.collect::<Result<_>>()?;

    let mut benchmarks = Vec::new();
    while let Some(row) = table.next_row()? {
        let mut cells = Cells { row, columns: &columns, assumptions: Vec::new() };
        let measured = cells.measured();
        let kv_cache_tokens = cells.get("kv_cache_tokens");
        let options = measured.clone().and(kv_cache_tokens.clone()).and_then(|_| cells.options());
        benchmarks.push(Benchmark {
            model: cells.text("model").unwrap_or_default(),
            gpu: cells.text("gpu").unwrap_or_default(),
            engine: cells.text("engine").unwrap_or_else(|| "vllm".to_owned()),
            source: cells.text("source").unwrap_or_default(),
            options: options.map(|options| options.relative_to(path)),
            given: Given::default(),
            is_count_known: cells.text("num_prompts").is_some(),
            kv_cache_tokens: kv_cache_tokens.unwrap_or_default(),
            measured: measured.unwrap_or_default(),
            trust: cells.text("trust").unwrap_or_default(),
            assumptions: cells.assumptions,
        });
    }
    if benchmarks.is_empty() {
        return Err(Error::new("the table has no rows").at(path.display()).fix("add a run"));
    }
    Ok((benchmarks, doubt(&table).into_iter().chain(table.totals_left_out()).collect()))
}

/// A column that is not read leaves its setting at the default. That is worth a warning if it has
/// a flag's name, or if it could be one of the settings that every run has.
fn doubt(table: &Table) -> Option<String> {
    let lacks = |names: &[&str]| !names.iter().any(|name| table.has(name));
    let is_incomplete = lacks(&["tp", "prefill_tp"])
        || lacks(&["max_concurrency", "request_rate"])
        || ["input_min", "input_max", "output_min", "output_max"].iter().any(|it| !table.has(it));
    let is_flag = |header: &str| Options::name_of(&header.replace(' ', "_")).is_ok();
    let suspects = table.unread().filter(|&header| is_incomplete || is_flag(header));
    let names = Vec::from_iter(suspects.take(20).map(excerpt)).join(", ");
    (!names.is_empty()).then(|| {
        format!("these columns are not read: {names}; map any setting as in --column tp=HEADER")
    })
}
