//! One type's series as cost for the same work, and the test that suits them.

use warpwatch_profile::{ProfileType, Unit};

use super::changepoint::Test;
use super::functions::Part;
use super::history::History;
use super::nuisance::Risen;
use super::robust::{median, thinned};
use super::track::{Point, Track};

/// The chance of a false rise that is allowed for one service in one day.
const DAILY_RISK: f64 = 0.02;
/// About how many independent tests one series gets in a day, at all lags.
const DAILY_TESTS: f64 = 200.0;
pub const SECOND: f64 = 1e9;

/// The smallest change that is reported, as a share of [`View::scale`].
pub fn least_share(profile_type: ProfileType) -> f64 {
    match profile_type {
        ProfileType::Cpu => 0.0025,
        ProfileType::GpuTime => 0.01,
        ProfileType::OffCpu | ProfileType::GpuWait => 0.02,
        _ => 0.1,
    }
}

/// What a type's changes are measured against, given totals for one second of one series. A wait that
/// doubles matters only if it is long beside the job's own time.
pub fn scale(profile_type: ProfileType, total: f64) -> f64 {
    match profile_type {
        ProfileType::OffCpu | ProfileType::GpuWait => total.max(SECOND),
        _ => total,
    }
}

/// What a series has done since some time.
#[derive(Clone, Copy)]
pub struct Seen {
    /// Its rise, in standard errors, and as a share of the type's scale.
    pub errors: f64,
    pub share: f64,
    /// Traffic accounts for it, or it has gone again.
    pub is_excused: bool,
}

pub struct View<'a> {
    pub profile_type: ProfileType,
    pub track: &'a Track,
    /// The track's points in which work was done, and how much.
    pub points: Vec<(usize, f64)>,
    pub test: Test,
}

impl<'a> View<'a> {
    /// `None` if there are too few to test.
    pub fn new(history: &'a History, profile_type: ProfileType) -> Option<Self> {
        let track = history.tracks.get(&profile_type)?;
        let (points, work) = (track.points.iter().enumerate(), history.work_for(profile_type));
        let points: Vec<_> =
            points.filter_map(|(at, point)| Some((at, work.at(point.start)?))).collect();
        let hold = history.hold;
        (points.len() >= 3 * hold).then_some(())?;
        let usual = |figure: &dyn Fn(&Point, f64) -> f64| {
            let recent = thinned(points.len().saturating_sub(10 * hold)..points.len(), 15);
            median(recent.map(|at| figure(&track.points[points[at].0], points[at].1)))
        };
        let test = Test {
            hold,
            least: least_share(profile_type)
                * usual(&|point, work| scale(profile_type, point.total) / work),
            quantum: usual(&|point, work| point.quantum / work),
            // For sampled time the quantum says it all.
            coverage_error: if profile_type.unit() == Unit::Nanoseconds {
                0.0
            } else {
                usual(&|point, _| point.error)
            },
            risk: risk(history.tracks.values().map(|track| track.series.len()).sum()),
        };
        Some(Self { profile_type, track, points, test })
    }

    /// The start of each point.
    pub fn times(&self) -> Vec<i64> {
        self.points.iter().map(|(at, _)| self.track.points[*at].start).collect()
    }

    pub fn work(&self) -> Vec<f64> {
        self.points.iter().map(|(_, work)| *work).collect()
    }

    /// The first point at or after a time.
    pub fn index(&self, time: i64) -> usize {
        self.points.partition_point(|(at, _)| self.track.points[*at].start < time)
    }

    pub fn since(&self, part: Part, time: i64) -> Option<Seen> {
        let (test, values) = (self.test, self.series(part)?);
        let rise = test
            .measure(&values, Some(self.index(time)).filter(|at| (3..values.len()).contains(at))?);
        let risen = Risen { test, rise, values: &values, times: &self.times(), regressed: &[] };
        Some(Seen {
            errors: rise.size() / rise.error,
            share: rise.size() / test.least * least_share(self.profile_type),
            is_excused: risen.follows(&self.work()) || test.has_gone(&values, &rise),
        })
    }

    pub fn value(&self, series: &[f32], at: usize) -> f64 {
        f64::from(series[self.points[at].0]) / self.points[at].1
    }

    pub fn series(&self, part: Part) -> Option<Vec<f64>> {
        let series = self.track.series.get(&part)?;
        Some((0..self.points.len()).map(|at| self.value(series, at)).collect())
    }
}

/// The risk that one test may take, by Bonferroni's correction.
pub fn risk(series: usize) -> f64 {
    DAILY_RISK / DAILY_TESTS / series.max(1) as f64
}
