//! Jobs that are short of CPU: held back by a cgroup's quota, or pinned to too few cores.
//! Both come from the job's settings, so each is one regression for a whole service.

use std::collections::{BTreeMap, BTreeSet};

use warpwatch_profile::ProfileType;
use warpwatch_store::{Run, StoreError};

use super::causes;
use super::clock::{Clock, HISTORY};
use super::feed::Feed;
use super::line::{Line, all};
use super::look::{Look, picked};
use super::place::{self, Place};
use super::wording::{self, distinct, number};
use crate::{Kind, Regression};

/// The feed's columns.
pub const METRICS: [&str; 2] = ["cpu_throttled_seconds", "run_queue_seconds"];
const THROTTLED: usize = 0;
const QUEUED: usize = 1;
/// For each column, the seconds in each second from which it is a fault. It clears at a third of that.
const LIMITS: [f64; 2] = [0.1, 0.3];

/// A series that has been short of CPU for a hold.
struct Short<'a> {
    line: &'a Line,
    onset: i64,
    /// Its seconds throttled or queued, in each second.
    rate: f64,
}

fn find(lines: &[Line], column: usize, clock: Clock) -> Vec<Short<'_>> {
    let short = lines.iter().filter_map(|line| {
        let onset = clock.lasted(|step| {
            // Threads that are throttled also queue, and then the quota is the cause.
            let is_quota = column == QUEUED && line.at(THROTTLED, step) >= Some(LIMITS[THROTTLED]);
            Some(line.at(column, step)? >= LIMITS[column] && !is_quota)
        })?;
        Some(Short { line, onset, rate: line.mean(column, clock.holds(1))? })
    });
    short.collect()
}

fn has_cleared(lines: &[&Line], column: usize, clock: Clock) -> bool {
    // Where there is no quota any more, the agent gives no figure for throttling.
    let rate =
        |line: &Line, step| line.at(column, step).or_else(|| line.at(QUEUED, step).map(|_| 0.0));
    clock.lasted(|step| all(lines, |line| Some(rate(line, step)? < LIMITS[column] / 3.0))).is_some()
}

/// Reads a list such as `0-15,64-79`.
fn cores(list: &str) -> Option<BTreeSet<u16>> {
    let mut cores = BTreeSet::new();
    for part in list.split(',').take(1024) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cores.extend(first.trim().parse().ok()?..=last.trim().parse::<u16>().ok()?.min(8191));
    }
    Some(cores).filter(|cores| !cores.is_empty())
}

fn fact<'a>(run: &'a Run, name: &str) -> &'a str {
    run.facts.get(name).map_or("", String::as_str)
}

fn run_of<'a>(runs: &'a [Run], line: &Line) -> Option<&'a Run> {
    runs.iter().find(|run| {
        run.labels.iter().map(|(name, value)| (&**name, &**value)).eq(line.labels.iter())
    })
}

/// The series of one host that queue for the same cores.
struct Crowd<'a> {
    affinity: &'a str,
    cores: usize,
    members: Vec<&'a Short<'a>>,
}

impl Crowd<'_> {
    fn queued(&self) -> f64 {
        self.members.iter().map(|one| one.rate).sum()
    }
}

/// The crowds whose affinity is to blame, the most crowded first.
fn crowds<'a>(queued: &'a [Short<'a>], runs: &'a [Run]) -> Vec<Crowd<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for one in queued {
        let affinity = run_of(runs, one.line).map_or("", |run| fact(run, "cpu_affinity"));
        groups.entry((one.line.label("host"), affinity)).or_default().push(one);
    }
    let crowds = groups.into_iter().filter_map(|((host, affinity), members)| {
        let own = cores(affinity)?;
        // The host's size is not recorded, and a list from 0 up may be all that it has.
        let mut neighbours =
            runs.iter().filter(|run| run.labels.get("host").map_or("", String::as_str) == host);
        let has_more = own.len() == 1
            || own.last().is_some_and(|last| usize::from(*last) >= own.len())
            || members.iter().filter(|one| !one.line.label("gpu").is_empty()).count() > own.len()
            || neighbours.any(|run| {
                cores(fact(run, "cpu_affinity")).is_some_and(|other| !other.is_subset(&own))
            });
        let crowd = Crowd { affinity, cores: own.len(), members };
        (has_more && crowd.queued() >= LIMITS[QUEUED] * own.len() as f64).then_some(crowd)
    });
    let mut crowds: Vec<_> = crowds.collect();
    crowds.sort_by(|a, b| (b.queued() / b.cores as f64).total_cmp(&(a.queued() / a.cores as f64)));
    crowds
}

