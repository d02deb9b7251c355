//! Tells a change from the way that steps vary anyway.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::Nanos;

/// The upper end of a two-sided 95% interval.
const QUANTILE: f64 = 0.975;
/// A change must be this share of the figure, and this share of a step. Two recordings differ by
/// more than the steps of one do, so a small change is not believed however steady it is.
const LEAST_SHARES: (f64, f64) = (0.02, 0.0025);
/// The same where neither run has the steps to measure noise with.
const LEAST_UNTESTED_SHARES: (f64, f64) = (0.1, 0.01);

/// A time per step, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub mean: f64,
    /// The variance of the batches' means. Zero for one batch.
    pub variance: f64,
}

impl Sample {
    /// From each batch's total time and its number of steps.
    pub fn of_batches(times: &[Nanos], sizes: &[f64]) -> Self {
        let mean = times.iter().copied().sum::<Nanos>().as_f64() / sizes.iter().sum::<f64>();
        let squares =
            times.iter().zip(sizes).map(|(time, size)| (time.as_f64() / size - mean).powi(2));
        let (sum, freedom) = squares.fold((0.0, -1.0), |(sum, count), x| (sum + x, count + 1.0));
        Self { mean, variance: sum / f64::max(freedom, 1.0) }
    }
}

/// Judges the figures of two runs.
#[derive(Clone, Copy)]
pub(super) struct Test {
    /// How many values each run's samples have.
    pub counts: [f64; 2],
    /// The shorter of the runs' step times.
    pub step: f64,
}

impl Test {
    pub fn has_noise(&self) -> bool {
        self.counts.iter().any(|count| *count >= 2.0)
    }

    /// The largest difference of means that chance gives 19 times in 20, by Welch's test.
    /// A run with one step is taken to vary as the other does.
    pub fn noise(&self, [a, b]: [Sample; 2]) -> Option<f64> {
        let [m, n] = self.counts;
        let (variance, freedom) = match (m >= 2.0, n >= 2.0) {
            (false, false) => return None,
            (true, false) => (a.variance * (1.0 + 1.0 / m), m - 1.0),
            (false, true) => (b.variance * (1.0 + 1.0 / n), n - 1.0),
            (true, true) => {
                let (old, new) = (a.variance / m, b.variance / n);
                let sum = old + new;
                (sum, sum * sum / (old * old / (m - 1.0) + new * new / (n - 1.0)))
            }
        };
        let spread = StudentsT::new(0.0, 1.0, freedom).ok().filter(|_| variance > 0.0);
        Some(spread.map_or(0.0, |t| t.inverse_cdf(QUANTILE) * variance.sqrt()))
    }

    /// Whether a difference is large enough to matter, if it is real.
    pub fn is_material(&self, [a, b]: [Sample; 2]) -> bool {
        let (own, step) = if self.has_noise() { LEAST_SHARES } else { LEAST_UNTESTED_SHARES };
        (b.mean - a.mean).abs() > f64::max(own * a.mean, step * self.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_noise_of_equal_samples_is_the_tables_t_times_the_standard_error() {
        let sample = Sample::of_batches(&[10, 20, 30, 40, 50].map(Nanos), &[1.0; 5]);
        assert_eq!((sample.mean, sample.variance), (30.0, 250.0));
        // Eight degrees of freedom give 2.306, and the standard error is 10.
        let noise = Test { counts: [5.0; 2], step: 30.0 }.noise([sample; 2]).unwrap();
        assert!((noise - 23.06).abs() < 0.01, "{noise}");
    }
}
