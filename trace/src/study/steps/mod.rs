//! The steps of a trace, and for a serving engine the stage of each.

mod backlog;
mod marker;
mod ranges;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::marker::Marker;
use self::ranges::{Range, Ranges, find};
use crate::Timeline;
use crate::intervals::Span;
use crate::timeline::Work;

/// What a serving engine's step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Reads prompts.
    Prefill,
    /// Makes the next token of each request.
    Decode,
    /// Does both in one batch.
    Mixed,
}

impl Stage {
    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::Mixed => "mixed",
        }
    }
}

/// One turn of a training or serving loop.
#[derive(Clone, Debug)]
pub struct Step {
    /// Its annotation.
    pub name: String,
    /// Its stage, if it is a serving engine's.
    pub stage: Option<Stage>,
    /// How many requests it served.
    pub requests: Option<u64>,
    /// How many tokens it took in.
    pub tokens: Option<u64>,
    /// When the host ran it.
    pub host: Option<Span>,
    /// From its first work on a device to its last.
    pub device: Option<Span>,
}

/// A trace's steps.
#[derive(Debug)]
pub struct Steps {
    /// The steps that ran anything on a device, in order.
    pub list: Vec<Step>,
    backlog: Option<Span>,
    of_work: Vec<Option<u32>>,
    stage_of_file: Option<Stage>,
}

impl Steps {
    pub(super) fn new(timeline: &Timeline) -> Self {
        let ranges = Ranges::new(timeline);
        // In a merged trace, one process's steps stand for those of all the ranks.
        let lead = ranges.host.values().rev().max_by_key(|own| own.len());
        let linked = timeline.work.iter().any(|work| work.launch.is_some());
        let lead = lead.filter(|_| linked || ranges.device.is_empty());
        let steps = lead.unwrap_or(&ranges.device);
        let found = if lead.is_some() && linked {
            by_launch(timeline, &ranges, steps)
        } else {
            timeline.work.iter().map(|work| find(steps, work.span.start)).collect()
        };

        let stage_of_file = marker::stage_of_file(&timeline.source.name);
        let mut list = Vec::new();
        let mut positions = Vec::new();
        for (range, device) in steps.iter().zip(device_spans(&timeline.work, &found, steps.len())) {
            positions.push(u32::try_from(list.len()).ok());
            if device.is_some() {
                list.push(Step {
                    name: timeline.names[range.name].to_owned(),
                    stage: range.marker.stage.or(stage_of_file),
                    requests: range.marker.requests,
                    tokens: range.marker.tokens,
                    host: lead.map(|_| range.span),
                    device,
                });
            }
        }
        let of_work = found.into_iter().map(|step| positions[step?]).collect();
        Self { list, backlog: backlog::find(timeline), of_work, stage_of_file }
    }

    /// Whether an annotation of this name marks a step.
    pub fn is_marker(name: &str) -> bool {
        Marker::parse(name).is_some()
    }

    /// When the trace opens with a wait for work that was queued before it began.
    pub fn backlog(&self) -> Option<Span> {
        self.backlog
    }

    /// A step's time on the devices, from when any work queued before the trace had ended.
    pub fn after_backlog(&self, span: Span) -> Span {
        let end = self.backlog.map(|backlog| backlog.end).filter(|end| *end <= span.end);
        Span { start: end.map_or(span.start, |end| end.max(span.start)), ..span }
    }

    /// The position in `list` of the step that launched the work at a position.
    pub fn of(&self, work: usize) -> Option<usize> {
        self.of_work[work].map(|step| step as usize)
    }

    /// The stage of the work at a position: its step's, or else the one in the file's name.
    pub fn stage_of(&self, work: usize) -> Option<Stage> {
        self.of(work).map_or(self.stage_of_file, |step| self.list[step].stage)
    }
}

/// The step in which each piece of work was launched, from whichever thread.
fn by_launch(timeline: &Timeline, ranges: &Ranges, steps: &[Range]) -> Vec<Option<usize>> {
    let marked = steps_of_marks(&ranges.device, steps);
    let step_of = |work: &Work| {
        let Some(launch) = work.launch.map(|launch| timeline.event(launch)) else {
            let mark = find(&ranges.device, work.span.start)?;
            return marked[mark].filter(|_| work.span.start <= ranges.device[mark].span.end);
        };
        match ranges.host.get(&ranges.processes[launch.thread as usize]) {
            Some(own) if !std::ptr::eq(own.as_slice(), steps) => {
                find(steps, own[find(own, launch.span.start)?].middle())
            }
            _ => find(steps, launch.span.start),
        }
    };
    let mut found: Vec<_> = timeline.work.iter().map(step_of).collect();

    // Work whose launch was lost joins the step before it on its stream, if that step is still
    // running. What leads a stream was launched before any recorded step.
    let spans = device_spans(&timeline.work, &found, steps.len());
    let mut latest = FxHashMap::default();
    for (work, step) in timeline.work.iter().zip(&mut found) {
        let stream = (work.device, work.stream);
        if let Some(step) = *step {
            latest.insert(stream, step);
        } else if work.launch.is_none() {
            *step = (latest.get(&stream).copied())
                .filter(|step| spans[*step].is_some_and(|span| span.contains(work.span.start)));
        }
    }
    found
}

/// The step of each device mark. Names can repeat, so a name's marks pair with its steps in order,
/// and only if there are as many of each.
fn steps_of_marks(marks: &[Range], steps: &[Range]) -> Vec<Option<usize>> {
    let mut by_name = FxHashMap::<_, [Vec<usize>; 2]>::default();
    for (side, ranges) in [marks, steps].into_iter().enumerate() {
        for (at, range) in ranges.iter().enumerate() {
            by_name.entry(range.name).or_default()[side].push(at);
        }
    }
    let mut paired = vec![None; marks.len()];
    for [marks, steps] in by_name.into_values().filter(|[a, b]| a.len() == b.len()) {
        for (mark, step) in marks.into_iter().zip(steps) {
            paired[mark] = Some(step);
        }
    }
    paired
}

fn device_spans(work: &[Work], found: &[Option<usize>], steps: usize) -> Vec<Option<Span>> {
    let mut spans = vec![None; steps];
    for (work, step) in work.iter().zip(found) {
        if let Some(step) = *step {
            spans[step] = Some(work.span.hull(spans[step].unwrap_or(work.span)));
        }
    }
    spans
}
