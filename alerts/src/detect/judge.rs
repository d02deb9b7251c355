//! Decides from the stacks of both sides whether a rise is a regression, and of what.

use warpwatch_profile::time::Range;
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::StoreError;

use super::Source;
use super::causes::{Culprit, score};
use super::contrast::{Contrast, Sums, work_ratio};
use super::functions::Part;
use super::history::{History, PHASE_HOLDS, range};
use super::kernels::{Launches, Pace};
use super::screen::{Suspect, is_steady, step_times};
use super::view::{SECOND, Seen, View};
use crate::Kind;
use crate::roles::Role;

/// Another function than the suspect is named only if its own series rose by this many errors.
const BELIEVABLE: f64 = 3.0;
const MOST_SET_ASIDE: usize = 6;
/// The types in which a slower step must show.
pub const TIMES: [ProfileType; 4] =
    [ProfileType::Cpu, ProfileType::OffCpu, ProfileType::GpuWait, ProfileType::GpuTime];

/// The stacks of two sides.
pub struct Sides {
    pub sums: [Sums; 2],
    pub ranges: [Range; 2],
    pub selectors: [Selector; 2],
}

/// What is wrong, in the type that shows it best.
pub struct Verdict {
    pub profile_type: ProfileType,
    /// The type that its figures are shares of. A wait for the device is also CPU or blocked time.
    pub measured_in: ProfileType,
    pub kind: Kind,
    /// Of the first culprit.
    pub score: f64,
    pub culprits: Vec<Culprit>,
    /// The stacks through the first, the costliest first, and what they should cost in a second.
    pub stacks: Vec<u64>,
    pub usual: f64,
    /// As in [`Contrast`].
    pub unit: f64,
    pub rate: f64,
    /// The share of the first culprit's growth that is in a phase.
    pub in_phase: f64,
}

impl Sides {
    /// Reads the ordinary steps of two ranges of one service.
    pub async fn read(
        history: &mut History,
        source: &impl Source,
        of: ProfileType,
        ranges: [Range; 2],
    ) -> Result<Self, StoreError> {
        let before = Self::ordinary(history, source, of, ranges[0]).await?;
        // A change comes part of the way through its first step.
        let whole = Range::between(ranges[1].from().plus_millis(history.step), ranges[1].to());
        let after = Self::ordinary(history, source, of, whole).await?;
        Ok(Self {
            sums: [before, after],
            ranges,
            selectors: [history.selector.clone(), history.selector.clone()],
        })
    }

    async fn ordinary(
        history: &mut History,
        source: &impl Source,
        of: ProfileType,
        within: Range,
    ) -> Result<Sums, StoreError> {
        // Bursts are too rare for the CPU's ordinary steps to hold them all.
        let by = history.work_type().filter(|_| of != ProfileType::GpuTime).unwrap_or(of);
        let (mut ranges, mut seconds) = (Vec::<Range>::new(), [0.0; 2]);
        let launches = history.tracks.get(&ProfileType::GpuLaunches);
        if let Some(track) = history.tracks.get(&by) {
            let [from, to] =
                [within.from(), within.to()].map(|time| track.index(time.unix_millis()));
            for point in track.ordinary(from..to).into_iter().map(|at| &track.points[at]) {
                let joined = ranges.pop_if(|last| last.to().unix_millis() == point.start);
                ranges.push(range(
                    joined.map_or(point.start, |last| last.from().unix_millis()),
                    point.start + history.step,
                ));
                let launching =
                    launches.and_then(|track| track.points.get(track.index(point.start)));
                seconds[0] += point.seconds;
                seconds[1] += launching
                    .filter(|same| same.start == point.start)
                    .map_or(0.0, |same| same.seconds);
            }
        }
        Sums::read(source, &mut history.functions, (&history.selector, &ranges), seconds).await
    }

    pub fn both(&self) -> [&Sums; 2] {
        [&self.sums[0], &self.sums[1]]
    }

