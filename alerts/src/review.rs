//! One look at one service, by the detector and the diagnoses together.

use std::time::Duration;

use warpwatch_profile::Selector;
use warpwatch_profile::time::{Range, Time, parse_duration};
use warpwatch_store::{Store, StoreError};

use crate::diagnose::{Diagnoser, Rule};
use crate::{Known, Regression};

/// How closely and how patiently to look.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// The length of one point of a series.
    pub step: Duration,
    /// How many steps a change must last. Anything shorter is a spike.
    pub hold: usize,
    /// Users' thresholds.
    pub rules: Vec<Rule>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { step: Duration::from_mins(1), hold: 12, rules: Vec::new() }
    }
}

impl Tuning {
    /// Reads a step and a hold, which are durations, and rules.
    pub fn parse<'a>(
        step: &str,
        hold: &str,
        rules: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, String> {
        let read =
            |name, text| parse_duration(text).map_err(|error| format!("the {name}: {error}"));
        let (step, hold) = (read("step", step)?, read("hold", hold)?);
        let step_millis = step.as_millis();
        if !(10_000..=3_600_000).contains(&step_millis) || step_millis % 10_000 != 0 {
            return Err("the step must be a multiple of 10s, and at most 1h".into());
        }
        let hold = usize::try_from(hold.as_millis().div_ceil(step_millis)).ok();
        let hold = hold.filter(|steps| (3..=120).contains(steps));
        let rules = rules
            .into_iter()
            .map(|rule| rule.parse().map_err(|error| format!("the rule {rule:?}: {error}")));
        Ok(Self {
            step,
            hold: hold.ok_or("the hold must be from 3 to 120 steps long")?,
            rules: rules.collect::<Result<_, _>>()?,
        })
    }

    /// The step in milliseconds.
    pub fn step_millis(&self) -> i64 {
        self.step.as_millis().try_into().unwrap_or(i64::MAX)
    }
}

/// A regression that is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    /// The regression's.
    pub id: String,
    /// Such as "the cost has returned".
    pub reason: String,
}

/// What has changed since the last look.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Review {
    /// None of them is among the known ones that have not ended.
    pub began: Vec<Regression>,
    /// Those of the known ones that are now over.
    pub ended: Vec<Ending>,
}

/// Follows one service. It holds only what it has read, so a new one loses nothing but time.
pub struct Reviewer {
    diagnoser: Diagnoser,
}

impl Reviewer {
    /// `selector` picks the service's series, or some of them.
    pub fn new(service: &str, selector: &Selector, tuning: &Tuning) -> Self {
        Self { diagnoser: Diagnoser::new(service, selector, tuning) }
    }

    /// Looks at the whole steps before `now`, which must not go backward from one call to the next.
    ///
    /// `known` holds the service's regressions that have not ended, or ended in the last three days.
    pub async fn review(
        &mut self,
        store: &Store,
        now: Time,
        known: &[Known],
    ) -> Result<Review, StoreError> {
        self.diagnoser.load(store, now, now).await?;
        self.diagnoser.review(store, now, known).await
    }
}

/// What reviews at every step of a range would have found, the costliest first.
pub async fn replay(
    _store: &Store,
    _selector: &Selector,
    _range: Range,
    _tuning: &Tuning,
) -> Result<Vec<Known>, StoreError> {
    todo!()
}
