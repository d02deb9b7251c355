//! Runs the real policy, schedule and estimator against modelled jobs, in simulated time.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a model"
)]

use std::ops::Range;

use warpwatch_ebpf::call::{MAX_CALLS, Usage};

use super::Budget;
use super::estimate::{Estimator, Window};
use super::policy::{Policy, WindowCost};
use super::schedule::{FRAME, next_window};

const HIT: f64 = 1500.0;
const STEP: u64 = 250_000;
const START: u64 = 1_800_000_000 * FRAME;
const MINUTE: u64 = 60 * FRAME;

/// A job: its calls a second at each time, and whether it slows down when it is probed.
struct Job<'a> {
    rate: &'a dyn Fn(u64) -> f64,
    is_bound: bool,
    /// How long probes stay after a window has closed.
    linger: f64,
}

#[derive(Default, Clone, Copy)]
struct Minute {
    truth: f64,
    estimate: f64,
    variance: f64,
    cost: f64,
}

struct Rank<'a> {
    job: &'a Job<'a>,
    policy: Policy,
    estimator: Estimator,
    random: fastrand::Rng,
    now: u64,
    covered_until: u64,
    windows: Vec<Window>,
    /// When probes were in place, and what share of that time they took.
    probed: Vec<(Range<u64>, f64)>,
    minute: Minute,
}

impl<'a> Rank<'a> {
    fn new(job: &'a Job<'a>, seed: u64) -> Self {
        let (policy, random) = (Policy::new(Budget::DEFAULT), fastrand::Rng::with_seed(seed));
        let (estimator, windows, probed, minute) = Default::default();
        Self {
            job,
            policy,
            estimator,
            random,
            now: START,
            covered_until: START,
            windows,
            probed,
            minute,
        }
    }

    /// Lets the job run until a time at some cost for each call, and returns its calls.
    fn run(&mut self, until: u64, each: f64, step: u64) -> f64 {
        let (start, mut calls) = (self.now, 0.0);
        while self.now < until {
            let (nanos, rate) = (step.min(until - self.now), (self.job.rate)(self.now) / 1e9);
            calls +=
                nanos as f64 * if self.job.is_bound { rate / (1.0 + rate * each) } else { rate };
            self.now += nanos;
        }
        self.minute.truth += calls;
        self.minute.cost += calls * each;
        self.probed
            .extend((each > 0.0).then(|| (start..until, calls * each / (until - start) as f64)));
        calls
    }

    fn review(&mut self, since: u64, cost: f64) {
        let mut costs = [0.0; MAX_CALLS];
        costs[0] = cost;
        self.policy.review((self.now - since) as f64, &costs, false);
    }

    fn advance(&mut self, end: u64) {
        let since = self.now;
        if self.policy.hot == 0 {
            let mut calls = 0.0;
            while calls < Usage::HITS_PER_NOTICE as f64 && self.now < end {
                calls += self.run(end.min(self.now + 8 * STEP), HIT, 8 * STEP);
            }
            self.minute.estimate += calls;
            self.covered_until = self.now;
            return self.review(since, calls * HIT);
        }
        if !self.policy.can_afford_window() {
            self.run(end.min(since + FRAME / 4), 0.0, 8 * STEP);
            return self.review(since, 0.0);
        }
        let (length, level) = self.policy.window();
        let planned = next_window(1, self.covered_until.max(self.now), length, level);
        self.run(planned.start.min(end), 0.0, 8 * STEP);
        if planned.start >= end {
            return self.review(since, 0.0);
        }
        let mut each = [HIT; 2];
        each[self.random.usize(..2)] += self.policy.delay(HIT);
        // A real thread's pace varies by a few percent from one millisecond to the next.
        let hits = [0, 1].map(|half| {
            self.run(self.now + length / 2, each[half], STEP) * (0.97 + 0.06 * self.random.f64())
        });
        let after = self.run(self.now + self.job.linger as u64 + 1, HIT, STEP) * HIT;
        let (frame_end, taken) =
            ((planned.start / FRAME + 1) * FRAME, [hits[0] * each[0], hits[1] * each[1]]);
        let mut window = Window {
            lengths: [(length / 2) as f64; 2],
            hits,
            taken,
            classes: 1,
            ..Window::default()
        };
        (window.amounts[0], window.stands_for) =
            (hits[0] + hits[1], (frame_end - self.covered_until) as f64);
        self.covered_until = frame_end;
        self.minute.estimate += window.amounts[0];
        self.windows.push(window);
        let cost = WindowCost {
            length: length as f64,
            hits: window.amounts[0] * HIT,
            inside: taken[0] + taken[1],
            outside: after,
        };
        self.policy.window_closed(cost, 1);
        self.review(since, 0.0);
        if self.policy.hot == 0 {
            let stands_for = self.now as f64 - frame_end as f64;
            self.windows.push(Window { stands_for, is_correction: true, ..window });
        }
    }

