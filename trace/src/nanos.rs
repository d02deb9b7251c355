//! Time as whole nanoseconds, since a float cannot hold an epoch-sized time to the nanosecond.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Neg, Sub, SubAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A time or a length of time. Arithmetic saturates, so no file can make it overflow.
///
/// In JSON it is a number of microseconds, under a key that ends in `_us`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub i64);

impl Nanos {
    /// No time.
    pub const ZERO: Self = Self(0);

    /// This many microseconds.
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros.saturating_mul(1000))
    }

    /// The nearest whole number of nanoseconds.
    #[allow(clippy::cast_possible_truncation, reason = "the cast saturates")]
    pub fn from_f64(nanos: f64) -> Self {
        Self(nanos.round() as i64)
    }

    /// Reads decimal microseconds, as `1712195495593665.125` or `1.5e3`, with no float between.
    pub fn parse_micros(text: &str) -> Option<Self> {
        Self::parse_scaled(text, 3)
    }

    /// Reads a decimal number of units of 10 to the `power` nanoseconds: 6 for milliseconds. It
    /// rounds to the nearest nanosecond, and gives nothing for a time that does not fit.
    pub fn parse_scaled(text: &str, power: i32) -> Option<Self> {
        let (sign, text) = match text.as_bytes().trim_ascii() {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] | rest => (1, rest),
        };
        let (whole, rest) = split_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent: i16 = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return None,
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        let kept = i64::try_from(whole.len()).ok()? + i64::from(exponent) + i64::from(power);
        let mut digits = whole.iter().chain(fraction).map(|digit| i64::from(digit - b'0'));
        let mut nanos = 0_i64;
        // Any digit overflows within 19 places, and zeros stay zero.
        for _ in 0..kept.min(i64::try_from(text.len()).ok()? + 19) {
            nanos = nanos.checked_mul(10)?.checked_add(digits.next().unwrap_or(0))?;
        }
        let rounds_up = kept >= 0 && digits.next().is_some_and(|digit| digit >= 5);
        Some(Self(sign * nanos.checked_add(rounds_up.into())?))
    }

    /// The nanoseconds as a float.
    #[allow(clippy::cast_precision_loss, reason = "exact for lengths up to 104 days")]
    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// In microseconds.
    pub fn micros(self) -> f64 {
        self.as_f64() / 1000.0
    }

    /// Its share of `whole`, where 1 is all; none of a whole that is not positive.
    pub fn share_of(self, whole: Self) -> Option<f64> {
        (whole > Self::ZERO).then(|| self.as_f64() / whole.as_f64())
    }

    /// The mean over `count` things; zero for none.
    #[must_use]
    pub fn per(self, count: usize) -> Self {
        Self(i64::try_from(count).ok().and_then(|count| self.0.checked_div(count)).unwrap_or(0))
    }

    /// The nearest-rank percentile of sorted times.
    pub fn percentile(sorted: &[Self], percent: usize) -> Option<Self> {
        sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

impl Add for Nanos {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Neg for Nanos {
    type Output = Self;
    fn neg(self) -> Self {
        Self(self.0.saturating_neg())
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Nanos {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::ZERO, Add::add)
    }
}

/// Three digits and the unit that suits them, as `12.3 ms`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
        let nanos = self.as_f64();
        let Some((size, unit)) = units.into_iter().find(|(size, _)| nanos.abs() >= size * 0.9995)
        else {
            return if self.0 == 0 { f.write_str("0") } else { write!(f, "{} ns", self.0) };
        };
        let value = nanos / size;
        let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
        write!(f, "{value:.decimals$} {unit}")
    }
}

impl Serialize for Nanos {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.micros())
    }
}

impl<'de> Deserialize<'de> for Nanos {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(|micros| Self::from_f64(micros * 1000.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_shows_three_digits_in_the_unit_that_suits_it() {
        let shown = [0, 999, 1760, -12_345_000, 999_700, 99_960_000, 1_234_000_000_000]
            .map(|nanos| Nanos(nanos).to_string());
        assert_eq!(shown, ["0", "999 ns", "1.76 µs", "-12.3 ms", "1.00 ms", "100 ms", "1234 s"]);
    }

    #[test]
    fn decimal_microseconds_are_read_to_the_nanosecond() {
        for (text, nanos) in [
            ("1712195495593665.127", 1_712_195_495_593_665_127),
            ("1.712195495593665127E+15", 1_712_195_495_593_665_127),
            (" 12\t", 12_000),
            ("-.5", -500),
            ("7.", 7000),
            ("1.7599999999999998", 1760),
            ("5e-4", 1),
            ("9e-5", 0),
            ("0e999", 0),
        ] {
            assert_eq!(Nanos::parse_micros(text), Some(Nanos(nanos)), "{text}");
        }
        for text in ["", ".", "-", "N/A", "1e", "1,5", "1.2.3", "1e16", "9223372036854775.808"] {
            assert_eq!(Nanos::parse_micros(text), None, "{text}");
        }
    }

    #[test]
    fn a_percentile_is_one_of_the_values() {
        let times: Vec<_> = (1..=200).map(Nanos).collect();
        let at = |percent| Nanos::percentile(&times, percent);
        assert_eq!([at(0), at(50), at(99), at(100)], [1, 100, 198, 200].map(|n| Some(Nanos(n))));
        assert_eq!(Nanos::percentile(&[], 50), None);
    }
}