    /// With `pace`, work is steps. Otherwise it is what most functions cost.
    pub fn contrast<'a>(
        &self,
        history: &'a History,
        of: ProfileType,
        pace: Option<&Pace>,
    ) -> Option<Contrast<'a>> {
        let by = history.work_type().filter(|_| of != ProfileType::GpuTime).unwrap_or(of);
        // Each side holds as many bursts as happened to be taken, however many steps it ran.
        let pace = pace.filter(|_| of != ProfileType::GpuTime);
        let work = match pace {
            Some(pace) => {
                self.sums[1].gpu_seconds / self.sums[0].gpu_seconds / (1.0 + pace.slowdown)
            }
            None => work_ratio(&history.functions, self.both(), by)?,
        };
        let mut contrast = Contrast::new(&history.functions, self.both(), of, work)?;
        contrast.is_by_pace = pace.is_some();
        Some(contrast)
    }

    /// The job's pace on both sides, if it repeats a step.
    pub fn pace(&self, history: &History) -> Option<Pace> {
        let (test, times, values) = step_times(history)?;
        let past = times.partition_point(|start| *start < self.ranges[0].to().unix_millis());
        let lag = values.len()
            - times.partition_point(|start| *start < self.ranges[1].from().unix_millis());
        let is_sure = test.coverage_error / (lag as f64).sqrt() < 0.03;
        (is_sure && is_steady(&test, &values[..past]))
            .then(|| Launches::new(&history.functions, self.both()).pace())?
    }
}

/// Names the kind of a change from where its first culprit's growth lies.
pub fn verdict(
    mut contrast: Contrast<'_>,
    first: Culprit,
    is_believable: impl Fn(Part) -> bool,
) -> Verdict {
    let culprits = contrast.clone().culprits(first, is_believable);
    let (first, mut stacks) = (&culprits[0], Vec::new());
    contrast.stacks.sort_by(|a, b| b.after.total_cmp(&a.after));
    stacks.extend(contrast.through(first.part).map(|stack| stack.id));
    let share = |role| contrast.share_in_role(first.part, role);
    let kinds = [
        (Role::DeviceWait, Kind::NewSync),
        (Role::Loader, Kind::StarvedGpu),
        (Role::Gil, Kind::GilContention),
        (Role::Collector, Kind::GarbageCollection),
    ];
    let kind = kinds.into_iter().find(|(role, _)| share(*role) >= 0.5).map(|(_, kind)| kind);
    // An old wait that is longer is a slower device, and no new sync.
    let is_new_wait =
        || contrast.share_of_gain(first.part, |stack| stack.excess > 0.75 * stack.after) >= 0.5;
    Verdict {
        kind: kind
            .filter(|kind| *kind != Kind::NewSync || is_new_wait())
            .unwrap_or(Kind::CostlierFunction),
        profile_type: if kind == Some(Kind::NewSync) {
            ProfileType::GpuWait
        } else {
            contrast.profile_type
        },
        score: score(first.credit, first.before)
            * if TIMES.contains(&contrast.profile_type) { contrast.unit } else { 1.0 },
        usual: first.before * contrast.unit,
        in_phase: share(Role::Phase),
        stacks,
        culprits,
        unit: contrast.unit,
        rate: contrast.rate,
        measured_in: contrast.profile_type,
    }
}

/// Whether less traffic accounts for a culprit, where the job did less work.
fn is_falling_traffic(contrast: &Contrast<'_>, first: &Culprit, by_pace: bool) -> bool {
    let fall = 1.0 - contrast.rate;
    // What it would have gained by costing as much in each second as before.
    let as_fixed_cost = first.before * fall / contrast.rate;
    if contrast.profile_type == ProfileType::OffCpu {
        // A server's waits for requests grow as its work falls, wherever it makes them.
        let has_role = contrast
            .share_of_gain(first.part, |stack| contrast.functions.calls[stack.call].role.is_some());
        let is_for_requests = |stack: &super::contrast::Stack| {
            let leaf = contrast.functions.frame(contrast.functions.calls[stack.call].part);
            leaf.name == "[waiting for I/O readiness]" || leaf.name == "[waiting for a lock]"
        };
        let is_old = first.before > 0.1 * first.credit;
        return fall > 0.0
            && is_old
            && has_role < 0.5
            && contrast.share_of_gain(first.part, is_for_requests) >= 0.5;
    }
    !by_pace && (0.5 * as_fixed_cost..1.5 * as_fixed_cost).contains(&first.credit)
}

/// Judges suspects that began together, the strongest first. `explained` are the parts that known
/// regressions account for. It also says whether only the pace showed the change.
pub fn judge(
    history: &History,
    sides: &Sides,
    suspects: &[Suspect],
    explained: &[Part],
) -> Option<(Verdict, bool)> {
    let first_in = |of: Option<ProfileType>| {
        let mut of_type = suspects.iter().filter(|suspect| suspect.series.map(|(of, _)| of) == of);
        of_type.find_map(|suspect| judge_one(history, sides, suspect, explained))
    };
    let by_type = ProfileType::ALL.into_iter().filter_map(|of| first_in(Some(of)));
    let best = by_type.max_by(|a, b| a.score.total_cmp(&b.score));
    // A function's own series says more than the pace does.
    best.map(|found| (found, false)).or_else(|| Some((first_in(None)?, true)))
}

