//! Tests whether a series has stepped up and stayed there. It is a pure function of the series.
//!
//! Real series wander, so a mean of many points is far less sure than their scatter suggests. The
//! error of a rise is therefore measured: it is how much the same comparison has varied in the past.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::robust::{mean, median, spread};

/// A point this many standard deviations from its neighbours belongs to a spike.
const WILD: f64 = 4.0;
/// The past is cut into at least this many stretches to measure an error.
const STRETCHES: usize = 12;
/// How much surer a longer mean is taken to be than the longest whose error can be measured.
/// Independent points would give 0.5.
const DECAY: f64 = 0.15;

/// What to look for.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// How many points a rise must last. Its baseline has at least twice as many.
    pub hold: usize,
    /// The smallest rise that matters.
    pub least: f64,
    /// What one sample adds to a point, where points are sums of samples. Otherwise 0.
    pub quantum: f64,
    /// A point's relative error from probes that covered only part of its time.
    pub coverage_error: f64,
    /// The chance of a false finding that this one test is allowed.
    pub risk: f64,
}

/// A step up that lasts to the end of a series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    /// The first point of the baseline.
    pub baseline: usize,
    /// The first point at the new level.
    pub start: usize,
    /// The old level.
    pub before: f64,
    /// The new level.
    pub after: f64,
    /// The standard error of their difference.
    pub error: f64,
    /// How many degrees of freedom that was measured with.
    freedom: f64,
}

impl Rise {
    /// The difference of the levels.
    pub fn size(&self) -> f64 {
        self.after - self.before
    }
}

impl Test {
    /// How long a rise may have lasted when it is tested: from a hold to thirty, by halves.
    pub fn lags(&self) -> impl Iterator<Item = usize> + use<> {
        let hold = self.hold;
        [2, 3, 4, 6, 9, 13, 19, 27, 38, 48, 58].into_iter().map(move |halves| hold * halves / 2)
    }

    /// Where the baseline begins for a rise at `start` that has lasted `lag` points.
    pub fn baseline(&self, start: usize, lag: usize) -> usize {
        start.saturating_sub((4 * lag).clamp(5 * self.hold, 60 * self.hold))
    }

    fn sampling_variance(&self, level: f64) -> f64 {
        self.quantum * (level.abs() + self.quantum) + (self.coverage_error * level).powi(2)
    }

    /// The mean of some points without their spikes, and their scatter.
    pub fn level(&self, points: &[f64]) -> (f64, f64) {
        let centre = median(points.iter().copied());
        let scatter =
            spread(points.iter().copied(), centre).max(self.sampling_variance(centre).sqrt());
        (mean(points.iter().copied().filter(|x| (x - centre).abs() <= WILD * scatter)), scatter)
    }

    /// The past with its spikes levelled, and without the stretches at another level than `before`.
    fn comparable(&self, past: &[f64], before: f64, scatter: f64) -> Vec<f64> {
        let blocks: Vec<_> = past.rchunks(self.hold).rev().collect();
        let medians: Vec<_> = blocks.iter().map(|block| median(block.iter().copied())).collect();
        let mut kept = Vec::with_capacity(past.len());
        for (at, block) in blocks.iter().enumerate() {
            let around =
                median(medians[at.saturating_sub(3)..medians.len().min(at + 4)].iter().copied());
            if (around - before).abs() <= before.abs() / 2.0 + WILD * scatter {
                let is_wild = |x: f64| (x - around).abs() > WILD * scatter;
                kept.extend(block.iter().map(|x| if is_wild(*x) { around } else { *x }));
            }
        }
        kept
    }

