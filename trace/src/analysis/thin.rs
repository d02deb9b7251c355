//! Cuts a long series to the points that a chart needs.

/// The positions to keep, rising and about `most` in number: the first, the last, and the lowest
/// and highest of each stretch. Averaging would lose the peaks, which are what a reader looks for.
pub(super) fn keep_extremes<T, K: Ord>(
    series: &[T],
    most: usize,
    key: impl Fn(&T) -> K,
) -> Vec<usize> {
    if series.len() <= most {
        return (0..series.len()).collect();
    }
    let stretch = series.len().div_ceil(most / 2);
    let mut kept = vec![0, series.len() - 1];
    for start in (0..series.len()).step_by(stretch) {
        let places = start..series.len().min(start + stretch);
        kept.extend(places.clone().min_by_key(|at| key(&series[*at])));
        kept.extend(places.rev().max_by_key(|at| key(&series[*at])));
    }
    kept.sort_unstable();
    kept.dedup();
    kept
}
