//! Hearing Ctrl-C, for the commands that have something to finish first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use servesim_base::{Error, Interrupt, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::printer::Printer;

/// Says whether the command should stop. A second signal ends the program at once.
pub fn stop_request(printer: Printer) -> Result<impl Fn() -> bool + Sync> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    // A program around the command keeps its own handlers, and interrupts it.
    for signal in [SIGINT, SIGTERM].into_iter().filter(|_| printer.transcript.is_none()) {
        flag::register_conditional_default(signal, is_signalled.clone())
            .and_then(|_| flag::register(signal, is_signalled.clone()))
            .map_err(|error| Error::new(format!("cannot listen for signals: {error}")))?;
    }
    Ok(move || is_signalled.load(Ordering::Relaxed) || Interrupt::check().is_err())
}
