//! Runs the detector over quiet services, and over copies of them in which a regression is planted.

use std::ops::Range;

use warpwatch_alerts::detect::Detector;
use warpwatch_alerts::{Known, Regression, Tuning};
use warpwatch_profile::{Frame, Selector};

use crate::program::{Function, Program, function};
use crate::service::{DAY, Service};
use crate::source::{minute, time};

/// Each as a share of the service's cost.
pub const SHIFTS: [f64; 3] = [0.05, 0.02, 0.005];
/// The shares that a function held before. The first is a new function.
pub const BANDS: [Range<f64>; 4] = [0.0..0.0, 0.001..0.02, 0.02..0.08, 0.08..0.2];
const PATIENCE: usize = 6 * 60;
/// Two functions that share this much of their samples cannot be told apart by any profiler.
const SAME_SAMPLES: f64 = 0.9;

#[derive(Clone)]
struct Watch {
    service: Service,
    detector: Detector,
    known: Vec<Known>,
}

impl Watch {
    /// Runs a minute, and gives the regressions that were found at its end.
    async fn step(&mut self) -> Vec<Regression> {
        self.service.run_minute();
        let now = time(self.service.now);
        let review = self
            .detector
            .review(&self.service, [now; 2], &self.known)
            .await
            .expect("a simulator does not fail");
        let began = review.began.clone();
        review.apply(&mut self.known, now);
        began
    }
}

pub struct Trial {
    pub shift: f64,
    pub band: usize,
    pub planted: Function,
    /// Whether the service worked throughout the first 15 minutes.
    pub was_working: bool,
    /// Whether a tenth or more of the function has a daily cycle of its own.
    pub is_cyclic: bool,
    pub found: Option<Found>,
}

pub struct Found {
    pub minutes: usize,
    pub first_cause: String,
    /// The first cause is the planted function, or has the same samples.
    pub is_exact: bool,
    pub is_right: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub false_alerts: Vec<String>,
    pub trials: Vec<Trial>,
}

async fn plant(mut watch: Watch, shift: f64, band: usize, salt: u64) -> Trial {
    let service = &mut watch.service;
    service.random.seed(service.random.get_seed() ^ salt);
    let (program, random) = (&mut service.program, &mut service.random);
    let planted = if BANDS[band].is_empty() {
        let caller = program.pick(random, 0.01..1.1, true);
        program.add_callee(random, &caller, shift)
    } else {
        let is_python = random.bool();
        let picked = program.pick(random, BANDS[band].clone(), is_python);
        let through = program.through(&picked);
        program.scale(&through, 1.0 + shift / program.share(|at| through[at]));
        picked
    };
    (service.version, service.is_frozen) = (service.version + 1, true);
    let (truth, mut was_working) = (service.program.through(&planted), true);
    let cyclic = service.program.share(|at| truth[at] && service.cyclic.get(at) == Some(&true));
    let is_cyclic = cyclic >= service.program.share(|at| truth[at]) / 10.0;
    for minutes in 1..=PATIENCE {
        let began = watch.step().await;
        was_working &=
            minutes > 15 || watch.service.minutes.back().is_some_and(|minute| minute.is_working);
        let program = &watch.service.program;
        let overlap = |frame: &str| {
            let named = program.through(&function(&Frame::parse(frame)));
            program.share(|at| named[at] && truth[at]) / program.share(|at| named[at] || truth[at])
        };
        // An alert that names nothing on the planted stacks has found something else.
        if let Some(found) =
            began.iter().find(|one| one.causes.iter().any(|cause| overlap(&cause.frame) > 0.0))
        {
            let first_cause = found.causes[0].frame.clone();
            let is_exact = function(&Frame::parse(&first_cause)) == planted;
            let found = Some(Found {
                minutes,
                is_exact,
                is_right: overlap(&first_cause) >= SAME_SAMPLES,
                first_cause,
            });
            return Trial { shift, band, planted, was_working, is_cyclic, found };
        }
    }
    Trial { shift, band, planted, was_working, is_cyclic, found: None }
}

/// Follows a service from its first minute. At some moments after its first day, a copy of it
/// gets each shift in each band.
pub async fn run(
    program: &Program,
    seed: u64,
    (days, moments): (usize, usize),
    noise: f64,
) -> Outcome {
    let detector = Detector::new("simulated", &Selector::default(), &Tuning::default());
    let mut watch =
        Watch { service: Service::new(program, seed, noise), detector, known: Vec::new() };
    let mut random = fastrand::Rng::with_seed(!seed);
    let moments: Vec<_> = (0..moments).map(|_| random.usize(DAY..days * DAY)).collect();
    let mut outcome = Outcome::default();
    for now in 0..days * DAY {
        for _ in moments.iter().filter(|moment| **moment == now) {
            for (shift, band) in
                SHIFTS.into_iter().flat_map(|shift| (0..BANDS.len()).map(move |band| (shift, band)))
            {
                outcome.trials.push(plant(watch.clone(), shift, band, random.u64(..)).await);
            }
        }
        for alert in watch.step().await {
            let start = minute(alert.started_at);
            let nuisances = watch.service.recent_nuisances(start);
            outcome.false_alerts.push(format!(
                "seed {seed}, minutes {start} to {now}: {} {} {nuisances}",
                alert.summary, alert.evidence[0]
            ));
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn two_days_of_nuisances_are_quiet_and_large_shifts_are_found_and_named() {
        let Outcome { false_alerts, trials } = run(&Program::new(false), 7, (2, 1), 1.0).await;
        assert_eq!(false_alerts, [""; 0]);
        for trial in trials.iter().filter(|trial| trial.shift >= 0.02) {
            assert!(
                trial.found.as_ref().is_some_and(|found| found.is_right),
                "{:?}",
                trial.planted
            );
        }
    }
}
