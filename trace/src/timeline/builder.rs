//! Turns events in any order into a timeline: sorted, nested, and linked to their launches.

use rustc_hash::FxHashMap;

use super::{Detail, HostEvent, HostId, Name, Thread, Timeline, Work, launches, nesting};
use crate::Nanos;
use crate::intervals::Span;

/// A timeline that is being read. Times are the trace's own until [`Self::finish`].
#[derive(Debug, Default)]
pub struct Builder {
    /// Everything but `work`, `host`, `threads` and `details` is filled in here directly.
    pub timeline: Timeline,
    threads: FxHashMap<(String, String), u32>,
    last_thread: u32,
    work: Vec<(Work, Option<u64>)>,
    host: Vec<(HostEvent, Option<u64>)>,
}

fn narrow(index: usize) -> u32 {
    u32::try_from(index).unwrap_or(u32::MAX)
}

impl Builder {
    /// The name for a text.
    pub fn name(&mut self, text: &str) -> Name {
        self.timeline.names.intern(text)
    }

    /// The number of a thread.
    pub fn thread(&mut self, pid: &str, tid: &str) -> u32 {
        let threads = &mut self.timeline.threads;
        let last = threads.get(self.last_thread as usize);
        if last.is_some_and(|last| last.tid == tid && last.pid == pid) {
            return self.last_thread;
        }
        self.last_thread =
            *self.threads.entry((pid.to_owned(), tid.to_owned())).or_insert_with(|| {
                threads.push(Thread { pid: pid.to_owned(), tid: tid.to_owned() });
                narrow(threads.len() - 1)
            });
        self.last_thread
    }

    /// Keeps a detail, and gives the value for [`Work::detail`].
    pub fn detail(&mut self, detail: Detail) -> Option<u32> {
        (detail != Detail::default()).then(|| {
            self.timeline.details.push(detail);
            narrow(self.timeline.details.len() - 1)
        })
    }

    /// Adds work, whose launch will be the host event with the same `correlation`.
    pub fn work(&mut self, work: Work, correlation: Option<u64>) {
        self.work.push((work, correlation));
    }

    /// Adds a host event, whose `parent` will be worked out.
    pub fn host(&mut self, event: HostEvent, correlation: Option<u64>) {
        self.host.push((event, correlation));
    }

    /// Sorts, nests and links the events, and moves the first to time zero.
    pub fn finish(mut self) -> Timeline {
        let mut timeline = self.timeline;
        self.host.sort_by_key(|(event, _)| nesting::order(event));
        let mut calls = Vec::new();
        timeline.host = (self.host.into_iter().enumerate())
            .map(|(at, (event, correlation))| {
                calls.extend(correlation.map(|key| (key, HostId(narrow(at)))));
                event
            })
            .collect();
        timeline.host.shrink_to_fit();
        nesting::nest(&mut timeline.host);
        timeline.work = launches::link(&timeline, calls, self.work);
        timeline.work.sort_by_key(|work| work.span);
        timeline.device_marks.sort_by_key(|mark| mark.span);
        timeline.memory.sort_by_key(|sample| sample.time);
        rebase(&mut timeline);
        timeline
    }
}

fn rebase(timeline: &mut Timeline) {
    let work = timeline.work.iter().map(|work| work.span.start);
    let host = timeline.host.iter().map(|event| event.span.start);
    let origin = work.chain(host).min().unwrap_or(Nanos::ZERO);
    let shift =
        |span: &mut Span| *span = Span { start: span.start - origin, end: span.end - origin };
    timeline.work.iter_mut().for_each(|work| shift(&mut work.span));
    timeline.host.iter_mut().for_each(|event| shift(&mut event.span));
    timeline.device_marks.iter_mut().for_each(|mark| shift(&mut mark.span));
    timeline.memory.iter_mut().for_each(|sample| sample.time -= origin);
    timeline.source.origin = origin;
}
