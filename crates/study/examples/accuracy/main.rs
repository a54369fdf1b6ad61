//! Fits the built-in constants and intervals to public runs, and writes the accuracy page.
//!
//!     cargo run --release --example accuracy -- DATA [--refit | --check]
//!
//! Every figure is of runs whose model was left out of the fit. `--check` writes nothing, and fails
//! if a figure is worse than the recorded one.

mod folds;
mod page;
mod scores;
mod support;
mod widths;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use servesim_base::{Error, Result};
use servesim_files::{read_json, write_json};
use servesim_study::read_benchmarks;

use crate::folds::Folds;
use crate::scores::Figures;

/// How many points of percent a figure may slip before the check fails.
const SLACK: f64 = 0.3;

#[derive(Parser)]
struct Arguments {
    /// The folder of real data
    data: PathBuf,
    /// Improve the constants by one round of fitting, which takes a minute or two
    #[arg(long)]
    refit: bool,
    /// Only compare with the recorded figures
    #[arg(long, conflicts_with = "refit")]
    check: bool,
    /// Also write each run's prediction here, as JSON
    #[arg(long, value_name = "FILE")]
    points: Option<PathBuf>,
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn run(arguments: &Arguments) -> Result<()> {
    let [folds_file, figures_file] = ["folds", "figures"]
        .map(|name| in_repository(&format!("crates/study/examples/accuracy/{name}.json")));
    let benchmarks = read_benchmarks(&arguments.data.join("benchmarks/points.csv"))?;
    if arguments.refit {
        let (constants, folds) = folds::refit(&benchmarks)?;
        write_json(in_repository("crates/cost/data/constants.json"), &constants)?;
        write_json(&folds_file, &folds)?;
    }
    let folds: Folds = read_json(&folds_file)?;
    let runs = folds::predict_left_out(&benchmarks, &folds)?;
    if let Some(path) = &arguments.points {
        write_json(path, &Vec::from_iter(runs.iter().map(|run| &run.predicted)))?;
    }
    let figures = scores::figures(&runs);
    figures.iter().for_each(|(name, percent)| println!("{percent:6.1}%  {name}"));
    let scored = support::scored(&runs, &arguments.data.join("field/runs.csv"))?;
    let scored_file = in_repository("crates/sim/data/scored.json");
    if arguments.check {
        if scored != read_json(&scored_file)? {
            let error = Error::new("it is out of date").at(scored_file.display());
            return Err(error.fix("run this without --check"));
        }
        return check(&figures, &read_json(&figures_file)?);
    }
    write_json(scored_file, &scored)?;
    write_json(&figures_file, &figures)?;
    write_json(in_repository("crates/sim/data/widths.json"), &widths::fit_all(&runs))?;
    let peer = scores::read_peer(&arguments.data.join("benchmarks/aisimulate_sample.csv"))?;
    page::write(&in_repository("docs/accuracy.md"), &runs, &peer)
}

fn check(now: &Figures, recorded: &Figures) -> Result<()> {
    let is_worse =
        |&(name, before): &(&String, &f64)| now.get(name).is_none_or(|&it| it > before + SLACK);
    let worse = Vec::from_iter(recorded.iter().filter(is_worse).map(|(name, _)| name.as_str()));
    if worse.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!("accuracy got worse: {}", worse.join("; ")))
        .fix("mend the model, or fit the constants again with --refit"))
}

fn main() -> ExitCode {
    run(&Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
