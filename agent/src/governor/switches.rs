//! Holds the probes on context switches to a share of the budget.
//!
//! They are on the whole node, so the measure is the CPU that pays most for them. While that is within
//! their share they stay in place. Past it they are in place for one window a second, which stands
//! for that second. This is a pure function of the costs that it is told, in nanoseconds.

use super::budget::Budget;
use super::schedule::{FRAME, LONGEST};

/// The share of the budget that they may take. What they do take, CUDA's probes may not.
const SHARE: f64 = 0.4;
/// The part of that share that windows aim at, which leaves room for placing the probes.
const WINDOWS_AIM_AT: f64 = 0.7;
/// Unused budget is saved up for this long, and a burst may overdraw by as much.
const SAVED_FOR: f64 = 5e9;
/// How much of the highest cost of late is remembered from one window to the next.
const KEPT: f64 = 0.85;
const SHORTEST_WINDOW: f64 = 2e6;

pub struct SwitchPolicy {
    allowed: f64,
    balance: f64,
    /// The share of a CPU that they take while in place: the highest of late.
    share: f64,
}

#[allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "times are short"
)]
impl SwitchPolicy {
    pub fn new(budget: Budget) -> Self {
        Self { allowed: SHARE * budget.share(), balance: 0.0, share: 0.0 }
    }

    /// Takes in what the probes cost over some time, for part of which they were in place.
    pub fn review(&mut self, elapsed: u64, in_place: u64, cost: f64) {
        let most = self.allowed * SAVED_FOR;
        self.balance = (self.balance + self.allowed * elapsed as f64).min(most) - cost;
        self.share = (cost / in_place.max(1) as f64).max(KEPT * self.share).min(1.0);
    }

    /// Whether probes that are always in place must give way to windows.
    pub fn is_overdrawn(&self) -> bool {
        self.balance < -self.allowed * SAVED_FOR
    }

    /// The length of the next window, or `None` once the probes can stay in place again.
    pub fn window(&self) -> Option<u64> {
        let repaying = (1.0 + self.balance / (4.0 * self.allowed * SAVED_FOR)).clamp(0.25, 1.0);
        let length = FRAME as f64 * WINDOWS_AIM_AT * self.allowed * repaying / self.share;
        (length < LONGEST as f64).then_some(length.max(SHORTEST_WINDOW) as u64)
    }
}

#[cfg(test)]
#[allow(clippy::cast_precision_loss, reason = "times are short")]
mod tests {
    use super::*;

    /// Runs a node on which the probes would take `share(second)` of a CPU. Returns what they did
    /// take, and the seconds that had windows.
    fn run(seconds: u32, share: impl Fn(u32) -> f64) -> (f64, Vec<u32>) {
        let mut policy = SwitchPolicy::new(Budget::DEFAULT);
        let (mut window, mut taken, mut windowed) = (None, 0.0, Vec::new());
        for second in 0..seconds {
            if let Some(length) = window {
                let cost = share(second) * length as f64;
                policy.review(FRAME, length, cost);
                (taken, window) = (taken + cost, policy.window());
                windowed.push(second);
                continue;
            }
            for _ in 0..10 {
                let cost = share(second) * FRAME as f64 / 10.0;
                policy.review(FRAME / 10, FRAME / 10, cost);
                taken += cost;
                if policy.is_overdrawn() {
                    window = policy.window();
                    break;
                }
            }
        }
        (taken / (f64::from(seconds) * FRAME as f64), windowed)
    }

    #[test]
    fn they_stay_in_place_while_they_are_cheap_and_through_a_short_burst() {
        assert_eq!(run(300, |_| 0.0019).1, [0_u32; 0]);
        assert_eq!(run(300, |second| if second % 30 == 29 { 0.01 } else { 0.0005 }).1, [0_u32; 0]);
    }

    #[test]
    fn at_any_rate_they_take_at_most_two_fifths_of_the_budget() {
        for share in [0.003, 0.01, 0.05, 0.2] {
            assert!(run(120, |_| share).0 <= 0.002, "{share}");
            let (bursty, _) = run(600, |second| if second % 7 < 2 { share } else { 0.0001 });
            assert!(bursty <= 0.002, "{share}: {bursty}");
        }
    }

    #[test]
    fn they_return_within_a_minute_of_the_node_calming_down() {
        let (_, windowed) = run(300, |second| if second < 60 { 0.05 } else { 0.0005 });
        assert!((60..120).contains(windowed.last().unwrap()), "{windowed:?}");
    }
}
