//! The timed shapes nearest to a wanted one, and the efficiency that they suggest for it.

use servesim_measure::{Kernel, Shape, Sheet, Table};
use servesim_model::Gpu;

use super::{limits, shapes};
use crate::operator::Operator;
use crate::physics;

/// How many shapes are blended, each weighted by the inverse cube of its distance.
const BLENDED: usize = 6;

/// Whether a kernel's data is where it was when it was timed, or in no cache, as in serving.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cache {
    AsTimed,
    Cold,
}

/// Some rows of a sheet.
#[derive(Debug)]
pub struct Neighbours<'a> {
    sheet: &'a Sheet,
    kernel: Kernel,
    /// Distances in doublings, ascending, with their rows.
    rows: Vec<(f64, usize)>,
}

impl<'a> Neighbours<'a> {
    /// The nearest to `shape` of the `allowed` shapes.
    pub fn new(
        sheet: &'a Sheet,
        kernel: Kernel,
        shape: Shape,
        allowed: impl Fn(Shape) -> bool,
    ) -> Option<Self> {
        let wanted = shapes::position(kernel, shape);
        let distance = |other| {
            let offsets =
                shapes::position(kernel, other).into_iter().zip(wanted).map(|(a, b)| a - b);
            offsets.map(|offset| offset * offset).sum::<f64>().sqrt()
        };
        let rows = sheet.shapes().iter().zip(0..).filter(|it| allowed(*it.0));
        let mut rows = Vec::from_iter(rows.map(|(&other, row)| (distance(other), row)));
        let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        if rows.len() > BLENDED {
            rows.select_nth_unstable_by(BLENDED, order);
            rows.truncate(BLENDED);
        }
        rows.sort_by(order);
        // A shape timed at only a few sizes would hide the neighbours that were timed at all.
        let most = rows.iter().map(|it| sheet.filled(it.1)).max()?;
        rows.retain(|it| 3 * sheet.filled(it.1) >= most);
        if rows[0].0 == 0.0 {
            rows.truncate(1);
        }
        Some(Self { sheet, kernel, rows })
    }

    /// How far the nearest is.
    pub fn distance(&self) -> f64 {
        self.rows[0].0
    }

    /// The blended ratio in each column, or `None` where no row has a plausible time.
    pub fn ratios(&self, timed_on: &Gpu, cache: Cache) -> Vec<Option<f64>> {
        let mut sums = vec![(0.0, 0.0); self.sheet.extents().len()];
        for &(distance, row) in &self.rows {
            let weight = 1.0 / (distance * distance * distance).max(1e-9);
            for (sum, ratio) in
                sums.iter_mut().zip(ratios(self.sheet, self.kernel, row, timed_on, cache))
            {
                if let Some(ratio) = ratio {
                    *sum = (sum.0 + weight * libm::log2(ratio), sum.1 + weight);
                }
            }
        }
        sums.iter().map(|&(sum, weight)| (weight > 0.0).then(|| libm::exp2(sum / weight))).collect()
    }

    /// The same, on the axes of `operator`.
    pub fn table(&self, operator: Operator, timed_on: &Gpu, cache: Cache) -> Option<Table> {
        let sized = shapes::resized(operator, self.kernel, self.sheet.extents());
        let points = sized.iter().zip(self.ratios(timed_on, cache));
        Table::new(points.filter_map(|(at, ratio)| Some((shapes::point(at), ratio?))))
    }
}

/// Measured over physical time in each column of one row.
pub fn ratios(
    sheet: &Sheet,
    kernel: Kernel,
    row: usize,
    gpu: &Gpu,
    cache: Cache,
) -> Vec<Option<f64>> {
    let timed = shapes::timed(kernel, sheet.shapes()[row]);
    let times = Vec::from_iter(sheet.row(row));
    let quickest = times.iter().flatten().copied().fold(f64::MAX, f64::min);
    let ratio = |(operator, micros): (&Operator, Option<f64>)| {
        let cold = limits::in_serving(gpu, kernel, operator, micros?, quickest)?;
        Some(if cache == Cache::Cold { cold } else { micros? } / physics::micros(gpu, operator))
    };
    shapes::resized(timed, kernel, sheet.extents()).iter().zip(times).map(ratio).collect()
}
