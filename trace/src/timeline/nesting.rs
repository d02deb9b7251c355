//! Works out which host event called which, from their times alone.
//!
//! Events on one thread do not always nest. An annotation begins inside Python's `__enter__` and
//! ends inside `__exit__`; old traces round times to the microsecond; and runtime calls are timed
//! by another clock than the operators around them.

use std::cmp::Reverse;

use super::{HostEvent, HostId, HostKind};
use crate::{Nanos, limits};

/// How far rounding can carry a callee's end past its caller's.
const ROUNDING: Nanos = Nanos::from_micros(1);

/// Sorts by thread and start, with each caller before its callees.
pub(super) fn order(event: &HostEvent) -> impl Ord + use<> {
    let is_call = event.kind == HostKind::Call;
    (event.thread, event.span.start, is_call, Reverse(event.span.end), event.kind as u8)
}

/// Sets the parent of each event. They must be in [`order`].
pub(super) fn nest(events: &mut [HostEvent]) {
    let (mut open, mut crossed) = (Vec::<u32>::new(), Vec::new());
    for (id, at) in (0..).zip(0..events.len()) {
        let event = events[at];
        while let Some(outer) = open.pop_if(|outer| !encloses(&events[*outer as usize], &event)) {
            if crosses(&events[outer as usize], &event) {
                crossed.push(outer);
            }
        }
        events[at].parent = open.last().copied().map(HostId);
        if open.len() + crossed.len() < limits::STACK_DEPTH {
            open.push(id);
        }
        open.extend(crossed.drain(..).rev());
    }
}

/// Whether a range that outlives a frame was opened in it. The frame keeps its remaining callees.
fn crosses(frame: &HostEvent, range: &HostEvent) -> bool {
    frame.kind == HostKind::Python
        && matches!(range.kind, HostKind::Annotation | HostKind::Operator)
        && frame.thread == range.thread
        && frame.span.contains(range.span.start)
}

fn encloses(outer: &HostEvent, inner: &HostEvent) -> bool {
    let inside = outer.span.end - inner.span.start;
    let overhang = inner.span.end - outer.span.end;
    let mostly_inside = inside > overhang.max(Nanos::ZERO);
    outer.thread == inner.thread
        && match (outer.kind == HostKind::Call, inner.kind == HostKind::Call) {
            (true, false) => false,
            // A call cannot outlive its caller, so any overhang is the clocks' doing.
            (false, true) => inside >= overhang.max(Nanos::ZERO),
            _ => mostly_inside && overhang <= ROUNDING,
        }
}
