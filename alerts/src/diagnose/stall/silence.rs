//! Finds where a job's launches stopped, from their counts alone.

use crate::diagnose::clock::{Clock, HISTORY};
use crate::diagnose::feed::{OBSERVED, RATE, WATCHED};
use crate::diagnose::line::{Line, all};

/// Probes that are on only in windows must have been on for long enough to expect this many launches.
const EXPECTED: f64 = 30.0;

/// A job that is still watched, had launched steadily, and launches nothing now.
#[derive(Debug, PartialEq)]
pub struct Silence {
    /// The first step with no launch.
    pub onset: i64,
    /// Launches a second until then, by all of its processes.
    pub rate: f64,
    /// Whether it has come back from pauses about this long, more than once.
    pub is_habit: bool,
}

/// Whether any of the processes launched; `None` where no probe was recording.
pub fn launched(lines: &[&Line], step: i64) -> Option<bool> {
    all(lines, |line| Some(line.at(RATE, step)? == 0.0)).map(|is_silent| !is_silent)
}

pub fn find(lines: &[&Line], clock: Clock) -> Option<Silence> {
    let launched = |step| launched(lines, step);
    // The newest step may hold only some of its batches, or a job's last seconds.
    let is_whole = |step| {
        let mut watched = lines.iter().filter_map(|line| line.at(WATCHED, step));
        watched.any(|seconds| seconds >= 0.7 * clock.seconds(1))
    };
    let oldest = clock.holds(HISTORY).start;
    let onset = (oldest..clock.end).rev().find(|step| launched(*step) == Some(true))? + 1;
    let last = clock.lately().rev().find(|step| is_whole(*step))?;
    let silent =
        (onset..=last).filter(|step| is_whole(*step) && launched(*step).is_some()).count() as i64;
    // After a break in the data the processes may be new ones, which are still starting up.
    let is_unbroken = (onset - 1..=last).all(is_whole);
    if silent < if is_unbroken { clock.quarter() } else { 2 * clock.hold } {
        return None;
    }

    let earlier = onset - clock.hold..onset;
    let (seen, busy) = (earlier.clone().filter_map(launched))
        .fold((0, 0), |(seen, busy), is_busy| (seen + 1, busy + i64::from(is_busy)));
    let (mut rate, mut expected) = (0.0, 0.0);
    for line in lines {
        let own = line.mean(RATE, earlier.clone()).unwrap_or_default();
        rate += own;
        expected += own * line.values(OBSERVED, onset..clock.end).sum::<f64>();
    }
    // A pause for a checkpoint may lie within the hold, so steady means most of it.
    if seen * 2 < clock.hold || busy * 3 < seen * 2 || expected < EXPECTED {
        return None;
    }
    let history: Vec<_> =
        (oldest..onset).filter_map(launched).skip_while(|is_busy| !is_busy).collect();
    let like_this =
        history.split(|is_busy| *is_busy).filter(|pause| pause.len() as i64 * 2 >= silent);
    Some(Silence { onset, rate, is_habit: like_this.count() >= 2 })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each step: launches (`#`), none (`.`), none in a 1 ms window (`,`), no probe (`?`),
    /// none in a third of a step (`'`), or no data.
    fn silence(ranks: &[&str]) -> Option<(i64, bool)> {
        let clock = Clock { step_millis: 60_000, hold: 12, end: ranks[0].len() as i64 };
        let mut random = fastrand::Rng::with_seed(1);
        let line = |marks: &&str| {
            Line::drawn("", 0..clock.end, |step| match marks.as_bytes()[step as usize] {
                b'#' => [900.0 + 200.0 * random.f64(), 0.0, 60.0, 0.3],
                b'.' => [0.0, 0.0, 60.0, 0.3],
                b',' => [0.0, 0.0, 60.0, 0.001],
                b'?' => [f64::NAN, f64::NAN, 60.0, 0.0],
                b'\'' => [0.0, 0.0, 20.0, 20.0],
                _ => [f64::NAN; 4],
            })
        };
        let lines: Vec<_> = ranks.iter().map(line).collect();
        find(&Vec::from_iter(&lines), clock).map(|silence| (silence.onset, silence.is_habit))
    }

    #[test]
    fn launches_that_stop_are_noticed_in_a_quarter_of_a_hold() {
        assert_eq!(silence(&["############..."]), Some((12, false)));
        assert_eq!(silence(&["#?#?#?#?#?##.?.?."]), Some((12, false)));
        assert_eq!(silence(&["############... ", "############    "]), Some((12, false)));
        assert_eq!(silence(&["############  ........................"]), Some((12, false)));
        assert_eq!(silence(&["#...#####...############..."]), Some((24, true)));
    }

    #[test]
    fn look_alikes_stay_quiet() {
        for (name, ranks) in [
            ("too soon", &["############.."][..]),
            ("finished", &["############..'      "]),
            ("missing", &["############      "]),
            ("no probe", &["############??????"]),
            ("thin windows", &["############,,,,,,"]),
            ("restarted", &["############'........"]),
            ("never launched", &[".................."]),
            ("now and then", &["#..#...#..##......"]),
            ("one rank works on", &["############....", "################"]),
        ] {
            assert_eq!(silence(ranks), None, "{name}");
        }
    }
}
