//! Carries out the [`SwitchPolicy`]: times waits all the time, or only in its windows.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "times and counts are small"
)]

use std::sync::atomic::Ordering;

use warpwatch_ebpf::sampling::WaitWindow;
use warpwatch_ebpf::state::Spent;

use super::{Profiler, READ_EVERY, Watcher};
use crate::clock::{self, SECOND};
use crate::governor::{Budget, FRAME, SwitchPolicy, next_window};

/// A window opens this long after it is written, when the agent has left its CPU to the job again.
const LEAD: u64 = 200_000;
/// What a sample costs besides the time in its probe: an interrupt, and the caches that it fills.
const SAMPLE_NANOS: f64 = 5000.0;
/// The time over which costs are averaged for CUDA's governors.
const MEMORY: f64 = 5e9;

#[derive(Clone, Copy)]
enum Phase {
    Always,
    /// The probes come back at a wall-clock time: for a window of some length, or to stay.
    Away {
        until: u64,
        length: Option<u64>,
    },
    /// They have been in place since a time, for a window.
    Open {
        since: u64,
    },
}

pub struct Switches {
    policy: SwitchPolicy,
    phase: Phase,
    /// The latest, even once it has closed.
    pub window: WaitWindow,
    /// The wall-clock time up to which waits have been timed, or a window stands for them.
    covered_until: u64,
    /// Each CPU's totals at the last review, and when that was.
    spent: Vec<Spent>,
    reviewed: u64,
    /// The share of a CPU that these probes and samples take.
    share: f64,
}

impl Switches {
    pub fn new(budget: Budget) -> Self {
        Self {
            policy: SwitchPolicy::new(budget),
            phase: Phase::Always,
            window: WaitWindow::since(0),
            covered_until: 0,
            spent: Vec::new(),
            reviewed: clock::now(),
            share: 0.0,
        }
    }

    pub fn are_probed(&self) -> bool {
        !matches!(self.phase, Phase::Away { .. })
    }

    /// When a window next opens or closes.
    pub fn due(&self, now: u64) -> u64 {
        match self.phase {
            Phase::Always => u64::MAX,
            Phase::Away { until, .. } => now + until.saturating_sub(clock::unix_now()),
            Phase::Open { .. } => self.window.end,
        }
    }
}

impl Profiler {
    pub(super) fn govern_switches(&mut self) {
        let (now, switches) = (clock::now(), &self.watcher.switches);
        match switches.phase {
            Phase::Always if now - switches.reviewed >= READ_EVERY / 2 => {
                self.watcher.review_switches(now - switches.reviewed);
                let policy = &self.watcher.switches.policy;
                if policy.is_overdrawn() && policy.window().is_some() {
                    if self.watcher.switches.covered_until == 0 {
                        tracing::info!(
                            "this node switches threads so often that waits are timed in windows"
                        );
                    }
                    self.watcher.switches.covered_until = clock::unix_now();
                    self.stop_timing_waits();
                    self.watcher.plan_window();
                }
            }
            // A clock that was set back must not stop the windows.
            Phase::Away { until, .. } if until > clock::unix_now() + 3 * FRAME => {
                self.watcher.switches.covered_until = clock::unix_now();
                self.watcher.plan_window();
            }
            Phase::Away { until, length } if clock::unix_now() >= until => {
                self.watcher.start_timing_waits(length);
            }
            Phase::Open { since } if now >= switches.window.end => {
                self.stop_timing_waits();
                self.watcher.review_switches(clock::now() - since);
                self.watcher.plan_window();
            }
            _ => {}
        }
    }

    fn stop_timing_waits(&mut self) {
        self.watcher.credit_ongoing_waits();
        self.watcher.probes.ignore_switches();
        self.drain();
        let window = self.watcher.switches.window;
        for process in self.watcher.processes.values_mut().filter(|_| window.is_sample()) {
            process.waits.window_closed(&window);
        }
    }
}

impl Watcher {
    /// Tells the policy and CUDA's governors what has been spent since the last review.
    fn review_switches(&mut self, in_place: u64) {
        let (now, switches) = (clock::now(), &mut self.switches);
        let elapsed = now - std::mem::replace(&mut switches.reviewed, now);
        let before = std::mem::replace(&mut switches.spent, self.probes.maps.spent());
        let (mut of_switches, mut of_all, entry) = (0.0, 0.0, self.probes.switch_entry_nanos());
        for (now, before) in switches.spent.iter().zip(before) {
            let switching = (now.switch_nanos - before.switch_nanos) as f64
                + (now.switch_hits - before.switch_hits) as f64 * entry;
            let sampling = (now.sample_nanos - before.sample_nanos) as f64
                + (now.samples - before.samples) as f64 * SAMPLE_NANOS;
            (of_switches, of_all) =
                (switching.max(of_switches), (switching + sampling).max(of_all));
            self.totals.probe_nanos += (switching + sampling) as u64;
        }
        switches.policy.review(elapsed, in_place, of_switches);
        let kept = (-(elapsed as f64) / MEMORY).exp();
        switches.share = kept * switches.share + (1.0 - kept) * of_all / elapsed.max(1) as f64;
        let each_second = (switches.share * SECOND as f64) as u64;
        self.governance.other_costs.store(each_second, Ordering::Relaxed);
    }

    fn plan_window(&mut self) {
        let (length, covered_until) = (self.switches.policy.window(), self.switches.covered_until);
        // Not CUDA's seed, or its windows would measure a job that these probes are slowing.
        let seed = !self.governance.seed.load(Ordering::Relaxed);
        let from = covered_until.max(clock::unix_now());
        let until = length.map_or(from, |length| next_window(seed, from, length, 0).start);
        self.switches.phase = Phase::Away { until, length };
    }

    fn start_timing_waits(&mut self, length: Option<u64>) {
        let since = clock::now();
        let frame_end = (clock::unix_now() / FRAME + 1) * FRAME;
        self.probes.maps.set_wait_window(WaitWindow::OPENING);
        if let Err(error) = self.probes.follow_switches() {
            tracing::warn!("waits are not timed for a second: {error}");
            self.probes.ignore_switches();
            self.switches.covered_until = frame_end;
            self.processes.values_mut().for_each(|process| process.waits.blind_nanos += FRAME);
            return self.plan_window();
        }
        // This starts the clocks of the threads that are blocked.
        self.list_threads();
        let switches = &mut self.switches;
        // An agent that was held up for long cannot tell from one window what it missed.
        let uncovered = frame_end.saturating_sub(switches.covered_until).min(3 * FRAME);
        (switches.window, switches.phase) = match length {
            None => (WaitWindow::since(clock::now()), Phase::Always),
            Some(length) => (
                WaitWindow::standing_for(clock::now() + LEAD, length, uncovered.max(length)),
                Phase::Open { since },
            ),
        };
        switches.covered_until = frame_end;
        self.probes.maps.set_wait_window(switches.window);
    }
}
