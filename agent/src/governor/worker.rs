//! The thread that places one process's probes and opens its windows.
//!
//! While every probe is simply in place it sleeps, until the probes say that they are being hit.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "times and counts are small"
)]

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytemuck::Zeroable;
use warpwatch_ebpf::call::{Gates, MAX_CALLS, Usage, action};

use super::estimate::Window;
use super::links::{Links, close_now, members};
use super::policy::{Calls, Policy, WindowCost};
use super::schedule::{FRAME, next_window};
use super::{Governance, Placement, Shared};
use crate::clock::{self, SECOND};
use crate::cuda::FUNCTIONS;
use crate::kernel::LinkKind;

/// What writing a breakpoint and taking it out again costs a job: a copied page, and TLB flushes.
const SITE_COST: f64 = 60e3;
/// A window's gate opens this long after it is written, so that its whole length counts.
const GATE_LEAD: u64 = 30_000;

/// A hit that comes this long after the last finds the kernel's caches cold, and costs twice as much.
const COLD_AFTER: f64 = 50e3;

/// What each of some hits in some time costs, as a multiple of the calibration's, which come in a row.
fn coldness(hits: f64, nanos: f64) -> f64 {
    1.0 + (nanos / hits.max(1.0) / COLD_AFTER).min(1.0)
}

pub struct Worker<'scope, 'env> {
    shared: &'env Shared,
    governance: &'env Governance,
    links: Links<'scope, 'env>,
    policy: Policy,
    /// What a hit of each call costs.
    hit_costs: [f64; MAX_CALLS],
    /// How those costs have moved since they were measured, over the last windows.
    drift: f64,
    /// The probes' totals when they were last looked at, and when that was.
    usage: Usage,
    reviewed: u64,
    /// The calls that are in windows now.
    windowed: Calls,
    /// Windows stand for their time up to here, in wall-clock time.
    covered_until: u64,
    last_window: Option<Window>,
    turn: usize,
}

pub fn run(shared: &Shared, governance: &Governance) {
    std::thread::scope(|threads| {
        let mut worker = Worker {
            shared,
            governance,
            links: Links::new(threads, governance.uprobes.clone(), shared.pid, shared.image),
            policy: Policy::new(governance.budget),
            hit_costs: [0.0; MAX_CALLS],
            drift: 1.0,
            usage: Usage::zeroed(),
            reviewed: clock::now(),
            windowed: 0,
            covered_until: 0,
            last_window: None,
            turn: 0,
        };
        while !shared.is_stopped.load(Ordering::Relaxed) {
            worker.review();
            worker.place();
            worker.wait_or_open_window();
        }
    });
}

/// A window that opens late misses the other ranks', and one that closes late costs the job.
fn take_priority() {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: it reads one struct, and changes only this thread. Without the right, nothing changes.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const lowest) };
}

impl Worker<'_, '_> {
    fn read_usage(&mut self) -> Usage {
        let now = self.governance.uprobes.usage(self.shared.image).unwrap_or(self.usage);
        std::mem::replace(&mut self.usage, now)
    }

    /// Tells the policy what has been spent, and returns what hits of calls in windows cost.
    fn review(&mut self) -> f64 {
        let (before, now) = (self.read_usage(), clock::now());
        let hits: [f64; MAX_CALLS] =
            std::array::from_fn(|call| (self.usage.hits[call] - before.hits[call]) as f64);
        let in_windows = |usage: &Usage| usage.window_extra_nanos[0] + usage.window_extra_nanos[1];
        let all_extra = self.usage.extra_nanos - before.extra_nanos;
        let extra = all_extra.saturating_sub(in_windows(&self.usage) - in_windows(&before)) as f64;
        let cold_hits: f64 = members(!self.policy.hot).map(|call| hits[call]).sum();
        let elapsed = (now - std::mem::replace(&mut self.reviewed, now)) as f64;
        let coldness = coldness(cold_hits, elapsed);
        let (mut costs, mut of_hot) = ([0.0; MAX_CALLS], 0.0);
        for call in (0..MAX_CALLS).filter(|call| hits[*call] > 0.0) {
            match self.policy.hot >> call & 1 {
                0 => {
                    costs[call] =
                        hits[call] * (coldness * self.hit_costs[call] + extra / cold_hits);
                }
                _ => of_hot += hits[call] * self.hit_costs[call],
            }
        }
        let spent = (0..MAX_CALLS).map(|call| hits[call] * self.hit_costs[call]).sum::<f64>()
            as u64
            + all_extra;
        self.shared.ledger().spent_nanos += spent;
        let is_capturing =
            self.shared.saw_capture.swap(false, Ordering::Relaxed) || self.usage.captures != 0;
        let others = self.governance.other_costs.load(Ordering::Relaxed);
        self.policy.others_take(others as f64 / SECOND as f64);
        self.policy.review(elapsed, &costs, is_capturing);
        of_hot
    }

