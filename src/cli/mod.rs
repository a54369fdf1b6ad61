//! The command line. It only parses and dispatches.

mod calibrate;
mod comm;
mod compare;
mod cores;
mod describe;
mod fits;
mod host;
mod list;
mod printer;
mod progress;
mod report;
mod simulate;
mod study;
mod trace;
mod tuned;
mod validate;
mod values;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
pub use servesim_base::Interrupt;
use servesim_base::Result;
use servesim_sim::{Options, normalise_flags};
pub use servesim_study::identify_build;

pub use self::host::{Host, capture, flags};
use self::printer::Printer;

/// Predicts how an LLM deployment will perform, and says how far to trust the answer
#[derive(Parser)]
#[command(name = "servesim", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document instead of text
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Replay a load on a deployment, and report latency and throughput
    Simulate(Box<simulate::Simulate>),
    /// Price one batch, by component
    Step(Box<simulate::Step>),
    /// Find the cheapest deployment that meets latency targets, or the most load that GPUs take
    Plan(Box<study::Plan>),
    /// Simulate a grid over any flags
    Sweep(Box<study::Sweep>),
    /// List the GPUs and layouts that a model fits on, with their KV cache and context
    Fits(Box<fits::Fits>),
    /// Set scenarios or results side by side, and fail on a regression
    Compare(Box<compare::Compare>),
    /// Simulate a table of real benchmark runs, and report the errors
    Validate(Box<validate::Validate>),
    /// Make a profile from benchmark results, traces and logs, for --profile
    Calibrate(Box<calibrate::Calibrate>),
    /// Find where the time goes in profiler traces, and turn them into curves
    #[command(subcommand)]
    Trace(trace::Trace),
    /// Measure, fit, compare, convert and tune collectives
    #[command(subcommand)]
    Comm(comm::Comm),
    /// Look up, change and lint MSCCL++ tuned configs and NCCL tuner-plugin files
    #[command(subcommand)]
    Tuned(tuned::Tuned),
    /// Show what is built in
    #[command(subcommand)]
    List(list::List),
    /// Print a script that completes commands and flags in your shell
    Completions(describe::Completions),
    /// Print the JSON Schema of scenario files, for your editor
    Schema,
}

/// Runs the words after the program's name. The status is 0 when done, 1 on bad input or a
/// refusal, and 2 on bad usage.
pub fn main(words: Vec<OsString>, host: &dyn Host) -> u8 {
    let cli = match parse(&words) {
        Ok(cli) => cli,
        Err(help_or_error) => {
            _ = help_or_error.print();
            return if help_or_error.use_stderr() { 2 } else { 0 };
        }
    };
    let printer = Printer { json: cli.json, words: &words, host, transcript: None };
    let result = cli.command.run(printer).inspect_err(|error| printer.note("error", error));
    result.is_err().into()
}

fn command() -> clap::Command {
    Cli::command().args_override_self(true).mut_subcommands(Options::configure)
}

fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    let words = [OsString::from("servesim")].into_iter().chain(normalise_flags(words));
    Cli::from_arg_matches(&command().try_get_matches_from(words)?)
}

impl Command {
    fn run(self, printer: Printer) -> Result<()> {
        match self {
            Self::Simulate(command) => command.run(printer),
            Self::Step(command) => command.run(printer),
            Self::Plan(command) => command.run(printer),
            Self::Sweep(command) => command.run(printer),
            Self::Fits(command) => command.run(printer),
            Self::Compare(command) => command.run(printer),
            Self::Validate(command) => command.run(printer),
            Self::Calibrate(command) => command.run(printer),
            Self::Trace(command) => command.run(printer),
            Self::Comm(command) => command.run(printer),
            Self::Tuned(command) => command.run(printer),
            Self::List(command) => command.run(printer),
            Self::Completions(command) => command.run(printer),
            Self::Schema => describe::schema(printer),
        }
    }
}
