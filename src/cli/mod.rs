//! The command line. It only parses and dispatches.

mod calibrate;
mod comm;
mod compare;
mod describe;
mod executor;
mod fits;
mod help;
mod host;
mod list;
mod printer;
mod probe;
mod progress;
mod report;
#[cfg(feature = "serve")]
mod serve;
mod signal;
mod simulate;
mod study;
mod trace;
mod tuned;
mod validate;
mod values;

use std::ffi::OsString;
use std::sync::{Mutex, PoisonError};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
pub use servesim_base::Interrupt;
use servesim_base::{Error, Result, memory};
use servesim_sim::{Options, normalise_flags};
pub use servesim_study::identify_build;

pub use self::describe::flags;
pub use self::host::Host;
use self::printer::{Printer, Transcript};

/// That of a main thread.
const STACK_BYTES: usize = 8 << 20;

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
    /// Time one batch, by component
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
    /// Measure a running server with a few short loads, and calibrate on them
    Probe(Box<servesim_study::ProbeOptions>),
    /// Answer real clients over HTTP as the deployment would, without its GPUs
    #[cfg(feature = "serve")]
    Serve(Box<servesim_serve::ServeOptions>),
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

/// Runs a command without printing, on threads of its own that heed `interrupt`.
pub fn capture(words: Vec<OsString>, host: &dyn Host, interrupt: &Interrupt) -> Transcript {
    let cli = match parse(&words) {
        Ok(cli) => cli,
        Err(error) => {
            // What follows the first paragraph is advice for a terminal.
            let message = error.to_string();
            let cause = message.split("\n\nUsage:").next().unwrap_or_default();
            let cause = cause.split("\n\nFor more").next().unwrap_or_default();
            let error = Some(cause.trim_start_matches("error: ").to_owned());
            return Transcript { error, is_bad_usage: true, ..Transcript::default() };
        }
    };
    let (transcript, interrupt) = (Mutex::default(), interrupt.clone());
    let printer = Printer { json: cli.json, words: &words, host, transcript: Some(&transcript) };
    // Unlike the global pool, this one also leaves a host free to fork afterwards.
    let threads = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    let threads = threads.num_threads(memory::threads(None));
    let threads = threads.start_handler(move |_| interrupt.heed()).build().map_err(Error::new);
    let result = threads.and_then(|threads| threads.install(|| cli.command.run(printer)));
    let transcript = transcript.into_inner().unwrap_or_else(PoisonError::into_inner);
    Transcript { error: result.err().map(|error| error.to_string()), ..transcript }
}

fn command() -> clap::Command {
    Cli::command()
        .args_override_self(true)
        .mut_subcommands(|it| help::common_flags_first(Options::configure(it)))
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
            Self::Probe(options) => probe::run(&options, printer),
            #[cfg(feature = "serve")]
            Self::Serve(options) => serve::run(&options, printer),
            Self::Trace(command) => command.run(printer),
            Self::Comm(command) => command.run(printer),
            Self::Tuned(command) => command.run(printer),
            Self::List(command) => command.run(printer),
            Self::Completions(command) => command.run(printer),
            Self::Schema => describe::schema(printer),
        }
    }
}
