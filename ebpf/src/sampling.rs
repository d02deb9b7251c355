//! Which calls and waits carry a stack, and how much each stack then stands for.

use bytemuck::{Pod, Zeroable};

/// The resolution for a burst: every call carries a stack, while there is room for one. When the agent
/// falls behind, stacks lose their native frames first, which are most of their bytes.
pub const EVERY_CALL: u64 = u64::MAX;

/// Picks calls at random gaps that widen as a process calls faster.
///
/// A fixed stride would lock onto a model's repeating launch order. The mean gap is the calls of
/// the last [`Self::MEMORY_MILLIS`] divided by the resolution, so at any steady rate about
/// `resolution` stacks are taken in that time, and a slow process has every call taken.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CallSampler {
    /// Calls since the last stack.
    pending: u32,
    /// The value of `pending` at which the next stack is due.
    gap: u32,
    /// Calls of late, fading with time, in units of [`Self::UNIT`].
    recent: u64,
    /// When `recent` was last faded.
    faded_millis: u64,
    /// Until when the early stacks taken so far have used up their allowance.
    early_until_millis: u64,
}

impl CallSampler {
    /// How long it takes for a burst of calls to be forgotten.
    pub const MEMORY_MILLIS: u64 = 10_000;
    /// A gap that has lasted this long was drawn for a higher rate, and is drawn again.
    const STALE_MILLIS: u64 = 2000;
    /// Fine enough that a millisecond's fading is not lost to rounding.
    const UNIT: u64 = 1 << 12;

    /// Counts one call, and says whether a stack is due. It stays due until [`Self::restart`].
    #[inline(always)]
    pub fn call(&mut self, now_millis: u64, resolution: u64, random: impl FnOnce() -> u32) -> bool {
        if now_millis.saturating_sub(self.faded_millis) > Self::STALE_MILLIS {
            self.restart(now_millis, resolution, random());
        }
        self.pending = self.pending.wrapping_add(1);
        self.pending >= self.gap
    }

    /// Whether there is room for a stack that [`is_early_call`] asks for: 1,000 at once, as
    /// when a model first runs, and then 10 a second.
    #[inline(always)]
    pub fn spend_early(&mut self, now_millis: u64) -> bool {
        const MILLIS_EACH: u64 = 100;
        let until = self.early_until_millis.max(now_millis) + MILLIS_EACH;
        let allowed = until <= now_millis + 1000 * MILLIS_EACH;
        if allowed {
            self.early_until_millis = until;
        }
        allowed
    }

    /// Starts the next gap, and returns the calls in the last, for which a stack would stand.
    #[inline(always)]
    #[allow(
        clippy::cast_possible_truncation,
        reason = "a remainder is less than the `u32` it is of"
    )]
    pub fn restart(&mut self, now_millis: u64, resolution: u64, random: u32) -> u64 {
        let calls = u64::from(core::mem::take(&mut self.pending));
        let kept = Self::MEMORY_MILLIS.saturating_sub(now_millis.saturating_sub(self.faded_millis));
        self.recent = self.recent.wrapping_mul(kept) / Self::MEMORY_MILLIS + calls * Self::UNIT;
        self.faded_millis = now_millis;
        let spread =
            (self.recent / Self::UNIT).checked_div(resolution).unwrap_or(0).wrapping_mul(2) | 1;
        self.gap = ((u64::from(random) % spread) as u32).wrapping_add(1);
        calls
    }
}

/// The resolution for a [`CallSampler`] while this much of the ring buffer waits to be read.
///
/// It is at most 512 from an eighth full, and a quarter of that for each further eighth. Stacks then
/// thin out evenly, where stopping at a mark would give a burst's later calls to its first callers.
#[inline(always)]
pub fn thinned(resolution: u64, unread_bytes: u64, ring_bytes: u64) -> u64 {
    match unread_bytes.checked_div(ring_bytes / 8).unwrap_or(0) {
        0 => resolution,
        eighths => resolution.min(2048 >> (2 * eighths.min(5))),
    }
}

/// Whether a kernel's `count`th launch carries a stack besides those that [`CallSampler`] picks.
///
/// The first always does, and later ones ever more rarely, so that a rare kernel has a caller too.
#[inline(always)]
pub fn is_early_call(count: u64, random: u32) -> bool {
    u64::from(random).checked_rem(count) == Some(0)
}

/// Picks waits in proportion to their length, as a timer picks CPU time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WaitSampler {
    /// Blocked time left until the next stack, in 2^-32 of a period, since the period can change.
    left: u64,
}

impl WaitSampler {
    /// A sampler that starts at a random point of its period.
    #[inline(always)]
    pub fn new(random: u32) -> Self {
        Self { left: u64::from(random) }
    }

    /// Counts a wait. If it carries a stack, returns the time that the stack stands for.
    #[inline(always)]
    pub fn wait(&mut self, nanos: u64, period_nanos: u64) -> Option<u64> {
        if nanos >= period_nanos {
            return Some(nanos);
        }
        let share = (nanos << 24).checked_div(period_nanos)? << 8;
        let due = share > self.left;
        self.left = self.left.wrapping_sub(share) & u64::from(u32::MAX);
        due.then_some(period_nanos)
    }
}

