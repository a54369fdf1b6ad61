//! Runs side by side, and each one's changes against the first.

use servesim_study::Comparison;

use super::chart::{Chart, Series};
use super::page::{Figure, Section};
use super::{Html, Page};
use crate::comparison::{answer, name, note, rows};

impl Html for Comparison {
    fn page(&self) -> Page {
        let charts = self.changes.iter().map(|changes| {
            let names = changes.figures.iter().map(|it| name(&it.figure)).collect();
            let bars = Series::bars("", changes.figures.iter().map(|it| it.percent));
            Chart::bars(&self.runs[changes.run].name, "Change, %", names).series([bars])
        });
        let largest = self.changes.iter().filter_map(|changes| {
            let it = changes
                .figures
                .iter()
                .max_by(|a, b| a.percent.abs().total_cmp(&b.percent.abs()))?;
            let note = format!("the largest change in {}", self.runs[changes.run].name);
            Some(Figure::new(name(&it.figure), format!("{:+.1}%", it.percent), "").note(note))
        });
        let regressions = self.check().err().map(|error| format!("Failed: {}.", error.brief()));
        let (alignment, rows) = rows(self);
        let table =
            Section::new("Side by side", note(self)).table(&alignment, rows).remarks(regressions);
        Page::new("compare", answer(self))
            .figures(largest)
            .sections([table, Section::new("Changes", "").charts(charts)])
            .warnings(&self.warnings)
    }
}
