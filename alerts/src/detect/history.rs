//! All that the detector remembers of a service, and how it is read from a [`Source`].

use std::collections::{BTreeMap, VecDeque};

use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{ProfileType, Selector};
use warpwatch_store::{Scope, StoreError, Watched};

use super::Source;
use super::functions::Functions;
use super::track::Track;
use super::work::Work;
use crate::Tuning;

/// How many holds are remembered: three days, by default.
pub const HOLDS_KEPT: usize = 360;
/// An evaluation, a checkpoint or a start that lasts this many holds is no longer excused.
pub const PHASE_HOLDS: usize = 6;
/// How many steps one query reads.
const STEPS_AT_ONCE: i64 = 120;
/// What is usual is judged over this many holds, and afresh after a third of that.
const USUAL_HOLDS: usize = 30;

pub fn range(from: i64, to: i64) -> Range {
    Range::between(Time::saturating(from), Time::saturating(to))
}

/// One type's step, read but not yet due.
#[derive(Clone)]
struct Step {
    watched: Watched,
    stacks: Vec<(u64, f32)>,
}

#[derive(Clone)]
pub struct History {
    pub selector: Selector,
    /// In milliseconds, as are all times here.
    pub step: i64,
    pub hold: usize,
    pub functions: Functions,
    pub tracks: BTreeMap<ProfileType, Track>,
    pub work: Work,
    /// The same by kernels' counts, which for a job that repeats a step is its pace.
    pub pace: Work,
    /// The same within each burst, whose few seconds say little of the rest of their step.
    bursts: Work,
    /// The versions that were watched in each step.
    pub versions: BTreeMap<i64, Vec<String>>,
    /// The end of the last step that has been taken in, and of the last that has been read.
    pub end: i64,
    read_until: i64,
    ahead: VecDeque<Step>,
    /// When work was last judged afresh, and by which type.
    renewed: (i64, Option<ProfileType>),
}

impl History {
    pub fn new(selector: &Selector, tuning: &Tuning) -> Self {
        Self {
            selector: selector.clone(),
            step: tuning.step_millis(),
            hold: tuning.hold,
            functions: Functions::new(),
            tracks: BTreeMap::new(),
            work: Work::default(),
            pace: Work::default(),
            bursts: Work::default(),
            versions: BTreeMap::new(),
            end: 0,
            read_until: 0,
            ahead: VecDeque::new(),
            renewed: (0, None),
        }
    }

    /// The length of some holds.
    pub fn holds(&self, count: usize) -> i64 {
        (count * self.hold) as i64 * self.step
    }

    pub fn scope(&self, range: Range) -> Scope {
        Scope { selector: self.selector.clone(), range }
    }

    /// The type by whose functions work is judged.
    pub fn work_type(&self) -> Option<ProfileType> {
        let lately = self.latest()? - self.holds(PHASE_HOLDS);
        let is_live = |one: &ProfileType| {
            self.tracks
                .get(one)
                .and_then(|track| track.points.last())
                .is_some_and(|last| last.start >= lately)
        };
        [ProfileType::Cpu, ProfileType::GpuTime].into_iter().chain(ProfileType::ALL).find(is_live)
    }

    /// The work that a type's costs are divided by.
    pub fn work_for(&self, profile_type: ProfileType) -> &Work {
        if profile_type == ProfileType::GpuTime { &self.bursts } else { &self.work }
    }

    /// The start of a type's last point before a time.
    pub fn point_before(&self, profile_type: ProfileType, time: i64) -> Option<i64> {
        let track = self.tracks.get(&profile_type)?;
        Some(track.points[track.index(time).checked_sub(1)?].start)
    }

    /// The start of the last step that had any data.
    pub fn latest(&self) -> Option<i64> {
        self.tracks.values().filter_map(|track| Some(track.points.last()?.start)).max()
    }

