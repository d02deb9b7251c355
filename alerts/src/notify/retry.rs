//! Why a message was not accepted, and when to try it again.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_mins(5);
/// A destination's mistake must not silence it for days.
const LONGEST_ASKED: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub(super) struct Failure {
    /// It holds no part of the URL.
    pub reason: String,
    /// Whether the destination is down or busy, so that no other message would fare better.
    pub holds_others: bool,
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// How long to wait after this many failures in a row, this one included.
    pub fn wait(&self, failures: u32) -> Duration {
        let doubled = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        let own = doubled.min(LONGEST_WAIT).mul_f64(0.5 + fastrand::f64() / 2.0);
        own.max(self.retry_after.unwrap_or_default().min(LONGEST_ASKED))
    }
}

/// Reads `Retry-After`, which is seconds or a date.
pub(super) fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(header: &str) -> Failure {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, header.parse().unwrap())]);
        // Tue, 14 Nov 2023 22:13:20 GMT
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        Failure {
            reason: String::new(),
            holds_others: true,
            retry_after: retry_after(&headers, now),
        }
    }

    #[test]
    fn waits_double_up_to_a_limit_and_differ() {
        fastrand::seed(1);
        for (failures, most) in [(1, 2.0), (2, 4.0), (5, 32.0), (9, 300.0), (u32::MAX, 300.0)] {
            let waits = [(); 50].map(|()| failure("soon").wait(failures).as_secs_f64());
            assert!(waits.iter().all(|wait| (most / 2.0..=most).contains(wait)), "{waits:?}");
            assert!(waits.iter().any(|wait| (wait - waits[0]).abs() > most / 10.0), "{waits:?}");
        }
    }

    #[test]
    fn retry_after_is_honoured_in_both_forms_for_up_to_an_hour() {
        for (header, seconds) in
            [("90", 90), ("Tue, 14 Nov 2023 22:23:20 GMT", 600), ("18446744073709551615", 3600)]
        {
            assert_eq!(failure(header).wait(1), Duration::from_secs(seconds), "{header}");
        }
    }
}
