//! What came out of one process's burst, in bounded memory.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use warpwatch_burst::control::Clocks;
use warpwatch_burst::event::{Call, Work, tag};
use warpwatch_burst::ring::{self, Corrupt, Message, Ring};
use warpwatch_profile::demangle::demangle;

use crate::clock;

/// PyTorch's kernels and their names come to a few megabytes.
const MOST_NAME_BYTES: usize = 32 << 20;

/// Why a burst ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Asked,
    /// It had this many records.
    Full(usize),
    AgentHeldUp,
    Exited,
    /// The process ended with no chance to hand over its last records.
    Killed,
}

impl Cut {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Asked => "it was stopped",
            Self::Full(_) => "it reached its limit of records",
            Self::AgentHeldUp => "the agent was held up",
            Self::Exited | Self::Killed => "the process ended",
        }
    }
}

/// Work, with its [`tag`] and the key of its name.
#[derive(Clone, Copy, Debug)]
pub struct Named {
    pub tag: u32,
    pub key: u64,
    pub work: Work,
}

/// After [`Self::settle`], its times are nanoseconds since 1970.
#[derive(Default)]
pub struct Recording {
    /// As they are shown: kernels' demangled, and functions' without their version.
    pub names: FxHashMap<u64, String>,
    name_bytes: usize,
    /// With the keys of their names.
    pub calls: Vec<(Call, u64)>,
    pub work: Vec<Named>,
    /// When CUPTI was recording.
    pub window: Range<u64>,
    /// CUPTI's clock at the window's start, and its nanoseconds a tick if that is not 1.
    clock: (u64, Option<f64>),
    /// What is added to a time on the probes' clock.
    pub monotonic_offset: u64,
    pub dropped: u64,
    /// Work that had not finished when the burst ended.
    pub unfinished: u64,
    pub cut: Option<Cut>,
    pub cupti_version: u32,
    pub is_still_attached: bool,
}

/// `cudaLaunchKernel` of `cudaLaunchKernel_ptsz_v7000`, as torch.profiler shows it.
fn shown(name: &str) -> String {
    let is_function = name.strip_prefix("cuda").or_else(|| name.strip_prefix("cu"));
    let is_function = is_function.is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let is_suffix = |part: &str| {
        let version = part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
        version || ["ptsz", "ptds"].contains(&part)
    };
    match name.split_once('_') {
        Some((function, rest)) if is_function && rest.split('_').all(is_suffix) => function.into(),
        _ if name.starts_with("_Z") => demangle(name),
        _ => name.to_owned(),
    }
}

