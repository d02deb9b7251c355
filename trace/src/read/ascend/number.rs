//! Numbers as the profiler writes them, and as spreadsheets write them again.

/// The character before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
}

impl Mark {
    fn character(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }

    /// The only mark with which a text is a number. `1,234` has none, since both would do.
    pub fn proven_by(text: &str) -> Option<Self> {
        match [Self::Point, Self::Comma].map(|mark| Decimal::parse(text, mark).is_some()) {
            [true, false] => Some(Self::Point),
            [false, true] => Some(Self::Comma),
            _ => None,
        }
    }
}

/// What locales put between thousands, besides the mark that they do not use for fractions.
const GROUPERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// Exactly `digits × 10^exponent`. A float would lose the end of a 19-digit start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    pub fn parse(text: &str, mark: Mark) -> Option<Self> {
        let (negative, text) = match text.strip_prefix(['-', '−']) {
            Some(rest) => (true, rest),
            None => (false, text.strip_prefix('+').unwrap_or(text)),
        };
        let (text, power) = match text.split_once(['e', 'E']) {
            Some((text, power)) => (text, power.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let (whole, fraction) = text.split_once(mark.character()).unwrap_or((text, ""));
        let groups = whole.split(|c| c == mark.other().character() || GROUPERS.contains(&c));
        if whole.len() + fraction.len() == 0 || !is_well_grouped(groups.clone()) {
            return None;
        }
        let mut digits = 0_i128;
        for digit in groups.flat_map(str::chars).chain(fraction.chars()) {
            digits = digits.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())?;
        }
        let exponent = i32::from(power) - i32::try_from(fraction.len()).ok()?;
        Some(Self { digits: if negative { -digits } else { digits }, exponent })
    }

    /// The whole number nearest to this times `unit`.
    pub fn times(self, unit: i64) -> Option<i64> {
        let product = self.digits.checked_mul(unit.into())?;
        let Some(power) = 10_i128.checked_pow(self.exponent.unsigned_abs()) else {
            return (self.exponent < 0).then_some(0);
        };
        let exact = if self.exponent < 0 {
            product.checked_add(product.signum() * (power / 2))? / power
        } else {
            product.checked_mul(power)?
        };
        exact.try_into().ok()
    }

    /// What one in the last written digit is worth, times `unit`.
    pub fn last_digit(self, unit: i64) -> i64 {
        Self { digits: 1, ..self }.times(unit).unwrap_or(i64::MAX)
    }
}

/// Groups are of three digits, or of two before the last in India.
fn is_well_grouped<'a>(mut groups: impl DoubleEndedIterator<Item = &'a str>) -> bool {
    let first = groups.next().unwrap_or("");
    groups.next_back().is_none_or(|last| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && last.len() == 3
            && groups.all(|group| (2..=3).contains(&group.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_a_time_gives_its_exact_nanoseconds() {
        for (text, mark, nanos) in [
            ("1736412474730135.222", Mark::Point, Some(1_736_412_474_730_135_222)),
            ("86.470,907", Mark::Comma, Some(86_470_907)),
            ("86\u{202f}470,907", Mark::Comma, Some(86_470_907)),
            ("12,34,567.5", Mark::Point, Some(1_234_567_500)),
            ("1,7E+15", Mark::Comma, Some(1_700_000_000_000_000_000)),
            ("-.0625", Mark::Point, Some(-63)),
            ("1e-300", Mark::Point, Some(0)),
            ("1e300", Mark::Point, None),
            ("6,24", Mark::Point, None),
            ("N/A", Mark::Point, None),
            (".", Mark::Point, None),
        ] {
            assert_eq!(Decimal::parse(text, mark).and_then(|n| n.times(1000)), nanos, "{text}");
        }
    }

    #[test]
    fn a_mark_is_proven_only_where_it_cannot_separate_thousands() {
        let proven =
            ["55,161", "55", "0,161", "6,24", "1238.785", "1.238.785"].map(Mark::proven_by);
        let (comma, point) = (Some(Mark::Comma), Some(Mark::Point));
        assert_eq!(proven, [None, None, comma, comma, point, comma]);
    }
}
