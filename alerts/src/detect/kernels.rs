//! What a job's launches say about a change: its pace, its graphs, and which kernels run.
//!
//! None of it raises an alert by itself, since fusion and graphs lower counts while a job gets faster.

use warpwatch_profile::{Frame, ProfileType};

use super::contrast::Sums;
use super::functions::{Functions, Part};
use super::robust::median;
use super::voters::{self, Ballot};

/// Counts within this share of each other are taken for the same.
const ALIKE: f64 = 0.1;
/// A kernel with fewer launches says nothing of a rate.
const FEWEST_LAUNCHES: f64 = 20.0;

/// How fast a job steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Pace {
    /// A kernel or graph that is launched once in each step.
    pub marker: Frame,
    /// Steps in one second of one rank, before and after.
    pub rates: [f64; 2],
    /// How much longer the same work takes.
    pub slowdown: f64,
}

/// A kernel's launches in one second of one rank, before and after.
struct Kernel<'a> {
    frame: &'a Frame,
    rates: [f64; 2],
}

pub struct Launches<'a> {
    /// The rarest before come first.
    kernels: Vec<Kernel<'a>>,
    /// Launch calls outside graphs, and replays, in one second of one rank.
    eager: [f64; 2],
    replays: [f64; 2],
}

impl<'a> Launches<'a> {
    pub fn new(functions: &'a Functions, sides: [&Sums; 2]) -> Self {
        let mut counts = std::collections::BTreeMap::<Part, [f64; 2]>::new();
        let (mut eager, mut replays) = ([0.0; 2], [0.0; 2]);
        for (side, sums) in sides.into_iter().enumerate() {
            for sum in sums.of(ProfileType::GpuLaunches) {
                let call = functions.stack(sum.stack).1;
                counts.entry(functions.calls[call].part).or_default()[side] += sum.value;
                // A stack ends in its last function and then that one's own time.
                let mut last = functions.ancestry(call).skip(1).take(2);
                match last.position(|call| functions.frame(call.part).name == Frame::GRAPH_REPLAY) {
                    Some(0) => replays[side] += sum.value / sums.gpu_seconds,
                    Some(_) => {}
                    None => eager[side] += sum.value / sums.gpu_seconds,
                }
            }
        }
        let frequent =
            counts.into_iter().filter(|(_, [old, new])| old.max(*new) >= FEWEST_LAUNCHES);
        let kernel = |(part, counts): (Part, [f64; 2])| Kernel {
            frame: functions.frame(part),
            rates: [0, 1].map(|side| counts[side] / sides[side].gpu_seconds),
        };
        let mut kernels: Vec<_> = frequent.map(kernel).collect();
        kernels.sort_by(|a, b| a.rates[0].total_cmp(&b.rates[0]));
        Self { kernels, eager, replays }
    }

    /// The once-a-step call is the rarest whose count goes a whole number of times into most others'.
    pub fn pace(&self) -> Option<Pace> {
        let lasting: Vec<_> = self
            .kernels
            .iter()
            .filter(|kernel| kernel.rates.iter().all(|rate| *rate > 0.0))
            .collect();
        let ratio = |kernel: &&Kernel<'_>| kernel.rates[0] / kernel.rates[1];
        let typical = voters::outcome(lasting.iter().map(|kernel| Ballot {
            ratio: ratio(kernel),
            votes: 1.0,
            weight: 1.0,
        }))?;
        let marks_steps = |(at, kernel): &(usize, &&Kernel<'_>)| {
            let times: Vec<_> =
                lasting[at + 1..].iter().map(|other| other.rates[0] / kernel.rates[0]).collect();
            let whole =
                times.iter().filter(|times| (*times / times.round() - 1.0).abs() < ALIKE).count();
            let is_replay = kernel.frame.name == Frame::GRAPH_REPLAY;
            (whole >= 2 || is_replay) && 3 * whole >= 2 * times.len()
                // One that has been fused away in part, or runs on a timer, no longer keeps time.
                && (ratio(kernel) / typical - 1.0).abs() < ALIKE
        };
        let (_, marker) = lasting.iter().enumerate().find(marks_steps)?;
        let once_a_step =
            lasting.iter().filter(|other| (other.rates[0] / marker.rates[0] - 1.0).abs() < ALIKE);
        // The commoner kernels are counted more surely, so the smaller figure is the one to stand by.
        let by_marker = median(once_a_step.map(ratio));
        let longer =
            if (by_marker - 1.0).abs() < (typical - 1.0).abs() { by_marker } else { typical };
        Some(Pace {
            marker: marker.frame.clone(),
            rates: [marker.rates[0], marker.rates[0] / longer],
            slowdown: longer - 1.0,
        })
    }

    /// Evidence that replays have given way to eager launches. `rate` is the change in work a second.
    pub fn graph_fallback(&self, rate: f64) -> Option<String> {
        let ([old_replays, new_replays], [old_eager, new_eager]) = (self.replays, self.eager);
        let lost = old_replays - new_replays / rate;
        (lost > 0.1 * old_replays && new_eager / rate - old_eager > (2.0 * lost).max(0.2 * old_eager)).then(|| {
            format!(
                "Each rank's graph replays went from {old_replays:.1} to {new_replays:.1} a second, and its eager \
                 launches from {old_eager:.0} to {new_eager:.0}."
            )
        })
    }

    /// The commonest kernel that has gone, and the new one that is launched about as often.
    pub fn replacement(&self, rate: f64) -> Option<[&'a Frame; 2]> {
        let named = || {
            self.kernels
                .iter()
                .rev()
                .filter(|kernel| kernel.frame.kind == warpwatch_profile::FrameKind::Gpu)
        };
        let change = |kernel: &Kernel<'_>| kernel.rates[1] / rate - kernel.rates[0];
        named().filter(|old| change(old) < -old.rates[0] / 2.0).find_map(|old| {
            let mismatch = |new: &&Kernel<'_>| (change(new) / change(old) + 1.0).abs();
            let arrived =
                named().filter(|new| change(new) > new.rates[0] && mismatch(new) < 2.0 * ALIKE);
            Some([old.frame, arrived.min_by(|a, b| mismatch(a).total_cmp(&mismatch(b)))?.frame])
        })
    }

    /// The total launch rate, as evidence.
    pub fn total(&self) -> Option<String> {
        let [old, new] = [0, 1].map(|side| self.eager[side] + self.replays[side]);
        (old + new > 0.0).then(|| {
            format!("Each rank made {old:.0} launch calls a second before, and {new:.0} after.")
        })
    }
}
