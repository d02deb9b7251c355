//! Averages that a few wild values do not move.

/// Scales a median absolute deviation to a normal distribution's standard deviation.
const MAD_TO_SIGMA: f64 = 1.4826;

/// NaN for no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let (middle, is_even) = (values.len() / 2, values.len().is_multiple_of(2));
    if values.is_empty() {
        return f64::NAN;
    }
    let (lower, upper, _) = values.select_nth_unstable_by(middle, f64::total_cmp);
    if is_even { lower.iter().copied().fold(f64::MIN, f64::max).midpoint(*upper) } else { *upper }
}

/// NaN for no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), x| (sum + x, count + 1.0));
    sum / count
}

/// The standard deviation of values about a centre, by their median distance from it.
pub fn spread(values: impl IntoIterator<Item = f64>, centre: f64) -> f64 {
    MAD_TO_SIGMA * median(values.into_iter().map(|value| (value - centre).abs()))
}

/// Up to `most` of the numbers in a range, evenly spaced and ending with the last.
pub fn thinned(range: std::ops::Range<usize>, most: usize) -> impl Iterator<Item = usize> + Clone {
    let stride = range.len().div_ceil(most).max(1);
    range.rev().step_by(stride)
}

/// The factor by which most of some costs have changed, given each one's ratio. A change in a few
/// of them, however costly, does not move it.
pub fn typical_ratio(ratios: &[f64]) -> f64 {
    let centre = median(ratios.iter().copied());
    let reach = 2.5 * spread(ratios.iter().copied(), centre);
    mean(ratios.iter().copied().filter(|ratio| (ratio - centre).abs() <= reach))
}
