//! How much work a service did in each step, judged by what most of its functions cost.
//!
//! A share of the total would rise for every function when one gets faster. What the typical
//! function costs moves only with traffic, so cost divided by it is cost for the same work.

use rustc_hash::FxHashMap;

use super::functions::Functions;
use super::robust::{median, thinned};
use super::track::Track;
use super::voters::{self, Voter};

const MOST_KERNELS: usize = 64;
/// A function with fewer samples in a step is too noisy to go by.
const FEWEST_SAMPLES: f64 = 25.0;

#[derive(Clone, Default)]
pub struct Work {
    /// Their costs are their usual shares.
    voters: Vec<Voter>,
    /// By the start of each step. It is on the scale of the track's total.
    by_step: FxHashMap<i64, f64>,
    known_points: usize,
}

impl Work {
    /// By the functions of a sampled type. The last `recent` points say what is usual.
    pub fn by_functions(functions: &Functions, track: &Track, recent: usize) -> Self {
        let points = track.points.len().saturating_sub(recent)..track.points.len();
        let least = FEWEST_SAMPLES * track.usual(points, |point| point.quantum / point.total);
        let least = track.lately.iter().sum::<f64>() * least.max(voters::LEAST_SHARE);
        Self::new(track, usual(track, recent, voters::choose(functions, &track.lately, least)))
    }

    /// By the counts of the commonest kernels.
    pub fn by_kernels(track: &Track, recent: usize) -> Self {
        let kernels = track.series.keys().filter(|part| part.is_own_time());
        let mut voters = usual(
            track,
            recent,
            kernels.map(|part| Voter { part: *part, cost: 0.0, votes: 1.0 }).collect(),
        );
        voters.sort_by(|a, b| b.cost.total_cmp(&a.cost));
        voters.truncate(MOST_KERNELS);
        Self::new(track, voters)
    }

    fn new(track: &Track, voters: Vec<Voter>) -> Self {
        let mut work = Self { voters, ..Self::default() };
        work.extend(track);
        work
    }

    /// Takes in the points that the track has gained.
    pub fn extend(&mut self, track: &Track) {
        let voters: Vec<_> = self
            .voters
            .iter()
            .filter_map(|voter| Some((track.series.get(&voter.part)?, voter)))
            .collect();
        for (at, point) in track.points.iter().enumerate().skip(self.known_points) {
            let ballots = voters.iter().map(|(series, voter)| voter.ballot(series[at].into()));
            let work = if voters.len() < voters::FEWEST {
                Some(point.plain)
            } else {
                voters::outcome(ballots)
            };
            self.by_step.extend(work.map(|work| (point.start, work)));
        }
        self.known_points = track.points.len();
    }

    /// The work of the step that starts at a time, unless the job was doing something else.
    pub fn at(&self, start: i64) -> Option<f64> {
        self.by_step.get(&start).copied().filter(|work| *work > 0.0)
    }
}

/// Gives voters their usual shares of the last points, and drops those that usually have none.
fn usual(track: &Track, recent: usize, mut voters: Vec<Voter>) -> Vec<Voter> {
    let points = thinned(track.points.len().saturating_sub(recent)..track.points.len(), 61);
    voters.retain_mut(|voter| {
        let Some(series) = track.series.get(&voter.part) else { return false };
        voter.cost =
            median(points.clone().map(|at| f64::from(series[at]) / track.points[at].total));
        voter.cost > 0.0
    });
    voters
}
