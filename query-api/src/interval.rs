//! The 95% interval of a total, and of any part of it.
//!
//! A part is its share times the total. Each has an error of its own: the total's comes from the
//! agents, and the share's from how few stacks stand behind it.

#![expect(clippy::cast_precision_loss, reason = "an error needs few digits")]

use warpwatch_profile::wire::Coverage;
use warpwatch_profile::{Unit, Weight};

/// The 97.5th percentile of the normal distribution.
const Z: f64 = 1.959_964;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub(crate) low: u64,
    pub(crate) high: u64,
}

impl Interval {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "they saturate")]
    fn around(value: u64, below: f64, above: f64) -> Self {
        Self {
            low: value.saturating_sub(below.ceil() as u64),
            high: value.saturating_add(above.ceil() as u64),
        }
    }
}

/// A total whose error is known.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    total: Weight,
    /// Half the width of its interval.
    margin: f64,
}

impl Estimate {
    /// `None` where nothing says how far out the total may be.
    pub(crate) fn new(unit: Unit, total: Weight, coverage: Coverage) -> Option<Self> {
        let Coverage { observed_nanos, elapsed_nanos, events, variance } = coverage;
        let has_evidence = events > 0 || total.observations > 0;
        // Counting no calls shows that there were none. Time can fall between samples.
        let is_counted_zero = total.value == 0 && unit != Unit::Nanoseconds && elapsed_nanos > 0;
        let is_exact =
            variance == 0.0 && observed_nanos >= elapsed_nanos && (has_evidence || is_counted_zero);
        (is_exact || (variance > 0.0 && variance.is_finite()))
            .then(|| Self { total, margin: Z * variance.sqrt() })
    }

    pub(crate) fn whole(self) -> Interval {
        Interval::around(self.total.value, self.margin, self.margin)
    }

    /// `None` for a part that has no observation behind it.
    pub(crate) fn part(self, part: Weight) -> Option<Interval> {
        if part.value >= self.total.value {
            return Some(self.whole());
        }
        if part.observations == 0 {
            return None;
        }
        // The variance of a share's log odds is 1/k + 1/m, for k observations inside the part and
        // m outside it. That holds even where the two sides were sampled at different rates.
        let outside = self.total.observations.saturating_sub(part.observations).max(1);
        let factor = (Z * (1.0 / part.observations as f64 + 1.0 / outside as f64).sqrt()).exp();
        let (total, value) = (self.total.value as f64, part.value as f64);
        let rest = (self.total.value - part.value) as f64;
        let at_odds = |times: f64| total * value * times / (value * times + rest);
        let own = self.margin * value / total;
        let together = correlation(
            part,
            Weight { value: self.total.value - part.value, observations: outside },
        );
        let with = |share: f64| (own * own + 2.0 * together * own * share + share * share).sqrt();
        let (below, above) = (value - at_odds(1.0 / factor), at_odds(factor) - value);
        Some(Interval::around(part.value, with(below), with(above)))
    }
}

/// How far the errors of a part's share and of the total go together. They do where the part was
/// sampled more thinly than the rest, since its luck then moves both. The opposite case is taken as
/// zero: the total's error may have another source, and would then not cancel.
fn correlation(part: Weight, rest: Weight) -> f64 {
    let [inside, outside] = [part, rest].map(|side| sampling_variance([side].iter()));
    let (value, rest) = (part.value as f64, rest.value as f64);
    let spread = (rest * rest * inside + value * value * outside) * (inside + outside);
    ((rest * inside - value * outside) / spread.sqrt()).max(0.0)
}

