//! Where the host waits for a device, and the idle time that follows.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::Serialize;

use super::copies::{HostMemory, kind_of};
use super::gaps::{Fault, Gap};
use super::site::address;
use super::{Listed, Site};
use crate::study::Study;
use crate::timeline::{HostId, HostKind, Name, WorkKind};
use crate::{Nanos, Timeline};

const MOST_ROWS: usize = 20;
/// How far the host's clock may lag the device's.
const SKEW: Nanos = Nanos::from_micros(10);
/// Two calls that are closer than this wait for the same thing.
const SAME_COPY: Nanos = Nanos::from_micros(50);
/// How many callers up an operator is looked for.
const MOST_CALLERS: usize = 16;

/// The waits of one call at one place in the program.
#[derive(Clone, Debug, Serialize)]
pub struct Synchronization {
    /// The call that waits.
    pub call: String,
    /// Where it is made.
    #[serde(flatten)]
    pub site: Site,
    /// How often it was made.
    pub count: usize,
    /// How long the host spent in it.
    #[serde(rename = "blocked_us")]
    pub blocked: Nanos,
    /// The idle time right after it that a host which had not waited could have filled.
    #[serde(rename = "idle_after_us")]
    pub idle_after: Nanos,
    /// The call that blocked the longest.
    #[serde(skip)]
    pub(super) longest: HostId,
}

/// A trace's waiting calls.
pub(super) struct Syncs {
    pub rows: Vec<Synchronization>,
    /// For each gap that follows a wait: the wait's row, and how much of the gap is its fault.
    pub before_gap: Vec<Option<(usize, Nanos)>>,
}

/// Whether a call of this name always waits for the device.
fn always_waits(call: &str) -> bool {
    // CUDA's copies within a device do not wait, whatever their name.
    let copies = call.contains("Memcpy") && !call.contains("Async") && !call.contains("DtoD");
    call.contains("Synchronize") || copies
}

/// The calls that wait, by thread and start.
fn waiting_calls(timeline: &Timeline) -> Vec<HostId> {
    // An asynchronous copy waits too if its memory is pageable.
    let mut pageable = FxHashMap::default();
    let staged: FxHashSet<_> = (timeline.work.iter().filter(|work| work.kind == WorkKind::Copy))
        .filter(|work| {
            *pageable.entry(work.name).or_insert_with(|| {
                kind_of(&timeline.names[work.name]).1 == Some(HostMemory::Pageable)
            })
        })
        .filter_map(|work| work.launch)
        .collect();
    let waits: Vec<_> = timeline.names.iter().map(|(_, text)| always_waits(text)).collect();
    let mut calls: Vec<HostId> = Vec::new();
    for (id, event) in (0..).map(HostId).zip(&timeline.host) {
        // The runtime's call holds the driver's.
        let nested = event.parent.is_some() && event.parent == calls.last().copied();
        if event.kind == HostKind::Call
            && !nested
            && (waits[event.name.index()] || staged.contains(&id))
        {
            calls.push(id);
        }
    }
    calls
}

/// The operator that the program called, as `aten::item` and not `aten::_local_scalar_dense`.
fn operator(timeline: &Timeline, call: HostId) -> Option<Name> {
    let is_aten = |name| timeline.names[name].starts_with("aten::");
    let mut operators = (timeline.ancestry(call).take(MOST_CALLERS))
        .filter(|(_, event)| event.kind == HostKind::Operator)
        .map(|(_, event)| event.name);
    let innermost = operators.next()?;
    let outermost = operators.take_while(|name| is_aten(*name)).last();
    outermost.or(Some(innermost))
}

impl Syncs {
    pub fn new(study: &Study, gaps: &[Gap]) -> Self {
        let timeline = study.timeline;
        let calls = waiting_calls(timeline);
        let mut known = FxHashMap::default();
        let mut rows = IndexMap::<_, Synchronization, FxBuildHasher>::default();
        let mut row_of_call = Vec::with_capacity(calls.len());
        for &id in &calls {
            let (event, line) = (timeline.event(id), study.locations.line_of_event(id));
            let operator = operator(timeline, id);
            let at = *known.entry((event.name, operator, address(line))).or_insert_with(|| {
                let entry = rows.entry((event.name, operator, line));
                let at = entry.index();
                entry.or_insert_with(|| Synchronization {
                    call: timeline.names[event.name].to_owned(),
                    site: Site {
                        operator: operator.map(|name| timeline.names[name].to_owned()),
                        line: line.map(ToString::to_string),
                    },
                    count: 0,
                    blocked: Nanos::ZERO,
                    idle_after: Nanos::ZERO,
                    longest: id,
                });
                at
            });
            let row = &mut rows[at];
            row.count += 1;
            row.blocked += event.span.length();
            if event.span.length() > timeline.event(row.longest).span.length() {
                row.longest = id;
            }
            row_of_call.push(at);
        }

        // A wait drains the queue. Without it the host could have been ahead by the time that it
        // waited, and by no more.
        let mut before_gap = Vec::with_capacity(gaps.len());
        for gap in gaps {
            let found = gap.threads(timeline).find_map(|thread| {
                let key =
                    |id: &HostId| (timeline.event(*id).thread, timeline.event(*id).span.start);
                let at = calls.partition_point(|id| key(id) < (thread, gap.span.start));
                let call = timeline.event(*calls[..at].last()?);
                let Fault::Host(launch) = gap.fault else { return None };
                let drained = call.thread == thread
                    && call.span.end + SKEW >= gap.span.start
                    && call.span.end <= timeline.event(launch).span.start;
                // A blocking copy is two calls of one operator, and either may do the waiting.
                let partner = at.checked_sub(2).filter(|before| {
                    let other = timeline.event(calls[*before]);
                    other.parent.is_some()
                        && other.parent == call.parent
                        && other.span.length() > call.span.length()
                        && call.span.start - other.span.end < SAME_COPY
                });
                let at = partner.unwrap_or(at - 1);
                let waited =
                    call.span.end.min(gap.span.start) - timeline.event(calls[at]).span.start;
                drained.then(|| (row_of_call[at], waited.min(gap.span.length())))
            });
            if let Some((row, idle)) = found {
                rows[row].idle_after += idle;
            }
            before_gap.push(found);
        }
        Self { rows: rows.into_values().collect(), before_gap }
    }

    /// The rows, costliest first.
    pub fn listed(&self) -> Listed<Synchronization> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| Reverse(row.blocked));
        Listed::first(MOST_ROWS, rows.into_iter().cloned())
    }
}