pub(super) async fn review(look: &mut Look<'_>, feed: &Feed) -> Result<(), StoreError> {
    let (Some(lines), clock) = (feed.lines(), look.clock) else { return Ok(()) };
    for (kind, column, reason) in [
        (Kind::CpuThrottling, THROTTLED, "the quota no longer holds it back"),
        (Kind::PinnedWorkers, QUEUED, "its threads no longer queue for a CPU"),
    ] {
        let open = look.open(kind);
        for open in &open {
            let lines = picked(lines, &open.after);
            look.settle(open, &lines, has_cleared(&lines, column, clock).then_some(reason));
        }
        let short = if open.is_empty() { find(lines, column, clock) } else { continue };
        // A suspicion that was put off does not hide a new one in another series.
        let keys: Vec<_> = short.iter().map(|one| one.line.labels.to_string()).collect();
        if keys.iter().all(|key| look.is_put_off(kind, key)) {
            continue;
        }
        let runs = look.runs(look.selector, &clock.holds(1)).await?;
        if kind == Kind::CpuThrottling {
            let regression = report_quota(look, lines, &short, &runs).await?;
            look.review.began.push(regression);
        } else if let crowds @ [_, ..] = &crowds(&short, &runs)[..] {
            let regression = report_pinning(look, lines, crowds).await?;
            look.review.began.push(regression);
        } else {
            for key in &keys {
                look.put_off(kind, key, clock.hold, HISTORY * clock.hold);
            }
        }
    }
    Ok(())
}