    /// How much a mean of `lag` points has differed from the points before it, and the degrees of
    /// freedom of that.
    fn wander(past: &[f64], lag: usize) -> (f64, f64) {
        let length = (past.len() / STRETCHES).clamp(1, lag);
        let base = (4 * length).min(past.len() / 4).max(1);
        let mut sums = vec![0.0];
        sums.extend(past.iter().scan(0.0, |sum, x| {
            *sum += x;
            Some(*sum)
        }));
        let mean_of = |from: usize, count: usize| (sums[from + count] - sums[from]) / count as f64;
        let starts = (base..(past.len() + 1).saturating_sub(length)).step_by(length.div_ceil(4));
        let differences: Vec<_> =
            starts.map(|at| mean_of(at, length) - mean_of(at - base, base)).collect();
        // Real changes in the past are capped, so that they do not hide the next one.
        let cap = 3.0 * spread(differences.iter().copied(), 0.0);
        let wander = mean(differences.iter().map(|x| x.abs().min(cap).powi(2))).sqrt();
        (wander * (length as f64 / lag as f64).powf(DECAY), (2 * past.len() / length) as f64)
    }

    /// The two levels, with the error that independent points would have.
    fn compare(&self, series: &[f64], start: usize) -> (Rise, f64) {
        let (lag, baseline) = (series.len() - start, self.baseline(start, series.len() - start));
        let ((before, old_scatter), (after, new_scatter)) =
            (self.level(&series[baseline..start]), self.level(&series[start..]));
        let variance =
            new_scatter.powi(2) / lag as f64 + old_scatter.powi(2) / (start - baseline) as f64;
        let freedom = (series.len() - baseline) as f64;
        (Rise { baseline, start, before, after, error: variance.sqrt(), freedom }, old_scatter)
    }

    /// Compares the points from `start` on with those before, whatever the outcome.
    pub fn measure(&self, series: &[f64], start: usize) -> Rise {
        let (rise, scatter) = self.compare(series, start);
        let past = self.comparable(&series[..start], rise.before, scatter);
        let (wander, freedom) = Self::wander(&past, series.len() - start);
        // `max` passes over a wander that could not be measured.
        Rise { error: wander.max(rise.error), freedom: freedom.max(4.0), ..rise }
    }

    /// Whether a rise matters and is beyond its error.
    pub fn is_significant(&self, rise: &Rise) -> bool {
        let chance = |t| StudentsT::new(0.0, 1.0, rise.freedom).map_or(1.0, |law| law.sf(t));
        rise.size() > self.least
            && (rise.error == 0.0 || chance(rise.size() / rise.error) < self.risk)
    }

    /// The point after which the series is most above the middle of two levels.
    fn locate(&self, series: &[f64], rough: usize) -> usize {
        let lag = series.len() - rough;
        let (before, old_scatter) = self.level(&series[self.baseline(rough, lag)..rough]);
        let (after, new_scatter) = self.level(&series[rough..]);
        let (low, high) = (before - WILD * old_scatter, after + WILD * new_scatter);
        let (mut sum, mut best) = (0.0, (0.0, series.len()));
        for at in (rough.saturating_sub(lag)..series.len()).rev() {
            // A spike says nothing either way.
            if (low..=high).contains(&series[at]) {
                sum += series[at] - before.midpoint(after);
            }
            if sum > best.0 {
                best = (sum, at);
            }
        }
        best.1
    }

    /// Whether it came at once, unlike a daily cycle, and is still there, unlike a spike.
    fn is_lasting_step(&self, series: &[f64], rise: &Rise) -> bool {
        let (new, middle) = (&series[rise.start..], rise.before.midpoint(rise.after));
        let (third, level) = (new.len() / 3, |points: &[f64]| self.level(points).0);
        let near = third.max(self.hold.min(new.len()) / 2);
        let jump =
            level(&new[..near]) - level(&series[rise.start - near.min(rise.start)..rise.start]);
        jump > rise.size() / 2.0
            && [&new[..third], &new[third..2 * third], &new[2 * third..]]
                .iter()
                .all(|part| level(part) > middle)
            && !self.has_gone(series, rise)
    }

