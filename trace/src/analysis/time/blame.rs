//! Shares idle time among the things that the host ran in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::cause::{Cause, CauseKind, words};
use super::gaps::{Fault, Gap};
use super::site::address;
use crate::Nanos;
use crate::intervals::{Coverage, Intervals, Span};
use crate::study::{Steps, Study};
use crate::timeline::{HostEvent, HostId, HostKind};

/// A call to the runtime is a cause of its own from this length. A shorter one is its operator's.
const SLOW_CALL: Nanos = Nanos::from_micros(100);

/// What the name holds of an annotation or a Python frame that fetches a batch.
const DATA_LOADER: [&str; 4] =
    ["enumerate(DataLoader)", "enumerate(DataPipe)", "DataLoaderIter", "utils/data/dataloader.py("];

/// What an event's name says of the time spent in it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Everything inside it is the data loader's.
    Loader,
    /// The operators inside it are how it is implemented.
    Aten,
    /// It says nothing of what ran.
    Step,
    Plain,
}

impl Role {
    fn of(name: &str) -> Self {
        if name.starts_with("aten::") {
            Self::Aten
        } else if DATA_LOADER.iter().any(|sign| name.contains(sign)) {
            Self::Loader
        } else if Steps::is_marker(name) {
            Self::Step
        } else {
            Self::Plain
        }
    }
}

/// When a thread ran anything that the trace records, and when it ran the data loader.
struct Activity {
    any: Intervals,
    loader: Intervals,
}

/// The idle time of each kind and event, in the order of meeting them.
type Tally = IndexMap<(CauseKind, Option<HostId>), Nanos, FxBuildHasher>;

/// The host's side of a trace, ready to be asked what ran in some gaps.
pub(super) struct Host<'a> {
    pub study: &'a Study<'a>,
    roles: Vec<Role>,
    threads: BTreeMap<u32, Activity>,
}

impl<'a> Host<'a> {
    pub fn new(study: &'a Study<'a>) -> Self {
        let timeline = study.timeline;
        let roles: Vec<_> = timeline.names.iter().map(|(_, text)| Role::of(text)).collect();
        let threads = timeline.host.chunk_by(|a, b| a.thread == b.thread).map(|events| {
            let outermost = events.iter().filter(|event| event.parent.is_none());
            let loader = events.iter().filter(|event| roles[event.name.index()] == Role::Loader);
            let activity = Activity {
                any: outermost.map(|event| event.span).collect(),
                loader: loader.map(|event| event.span).collect(),
            };
            (events[0].thread, activity)
        });
        let threads = threads.collect();
        Self { study, roles, threads }
    }

    /// Whether the data loader had a part in a gap.
    pub fn loads_data_in(&self, gap: &Gap) -> bool {
        gap.threads(self.study.timeline)
            .filter_map(|thread| self.threads.get(&thread))
            .any(|thread| thread.loader.within(gap.span).next().is_some())
    }

    /// The causes of some gaps, longest first. Their times sum to the gaps'.
    pub fn causes(&self, gaps: impl IntoIterator<Item = Gap>) -> Vec<Cause> {
        let timeline = self.study.timeline;
        let mut tally = Tally::default();
        let mut waits = BTreeMap::<_, Vec<_>>::new();
        for gap in gaps {
            let Span { start, end } = gap.span;
            let (Fault::Host(launch) | Fault::Device(launch)) = gap.fault else {
                add(&mut tally, CauseKind::Unknown, None, gap.span.length());
                continue;
            };
            let call = timeline.event(launch);
            let launched = call.span.end.clamp(start, end);
            if gap.fault == Fault::Device(launch) {
                add(&mut tally, CauseKind::DeviceWait, Some(launch), launched - start);
                add(&mut tally, CauseKind::DeviceWait, None, end - launched);
                continue;
            }
            add(&mut tally, CauseKind::LaunchLatency, None, end - launched);
            // The backward pass has a thread of its own, which sleeps until the main one wakes it.
            let mut woke = start;
            if let Some(earlier) = gap.earlier_thread.filter(|thread| *thread != call.thread) {
                let own = self.threads.get(&call.thread);
                let first = own.and_then(|own| own.any.within(gap.span).next());
                woke = first.map_or(launched, |span| span.start.min(launched));
                waits.entry(earlier).or_default().push(Span { start, end: woke });
            }
            waits.entry(call.thread).or_default().push(Span { start: woke, end: launched });
        }
        for (thread, spans) in waits {
            self.share(thread, &spans, &mut tally);
        }
        self.name(tally)
    }

