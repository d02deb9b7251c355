//! The wait, at the start of a trace, for work that was queued before the recording began.

use rustc_hash::FxHashSet;

use crate::intervals::Span;
use crate::timeline::Format;
use crate::{Nanos, Timeline};

/// The wait begins within this part of the trace, and is longer than it.
const PART: usize = 100;
const SHORTEST: Nanos = Nanos::from_micros(100);

/// The time in which a stream's first recorded work, launched as the trace began, waited while the
/// trace shows nothing. A profiler may record only what is launched after it starts.
pub(super) fn find(timeline: &Timeline) -> Option<Span> {
    // On Ascend a launch only joins a queue on the host, which explains such a wait.
    if timeline.source.format == Format::Ascend {
        return None;
    }
    let whole = timeline.work.iter().map(|work| work.span).reduce(Span::hull)?;
    let part = whole.length().per(PART);
    let (mut reach, mut streams) = (whole.start, FxHashSet::default());
    for work in &timeline.work {
        if reach - whole.start > part {
            break;
        }
        if streams.insert((work.device, work.stream))
            && let Some(launch) = work.launch
        {
            let start = reach.max(timeline.event(launch).span.end);
            if start - whole.start <= part && work.span.start - start > part.max(SHORTEST) {
                return Some(Span { start, end: work.span.start });
            }
        }
        reach = reach.max(work.span.end);
    }
    None
}
