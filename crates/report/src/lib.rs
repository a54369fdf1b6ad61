//! Results for people.

mod calibration;
mod catalogue;
mod comm_bench;
mod comm_compare;
mod comm_fit;
mod comparison;
mod conversion;
mod fits;
mod fleet;
mod html;
mod plan;
mod plot;
mod simulation;
mod sweep;
mod text;
mod trace_curves;
mod trace_diff;
mod trace_longest;
mod trace_steps;
mod traffic;
mod tuned;
mod validation;

pub use html::{Html, Page, Provenance};
pub use text::printable;

/// A result that can be shown in a terminal.
pub trait Report {
    /// The text to print, ending in a newline. Warnings are not part of it.
    fn terminal(&self) -> String;
}
