//! Each step's time in the terms of the profiler's `step_trace_time.csv`, from the kernels.

use std::collections::BTreeMap;

use super::npu::{Kernel, Npu};
use crate::Nanos;
use crate::intervals::{Intervals, Span};
use crate::read::ascend::StepTime;

/// The table, and its largest difference from the profiler's own.
pub(super) fn table(npu: &Npu) -> (Vec<StepTime>, Option<Nanos>) {
    if npu.extras.untimed {
        return (npu.extras.steps.clone(), None);
    }
    let list = &npu.study.steps.list;
    let numbers: Vec<Option<u64>> =
        list.iter().map(|step| step.name.strip_prefix("ProfilerStep#")?.parse().ok()).collect();
    let began: BTreeMap<_, _> = (numbers.iter().zip(list))
        .filter_map(|(number, step)| Some(((*number)?, step.host?.start)))
        .collect();
    let mut steps = BTreeMap::<_, Vec<Kernel>>::new();
    for kernel in &npu.kernels {
        let step = kernel.facts.step.or_else(|| numbers[npu.study.steps.of(kernel.at)?]);
        steps.entry((step, kernel.work.device)).or_default().push(*kernel);
    }
    let rows: Vec<_> = (steps.into_iter())
        .map(|((step, device), kernels)| {
            let began = step.and_then(|step| began.get(&step).copied());
            let device = (npu.busy.len() > 1).then_some(device);
            StepTime { step, device, ..measure(&kernels, began) }
        })
        .collect();
    let difference = difference(&rows, &npu.extras.steps);
    (rows, difference)
}

fn measure(kernels: &[Kernel], began: Option<Nanos>) -> StepTime {
    let [computing, communication] = [false, true].map(|collectives| {
        let own = kernels.iter().filter(|kernel| kernel.is_collective() == collectives);
        own.map(|kernel| kernel.work.span).collect::<Intervals>()
    });
    let span = kernels.iter().map(|kernel| kernel.work.span).reduce(Span::hull).unwrap_or_default();
    let overlapped = computing.intersection(&communication).length();
    let (computing, communication) = (computing.length(), communication.length());
    StepTime {
        computing,
        communication,
        overlapped,
        not_overlapped: communication - overlapped,
        free: span.length() - computing - (communication - overlapped),
        preparing: began.map(|began| (span.start - began).max(Nanos::ZERO)),
        ..StepTime::default()
    }
}

/// Free is not compared: the profiler also gives a step the idle time before its first kernel.
fn difference(ours: &[StepTime], theirs: &[StepTime]) -> Option<Nanos> {
    let several = ours.iter().any(|row| row.device.is_some());
    let key = |row: &StepTime| (row.step, row.device.filter(|_| several));
    let theirs: BTreeMap<_, _> = theirs.iter().map(|row| (key(row), row)).collect();
    let times = |row: &StepTime| [row.computing, row.communication, row.overlapped];
    let pairs = ours.iter().filter_map(|row| Some((times(row), times(theirs.get(&key(row))?))));
    pairs.flat_map(|(a, b)| a.into_iter().zip(b)).map(|(a, b)| a.max(b) - a.min(b)).max()
}
