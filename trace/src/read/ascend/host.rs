//! The host's side of a trace view: PyTorch's operators, Python's frames and CANN's calls.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::Nanos;
use crate::intervals::Span;
use crate::read::chrome::Event;
use crate::study::Steps;
use crate::timeline::{Builder, HostEvent, HostKind, Name, Names};

/// How many of the innermost frames of an operator's `Call stack` are kept.
const STACK_FRAMES: usize = 32;

/// A thread or a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Track {
    pub pid: Name,
    pub tid: Name,
}

/// Where a flow begins or ends.
pub(super) type Moment = (Track, Nanos);

#[derive(Clone, Copy)]
struct Entry {
    track: Track,
    span: Span,
    name: Name,
    kind: HostKind,
    place: u32,
    /// Its `Call stack`, in [`Host::stacks`].
    stack: Option<Name>,
}

#[derive(Default)]
pub(super) struct Host {
    entries: Vec<Entry>,
    stacks: Names,
    /// The moments at which work was launched, each with its number.
    launches: indexmap::IndexSet<Moment, rustc_hash::FxBuildHasher>,
}

impl Host {
    /// Keeps an event if it is wanted, and says whether it was the host's.
    pub fn take(&mut self, event: &Event, track: Track, span: Span, names: &mut Names) -> bool {
        let text = event.name.text();
        let (name, kind) = match (event.category.plain(), text.split_once('@')) {
            ("python_function", _) => (&*text, HostKind::Python),
            ("user_annotation", _) => (&*text, HostKind::Annotation),
            // torch_npu files the program's own ranges under operators.
            ("cpu_op", _) if text.contains('#') || Steps::is_marker(&text) => {
                (&*text, HostKind::Annotation)
            }
            ("cpu_op", _) => (&*text, HostKind::Operator),
            (_, Some(("AscendCL", call))) => (call, HostKind::Call),
            (_, Some(("Node", "launch"))) => (&*text, HostKind::Call),
            ("enqueue" | "dequeue", _) | (_, Some(("Runtime", _))) => return true,
            _ => return false,
        };
        let stack = (kind == HostKind::Operator).then(|| event.args.pick(["Call stack"])[0]);
        let stack = stack.filter(|stack| stack.is_present());
        let stack = stack.map(|stack| self.stacks.intern(&stack.text()));
        let name = names.intern(name);
        self.entries.push(Entry { track, span, name, kind, place: event.place, stack });
        true
    }

    /// The correlation of the launch at a moment.
    pub fn launch_at(&mut self, moment: Moment) -> u64 {
        self.launches.insert_full(moment).0 as u64
    }

    pub fn finish(mut self, ids: &Names, builder: &mut Builder) {
        self.entries.sort_by_key(|entry| (entry.track, entry.span.start, Reverse(entry.span.end)));
        if self.entries.iter().all(|entry| entry.kind != HostKind::Python) {
            let frames = self.frames_from_stacks(builder);
            self.entries.splice(..0, frames);
        }
        let correlations = self.mark_launches(builder);
        // CANN's calls have a pid of their own, but run on the program's threads.
        let program = self.entries.iter().filter(|entry| entry.kind != HostKind::Call);
        let pids: FxHashMap<_, _> =
            program.map(|entry| (entry.track.tid, entry.track.pid)).collect();
        let mut threads = FxHashMap::default();
        for (at, entry) in self.entries.into_iter().enumerate() {
            let Entry { track, span, name, kind, place, .. } = entry;
            let thread = *threads.entry((track, kind == HostKind::Call)).or_insert_with(|| {
                let shared = pids.get(&track.tid).filter(|_| kind == HostKind::Call);
                builder.thread(&ids[*shared.unwrap_or(&track.pid)], &ids[track.tid])
            });
            let event = HostEvent { span, name, kind, thread, parent: None, place };
            builder.host(event, correlations.get(&at).copied());
        }
    }

    /// Older versions record no Python calls, only the stack of each operator, innermost first.
    fn frames_from_stacks(&self, builder: &mut Builder) -> Vec<Entry> {
        let stacks: Vec<Vec<_>> = (self.stacks.iter())
            .map(|(_, stack)| {
                let frames = stack.split(';').map(str::trim).filter(|frame| !frame.is_empty());
                frames.take(STACK_FRAMES).map(|frame| builder.name(frame)).collect()
            })
            .collect();
        let (mut frames, mut framed_until) = (Vec::new(), None);
        for entry in &self.entries {
            let is_outermost = framed_until <= Some((entry.track, entry.span.start));
            if let Some(stack) = entry.stack.filter(|_| is_outermost) {
                framed_until = Some((entry.track, entry.span.end));
                let frame = |name: &Name| Entry { name: *name, kind: HostKind::Python, ..*entry };
                frames.extend(stacks[stack.index()].iter().rev().map(frame));
            }
        }
        frames
    }

    /// Makes a call of each launch, and gives the correlations by position in `entries`.
    ///
    /// A flow begins with the innermost operator. That is mostly the CANN interface, as `aclnnMm`
    /// within `aten::mm`, which is to PyTorch on Ascend what `cudaLaunchKernel` is on CUDA.
    fn mark_launches(&mut self, builder: &mut Builder) -> FxHashMap<usize, u64> {
        let mut innermost = vec![None; self.launches.len()];
        for (at, entry) in self.entries.iter().enumerate() {
            if matches!(entry.kind, HostKind::Operator | HostKind::Call)
                && let Some(launch) = self.launches.get_index_of(&(entry.track, entry.span.start))
            {
                innermost[launch] = Some(at);
            }
        }
        let mut correlations = FxHashMap::default();
        for (correlation, (&(track, time), found)) in (0..).zip(self.launches.iter().zip(innermost))
        {
            let is_interface =
                |at: &usize| !builder.timeline.names[self.entries[*at].name].contains("::");
            let at = found.filter(is_interface).unwrap_or(self.entries.len());
            if at == self.entries.len() {
                let operator = found.map(|at| self.entries[at]);
                self.entries.push(Entry {
                    track,
                    span: operator.map_or(Span::lasting(time, Nanos::ZERO), |entry| entry.span),
                    name: builder.name("launch"),
                    kind: HostKind::Call,
                    place: operator.map_or(0, |entry| entry.place),
                    stack: None,
                });
            }
            self.entries[at].kind = HostKind::Call;
            correlations.insert(at, correlation);
        }
        correlations
    }
}
