//! Says where a fault is: in words, as separators, and as selectors.

use warpwatch_profile::{Matcher, Operator, Selector};

use super::line::Line;
use super::wording::{distinct, named};
use crate::Separator;

/// With more values than this, a label no longer points anywhere.
const MOST_VALUES: usize = 8;

/// Some of a service's series.
pub struct Place {
    pub separators: Vec<Separator>,
    /// Picks their profiles.
    pub selector: Selector,
    /// Picks those of others, if a label tells them apart.
    pub rest: Option<Selector>,
}

impl Place {
    /// Narrows a selector by each of `names` that tells the faulty lines from some of the others.
    pub fn new(selector: &Selector, faulty: &[&Line], all: &[&Line], names: &[&str]) -> Self {
        let mut place = Self { separators: Vec::new(), selector: selector.clone(), rest: None };
        let mut left = all.to_vec();
        for name in names {
            let (values, count) = (values(faulty, name), left.len());
            if values.len() > MOST_VALUES || faulty.iter().any(|line| line.label(name).is_empty()) {
                continue;
            }
            left.retain(|line| values.contains(&line.label(name)));
            if left.len() < count {
                place.separators.extend(separators(faulty, name));
                place.rest.get_or_insert_with(|| none_of(selector, name, &values));
                place.selector = one_of(&place.selector, name, &values);
            }
        }
        place
    }
}

pub fn values<'a>(lines: &[&'a Line], name: &str) -> Vec<&'a str> {
    distinct(lines.iter().map(|line| line.label(name)))
}

pub fn separator(name: &str, value: &str) -> Separator {
    Separator { name: name.to_owned(), before: None, after: value.to_owned() }
}

/// One for each value that the lines have, unless those are many.
pub fn separators(lines: &[&Line], name: &str) -> Vec<Separator> {
    let values = Some(values(lines, name)).filter(|values| values.len() <= MOST_VALUES);
    values.iter().flatten().map(|value| separator(name, value)).collect()
}

/// Such as `rank 3 on host a`, or `GPUs 0 and 1 on host a`. Empty for lines with no such label.
pub fn describe(lines: &[&Line]) -> String {
    let list = |noun, name| named(noun, &values(lines, name));
    let hosts = list("host", "host");
    // An index means another GPU on each host.
    let gpus = || match values(lines, "host").len() {
        0 | 1 => list("GPU", "gpu"),
        _ => list("GPU", "gpu").map(|_| format!("{} GPUs", lines.len())),
    };
    let parts: Vec<_> = [list("rank", "rank").or_else(gpus), hosts].into_iter().flatten().collect();
    parts.join(" on ")
}

/// The same, in brackets after a space, to follow a service's name.
pub fn aside(lines: &[&Line]) -> String {
    let text = describe(lines);
    if text.is_empty() { text } else { format!(" ({text})") }
}

/// Both selectors' conditions, or `None` if they are more than a selector can hold.
pub fn both(a: &Selector, b: &Selector) -> Option<Selector> {
    let mut conditions = conditions(a);
    for condition in self::conditions(b) {
        if !conditions.contains(&condition) {
            conditions.push(condition);
        }
    }
    conditions.join(", ").parse().ok()
}

/// Each of a selector's conditions, as it is written.
pub fn conditions(selector: &Selector) -> Vec<String> {
    let written = |matcher: &Matcher| {
        let operand = matcher.operand();
        let bare = operand.strip_prefix("^(?s:").and_then(|rest| rest.strip_suffix(")$"));
        let is_regex = matches!(matcher.operator(), Operator::Matches | Operator::NotMatches);
        let value = bare.filter(|_| is_regex).unwrap_or(operand);
        format!("{}{}{value:?}", matcher.name(), matcher.operator().symbol())
    };
    selector.matchers().iter().map(written).collect()
}

pub fn one_of(selector: &Selector, name: &str, values: &[&str]) -> Selector {
    if let [value] = values {
        return selector.with(name, value);
    }
    let escape = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
    let escaped: Vec<String> =
        values.iter().map(|value| value.chars().flat_map(escape).collect()).collect();
    let narrowed = format!("{name}=~{:?}", escaped.join("|")).parse().ok();
    // Too many to list: the first stands for them.
    (narrowed.and_then(|narrowed| both(selector, &narrowed)))
        .unwrap_or_else(|| selector.with(name, values.first().unwrap_or(&"")))
}

pub fn none_of(selector: &Selector, name: &str, values: &[&str]) -> Selector {
    let room = Selector::MAX_MATCHERS.saturating_sub(selector.matchers().len());
    values.iter().take(room).fold(selector.clone(), |rest, value| rest.without(name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_picks_the_faulty_series_whatever_their_labels_hold() {
        let lines = [r#"host="a.b|\"""#, "host='(c'", r#"host="axb|\"""#, "host='d'"]
            .map(|labels| Line::new(labels.parse().unwrap(), 0));
        let all: Vec<_> = lines.iter().collect();
        let place = Place::new(&Selector::default(), &all[..2], &all, &["job", "host"]);
        let picks = |selector: &Selector| {
            let stored: Selector = selector.to_string().parse().unwrap();
            lines.each_ref().map(|line| stored.matches(&line.labels))
        };
        assert_eq!(picks(&place.selector), [true, true, false, false]);
        assert_eq!(picks(&place.rest.unwrap()), [false, false, true, true]);
    }
}
