//! A probe's runs as a benchmark table.

use std::path::Path;

use serde_json::{Map, Value, json};
use servesim_base::{Error, Result};
use servesim_files::{csv_cell, write_atomic};

use super::ProbedRun;
use super::discovery::Discovered;

/// `runs` has at least one.
pub fn write(path: &Path, server: &Discovered, runs: &[ProbedRun]) -> Result<()> {
    let mut rest = server.options.clone();
    let it = &mut rest.deployment;
    let mut shared = json!({
        "source": "probe",
        "model": it.model.take(),
        "gpu": it.gpu.take(),
        "engine": it.engine.take(),
        "engine_version": it.engine_version.take(),
        "tp": it.tp.take(),
        "kv_cache_tokens": server.kv_cache_tokens,
    });
    let flags = shlex::try_join(rest.to_flags().iter().map(String::as_str)).map_err(Error::new)?;
    shared["simulate_args"] = flags.into();
    let row = |run| {
        Map::from_iter(
            [shared.clone(), json!(run)]
                .iter()
                .flat_map(Value::as_object)
                .flatten()
                .map(|(key, it)| (key.clone(), it.clone())),
        )
    };
    let rows = Vec::from_iter(runs.iter().map(row));
    write_atomic(path, |out| {
        writeln!(out, "{}", Vec::from_iter(rows[0].keys().map(String::as_str)).join(","))?;
        rows.iter().try_for_each(|row| {
            writeln!(out, "{}", Vec::from_iter(row.values().map(cell)).join(","))
        })
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => csv_cell(text).into_owned(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.4}", number.as_f64().unwrap_or_default())
        }
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
