//! Autograd runs the backward pass on threads of its own, which have no Python frames. Their work
//! belongs to the call of `backward` that waits for it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Timeline;
use crate::timeline::{HostId, HostKind};

/// For each outermost event of an autograd thread, the Python call that waited for it.
pub(super) fn callers(timeline: &Timeline) -> FxHashMap<HostId, HostId> {
    let (mut is_node, mut is_call) = (Vec::new(), Vec::new());
    for (_, name) in timeline.names.iter() {
        let node = name.trim_end_matches(|c: char| c.is_ascii_digit());
        is_node.push(name.starts_with("autograd::engine::") || node.ends_with("Backward"));
        let function = name.rsplit_once("): ").filter(|(path, _)| path.contains("torch/autograd/"));
        is_call.push(matches!(function, Some((_, "backward" | "grad" | "_engine_run_backward"))));
    }
    let (mut nodes, mut calls) = (Vec::new(), Vec::new());
    for (id, event) in (0..).map(HostId).zip(&timeline.host) {
        if event.kind == HostKind::Python && is_call[event.name.index()] {
            calls.push((id, event));
        } else if event.parent.is_none() && is_node[event.name.index()] {
            nodes.push((id, event));
        }
    }
    // A checkpoint calls `backward` again from an autograd thread. Leaving that out rules out cycles.
    let autograd: FxHashSet<_> = nodes.iter().map(|(_, event)| event.thread).collect();
    calls.retain(|(_, event)| !autograd.contains(&event.thread));
    let process = |thread: u32| timeline.threads.get(thread as usize).map(|thread| &thread.pid);
    calls.sort_by_key(|(_, call)| (process(call.thread), call.span.start));
    let caller = nodes.into_iter().filter_map(|(id, node)| {
        let key = (process(node.thread), node.span.start);
        let after =
            calls.partition_point(|(_, call)| (process(call.thread), call.span.start) <= key);
        let (caller, call) = calls[after.checked_sub(1)?];
        (process(call.thread) == key.0 && call.span.contains(key.1)).then_some((id, caller))
    });
    caller.collect()
}
