//! How much work a service did in each step, judged by what most of its functions cost.
//!
//! A share of the total would rise for every function when one gets faster. What the typical
//! function costs moves only with traffic, so cost divided by it is cost for the same work.

use rustc_hash::FxHashMap;

use super::functions::Part;
use super::robust::{median, thinned, typical_ratio};
use super::track::Track;

const MOST_LEAVES: usize = 64;
/// With fewer functions to go by, work is their sum.
const FEWEST_LEAVES: usize = 3;
/// A function with fewer samples in a step is too noisy to go by.
const FEWEST_SAMPLES: f64 = 25.0;

#[derive(Clone, Default)]
pub struct Work {
    /// The functions that it goes by, and their usual shares.
    leaves: Vec<(Part, f64)>,
    /// By the start of each step. It is on the scale of the track's total.
    by_step: FxHashMap<i64, f64>,
    known_points: usize,
}

impl Work {
    /// Goes by the last `recent` points for what is usual. Exact counts need no samples behind them.
    pub fn new(track: &Track, recent: usize, is_exact: bool) -> Self {
        let recent = track.points.len().saturating_sub(recent)..track.points.len();
        let least =
            track.usual(recent.clone(), |point| point.quantum / point.total) * FEWEST_SAMPLES;
        let usual = |series: &[f32]| {
            median(
                thinned(recent.clone(), 31)
                    .map(|at| f64::from(series[at]) / track.points[at].total),
            )
        };
        let leaves =
            track.series.iter().filter(|(part, _)| part.is_own_time() && !track.has_role[part]);
        let mut leaves: Vec<_> = (leaves.map(|(part, series)| (*part, usual(series))))
            .filter(|(_, share)| *share > if is_exact { 0.0 } else { least })
            .collect();
        leaves.sort_by(|a, b| b.1.total_cmp(&a.1));
        leaves.truncate(MOST_LEAVES);
        let mut work = Self { leaves, ..Self::default() };
        work.extend(track);
        work
    }

    /// Takes in the points that the track has gained.
    pub fn extend(&mut self, track: &Track) {
        let leaves: Vec<_> = self
            .leaves
            .iter()
            .filter_map(|(part, share)| Some((track.series.get(part)?, share)))
            .collect();
        for (at, point) in track.points.iter().enumerate().skip(self.known_points) {
            let ratios = leaves.iter().map(|(series, share)| f64::from(series[at]) / **share);
            let ratios: Vec<_> = ratios.filter(|ratio| *ratio > 0.0).collect();
            let has_enough = ratios.len() >= FEWEST_LEAVES.max(leaves.len() / 4);
            self.by_step
                .insert(point.start, if has_enough { typical_ratio(&ratios) } else { point.plain });
        }
        self.known_points = track.points.len();
    }

    /// The work of the step that starts at a time, unless none is known to have been done.
    pub fn at(&self, start: i64) -> Option<f64> {
        self.by_step.get(&start).copied().filter(|work| *work > 0.0)
    }
}
