//! Decides which calls are probed all the time, and how long the windows of the rest are.
//!
//! It is a pure function of the costs that it is told. Times and costs are in nanoseconds.

use std::collections::VecDeque;

use warpwatch_ebpf::call::MAX_CALLS;

use super::budget::Budget;
use super::schedule::{FRAME, LONGEST};

/// A set of calls, as a bit for each.
pub type Calls = u128;

/// The share of the budget up to which counts stay exact, unless other probes take more than the rest.
const EXACT_UP_TO: f64 = 0.8;
/// The share that windows aim at. A hit costs more in a real job, whose caches it disturbs, than
/// in the calibration; and ranks' clocks differ a little.
const WINDOWS_AIM_AT: f64 = 0.6;
/// A burst may overdraw the budget by this much before windows begin, and it is then paid back.
const OVERDRAFT: f64 = 15e6;
/// Unused budget is saved up for this long.
const SAVED_FOR: f64 = 10e9;
/// Graph captures must be seen whole. They have this allowance of their own, which refills slowly.
const CAPTURE_ALLOWANCE: f64 = 2e9;
const CAPTURE_REFILL: f64 = 0.02;
/// How long after a capture more are expected.
const CAPTURE_LINGER: f64 = 3e9;
/// The time over which calls' costs are compared.
const MEMORY: f64 = 2e9;
const SHORTEST_WINDOW: f64 = 2e6;
/// How many windows must show that a job has calmed down.
const CALM_WINDOWS: usize = 10;
/// With no windows to show that, probes are tried again after this long.
const RETRY_AFTER: f64 = 60e9;
/// One window in 256 frames.
const SPARSEST: u32 = 8;

/// What a window cost.
#[derive(Clone, Copy)]
pub struct WindowCost {
    pub length: f64,
    /// Of its hits and nothing else.
    pub hits: f64,
    /// Of all that happened in it.
    pub inside: f64,
    /// Of placing and removing its probes, and of hits meanwhile.
    pub outside: f64,
}

pub struct Policy {
    whole_budget: f64,
    /// What other probes leave of it.
    budget: f64,
    balance: f64,
    capture_balance: f64,
    since_capture: f64,
    /// Each call's recent cost, and the time that it is over, both fading.
    recent: [f64; MAX_CALLS],
    recent_time: f64,
    /// The calls that cost too much to probe all the time.
    pub hot: Calls,
    since_change: f64,
    /// The share of a window that its probes take: the highest of late, since a job may be bursty.
    window_share: f64,
    window_outside: f64,
    /// What each of the last windows says that the hot calls would cost if always probed.
    plain_shares: VecDeque<f64>,
}

#[allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "times are short"
)]
impl Policy {
    pub fn new(budget: Budget) -> Self {
        let budget = if budget.is_unlimited() { f64::INFINITY } else { budget.share() };
        Self {
            whole_budget: budget,
            budget,
            balance: 0.0,
            capture_balance: CAPTURE_ALLOWANCE,
            since_capture: f64::INFINITY,
            recent: [0.0; MAX_CALLS],
            recent_time: MEMORY,
            hot: 0,
            since_change: 0.0,
            window_share: 0.0,
            window_outside: 0.0,
            plain_shares: VecDeque::new(),
        }
    }

    /// Takes in the share of the job's time that samples and the probes on context switches take.
    pub fn others_take(&mut self, share: f64) {
        let left = (self.whole_budget - share) / EXACT_UP_TO;
        self.budget = left.clamp(self.whole_budget / 4.0, self.whole_budget);
    }

    fn cold_share(&self) -> f64 {
        self.recent.iter().sum::<f64>() / self.recent_time
    }

    fn set_hot(&mut self, hot: Calls) {
        (self.hot, self.since_change) = (hot, 0.0);
        self.plain_shares.clear();
    }

