//! Time in whole steps, and what it means for a condition to last.

use std::ops;

use warpwatch_profile::time::{Range, Time};

use crate::Tuning;

/// How many holds are read before a review, and so how far back a start can be dated.
pub const HISTORY: i64 = 10;
/// After this many holds with no data, a job has ended.
pub const GONE: i64 = 3;
/// The newest data may be this many steps old, since batches take a while to arrive.
const LAG: i64 = 3;

/// The moment of a review. Steps are numbered from 1970.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub step_millis: i64,
    pub hold: i64,
    /// The first step that is not yet whole.
    pub end: i64,
}

impl Clock {
    pub fn new(tuning: &Tuning) -> Self {
        Self { step_millis: tuning.step_millis().max(1), hold: tuning.hold as i64, end: 0 }
    }

    pub fn at(self, now: Time) -> Self {
        Self { end: self.step_of(now), ..self }
    }

    /// The same moment, with another hold.
    pub fn holding(self, hold: i64) -> Self {
        Self { hold, ..self }
    }

    pub fn step_of(self, time: Time) -> i64 {
        time.unix_millis() / self.step_millis
    }

    pub fn time(self, step: i64) -> Time {
        Time::saturating(step.saturating_mul(self.step_millis))
    }

    pub fn range(self, steps: &ops::Range<i64>) -> Range {
        Range::between(self.time(steps.start), self.time(steps.end))
    }

    pub fn seconds(self, steps: i64) -> f64 {
        steps as f64 * self.step_millis as f64 / 1000.0
    }

    /// A quarter of a hold, but never a single step.
    pub fn quarter(self) -> i64 {
        ((self.hold + 3) / 4).max(2)
    }

    /// The steps of the last few holds.
    pub fn holds(self, count: i64) -> ops::Range<i64> {
        self.end - count * self.hold..self.end
    }

    /// The steps in which something that still runs has data.
    pub fn lately(self) -> ops::Range<i64> {
        self.end - LAG..self.end
    }

    /// The step since which a condition has held, if it still does and has for most of a hold.
    /// `test` gives `None` for a step with no data.
    pub fn lasted(self, test: impl Fn(i64) -> Option<bool>) -> Option<i64> {
        let (last, holds_now) = self.lately().rev().find_map(|step| Some((step, test(step)?)))?;
        if !holds_now {
            return None;
        }
        let first = last + 1 - self.hold;
        let (seen, met) = (first..=last)
            .filter_map(&test)
            .fold((0, 0), |(seen, met), is_met| (seen + 1, met + i64::from(is_met)));
        if seen * 4 < self.hold * 3 || met * 6 < seen * 5 {
            return None;
        }
        let (mut onset, mut misses) = (last, 0);
        for step in (self.holds(HISTORY).start..last).rev() {
            match test(step) {
                Some(true) => (onset, misses) = (step, 0),
                Some(false) => misses += 1,
                None => {}
            }
            if misses == self.quarter() || onset - step > self.hold {
                break;
            }
        }
        (onset <= first).then_some(onset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_lasts_through_a_dip_but_not_through_missing_data() {
        // One character for each step: met, not met, or missing.
        for (steps, onset) in [
            ("....############", Some(4)),
            (".....###########", None),
            ("#...####..######", Some(4)),
            ("....###.#.#.####", None),
            ("....############.", None),
            ("....############  ", Some(4)),
            ("....############   ", None),
            ("....####    ####", None),
            ("###     ############", Some(0)),
        ] {
            let clock = Clock { step_millis: 60_000, hold: 12, end: steps.len() as i64 };
            let test = |step: i64| {
                let mark = steps.chars().nth(step.try_into().ok()?)?;
                (mark != ' ').then_some(mark == '#')
            };
            assert_eq!(clock.lasted(test), onset, "{steps:?}");
        }
    }
}
