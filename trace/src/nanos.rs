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
    fn a_percentile_is_one_of_the_values() {
        let times: Vec<_> = (1..=200).map(Nanos).collect();
        let at = |percent| Nanos::percentile(&times, percent);
        assert_eq!([at(0), at(50), at(99), at(100)], [1, 100, 198, 200].map(|n| Some(Nanos(n))));
        assert_eq!(Nanos::percentile(&[], 50), None);
    }
}
