//! What every diagnosis has at hand during one review.

use std::collections::HashMap;
use std::ops::Range;

use warpwatch_profile::{Profile, ProfileType, Selector};
use warpwatch_store::{Run, Scope, Store, StoreError};

use super::clock::{Clock, GONE, HISTORY};
use super::line::Line;
use super::place::Place;
use super::wording;
use crate::{Ending, Kind, Known, Regression, Review, Side};

/// A suspicion that the stacks or the facts did not bear out.
#[derive(Clone, Copy)]
pub struct Doubt {
    /// The step before which it is not looked into again.
    pub until: i64,
    pause: i64,
}

pub struct Look<'a> {
    pub store: &'a Store,
    pub service: &'a str,
    pub selector: &'a Selector,
    pub clock: Clock,
    pub known: &'a [Known],
    pub doubts: &'a mut HashMap<(Kind, String), Doubt>,
    pub review: Review,
}

/// Evidence that is too broad to read is left out, and stops nothing.
fn or_else<T>(result: Result<T, StoreError>, empty: T) -> Result<T, StoreError> {
    match result {
        Err(StoreError::TooBroad(_)) => Ok(empty),
        other => other,
    }
}

/// The lines that a side of a regression picks.
pub fn picked<'a>(lines: &'a [Line], side: &Side) -> Vec<&'a Line> {
    let selector: Selector = side.query.parse().unwrap_or_default();
    lines.iter().filter(|line| selector.matches(&line.labels)).collect()
}

/// The lines on the hosts that a regression names, or all if it names none.
pub fn on_its_hosts<'a>(lines: &'a [Line], regression: &Regression) -> Vec<&'a Line> {
    let hosts: Vec<_> = regression.separators.iter().filter(|one| one.name == "host").collect();
    let is_named = |line: &&Line| hosts.iter().any(|host| host.after == line.label("host"));
    lines.iter().filter(|line| hosts.is_empty() || is_named(line)).collect()
}

