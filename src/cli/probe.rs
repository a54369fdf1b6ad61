//! `servesim probe`.

use servesim_base::Result;
use servesim_study::{ProbeOptions, probe};

use super::printer::Printer;
use super::signal::stop_request;

pub fn run(options: &ProbeOptions, printer: Printer) -> Result<()> {
    let probe = probe(options, &stop_request(printer)?, &|label, line| printer.note(label, line))?;
    printer.print(&probe, &probe.warnings)
}
