//! Remembers the breakdown of a list of calls, by the count that shapes them.

use std::sync::Arc;

use crate::Graphs;
use crate::breakdown::{Breakdown, Part};
use crate::memo::Memo;

/// The hot loop only counts uses. The ledger is expanded from the counts at the end.
#[derive(Debug, Clone, Default)]
pub struct Cells {
    /// By count: one more than the cell's index, or zero before the first use.
    places: Vec<u32>,
    cells: Vec<Cell>,
    /// Each cell's lines, apart from it so that the cells fit the CPU's cache.
    lines: Vec<Arc<Breakdown>>,
    /// If its calls take longer beyond them.
    graphs: Option<Graphs>,
    /// By count, and by whether that is beyond the graphs.
    pub known: Memo<(u32, bool), Arc<Breakdown>>,
}

#[derive(Debug, Clone)]
struct Cell {
    part: Part,
    uses: u64,
}

impl Cells {
    pub fn with(graphs: Graphs) -> Self {
        Self { graphs: Some(graphs), ..Self::default() }
    }

    #[inline]
    pub fn visit(&mut self, count: u32, uses: u64, estimate: impl FnOnce() -> Breakdown) -> Part {
        let place = match self.places.get(count as usize) {
            Some(&place) if place > 0 => place,
            _ => self.fill(count, estimate),
        };
        let cell = &mut self.cells[place as usize - 1];
        cell.uses += uses;
        cell.part
    }

    /// The lines of a cell, with no use counted.
    pub fn lines(&mut self, count: u32, estimate: impl FnOnce() -> Breakdown) -> &Breakdown {
        self.visit(count, 0, estimate);
        &self.lines[self.places[count as usize] as usize - 1]
    }

    #[cold]
    fn fill(&mut self, count: u32, estimate: impl FnOnce() -> Breakdown) -> u32 {
        let is_eager = self.graphs.is_some_and(|it| it.is_eager(count));
        let lines = self.known.get_or((count, is_eager), || estimate().into());
        self.cells.push(Cell { part: lines.part(), uses: 0 });
        self.lines.push(lines);
        self.places.resize(self.places.len().max(count as usize + 1), 0);
        self.places[count as usize] = self.cells.len() as u32;
        self.cells.len() as u32
    }

    pub fn add_into(&self, breakdown: &mut Breakdown) {
        self.cells.iter().zip(&self.lines).for_each(|(cell, it)| breakdown.add_all(it, cell.uses));
    }
}
