//! Choosing one time for each cell among the engine versions and kernels that measured it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::backend::Backend;
use super::{Extent, Shape};

/// A version that timed under this share of the rows of another only adds to that one.
const PARTIAL: usize = 4;

/// One row of a file.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub shape: Shape,
    pub extent: Extent,
    /// That of the engine.
    pub version: [u16; 4],
    pub backend: Backend,
    /// Zero for how serving most often runs it. Higher ones count only where a sheet has no lower.
    pub fallback: u8,
    pub micros: f64,
}

/// The microseconds of one kernel.
pub type Cells = BTreeMap<(Shape, Extent), f64>;

/// The most cells that a sheet of `timings` can have.
pub fn cells(timings: &[Timing]) -> usize {
    let shapes = FxHashSet::from_iter(timings.iter().map(|it| it.shape));
    shapes.len() * FxHashSet::from_iter(timings.iter().map(|it| it.extent)).len()
}

/// The times of the back ends that the engine's newest version picks. Other versions count only
/// with the same back end, by their lower median: a faulty timing is nearly always too long.
pub fn choose(mut timings: Vec<Timing>) -> Cells {
    let best = timings.iter().map(|it| it.fallback).min();
    timings.retain(|it| Some(it.fallback) == best);
    let current = current_backends(&timings);
    timings.retain(|it| current.contains(&it.backend));
    timings.sort_unstable_by_key(|it| (it.shape, it.extent, it.version));
    let mut cells = Cells::new();
    for row in timings.chunk_by(|a, b| a.shape == b.shape) {
        let columns = || row.chunk_by(|a, b| a.extent == b.extent);
        let losses = losses(columns().map(newest));
        for cell in columns() {
            let offered = newest(cell).iter().map(|it| it.backend);
            let picked = offered.min_by(|a, b| losses[a].total_cmp(&losses[b]).then(a.cmp(b)));
            let own = cell.iter().filter(|it| Some(it.backend) == picked);
            let mut times = Vec::from_iter(own.map(|it| it.micros));
            times.sort_by(f64::total_cmp);
            cells.insert((cell[0].shape, cell[0].extent), times[(times.len() - 1) / 2]);
        }
    }
    cells
}

/// Those of the newest version that was timed in full, and of any after it.
fn current_backends(timings: &[Timing]) -> FxHashSet<Backend> {
    let mut rows = BTreeMap::<_, usize>::new();
    timings.iter().for_each(|it| *rows.entry(it.version).or_default() += 1);
    let most = rows.values().copied().max().unwrap_or(0);
    let newest = rows.into_iter().rfind(|it| PARTIAL * it.1 >= most).map(|it| it.0);
    timings.iter().filter(|it| Some(it.version) >= newest).map(|it| it.backend).collect()
}

fn newest(cell: &[Timing]) -> &[Timing] {
    cell.chunk_by(|a, b| a.version == b.version).next_back().unwrap_or(cell)
}

/// How much slower than the quickest each back end is over a row. An engine keeps to one for a
/// shape, so none counts only where it happens to win.
fn losses<'a>(cells: impl Iterator<Item = &'a [Timing]>) -> FxHashMap<Backend, f64> {
    let mut losses = FxHashMap::default();
    for cell in cells {
        let quickest = cell.iter().map(|it| it.micros).fold(f64::MAX, f64::min);
        cell.iter().for_each(|it| {
            *losses.entry(it.backend).or_default() += libm::log2(it.micros / quickest)
        });
    }
    losses
}

#[cfg(test)]
mod tests {
    use super::Backend::{Cutlass, Marlin, Triton};
    use super::*;

    fn chosen<const N: usize>(rows: [(u32, u16, Backend, u8, f64); N]) -> Vec<f64> {
        let timings = rows.map(|(tokens, minor, backend, fallback, micros)| {
            let (extent, version) = ([tokens, 1], [0, minor, 0, 0]);
            Timing { shape: [1; 5], extent, version, backend, fallback, micros }
        });
        choose(timings.into()).into_values().collect()
    }

    #[test]
    fn only_versions_with_the_newest_one_s_kernel_have_a_say() {
        let old = [(1, 17, Marlin, 0, 1.0), (1, 18, Marlin, 0, 1.0), (2, 18, Marlin, 0, 2.0)];
        let new = [(1, 19, Triton, 0, 8.0), (1, 20, Triton, 0, 4.0), (1, 21, Triton, 0, 256.0)];
        let fallback = (1, 22, Triton, 1, 1.0);
        assert_eq!(chosen([old[0], old[1], old[2], new[0], new[1], new[2], fallback]), [8.0]);
    }

    #[test]
    fn a_shape_keeps_to_one_kernel_where_two_were_timed() {
        let triton = [(1, 20, Triton, 0, 4.0), (2, 20, Triton, 0, 40.0), (3, 20, Triton, 0, 50.0)];
        let cutlass = [(1, 20, Cutlass, 0, 5.0), (2, 20, Cutlass, 0, 6.0)];
        assert_eq!(
            chosen([triton[0], triton[1], triton[2], cutlass[0], cutlass[1]]),
            [5.0, 6.0, 50.0]
        );
    }
}
