//! Reasons why a real rise is no regression, as far as its series can tell.

use super::changepoint::{Rise, Test};
use super::robust::{mean, median};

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
        self.is_recovery() || self.has_precedent() || self.is_daily()
    }

    fn was_regressed(&self, at: usize) -> bool {
        self.regressed.iter().any(|(from, to)| (*from..*to).contains(&self.times[at]))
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
                && 3 * run.len() >= 2 * lasted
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
        let (start, hold) = (self.rise.start, self.test.hold);
        let medians = |(values, work): (&[f64], &[f64])| {
            (1.0 / median(work.iter().copied()), median(values.iter().copied()))
        };
        let past: Vec<_> =
            self.values[..start].chunks(hold).zip(work.chunks(hold)).map(medians).collect();
        let (x, y) = (mean(past.iter().map(|pair| pair.0)), mean(past.iter().map(|pair| pair.1)));
        let moment =
            |of: &dyn Fn(f64, f64) -> f64| mean(past.iter().map(|pair| of(pair.0 - x, pair.1 - y)));
        let (xx, xy, yy) = (moment(&|x, _| x * x), moment(&|x, y| x * y), moment(&|_, y| y * y));
        let [then, now] = [&work[self.rise.baseline..start], &work[start..]]
            .map(|work| 1.0 / median(work.iter().copied()));
        past.len() >= 10
            && xx.sqrt() > 0.05 * x
            && xy * xy > 0.5 * xx * yy
            && xy / xx * (now - then) > self.rise.size() / 2.0
    }
}