    /// Brings the probes that are always in place into line with the policy and the process's libraries.
    fn place(&mut self) {
        let targets = self.shared.ledger().new_targets.take();
        let has_new_targets = targets.is_some();
        if let Some(targets) = targets {
            self.links.targets = targets;
            let costs = &self.governance.costs;
            for (_, site) in self.links.sites(Calls::MAX) {
                let hit = if site.is_emulated { costs.emulated } else { costs.stepped };
                let returns = FUNCTIONS[site.function].call.action >= action::REPORT;
                self.hit_costs[site.function] = hit + if returns { costs.emulated } else { 0.0 };
            }
        }
        let hot = self.policy.hot;
        if hot != 0 {
            self.shared.ledger().whole_since = None;
        }
        let outcome = self.links.place_all_but(hot, |nanos| self.policy.removal_took(nanos as f64));
        let counts = |call: &usize| FUNCTIONS[*call].call.action < action::FOLLOW_EVENT;
        let windowed = members(hot).filter(counts).fold(0, |calls, call| calls | 1 << call);
        let now = clock::unix_now();
        let mut ledger = self.shared.ledger();
        match (std::mem::replace(&mut self.windowed, windowed), windowed) {
            (0, 1..) => {
                take_priority();
                (self.covered_until, self.last_window) = (now, None);
            }
            // The last window stood for time up to the end of its frame, which is not now.
            (1.., 0) => {
                let stands_for = now.checked_signed_diff(self.covered_until).unwrap_or(0) as f64;
                ledger.windows.extend(self.last_window.map(|last| Window {
                    stands_for,
                    is_correction: true,
                    ..last
                }));
            }
            _ => {}
        }
        ledger.uncovered_since = (windowed != 0).then_some((self.covered_until, classes(windowed)));
        if hot == 0 {
            ledger.whole_since.get_or_insert_with(clock::now);
        }
        match outcome {
            Err(error) => ledger.placement = Placement::Refused(error),
            Ok(()) if has_new_targets && !matches!(ledger.placement, Placement::Refused(_)) => {
                ledger.placement = Placement::Placed;
            }
            Ok(()) => {}
        }
    }

    fn wait_or_open_window(&mut self) {
        if self.windowed == 0 {
            return std::thread::park_timeout(Duration::from_secs(if self.policy.hot == 0 {
                600
            } else {
                5
            }));
        }
        if !self.policy.can_afford_window() {
            return std::thread::park_timeout(Duration::from_nanos(FRAME / 4));
        }
        let ((length, level), seed) =
            (self.policy.window(), self.governance.seed.load(Ordering::Relaxed));
        let now = clock::unix_now();
        // A clock that was set back must not stop the windows.
        self.covered_until = self.covered_until.min(now + FRAME);
        let window = next_window(seed, self.covered_until.max(now), length, level);
        while let Some(left) = window.start.checked_sub(clock::unix_now()).filter(|left| *left > 0)
        {
            std::thread::park_timeout(Duration::from_nanos(left));
            // Something else wants attention. There is time for it unless the window is near.
            if window.start.saturating_sub(clock::unix_now()) > SECOND / 20 {
                return;
            }
        }
        self.open_window(length, (window.start / FRAME + 1) * FRAME);
    }