impl Recording {
    pub fn new() -> Self {
        // The two clocks are slewed alike, so their difference changes only when one is set.
        let reading = |_| {
            let (before, unix, after) = (clock::now(), clock::unix_now(), clock::now());
            (after - before, unix.wrapping_sub(before.midpoint(after)))
        };
        let (_, monotonic_offset) = (0..8).map(reading).min().unwrap_or_default();
        Self { monotonic_offset, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.calls.len() + self.work.len()
    }

    pub fn name(&self, key: u64) -> Option<&str> {
        self.names.get(&key).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Takes in all that the ring holds, and no more than it could hold, whatever the job writes.
    pub fn drain(&mut self, ring: &Ring, most_records: usize) -> Result<(), Corrupt> {
        let mut buffer = [0; ring::LONGEST];
        for _ in 0..ring::BYTES / 16 {
            let Some(message) = ring.pop(&mut buffer)? else { break };
            self.take(&message, most_records);
        }
        Ok(())
    }

    /// Takes in a message, or counts it as dropped.
    fn take(&mut self, &Message { tag, key, bytes }: &Message<'_>, most_records: usize) {
        let has_room = self.len() < most_records;
        let taken = match tag {
            tag::NAME => {
                if !self.names.contains_key(&key) && self.name_bytes < MOST_NAME_BYTES {
                    let name = shown(&String::from_utf8_lossy(bytes));
                    self.name_bytes += 64 + name.len();
                    self.names.insert(key, name);
                }
                Some(())
            }
            tag::CALL if has_room => bytemuck::try_pod_read_unaligned(bytes)
                .ok()
                .map(|call| self.calls.push((call, key))),
            tag::KERNEL | tag::COPY | tag::MEMSET if has_room => {
                let work = bytemuck::try_pod_read_unaligned(bytes).ok();
                work.map(|work| self.work.push(Named { tag, key, work }))
            }
            _ => None,
        };
        self.dropped += u64::from(taken.is_none());
    }

    /// Learns the window and CUPTI's clock, and says whether recording ever began.
    ///
    /// That clock is the time since 1970, unless a profiler that ran earlier left CUPTI with another.
    #[allow(clippy::cast_precision_loss, reason = "a rate needs few digits")]
    pub fn set_clocks(&mut self, clocks: &[Clocks; 2]) -> bool {
        let [first, last] = clocks.each_ref().map(|clocks| {
            let [before, cupti, after] =
                [&clocks.before, &clocks.cupti, &clocks.after].map(|time| time.load(Relaxed));
            let is_unix = (before..=after).contains(&cupti);
            (before != 0).then_some((if is_unix { cupti } else { before.midpoint(after) }, cupti))
        });
        let Some((start, origin)) = first else { return false };
        let rate = last.filter(|last| start != origin && last.1 > origin && last.0 > start);
        let rate = rate.map(|(end, ticks)| (end - start) as f64 / (ticks - origin) as f64);
        self.clock = (origin, rate.filter(|rate| (rate - 1.0).abs() > 0.01));
        self.window = start..last.map_or_else(clock::unix_now, |(end, _)| end).max(start);
        true
    }

    /// Leaves out what has no times, moves the rest to the common clock, and puts it in order.
    #[allow(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        reason = "seconds, in ns"
    )]
    pub fn settle(&mut self) {
        let ((origin, rate), start) = (self.clock, self.window.start);
        let unix = |time: u64| {
            let ticks = time.wrapping_sub(origin).cast_signed();
            start.saturating_add_signed(rate.map_or(ticks, |rate| (ticks as f64 * rate) as i64))
        };
        let all = self.work.len();
        self.work.retain(|Named { work, .. }| work.start != 0 && work.end >= work.start);
        self.unfinished = (all - self.work.len()) as u64;
        self.calls.retain(|(call, _)| call.start != 0 && call.end >= call.start);
        for Named { work, .. } in &mut self.work {
            (work.start, work.end) = (unix(work.start), unix(work.end));
        }
        for (call, _) in &mut self.calls {
            (call.start, call.end) = (unix(call.start), unix(call.end));
        }
        self.work.sort_unstable_by_key(|Named { work, .. }| (work.start, work.correlation));
        self.calls
            .sort_unstable_by_key(|(call, _)| (call.thread, call.start, !call.end, !call.domain));
        // A runtime call and the driver call inside it are one launch.
        self.calls.dedup_by(|(inner, _), (outer, _)| {
            (inner.thread, inner.correlation) == (outer.thread, outer.correlation)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    fn settled(clocks: [[u64; 3]; 2], times: &[(u64, u64)]) -> Recording {
        let mut recording = Recording::default();
        for &(start, end) in times {
            let work = Work { start, end, ..Work::default() };
            recording
                .take(&Message { tag: tag::KERNEL, key: 0, bytes: bytemuck::bytes_of(&work) }, 3);
        }
        let clocks = clocks.map(|times| {
            let [before, cupti, after] = times.map(AtomicU64::new);
            Clocks { before, cupti, after }
        });
        assert!(recording.set_clocks(&clocks));
        recording.settle();
        recording
    }

    fn times(recording: &Recording) -> Vec<(u64, u64)> {
        recording.work.iter().map(|named| (named.work.start, named.work.end)).collect()
    }

    #[test]
    fn times_since_1970_are_kept_exactly_and_what_is_missing_is_counted() {
        let clocks = [[1000, 1001, 1040], [9000, 9030, 9040]];
        let recording = settled(clocks, &[(5000, 5007), (0, 0), (990, 1003), (7000, 7001)]);
        assert_eq!(times(&recording), [(990, 1003), (5000, 5007)]);
        assert_eq!((recording.unfinished, recording.dropped), (1, 1));
    }

    #[test]
    fn a_cycle_counter_that_an_earlier_profiler_left_becomes_nanoseconds() {
        // Four ticks a nanosecond.
        let recording = settled([[990, 80, 1010], [1990, 4080, 2010]], &[(480, 880)]);
        assert_eq!(times(&recording), [(1100, 1200)]);
    }

    #[test]
    fn a_function_loses_its_version_and_a_kernel_keeps_its_name() {
        assert_eq!(shown("cudaLaunchKernel_ptsz_v7000"), "cudaLaunchKernel");
        assert_eq!(shown("cuMemcpyDtoH_v2"), "cuMemcpyDtoH");
        assert_eq!(shown("cutlass_v2"), "cutlass_v2");
        assert_eq!(shown("_Z5saxpyIfEviT_PKS0_PS0_"), "saxpy<float>");
    }
}
