//! Puts two sides on one scale, and says how far sampling alone could set them apart.

use serde::{Deserialize, Serialize};

use super::Side;
use crate::{Unit, Weight};

/// The chance that sampling alone marks anything in a diff as changed.
const FALSE_MARKS: f64 = 0.05;

/// What each side's values are divided by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Normalize {
    /// Its total. Length, replicas and traffic all cancel, but so does growth of the whole.
    #[default]
    Total,
    /// The seconds for which it was watched, summed over processes. Length and replicas cancel.
    Second,
    /// Nothing.
    None,
}

/// One figure on both sides, after normalizing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Change {
    /// On the baseline side.
    pub baseline: f64,
    /// On the current side.
    pub current: f64,
    /// The second less the first.
    pub change: f64,
    /// How far `change` may be out through sampling; null where a side has no observations.
    /// With 95% confidence, all of a diff's margins hold at once.
    pub margin: Option<f64>,
    /// Whether `change` is larger than `margin`.
    pub significant: Option<bool>,
}

#[expect(clippy::cast_precision_loss, reason = "a comparison needs few digits")]
pub(super) fn float(value: u64) -> f64 {
    value as f64
}

/// Keeps six digits, or a larger number's whole part, so that equal figures read and sort as equal.
fn tidy(value: f64) -> f64 {
    if value.abs() >= 1e5 { value.round() } else { format!("{value:.5e}").parse().unwrap_or(value) }
}

/// The value that one observation stands for.
fn quantum(weight: Weight) -> Option<f64> {
    (weight.value > 0 && weight.observations > 0)
        .then(|| float(weight.value) / float(weight.observations))
}

/// What the comparison needs to know of one side as a whole.
#[derive(Clone, Copy, Debug)]
struct Whole {
    total: Weight,
    divisor: f64,
    /// Of the total.
    variance: f64,
    /// Whether every call was counted, so that only shares are estimates.
    is_counted: bool,
}

/// Compares any part of one side with the same part of the other.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scale {
    sides: [Whole; 2],
    normalize: Normalize,
    is_time: bool,
    /// How many standard errors make a margin.
    reach: f64,
}

impl Scale {
    /// `figures` is how many will be compared. Among thousands, a plain 95% test would mark dozens.
    pub(super) fn new(
        sides: [Side<'_>; 2],
        divisors: [f64; 2],
        normalize: Normalize,
        figures: usize,
    ) -> Self {
        let is_time = sides[0].profile.profile_type.unit() == Unit::Nanoseconds;
        let whole = |at: usize| {
            let coverage = sides[at].coverage.unwrap_or_default();
            let is_whole = coverage.observed_nanos >= coverage.elapsed_nanos;
            Whole {
                total: sides[at].profile.total(),
                divisor: divisors[at],
                variance: coverage.variance,
                is_counted: !is_time && is_whole && coverage.variance == 0.0,
            }
        };
        // A normal error passes z standard errors with a chance below exp(-z² / 2).
        let reach = (2.0 * (float(figures.max(1) as u64) / FALSE_MARKS).ln()).sqrt();
        Self { sides: [0, 1].map(whole), normalize, is_time, reach }
    }

    pub(super) fn divisors(&self) -> [f64; 2] {
        self.sides.map(|side| side.divisor)
    }

    pub(super) fn totals(&self) -> [Weight; 2] {
        self.sides.map(|side| side.total)
    }

    pub(super) fn compare(&self, parts: [Weight; 2]) -> Change {
        let [baseline, current] = [0, 1].map(|at| float(parts[at].value) / self.sides[at].divisor);
        let is_rounding = (current - baseline).abs() <= current * 1e-12;
        let change = if is_rounding { 0.0 } else { tidy(current - baseline) };
        let margin = self.standard_error(parts).map(|error| tidy(self.reach * error));
        let significant = margin.map(|margin| change.abs() > margin);
        Change { baseline: tidy(baseline), current: tidy(current), change, margin, significant }
    }

    fn standard_error(&self, parts: [Weight; 2]) -> Option<f64> {
        let [before, after] = self.sides;
        let pooled =
            (float(parts[0].value) + float(parts[1].value)) / (before.divisor + after.divisor);
        let mut sum = 0.0;
        for (side, other, part) in [(before, after, parts[0]), (after, before, parts[1])] {
            let sampled = if side.total.value > 0 { side.total } else { other.total };
            let usual = quantum(sampled)?;
            // A part that was never sampled seems to have no error. So it gets at least the error
            // that it would have if nothing had changed.
            let [seen, expected] = [float(part.value), pooled * side.divisor]
                .map(|value| self.variance(side, part, value, usual));
            sum += seen.max(expected) / side.divisor.powi(2);
        }
        Some(sum.sqrt()).filter(|error| error.is_finite())
    }

    /// The variance of a part, were its true value `value`. Counts of samples are taken as Poisson.
    fn variance(&self, side: Whole, part: Weight, value: f64, usual: f64) -> f64 {
        let rest = Weight {
            value: side.total.value.saturating_sub(part.value),
            observations: side.total.observations.saturating_sub(part.observations),
        };
        let (seen, is_share) = (float(side.total.value), self.normalize == Normalize::Total);
        let total = if is_share { seen } else { float(rest.value) + value };
        let share = if total > 0.0 { value / total } else { 0.0 };
        let [inside, outside] = [part, rest].map(|weight| quantum(weight).unwrap_or(usual));
        let of_total = if seen > 0.0 { side.variance * total / seen } else { value * inside };
        // A long wait is one observation, but is measured whole. The agents' variance knows that.
        let most = if self.is_time && of_total > 0.0 { of_total } else { f64::INFINITY };
        let of_share = (1.0 - share).powi(2) * (value * inside).min(most)
            + share.powi(2) * ((total - value).max(0.0) * outside).min(most);
        if is_share || side.is_counted { of_share } else { of_share + share.powi(2) * of_total }
    }
}