/// The regression, with the functions that use the CPU as its causes, and the start of its summary.
async fn begin(
    look: &Look<'_>,
    (kind, subject): (Kind, &str),
    lines: &[Line],
    short: &[&Short<'_>],
) -> Result<Regression, StoreError> {
    let faulty: Vec<_> = short.iter().map(|one| one.line).collect();
    let live: Vec<_> = lines.iter().filter(|line| line.is_live(look.clock)).collect();
    let place = Place::new(look.selector, &faulty, &live, &["job", "host", "rank"]);
    let profile = look.profile(ProfileType::Cpu, &place.selector, &look.clock.holds(1)).await?;
    let onset = short.iter().map(|one| one.onset).min().unwrap_or(look.clock.end);
    let mut regression =
        look.begin_at((ProfileType::Cpu, kind, subject.into()), onset, place, &faulty);
    regression.summary = format!("{}{}", look.service, place::aside(&faulty));
    regression.causes = causes::largest(&profile);
    if let Some(cause) = regression.causes.first() {
        let (frame, share) = (wording::frame(&cause.frame), wording::percent(cause.after));
        regression.evidence.push(format!("Its largest use of the CPU is {frame}, at {share}."));
    }
    Ok(regression)
}

async fn report_quota(
    look: &Look<'_>,
    lines: &[Line],
    short: &[Short<'_>],
    runs: &[Run],
) -> Result<Regression, StoreError> {
    let members = Vec::from_iter(short);
    let mut regression = begin(look, (Kind::CpuThrottling, "CPU quota"), lines, &members).await?;
    let quotas =
        short.iter().filter_map(|one| run_of(runs, one.line)).map(|run| fact(run, "cpu_quota"));
    let quotas = distinct(quotas.filter(|quota| *quota != "none"));
    let quota = match quotas[..] {
        ["1"] => "its quota of 1 CPU".to_owned(),
        [quota] => format!("its quota of {quota} CPUs"),
        _ => "its CPU quota".to_owned(),
    };
    regression
        .separators
        .extend(quotas.iter().take(8).map(|quota| place::separator("cpu_quota", quota)));
    // Ranks in one cgroup each report its figure, so a sum would count it again and again.
    let worst = number(short.iter().map(|one| one.rate).fold(0.0, f64::max));
    regression.summary = format!(
        "{} has been held back by {quota} {}, for up to {worst} s in each second. \
         Raise the cgroup's CPU limit, or run fewer threads and workers.",
        regression.summary,
        look.since(&regression),
    );
    let evidence = format!(
        "In the last {}, {} of its series were throttled, the worst for {worst} s in each second, summed over its CPUs.",
        look.hold_text(),
        short.len(),
    );
    regression.evidence.insert(0, evidence);
    Ok(regression)
}

async fn report_pinning(
    look: &Look<'_>,
    lines: &[Line],
    crowds: &[Crowd<'_>],
) -> Result<Regression, StoreError> {
    let members: Vec<_> = crowds.iter().flat_map(|crowd| crowd.members.iter().copied()).collect();
    let mut regression =
        begin(look, (Kind::PinnedWorkers, "CPU affinity"), lines, &members).await?;
    let cores = |crowd: &Crowd| match crowd.cores {
        1 => format!("core {}", crowd.affinity),
        count => format!("{count} cores ({})", crowd.affinity),
    };
    let worst = &crowds[0];
    let shared = match worst.members.len() {
        1 => String::new(),
        count => format!(", shared by {count} processes"),
    };
    regression.summary = format!(
        "{} is pinned to {}{shared}, and its threads have queued for a CPU {}. \
         Widen its affinity: check taskset, numactl, srun's --cpu-bind and OMP_PROC_BIND.",
        regression.summary,
        cores(worst),
        look.since(&regression),
    );
    let affinities = distinct(crowds.iter().map(|crowd| crowd.affinity));
    regression
        .separators
        .extend(affinities.iter().take(8).map(|list| place::separator("cpu_affinity", list)));
    let evidence = crowds.iter().take(8).map(|crowd| {
        let lines: Vec<_> = crowd.members.iter().map(|one| one.line).collect();
        let (place, queued) = (place::aside(&lines), number(crowd.queued()));
        format!(
            "Its threads{place} were ready to run, and waiting for {}, for {queued} s in each second.",
            cores(crowd)
        )
    });
    regression.evidence.splice(..0, evidence);
    Ok(regression)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Clock = Clock { step_millis: 60_000, hold: 12, end: 40 };

    fn rank(rank: usize, figures: impl Fn(i64) -> [f64; 2]) -> Line {
        let mut random = fastrand::Rng::with_seed(rank as u64);
        Line::drawn(&format!("host='a',rank='{rank}',gpu='{rank}'"), 0..CLOCK.end, |step| {
            figures(step).map(|value| value * (0.8 + 0.4 * random.f64()))
        })
    }

    #[test]
    fn throttling_counts_when_it_is_large_and_lasts() {
        let lines = [
            rank(0, |step| [if step >= 22 { 0.5 } else { 0.0 }, 0.0]),
            rank(1, |_| [0.02, 0.0]),
            rank(2, |step| [if step % 10 > 6 { 3.0 } else { 0.0 }, 0.0]),
            rank(3, |step| [if step < 30 { 0.5 } else { f64::NAN }, f64::NAN]),
        ];
        let found: Vec<_> = find(&lines, THROTTLED, CLOCK)
            .iter()
            .map(|one| (one.line.label("rank"), one.onset))
            .collect();
        assert_eq!(found, [("0", 22)]);
        for (later, cleared) in [
            ([0.01, 0.0], true),
            ([f64::NAN, 0.0], true),
            ([0.07, 0.0], false),
            ([f64::NAN; 2], false),
        ] {
            let line = rank(0, |step| if step < 20 { [0.5, 0.0] } else { later });
            assert_eq!(has_cleared(&[&line], THROTTLED, CLOCK), cleared, "{later:?}");
        }
    }

    #[test]
    fn a_queue_is_put_down_to_pinning_only_where_the_affinity_is_narrow() {
        for (name, affinities, figures, crowd) in [
            ("workers on one core", &["5"][..], [0.0, 3.0], Some(1)),
            ("ranks on one core", &["0"; 8], [0.0, 0.87], Some(8)),
            ("more ranks than cores", &["0-1"; 4], [0.0, 0.5], Some(4)),
            ("a slice of the host", &["0-3", "4-63"], [0.0, 6.0], Some(1)),
            ("a core each, and no queue", &["0", "1"], [0.0, 0.01], None),
            ("a small busy host", &["0-1"], [0.0, 3.0], None),
            ("a wide slice", &["32-63"], [0.0, 1.0], None),
            ("the quota's doing", &["5"], [0.6, 3.0], None),
            ("no fact", &[""], [0.0, 3.0], None),
        ] {
            let lines: Vec<_> = (0..affinities.len()).map(|at| rank(at, |_| figures)).collect();
            let run = |(line, affinity): (&Line, &&str)| Run {
                labels: line.labels.clone().into(),
                facts: [("cpu_affinity".into(), (*affinity).into())].into(),
                ..Run::default()
            };
            let runs: Vec<_> = lines.iter().zip(affinities).map(run).collect();
            let queued = find(&lines, QUEUED, CLOCK);
            let sizes: Vec<_> =
                crowds(&queued, &runs).iter().map(|crowd| crowd.members.len()).collect();
            assert_eq!(sizes, Vec::from_iter(crowd), "{name}");
        }
    }
}
