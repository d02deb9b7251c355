//! Times, ranges and durations as users write them.
//!
//! ```
//! use warpwatch_profile::time::{Range, Time};
//!
//! let range = Range::parse("now-15m", "now", Time::now())?;
//! assert_eq!(range.duration().as_secs(), 900);
//! # Ok::<(), warpwatch_profile::time::TimeError>(())
//! ```

use std::fmt;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A moment from 1970 to 2100, to the millisecond. It displays as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// A stretch of time that includes its start and excludes its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    from: Time,
    to: Time,
}

/// Why a time, range or duration was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// The text is in none of the forms of a time.
    #[error(
        "{0:?} is not a time; use RFC 3339 (2026-01-31T12:00:00Z), Unix seconds or milliseconds, now or now-15m"
    )]
    Time(String),
    /// The time cannot be stored.
    #[error("{0:?} is outside the years 1970 to 2099; use a time within them")]
    OutOfBounds(String),
    /// The text is not a duration.
    #[error("{0:?} is not a duration; use a form such as 500ms, 10s, 15m, 1h30m or 7d")]
    Duration(String),
    /// The range ends before it starts.
    #[error("the range is reversed: from ({from}) is after to ({to}); swap them")]
    Reversed {
        /// The start that was given.
        from: Time,
        /// The end that was given.
        to: Time,
    },
}

/// The start of what a user gave, for an error message.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(64).collect()
}

/// Reads a duration such as `10s`, `1h30m` or `7d`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    let text = text.trim();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<Span>())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .ok()
            .and_then(|signed| signed.try_into().ok()),
    };
    duration.ok_or_else(|| TimeError::Duration(excerpt(text)))
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// Reads Unix seconds, which may have a fraction, or Unix milliseconds.
fn parse_unix(text: &str) -> Option<i64> {
    // As seconds this is the year 5138, and as milliseconds 1973.
    const FIRST_MILLIS: i64 = 100_000_000_000;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole: i64 = whole.parse().ok()?;
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    if !(0..FIRST_MILLIS).contains(&whole) {
        return Some(whole);
    }
    Some(whole * 1000 + format!("{fraction:0<3.3}").parse::<i64>().ok()?)
}

impl Time {
    /// The start of 2100. ClickHouse's dates end soon after.
    const END_MILLIS: i64 = 4_102_444_800_000;

    /// The time on this machine's clock.
    pub fn now() -> Self {
        Self::saturating(Timestamp::now().as_millisecond())
    }

    /// The time this many milliseconds after 1970 began, if it is within bounds.
    pub fn from_unix_millis(millis: i64) -> Option<Self> {
        (0..=Self::END_MILLIS).contains(&millis).then_some(Self(millis))
    }

    /// Like [`Self::from_unix_millis`], but gives the nearest time that is within bounds.
    pub fn saturating(unix_millis: i64) -> Self {
        Self(unix_millis.clamp(0, Self::END_MILLIS))
    }

    /// Milliseconds since 1970 began.
    pub fn unix_millis(self) -> i64 {
        self.0
    }

    /// Nanoseconds since 1970 began.
    pub fn unix_nanos(self) -> i64 {
        self.0 * 1_000_000
    }

    /// So many milliseconds later, or earlier if that is negative. It stops at the ends of time.
    #[must_use]
    pub fn plus_millis(self, millis: i64) -> Self {
        Self::saturating(self.0.saturating_add(millis))
    }

    /// Reads RFC 3339, Unix seconds or milliseconds, `now`, `now-15m` or `now+15m`.
    pub fn parse(text: &str, now: Self) -> Result<Self, TimeError> {
        let text = text.trim();
        let unix_millis = match text.strip_prefix("now") {
            Some("") => now.0,
            Some(offset) => match offset.split_at_checked(1) {
                Some(("-", back)) => now.0.saturating_sub(millis(parse_duration(back)?)),
                Some(("+", ahead)) => now.0.saturating_add(millis(parse_duration(ahead)?)),
                _ => return Err(TimeError::Time(excerpt(text))),
            },
            None => parse_unix(text)
                .or_else(|| parse_rfc3339(text))
                .ok_or_else(|| TimeError::Time(excerpt(text)))?,
        };
        Self::from_unix_millis(unix_millis).ok_or_else(|| TimeError::OutOfBounds(excerpt(text)))
    }
}

