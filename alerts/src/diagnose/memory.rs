//! Device memory that keeps growing. A leak is in the code, so it is one regression for a service.
//!
//! A window is cut into parts, and each part's floor is compared with the one before. Floors ignore
//! what a step allocates and frees, and a single step up moves only one of them.

use std::ops::Range;

use warpwatch_profile::ProfileType;
use warpwatch_store::StoreError;

use super::causes;
use super::clock::Clock;
use super::feed::Feed;
use super::line::{Line, median};
use super::look::{Look, picked};
use super::place::{self, Place};
use super::wording::{self, bytes};
use crate::{Kind, Regression};

pub const METRIC: &str = "gpu_process_memory_bytes";
/// In holds, the longest first. A slow leak shows only in a long one.
pub const WINDOWS: [i64; 3] = [30, 12, 4];
const PARTS: usize = 6;
/// The least growth in a window, in bytes and as a share of what is held.
const LEAST: (f64, f64) = (256.0 * 1024.0 * 1024.0, 0.01);

#[derive(Debug)]
struct Leak<'a> {
    line: &'a Line,
    window: Range<i64>,
    onset: i64,
    /// What it held at the onset, and what it holds now.
    levels: [f64; 2],
    bytes_per_second: f64,
}

fn floor(line: &Line, steps: Range<i64>) -> Option<f64> {
    let needed = (steps.end - steps.start) as usize / 2;
    let (count, least) =
        line.values(0, steps).fold((0, f64::MAX), |(n, least), value| (n + 1, value.min(least)));
    (count >= needed.max(1)).then_some(least)
}

/// How much each part's floor is above the one before, and the first floor.
fn rises(line: &Line, window: &Range<i64>) -> Option<([f64; PARTS - 1], f64)> {
    let edge =
        |part: usize| window.start + (window.end - window.start) * part as i64 / PARTS as i64;
    let mut floors = [0.0; PARTS];
    for (part, least) in floors.iter_mut().enumerate() {
        *least = floor(line, edge(part)..edge(part + 1))?;
    }
    Some((std::array::from_fn(|part| floors[part + 1] - floors[part]), floors[0]))
}

fn grows_in(line: &Line, window: Range<i64>, clock: Clock) -> Option<Leak<'_>> {
    let length = window.end - window.start;
    let now = line.values(0, clock.lately()).next_back()?;
    let least = LEAST.0.max(LEAST.1 * now);
    let first_part = window.start..window.start + length / PARTS as i64;
    line.at(0, window.start)?;
    floor(line, first_part.clone()).filter(|first| now - first >= least)?;

    let (rises, first) = rises(line, &window)?;
    let growth: f64 = rises.iter().sum();
    let typical = growth / rises.len() as f64;
    let is_steady = rises.iter().filter(|rise| **rise >= typical / 3.0).count() >= PARTS - 2
        && rises.iter().all(|rise| *rise > -typical / 3.0)
        && first + growth > line.mean(0, first_part)?;
    // A caching allocator's warm-up slows down, or has stopped within the last part.
    let keeps_pace = rises[3] + rises[4] >= 0.85 * (rises[0] + rises[1])
        && now - (first + growth) >= typical / 2.0;
    // One that slows gently shows against the window before.
    let (oldest, previous) = (clock.holds(WINDOWS[0]).start, window.start - length..window.start);
    let was_faster = previous.start >= oldest
        && self::rises(line, &previous).and_then(|(rises, _)| median(rises)) > Some(1.3 * typical);
    // Memory that was this high before, and fell with no restart, is freed now and then.
    let earlier = (oldest..window.start).rev();
    let is_sawtooth =
        earlier.map_while(|step| line.at(0, step)).any(|level| level >= now - typical);
    if growth < least || !is_steady || !keeps_pace || was_faster || is_sawtooth {
        return None;
    }
    let is_low =
        |step: &i64| line.at(0, *step).is_some_and(|level| level <= first + growth / 100.0);
    let onset = window.clone().rev().find(is_low)?;
    let bytes_per_second = (rises[2] + rises[3] + rises[4]) / clock.seconds(length / 2);
    Some(Leak { line, window, onset, levels: [first, now], bytes_per_second })
}

fn find(line: &Line, clock: Clock) -> Option<Leak<'_>> {
    WINDOWS.iter().find_map(|holds| grows_in(line, clock.holds(*holds), clock))
}