    fn minutes(&mut self, count: u64) -> Vec<Minute> {
        let mut minutes = Vec::new();
        for end in (1..=6 * count).map(|batch| START + batch * MINUTE / 6) {
            while self.now < end {
                self.advance(end);
            }
            let scaled = self.estimator.scale(&std::mem::take(&mut self.windows))[0];
            self.minute.estimate += scaled.unseen;
            self.minute.variance += scaled.variance;
            minutes.extend(
                (end - START).is_multiple_of(MINUTE).then(|| std::mem::take(&mut self.minute)),
            );
        }
        minutes
    }
}

#[test]
fn a_steady_or_launch_bound_job_is_within_budget_and_5_percent_at_any_rate() {
    for (rate, is_bound) in [1e3, 3e3, 1e4, 1e5, 3e5]
        .into_iter()
        .flat_map(|rate| [(rate, false), (rate, true)])
        .chain([(3e6, true)])
    {
        let job = Job { rate: &|_| rate, is_bound, linger: 0.0 };
        for minute in Rank::new(&job, 11).minutes(3) {
            let error = minute.estimate / minute.truth - 1.0;
            assert!(
                error.abs() < if rate < 2e3 { 1e-9 } else { 0.05 },
                "{rate} {is_bound}: {error}"
            );
            assert!(minute.cost / (MINUTE as f64) < 0.0045, "{rate} {is_bound}: {}", minute.cost);
        }
    }
}

#[test]
fn probes_that_are_slow_to_remove_get_rarer_windows() {
    let job = Job { rate: &|_| 3e5, is_bound: true, linger: 70e6 };
    let minutes = Rank::new(&job, 12).minutes(30);
    let sum = |part: fn(&Minute) -> f64| minutes.iter().map(part).sum::<f64>();
    assert!(sum(|minute| minute.cost) / ((30 * MINUTE) as f64) < 0.004);
    assert!((sum(|minute| minute.estimate) / sum(|minute| minute.truth) - 1.0).abs() < 0.05);
}

#[test]
fn a_bursty_job_is_unbiased_and_its_interval_holds_the_truth_in_90_percent_of_minutes() {
    // A training step whose length is no divisor of a second, and requests that come at random.
    let steps = |now: u64| if now % 310_000_000 < 90_000_000 { 2e5 } else { 0.0 };
    let requests = |now: u64| {
        if fastrand::Rng::with_seed(now / 120_000_000).u8(..) < 50 { 1e5 } else { 500.0 }
    };
    for rate in [&steps as &dyn Fn(u64) -> f64, &requests] {
        let minutes = Rank::new(&Job { rate, is_bound: true, linger: 0.0 }, 13).minutes(400);
        let held = minutes
            .iter()
            .filter(|minute| {
                (minute.estimate - minute.truth).abs() <= 1.96 * minute.variance.sqrt()
            })
            .count();
        let sum = |part: fn(&Minute) -> f64| minutes.iter().map(part).sum::<f64>();
        let (bias, cost) = (
            sum(|minute| minute.estimate) / sum(|minute| minute.truth) - 1.0,
            sum(|minute| minute.cost) / (400 * MINUTE) as f64,
        );
        println!(
            "bias {:+.2}%, interval held in {held} of 400 minutes, cost {:.2}%",
            100.0 * bias,
            100.0 * cost
        );
        assert!(bias.abs() < 0.03 && held >= 360 && cost < 0.004);
    }
}

#[test]
fn five_hundred_and_twelve_ranks_in_lockstep_lose_at_most_six_tenths_of_a_percent() {
    let mut random = fastrand::Rng::with_seed(14);
    // The share that the slowest rank loses, in each 50 µs of two minutes.
    let mut lost = vec![0.0_f32; (2 * MINUTE / 50_000) as usize];
    for seed in 0..512 {
        // Rates differ by a tenth either way, and clocks by a millisecond, as under NTP.
        let (rate, skew) = (2e5 * (0.9 + 0.2 * random.f64()), random.u64(..2_000_000));
        let job = Job { rate: &|_| rate, is_bound: true, linger: 0.0 };
        let mut rank = Rank::new(&job, seed);
        rank.minutes(2);
        for (span, share) in rank.probed {
            let [from, to] = [span.start, span.end]
                .map(|time| (((time + skew - START) / 50_000) as usize).min(lost.len()));
            lost[from..to].iter_mut().for_each(|lost| *lost = lost.max(share as f32));
        }
    }
    let share = lost.iter().map(|lost| f64::from(*lost)).sum::<f64>() / lost.len() as f64;
    println!("the job loses {:.3}%", 100.0 * share);
    assert!((0.002..=0.006).contains(&share));
}

#[test]
fn a_job_that_calms_down_is_counted_exactly_again() {
    let job = Job {
        rate: &|now| if now < START + MINUTE / 2 { 1e5 } else { 300.0 },
        is_bound: true,
        linger: 0.0,
    };
    let last = Rank::new(&job, 15).minutes(2)[1];
    assert!((last.estimate - last.truth).abs() < 1e-6 && last.variance == 0.0);
}