impl<'a> Look<'a> {
    /// The known regressions of a kind that had not ended before this review.
    pub fn open(&self, kind: Kind) -> Vec<&'a Regression> {
        let open = self.known.iter().filter(|known| known.ended_at.is_none());
        open.map(|known| &known.regression).filter(|one| one.kind == kind).collect()
    }

    /// Those, and the ones that this review has begun.
    pub fn current(&self, kind: Kind) -> impl Iterator<Item = &Regression> {
        self.open(kind)
            .into_iter()
            .chain(self.review.began.iter().filter(move |one| one.kind == kind))
    }

    pub fn is_known(&self, kind: Kind, subject: &str) -> bool {
        self.current(kind).any(|one| one.subject == subject)
    }

    pub fn end(&mut self, regression: &Regression, reason: &str) {
        self.review.ended.push(Ending { id: regression.id.clone(), reason: reason.to_owned() });
    }

    /// Ends a regression if it has cleared, or if its lines have long had no data.
    pub fn settle(&mut self, regression: &Regression, lines: &[&Line], cleared: Option<&str>) {
        let steps = self.clock.holds(GONE);
        let is_gone = || {
            self.clock.step_of(regression.detected_at) <= steps.start
                && !lines.iter().any(|line| line.has_any(steps.clone()))
        };
        if let Some(reason) = cleared {
            self.end(regression, reason);
        } else if is_gone() {
            let silence = wording::duration(self.clock.seconds(GONE * self.clock.hold));
            self.end(
                regression,
                &format!("the job has ended, or has sent no figures for {silence}"),
            );
        }
    }

    pub fn is_put_off(&self, kind: Kind, key: &str) -> bool {
        self.doubts.get(&(kind, key.to_owned())).is_some_and(|doubt| self.clock.end < doubt.until)
    }

    /// Leaves a suspicion alone for some steps, and twice as many each time up to `longest`.
    pub fn put_off(&mut self, kind: Kind, key: &str, first: i64, longest: i64) {
        let key = (kind, key.to_owned());
        let pause = self.doubts.get(&key).map_or(first, |doubt| doubt.pause * 2).min(longest);
        self.doubts.insert(key, Doubt { until: self.clock.end + pause, pause });
    }

    pub fn side(&self, selector: &Selector, steps: &Range<i64>) -> Side {
        Side::new(selector, self.clock.range(steps))
    }

    pub fn scope(&self, selector: &Selector, steps: &Range<i64>) -> Scope {
        Scope { selector: selector.clone(), range: self.clock.range(steps) }
    }

    pub async fn profile(
        &self,
        profile_type: ProfileType,
        selector: &Selector,
        steps: &Range<i64>,
    ) -> Result<Profile, StoreError> {
        let profile = self.store.profile(profile_type, &self.scope(selector, steps)).await;
        or_else(profile, Profile::new(profile_type))
    }

    pub async fn runs(
        &self,
        selector: &Selector,
        steps: &Range<i64>,
    ) -> Result<Vec<Run>, StoreError> {
        or_else(self.store.runs(&self.scope(selector, steps)).await, Vec::new())
    }

    /// The mean of each of a device's metrics over some steps.
    pub async fn device_means<const N: usize>(
        &self,
        line: &Line,
        names: [&str; N],
        steps: &Range<i64>,
    ) -> Result<[Option<f64>; N], StoreError> {
        let device =
            Selector::default().with("host", line.label("host")).with("gpu", line.label("gpu"));
        let scope = self.scope(&device, steps);
        let lines = self.store.levels(&scope, &names, self.clock.step_millis, 1000).await;
        let lines = or_else(lines, Vec::new())?;
        Ok(names.map(|name| {
            let points =
                lines.iter().filter(|line| line.name == name).flat_map(|line| &line.points);
            super::line::mean(points.map(|(_, value)| *value))
        }))
    }

    /// A regression with no figures yet. One that comes back starts after it ended, so its id is new.
    pub fn begin(&self, what: (ProfileType, Kind, String), onset: i64, after: Side) -> Regression {
        let onset = self.clock.time(onset);
        let same = self.known.iter().filter(|Known { regression, .. }| {
            (regression.kind, &regression.subject) == (what.1, &what.2)
                && regression.detected_at > onset
        });
        let started_at = same.filter_map(|known| known.ended_at).fold(onset, Ord::max);
        Regression::new(self.service, what, started_at.min(after.to), after)
    }

    /// The same, with the last hold at a place as its slow side. The fast side is the rest of the
    /// service, or else the same place before the onset.
    pub fn begin_at(
        &self,
        what: (ProfileType, Kind, String),
        onset: i64,
        place: Place,
        faulty: &[&Line],
    ) -> Regression {
        let (steps, earlier) = (self.clock.holds(1), onset - self.clock.hold..onset);
        let steps = steps.start.max(onset)..steps.end;
        let mut regression = self.begin(what, onset, self.side(&place.selector, &steps));
        let ran_before = onset > self.clock.holds(HISTORY).start
            && faulty.iter().any(|line| line.has_any(earlier.clone()));
        regression.before = (place.rest.map(|rest| self.side(&rest, &steps)))
            .or_else(|| ran_before.then(|| self.side(&place.selector, &earlier)));
        regression.separators = place.separators;
        regression
    }

    /// Such as `since 14:32 UTC`. A start at the edge of what was read may have been earlier.
    pub fn since(&self, regression: &Regression) -> String {
        let is_edge = self.clock.step_of(regression.started_at) <= self.clock.holds(HISTORY).start;
        let doubt = if is_edge { " or earlier" } else { "" };
        format!("since {}{doubt}", wording::time(regression.started_at))
    }

    /// Such as `12 minutes`.
    pub fn hold_text(&self) -> String {
        wording::duration(self.clock.seconds(self.clock.hold))
    }
}
