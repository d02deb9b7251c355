//! One model for every trace: what ran on the devices, and what the host did to launch it.

mod builder;
mod launches;
mod names;
mod nesting;

pub use builder::Builder;
pub use names::{Name, Names};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Nanos;
use crate::intervals::Span;
use crate::read::ascend;

/// One rank's trace. Times count from [`Source::origin`].
#[derive(Debug, Default)]
pub struct Timeline {
    /// Where it came from.
    pub source: Source,
    /// The text of every [`Name`].
    pub names: Names,
    /// The devices that the trace describes. Work may name others.
    pub devices: Vec<Device>,
    /// What ran on the devices, by start.
    pub work: Vec<Work>,
    /// What ran on the host, by thread and then by start, each caller before its callees.
    pub host: Vec<HostEvent>,
    /// The kernel of each launch call that names its own, as ROCm's do, by [`HostEvent::place`].
    pub named_launches: FxHashMap<u32, Name>,
    /// The host's threads, by [`HostEvent::thread`].
    pub threads: Vec<Thread>,
    /// Annotations on a device's track, by start. They are not work.
    pub device_marks: Vec<DeviceMark>,
    /// The allocator's reports, by time.
    pub memory: Vec<MemorySample>,
    /// What [`Work::detail`] refers to.
    pub details: Vec<Detail>,
    /// What only an Ascend profile holds.
    pub ascend: Option<ascend::Extras>,
    /// What only a token trace holds.
    pub tokens: Option<crate::read::tokens::Generation>,
}

/// The kinds of file that become a timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// A Chrome trace from torch.profiler or CUPTI.
    #[default]
    Kineto,
    /// An Ascend profile, or one of its files.
    Ascend,
    /// A trace of the operations behind each token.
    Tokens,
}

/// Where a timeline came from, and how well it could be read.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Source {
    /// The file or folder, as the user named it.
    pub name: String,
    /// Its format.
    pub format: Format,
    /// The rank, from the trace or else from its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// How many ranks the job had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// The trace's own time of the timeline's zero.
    #[serde(skip)]
    pub origin: Nanos,
    /// The Unix time of the timeline's zero, where the trace tells it.
    #[serde(skip)]
    pub unix_origin: Option<Nanos>,
    /// Events that were not valid, and were read all the same.
    pub repaired_events: u64,
    /// Events that could not be read.
    pub skipped_events: u64,
    /// Whether the input stops early, so that any number of events may be missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// Sentences on what was lost or left out.
    pub notes: Vec<String>,
}

/// An accelerator.
#[derive(Clone, Debug, Serialize)]
pub struct Device {
    /// Its number, as in [`Work::device`].
    pub id: u32,
    /// Its model.
    pub name: String,
    /// Its streaming multiprocessors or compute units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiprocessors: Option<u32>,
    /// Its memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
}

/// What a device can be busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkKind {
    /// A kernel, communication included.
    Kernel,
    /// A copy of memory.
    Copy,
    /// A filling of memory.
    Memset,
}

/// One run of something on a device.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// When it ran.
    pub span: Span,
    /// Its whole name.
    pub name: Name,
    /// What it is.
    pub kind: WorkKind,
    /// Its device.
    pub device: u32,
    /// Its stream, which is only unique on one device.
    pub stream: u64,
    /// The call that launched it. All the kernels of a graph share one.
    pub launch: Option<HostId>,
    /// Where the file has it: the event's position from 0, or the line of a CSV file.
    pub place: u32,
    /// Its position in [`Timeline::details`].
    pub detail: Option<u32>,
}

/// What a trace may record about a piece of work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detail {
    /// The bytes that were copied or set.
    pub bytes: Option<u64>,
    /// The blocks in each dimension.
    pub grid: Option<[u32; 3]>,
    /// The threads of a block in each dimension.
    pub block: Option<[u32; 3]>,
    /// Registers for each thread.
    pub registers: Option<u32>,
    /// Shared memory for each block.
    pub shared_bytes: Option<u32>,
    /// Blocks for each multiprocessor.
    pub blocks_per_sm: Option<f32>,
    /// The profiler's own estimate of achieved occupancy, from 0 to 100.
    pub occupancy_percent: Option<f32>,
    /// The operator, where the file itself names it.
    pub operator: Option<Name>,
    /// Set on all work that the file itself calls communication.
    pub collective: Option<Box<Collective>>,
}