    /// Gives each moment of some spans to the innermost event that a thread ran then.
    ///
    /// The clock here runs only inside the spans, so an event's length on it is the idle time that
    /// it holds, however many devices waited.
    fn share(&self, thread: u32, spans: &[Span], tally: &mut Tally) {
        let Some(hull) = spans.iter().copied().reduce(Span::hull) else { return };
        let clock: Coverage = spans.iter().copied().collect();
        let host = &self.study.timeline.host;
        let first = host.partition_point(|event| event.thread < thread);
        let last =
            host.partition_point(|event| (event.thread, event.span.start) < (thread, hull.end));
        let mut open: Vec<(Nanos, Option<HostId>)> = Vec::new();
        let mut now = Nanos::ZERO;
        let mut run_until = |time: Nanos, open: &mut Vec<(Nanos, Option<HostId>)>| loop {
            let (end, owner) = open.last().copied().unwrap_or((time, None));
            let reached = end.min(time).max(now);
            add(tally, self.kind(owner), owner, reached - now);
            now = reached;
            if end > time || open.pop().is_none() {
                break;
            }
        };
        // Events in one busy time of the device take no time on the clock, nor do their callees.
        let mut quiet_until = hull.start;
        let ids = (first..last).filter_map(|at| at.try_into().ok().map(HostId));
        for (id, event) in ids.zip(&host[first..last]) {
            if event.span.end <= quiet_until {
                continue;
            }
            let (start, end) = (clock.before(event.span.start), clock.before(event.span.end));
            if start == end {
                quiet_until = event.span.end;
                continue;
            }
            run_until(start, &mut open);
            open.push((end, self.owner(id, event, open.last().and_then(|(_, owner)| *owner))));
        }
        run_until(clock.before(hull.end), &mut open);
    }

    /// The event that answers for the time in `event`, given the one that answers for its caller's.
    fn owner(&self, id: HostId, event: &HostEvent, outer: Option<HostId>) -> Option<HostId> {
        let role = |id| self.roles[self.study.timeline.event(id).name.index()];
        let inherits = match (outer.map(role), event.kind) {
            (Some(Role::Loader), _) | (Some(Role::Aten), HostKind::Operator) => true,
            (Some(_), HostKind::Call) => event.span.length() < SLOW_CALL,
            _ => role(id) == Role::Step,
        };
        if inherits { outer } else { Some(id) }
    }

    fn kind(&self, owner: Option<HostId>) -> CauseKind {
        let Some(event) = owner.map(|id| self.study.timeline.event(id)) else {
            return CauseKind::Untraced;
        };
        match event.kind {
            _ if self.roles[event.name.index()] == Role::Loader => CauseKind::DataLoader,
            HostKind::Operator => CauseKind::Operator,
            HostKind::Python => CauseKind::Python,
            HostKind::Call => CauseKind::Call,
            HostKind::Annotation => CauseKind::Annotation,
        }
    }

    /// Groups events into causes.
    fn name(&self, tally: Tally) -> Vec<Cause> {
        let Study { timeline, locations, .. } = self.study;
        let mut known = IndexMap::<_, _, FxBuildHasher>::default();
        let mut causes = IndexMap::<_, Cause, FxBuildHasher>::default();
        for ((kind, event), time) in tally {
            let named = event.filter(|_| kind != CauseKind::DataLoader);
            let name = named.map(|id| timeline.event(id).name);
            let line = named.and_then(|id| locations.line_of_event(id));
            let at = *known.entry((kind, name, address(line))).or_insert_with(|| {
                let name = match (kind, line) {
                    (CauseKind::Python, Some(line)) => line.name.clone(),
                    _ => words(kind, name.map(|name| &timeline.names[name])),
                };
                let line = line.map(ToString::to_string);
                let entry = causes.entry((kind, name.clone(), line.clone()));
                let at = entry.index();
                entry.or_insert(Cause { kind, name, line, time: Nanos::ZERO, events: Vec::new() });
                at
            });
            causes[at].time += time;
            causes[at].events.extend(event.map(|event| (time, event)));
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.iter_mut().for_each(Cause::keep_longest_events);
        causes.sort_by_key(|cause| Reverse(cause.time));
        causes
    }
}

fn add(tally: &mut Tally, kind: CauseKind, event: Option<HostId>, time: Nanos) {
    if time > Nanos::ZERO {
        *tally.entry((kind, event)).or_default() += time;
    }
}
