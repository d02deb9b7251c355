//! Reasons why a real rise is no regression, as far as its series can tell.

use super::changepoint::{Rise, Test};
use super::robust::{median, spread, thinned};

const DAY: i64 = 86_400_000;

/// A series and its rise.
pub struct Risen<'a> {
    pub test: Test,
    pub rise: Rise,
    pub values: &'a [f64],
    /// The start of each point, in Unix milliseconds.
    pub times: &'a [i64],
    /// Spans that were regressions themselves, and so excuse nothing.
    pub regressed: &'a [(i64, i64)],
}

impl Risen<'_> {
    pub fn is_nuisance(&self) -> bool {
        self.may_be_drift() || self.is_recovery() || self.has_precedent() || self.is_daily()
    }

    fn was_regressed(&self, at: usize) -> bool {
        self.regressed.iter().any(|(from, to)| (*from..*to).contains(&self.times[at]))
    }

    /// In a service's first day there is no telling a slow and small rise from a daily cycle.
    fn may_be_drift(&self) -> bool {
        let Rise { start, before, .. } = self.rise;
        let is_young = self.times[start] - self.times[0] < DAY;
        is_young && start < 12 * (self.values.len() - start) && self.rise.size() < before / 2.0
    }

    /// It has only come back from a dip, such as an evaluation in which it does not run.
    fn is_recovery(&self) -> bool {
        let earlier = self.rise.start.saturating_sub(20 * self.test.hold)..self.rise.start;
        let usual = median(earlier.filter(|at| !self.was_regressed(*at)).map(|at| self.values[at]));
        usual > self.rise.before.midpoint(self.rise.after)
    }

    /// It has been about as high for about as long before, and came down again.
    fn has_precedent(&self) -> bool {
        let Rise { start, before, after, .. } = self.rise;
        let (lasted, width) = (self.values.len() - start, self.test.hold.div_ceil(3) | 1);
        let is_high = |at: usize| {
            let around = &self.values[at.saturating_sub(width / 2)..start.min(at + width / 2 + 1)];
            !self.was_regressed(at) && median(around.iter().copied()) > before.midpoint(after)
        };
        let highs: Vec<_> = (0..start).map(is_high).collect();
        let mut from = 0;
        highs.chunk_by(|a, b| a == b).any(|run| {
            let points = from..from + run.len();
            from = points.end;
            run[0]
                && points.start > 0
                && points.end < start
                && 3 * run.len() >= (2 * lasted).max(3 * self.test.hold)
                && median(self.values[points].iter().copied()) > before + 0.75 * self.rise.size()
        })
    }

    /// Yesterday had most of the same rise at the same time.
    fn is_daily(&self) -> bool {
        let Rise { baseline, start, .. } = self.rise;
        let yesterday = |at: usize| self.times.partition_point(|time| *time < self.times[at] - DAY);
        let [from, middle, to] = [baseline, start, self.values.len() - 1].map(yesterday);
        let is_known =
            2 * (middle - from) > start - baseline && 2 * (to - middle) > self.values.len() - start;
        is_known
            && !self.was_regressed(middle.midpoint(to))
            && self.test.level(&self.values[middle..to]).0
                - self.test.level(&self.values[from..middle]).0
                > 0.6 * self.rise.size()
    }

    /// Whether traffic accounts for it: in the past, this cost has followed the amount of work so
    /// closely that the change in work predicts the rise. A fixed cost and a polling loop both do.
    pub fn follows(&self, work: &[f64]) -> bool {
        // The recent past is free of deploys, and the longer one has more variety.
        [5, 60].into_iter().any(|holds| self.has_followed(work, holds))
    }

    fn has_followed(&self, work: &[f64], holds: usize) -> bool {
        let Rise { baseline, start, .. } = self.rise;
        let past = thinned(start.saturating_sub(holds * self.test.hold)..start, 720);
        let mut past: Vec<_> = past.map(|at| (1.0 / work[at], self.values[at])).collect();
        past.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Tukey's resistant line, through the medians of the outer thirds.
        let centre = |points: &[(f64, f64)]| {
            (median(points.iter().map(|point| point.0)), median(points.iter().map(|point| point.1)))
        };
        let (low, high) =
            (centre(&past[..past.len() / 3]), centre(&past[past.len() - past.len() / 3..]));
        let slope = (high.1 - low.1) / (high.0 - low.0);
        let scatter = |slope: f64| {
            let residuals = past.iter().map(|(x, y)| y - slope * x);
            spread(residuals.clone(), median(residuals))
        };
        let [then, now] =
            [&work[baseline..start], &work[start..]].map(|work| 1.0 / median(work.iter().copied()));
        scatter(slope) < 0.8 * scatter(0.0) && slope * (now - then) > self.rise.size() / 2.0
    }
}
