//! When windows fall. It is a pure function of wall-clock time and a seed that the fleet shares.
//!
//! Ranks in lockstep wait for the slowest, so they must all pay at the same moment. Each second has
//! one pseudo-random point; a window of any length lies around it, and so inside any longer one.
//! One window a second keeps a steady job's estimate steady, and the random point keeps it from
//! locking onto a training step.

use std::ops::Range;

use crate::clock::SECOND;

/// Each frame of this length has at most one window.
pub const FRAME: u64 = SECOND;
/// Windows end this long before their frame does, so that each is in the batch that its frame is.
const MARGIN: u64 = FRAME / 50;
/// The longest window.
pub const LONGEST: u64 = FRAME - 2 * MARGIN;

/// `SplitMix64`'s mixing function. Every version of the agent must agree on it.
fn hash(seed: u64, frame: u64, level: u32) -> u64 {
    let mut x =
        (seed ^ u64::from(level) << 56).wrapping_add(frame.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// Whether a frame has a window when only one in `2^level` does. Each level keeps one of every two
/// frames of the level below.
fn is_chosen(seed: u64, frame: u64, level: u32) -> bool {
    (1..=level).all(|step| hash(seed, frame >> step, step) & 1 == frame >> (step - 1) & 1)
}

/// The first window that starts at or after a time, in nanoseconds since 1970.
pub fn next_window(seed: u64, from: u64, length: u64, level: u32) -> Range<u64> {
    let length = length.min(LONGEST);
    let window = |frame: u64| {
        let start =
            frame * FRAME + (((hash(seed, frame, 0) >> 32) * (FRAME - MARGIN - length)) >> 32);
        start..start + length
    };
    let mut frames = (from / FRAME..).filter(|frame| is_chosen(seed, *frame, level)).map(window);
    frames.find(|window| window.start >= from).unwrap_or(from..from + length)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000 * SECOND;

    #[test]
    fn a_smaller_duty_cycle_lies_inside_a_larger_one() {
        let mut random = fastrand::Rng::with_seed(10);
        for _ in 0..2000 {
            let (seed, from) = (random.u64(..), START + random.u64(..1000) * FRAME);
            let (short, level) = (random.u64(1..LONGEST), random.u32(..6));
            let inner = next_window(seed, from, short, level);
            let outer = next_window(
                seed,
                inner.start / FRAME * FRAME,
                random.u64(short..=LONGEST),
                random.u32(..=level),
            );
            assert!(
                outer.start <= inner.start && inner.end <= outer.end + 1,
                "{inner:?} {outer:?}"
            );
        }
    }

    #[test]
    fn windows_fall_evenly_over_a_frame_and_once_in_each_block() {
        let (mut tenths, mut from) = ([0; 10], START);
        for block in 0..8000 {
            let window = next_window(7, from, SECOND / 1000, 2);
            assert_eq!((window.start - START) / (4 * FRAME), block);
            tenths[usize::try_from(window.start % FRAME * 10 / (FRAME - MARGIN)).unwrap()] += 1;
            from = window.end;
        }
        assert!(tenths.iter().all(|count| (700..900).contains(count)), "{tenths:?}");
    }
}
