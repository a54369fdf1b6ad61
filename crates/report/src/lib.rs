//! Results for people.
//!
//! Each kind of result has a file here, which builds its [`Page`] from plain text. `terminal` and
//! `html` draw any page, and do all the escaping.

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
mod ledger;
mod page;
mod plan;
mod probe;
mod run_charts;
mod simulation;
mod sweep;
mod terminal;
mod text;
mod trace_charts;
mod trace_curves;
mod trace_diff;
mod trace_longest;
mod trace_steps;
mod traffic;
mod tuned;
mod validation;

pub use html::Provenance;
pub use page::Page;
pub use text::printable;

/// A result that can be shown.
pub trait Report {
    /// What there is to show, for [`Page::terminal`] or [`Page::html`].
    fn page(&self) -> Page;
}
