//! How much of a job's time probes may take.

use std::fmt;
use std::str::FromStr;

/// A share of a job's time, written as a percentage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(f64);

/// Text that is not a budget.
#[derive(Debug, thiserror::Error)]
#[error("use a percentage from 0.1% to 100%, with its sign, such as 0.5%")]
pub struct BudgetError;

impl Budget {
    /// What an always-on agent keeps to.
    pub const DEFAULT: Self = Self(0.005);
    /// Probes stay in place at any cost, and every count is exact.
    pub const UNLIMITED: Self = Self(1.0);

    pub(super) fn share(self) -> f64 {
        self.0
    }

    pub(crate) fn is_unlimited(self) -> bool {
        self.0 >= 1.0
    }
}

impl FromStr for Budget {
    type Err = BudgetError;

    /// A bare 0.5 could be half a percent or half of the time, so the sign is required.
    fn from_str(text: &str) -> Result<Self, BudgetError> {
        let percent =
            text.trim().strip_suffix('%').and_then(|number| number.trim_end().parse().ok());
        percent
            .filter(|percent| (0.1..=100.0).contains(percent))
            .map(|percent: f64| Self(percent / 100.0))
            .ok_or(BudgetError)
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e6).round() / 1e4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_a_percentage_with_its_sign() {
        assert_eq!("0.5%".parse::<Budget>().unwrap(), Budget::DEFAULT);
        assert_eq!(" 100 %".parse::<Budget>().unwrap(), Budget::UNLIMITED);
        assert_eq!("0.7%".parse::<Budget>().unwrap().to_string(), "0.7%");
        for text in ["0.5", "0%", "-1%", "101%", "NaN%", "%", ""] {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }
}