    /// Takes in what each call that is always probed has cost over some time, and moves calls.
    pub fn review(&mut self, elapsed: f64, costs: &[f64; MAX_CALLS], is_capturing: bool) {
        if self.budget.is_infinite() || elapsed <= 0.0 {
            return;
        }
        let cost: f64 = costs.iter().sum();
        self.since_change += elapsed;
        self.since_capture = if is_capturing { 0.0 } else { self.since_capture + elapsed };
        self.capture_balance =
            CAPTURE_ALLOWANCE.min(self.capture_balance + CAPTURE_REFILL * self.budget * elapsed);
        let may_capture =
            self.capture_balance > if self.hot == 0 { 0.0 } else { CAPTURE_ALLOWANCE / 20.0 };
        if self.since_capture < CAPTURE_LINGER && may_capture {
            self.capture_balance -= cost;
            return self.set_hot(0);
        }
        let income = EXACT_UP_TO * self.budget;
        let most_saved = (income * SAVED_FOR).max(self.window_outside);
        self.balance = (self.balance + income * elapsed).min(most_saved) - cost;
        let kept = (-elapsed / MEMORY).exp();
        self.recent
            .iter_mut()
            .zip(costs)
            .for_each(|(recent, cost)| *recent = *recent * kept + cost);
        self.recent_time = self.recent_time * kept + elapsed;

        while self.balance < -OVERDRAFT && self.cold_share() > WINDOWS_AIM_AT * self.budget / 4.0 {
            let costliest = (0..MAX_CALLS)
                .max_by(|a, b| self.recent[*a].total_cmp(&self.recent[*b]))
                .unwrap_or(0);
            self.window_share =
                self.window_share.max(cost / elapsed).max(self.cold_share()).min(1.0);
            self.recent[costliest] = 0.0;
            self.set_hot(self.hot | 1 << costliest);
        }
        let is_calm = match self.plain_shares.len() {
            0 => self.since_change > RETRY_AFTER,
            CALM_WINDOWS => {
                self.plain_shares.iter().sum::<f64>() / CALM_WINDOWS as f64 + self.cold_share()
                    < 0.75 * income
            }
            _ => false,
        };
        if self.hot != 0 && is_calm && self.balance >= 0.0 {
            self.set_hot(0);
        }
    }

    /// The next window's length, and its level: one frame in `2^level` has a window.
    pub fn window(&self) -> (u64, u32) {
        let repaying = (1.0 + self.balance / (2.0 * OVERDRAFT)).clamp(0.25, 1.0);
        let aim = WINDOWS_AIM_AT * self.budget;
        let each_frame = FRAME as f64 * (aim - self.cold_share()).max(aim / 4.0) * repaying;
        // Where probes are slow to remove, at least half of what a window costs should be for counting.
        let least =
            self.window_outside + self.window_outside.max(SHORTEST_WINDOW * self.window_share);
        // Far in debt, windows also grow rarer.
        let in_debt = (-self.balance / (8.0 * OVERDRAFT)).max(1.0);
        let level = ((least * in_debt / each_frame).log2().ceil().max(0.0) as u32).min(SPARSEST);
        let for_counting = each_frame * f64::from(1 << level) / in_debt - self.window_outside;
        ((for_counting / self.window_share).max(SHORTEST_WINDOW).min(LONGEST as f64) as u64, level)
    }

    /// Whether a window may be opened. One whose probes are slow to remove is paid for beforehand.
    pub fn can_afford_window(&self) -> bool {
        self.window_outside < OVERDRAFT / 4.0 || self.balance >= self.window_outside - OVERDRAFT
    }

    /// Takes in how long a hot call's probe stayed in place after its removal began.
    pub fn removal_took(&mut self, nanos: f64) {
        self.balance -= nanos * self.window_share;
        self.window_outside = self.window_outside.max(nanos * self.window_share);
    }

    /// Takes in a window, which held one of `turns` sets of calls.
    pub fn window_closed(&mut self, cost: WindowCost, turns: usize) {
        self.balance -= cost.inside + cost.outside;
        self.window_share = (cost.inside / cost.length).max(0.95 * self.window_share).min(1.0);
        self.window_outside = cost.outside.max(0.8 * self.window_outside);
        self.plain_shares.push_back(cost.hits / cost.length * turns as f64);
        if self.plain_shares.len() > CALM_WINDOWS {
            self.plain_shares.pop_front();
        }
    }

    /// The time to add to each call in half of a window: as much again as a hit costs, but never
    /// more than half of what the job has left.
    pub fn delay(&self, hit: f64) -> f64 {
        hit.min(hit * (1.0 - self.window_share) / self.window_share / 2.0).max(hit / 8.0)
    }
}
