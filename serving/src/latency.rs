//! The latency that a client saw.

use std::time::Duration;

use serde::Serialize;
use warpwatch_trace::Nanos;

use crate::stream::Timing;

/// One time over several requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Spread {
    /// The middle one.
    pub median_us: Nanos,
    /// The longest.
    pub max_us: Nanos,
}

/// The latency of some requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Latency {
    /// How many they are.
    pub requests: usize,
    /// The tokens that they brought together.
    pub tokens: u64,
    /// From sending a request to its first token.
    pub first_token: Option<Spread>,
    /// A request's mean time for each later token. None if all its tokens came at once.
    pub per_token: Option<Spread>,
}

impl Spread {
    fn of(times: impl Iterator<Item = Duration>) -> Option<Self> {
        let nanos = |time: Duration| Nanos(time.as_nanos().try_into().unwrap_or(i64::MAX));
        let mut times: Vec<_> = times.collect();
        times.sort();
        let max = *times.last()?;
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
        Some(Self { median_us: nanos(median), max_us: nanos(max) })
    }
}

impl Latency {
    pub(crate) fn of(timings: &[Timing]) -> Self {
        let per_token = |Timing { first, last }: &Timing| {
            last.after.saturating_sub(first.after).checked_div(last.tokens - first.tokens)
        };
        Self {
            requests: timings.len(),
            tokens: timings.iter().map(|timing| u64::from(timing.last.tokens)).sum(),
            first_token: Spread::of(timings.iter().map(|timing| timing.first.after)),
            per_token: Spread::of(timings.iter().filter_map(per_token)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::Arrival;

    #[test]
    fn the_time_per_token_leaves_out_those_that_came_with_the_first() {
        let at = |millis, tokens| Arrival { after: Duration::from_millis(millis), tokens };
        let latency = Latency::of(&[
            Timing { first: at(100, 1), last: at(190, 10) },
            Timing { first: at(300, 4), last: at(480, 10) },
            Timing { first: at(120, 10), last: at(120, 10) },
        ]);
        let spread = |median: i64, max: i64| {
            let [median_us, max_us] = [median, max].map(|millis| Nanos::from_micros(millis * 1000));
            Some(Spread { median_us, max_us })
        };
        assert_eq!((latency.requests, latency.tokens), (3, 30));
        assert_eq!((latency.first_token, latency.per_token), (spread(120, 300), spread(20, 30)));
    }
}
