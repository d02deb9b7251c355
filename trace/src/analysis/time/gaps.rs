//! The times at which a device ran nothing.

use super::breakdown::Track;
use crate::Timeline;
use crate::intervals::Span;
use crate::timeline::HostId;

/// Who kept a device waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// This launch of the next work began after the gap had.
    Host(HostId),
    /// This launch of the next work had already begun.
    Device(HostId),
    /// The trace has no launch for the next work.
    Unknown,
}

/// An idle time of one device, or a part of one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    pub span: Span,
    pub device: u32,
    /// The position of the work that ends it.
    pub next: usize,
    pub fault: Fault,
    /// The thread that launched the work before it.
    pub earlier_thread: Option<u32>,
}

impl Gap {
    /// The part of it that lies in a span, if any does.
    pub fn within(&self, span: Span) -> Option<Self> {
        let span =
            Span { start: self.span.start.max(span.start), end: self.span.end.min(span.end) };
        (span.start < span.end).then_some(Self { span, ..*self })
    }

    /// The threads that the device may have waited for, if the host is at fault.
    pub fn threads(&self, timeline: &Timeline) -> impl Iterator<Item = u32> + use<> {
        let threads = match self.fault {
            Fault::Host(launch) => [Some(timeline.event(launch).thread), self.earlier_thread],
            _ => [None; 2],
        };
        threads.into_iter().flatten()
    }
}

/// Every gap, by device and then by time.
pub(super) fn find(timeline: &Timeline, tracks: &[Track]) -> Vec<Gap> {
    let mut gaps = Vec::new();
    for track in tracks {
        let (mut reach, mut earlier_thread) = (track.span.start, None);
        for &next in &track.work {
            let work = &timeline.work[next];
            if work.span.start > reach {
                let fault = match work.launch {
                    Some(call) if timeline.event(call).span.start > reach => Fault::Host(call),
                    Some(call) => Fault::Device(call),
                    None => Fault::Unknown,
                };
                let span = Span { start: reach, end: work.span.start };
                gaps.push(Gap { span, device: track.device, next, fault, earlier_thread });
            }
            if work.span.end >= reach {
                reach = work.span.end;
                earlier_thread = work.launch.map(|call| timeline.event(call).thread);
            }
        }
    }
    gaps
}
