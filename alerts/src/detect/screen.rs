//! Looks through every series for rises that no nuisance accounts for.

use rustc_hash::{FxHashMap, FxHashSet};
use warpwatch_profile::ProfileType;

use super::changepoint::{Rise, Test};
use super::functions::Part;
use super::history::History;
use super::nuisance::Risen;
use super::robust::{median, spread, thinned};
use super::view::{View, risk};

/// The smallest slowdown of a job's step that is reported.
const LEAST_SLOWDOWN: f64 = 0.02;
/// A job whose pace varies by more than this does not repeat a step: it serves traffic.
const STEADY_WITHIN: f64 = 0.06;
/// A rise that looks smaller than this many errors is not tested in full.
const WORTH_TESTING: f64 = 3.5;

/// A series that rose. Times are in Unix milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    /// `None` for the time that the job's step takes.
    pub series: Option<(ProfileType, Part)>,
    pub baseline: i64,
    pub start: i64,
    /// How many points it has lasted.
    pub lag: usize,
    /// Its size in standard errors.
    pub strength: f64,
}

#[derive(Clone, Default)]
pub struct Screen {
    /// Each series' error at each lag, as a multiple of the least rise, and until when that holds.
    errors: FxHashMap<(ProfileType, Part, usize), (f64, i64)>,
    /// Series that were cleared, and until when that holds.
    cleared: FxHashMap<Option<(ProfileType, Part)>, i64>,
    /// The end of the history at the last look, and its last step with data.
    looked: i64,
    latest: Option<i64>,
}

/// The time that a job's step takes, on some scale, with the start of each point.
pub fn step_times(history: &History) -> Option<(Test, Vec<i64>, Vec<f64>)> {
    let track = history.tracks.get(&ProfileType::GpuLaunches)?;
    let points = track
        .points
        .iter()
        .filter_map(|point| Some((point.start, 1.0 / history.pace.at(point.start)?)));
    let (times, values): (Vec<_>, Vec<_>) = points.unzip();
    let coverage_error = track.usual(0..track.points.len(), |point| point.error);
    let least = LEAST_SLOWDOWN * median(thinned(0..values.len(), 63).map(|at| values[at]));
    let test = Test { hold: history.hold, least, quantum: 0.0, coverage_error, risk: risk(10) };
    Some((test, times, values))
}

/// Whether the times of steps say that the job repeats one.
pub fn is_steady(test: &Test, values: &[f64]) -> bool {
    let blocks: Vec<_> =
        values.chunks(test.hold).map(|block| median(block.iter().copied())).collect();
    let usual = median(blocks.iter().copied());
    spread(blocks, usual) <= usual * STEADY_WITHIN.max(test.coverage_error)
}

impl Screen {
    /// Leaves a suspect alone until its rise has lasted half as long again.
    pub fn clear(&mut self, history: &History, suspect: &Suspect) {
        self.cleared.insert(suspect.series, history.end + (suspect.lag / 2) as i64 * history.step);
    }