/// Whether most series have been level in a window, and none grows. One that restarts and grows
/// again falls in one part only, so its regression goes on.
fn has_cleared(lines: &[&Line], window: &Range<i64>, clock: Clock) -> bool {
    let live: Vec<_> = lines.iter().filter(|line| line.is_live(clock)).collect();
    let rising = |line: &Line| {
        let (rises, _) = rises(line, window)?;
        Some(rises.iter().filter(|rise| **rise > LEAST.0 / 32.0).count() > 2)
    };
    let verdicts: Vec<_> = live.iter().filter_map(|line| rising(line)).collect();
    let level = verdicts.iter().filter(|is_rising| !**is_rising).count();
    // Of many series that only wander, some rise by chance.
    level * 2 > live.len() && live.iter().all(|line| find(line, clock).is_none())
}

pub(super) async fn review(look: &mut Look<'_>, feed: &Feed) -> Result<(), StoreError> {
    let (Some(lines), clock) = (feed.lines(), look.clock) else { return Ok(()) };
    let open = look.open(Kind::MemoryGrowth);
    for open in &open {
        // A restarted job may run elsewhere, so the whole service is looked at.
        let length = clock.step_of(open.after.to) - clock.step_of(open.after.from);
        let (window, there) = (clock.end - length..clock.end, picked(lines, &open.after));
        let lines = if there.iter().any(|line| line.is_live(clock)) {
            there
        } else {
            Vec::from_iter(lines)
        };
        let cleared = has_cleared(&lines, &window, clock);
        look.settle(open, &lines, cleared.then_some("its device memory has stopped growing"));
    }
    if open.is_empty() {
        let mut leaks: Vec<_> = lines.iter().filter_map(|line| find(line, clock)).collect();
        leaks.sort_by(|a, b| b.bytes_per_second.total_cmp(&a.bytes_per_second));
        if !leaks.is_empty() {
            let regression = report(look, lines, &leaks).await?;
            look.review.began.push(regression);
        }
    }
    Ok(())
}

