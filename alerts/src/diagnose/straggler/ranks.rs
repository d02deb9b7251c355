//! Finds the rank that waits least, from each rank's share of time in `gpu_wait`.

use crate::diagnose::clock::Clock;
use crate::diagnose::feed::{RATE, VARIANCE};
use crate::diagnose::line::{Line, mean};
use crate::diagnose::place::values;

/// The least share of the time by which it must wait less than a typical rank.
const GAP: f64 = 0.1;
/// A rank that still waits nearly as much as the others keeps ahead of its GPU, and delays nobody.
const RATIO: f64 = 0.75;
/// In standard errors. It is high because every rank is tested at every step.
const CERTAINTY: f64 = 5.0;

/// A rank, or a few, for which the others seem to wait.
#[derive(Debug)]
pub struct Suspect<'a> {
    pub slow: Vec<&'a Line>,
    /// Its share of time spent waiting, and that of a typical rank.
    pub shares: [f64; 2],
    /// The standard error of their difference.
    pub error: f64,
    pub onset: i64,
    /// Whether it waited like the others before the onset, which rules out a role of its own.
    pub is_new: bool,
}

struct Rank<'a> {
    line: &'a Line,
    share: f64,
    variance: f64,
}

fn share(lines: &[&Line], step: i64) -> Option<f64> {
    mean(lines.iter().filter_map(|line| line.at(RATE, step)))
}

/// Whether the slow ranks are within half of what it takes to be suspected.
fn keeps_up(slow: &[&Line], rest: &[&Line], step: i64) -> Option<bool> {
    let (own, typical) = (share(slow, step)?, share(rest, step)?);
    Some(typical - own < GAP / 2.0 || own > typical * f64::midpoint(RATIO, 1.0))
}

/// `is_running` says whether a rank launched at a step, since in a pause the others wait anyway.
pub fn find<'a>(
    lines: &[&'a Line],
    clock: Clock,
    is_running: impl Fn(&Line, i64) -> bool,
) -> Option<Suspect<'a>> {
    let steps = clock.holds(1);
    let mut ranks: Vec<_> = (lines.iter())
        .filter_map(|line| {
            let count = line.values(RATE, steps.clone()).count();
            let variance = line.mean(VARIANCE, steps.clone())? / count as f64;
            let share = line.mean(RATE, steps.clone()).filter(|_| count as i64 * 2 > clock.hold)?;
            Some(Rank { line, share, variance })
        })
        .collect();
    ranks.sort_by(|a, b| a.share.total_cmp(&b.share));

    // Many that wait little are a stage of a pipeline, and the straggler may be among them.
    let mut field = &ranks[..];
    loop {
        let typical = field.get(field.len() / 2)?;
        let is_behind = |rank: &&Rank| {
            let gap = typical.share - rank.share;
            let error = (rank.variance + typical.variance).sqrt();
            gap >= GAP.max(CERTAINTY * error) && rank.share <= RATIO * typical.share
        };
        let (slow, rest) = field.split_at(field.iter().take_while(is_behind).count());
        if slow.is_empty() {
            return None;
        }
        let suspect = judge(slow, rest, clock, &is_running);
        if suspect.is_some() || slow.len() < 4 {
            return suspect;
        }
        field = slow;
    }
}

/// Whether ranks that were reported with a gap have kept up for a hold.
pub fn has_recovered(slow: &[&Line], rest: &[&Line], gap: f64, clock: Clock) -> bool {
    let mut shares: Vec<_> =
        rest.iter().filter_map(|line| Some((line.mean(RATE, clock.holds(1))?, *line))).collect();
    shares.sort_by(|a, b| a.0.total_cmp(&b.0));
    // Its own stage of a pipeline may be the one that waits least.
    let Some((_, peer)) = shares.get(shares.len() / 8) else { return false };
    let logs = values(slow, "rank") == ["0"];
    let is_level = |step| {
        let left = share(&[peer], step)? - share(slow, step)?;
        Some(keeps_up(slow, &[peer], step)? || (logs && left < (gap / 2.0).min(1.75 * GAP)))
    };
    let is_suspected = || {
        let suspect = find(&[slow, rest].concat(), clock, |_, _| true);
        suspect.is_some_and(|suspect| {
            suspect.slow.iter().all(|one| slow.iter().any(|line| line.labels == one.labels))
        })
    };
    clock.lasted(is_level).is_some() && !is_suspected()
}

