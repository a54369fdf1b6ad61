//! `servesim serve`.

use servesim_base::Result;
use servesim_serve::{ServeOptions, Served, serve};

use super::printer::{Printer, Versioned};
use super::signal::stop_request;

pub fn run(options: &ServeOptions, printer: Printer) -> Result<()> {
    let served = serve(options, &stop_request(printer)?, &|label, line| printer.note(label, line))?;
    let Served { completed, aborted, output_tokens, late_share, .. } = served;
    let text = || {
        format!(
            "Requests completed: {completed}. Aborted: {aborted}. Tokens: {output_tokens}, {:.1}% of them over 5 ms late.\n",
            100.0 * late_share
        )
    };
    printer.print_as(&Versioned::new(&served), &text, &[])
}
