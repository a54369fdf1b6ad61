//! Results as one HTML file that works offline.
//!
//! Each kind of result only fills in a [`Page`], with plain text. That text is escaped in two
//! places: by the template for the document, and by [`plotly`] for the charts.

mod chart;
mod collectives;
mod colours;
mod comparison;
mod fits;
mod page;
mod plan;
mod plotly;
mod provenance;
mod simulation;
mod sweep;
mod trace_diff;
mod trace_steps;
mod validation;

pub use self::page::Page;
pub use self::provenance::Provenance;

/// A result that can be shown in a browser or a notebook.
///
/// That of a simulation is the pair of its `Summary` and the `Recording` that observed it.
pub trait Html {
    /// What there is to show. [`Page::html`] makes the document.
    fn page(&self) -> Page;
}
