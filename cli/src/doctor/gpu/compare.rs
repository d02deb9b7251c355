//! Compares what was recorded during a step with what the job did in it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use warpwatch_profile::{Batch, Frame, ProfileType};

use super::plan::{self, Done, Kernel, Step};

/// How far a sampled time may be from the true one.
const TOLERANCE: f64 = 0.2;

/// Values by the end of their stack: its last frame, or all from a replay's marker on.
type Totals = BTreeMap<String, u64>;

fn totals(batch: &Batch, profile_type: ProfileType) -> Totals {
    let mut totals = Totals::new();
    let samples = batch.series.values().filter_map(|series| series.samples.get(&profile_type));
    for (node, weight) in samples.flat_map(|samples| &samples.weights) {
        let path = batch.stacks.path(*node);
        let replay = path.iter().position(|frame| frame.name == Frame::GRAPH_REPLAY);
        let end = &path[replay.unwrap_or(path.len().saturating_sub(1))..];
        let end: Vec<_> = end.iter().map(ToString::to_string).collect();
        *totals.entry(end.join(";")).or_default() += weight.value;
    }
    totals.retain(|_, total| *total > 0);
    totals
}

fn list(totals: &Totals) -> String {
    let items: Vec<_> = totals.iter().map(|(end, total)| format!("{total} of {end}")).collect();
    if items.is_empty() { "nothing".to_owned() } else { items.join(", ") }
}

fn frame(kernel: Kernel) -> String {
    Frame::gpu(kernel.name).to_string()
}

fn launches(batch: &Batch, run: impl IntoIterator<Item = (String, u64)>) -> Result<String> {
    let (seen, run) = (totals(batch, ProfileType::GpuLaunches), Totals::from_iter(run));
    ensure!(seen == run, "recorded {}, but the job ran {}", list(&seen), list(&run));
    Ok(format!("recorded {}, as the job ran", list(&seen)))
}

/// Each of `sizes` is of another kind, and so should end in another frame.
fn bytes(batch: &Batch, profile_type: ProfileType, sizes: &[usize]) -> Result<String> {
    let seen = totals(batch, profile_type);
    let is_seen = |size: &usize| seen.values().any(|total| *total == *size as u64);
    let agrees = seen.len() == sizes.len() && sizes.iter().all(is_seen);
    ensure!(agrees, "recorded {}, but the job's bytes were {sizes:?}", list(&seen));
    Ok(format!("recorded {}, in bytes, as the job asked", list(&seen)))
}

/// A job that spins on a busy machine also queues for a CPU, which no sample need see.
fn wait(batch: &Batch, done: &Done) -> Result<String> {
    let seen = Duration::from_nanos(totals(batch, ProfileType::GpuWait).values().sum());
    let range = done.on_cpu.mul_f64(1.0 - TOLERANCE)..done.elapsed.mul_f64(1.0 + TOLERANCE);
    let finding = format!("sampled {seen:.0?} of a wait of {:.0?}", done.elapsed);
    ensure!(!seen.is_zero() && range.contains(&seen), "{finding}");
    Ok(finding)
}

/// Says what agreed, or fails with what did not.
pub fn compare(step: Step, done: &Done, batch: &Batch) -> Result<String> {
    match step {
        Step::OpenDevice | Step::LoadKernels | Step::Pace | Step::Burst => Ok(done.found.clone()),
        Step::Allocate => bytes(batch, ProfileType::GpuAlloc, &[plan::ALLOCATED_BYTES]),
        Step::Copy => bytes(batch, ProfileType::GpuCopy, &plan::COPIED_BYTES),
        Step::Launch => launches(batch, [(frame(plan::PLAIN), plan::PLAIN_LAUNCHES)]),
        Step::LaunchEx => launches(batch, [(frame(plan::EXTENDED), plan::EXTENDED_LAUNCHES)]),
        Step::Capture => launches(batch, []),
        Step::Replay => {
            let kernels = plan::GRAPH.map(|(kernel, times)| {
                (format!("{};{}", Frame::GRAPH_REPLAY, frame(kernel)), times * plan::REPLAYS)
            });
            let replays = (Frame::GRAPH_REPLAY.to_owned(), plan::REPLAYS);
            launches(batch, kernels.into_iter().chain([replays]))
        }
        Step::Wait => wait(batch, done),
    }
}

#[cfg(test)]
mod tests {
    use warpwatch_profile::{Labels, Weight};

    use super::*;

    fn agrees(step: Step, profile_type: ProfileType, stacks: &[(&str, u64)]) -> bool {
        let mut batch = Batch::default();
        for (stack, value) in stacks {
            let frames: Vec<_> = stack.split(';').map(Frame::parse).collect();
            let series = batch.series.entry(Labels::default()).or_default();
            let weights = &mut series.samples.entry(profile_type).or_default().weights;
            weights.insert(batch.stacks.insert(&frames), Weight { value: *value, observations: 1 });
        }
        let second = Duration::from_secs(1);
        let done = Done { elapsed: second, on_cpu: second, ..Done::default() };
        compare(step, &done, &batch).is_ok()
    }

    #[test]
    fn a_miscounted_unnamed_or_only_captured_launch_is_a_mismatch() {
        let agrees = |step, stacks: &[_]| agrees(step, ProfileType::GpuLaunches, stacks);
        let (one, other) = ("a;warpwatch_plain (gpu)", "b;warpwatch_plain (gpu)");
        assert!(agrees(Step::Launch, &[(one, 400), (other, 600)]));
        assert!(!agrees(Step::Launch, &[(one, 999)]));
        assert!(!agrees(Step::Launch, &[("a;[unnamed kernel]", 1000)]));
        assert!(!agrees(Step::Capture, &[("a;warpwatch_first (gpu)", 3)]));
        assert!(!agrees(Step::Replay, &[("a;[graph replay]", 50)]));
    }

    #[test]
    fn copies_must_be_told_apart_by_direction() {
        let agrees = |stacks: &[_]| agrees(Step::Copy, ProfileType::GpuCopy, stacks);
        assert!(agrees(&[("up", 600_000), ("across", 50_000), ("down", 4000)]));
        assert!(!agrees(&[("any", 654_000)]));
    }

    #[test]
    fn a_wait_may_be_off_by_a_fifth() {
        let verdicts = [0, 700, 900, 1100, 1300].map(|millis| {
            agrees(Step::Wait, ProfileType::GpuWait, &[("main", millis * 1_000_000)])
        });
        assert_eq!(verdicts, [false, false, true, true, false]);
    }
}
