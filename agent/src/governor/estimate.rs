//! Scales what windows counted to the time that they stand for. It is a pure function of them.
//!
//! A thread that is bound by its launches runs slower while it is probed, so its window must be
//! counted as shorter by the time that the probes took. One that is paced by something else does
//! not, and must not be. The two look alike, so each window is an experiment: one half of it adds a
//! delay to every call, and the drop in calls shows how much the job gives way.

use std::collections::VecDeque;

use warpwatch_ebpf::call::class;

/// How many windows the response is judged over.
const POOLED: usize = 60;
/// With no evidence, a job is taken to give way fully, as it does in a burst of launches.
const PRIOR: (f64, f64) = (1.0, 0.25);
/// The relative error of the calibrated cost of a hit.
const COST_ERROR: f64 = 0.1;
/// The errors above are the same from one batch to the next, so they do not average out as
/// variances that are summed do. They are widened to hold for a minute's sum.
const BATCHES: f64 = 6.0;

/// One window. Times are in nanoseconds, and pairs are for its halves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// The time that it stands for.
    pub stands_for: f64,
    pub lengths: [f64; 2],
    pub hits: [f64; 2],
    /// Time that probes took from the job.
    pub taken: [f64; 2],
    pub amounts: [f64; class::COUNT],
    /// The classes that it probed, as a bit for each.
    pub classes: u8,
    /// It was counted before, and only stands for more or less time now.
    pub is_correction: bool,
}

/// What one interval's windows say of one class.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scaled {
    /// The estimate of what happened outside them.
    pub unseen: f64,
    pub variance: f64,
    /// How long some of its calls were not being counted.
    pub blind_nanos: f64,
}

#[derive(Default)]
pub struct Estimator {
    /// For each window: the drop in calls, and the drop if the job had given way fully.
    responses: VecDeque<(f64, f64)>,
}

#[allow(clippy::cast_precision_loss, reason = "these are counts of windows")]
impl Estimator {
    /// How much of the probes' time the job loses, from 0 to 1, and the variance of that.
    fn response(&self) -> (f64, f64) {
        let usable = self.responses.iter().filter(|(_, full)| *full > 0.0);
        let mut ratios: Vec<_> = usable.map(|(drop, full)| drop / full).collect();
        if ratios.len() < 4 {
            return PRIOR;
        }
        // By quartiles, since a window in which the thread was preempted is far off.
        ratios.sort_by(f64::total_cmp);
        let quartile = |which: usize| ratios[(ratios.len() - 1) * which / 4];
        let spread = (quartile(3) - quartile(1)).max(0.05) / 1.35;
        let variance = 1.57 * spread * spread / ratios.len() as f64;
        let combined = 1.0 / (1.0 / variance + 1.0 / PRIOR.1);
        // Noise must not pull the usual case down, so a response within it is taken as full.
        let is_full = quartile(2) > 1.0 - 3.0 * variance.sqrt();
        (if is_full { 1.0 } else { quartile(2).max(0.0) }, combined)
    }

    /// Ends an interval.
    pub fn scale(&mut self, windows: &[Window]) -> [Scaled; class::COUNT] {
        for Window { lengths, hits, taken, .. } in
            windows.iter().filter(|window| !window.is_correction)
        {
            let (drop, full) = (
                hits[0] * lengths[1] - hits[1] * lengths[0],
                hits[0] * taken[1] - hits[1] * taken[0],
            );
            // Either half may be the delayed one.
            self.responses.push_back((drop * full.signum(), full.abs()));
        }
        self.responses.drain(..self.responses.len().saturating_sub(POOLED));
        let response = self.response();
        std::array::from_fn(|class| scale_class(windows, class, response))
    }
}

#[allow(clippy::cast_precision_loss, reason = "these are counts of windows")]
fn scale_class(
    windows: &[Window],
    class: usize,
    (response, response_variance): (f64, f64),
) -> Scaled {
    let (mut scaled, mut rates, mut span, mut sensitivity) =
        (Scaled::default(), Vec::new(), 0.0, 0.0);
    for window in windows.iter().filter(|window| window.classes >> class & 1 == 1) {
        let length = window.lengths[0] + window.lengths[1];
        let taken = (window.taken[0] + window.taken[1]).min(0.97 * length);
        let free = length - response * taken;
        let (rate, unseen_time) = (
            window.amounts[class] / free,
            window.stands_for - if window.is_correction { 0.0 } else { length },
        );
        scaled.unseen += rate * unseen_time;
        scaled.blind_nanos += unseen_time;
        sensitivity += rate * unseen_time * taken / free;
        if !window.is_correction {
            rates.push(rate);
            span += unseen_time;
        }
    }
    let count = rates.len() as f64;
    let mean = rates.iter().sum::<f64>() / count;
    let sampling = match rates.len() {
        0 => 0.0,
        1 => mean * mean,
        _ => rates.iter().map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count - 1.0) / count,
    };
    let of_correction = response_variance + (COST_ERROR * response).powi(2);
    scaled.variance = sampling * span * span + BATCHES * of_correction * sensitivity * sensitivity;
    scaled
}
