//! Divides a range into the buckets of a chart.

use warpwatch_profile::time::{Range, parse_duration};

use crate::params::parse_with;
use crate::problem::Problem;

/// Round steps, in seconds. Each is a multiple of the 10 s on which agents cut their batches.
const STEPS: [i64; 14] =
    [10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const DAY_MILLIS: i64 = 86_400_000;
const USUAL_POINTS: i64 = 300;
const MAX_POINTS: i64 = 11_000;
const MAX_POINTS_IN_ALL: usize = 2_000_000;

/// Buckets of equal length, which start on multiples of it.
pub(crate) struct Buckets {
    pub(crate) step_ms: i64,
    /// Each one's start, in Unix milliseconds.
    pub(crate) times: Vec<i64>,
}

impl Buckets {
    /// Covers a range in steps of the `step` parameter.
    pub(crate) fn new(range: Range, step: Option<&str>) -> Result<Self, Problem> {
        let step_ms = match parse_with("step", step, parse_duration)? {
            None => usual_step(range),
            Some(step) => (i64::try_from(step.as_millis()).ok().filter(|millis| *millis > 0))
                .ok_or_else(|| {
                    Problem::bad_request("step: use a duration from 1ms up, such as 10s")
                })?,
        };
        let times = bucket_starts(range, step_ms)?;
        Ok(Self { step_ms, times })
    }

    /// How many lines with these buckets fit in one reply.
    pub(crate) fn most_lines(&self) -> usize {
        MAX_POINTS_IN_ALL / self.times.len().max(1)
    }

    /// One entry for each bucket, from the values of those that have one, given by their starts.
    pub(crate) fn column<T: Clone>(
        &self,
        points: impl IntoIterator<Item = (i64, Option<T>)>,
    ) -> Vec<Option<T>> {
        let mut column = vec![None; self.times.len()];
        for (start, value) in points {
            if let Ok(at) = self.times.binary_search(&start) {
                column[at] = value;
            }
        }
        column
    }
}

fn usual_step(range: Range) -> i64 {
    let least = (range.to().unix_millis() - range.from().unix_millis()) / USUAL_POINTS;
    let round = STEPS.into_iter().map(|seconds| seconds * 1000).find(|step| *step >= least);
    round.unwrap_or((least + DAY_MILLIS - 1) / DAY_MILLIS * DAY_MILLIS)
}

fn bucket_starts(range: Range, step: i64) -> Result<Vec<i64>, Problem> {
    let (first, last) =
        (range.from().unix_millis() / step, (range.to().unix_millis() - 1).div_euclid(step));
    if last - first >= MAX_POINTS {
        return Err(Problem::bad_request(format!(
            "step: that gives more than {MAX_POINTS} points; use a longer step or a shorter range"
        )));
    }
    Ok((first..=last).map(|bucket| bucket * step).collect())
}

#[cfg(test)]
mod tests {
    use warpwatch_profile::time::Time;

    use super::*;

    fn range(from: &str, to: &str) -> Range {
        Range::parse(from, to, Time::now()).unwrap()
    }

    #[test]
    fn the_usual_step_is_round_and_gives_at_most_300_points() {
        for (from, seconds) in
            [("now", 10), ("now-15m", 10), ("now-1h", 20), ("now-1d", 300), ("now-400d", 172_800)]
        {
            assert_eq!(usual_step(range(from, "now")), seconds * 1000, "{from}");
        }
    }

    #[test]
    fn buckets_cover_the_range_and_not_its_end() {
        assert_eq!(bucket_starts(range("15", "40"), 10_000).unwrap(), [10_000, 20_000, 30_000]);
        assert!(bucket_starts(range("0", "12"), 1).is_err());
    }
}
