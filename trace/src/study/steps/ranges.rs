//! The stretches of time that annotations mark as steps, on the host and on the devices.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::marker::Marker;
use crate::intervals::Span;
use crate::timeline::{HostKind, Name};
use crate::{Nanos, Timeline};

/// One step's annotation, with those inside it folded in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Range {
    pub span: Span,
    pub name: Name,
    pub marker: Marker,
}

impl Range {
    pub fn middle(&self) -> Nanos {
        self.span.start + self.span.length().per(2)
    }
}

/// The position of the step that a moment belongs to. A serving step lasts until the next one,
/// since engines sample its tokens after its annotation has closed.
pub(super) fn find(ranges: &[Range], time: Nanos) -> Option<usize> {
    let at = ranges.partition_point(|range| range.span.start <= time).checked_sub(1)?;
    (ranges[at].marker.serving || time <= ranges[at].span.end).then_some(at)
}

/// A trace's step annotations, each list in order.
pub(super) struct Ranges {
    /// By the number of the process.
    pub host: BTreeMap<usize, Vec<Range>>,
    pub device: Vec<Range>,
    /// The number of each thread's process.
    pub processes: Vec<usize>,
}

impl Ranges {
    pub fn new(timeline: &Timeline) -> Self {
        let markers: Vec<_> = timeline.names.iter().map(|(_, text)| Marker::parse(text)).collect();
        let range = |span, name: Name| Some(Range { span, name, marker: markers[name.index()]? });
        let mut numbers = FxHashMap::default();
        let processes: Vec<_> = (timeline.threads.iter().enumerate())
            .map(|(thread, ids)| *numbers.entry(&ids.pid).or_insert(thread))
            .collect();

        // Before 2022 an annotation was recorded as an operator.
        let on_host: Vec<_> = (timeline.host.iter())
            .filter(|event| matches!(event.kind, HostKind::Annotation | HostKind::Operator))
            .filter_map(|event| Some((event.thread, range(event.span, event.name)?)))
            .collect();
        let mut device: Vec<_> =
            timeline.device_marks.iter().filter_map(|mark| range(mark.span, mark.name)).collect();

        // One step of the profiler can hold many of an engine's.
        let serving =
            on_host.iter().map(|(_, range)| range).chain(&device).any(|range| range.marker.serving);
        device.retain(|range| range.marker.serving == serving);
        let mut host = BTreeMap::<_, Vec<_>>::new();
        for (thread, range) in on_host {
            if range.marker.serving == serving {
                host.entry(processes[thread as usize]).or_default().push(range);
            }
        }
        host.values_mut().for_each(fold_nested);
        if serving {
            fold_nested(&mut device);
        } else {
            device = join_by_name(device);
        }
        Self { host, device, processes }
    }
}

/// Sorts ranges, and folds each that lies mostly in the one before into it.
fn fold_nested(ranges: &mut Vec<Range>) {
    ranges.sort_by_key(|range| (range.span.start, Reverse(range.span.end)));
    ranges.dedup_by(|inner, outer| {
        let nested = inner.middle() < outer.span.end;
        if nested {
            outer.span = outer.span.hull(inner.span);
            outer.marker.complete(inner.marker);
        }
        nested
    });
}

/// A numbered step has a mark on each stream that it used.
fn join_by_name(marks: Vec<Range>) -> Vec<Range> {
    let mut steps = IndexMap::new();
    for mark in marks {
        let step = steps.entry(mark.name).or_insert(mark);
        step.span = step.span.hull(mark.span);
    }
    steps.into_values().collect()
}
