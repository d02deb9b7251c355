//! One look at one service, by the detector and the diagnoses together.

use std::time::Duration;

use warpwatch_profile::Selector;
use warpwatch_profile::time::{Time, parse_duration};
use warpwatch_store::{Scope, Store, StoreError};

use crate::detect::Detector;
use crate::diagnose::{Diagnoser, Rule};
use crate::{Known, Regression};

/// The most steps in one replay: a month, by default.
const MOST_STEPS: usize = 45_000;
/// How many steps' diagnoses are read at once in a replay.
const STEPS_AT_ONCE: usize = 1440;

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

impl Review {
    /// Brings a list of regressions up to date.
    pub fn apply(self, known: &mut Vec<Known>, now: Time) {
        for one in known
            .iter_mut()
            .filter(|one| self.ended.iter().any(|ending| ending.id == one.regression.id))
        {
            one.ended_at = Some(now);
        }
        known.extend(self.began.into_iter().map(|regression| Known { regression, ended_at: None }));
    }
}

/// Follows one service. It holds only what it has read, so a new one loses nothing but time.
pub struct Reviewer {
    detector: Detector,
    diagnoser: Diagnoser,
}

impl Reviewer {
    /// `selector` picks the service's series, or some of them.
    pub fn new(service: &str, selector: &Selector, tuning: &Tuning) -> Self {
        Self {
            detector: Detector::new(service, selector, tuning),
            diagnoser: Diagnoser::new(service, selector, tuning),
        }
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
        self.review_loaded(store, [now, now], known).await
    }

    async fn review_loaded(
        &mut self,
        store: &Store,
        [now, last]: [Time; 2],
        known: &[Known],
    ) -> Result<Review, StoreError> {
        // A diagnosis comes first, since a slower step is then only its symptom.
        let mut review = self.diagnoser.review(store, now, known).await?;
        let mut with_new = known.to_vec();
        review.clone().apply(&mut with_new, now);
        match self.detector.review(store, [now, last], &with_new).await {
            Ok(Review { began, ended }) => {
                review.began.extend(began);
                review.ended.extend(ended);
            }
            Err(error) if review == Review::default() => return Err(error),
            Err(error) => tracing::warn!("cannot look for changes in cost: {error}"),
        }
        review.began.retain(|new| known.iter().all(|old| old.regression.id != new.id));
        Ok(review)
    }
}

/// What reviews at every step of a range would have found, the costliest first.
pub async fn replay(
    store: &Store,
    scope: &Scope,
    tuning: &Tuning,
) -> Result<Vec<Known>, StoreError> {
    let (step, to) = (tuning.step_millis(), scope.range.to());
    let first = scope.range.from().unix_millis() / step + 1;
    let times: Vec<_> = (first..=to.unix_millis() / step)
        .take(MOST_STEPS + 1)
        .map(|at| Time::saturating(at * step))
        .collect();
    if times.len() > MOST_STEPS {
        return Err(StoreError::TooBroad(format!("has more than {MOST_STEPS} steps")));
    }
    let services = store
        .label_values(None, scope, Some("service"))
        .await?
        .remove("service")
        .unwrap_or_default();
    let mut all = Vec::new();
    for service in services {
        let named = Selector::default().with("service", &service);
        let is_narrower =
            scope.selector.matchers().iter().any(|matcher| matcher.name() != "service");
        let selector = if is_narrower { scope.selector.with("service", &service) } else { named };
        let (mut reviewer, mut known) = (Reviewer::new(&service, &selector, tuning), Vec::new());
        for times in times.chunks(STEPS_AT_ONCE) {
            reviewer.diagnoser.load(store, times[0], times[times.len() - 1]).await?;
            for now in times {
                reviewer.review_loaded(store, [*now, to], &known).await?.apply(&mut known, *now);
                tokio::task::yield_now().await;
            }
        }
        all.append(&mut known);
    }
    all.sort_by(|a, b| a.regression.by_cost(&b.regression));
    Ok(all)
}