    fn open_window(&mut self, length: u64, frame_end: u64) {
        // A perf event takes tens of milliseconds to remove, and they go one after another.
        let (calls, turns) = match self.governance.uprobes.kind {
            LinkKind::Multi => (self.windowed, 1),
            LinkKind::PerfEvent => {
                let turns = members(self.windowed).count();
                self.turn += 1;
                (members(self.windowed).nth(self.turn % turns).map_or(0, |call| 1 << call), turns)
            }
        };
        let before = self.usage;
        let Ok(links) = self.links.attach(calls, Gates::WINDOW) else {
            return std::thread::park_timeout(Duration::from_nanos(FRAME));
        };
        let costliest = members(calls).map(|call| self.hit_costs[call]).fold(0.0, f64::max);
        let mut delay_nanos = [0; 2];
        delay_nanos[fastrand::usize(..2)] = self.policy.delay(costliest) as u64;
        let start = clock::now() + GATE_LEAD;
        self.links.gates = Gates {
            window: [start, start + length / 2, start + length],
            delay_nanos,
            ..self.links.gates
        };
        self.links.write_gates();
        let late = clock::now().saturating_sub(start);
        while let Some(left) =
            (start + length).checked_sub(clock::now()).filter(|_| !self.is_interrupted())
        {
            std::thread::park_timeout(Duration::from_nanos(left));
        }
        let closing = clock::now();
        let lingered = match self.governance.uprobes.kind {
            LinkKind::Multi => {
                self.links.close(links);
                0
            }
            LinkKind::PerfEvent => close_now(links),
        };
        let all_hits = self.review();

        self.drift += (self.governance.costs.drift() - self.drift) / 6.0;
        // Calls in one window can differ in cost, if one has to be single-stepped.
        let calls_hit = |call: usize| (self.usage.hits[call] - before.hits[call]) as f64;
        let hit = self.drift
            * members(calls).map(|call| calls_hit(call) * self.hit_costs[call]).sum::<f64>()
            / members(calls).map(calls_hit).sum::<f64>().max(1.0);
        let open_for = closing.saturating_sub(start).min(length);
        let first_half = open_for.min(length / 2);
        let grown = |now: &[u64], before: &[u64], at: usize| (now[at] - before[at]) as f64;
        let hits = [0, 1].map(|half| grown(&self.usage.window_hits, &before.window_hits, half));
        let extra = [0, 1]
            .map(|half| grown(&self.usage.window_extra_nanos, &before.window_extra_nanos, half));
        let window = Window {
            stands_for: (frame_end
                .saturating_sub(std::mem::replace(&mut self.covered_until, frame_end))
                * turns as u64) as f64,
            lengths: [
                first_half.saturating_sub(late).max(1) as f64,
                (open_for - first_half) as f64,
            ],
            hits,
            taken: [0, 1].map(|half| hits[half] * hit + extra[half]),
            amounts: std::array::from_fn(|class| {
                grown(&self.usage.window_amounts, &before.window_amounts, class)
            }),
            classes: classes(calls),
            is_correction: false,
        };
        let (length, of_hits) = (window.lengths[0] + window.lengths[1], (hits[0] + hits[1]) * hit);
        let unseen =
            SITE_COST * self.links.sites(calls).count() as f64 + lingered as f64 * of_hits / length;
        let of_cold_hits = of_hits * coldness(hits[0] + hits[1], length);
        let cost = WindowCost {
            length,
            hits: of_cold_hits,
            inside: window.taken[0] + window.taken[1] + of_cold_hits - of_hits,
            outside: (self.drift * all_hits - of_hits).max(0.0) + unseen,
        };
        self.policy.window_closed(cost, turns);
        self.last_window = Some(window);
        let mut ledger = self.shared.ledger();
        ledger.spent_nanos += unseen as u64;
        ledger.windows.push(window);
    }

    fn is_interrupted(&self) -> bool {
        self.shared.is_stopped.load(Ordering::Relaxed)
            || self.shared.saw_capture.load(Ordering::Relaxed)
    }
}

/// The classes of some calls, as a bit for each.
fn classes(calls: Calls) -> u8 {
    members(calls).fold(0, |classes, call| classes | 1 << FUNCTIONS[call].call.class)
}
