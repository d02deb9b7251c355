//! Users' thresholds, on a metric or on a function's share of a profile.

mod syntax;

use std::time::Duration;

use warpwatch_profile::{Labels, ProfileType, Selector};
use warpwatch_store::StoreError;

use super::causes;
use super::clock::{Clock, HISTORY};
use super::feed::{Feed, Source};
use super::line::{Line, all};
use super::look::{Look, on_its_hosts};
use super::place::{self, Place};
use super::wording;
use crate::{Kind, Regression};

/// A user's threshold, such as `gpu_temperature_celsius{service="train"} > 85 for 5m`.
#[derive(Clone, Debug)]
pub struct Rule {
    /// As it was written, which is also its regressions' subject.
    text: String,
    measure: Measure,
    selector: Selector,
    comparison: Comparison,
    threshold: f64,
    lasting: Duration,
}

#[derive(Clone, Debug)]
enum Measure {
    Metric(String),
    Share(ProfileType, String),
}

#[derive(Clone, Copy, Debug)]
enum Comparison {
    AtLeast,
    AtMost,
    Above,
    Below,
}

impl Comparison {
    /// The longer symbols first.
    const ALL: [(&str, Self); 4] =
        [(">=", Self::AtLeast), ("<=", Self::AtMost), (">", Self::Above), ("<", Self::Below)];

    fn words(self) -> &'static str {
        match self {
            Self::AtLeast => "at least",
            Self::AtMost => "at most",
            Self::Above => "above",
            Self::Below => "below",
        }
    }
}

impl Rule {
    /// What it reads of a service, or `None` if it is about other services.
    pub(super) fn feed(&self, service: &str, selector: &Selector, clock: Clock) -> Option<Feed> {
        let labels = Labels::from_pairs([("service", service)]).ok()?;
        let mut conditions = self.selector.matchers().iter().zip(place::conditions(&self.selector));
        if conditions.any(|(matcher, text)| {
            matcher.name() == "service"
                && text.parse().is_ok_and(|one: Selector| !one.matches(&labels))
        }) {
            return None;
        }
        let source = match &self.measure {
            Measure::Metric(name) => Source::metrics(&[name]),
            Measure::Share(profile_type, function) => {
                Source::Share(*profile_type, function.clone())
            }
        };
        let both = place::both(selector, &self.selector)?;
        Some(Feed::new(source, &both, HISTORY * clock.hold + self.steps(clock)))
    }

    /// For how many steps it must be met.
    fn steps(&self, clock: Clock) -> i64 {
        (self.lasting.as_millis().div_ceil(clock.step_millis as u128) as i64).max(1)
    }

    fn is_met(&self, line: &Line, step: i64) -> Option<bool> {
        let value = line.at(0, step)?;
        Some(match self.comparison {
            Comparison::AtLeast => value >= self.threshold,
            Comparison::AtMost => value <= self.threshold,
            Comparison::Above => value > self.threshold,
            Comparison::Below => value < self.threshold,
        })
    }

    /// The step since which a line has met it, if that is long enough.
    fn onset(&self, line: &Line, clock: Clock) -> Option<i64> {
        unbroken(clock, self.steps(clock), |step| self.is_met(line, step))
    }

    /// Whether no line has met it for as long as it waits, within a quarter of a hold and a whole one.
    fn has_cleared(&self, lines: &[&Line], clock: Clock) -> bool {
        let steps = self.steps(clock).min(clock.hold).max(clock.quarter());
        let is_clear = |step| all(lines, |line| Some(!self.is_met(line, step)?));
        unbroken(clock, steps, is_clear).is_some()
    }

    fn figure(&self, value: f64) -> String {
        match &self.measure {
            Measure::Share(..) => format!("{}%", wording::number(value * 100.0)),
            Measure::Metric(name) if name.ends_with("_bytes") && value >= 1e7 => {
                wording::bytes(value)
            }
            Measure::Metric(_) => wording::number(value),
        }
    }

    async fn report(
        &self,
        look: &Look<'_>,
        feed: &Feed,
        faulty: &[&Line],
        onset: i64,
    ) -> Result<Regression, StoreError> {
        let clock = look.clock;
        let lines = feed.lines().unwrap_or_default();
        let live: Vec<_> = lines.iter().filter(|line| line.is_live(clock)).collect();
        let mut place = Place::new(&feed.selector, faulty, &live, &["job", "host", "rank"]);
        let (profile_type, what) = match &self.measure {
            Measure::Share(profile_type, function) => {
                (*profile_type, format!("the share of {profile_type} in `{function}`"))
            }
            Measure::Metric(name) if name.starts_with("gpu_") => {
                if place::values(faulty, "host").len() == 1 {
                    place.separators.extend(place::separators(faulty, "gpu"));
                }
                (ProfileType::GpuLaunches, name.clone())
            }
            Measure::Metric(name) => (ProfileType::Cpu, name.clone()),
        };
        let identity = (profile_type, Kind::Rule, self.text.clone());
        let mut regression = look.begin_at(identity, onset, place, faulty);

        let mut means: Vec<_> = (faulty.iter())
            .filter_map(|line| Some((line.mean(0, self.onset(line, clock)?..clock.end)?, *line)))
            .collect();
        let distance = |mean: f64| (mean - self.threshold).abs();
        means.sort_by(|a, b| distance(b.0).total_cmp(&distance(a.0)));
        let furthest = means.first().map_or(self.threshold, |(mean, _)| *mean);
        regression.summary = format!(
            "{}{}: {what} has been {} {} {}, with a mean of {}{}. Rule: {}",
            look.service,
            place::aside(faulty),
            self.comparison.words(),
            self.figure(self.threshold),
            look.since(&regression),
            self.figure(furthest),
            if faulty.len() > 1 { " at worst" } else { "" },
            self.text,
        );
        regression.evidence.extend(means.iter().take(8).map(|(mean, line)| {
            format!("The mean of {what}{} is {}.", place::aside(&[line]), self.figure(*mean))
        }));
        if live.len() > 1 {
            regression.evidence.push(format!(
                "{} of {} series meet the rule.",
                faulty.len(),
                live.len()
            ));
        }
        if let Measure::Share(_, function) = &self.measure {
            let steps = clock.step_of(regression.after.from)..clock.end;
            let profile = look.profile(profile_type, &feed.selector, &steps).await?;
            regression.causes.extend(causes::function(&profile, function));
        }
        Ok(regression)
    }
}

