//! Copies and memsets: how much they moved, how fast, and how long they held a device up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Site;
use super::breakdown::{Track, is_communication};
use crate::Nanos;
use crate::intervals::{Coverage, Intervals};
use crate::study::Study;
use crate::timeline::WorkKind;

/// Where a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From the host to a device.
    HostToDevice,
    /// From a device to the host.
    DeviceToHost,
    /// From one device to another.
    PeerToPeer,
    /// Within a device.
    DeviceToDevice,
    /// Another way, or one that the trace does not tell.
    Other,
    /// Nowhere: memory is filled.
    Memset,
}

impl Direction {
    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::HostToDevice => "host to device",
            Self::DeviceToHost => "device to host",
            Self::PeerToPeer => "peer to peer",
            Self::DeviceToDevice => "device to device",
            Self::Other => "other",
            Self::Memset => "memset",
        }
    }
}

/// The host's side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HostMemory {
    /// Ordinary memory, which the driver copies through a buffer of its own.
    Pageable,
    /// Memory that the device can reach directly.
    Pinned,
}

const DIRECTIONS: [(&str, Direction); 7] = [
    ("htod", Direction::HostToDevice),
    ("h2d", Direction::HostToDevice),
    ("dtoh", Direction::DeviceToHost),
    ("d2h", Direction::DeviceToHost),
    ("ptop", Direction::PeerToPeer),
    ("dtod", Direction::DeviceToDevice),
    ("d2d", Direction::DeviceToDevice),
];
const MEMORIES: [(&str, HostMemory); 2] =
    [("pageable", HostMemory::Pageable), ("pinned", HostMemory::Pinned)];

/// What a name such as `Memcpy HtoD (Pinned -> Device)` says. ROCm does not tell the memory.
pub(super) fn kind_of(name: &str) -> (Direction, Option<HostMemory>) {
    let name = name.to_ascii_lowercase();
    let direction = DIRECTIONS.iter().find(|(sign, _)| name.contains(sign));
    let memory = MEMORIES.iter().find(|(sign, _)| name.contains(sign));
    (direction.map_or(Direction::Other, |found| found.1), memory.map(|found| found.1))
}

/// The copies of one kind.
#[derive(Clone, Debug, Serialize)]
pub struct Copies {
    /// Where they go.
    pub direction: Direction,
    /// The host's memory, where the trace tells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<HostMemory>,
    /// How many there were.
    pub count: usize,
    /// The sum of their durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// The time in which no kernel hid them. The kinds sum to the breakdown's copies.
    #[serde(rename = "exposed_us")]
    pub exposed: Nanos,
    /// What they moved. None unless the trace has the size of each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_bytes: Option<u64>,
    /// The bytes over the time, of those that have a size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<f64>,
    /// The place with the most exposed time.
    #[serde(flatten)]
    pub site: Site,
    /// The positions of that place's most exposed copies.
    #[serde(skip)]
    pub(super) worst: Vec<usize>,
}

/// The copies by kind, longest first.
pub(super) fn add_up(study: &Study, tracks: &[Track]) -> Vec<Copies> {
    let timeline = study.timeline;
    let mut kinds = FxHashMap::default();
    let mut all = BTreeMap::<_, (Nanos, Vec<_>)>::new();
    for track in tracks {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &at in track.work.iter().filter(|at| !is_communication(study, **at)) {
            let work = &timeline.work[at];
            let kind = match work.kind {
                WorkKind::Kernel => continue,
                WorkKind::Memset => (Direction::Memset, None),
                WorkKind::Copy => {
                    *kinds.entry(work.name).or_insert_with(|| kind_of(&timeline.names[work.name]))
                }
            };
            groups.entry(kind).or_default().push(at);
        }
        // Where two kinds run at once, the first takes the time.
        let mut open = track.busy.without(&track.kernels);
        for (kind, group) in groups {
            let own: Intervals = group.iter().map(|at| timeline.work[*at].span).collect();
            let exposed = own.intersection(&open);
            open = open.without(&own);
            let coverage: Coverage = exposed.spans().iter().copied().collect();
            let (total, each) = all.entry(kind).or_default();
            *total += exposed.length();
            each.extend(group.into_iter().map(|at| (at, coverage.within(timeline.work[at].span))));
        }
    }
    let rows = all.into_iter().map(|((direction, memory), (exposed, each))| {
        let copies = || each.iter().map(|(at, _)| &timeline.work[*at]);
        let sized = || copies().filter_map(|work| Some((timeline.detail(work)?.bytes?, work.span)));
        let bytes = sized().fold(0_u64, |sum, (bytes, _)| sum.saturating_add(bytes));
        let sized_time: Nanos = sized().map(|(_, span)| span.length()).sum();
        let worst = super::site::costliest(study, &each);
        #[allow(clippy::cast_precision_loss, reason = "a rate needs few digits")]
        Copies {
            direction,
            memory,
            count: each.len(),
            time: copies().map(|work| work.span.length()).sum(),
            exposed,
            total_bytes: (sized().count() == each.len()).then_some(bytes),
            bytes_per_second: (sized_time > Nanos::ZERO)
                .then(|| bytes as f64 * 1e9 / sized_time.as_f64()),
            site: worst.first().map(|at| Site::of_work(study, *at)).unwrap_or_default(),
            worst,
        }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(row.time));
    rows
}