fn judge_one(
    history: &History,
    sides: &Sides,
    suspect: &Suspect,
    explained: &[Part],
) -> Option<Verdict> {
    let pace = sides.pace(history);
    let is_faster = pace.as_ref().is_some_and(|pace| pace.slowdown < -0.02);
    // A baseline that was itself a start says nothing of what is usual.
    (!is_faster && sides.sums[0].phase_share(&history.functions) < 0.5).then_some(())?;
    let in_type = |profile_type, part: Option<Part>, pace| {
        let mut contrast = sides.contrast(history, profile_type, pace)?;
        let risen_by = part.map_or(0.0, |part| contrast.totals(None).excess(part));
        contrast.explain(explained);
        let view = View::new(history, profile_type);
        let by_series = |part| view.as_ref().and_then(|view| view.since(part, suspect.start));
        let is_believable = |other| {
            part.is_none()
                || by_series(other)
                    .is_some_and(|seen| seen.errors >= BELIEVABLE && !seen.is_excused)
        };
        let is_nuisance = |contrast: &Contrast<'_>, first: &Culprit| {
            // Sums of stacks hold the spikes that a series passes over.
            let is_passing = |seen: Seen| seen.is_excused || seen.share < 0.4 * first.credit;
            is_falling_traffic(contrast, first, part.is_none())
                || part.is_some() && by_series(first.part).is_some_and(is_passing)
        };
        // What traffic and spikes did is set aside first, or it would be put down to a caller.
        for _ in 0..MOST_SET_ASIDE {
            let largest =
                contrast.culprit(None, |_| true).filter(|first| is_nuisance(&contrast, first));
            let Some(Culprit { part, .. }) = largest else { break };
            contrast.explain(&[part]);
        }
        let first =
            contrast.culprit(part, is_believable).filter(|first| !is_nuisance(&contrast, first))?;
        // A rise that is mostly accounted for is no evidence for what is left of it.
        let left = part.map_or(0.0, |part| contrast.totals(None).excess(part));
        (left >= risen_by / 2.0).then(|| verdict(contrast, first, is_believable))
    };
    let found = if let Some((profile_type, part)) = suspect.series {
        in_type(profile_type, Some(part), None)?
    } else {
        let pace = pace.as_ref().filter(|pace| pace.slowdown > 0.01)?;
        // A step that is longer only because the job is idle has no cause in it.
        let lost = SECOND * pace.slowdown / (1.0 + pace.slowdown);
        let verdicts = TIMES.into_iter().filter_map(|one| in_type(one, None, Some(pace)));
        verdicts
            .filter(|found| found.cost() * found.unit >= lost / 4.0)
            .max_by(|a, b| a.score.total_cmp(&b.score))?
    };
    let in_phase = found.in_phase >= 0.5 || sides.sums[1].phase_share(&history.functions) >= 0.5;
    (!in_phase || suspect.lag >= PHASE_HOLDS * history.hold).then_some(found)
}

/// Whether a large change that was found late also shows right around its start. Over hours, daily
/// cycles move functions by as much, and can outvote the truth about the amount of work.
pub async fn is_sudden(
    history: &mut History,
    source: &impl Source,
    sides: &Sides,
    found: &Verdict,
) -> Result<bool, StoreError> {
    let ([before, after], near, first) = (sides.ranges, history.holds(3), &found.culprits[0]);
    if after.from().plus_millis(near) >= after.to() || first.credit < 0.08 * first.before {
        return Ok(true);
    }
    let ranges = [
        Range::between(before.to().plus_millis(-near), before.to()),
        Range::between(after.from(), after.from().plus_millis(near)),
    ];
    let close = Sides::read(history, source, found.measured_in, ranges).await?;
    let contrast = close.contrast(history, found.measured_in, None);
    Ok(contrast
        .is_none_or(|contrast| contrast.totals(None).excess(first.part) >= first.credit / 2.0))
}

impl Verdict {
    /// What all its culprits add.
    pub fn cost(&self) -> f64 {
        self.culprits.iter().map(|culprit| culprit.credit).sum()
    }
}
