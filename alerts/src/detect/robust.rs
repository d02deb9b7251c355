//! Averages that a few wild values do not move.

/// Scales a median absolute deviation to a normal distribution's standard deviation.
const MAD_TO_SIGMA: f64 = 1.4826;

/// NaN for no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    // Most lists are short, and this is the detector's innermost loop.
    let (mut values, mut short, mut count) = (values.into_iter().fuse(), [0.0; 16], 0);
    for (slot, value) in short.iter_mut().zip(&mut values) {
        (*slot, count) = (value, count + 1);
    }
    let mut long: Vec<f64> = values.collect();
    let values = if long.is_empty() {
        &mut short[..count]
    } else {
        long.extend(short);
        &mut long[..]
    };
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