    /// Takes in the whole steps before `now`. It may read ahead, up to `last`.
    pub async fn advance(
        &mut self,
        source: &impl Source,
        now: Time,
        last: Time,
    ) -> Result<(), StoreError> {
        let [end, last] =
            [now, last.max(now)].map(|time| time.unix_millis() / self.step * self.step);
        self.read_until = self.read_until.max(end - self.holds(HOLDS_KEPT)).max(0);
        loop {
            while let Some(step) = self.ahead.pop_front_if(|step| step.watched.start < end) {
                let profile_type = step.watched.profile_type;
                let track = self.tracks.entry(profile_type).or_default();
                track.push(
                    &self.functions,
                    &step.watched,
                    &step.stacks,
                    profile_type == ProfileType::GpuLaunches,
                );
            }
            if self.read_until >= end {
                break;
            }
            // Whole hours by default, since that is how samples are sorted.
            let span = STEPS_AT_ONCE * self.step;
            self.read(
                source,
                range(self.read_until, last.min((self.read_until / span + 1) * span)),
            )
            .await?;
        }
        if last == end {
            // Steps with no data yet are read again: a spool may be draining, or a clock be behind.
            let unread = self.latest().map_or(0, |latest| latest + self.step);
            self.read_until = unread.max(end - self.holds(USUAL_HOLDS)).clamp(0, end);
        }
        self.end = end;
        self.judge_work();
        Ok(())
    }

    async fn read(&mut self, source: &impl Source, range: Range) -> Result<(), StoreError> {
        let scope = self.scope(range);
        let watched = source.watched(&scope, self.step).await?;
        let costs =
            if watched.is_empty() { Vec::new() } else { source.costs(&scope, self.step).await? };
        let unknown =
            self.functions.unknown(costs.iter().flat_map(|step| &step.stacks).map(|(id, _)| *id));
        self.functions.learn(source, unknown).await?;
        let mut costs: BTreeMap<_, _> =
            costs.into_iter().map(|step| ((step.start, step.profile_type), step.stacks)).collect();

        for rows in watched.chunk_by(|a, b| (a.start, a.profile_type) == (b.start, b.profile_type))
        {
            let (start, profile_type) = (rows[0].start, rows[0].profile_type);
            let versions = self.versions.entry(start).or_default();
            for row in rows.iter().filter(|row| !row.version.is_empty()) {
                if !versions.contains(&row.version) {
                    versions.push(row.version.clone());
                }
            }
            let observed = rows.iter().filter(|row| row.is_observed);
            let sum = |figure: fn(&Watched) -> f64| observed.clone().map(figure).sum::<f64>();
            let Some(first) = observed.clone().next() else { continue };
            let watched = Watched {
                // An import need not say how long it lasted.
                seconds: Some(sum(|row| row.seconds))
                    .filter(|seconds| *seconds > 0.0)
                    .unwrap_or(self.step as f64 / 1e3),
                total: sum(|row| row.total),
                observations: sum(|row| row.observations),
                variance: sum(|row| row.variance),
                ..first.clone()
            };
            self.ahead.push_back(Step {
                watched,
                stacks: costs.remove(&(start, profile_type)).unwrap_or_default(),
            });
        }
        self.read_until = range.to().unix_millis();
        Ok(())
    }

    fn judge_work(&mut self) {
        let Some(work_type) = self.work_type() else { return };
        let (usual, points) = (USUAL_HOLDS * self.hold, self.tracks[&work_type].points.len());
        // A young service is judged more often, since its first steps were of its start.
        let every = (usual / 3).min(points.div_ceil(4)) as i64 * self.step;
        let is_due = self.end - self.renewed.0 >= every || self.renewed.1 != Some(work_type);
        if is_due {
            let oldest = self.end - self.holds(HOLDS_KEPT);
            self.tracks.values_mut().for_each(|track| track.forget_before(oldest));
            self.tracks.retain(|_, track| !track.points.is_empty());
            self.versions = self.versions.split_off(&oldest);
            self.renewed = (self.end, Some(work_type));
            if let Some(track) = self.tracks.get(&work_type) {
                self.functions.adopt_phases(|part| track.is_mostly(part, PHASE_HOLDS * self.hold));
            }
        }
        match self.tracks.get(&work_type) {
            Some(track) if is_due => self.work = Work::by_functions(&self.functions, track, usual),
            Some(track) => self.work.extend(track),
            None => self.work = Work::default(),
        }
        match self.tracks.get(&ProfileType::GpuTime) {
            // Bursts can begin at any time in a service's life.
            Some(track) if is_due || track.points.len() <= self.hold => {
                self.bursts = Work::by_functions(&self.functions, track, usual);
            }
            Some(track) => self.bursts.extend(track),
            None => self.bursts = Work::default(),
        }
        match self.tracks.get(&ProfileType::GpuLaunches) {
            Some(track) if is_due => self.pace = Work::by_kernels(track, usual),
            Some(track) => self.pace.extend(track),
            None => self.pace = Work::default(),
        }
    }
}