/// The first step of the run in which a test has never failed, if that is `steps` long, still goes
/// on, and has data for most of them.
fn unbroken(clock: Clock, steps: i64, test: impl Fn(i64) -> Option<bool>) -> Option<i64> {
    let last = clock.lately().rev().find(|step| test(*step).is_some())?;
    let oldest = clock.holds(HISTORY).start.min(last + 1 - steps);
    // The far end first, since a rule may wait for thousands of steps.
    (oldest..=last + 1 - steps).rev().find_map(&test).filter(|was_met| *was_met)?;
    let (mut onset, mut seen) = (last + 1, 0);
    for step in (oldest..=last).rev() {
        match test(step) {
            Some(true) => (onset, seen) = (step, seen + i64::from(last - step < steps)),
            None if onset - step <= clock.hold.max(steps / 4) => {}
            _ => break,
        }
    }
    (last + 1 - onset >= steps && seen * 4 >= steps * 3).then_some(onset)
}

pub(super) async fn review(look: &mut Look<'_>, rules: &[(Rule, Feed)]) -> Result<(), StoreError> {
    let clock = look.clock;
    for open in look.open(Kind::Rule) {
        match rules.iter().find(|(rule, _)| rule.text == open.subject) {
            None => look.end(open, "the rule has been changed or removed"),
            Some((rule, feed)) => {
                let Some(lines) = feed.lines() else { continue };
                // It is one regression while the fault moves from host to host.
                let (everywhere, there) = (Vec::from_iter(lines), on_its_hosts(lines, open));
                if !lines.iter().any(|line| rule.onset(line, clock).is_some()) {
                    let cleared =
                        rule.has_cleared(&there, clock) && rule.has_cleared(&everywhere, clock);
                    look.settle(open, &there, cleared.then_some("the rule is no longer met"));
                }
            }
        }
    }
    for (rule, feed) in rules {
        if look.is_known(Kind::Rule, &rule.text) {
            continue;
        }
        let lines = feed.lines().unwrap_or_default().iter();
        let (faulty, onsets): (Vec<_>, Vec<_>) =
            lines.filter_map(|line| Some((line, rule.onset(line, clock)?))).unzip();
        if let Some(onset) = onsets.into_iter().min() {
            let regression = rule.report(look, feed, &faulty, onset).await?;
            look.review.began.push(regression);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line from one digit for each step, or a space for none, and the moment after it.
    fn drawn(digits: &str) -> (Line, Clock) {
        let clock = Clock { step_millis: 60_000, hold: 12, end: digits.len() as i64 };
        let digit = |step| char::from(digits.as_bytes()[step as usize]).to_digit(10);
        (Line::drawn("", 0..clock.end, |step| [digit(step).map_or(f64::NAN, f64::from)]), clock)
    }

    #[test]
    fn a_rule_holds_once_it_has_been_met_at_every_step_of_its_time() {
        for (rule, digits, onset) in [
            ("x > 5 for 5m", "1166666", Some(2)),
            ("x > 5 for 5m", "116666", None),
            ("x > 5 for 5m", "6666566", None),
            ("x >= 5 for 5m", "6666566", Some(0)),
            ("x > 5 for 5m", "1166 66", Some(2)),
            ("x > 5 for 5m", "116   6", None),
            ("x < 5 for 90s", "6644", Some(2)),
            ("x < 5", "66   ", None),
            ("x > 5", "116", Some(2)),
        ] {
            let (line, clock) = drawn(digits);
            assert_eq!(
                rule.parse::<Rule>().unwrap().onset(&line, clock),
                onset,
                "{rule} {digits:?}"
            );
        }
    }

    #[test]
    fn a_rule_does_not_clear_on_a_dip_or_on_missing_data() {
        let rule: Rule = "x > 5 for 5m".parse().unwrap();
        for (digits, cleared) in [("6611111", true), ("661111", false), ("661     ", false)] {
            let (line, clock) = drawn(digits);
            assert_eq!(rule.has_cleared(&[&line], clock), cleared, "{digits:?}");
        }
    }

    #[test]
    fn a_rule_is_read_only_for_the_services_that_it_names() {
        let selector = |rule: &str| {
            let feed = rule.parse::<Rule>().unwrap().feed(
                "a",
                &"service='a'".parse().unwrap(),
                drawn("").1,
            );
            feed.map(|feed| feed.selector.to_string())
        };
        assert_eq!(selector("x{host='h'} > 1").unwrap(), r#"{service="a", host="h"}"#);
        assert_eq!(selector("x{service='a', host='h'} > 1").unwrap(), r#"{service="a", host="h"}"#);
        assert!(selector("x{service=~'a|b'} > 1").is_some());
        assert_eq!(selector("x{service=~'b.*'} > 1"), None);
    }
}