fn judge<'a>(
    slow: &[Rank<'a>],
    rest: &[Rank<'a>],
    clock: Clock,
    is_running: impl Fn(&Line, i64) -> bool,
) -> Option<Suspect<'a>> {
    let lines = |ranks: &[Rank<'a>]| ranks.iter().map(|rank| rank.line).collect::<Vec<_>>();
    // A few ranks from the middle of each side stand for it, however large the job.
    let middle = |ranks: &[Rank<'a>]| {
        let skipped = ranks.len().saturating_sub(8) / 2;
        lines(&ranks[skipped..ranks.len() - skipped])
    };
    let (few, peers, typical) = (middle(slow), middle(rest), &rest[rest.len() / 2]);
    let is_behind = |step| {
        let is_behind = !keeps_up(&few, &peers, step)?;
        is_running(typical.line, step).then_some(is_behind)
    };
    let onset = clock.lasted(is_behind)?;
    let earlier: Vec<_> = (onset - clock.hold..onset).filter_map(is_behind).collect();
    let kept_up = earlier.iter().filter(|is_behind| !**is_behind).count();
    let is_new = kept_up as i64 * 4 >= clock.hold * 3;

    let own = mean(slow.iter().map(|rank| rank.share))?;
    let gap = typical.share - own;
    let (slow_lines, rest_lines) = (lines(slow), lines(rest));
    let hosts = values(&slow_lines, "host");
    let is_one_host =
        hosts.len() == 1 && values(&rest_lines, "host").iter().any(|host| *host != hosts[0]);
    let are_few = slow.len() == 1 || slow.len() * 3 < rest.len() || is_one_host;
    let others_are_alike = rest[rest.len() * 3 / 4].share - rest[rest.len() / 4].share < 0.75 * gap;
    // Rank 0 logs and reports, so it waits somewhat less in most healthy jobs.
    let only_logs =
        values(&slow_lines, "rank") == ["0"] && (gap < 2.0 * GAP || own > typical.share / 2.0);
    let error = (mean(slow.iter().map(|rank| rank.variance))? + typical.variance).sqrt();
    (is_new || (are_few && others_are_alike && !only_logs)).then_some(Suspect {
        slow: slow_lines,
        shares: [own, typical.share],
        error,
        onset,
        is_new,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Clock = Clock { step_millis: 60_000, hold: 12, end: 40 };

    /// Ranks, eight to a host, whose shares are measured from so many samples in each step.
    fn job(count: u32, samples: u32, seed: u64, share: impl Fn(u32, i64) -> f64) -> Vec<Line> {
        let mut random = fastrand::Rng::with_seed(seed);
        let rank = |rank| {
            Line::drawn(&format!("rank='{rank}',host='h{}'", rank / 8), 0..CLOCK.end, |step| {
                let truth = share(rank, step);
                let hits = (0..samples).filter(|_| random.f64() < truth).count() as f64;
                [hits / f64::from(samples), hits / f64::from(samples).powi(2)]
            })
        };
        (0..count).map(rank).collect()
    }

    fn found(lines: &[Line]) -> Option<(String, i64, bool)> {
        let suspect = find(&Vec::from_iter(lines), CLOCK, |_, _| true)?;
        Some((values(&suspect.slow, "rank").join(" "), suspect.onset, suspect.is_new))
    }

    type Shares = fn(u32, i64) -> f64;

    #[test]
    fn the_rank_that_waits_least_is_found_with_its_start() {
        let cases: [(u32, Shares, &str, i64, bool); 6] = [
            (8, |rank, _| if rank == 5 { 0.05 } else { 0.3 }, "5", 0, false),
            (2, |rank, _| if rank == 0 { 0.05 } else { 0.6 }, "0", 0, false),
            (32, |rank, step| if rank == 9 && step >= 20 { 0.35 } else { 0.55 }, "9", 20, true),
            (8, |rank, step| if rank == 0 && step >= 25 { 0.2 } else { 0.36 }, "0", 25, true),
            (16, |rank, _| if rank < 8 { 0.1 } else { 0.5 }, "0 1 2 3 4 5 6 7", 0, false),
            (
                32,
                |rank, _| [0.4, 0.7][rank as usize / 16] - f64::from(rank == 3) * 0.35,
                "3",
                0,
                false,
            ),
        ];
        for (seed, (count, shares, ranks, onset, is_new)) in (0..).zip(cases) {
            assert_eq!(found(&job(count, 1140, seed, shares)), Some((ranks.into(), onset, is_new)));
        }
    }

    #[test]
    fn it_recovers_only_when_it_is_clearly_back_with_its_peers() {
        let cases: [(u32, usize, Shares, bool); 5] = [
            (8, 1, |_, _| 0.4, true),
            (8, 1, |rank, _| if rank == 1 { 0.31 } else { 0.4 }, false),
            (8, 1, |rank, step| if rank == 1 && step < 34 { 0.0 } else { 0.4 }, false),
            (8, 0, |rank, _| if rank == 0 { 0.27 } else { 0.4 }, true),
            (32, 1, |rank, _| if rank < 8 { 0.3 } else { 0.7 }, true),
        ];
        for (seed, (count, rank, shares, recovered)) in (0..).zip(cases) {
            let lines = job(count, 1140, seed, shares);
            let mut rest = Vec::from_iter(&lines);
            let slow = rest.remove(rank);
            assert_eq!(has_recovered(&[slow], &rest, 0.4, CLOCK), recovered, "{seed}");
        }
    }

    #[test]
    fn look_alikes_stay_quiet() {
        let cases: [(&str, u32, u32, Shares); 8] = [
            ("healthy", 32, 1140, |_, _| 0.4),
            ("a few samples", 32, 5, |_, _| 0.25),
            ("rank 0 logs", 8, 1140, |rank, _| if rank == 0 { 0.25 } else { 0.4 }),
            ("ahead of its GPU", 8, 1140, |rank, _| if rank == 2 { 0.72 } else { 0.85 }),
            ("stages", 32, 1140, |rank, _| if rank % 4 == 3 { 0.1 } else { 0.5 }),
            ("a slope", 4, 1140, |rank, _| 0.1 + 0.2 * f64::from(rank)),
            ("too brief", 8, 1140, |rank, step| if rank == 2 && step > 32 { 0.0 } else { 0.6 }),
            (
                "each in turn",
                4,
                1140,
                |rank, step| if step / 5 % 4 == i64::from(rank) { 0.0 } else { 0.6 },
            ),
        ];
        for (name, count, samples, shares) in cases {
            for seed in 0..5 {
                assert_eq!(found(&job(count, samples, seed, shares)), None, "{name}");
            }
        }
        let paused = job(8, 1140, 0, |rank, _| if rank == 3 { 0.0 } else { 0.99 });
        assert!(find(&Vec::from_iter(&paused), CLOCK, |_, _| false).is_none());
    }
}