    /// The strongest first.
    pub fn look(&mut self, history: &History, regressed: &[(i64, i64)]) -> Vec<Suspect> {
        self.errors.retain(|_, (_, until)| *until > history.end);
        self.cleared.retain(|_, until| *until > history.end);
        let looked = std::mem::replace(&mut self.looked, history.end);
        let seen = std::mem::replace(&mut self.latest, history.latest());
        // A long lag is tested only once a twelfth of it is new.
        let is_due = |lag: &usize| {
            let every = (lag / 12).max(1) as i64 * history.step;
            looked / every != history.end / every
        };
        let mut suspects = Vec::new();
        for (profile_type, track) in &history.tracks {
            let is_fresh = track.points.last().is_some_and(|point| Some(point.start) > seen);
            if let Some(view) = View::new(history, *profile_type).filter(|_| is_fresh) {
                // Scheduled bursts could keep missing the steps in which a lag is due.
                let previous = history.point_before(*profile_type, history.end - history.step);
                let is_sparse = *profile_type == ProfileType::GpuTime
                    && previous < Some(history.end - 2 * history.step);
                let lags: Vec<_> =
                    view.test.lags().filter(|lag| is_sparse || is_due(lag)).collect();
                self.look_at_functions(history, &view, &lags, regressed, &mut suspects);
            }
        }
        if let Some((test, times, values)) =
            step_times(history).filter(|_| !self.cleared.contains_key(&None))
        {
            let is_fresh = times.last().is_some_and(|start| Some(*start) > seen);
            let rise = test.lags().filter(|lag| is_fresh && is_due(lag)).find_map(|lag| {
                let rise = test
                    .rise(&values, lag)
                    .filter(|rise| is_steady(&test, &values[..rise.start]))?;
                (!Risen { test, rise, values: &values, times: &times, regressed }.is_nuisance())
                    .then_some(rise)
            });
            suspects.extend(rise.map(|rise| suspect(None, &rise, &times)));
        }
        suspects.sort_by(|a, b| b.strength.total_cmp(&a.strength));
        suspects
    }

    fn look_at_functions(
        &mut self,
        history: &History,
        view: &View<'_>,
        lags: &[usize],
        regressed: &[(i64, i64)],
        suspects: &mut Vec<Suspect>,
    ) {
        let (test, count, mut seen) = (view.test, view.points.len(), FxHashSet::default());
        for (part, series) in &view.track.series {
            let key = (view.profile_type, *part);
            let rough = |points| median(thinned(points, 15).map(|at| view.value(series, at)));
            let last = [1, 2, 3].map(|back| view.value(series, count - back));
            // A chain of functions that only call each other has one series.
            let fingerprint = [1, 2, 3, test.hold, 3 * test.hold]
                .map(|back| view.value(series, count - back).to_bits());
            if last.iter().all(|value| *value < test.least / 2.0)
                || !seen.insert(fingerprint)
                || self.cleared.contains_key(&Some(key))
            {
                continue;
            }
            let mut whole = None;
            for lag in lags.iter().copied().filter(|lag| lag + 2 * test.hold <= count) {
                let start = count - lag;
                let size = rough(start..count) - rough(test.baseline(start, lag)..start);
                let known_error =
                    self.errors.get(&(key.0, key.1, lag)).map(|(error, _)| error * test.least);
                if size < (0.7 * test.least).max(WORTH_TESTING * known_error.unwrap_or(0.0)) {
                    continue;
                }
                let values: &Vec<_> =
                    whole.get_or_insert_with(|| view.series(*part).unwrap_or_default());
                // The error of a quiet stretch, since a change within the lag would swell it.
                if known_error.is_none() && start >= lag + 2 * test.hold {
                    let error = test.measure(&values[..start], start - lag).error;
                    let until = history.end + (count / 3).min(60 * test.hold) as i64 * history.step;
                    self.errors.insert((key.0, key.1, lag), (error / test.least, until));
                    if size < WORTH_TESTING * error {
                        continue;
                    }
                }
                let Some(rise) = test.rise(values, lag) else { continue };
                let (times, work) = (view.times(), view.work());
                let (risen, found) = (
                    Risen { test, rise, values, times: &times, regressed },
                    suspect(Some(key), &rise, &times),
                );
                if risen.is_nuisance() || risen.follows(&work) {
                    self.clear(history, &Suspect { lag: found.lag / 2, ..found });
                } else {
                    suspects.push(found);
                }
                break;
            }
        }
    }
}

fn suspect(series: Option<(ProfileType, Part)>, rise: &Rise, times: &[i64]) -> Suspect {
    Suspect {
        series,
        baseline: times[rise.baseline],
        start: times[rise.start],
        lag: times.len() - rise.start,
        strength: rise.size() / rise.error,
    }
}
