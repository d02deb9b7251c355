//! Follows graph captures, so that work which was only captured shows under the replays that run it.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warpwatch_ebpf::call::Call;
use warpwatch_ebpf::record::Operation;

use super::functions::{Meaning, function};
use crate::symbol::Symbol;

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: u64 = 2;
/// Bounds each table. A serving engine has a few thousand graphs.
const MOST_ENTRIES: usize = 1 << 15;

/// A stream's handle, and for a thread's default stream, the thread.
type Stream = (u64, u64);

/// What one replay runs: a class, what it was of, and the launches or bytes.
pub type Contents = Vec<(u8, Rc<Symbol>, u64)>;

/// A capture that has ended.
pub struct Captured {
    pub began: u64,
    /// Amounts by class and subject.
    pub amounts: BTreeMap<(u8, u64), u64>,
}

#[derive(Default)]
pub struct Graphs {
    /// By the stream on which each began.
    open: FxHashMap<Stream, Captured>,
    /// The streams and events that are part of a capture, with the stream on which it began.
    streams: FxHashMap<Stream, Stream>,
    events: FxHashMap<u64, Stream>,
    /// By graph, and by executable graph. Only those that were seen whole.
    pub templates: FxHashMap<u64, Rc<Contents>>,
    pub executables: FxHashMap<u64, Rc<Contents>>,
}

fn stream(call: Call, handle: u64, thread: u64) -> Stream {
    let is_own = handle == PER_THREAD
        || handle == 0 && function(call).is_some_and(|function| function.is_per_thread);
    if is_own { (PER_THREAD, thread) } else { (handle, 0) }
}

/// Sets or removes an entry of a table that must stay bounded.
pub fn set<K: Eq + std::hash::Hash, V>(table: &mut FxHashMap<K, V>, key: K, value: Option<V>) {
    table.remove(&key);
    if table.len() < MOST_ENTRIES {
        table.extend(value.map(|value| (key, value)));
    }
}

impl Graphs {
    pub fn begin(&mut self, call: Call, handle: u64, thread: u64, time: u64) {
        let origin = stream(call, handle, thread);
        set(&mut self.open, origin, Some(Captured { began: time, amounts: BTreeMap::new() }));
        set(&mut self.streams, origin, Some(origin));
    }

    pub fn end(&mut self, call: Call, handle: u64, thread: u64) -> Option<Captured> {
        let origin = stream(call, handle, thread);
        self.streams.retain(|_, of| *of != origin);
        self.events.retain(|_, of| *of != origin);
        self.open.remove(&origin)
    }

    /// Whether an operation was put on a stream that is being captured, and so did not run.
    pub fn is_captured(&self, operation: &Operation) -> bool {
        self.streams.contains_key(&stream(operation.call, operation.stream, operation.thread))
    }

    /// Takes in an operation, and says whether it is work that was captured.
    pub fn enqueued(&mut self, operation: &Operation) -> bool {
        let on = stream(operation.call, operation.stream, operation.thread);
        let origin = self.streams.get(&on).copied();
        match function(operation.call).map(|function| function.meaning) {
            Some(Meaning::RecordsEvent) => set(&mut self.events, operation.subject, origin),
            Some(Meaning::AwaitsEvent) if origin.is_none() => {
                set(&mut self.streams, on, self.events.get(&operation.subject).copied());
            }
            Some(Meaning::Counted)
                if let Some(capture) = origin.and_then(|origin| self.open.get_mut(&origin)) =>
            {
                if capture.amounts.len() < MOST_ENTRIES {
                    let amount = capture
                        .amounts
                        .entry((operation.call.class, operation.subject))
                        .or_default();
                    *amount = amount.saturating_add(operation.amount);
                }
                return true;
            }
            _ => {}
        }
        false
    }
}
