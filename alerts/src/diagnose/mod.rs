//! Faults that need no baseline, and users' threshold rules.
//!
//! A [`Feed`] keeps the recent lines of one query. Each diagnosis is a pure function of those lines,
//! and reads stacks and facts only to confirm and describe what it is about to report.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    reason = "counts of steps and series are small, and the figures are estimates"
)]

pub(crate) mod causes;
mod clock;
mod cores;
mod feed;
mod gang;
mod gpu_throttling;
mod line;
mod look;
mod memory;
pub(crate) mod place;
mod rule;
mod stall;
mod straggler;
pub(crate) mod wording;

use std::collections::HashMap;

use warpwatch_profile::time::Time;
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::{Run, Store, StoreError};

use self::clock::{Clock, HISTORY};
use self::feed::{Feed, Source};
use self::look::{Doubt, Look};
pub use self::rule::Rule;
pub(crate) use self::stall::{Halt, halts};
use crate::{Kind, Known, Review, Tuning};

/// The kinds that are found, and ended, here.
pub const KINDS: [Kind; 7] = [
    Kind::Straggler,
    Kind::GpuThrottling,
    Kind::CpuThrottling,
    Kind::MemoryGrowth,
    Kind::Stall,
    Kind::PinnedWorkers,
    Kind::Rule,
];

/// Follows one service.
pub(crate) struct Diagnoser {
    service: String,
    selector: Selector,
    clock: Clock,
    /// The step of the last review that is to come.
    horizon: i64,
    waits: Feed,
    launches: Feed,
    devices: Feed,
    cores: Feed,
    memory: Feed,
    rules: Vec<(Rule, Feed)>,
    doubts: HashMap<(Kind, String), Doubt>,
}

impl Diagnoser {
    pub fn new(service: &str, selector: &Selector, tuning: &Tuning) -> Self {
        let own = Selector::default().with("service", service);
        let selector =
            place::both(selector, &own).unwrap_or_else(|| selector.with("service", service));
        let clock = Clock::new(tuning);
        let rules = (tuning.rules.iter())
            .filter_map(|rule| Some((rule.clone(), rule.feed(service, &selector, clock)?)));
        let feed = |source, holds: i64| Feed::new(source, &selector, holds * clock.hold);
        Self {
            service: service.to_owned(),
            clock,
            horizon: 0,
            waits: feed(Source::Rates(ProfileType::GpuWait), HISTORY),
            launches: feed(Source::Rates(ProfileType::GpuLaunches), HISTORY),
            devices: feed(Source::metrics(&gpu_throttling::METRICS), HISTORY),
            cores: feed(Source::metrics(&cores::METRICS), HISTORY),
            memory: feed(Source::metrics(&[memory::METRIC]), memory::WINDOWS[0]),
            rules: rules.collect(),
            doubts: HashMap::new(),
            selector,
        }
    }

    fn feeds(&mut self) -> Vec<&mut Feed> {
        let Self { waits, launches, devices, cores, memory, rules, .. } = self;
        let own = [waits, launches, devices, cores, memory];
        own.into_iter().chain(rules.iter_mut().map(|(_, feed)| feed)).collect()
    }

    /// Reads what reviews at any time from `first` to `last` need. Of a span of more than about a
    /// day it reads the start, and leaves the rest to the reviews that get there.
    pub async fn load(&mut self, store: &Store, first: Time, last: Time) -> Result<(), StoreError> {
        let (clock, horizon) = (self.clock.at(first), self.clock.step_of(last));
        self.horizon = horizon;
        for feed in self.feeds() {
            feed.load(store, clock, horizon).await?;
        }
        Ok(())
    }

    pub async fn review(
        &mut self,
        store: &Store,
        now: Time,
        known: &[Known],
    ) -> Result<Review, StoreError> {
        let (clock, horizon) = (self.clock.at(now), self.horizon);
        for feed in self.feeds() {
            if feed.end() < clock.end {
                feed.load(store, clock, horizon).await?;
            }
        }
        self.doubts.retain(|_, doubt| doubt.until > clock.holds(HISTORY).start);
        let mut look = Look {
            store,
            service: &self.service,
            selector: &self.selector,
            clock,
            known,
            doubts: &mut self.doubts,
            review: Review::default(),
        };
        stall::review(&mut look, &self.launches, &self.waits).await?;
        gpu_throttling::review(&mut look, &self.devices).await?;
        cores::review(&mut look, &self.cores).await?;
        // After those, since a quota or pinning may be what makes a rank straggle.
        straggler::review(&mut look, &self.waits, &self.launches).await?;
        memory::review(&mut look, &self.memory).await?;
        rule::review(&mut look, &self.rules).await?;
        Ok(look.review)
    }
}

/// How many GPUs the runs held, on average over the time in which any did. A run with no `gpu`
/// label counts as one GPU.
pub(crate) fn gpu_count(runs: &[Run]) -> usize {
    let mut runs: Vec<_> = runs.iter().filter(|run| run.uses_gpu).collect();
    runs.sort_by_key(|run| run.first_unix_millis);
    let (mut millis, mut reached, mut longest) = (0, i64::MIN, 0.0_f64);
    let mut devices = HashMap::<_, f64>::new();
    for (at, run) in runs.iter().enumerate() {
        millis += (run.end_unix_millis - run.first_unix_millis.max(reached)).max(0);
        (reached, longest) = (reached.max(run.end_unix_millis), longest.max(run.seconds));
        let device = run.labels.get("gpu").map(|gpu| (run.labels.get("host"), gpu)).ok_or(at);
        *devices.entry(device).or_default() += run.seconds;
    }
    // A gap within a run, as when it restarts under the same labels, is not time without GPUs.
    let spanned: f64 =
        runs.iter().map(|run| (run.end_unix_millis - run.first_unix_millis) as f64).sum();
    let watched: f64 = runs.iter().map(|run| run.seconds).sum();
    let span = (millis as f64 * watched / spanned.max(1.0)).max(longest);
    if span <= 0.0 {
        return devices.len();
    }
    (devices.values().map(|seconds| (seconds / span).min(1.0)).sum::<f64>().round() as usize).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_restart_nor_a_shared_device_counts_a_gpu_twice() {
        let run = |labels: &str, from: i64, to: i64| Run {
            labels: labels.parse::<warpwatch_profile::Labels>().unwrap().into(),
            seconds: (to - from) as f64,
            first_unix_millis: from * 1000,
            end_unix_millis: to * 1000,
            uses_gpu: true,
            ..Run::default()
        };
        let eight = |host: &str, from, to| -> Vec<_> {
            (0..8).map(|gpu| run(&format!("host='{host}',gpu='{gpu}'"), from, to)).collect()
        };
        let with_gap = eight("a", 0, 600).into_iter().map(|run| Run { seconds: 300.0, ..run });
        for (runs, count) in [
            ([eight("a", 0, 600), eight("b", 0, 600)].concat(), 16),
            ([eight("a", 0, 300), eight("b", 400, 600)].concat(), 8),
            ([eight("a", 0, 600), eight("a", 0, 600)].concat(), 8),
            (with_gap.collect(), 8),
            (vec![run("rank='0'", 0, 60), run("rank='1'", 0, 60)], 2),
            (vec![Run { uses_gpu: false, ..run("gpu='0'", 0, 60) }], 0),
        ] {
            assert_eq!(gpu_count(&runs), count, "{runs:?}");
        }
    }
}