/// The variance of a sum of stacks, taking each stack's count of samples as Poisson.
pub(crate) fn sampling_variance<'a>(stacks: impl Iterator<Item = &'a Weight>) -> f64 {
    let sampled = stacks.filter(|stack| stack.observations > 0);
    sampled.fold(0.0, |sum, stack| sum + (stack.value as f64).powi(2) / stack.observations as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weight(value: u64, observations: u64) -> Weight {
        Weight { value, observations }
    }

    fn covered(observed_nanos: u64, events: u64, variance: f64) -> Coverage {
        Coverage { observed_nanos, elapsed_nanos: 10, events, variance }
    }

    fn ends(interval: Option<Interval>) -> Option<[u64; 2]> {
        interval.map(|interval| [interval.low, interval.high])
    }

    #[test]
    fn a_total_is_exact_estimated_or_of_unknown_error() {
        use Unit::{Count, Nanoseconds};
        for (what, unit, total, coverage, expected) in [
            ("counted", Count, weight(500, 3), covered(10, 500, 0.0), Some([500, 500])),
            ("counted as none", Count, weight(0, 0), covered(10, 0, 0.0), Some([0, 0])),
            ("windowed", Count, weight(500, 3), covered(1, 50, 100.0), Some([480, 520])),
            ("barely seen", Count, weight(10, 1), covered(1, 1, 100.0), Some([0, 30])),
            ("partly unwatched", Count, weight(500, 3), covered(9, 500, 0.0), None),
            ("never sampled", Nanoseconds, weight(0, 0), covered(10, 0, 0.0), None),
            ("imported", Count, weight(500, 0), covered(10, 0, 0.0), None),
            ("damaged", Count, weight(500, 3), covered(10, 500, f64::NAN), None),
        ] {
            let whole = Estimate::new(unit, total, coverage).map(Estimate::whole);
            assert_eq!(ends(whole), expected, "{what}");
        }
    }

    #[test]
    fn a_part_of_an_exact_total_is_exact_only_if_it_is_the_whole() {
        let exact = Estimate::new(Unit::Count, weight(1000, 100), covered(10, 1000, 0.0)).unwrap();
        assert_eq!(ends(exact.part(weight(1000, 100))), Some([1000, 1000]));
        // Even odds, times or over e^(1.96 * 0.2), are shares of 40.3% and 59.7%.
        assert_eq!(ends(exact.part(weight(500, 50))), Some([403, 597]));
        assert_eq!(ends(exact.part(weight(500, 0))), None);
    }

    /// Each side is a number of calls, and the stride at which they take a stack.
    fn percent_held(sides: [(u64, u64); 2], is_counted: bool) -> [usize; 2] {
        let mut random = fastrand::Rng::with_seed(7);
        let truth = sides[0].0 + sides[1].0;
        let mut held = [0, 0];
        for _ in 0..2000 {
            let [mut part, rest] = sides.map(|(calls, stride)| {
                let taken = (0..calls).filter(|_| random.u64(..stride) == 0).count() as u64;
                weight(taken * stride, taken)
            });
            let mut total: Weight = [part, rest].into_iter().sum();
            let mut variance = sampling_variance([part, rest].iter());
            if is_counted {
                (part.value, total.value, variance) =
                    (part.value * truth / total.value, truth, 0.0);
            }
            let estimate = Estimate::new(Unit::Count, total, covered(10, 1, variance)).unwrap();
            let holds = |interval: Interval, truth| (interval.low..=interval.high).contains(&truth);
            held[0] += usize::from(holds(estimate.whole(), truth));
            held[1] += usize::from(estimate.part(part).is_some_and(|ends| holds(ends, sides[0].0)));
        }
        held.map(|rounds| rounds / 20)
    }

    #[test]
    fn about_95_of_100_intervals_hold_the_truth() {
        for sides in [
            [(5000, 50), (5000, 50)],
            [(400, 50), (9600, 50)],
            [(9500, 50), (500, 50)],
            [(7000, 200), (3000, 20)],
        ] {
            let ([total, part], [_, counted_part]) =
                (percent_held(sides, false), percent_held(sides, true));
            let all = [total, part, counted_part];
            assert!(all.iter().all(|percent| (92..=97).contains(percent)), "{sides:?}: {all:?}");
        }
    }

    #[test]
    fn a_part_sampled_more_densely_than_the_rest_errs_on_the_wide_side() {
        let [_, part] = percent_held([(3000, 20), (7000, 200)], false);
        assert!(part >= 95, "{part}");
    }
}
