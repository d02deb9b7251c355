//! Notices within a minute that a job's launches have stopped.
//!
//! That is too soon to raise an alert, since a checkpoint looks the same. It is the time to take a
//! dump, which costs the job nothing and cannot be had once a watchdog has killed it.

use std::collections::BTreeMap;

use warpwatch_profile::time::Time;
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::{Store, StoreError};

use super::silence::launched;
use crate::diagnose::clock::Clock;
use crate::diagnose::feed::{Feed, OBSERVED, RATE, Source, WATCHED};
use crate::diagnose::gang::Gang;
use crate::diagnose::line::Line;

/// A step is a batch, and this many are read.
const STEP_MILLIS: i64 = 10_000;
const STEPS: i64 = 18;
/// Three batches, of which the last may be cut short. With the batch of the last launch, their
/// delivery and the wait for a check, that is at most about 47 s.
const SILENT_SECONDS: f64 = 25.0;
/// Probes that are on only in windows must have been on for long enough to expect this many launches.
const EXPECTED: f64 = 10.0;

/// A job that is still there, and has stopped launching kernels.
pub struct Halt {
    /// Picks its processes.
    pub selector: Selector,
    /// The end of the last step in which it launched.
    pub since: Time,
}

/// The jobs that have stopped in the last few minutes, the largest first.
pub async fn halts(store: &Store, now: Time) -> Result<Vec<Halt>, StoreError> {
    let clock = Clock { step_millis: STEP_MILLIS, hold: STEPS, end: 0 }.at(now);
    let mut feed = Feed::new(Source::Rates(ProfileType::GpuLaunches), &Selector::default(), STEPS);
    feed.load(store, clock, clock.end).await?;
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for line in feed.lines().unwrap_or_default().iter().filter(|line| line.is_live(clock)) {
        services.entry(line.label("service")).or_default().push(line);
    }
    let mut found = Vec::new();
    for (service, lines) in services {
        for gang in Gang::all(lines) {
            let Some(onset) = onset(&gang.lines, clock) else { continue };
            let selector = gang.selector(&Selector::default().with("service", service));
            found.push((gang.lines.len(), Halt { selector, since: clock.time(onset) }));
        }
    }
    found.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    Ok(found.into_iter().map(|(_, halt)| halt).collect())
}

/// The first step with no launch, if the silence since is long and sure enough.
fn onset(lines: &[&Line], clock: Clock) -> Option<i64> {
    let steps = clock.holds(1);
    let onset = steps.clone().rev().find(|step| launched(lines, *step) == Some(true))? + 1;
    let (earlier, silent) = (steps.start..onset, onset..steps.end);
    let sum = |line: &Line, column| line.values(column, silent.clone()).sum::<f64>();
    let rate = |line: &Line| line.mean(RATE, earlier.clone()).unwrap_or_default();
    let expected: f64 = lines.iter().map(|line| rate(line) * sum(line, OBSERVED)).sum();
    // Only a process that launched can have stopped. Its launcher may outlive it.
    let is_long = lines.iter().any(|line| rate(line) > 0.0 && sum(line, WATCHED) >= SILENT_SECONDS);
    (is_long && expected >= EXPECTED).then_some(onset)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each batch: launches (`#`), none (`.`), none in a 0.1 ms window (`,`), no probe (`?`),
    /// none in a third of a batch (`'`), or no data.
    fn halted(ranks: &[&str]) -> Option<i64> {
        let clock = Clock { step_millis: STEP_MILLIS, hold: STEPS, end: ranks[0].len() as i64 };
        let line = |marks: &&str| {
            Line::drawn("", 0..clock.end, |step| match marks.as_bytes()[step as usize] {
                b'#' => [1000.0, 0.0, 10.0, 0.05],
                b'.' => [0.0, 0.0, 10.0, 0.05],
                b',' => [0.0, 0.0, 10.0, 0.0001],
                b'?' => [f64::NAN, f64::NAN, 10.0, 0.0],
                b'\'' => [0.0, 0.0, 3.0, 3.0],
                _ => [f64::NAN; 4],
            })
        };
        let lines: Vec<_> = ranks.iter().map(line).collect();
        onset(&Vec::from_iter(&lines), clock)
    }

    #[test]
    fn three_silent_batches_are_a_halt_however_young_the_job() {
        assert_eq!(halted(&["######..."]), Some(6));
        assert_eq!(halted(&["  .#..."]), Some(4));
        assert_eq!(halted(&["#?#?#?.?"]), Some(5));
        assert_eq!(halted(&["######...", "#####    "]), Some(6));
    }

    #[test]
    fn look_alikes_are_no_halt() {
        for (name, ranks) in [
            ("too soon", &["######.."][..]),
            ("finished", &["######..' "]),
            ("only its launcher is left", &["######   ", "........."]),
            ("no probe", &["######???"]),
            ("thin windows", &["######,,,"]),
            ("never launched", &["........."]),
            ("idle for long", &["#.................."]),
            ("one rank works on", &["######...", "#########"]),
        ] {
            assert_eq!(halted(ranks), None, "{name}");
        }
    }
}