/// The span in which waits are timed, and how much time each of its nanoseconds stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct WaitWindow {
    /// When it opens, on the monotonic clock.
    pub start: u64,
    /// When it closes.
    pub end: u64,
    /// In units of [`Self::UNIT`].
    scale: u64,
}

impl WaitWindow {
    const UNIT: u64 = 1 << 8;
    /// The probes are back in place after a pause, and what they knew of threads is out of date.
    pub const OPENING: Self = Self::since(u64::MAX);

    /// All time from `start` on, standing for itself.
    pub const fn since(start: u64) -> Self {
        Self { start, end: u64::MAX, scale: Self::UNIT }
    }

    /// A span that stands for a longer one.
    pub fn standing_for(start: u64, length: u64, stands_for: u64) -> Self {
        Self { start, end: start + length, scale: stands_for * Self::UNIT / length.max(1) }
    }

    /// Whether it is a sample of time, and not all of it.
    pub fn is_sample(&self) -> bool {
        self.end != u64::MAX
    }

    /// The time for which the part of a wait that lies inside stands.
    #[inline(always)]
    pub fn weigh(&self, began: u64, ended: u64) -> u64 {
        let inside = ended.min(self.end).saturating_sub(began.max(self.start));
        inside.wrapping_mul(self.scale) / Self::UNIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the weight given to launches that `marked` picks, the total weight, and the stacks.
    fn run(launches: u64, per_milli: u64, marked: impl Fn(u64) -> bool) -> (u64, u64, u64) {
        let (mut sampler, mut random) = (CallSampler::zeroed(), fastrand::Rng::with_seed(3));
        let (mut of_marked, mut total, mut stacks) = (0, 0, 0);
        for index in 0..launches {
            let now = index / per_milli;
            if sampler.call(now, 512, || random.u32(..)) {
                let weight = sampler.restart(now, 512, random.u32(..));
                of_marked += if marked(index) { weight } else { 0 };
                total += weight;
                stacks += 1;
            }
        }
        (of_marked, total, stacks)
    }

    #[test]
    fn a_few_launches_are_all_taken() {
        assert_eq!(run(400, 100, |index| index < 100), (100, 400, 400));
    }

    #[test]
    fn a_repeating_launch_order_is_not_locked_onto() {
        for period in [2, 4, 5, 16] {
            let (marked, total, _) = run(6_000_000, 20, |index| index % period == 0);
            assert!(
                (marked * 1000 / total).abs_diff(1000 / period) < 15,
                "{period}: {marked} of {total}"
            );
        }
    }

    #[test]
    fn stacks_stay_bounded_at_any_rate() {
        for per_milli in [1, 30, 300] {
            let (_, _, stacks) = run(per_milli * 120_000, per_milli, |_| false);
            // 512 in each of twelve 10 s spans, and those of the first seconds.
            assert!((6000..11_000).contains(&stacks), "{per_milli}: {stacks}");
        }
    }

    #[test]
    fn a_burst_that_nobody_reads_keeps_its_split_within_half_the_ring() {
        let (mut sampler, mut random) = (CallSampler::zeroed(), fastrand::Rng::with_seed(6));
        let (ring, mut unread, mut weights) = (16 << 20, 0, [0; 2]);
        for index in 0..100_000 {
            let resolution = thinned(4096, unread, ring);
            if sampler.call(0, resolution, || random.u32(..)) {
                weights[usize::from(index >= 25_000)] +=
                    sampler.restart(0, resolution, random.u32(..));
                unread += 8192;
            }
        }
        assert!(unread < ring / 2, "{unread}");
        assert!(weights[0].abs_diff(25_000) < 2000 && weights[1] > 68_000, "{weights:?}");
    }

    #[test]
    fn only_the_part_of_a_wait_inside_the_window_counts() {
        let window = WaitWindow::standing_for(1000, 100, 2000);
        let weights = [(0, 900), (0, 1010), (1020, 1050), (1090, 5000), (0, 5000), (1100, 1200)]
            .map(|(began, ended)| window.weigh(began, ended));
        assert_eq!(weights, [0, 200, 600, 200, 2000, 0]);
        assert_eq!(WaitWindow::since(50).weigh(10, 80), 30);
        assert_eq!(WaitWindow::OPENING.weigh(10, 80), 0);
    }

    #[test]
    fn waits_of_mixed_lengths_keep_their_shares() {
        let (mut sampler, mut random) = (WaitSampler::new(7), fastrand::Rng::with_seed(4));
        let lengths = [20_000, 3_000_000, 90_000_000];
        let (mut truth, mut estimate) = ([0; 3], [0; 3]);
        for _ in 0..4_000_000 {
            let which =
                [0, 1, 2][usize::from(random.u8(..) == 0) + usize::from(random.u16(..) < 2000)];
            truth[which] += lengths[which];
            estimate[which] += sampler.wait(lengths[which], 52_000_000).unwrap_or(0);
        }
        assert_eq!(estimate[2], truth[2]);
        assert!(
            (0..2).all(|at| estimate[at].abs_diff(truth[at]) < truth[at] / 20),
            "{estimate:?} {truth:?}"
        );
    }
}
