//! Keeps the recent results of one query, and reads only what is new.

use std::collections::BTreeMap;
use std::ops::Range;

use warpwatch_profile::{Labels, ProfileType, Selector, Unit};
use warpwatch_store::{Scope, Store, StoreError};

use super::clock::Clock;
use super::line::Line;

/// The most figures that one query may bring: 32 MB.
const MOST_FIGURES: usize = 4_000_000;
/// A replay is read this many steps at a time, which is a day of minutes.
const MOST_AHEAD: i64 = 1500;

// The columns of `Source::Rates`. The first two are missing where no probe was recording.
/// The total for each second. Time is in seconds, so its rate is a share.
pub const RATE: usize = 0;
/// That of the rate.
pub const VARIANCE: usize = 1;
/// For how many seconds the series was there.
pub const WATCHED: usize = 2;
/// For how many of those its probes were recording.
pub const OBSERVED: usize = 3;

/// What a feed's lines hold.
#[derive(Clone, Debug)]
pub enum Source {
    /// A column for each metric, in which a delta is a rate per second.
    Metrics(Vec<String>),
    /// A profile type's totals.
    Rates(ProfileType),
    /// One line with no labels: a function's share of a type.
    Share(ProfileType, String),
}

impl Source {
    pub fn metrics(names: &[&str]) -> Self {
        Self::Metrics(names.iter().map(|name| (*name).to_owned()).collect())
    }
}

pub struct Feed {
    source: Source,
    pub selector: Selector,
    /// How many steps before a review are kept.
    history: i64,
    /// How many steps past a review are read at once.
    ahead: i64,
    /// The steps that have been read.
    read: Range<i64>,
    /// Set while the store refuses the query: the step at which to try again.
    retry_at: Option<i64>,
    /// In the order of their labels.
    lines: Vec<Line>,
}

/// Labels, and each figure's column, start in Unix milliseconds and value.
type Figures = (BTreeMap<String, String>, Vec<(usize, i64, f64)>);

impl Feed {
    pub fn new(source: Source, selector: &Selector, history: i64) -> Self {
        let (selector, lines) = (selector.clone(), Vec::new());
        Self { source, selector, history, ahead: MOST_AHEAD, read: 0..0, retry_at: None, lines }
    }

    /// `None` while the store refuses the query, which says nothing about the job.
    pub fn lines(&self) -> Option<&[Line]> {
        self.retry_at.is_none().then_some(&self.lines)
    }

    /// The first step that has not been read.
    pub fn end(&self) -> i64 {
        self.read.end
    }

    /// Reads what a review at `clock` needs, and as far toward `horizon` as it can. The last hold
    /// that was read before is read again, since batches can come late.
    pub async fn load(
        &mut self,
        store: &Store,
        clock: Clock,
        horizon: i64,
    ) -> Result<(), StoreError> {
        if self.retry_at.is_some_and(|step| clock.end < step) {
            return Ok(());
        }
        let first = (clock.end - self.history).max(0);
        if first < self.read.start {
            (self.read, self.lines) = (0..0, Vec::new());
        }
        let from = first.max(self.read.end - clock.hold);
        loop {
            let to = horizon.min(clock.end + self.ahead).max(clock.end).max(from);
            match self.query(store, clock, from..to).await {
                Ok(figures) => {
                    self.absorb(figures, first, clock.step_millis);
                    (self.read, self.retry_at) = (first..to, None);
                    return Ok(());
                }
                Err(StoreError::TooBroad(_)) if to > clock.end => self.ahead = (to - clock.end) / 4,
                Err(error @ (StoreError::TooBroad(_) | StoreError::Invalid(_))) => {
                    if self.retry_at.is_none() {
                        tracing::warn!(
                            "cannot diagnose {} by {:?}: {error}",
                            self.selector,
                            self.source
                        );
                    }
                    (self.read, self.lines) = (0..0, Vec::new());
                    (self.retry_at, self.ahead) = (Some(clock.end + 5 * clock.hold), MOST_AHEAD);
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn query(
        &self,
        store: &Store,
        clock: Clock,
        steps: Range<i64>,
    ) -> Result<Vec<Figures>, StoreError> {
        let scope = Scope { selector: self.selector.clone(), range: clock.range(&steps) };
        let most_lines = MOST_FIGURES / (steps.end - clock.end + self.history).max(1) as usize;
        let step = clock.step_millis;
        let in_column = |column, points: Vec<(i64, f64)>| {
            points.into_iter().map(|(start, value)| (column, start, value)).collect()
        };
        let mut figures = Vec::new();
        match &self.source {
            Source::Metrics(names) => {
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                for line in store.levels(&scope, &names, step, most_lines).await? {
                    let column = names.iter().position(|name| *name == line.name);
                    figures.extend(column.map(|at| (line.labels, in_column(at, line.points))));
                }
            }
            Source::Rates(profile_type) => {
                let unit = if profile_type.unit() == Unit::Nanoseconds { 1e9 } else { 1.0 };
                for line in store.rates(*profile_type, &scope, step, most_lines / 2).await? {
                    let columns = line.points.iter().flat_map(|point| {
                        let seen = |value| if point.coverage > 0.0 { value } else { f64::NAN };
                        [
                            (RATE, seen(point.per_second / unit)),
                            (VARIANCE, seen(point.variance / unit / unit)),
                            (WATCHED, point.seconds),
                            (OBSERVED, point.seconds * point.coverage),
                        ]
                        .map(|(column, value)| (column, point.start_unix_millis, value))
                    });
                    let columns = columns.collect();
                    figures.push((line.labels, columns));
                }
            }
            Source::Share(profile_type, function) => {
                let shares = store.function_shares(*profile_type, &scope, step, function).await?;
                figures.push((BTreeMap::new(), in_column(0, shares)));
            }
        }
        Ok(figures)
    }

    fn absorb(&mut self, figures: Vec<Figures>, first: i64, step_millis: i64) {
        self.lines.retain_mut(|line| line.trim(first));
        let mut lines: BTreeMap<_, _> =
            self.lines.drain(..).map(|line| (line.labels.clone(), line)).collect();
        for (labels, values) in figures {
            let Ok(labels) = Labels::from_pairs(labels) else { continue };
            let line = lines.entry(labels).or_insert_with_key(|key| Line::new(key.clone(), first));
            for (column, start, value) in values {
                line.set(column, start / step_millis, value);
            }
        }
        self.lines = lines.into_values().collect();
    }
}

/// The line of a feed that has these labels.
pub fn find<'a>(lines: &'a [Line], labels: &Labels) -> Option<&'a Line> {
    lines.binary_search_by(|line| line.labels.cmp(labels)).ok().map(|at| &lines[at])
}
