//! Gives each call its stack, and makes a thread's stacks into nested spans. It is a pure function.
//!
//! A frame's span runs over the successive stacks that have it. A launch with no stack of its own
//! ends every span, so that nothing is ever put under a caller that it was not seen under.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warpwatch_burst::event::{Call, tag};
use warpwatch_profile::{Frame, FrameIndex, FrameKind, Node, Stacks};

use super::recording::Recording;
use crate::profiler::{BURST_PERIOD_NANOS, Seeing, Sighting};

/// Bounds the memory, at 32 bytes each. Later launches have no caller.
const MOST_SPANS: usize = 4_000_000;
/// Where records were dropped, a stack from longer before a call may be that of a dropped one.
const LONGEST_LEAD_NANOS: u64 = 100_000;

/// A Python frame or an operator, as a trace names it.
#[derive(Debug, PartialEq, Eq)]
pub struct Shown {
    pub category: &'static str,
    pub name: String,
}

#[derive(Debug)]
pub struct Span {
    pub thread: u32,
    pub start: u64,
    pub end: u64,
    pub shown: Rc<Shown>,
}

#[derive(Default)]
pub struct Timeline {
    /// By thread, and each before those inside it.
    pub spans: Vec<Span>,
    /// The key of the name of the kernel behind each handle.
    pub handles: Vec<(u64, u64)>,
    /// Calls that launched a kernel or a graph, and how many of them are under a span.
    pub launches: u64,
    pub launches_with_stack: u64,
}

/// What one call began.
#[derive(Clone, Copy, Default)]
struct Begun {
    kernels: u32,
    others: u32,
    /// The name of its kernel, if that is no graph's.
    key: Option<u64>,
}

/// A stretch of a thread's time.
struct Stretch {
    start: u64,
    end: u64,
    stack: Option<Node>,
    /// `None` for a sample between calls.
    begun: Option<Begun>,
}

/// PyTorch's operator, by the C++ function through which it is called.
fn operator(function: &str) -> Option<String> {
    if let Some(node) = function.strip_prefix("torch::autograd::generated::") {
        return node.strip_suffix("::apply").map(str::to_owned);
    }
    let name = function.strip_prefix("at::_ops::")?.strip_suffix("::call")?;
    // An overload, as in `add_Tensor`, is no part of the name.
    let is_overload = |(at, _): &(usize, &str)| name[at + 1..].starts_with(char::is_uppercase);
    let end = name.match_indices('_').find(is_overload).map_or(name.len(), |(at, _)| at);
    Some(format!("aten::{}", &name[..end]))
}

fn show(Frame { kind, name, file, line, .. }: &Frame) -> Option<Shown> {
    match kind {
        FrameKind::Python => {
            Some(Shown { category: "python_function", name: format!("{file}({line}): {name}") })
        }
        FrameKind::Native => operator(name).map(|name| Shown { category: "cpu_op", name }),
        _ => None,
    }
}

struct Joiner<'a> {
    stacks: &'a Stacks,
    frames: FxHashMap<FrameIndex, Option<Rc<Shown>>>,
    /// `None` for a handle that has stood for more than one kernel.
    handles: FxHashMap<u64, Option<u64>>,
    timeline: Timeline,
}

impl Timeline {
    pub fn new(recording: &Recording, mut sightings: Vec<Sighting>, stacks: &Stacks) -> Self {
        let mut begun: FxHashMap<u32, Begun> = FxHashMap::default();
        for named in &recording.work {
            let entry = begun.entry(named.work.correlation).or_default();
            *if named.tag == tag::KERNEL { &mut entry.kernels } else { &mut entry.others } += 1;
            entry.key = (named.tag == tag::KERNEL && named.work.graph == 0).then_some(named.key);
        }
        for sighting in &mut sightings {
            sighting.start = sighting.start.wrapping_add(recording.monotonic_offset);
            sighting.end = sighting.end.wrapping_add(recording.monotonic_offset);
        }
        sightings.sort_unstable_by_key(|sighting| (sighting.thread, sighting.end));

        let mut threads: BTreeMap<u32, (&[_], &[_])> = BTreeMap::new();
        for calls in recording.calls.chunk_by(|one, other| one.0.thread == other.0.thread) {
            threads.entry(calls[0].0.thread).or_default().0 = calls;
        }
        for seen in sightings.chunk_by(|one, other| one.thread == other.thread) {
            threads.entry(seen[0].thread).or_default().1 = seen;
        }
        let (frames, handles, timeline) = Default::default();
        let mut joiner = Joiner { stacks, frames, handles, timeline };
        for (thread, (calls, seen)) in threads {
            let stretches = joiner.place(outermost(calls, &begun), seen, recording);
            joiner.add_spans(thread, &stretches);
        }
        let handles = joiner.handles.into_iter().filter_map(|(handle, key)| Some((handle, key?)));
        Self { handles: handles.collect(), ..joiner.timeline }
    }
}

