//! How long to hold NVML, and how long to leave it alone afterwards.

use std::time::Duration;

/// Rounds with no GPU in use after which NVML is let go. A job maps the driver some seconds
/// before it makes a context.
const IDLE_ROUNDS: u32 = 10;
/// Rounds after which a child has shown that NVML works.
const HEALTHY_ROUNDS: u32 = 60;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const FIRST_IDLE_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_IDLE_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_FAILURE_PAUSE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Pace {
    /// Both count across children, so a second look at idle GPUs lasts one round.
    idle_rounds: u32,
    idle_pause: Duration,
    healthy_rounds: u32,
    failure_pause: Duration,
}

impl Pace {
    /// Ends a round. If NVML is to be let go, says for how long.
    pub fn after_round(&mut self, is_in_use: bool) -> Option<Duration> {
        self.healthy_rounds = self.healthy_rounds.saturating_add(1);
        if self.healthy_rounds >= HEALTHY_ROUNDS {
            self.failure_pause = Duration::ZERO;
        }
        if is_in_use {
            self.expect_a_job();
            return None;
        }
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        (self.idle_rounds >= IDLE_ROUNDS).then(|| {
            self.idle_pause = (self.idle_pause * 2).clamp(FIRST_IDLE_PAUSE, LONGEST_IDLE_PAUSE);
            self.idle_pause
        })
    }

    pub fn after_failure(&mut self) -> Duration {
        self.healthy_rounds = 0;
        self.failure_pause = (self.failure_pause * 2).clamp(SHORTEST_PAUSE, LONGEST_FAILURE_PAUSE);
        self.failure_pause
    }

    /// Forgets that the GPUs were idle.
    pub fn expect_a_job(&mut self) {
        (self.idle_rounds, self.idle_pause) = (0, Duration::ZERO);
    }

    /// The pause that keeps a stream of short jobs from starting a child for each.
    pub const fn between_jobs() -> Duration {
        SHORTEST_PAUSE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle(pace: &mut Pace, rounds: usize) -> Vec<u64> {
        (0..rounds).map(|_| pace.after_round(false).map_or(0, |pause| pause.as_secs())).collect()
    }

    #[test]
    fn idle_gpus_are_let_go_and_then_looked_at_less_and_less_often() {
        let mut pace = Pace::default();
        assert_eq!(idle(&mut pace, 15), [0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 10, 20, 40, 60, 60]);
        assert_eq!(pace.after_round(true), None);
        assert_eq!(idle(&mut pace, 10), [0, 0, 0, 0, 0, 0, 0, 0, 0, 5]);
    }

    #[test]
    fn failures_back_off_until_a_child_has_lasted_a_minute() {
        let mut pace = Pace::default();
        let mut fail_after = |rounds| {
            (0..rounds).for_each(|_| assert_eq!(pace.after_round(true), None));
            pace.after_failure().as_secs()
        };
        let pauses = [0, 0, 59, 59, 0, 0, 0, 0, 0, 0, 0, 60].map(&mut fail_after);
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 1]);
    }
}
