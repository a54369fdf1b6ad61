//! The order of `--help`.

use clap::Command;

/// The flags that most people need, wherever a command has them.
const COMMON: [&str; 18] = [
    "model",
    "gpu",
    "tp",
    "replicas",
    "engine",
    "quantization",
    "serve-args",
    "request-rate",
    "max-concurrency",
    "input-len",
    "output-len",
    "num-prompts",
    "workload",
    "slo",
    "max-gpus",
    "price",
    "profile",
    "out",
];

/// Moves those flags from their sections to the top.
pub fn common_flags_first(command: Command) -> Command {
    if !command.get_arguments().any(|arg| arg.get_long() == Some("tp")) {
        return command;
    }
    command.mut_args(|arg| match COMMON.iter().position(|&it| arg.get_long() == Some(it)) {
        Some(place) => arg.help_heading(None).display_order(place),
        None if arg.get_help_heading().is_none() => arg.display_order(COMMON.len()),
        None => arg,
    })
}
