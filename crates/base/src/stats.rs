//! Means and percentiles. Percentiles interpolate linearly between ranks, as NumPy's do.

/// The arithmetic mean, or `None` of nothing.
pub fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// The standard deviation of a sample, or `None` of fewer than two values.
pub fn deviation(values: &[f64]) -> Option<f64> {
    let mean = mean(values).filter(|_| values.len() > 1)?;
    let squares: f64 = values.iter().map(|value| (value - mean) * (value - mean)).sum();
    Some((squares / (values.len() - 1) as f64).sqrt())
}

/// The median, or `None` of nothing. Reorders `values`.
pub fn median(values: &mut [f64]) -> Option<f64> {
    percentile(values, 50.0)
}

/// The given percentile (0 to 100), or `None` of nothing. Reorders `values`, in linear time.
pub fn percentile(values: &mut [f64], percent: f64) -> Option<f64> {
    percentiles(values, [percent]).map(|[value]| value)
}

/// The same for several, in ascending order. Each is sought only among the values left above.
pub fn percentiles<const N: usize>(values: &mut [f64], percents: [f64; N]) -> Option<[f64; N]> {
    let (last, mut passed) = (values.len().checked_sub(1)? as f64, 0);
    Some(percents.map(|percent| {
        let rank = last * percent / 100.0;
        let start = std::mem::replace(&mut passed, rank as usize);
        let (_, &mut below, rest) =
            values[start..].select_nth_unstable_by(passed - start, f64::total_cmp);
        let above = rest.iter().copied().reduce(f64::min).unwrap_or(below);
        below + (above - below) * rank.fract()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_interpolate_between_ranks() {
        let mut values = [40.0, 10.0, 30.0, 20.0];
        assert_eq!(median(&mut values), Some(25.0));
        assert_eq!(percentile(&mut values, 25.0), Some(17.5));
        assert_eq!(percentile(&mut values, 100.0), Some(40.0));
        assert_eq!(percentiles(&mut values, [25.0, 50.0, 50.0]), Some([17.5, 25.0, 25.0]));
        assert_eq!(median(&mut []), None);
    }
}