fn parse_rfc3339(text: &str) -> Option<i64> {
    let parsed = text.parse::<Timestamp>().ok().or_else(|| {
        // In a URL, an offset's unescaped plus sign arrives as a space.
        let (local, offset) = text.rsplit_once(' ').filter(|(local, _)| local.contains('T'))?;
        format!("{local}+{offset}").parse().ok()
    });
    parsed.map(Timestamp::as_millisecond)
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from_millisecond(self.0).map_err(|_| fmt::Error)?.fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?, Self::now())
            .map_err(serde::de::Error::custom)
    }
}

impl Range {
    /// The range between two times, whichever comes first.
    pub fn between(a: Time, b: Time) -> Self {
        Self { from: a.min(b), to: a.max(b) }
    }

    /// The range between two times. It may be empty, but not reversed.
    pub fn new(from: Time, to: Time) -> Result<Self, TimeError> {
        if from > to { Err(TimeError::Reversed { from, to }) } else { Ok(Self { from, to }) }
    }

    /// Reads both ends against one reading of the clock.
    pub fn parse(from: &str, to: &str, now: Time) -> Result<Self, TimeError> {
        Self::new(Time::parse(from, now)?, Time::parse(to, now)?)
    }

    /// The first moment in the range.
    pub fn from(self) -> Time {
        self.from
    }

    /// The first moment after the range.
    pub fn to(self) -> Time {
        self.to
    }

    /// The range's length.
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.to.0.abs_diff(self.from.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2023-11-14T22:13:20Z, as `date -u -d @1700000000` shows.
    const NOW: Time = Time(1_700_000_000_000);

    #[test]
    fn every_form_of_a_time_is_read() {
        for (text, offset) in [
            ("now", 0),
            ("now-15m", -900_000),
            ("now-1d", -86_400_000),
            ("now+1h30m", 5_400_000),
            ("1700000001", 1000),
            ("1700000000.25", 250),
            ("1700000000007", 7),
            ("2023-11-14T22:13:20.5Z", 500),
            ("2023-11-14T23:13:20+01:00", 0),
            ("2023-11-14T23:13:20 01:00", 0),
        ] {
            assert_eq!(Time::parse(text, NOW), Ok(Time(NOW.0 + offset)), "{text}");
        }
        assert_eq!(NOW.to_string(), "2023-11-14T22:13:20Z");
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in ["", "yesterday", "nowé", "2023-11-14T22:13:20", "2023-11-14 22:13", "1.e"] {
            assert_eq!(Time::parse(text, NOW), Err(TimeError::Time(text.into())));
        }
        for text in ["-1", "1700000000000000000", "now-99999d", "2200-01-01T00:00:00Z"] {
            assert_eq!(Time::parse(text, NOW), Err(TimeError::OutOfBounds(text.into())));
        }
    }

    #[test]
    fn durations_have_units_and_no_sign() {
        for (text, millis) in [("10s", 10_000), ("250ms", 250), ("1.5", 1500), ("1w", 604_800_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-5s", "5s ago", "nan", "1mo", "ten"] {
            assert_eq!(parse_duration(text), Err(TimeError::Duration(text.into())));
        }
    }

    #[test]
    fn a_reversed_range_is_refused() {
        assert_eq!(
            Range::parse("now", "now-1s", NOW).unwrap_err().to_string(),
            "the range is reversed: from (2023-11-14T22:13:20Z) is after to (2023-11-14T22:13:19Z); swap them"
        );
    }
}
