//! Gathers the events of one rank into a timeline.

use rustc_hash::{FxHashMap, FxHashSet};

use super::args::{self, Described};
use super::category::{Category, Holdings};
use crate::intervals::Span;
use crate::read::chrome::Event;
use crate::timeline::{Builder, DeviceMark, HostEvent, HostKind, WorkKind};
use crate::{Nanos, Timeline};

/// No recording begins at time zero and has all its other events this much later.
const A_DAY: Nanos = Nanos::from_micros(24 * 3600 * 1_000_000);

/// An event that has been read but for its end.
enum Item {
    Work(Described),
    Host(HostEvent, Option<u64>),
    Mark(DeviceMark),
}

impl Item {
    fn span(&mut self) -> &mut Span {
        match self {
            Self::Work(Described { work, .. }) => &mut work.span,
            Self::Host(event, _) => &mut event.span,
            Self::Mark(mark) => &mut mark.span,
        }
    }
}

#[derive(Default)]
pub(super) struct Recording {
    builder: Builder,
    pub holdings: Holdings,
    works: u64,
    /// The `B` events that await their `E`, by process and thread. Those of no use hold a place.
    begun: FxHashMap<(String, String), Vec<Option<Box<Item>>>>,
    /// Events at time zero, which is what CUPTI writes for a time that it failed to take.
    at_zero: Vec<Item>,
    /// The start of the first of the others.
    earliest: Option<Nanos>,
    /// Copies and memsets that wait for the size that their call gave.
    unsized_copies: Vec<Described>,
    /// The sizes that calls gave, by correlation id.
    sizes: FxHashMap<u64, u64>,
}

impl Recording {
    pub fn has_work(&self) -> bool {
        self.works > 0
    }

    pub fn take(&mut self, event: &Event<'_>) {
        let track = || (event.pid.plain().to_owned(), event.tid.plain().to_owned());
        match event.phase.plain() {
            "X" | "" => {
                if let Some(item) = self.item(event) {
                    self.add(item);
                }
            }
            "B" => {
                let item = self.item(event).map(Box::new);
                self.begun.entry(track()).or_default().push(item);
            }
            "E" => match (self.begun.get_mut(&track()).and_then(Vec::pop), event.time.micros()) {
                (Some(Some(mut item)), Some(end)) => {
                    let span = item.span();
                    span.end = end.max(span.start);
                    self.add(*item);
                }
                (Some(None), _) => {}
                _ => self.builder.timeline.source.skipped_events += 1,
            },
            "i" | "I" if matches!(event.name.plain(), "[memory]" | "[OutOfMemory]") => {
                if let Some(time) = self.start(event) {
                    let sample = args::memory(&mut self.builder, event, time);
                    self.builder.timeline.memory.extend(sample);
                }
            }
            _ => {}
        }
    }

    fn start(&mut self, event: &Event<'_>) -> Option<Nanos> {
        let time = event.time.micros();
        self.builder.timeline.source.skipped_events += u64::from(time.is_none());
        time
    }

    fn span(&mut self, event: &Event<'_>) -> Option<Span> {
        let (start, length) = (self.start(event)?, event.duration.micros());
        if length.map_or(event.duration.is_present(), |length| length < Nanos::ZERO) {
            self.holdings.lengthless += 1;
        }
        Some(Span::lasting(start, length.unwrap_or_default()))
    }

    fn item(&mut self, event: &Event<'_>) -> Option<Item> {
        match Category::of(event.category.plain()) {
            Category::Work(kind) => {
                let span = self.span(event);
                self.holdings.timeless += u64::from(span.is_none());
                return Some(Item::Work(args::work(&mut self.builder, event, kind, span?)));
            }
            Category::Host(kind) => return self.host(event, kind),
            Category::Mark => {
                let (span, name) = (self.span(event)?, self.builder.name(&event.name.text()));
                let device = args::track(event.pid).unwrap_or(0);
                return Some(Item::Mark(DeviceMark { span, name, device }));
            }
            Category::Counters => self.holdings.counters += 1,
            Category::Mtia => self.holdings.mtia += 1,
            Category::Other => {}
        }
        None
    }

    fn host(&mut self, event: &Event<'_>, kind: HostKind) -> Option<Item> {
        let (span, name) = (self.span(event)?, self.builder.name(&event.name.text()));
        let thread = self.builder.thread(event.pid.plain(), event.tid.plain());
        let (correlation, bytes) = if kind == HostKind::Call {
            args::call(&mut self.builder, event)
        } else {
            (None, None)
        };
        self.sizes.extend(correlation.zip(bytes));
        self.holdings.host += 1;
        self.holdings.calls += u64::from(kind == HostKind::Call);
        let event = HostEvent { span, name, kind, thread, parent: None, place: event.place };
        Some(Item::Host(event, correlation))
    }

    fn add(&mut self, mut item: Item) {
        self.works += u64::from(matches!(item, Item::Work(_)));
        let start = item.span().start;
        if start == Nanos::ZERO {
            self.at_zero.push(item);
        } else {
            self.earliest = Some(self.earliest.map_or(start, |earliest| earliest.min(start)));
            self.keep(item);
        }
    }

    fn keep(&mut self, item: Item) {
        match item {
            Item::Work(copy)
                if copy.work.kind != WorkKind::Kernel && copy.detail.bytes.is_none() =>
            {
                self.unsized_copies.push(copy);
            }
            Item::Work(described) => self.keep_work(described),
            Item::Host(event, correlation) => self.builder.host(event, correlation),
            Item::Mark(mark) => self.builder.timeline.device_marks.push(mark),
        }
    }

    fn keep_work(&mut self, Described { mut work, detail, correlation }: Described) {
        work.detail = self.builder.detail(detail);
        self.builder.work(work, correlation);
    }

    fn note(&mut self, count: u64, what: &str) {
        if count > 0 {
            self.builder.timeline.source.notes.push(format!("Events {what}: {count}."));
        }
    }

    fn skip(&mut self, count: usize, why: &str) {
        self.builder.timeline.source.skipped_events += count as u64;
        self.note(count as u64, &format!("left out because {why}"));
    }

    pub fn finish(mut self) -> Timeline {
        let at_zero = std::mem::take(&mut self.at_zero);
        let work_at_zero = at_zero.iter().filter(|item| matches!(item, Item::Work(_))).count();
        if self.earliest > Some(A_DAY) && (work_at_zero as u64) < self.works {
            self.skip(at_zero.len(), "the profiler gave them a time of zero");
        } else {
            for item in at_zero {
                self.keep(item);
            }
        }
        self.skip(self.begun.values().flatten().flatten().count(), "they begin and never end");
        self.note(self.holdings.lengthless, "that count as instant, for want of a valid duration");
        for mut copy in std::mem::take(&mut self.unsized_copies) {
            copy.detail.bytes = copy.correlation.and_then(|key| self.sizes.get(&key).copied());
            self.keep_work(copy);
        }
        let mut timeline = self.builder.finish();
        note_processes(&mut timeline);
        timeline
    }
}

fn note_processes(timeline: &mut Timeline) {
    let threads: FxHashSet<_> =
        timeline.work.iter().filter_map(|work| Some(timeline.event(work.launch?).thread)).collect();
    let processes: FxHashSet<_> =
        threads.iter().map(|thread| &timeline.threads[*thread as usize].pid).collect();
    if let count @ 2.. = processes.len() {
        timeline.source.notes.push(format!(
            "{count} processes launched work in this trace, and are reported as one. To compare \
             them as ranks, analyse a file of each."
        ));
    }
}