/// Describes the first of the leaks.
async fn report(
    look: &Look<'_>,
    lines: &[Line],
    leaks: &[Leak<'_>],
) -> Result<Regression, StoreError> {
    let (clock, worst) = (look.clock, &leaks[0]);
    // Ranks that leak alike pass the test a few steps apart.
    let keeps_up = |line: &&Line| {
        let growth = |line| rises(line, &worst.window).map(|(rises, _)| rises.iter().sum::<f64>());
        growth(line).zip(growth(worst.line)).is_some_and(|(own, most)| own >= most / 2.0)
    };
    let live: Vec<_> = lines.iter().filter(|line| line.is_live(clock)).collect();
    let faulty: Vec<_> = live.iter().copied().filter(keeps_up).collect();
    let mut place = Place::new(look.selector, &faulty, &live, &["job", "host", "rank"]);
    if let [only] = faulty[..] {
        place.separators.extend(place::separators(&[only], "gpu"));
    }
    let what = (ProfileType::GpuAlloc, Kind::MemoryGrowth, "device memory".into());
    let mut regression = look.begin(what, worst.onset, look.side(&place.selector, &worst.window));
    regression.before = place.rest.map(|rest| look.side(&rest, &worst.window));
    regression.separators = place.separators;
    // The first half may hold what the job allocated as it started.
    let later = worst.onset.midpoint(clock.end)..clock.end;
    regression.causes =
        causes::largest(&look.profile(ProfileType::GpuAlloc, &place.selector, &later).await?);

    let ([first, now], hourly) = (worst.levels, bytes(worst.bytes_per_second * 3600.0));
    regression.evidence.push(format!(
        "What it holds{} rose from {} to {} in {}, and has not levelled off.",
        place::aside(&[worst.line]),
        bytes(first),
        bytes(now),
        wording::duration(clock.seconds(clock.end - worst.onset)),
    ));
    let names = ["gpu_memory_total_bytes", "gpu_memory_used_bytes"];
    let [total, used] = look.device_means(worst.line, names, &clock.lately()).await?;
    let mut full = String::new();
    if let Some(total) = total {
        let free = (total - used.unwrap_or(now).max(now)).max(0.0);
        regression.evidence.push(format!(
            "The device has {} free of {}.",
            bytes(free),
            bytes(total)
        ));
        let left = wording::duration(free / worst.bytes_per_second);
        full = format!(" At this rate the GPU is full in about {left}.");
    }
    let fix = match regression.causes.first() {
        Some(cause) => {
            let (frame, share) = (wording::frame(&cause.frame), wording::percent(cause.after));
            regression.evidence.push(format!(
                "{frame} allocated {share} of the new bytes. Frees are not recorded."
            ));
            format!(
                "It allocates most in {frame}: look for tensors from there that are kept between steps."
            )
        }
        None => "Look for tensors that are kept between steps.".into(),
    };
    let is_edge = worst.onset - worst.window.start < clock.quarter()
        && worst.line.has_any(worst.window.start - 2..worst.window.start - 1);
    regression.summary = format!(
        "{}{}: device memory has grown by {hourly} an hour since {}{}.{full} {fix}",
        look.service,
        place::aside(&faulty),
        wording::time(regression.started_at),
        if is_edge { " or earlier" } else { "" },
    );
    Ok(regression)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: f64 = 1_073_741_824.0;
    type Gibibytes = fn(f64) -> f64;

    /// Ten hours of a process that holds 30 GiB, some more by the minute, and up to 20 MiB of noise.
    fn held(more: Gibibytes) -> Line {
        let mut random = fastrand::Rng::with_seed(5);
        Line::drawn("", 0..600, |step| [(30.0 + more(step as f64) + 0.02 * random.f64()) * GIB])
    }

    fn at(end: i64) -> Clock {
        Clock { step_millis: 60_000, hold: 12, end }
    }

    fn first_leak(line: &Line) -> Option<Leak<'_>> {
        (1..=600).find_map(|end| find(line, at(end)))
    }

    #[test]
    fn a_leak_is_found_with_its_rate() {
        let cases: [(&str, Gibibytes, f64, i64); 5] = [
            ("from the start", |minute| minute / 30.0, 2.0, 48),
            ("later", |minute| (minute - 100.0).max(0.0) / 30.0, 2.0, 148),
            ("slow", |minute| minute / 600.0, 0.1, 360),
            ("in segments", |minute| (minute / 5.0).floor() * 0.25, 3.0, 60),
            ("under a sawtooth", |minute| minute / 15.0 + minute % 4.0, 4.0, 60),
        ];
        for (name, more, hourly, by) in cases {
            let line = held(more);
            let leak = first_leak(&line).expect(name);
            let error = leak.bytes_per_second * 3600.0 / GIB / hourly - 1.0;
            assert!(
                leak.window.end <= by && error.abs() < 0.25,
                "{name}: {:?} {error}",
                leak.window
            );
        }
        let onset = first_leak(&held(cases[1].1)).unwrap().onset;
        assert!((100..=102).contains(&onset), "{onset}");
    }

    #[test]
    fn look_alikes_stay_quiet() {
        let cases: [(&str, Gibibytes); 8] = [
            ("level", |_| 0.0),
            ("a warm-up that slows", |minute| 20.0 * (1.0 - (-minute / 40.0).exp())),
            ("a warm-up that stops", |minute| minute.min(30.0) / 2.0),
            ("ever rarer records", |minute| (minute + 1.0).ln()),
            ("one step up", |minute| f64::from(minute > 200.0) * 10.0),
            ("two steps up", |minute| {
                f64::from(minute > 200.0) * 5.0 + f64::from(minute > 220.0) * 5.0
            }),
            ("a sawtooth", |minute| minute % 30.0 / 3.0),
            ("a restart at a higher level", |minute| match minute {
                ..200.0 => 0.0,
                ..203.0 => f64::NAN,
                _ => (minute - 203.0).min(10.0) * 4.0 - 30.0,
            }),
        ];
        for (name, more) in cases {
            assert_eq!(first_leak(&held(more)).map(|leak| leak.window), None, "{name}");
        }
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let busy = Line::drawn("", 0..600, |_| [(30.0 + 8.0 * random.f64()) * GIB]);
            assert!(first_leak(&busy).is_none(), "{seed}");
        }
        // A long tooth is a leak until it has been seen to fall.
        let long = held(|minute| minute % 90.0 / 9.0);
        assert!((95..=600).all(|end| find(&long, at(end)).is_none()));
    }

    #[test]
    fn it_goes_on_across_a_restart_and_ends_when_memory_is_level() {
        let ends = |more| {
            let line = held(more);
            (60..=600).find(|end| has_cleared(&[&line], &at(*end).holds(4), at(*end)))
        };
        assert_eq!(
            ends(|minute| if minute % 100.0 > 96.0 { f64::NAN } else { minute % 100.0 / 5.0 }),
            None
        );
        assert_eq!(ends(|minute| if minute > 100.0 { f64::NAN } else { minute / 5.0 }), None);
        assert!(
            ends(|minute| minute.min(100.0) / 5.0).is_some_and(|end| (112..=160).contains(&end))
        );
    }
}
