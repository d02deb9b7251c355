//! Prometheus's way of picking sets of labels.

mod syntax;

use std::fmt;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};

use crate::Labels;

/// Conditions that a set of labels must all meet. A missing label counts as an empty one.
///
/// ```
/// use warpwatch_profile::{Labels, Selector};
///
/// let selector: Selector = r#"{service="train", rank=~"0|1"}"#.parse()?;
/// assert!(selector.matches(&r#"{service="train", rank="1"}"#.parse::<Labels>()?));
/// # Ok::<(), warpwatch_profile::SelectorError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Selector(Vec<Matcher>);

/// One condition of a [`Selector`].
#[derive(Clone, Debug)]
pub struct Matcher {
    name: String,
    operator: Operator,
    value: String,
    regex: Option<Regex>,
}

/// How a label's value is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `=~`: a regular expression matches the whole value.
    Matches,
    /// `!~`
    NotMatches,
}

/// What is wrong with a selector, and where.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed selector at character {position}: {problem}")]
pub struct SelectorError {
    /// Counted in characters, from 1.
    pub position: usize,
    /// The cause and its fix.
    pub problem: String,
}

impl Operator {
    /// The operator as it is written.
    pub const fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "!=",
            Self::Matches => "=~",
            Self::NotMatches => "!~",
        }
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
    // Checked alone first, since `a)|(b` would break out of the anchors.
    build(pattern).and_then(|_| build(&format!("^(?s:{pattern})$"))).map_err(|error| {
        // The lines before the last one draw the pattern and an arrow.
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("the regular expression is not valid ({cause}); use RE2 syntax")
    })
}

impl Matcher {
    fn new(name: String, operator: Operator, value: String) -> Result<Self, String> {
        let is_regex = matches!(operator, Operator::Matches | Operator::NotMatches);
        let regex = is_regex.then(|| compile(&value)).transpose()?;
        Ok(Self { name, operator, value, regex })
    }

    /// The label that is tested.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The comparison.
    pub fn operator(&self) -> Operator {
        self.operator
    }

    /// The value to compare with, or the regular expression with its anchors added.
    pub fn operand(&self) -> &str {
        self.regex.as_ref().map_or(&self.value, Regex::as_str)
    }

    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.name).unwrap_or_default();
        let found = self.regex.as_ref().map_or(value == self.value, |regex| regex.is_match(value));
        found == matches!(self.operator, Operator::Equal | Operator::Matches)
    }
}

impl Selector {
    /// The longest selector.
    pub const MAX_BYTES: usize = 16 << 10;
    /// The most conditions in a selector.
    pub const MAX_MATCHERS: usize = Labels::MAX_COUNT;

    /// The conditions, in the order given.
    pub fn matchers(&self) -> &[Matcher] {
        &self.0
    }

    /// This selector, narrowed to the series in which a label has a value.
    #[must_use]
    pub fn with(&self, name: &str, value: &str) -> Self {
        self.and(name, Operator::Equal, value)
    }

    /// This selector, less the series in which a label has a value.
    #[must_use]
    pub fn without(&self, name: &str, value: &str) -> Self {
        self.and(name, Operator::NotEqual, value)
    }

    fn and(&self, name: &str, operator: Operator, value: &str) -> Self {
        let matcher = Matcher { name: name.into(), operator, value: value.into(), regex: None };
        Self(self.0.iter().cloned().chain([matcher]).collect())
    }

    /// Whether the labels meet every condition.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|matcher| matcher.matches(labels))
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut matchers = Vec::new();
        syntax::parse(text, |name, operator, value| {
            if matchers.len() == Self::MAX_MATCHERS {
                return Err(format!(
                    "there are more than {} conditions; use fewer",
                    matchers.len()
                ));
            }
            matchers.push(Matcher::new(name, operator, value)?);
            Ok(())
        })?;
        Ok(Self(matchers))
    }
}

impl FromStr for Labels {
    type Err = SelectorError;

    /// Reads a selector that uses only `=`, and each name once.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut labels = Self::default();
        syntax::parse(text, |name, operator, value| {
            if operator != Operator::Equal {
                return Err(format!("{} cannot set a label; use =", operator.symbol()));
            }
            if labels.get(&name).is_some() {
                return Err(format!("the label {name} is set twice; keep one"));
            }
            labels.set(name, value).map_err(|error| error.to_string())
        })?;
        Ok(labels)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions: Vec<_> = (self.0.iter())
            .map(|one| format!("{}{}{:?}", one.name, one.operator.symbol(), one.value))
            .collect();
        write!(f, "{{{}}}", conditions.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_mean_what_they_do_in_prometheus() {
        let labels = Labels::from_pairs([("service", "train"), ("rank", "10")]).unwrap();
        for (text, expected) in [
            ("", true),
            (" { } ", true),
            (r#"{service="train",}"#, true),
            ("{ service = 'train' , rank != `1` }", true),
            (r#"service="train""#, true),
            (r#"{service="\x74\u0072ain"}"#, true),
            (r#"{rank=~"0|1"}"#, false),
            (r#"{rank=~"\\d+"}"#, true),
            (r#"{rank!~"1.*"}"#, false),
            (r#"{host=""}"#, true),
            (r#"{host=~".+"}"#, false),
            (r#"{service="train", rank="1"}"#, false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn an_error_gives_the_position_and_the_cause() {
        for (text, position, cause) in [
            ("{service=train}", 10, "in quotes"),
            (r#"{a="é" b="c"}"#, 8, "a comma"),
            (r#"{a="b""#, 7, "a comma or }"),
            (r#"{a="b}"#, 4, "closing quote"),
            (r#"{a=="b"}"#, 4, "in quotes"),
            (r#"{a~"b"}"#, 3, "=, !=, =~ or !~"),
            (r#"{1a="b"}"#, 2, "not a label name"),
            (r#"{a="\d"}"#, 5, "double the backslash"),
            (r#"{a=~"("}"#, 2, "unclosed group"),
            (r#"{a=~"x)|(y"}"#, 2, "unopened group"),
            (r#"{a=~"(x{999}){999}"}"#, 2, "size limit"),
            ("{} x", 4, "after the closing"),
        ] {
            let error = text.parse::<Selector>().unwrap_err();
            assert!(error.position == position && error.problem.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_selector_past_the_limits_is_refused() {
        assert!(r#"a="b","#.repeat(64).parse::<Selector>().is_ok());
        assert!(r#"a="b","#.repeat(65).parse::<Selector>().is_err());
        assert!(format!("a='{}'", "x".repeat(16 << 10)).parse::<Selector>().is_err());
    }

    #[test]
    fn labels_take_only_plain_values_once() {
        assert!(r#"{a=~"b"}"#.parse::<Labels>().unwrap_err().problem.contains("use ="));
        assert!(r#"{a="b",a="c"}"#.parse::<Labels>().unwrap_err().problem.contains("twice"));
    }

    #[test]
    fn any_labels_read_back_from_their_text_and_select_themselves() {
        let pieces =
            ["\"", "'", "\\", "\n", "\0", "1", "\x1b", "}", ",", "é", "\u{200b}", "`", "u"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let value: String = (0..6).map(|_| random.choice(pieces).unwrap()).collect();
            let labels = Labels::from_pairs([("a", value)]).unwrap();
            assert_eq!(labels.to_string().parse().as_ref(), Ok(&labels));
            let selector: Selector = labels.to_string().parse().unwrap();
            assert!(selector.matches(&labels));
            assert_eq!(selector.to_string(), labels.to_string());
        }
    }
}