    /// Whether it is back down, or has been of late, as it is between two spikes.
    pub fn has_gone(&self, series: &[f64], rise: &Rise) -> bool {
        let [old, new] = [&series[rise.baseline..rise.start], &series[rise.start..]]
            .map(|points| self.level(points).1);
        // Points on two levels scatter widely, which must not excuse the low ones.
        let scatter =
            new.min(old.max(self.sampling_variance(rise.after).sqrt()).max(rise.size() / 6.0));
        let is_down = |point: &f64| {
            *point <= rise.before.midpoint(rise.after).min(rise.after - 3.0 * scatter)
        };
        let lately = &series[rise.start.max(series.len().saturating_sub(2 * self.hold))..];
        lately.last().is_some_and(is_down) || lately.windows(3).any(|run| run.iter().all(is_down))
    }

    /// The rise that began about `lag` points before the end, if there is one.
    pub fn rise(&self, series: &[f64], lag: usize) -> Option<Rise> {
        let rough = series.len().checked_sub(lag).filter(|rough| *rough >= 2 * self.hold)?;
        let start = self.locate(series, rough);
        if start < 2 * self.hold || series.len() - start < self.hold {
            return None;
        }
        let (plain, _) = self.compare(series, start);
        (self.is_significant(&plain) && self.is_lasting_step(series, &plain)).then_some(())?;
        Some(self.measure(series, start)).filter(|rise| self.is_significant(rise))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEST: Test = Test { hold: 12, least: 0.5, quantum: 0.0, coverage_error: 0.0, risk: 1e-6 };

    /// Noise of about 1 around 100 that keeps `memory` of itself from point to point, plus `shape`.
    fn series(seed: u64, memory: f64, shape: impl Fn(usize) -> f64) -> Vec<f64> {
        let (mut random, mut noise) = (fastrand::Rng::with_seed(seed), 0.0);
        let point = |at| {
            let draw = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            noise = memory * noise + (1.0 - memory * memory).sqrt() * draw;
            100.0 + noise + shape(at)
        };
        (0..1500).map(point).collect()
    }

    /// When the first rise is found, and where it is said to begin.
    fn first(test: Test, series: &[f64]) -> Option<(usize, usize)> {
        (1000..=series.len()).step_by(4).find_map(|end| {
            test.lags().find_map(|lag| test.rise(&series[..end], lag)).map(|rise| (end, rise.start))
        })
    }

    #[test]
    fn a_large_step_is_found_after_a_hold_and_a_small_one_later() {
        assert_eq!(
            first(TEST, &series(1, 0.0, |at| if at >= 1200 { 10.0 } else { 0.0 })),
            Some((1212, 1200))
        );
        let (found, start) =
            first(TEST, &series(2, 0.0, |at| if at >= 1200 { 0.8 } else { 0.0 })).unwrap();
        assert!((1213..1400).contains(&found) && start.abs_diff(1200) < 25, "{found} {start}");
    }

    #[test]
    fn wandering_a_spike_a_ramp_and_a_fall_are_no_rise() {
        for seed in 0..3 {
            assert_eq!(first(TEST, &series(seed, 0.95, |_| 0.0)), None);
            assert_eq!(
                first(
                    TEST,
                    &series(seed, 0.0, |at| if (1201..1212).contains(&at) { 50.0 } else { 0.0 })
                ),
                None
            );
            assert_eq!(first(TEST, &series(seed, 0.0, |at| at as f64 / 20.0)), None);
            assert_eq!(
                first(TEST, &series(seed, 0.0, |at| if at >= 1200 { -10.0 } else { 0.0 })),
                None
            );
        }
    }

    #[test]
    fn a_step_within_sampling_or_coverage_error_is_no_rise_however_even_it_looks() {
        let even: Vec<_> = (0..1016).map(|at| if at >= 1000 { 110.0 } else { 100.0 }).collect();
        assert!(first(TEST, &even).is_some());
        assert_eq!(first(Test { quantum: 10.0, ..TEST }, &even), None);
        assert_eq!(first(Test { coverage_error: 0.3, ..TEST }, &even), None);
    }
}