/// A thread's calls, with those that others make folded into them.
fn outermost(calls: &[(Call, u64)], begun: &FxHashMap<u32, Begun>) -> Vec<Stretch> {
    let mut outer: Vec<Stretch> = Vec::new();
    for (Call { start, end, correlation, .. }, _) in calls {
        let own = begun.get(correlation).copied().unwrap_or_default();
        match outer.last_mut().filter(|last| *start < last.end) {
            Some(Stretch { begun: Some(all), end: last_end, .. }) => {
                (all.kernels, all.others) = (all.kernels + own.kernels, all.others + own.others);
                (all.key, *last_end) = (all.key.or(own.key), *end.max(last_end));
            }
            _ => outer.push(Stretch { start: *start, end: *end, stack: None, begun: Some(own) }),
        }
    }
    outer
}

impl Joiner<'_> {
    /// Puts each stack with its call, or between the calls. The result is in order, with no overlap.
    fn place(&mut self, calls: Vec<Stretch>, seen: &[Sighting], of: &Recording) -> Vec<Stretch> {
        let (mut placed, mut seen) = (Vec::<Stretch>::new(), seen.iter().peekable());
        let end = Stretch { start: of.window.end, end: of.window.end, stack: None, begun: None };
        for mut call in calls.into_iter().chain([end]) {
            let (begun, mut own) = (call.begun.unwrap_or_default(), None);
            while let Some(sighting) = seen.next_if(|sighting| sighting.end <= call.end) {
                match sighting.seeing {
                    // The probe fires just before CUPTI's clock starts, so a call's own is the last.
                    Seeing::Launch(_) | Seeing::Replay | Seeing::Copy => own = Some(sighting),
                    Seeing::Sample | Seeing::Wait if sighting.end > call.start => {
                        call.stack = Some(sighting.stack);
                    }
                    Seeing::Sample | Seeing::Wait => {
                        let is_point = sighting.seeing == Seeing::Sample;
                        let reach = if is_point { BURST_PERIOD_NANOS / 2 } else { 0 };
                        let earliest = placed.last().map_or(of.window.start, |last| last.end);
                        let start = sighting.start.saturating_sub(reach).max(earliest);
                        let end = (sighting.end + reach).min(call.start);
                        let stack = Some(sighting.stack);
                        placed.extend((start < end).then_some(Stretch {
                            start,
                            end,
                            stack,
                            begun: None,
                        }));
                    }
                }
            }
            // One of another kind is of a call that CUPTI did not record.
            let own = own.filter(|own| match own.seeing {
                Seeing::Launch(_) => begun.kernels > 0,
                Seeing::Copy => begun.others > 0,
                _ => begun.kernels + begun.others > 0,
            });
            let own = own.filter(|own| {
                of.dropped == 0 || call.start.saturating_sub(own.end) <= LONGEST_LEAD_NANOS
            });
            if let (Some(Seeing::Launch(handle)), 1, Some(key)) =
                (own.map(|own| own.seeing), begun.kernels, begun.key)
            {
                let known = self.handles.entry(handle).or_insert(Some(key));
                *known = known.filter(|known| *known == key);
            }
            call.stack = own.map(|own| own.stack).or(call.stack);
            self.timeline.launches += u64::from(begun.kernels > 0);
            placed.push(call);
        }
        placed
    }

    /// Root first.
    fn shown(&mut self, mut node: Node) -> Vec<Rc<Shown>> {
        let mut shown = Vec::new();
        while let Some((parent, frame)) = self.stacks.split(node) {
            let make = || show(self.stacks.frame(frame)).map(Rc::new);
            shown.extend(self.frames.entry(frame).or_insert_with(make).clone());
            node = parent;
        }
        shown.reverse();
        shown
    }

    fn add_spans(&mut self, thread: u32, stretches: &[Stretch]) {
        let mut open: Vec<usize> = Vec::new();
        for &Stretch { start, end, stack, begun } in stretches {
            let began_work = begun.is_some_and(|begun| begun.kernels + begun.others > 0);
            if stack.is_none() && !began_work {
                continue;
            }
            let stack = stack.filter(|_| self.timeline.spans.len() < MOST_SPANS);
            let shown = stack.map(|stack| self.shown(stack)).unwrap_or_default();
            let is_launch = begun.is_some_and(|begun| begun.kernels > 0);
            self.timeline.launches_with_stack += u64::from(is_launch && !shown.is_empty());
            let spans = &mut self.timeline.spans;
            let is_same =
                |(span, frame): &(&usize, &Rc<Shown>)| Rc::ptr_eq(&spans[**span].shown, frame);
            open.truncate(open.iter().zip(&shown).take_while(is_same).count());
            for span in &open {
                spans[*span].end = end;
            }
            for shown in shown.into_iter().skip(open.len()) {
                open.push(spans.len());
                spans.push(Span { thread, start, end, shown });
            }
        }
    }
}

#[cfg(test)]
mod tests;
