//! Reads a rule.

use std::str::FromStr;
use std::time::Duration;

use warpwatch_profile::time::parse_duration;
use warpwatch_profile::{Labels, ProfileType, Selector};

use super::{Comparison, Measure, Rule};

const MAX_BYTES: usize = 2048;
const LONGEST: Duration = Duration::from_hours(24);
const SHARE_FORM: &str = r#"write a share as share(cpu, "function")"#;

/// Each suffix of a threshold, with what it multiplies and divides by.
const UNITS: [(&str, f64, f64); 5] = [
    ("%", 1.0, 100.0),
    ("MB", 1e6, 1.0),
    ("GB", 1e9, 1.0),
    ("MiB", 1_048_576.0, 1.0),
    ("GiB", 1_073_741_824.0, 1.0),
];

/// Each of these reads from the start of the text, and gives what is left.
fn measure(text: &str) -> Result<(Measure, &str), String> {
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    let (name, rest) = (&text[..length], text[length..].trim_start());
    match (name, rest.strip_prefix('(')) {
        ("share", Some(rest)) => {
            let (profile_type, rest) = rest.split_once(',').ok_or(SHARE_FORM)?;
            let profile_type = ProfileType::from_str(profile_type.trim());
            let profile_type = profile_type.map_err(|error| error.to_string())?;
            let rest = rest.trim_start();
            let quote = rest.chars().next().filter(|c| "\"'`".contains(*c)).ok_or(SHARE_FORM)?;
            let (function, rest) = rest[1..].split_once(quote).ok_or(SHARE_FORM)?;
            let rest = rest.trim_start().strip_prefix(')').filter(|_| !function.is_empty());
            Ok((Measure::Share(profile_type, function.to_owned()), rest.ok_or(SHARE_FORM)?))
        }
        ("share", None) => Err(SHARE_FORM.into()),
        _ if Labels::check_name(name).is_err() => Err(
            r#"it must begin with a metric, such as gpu_power_watts, or with share(cpu, "function")"#.into(),
        ),
        (_, Some(_)) => Err(format!(
            "{name}() is unknown; give a metric alone (a delta is read as a rate), or share()"
        )),
        _ if name.parse::<ProfileType>().is_ok() => {
            Err(format!(r#"{name} is a profile type, not a metric; use share({name}, "function")"#))
        }
        _ => Ok((Measure::Metric(name.to_owned()), rest)),
    }
}

fn selector(text: &str) -> Result<(Selector, &str), String> {
    if !text.starts_with('{') {
        return Ok((Selector::default(), text));
    }
    // A value may hold a brace, and nothing after the selector does.
    let close = text.rfind('}').ok_or("the selector is not closed; add a }")?;
    let (selector, rest) = text.split_at(close + 1);
    Ok((Selector::from_str(selector).map_err(|error| error.to_string())?, rest))
}

fn threshold(text: &str) -> Result<f64, String> {
    let unit = UNITS.iter().find(|(suffix, ..)| text.ends_with(suffix));
    let (suffix, times, over) = unit.copied().unwrap_or(("", 1.0, 1.0));
    let number = text[..text.len() - suffix.len()].trim_end().parse::<f64>().ok();
    (number.map(|number| number * times / over).filter(|number| number.is_finite())).ok_or_else(|| {
        format!("{text:?} is not a threshold; use a number such as 85, 20% or 70GiB, and then `for 5m`")
    })
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > MAX_BYTES || text.contains(char::is_control) {
            return Err(format!("it must be one line of at most {MAX_BYTES} bytes"));
        }
        let (measure, rest) = measure(text)?;
        let (selector, rest) = selector(rest.trim_start())?;
        let (comparison, rest) = (Comparison::ALL.into_iter())
            .find_map(|(symbol, one)| Some((one, rest.trim_start().strip_prefix(symbol)?)))
            .ok_or("it needs a comparison after the metric and its selector; use >, <, >= or <=")?;
        let (limit, lasting) = match rest.split_once(" for") {
            Some((limit, lasting)) => {
                (limit, parse_duration(lasting).map_err(|error| error.to_string())?)
            }
            None => (rest, Duration::ZERO),
        };
        let threshold = threshold(limit.trim())?;
        if lasting > LONGEST {
            return Err("it can wait for at most 24h; shorten the time after `for`".into());
        }
        if matches!(measure, Measure::Share(..)) && !(0.0..=1.0).contains(&threshold) {
            return Err("a share is from 0% to 100%; write 20% or 0.2".into());
        }
        Ok(Self { text: text.to_owned(), measure, selector, comparison, threshold, lasting })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_rule_is_read() {
        for (text, parts) in [
            (
                r#" gpu_temperature_celsius{service="train"} > 85 for 5m "#,
                r#"Metric("gpu_temperature_celsius") {service="train"} Above 85 300s"#,
            ),
            (
                r#"share( off_cpu,'operator>, "x")' ) {pod=~"a{2} > 1 for"}<=7% for 1h30m"#,
                r#"Share(OffCpu, "operator>, \"x\")") {pod=~"a{2} > 1 for"} AtMost 0.07 5400s"#,
            ),
            ("held_bytes>=1.5 GiB", r#"Metric("held_bytes") {} AtLeast 1610612736 0ns"#),
        ] {
            let Rule { measure, selector, comparison, threshold, lasting, .. } =
                text.parse().unwrap();
            assert_eq!(
                format!("{measure:?} {selector} {comparison:?} {threshold} {lasting:?}"),
                parts
            );
        }
    }

    #[test]
    fn a_bad_rule_is_refused_with_its_cause() {
        for (text, words) in [
            ("", "must begin with a metric"),
            ("{a='b'} > 1", "must begin with a metric"),
            ("é > 1", "must begin with a metric"),
            ("rate(x) > 1", "rate() is unknown"),
            ("cpu > 1", "use share(cpu"),
            ("share(heap, 'f') > 1%", "unknown profile type"),
            ("share(cpu, f) > 1%", "write a share as"),
            ("share(cpu, '') > 1%", "write a share as"),
            ("share(cpu, 'f') > 20", "write 20%"),
            ("x{a='b' > 1", "not closed"),
            ("x{a=b} > 1", "malformed selector"),
            ("x == 1", "needs a comparison"),
            ("x > hot", "not a threshold"),
            ("x > NaN", "not a threshold"),
            ("x > 1 5m", "not a threshold"),
            ("x > 1 for", "not a duration"),
            ("x > 1 for 2d", "at most 24h"),
            ("x > 1\ny > 2", "one line"),
        ] {
            let error = text.parse::<Rule>().unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
