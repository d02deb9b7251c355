//! The names and values that say where a profile was recorded.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

/// A set of labels that is within the limits. As in Prometheus, an empty value is no label.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Labels(BTreeMap<String, String>);

/// Why a label was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    /// The name is not an identifier, or is too long.
    #[error(
        "{0:?} is not a label name; use at most {max} letters, digits and underscores, with no digit first",
        max = Labels::MAX_NAME_BYTES
    )]
    Name(String),
    /// The value of the label with this name is too long.
    #[error("the value of label {0} is longer than {max} bytes; shorten it", max = Labels::MAX_VALUE_BYTES)]
    LongValue(String),
    /// There is no room for another label.
    #[error("there are more than {max} labels; use fewer", max = Labels::MAX_COUNT)]
    TooMany,
}

impl Labels {
    /// The most labels in one set.
    pub const MAX_COUNT: usize = 64;
    /// The longest name.
    pub const MAX_NAME_BYTES: usize = 128;
    /// The longest value.
    pub const MAX_VALUE_BYTES: usize = 1024;

    /// Collects labels. Of two with one name, the later wins.
    pub fn from_pairs<N: Into<String>, V: Into<String>>(
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, LabelError> {
        let mut labels = Self::default();
        pairs.into_iter().try_for_each(|(name, value)| labels.set(name, value))?;
        Ok(labels)
    }

    /// Checks that a name can be a label's.
    pub fn check_name(name: &str) -> Result<(), LabelError> {
        let valid = name.len() <= Self::MAX_NAME_BYTES
            && name.starts_with(|c: char| !c.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if valid {
            Ok(())
        } else {
            Err(LabelError::Name(name.chars().take(Self::MAX_NAME_BYTES).collect()))
        }
    }

    /// Sets a label, or removes it if the value is empty.
    pub fn set(
        &mut self,
        name: impl Into<String>,
        value: impl Into<String>,
    ) -> Result<(), LabelError> {
        let (name, value) = (name.into(), value.into());
        Self::check_name(&name)?;
        if value.is_empty() {
            self.0.remove(&name);
        } else if value.len() > Self::MAX_VALUE_BYTES {
            return Err(LabelError::LongValue(name));
        } else if self.0.len() == Self::MAX_COUNT && !self.0.contains_key(&name) {
            return Err(LabelError::TooMany);
        } else {
            self.0.insert(name, value);
        }
        Ok(())
    }

    /// The value of a label.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Names and values, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl From<Labels> for BTreeMap<String, String> {
    fn from(labels: Labels) -> Self {
        labels.0
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (index, (name, value)) in self.iter().enumerate() {
            write!(f, "{}{name}={value:?}", if index == 0 { "" } else { ", " })?;
        }
        f.write_str("}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_value_is_no_label() {
        assert_eq!(Labels::from_pairs([("rank", "0"), ("rank", "")]), Ok(Labels::default()));
    }

    #[test]
    fn labels_past_the_limits_are_refused() {
        for name in ["", "1a", "a-b", "é"] {
            assert_eq!(Labels::from_pairs([(name, "x")]), Err(LabelError::Name(name.into())));
        }
        assert_eq!(
            Labels::from_pairs([("a", "x".repeat(1025))]),
            Err(LabelError::LongValue("a".into()))
        );
        assert!(Labels::from_pairs((0..64).map(|n| (format!("a{n}"), "x"))).is_ok());
        assert_eq!(
            Labels::from_pairs((0..65).map(|n| (format!("a{n}"), "x"))),
            Err(LabelError::TooMany)
        );
    }
}