/// What a trace says of a communication kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Collective {
    /// The operation, as `allreduce`.
    pub operation: Option<Name>,
    /// The process group, by a name that all its ranks share.
    pub group: Option<Name>,
    /// The ranks of the group, as the trace writes them.
    pub group_ranks: Option<Name>,
    /// How many ranks the group has.
    pub group_size: Option<u32>,
    /// The larger of what this rank puts in and gets out.
    pub bytes: Option<u64>,
}

/// A position in [`Timeline::host`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub u32);

/// What the host can be doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HostKind {
    /// A range that the program named, such as a step.
    Annotation,
    /// A Python function, named `path(line): function`, or a module or built-in.
    Python,
    /// An operator of the framework.
    Operator,
    /// A call to the device's runtime or driver.
    Call,
}

/// One call on the host.
#[derive(Clone, Copy, Debug)]
pub struct HostEvent {
    /// When it ran.
    pub span: Span,
    /// Its name.
    pub name: Name,
    /// What it is.
    pub kind: HostKind,
    /// Its position in [`Timeline::threads`].
    pub thread: u32,
    /// The innermost event on its thread that encloses it.
    pub parent: Option<HostId>,
    /// Where the file has it, as in [`Work::place`].
    pub place: u32,
}

/// A thread of the host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    /// Its process's id, as the trace writes it.
    pub pid: String,
    /// Its own id, as the trace writes it.
    pub tid: String,
}

/// An annotation as a device saw it.
#[derive(Clone, Copy, Debug)]
pub struct DeviceMark {
    /// From the first work in it to the last.
    pub span: Span,
    /// Its name.
    pub name: Name,
    /// Its device.
    pub device: u32,
}

/// One allocation or release of a device's memory.
#[derive(Clone, Copy, Debug)]
pub struct MemorySample {
    /// When it happened.
    pub time: Nanos,
    /// The device.
    pub device: u32,
    /// The thread, by its position in [`Timeline::threads`].
    pub thread: Option<u32>,
    /// The block's address.
    pub address: Option<u64>,
    /// The bytes allocated, or released if negative.
    pub change: Option<i64>,
    /// The bytes in use afterwards.
    pub allocated: Option<u64>,
    /// The bytes that the allocator held afterwards.
    pub reserved: Option<u64>,
    /// Whether the request for `change` failed.
    pub out_of_memory: bool,
}

impl Timeline {
    /// Whether the input says when its work ran. If not, only durations may be reported.
    pub fn is_timed(&self) -> bool {
        self.ascend.as_ref().is_none_or(|extras| !extras.untimed)
    }

    /// A host event.
    pub fn event(&self, id: HostId) -> &HostEvent {
        &self.host[id.0 as usize]
    }

    /// An event and then those that enclose it, innermost first.
    pub fn ancestry(&self, id: HostId) -> impl Iterator<Item = (HostId, &HostEvent)> {
        std::iter::successors(Some(id), |id| self.event(*id).parent).map(|id| (id, self.event(id)))
    }

    /// The innermost event that ran on a thread at a moment.
    pub fn running(&self, thread: u32, time: Nanos) -> Option<HostId> {
        let after =
            self.host.partition_point(|event| (event.thread, event.span.start) <= (thread, time));
        let last = HostId(u32::try_from(after.checked_sub(1)?).ok()?);
        self.ancestry(last)
            .find(|(_, event)| event.thread == thread && event.span.contains(time))
            .map(|(id, _)| id)
    }

    /// What the trace records about a piece of work.
    pub fn detail(&self, work: &Work) -> Option<&Detail> {
        self.details.get(work.detail? as usize)
    }
}
