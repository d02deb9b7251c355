//! The CUDA and NCCL functions that are probed, and where their arguments are.

use std::sync::LazyLock;

use warpwatch_ebpf::call::{Call, MAX_CALLS, NO_ARGUMENT as NONE, action, class};
use warpwatch_profile::ProfileType;

/// Which library a function is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    Driver,
    /// Probed only while there is no driver, so that nothing counts twice.
    Runtime,
    Nccl,
}

/// What a call means to the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Counted,
    /// An event now stands for the work on a stream so far.
    RecordsEvent,
    /// A stream waits for an event, and so joins any capture that the event is part of.
    AwaitsEvent,
    /// It gives out a kernel's handle by name.
    NamesKernel,
    /// It gives out another handle for the kernel in its second argument.
    AliasesKernel,
    BeginsCapture,
    EndsCapture,
    /// The executable graph that it gives out, or is given, takes the contents of its second argument.
    InstantiatesGraph,
    DestroysGraph,
}

pub struct Function {
    pub name: String,
    pub layer: Layer,
    pub meaning: Meaning,
    /// To this form, stream 0 is the calling thread's own.
    pub is_per_thread: bool,
    pub call: Call,
}

/// The leaves of stacks that count bytes. A call's `subject` is an index into this.
pub const OPERATIONS: [&str; 15] = [
    "[host to device]",
    "[device to host]",
    "[device to device]",
    "[peer to peer]",
    "[direction not given]",
    "[device memory]",
    "[managed memory]",
    "[all-reduce]",
    "[all-gather]",
    "[reduce-scatter]",
    "[broadcast]",
    "[reduce]",
    "[send]",
    "[receive]",
    "[all-to-all]",
];

/// The profile type that a class of calls adds to.
pub fn profile_type(of: u8) -> ProfileType {
    match of {
        class::COPY => ProfileType::GpuCopy,
        class::ALLOCATION => ProfileType::GpuAlloc,
        class::COLLECTIVE => ProfileType::Collectives,
        _ => ProfileType::GpuLaunches,
    }
}

const fn call(action: u8, class: u8, subject: u8, amount: u8, stream: u8) -> Call {
    Call { index: 0, tag: 0, action, class, subject, amount, stream, stream_in_configuration: 0 }
}

const fn launch(stream: u8) -> Call {
    call(action::COUNT_HANDLE, class::LAUNCH, 0, NONE, stream)
}

const CONFIGURED_LAUNCH: Call = Call { subject: 1, stream_in_configuration: 1, ..launch(0) };
const REPLAY: Call = Call { class: class::REPLAY, ..launch(1) };

const fn copy(operation: u8, bytes: u8, stream: u8) -> Call {
    call(action::COUNT_BYTES, class::COPY, operation, bytes, stream)
}

const fn rectangle(stream: u8) -> Call {
    call(action::COUNT_RECTANGLE, class::COPY, 4, 0, stream)
}

const fn allocation(operation: u8, stream: u8) -> Call {
    call(action::COUNT_BYTES, class::ALLOCATION, operation, 1, stream)
}

const fn collective(operation: u8, elements: u8, stream: u8) -> Call {
    call(action::COUNT_ELEMENTS, class::COLLECTIVE, operation, elements, stream)
}

const fn event(event: u8, stream: u8) -> Call {
    call(action::FOLLOW_EVENT, class::LAUNCH, event, NONE, stream)
}

/// `result` is the argument through which it gives out a handle of this class.
const fn report(class: u8, name: u8, result: u8) -> Call {
    call(action::REPORT, class, name, result, NONE)
}

const BEGIN_CAPTURE: Call = call(action::BEGIN_CAPTURE, class::REPLAY, NONE, NONE, NONE);
const END_CAPTURE: Call = call(action::END_CAPTURE, class::REPLAY, NONE, 1, NONE);

/// Each row also stands for its forms for the per-thread default stream, where a library has them.
const DRIVER_COUNTED: &[(&str, &str, Call)] = &[
    ("cuLaunchKernel", "_ptsz", launch(8)),
    ("cuLaunchCooperativeKernel", "_ptsz", launch(8)),
    ("cuLaunchKernelEx", "_ptsz", CONFIGURED_LAUNCH),
    ("cuGraphLaunch", "_ptsz", REPLAY),
    ("cuMemcpyHtoD_v2", "_ptds", copy(0, 2, NONE)),
    ("cuMemcpyDtoH_v2", "_ptds", copy(1, 2, NONE)),
    ("cuMemcpyDtoD_v2", "_ptds", copy(2, 2, NONE)),
    ("cuMemcpyPeer", "_ptds", copy(3, 4, NONE)),
    ("cuMemcpy", "_ptds", copy(4, 2, NONE)),
    ("cuMemcpy2D_v2", "_ptds", rectangle(NONE)),
    ("cuMemcpy2DUnaligned_v2", "_ptds", rectangle(NONE)),
    ("cuMemcpyHtoDAsync_v2", "_ptsz", copy(0, 2, 3)),
    ("cuMemcpyDtoHAsync_v2", "_ptsz", copy(1, 2, 3)),
    ("cuMemcpyDtoDAsync_v2", "_ptsz", copy(2, 2, 3)),
    ("cuMemcpyPeerAsync", "_ptsz", copy(3, 4, 5)),
    ("cuMemcpyAsync", "_ptsz", copy(4, 2, 3)),
    ("cuMemcpy2DAsync_v2", "_ptsz", rectangle(1)),
    ("cuMemAlloc_v2", "", allocation(5, NONE)),
    ("cuMemCreate", "", allocation(5, NONE)),
    ("cuMemAllocManaged", "", allocation(6, NONE)),
    ("cuMemAllocAsync", "_ptsz", allocation(5, 2)),
    ("cuMemAllocFromPoolAsync", "_ptsz", allocation(5, 3)),
];

const DRIVER_FOLLOWED: &[(&str, &str, Call, Meaning)] = &[
    ("cuEventRecord", "_ptsz", event(0, 1), Meaning::RecordsEvent),
    ("cuEventRecordWithFlags", "_ptsz", event(0, 1), Meaning::RecordsEvent),
    ("cuStreamWaitEvent", "_ptsz", event(1, 0), Meaning::AwaitsEvent),
    ("cuModuleGetFunction", "", report(class::LAUNCH, 2, 0), Meaning::NamesKernel),
    ("cuLibraryGetKernel", "", report(class::LAUNCH, 2, 0), Meaning::NamesKernel),
    ("cuKernelGetFunction", "", report(class::LAUNCH, NONE, 0), Meaning::AliasesKernel),
    ("cuStreamBeginCapture", "_ptsz", BEGIN_CAPTURE, Meaning::BeginsCapture),
    ("cuStreamBeginCapture_v2", "_ptsz", BEGIN_CAPTURE, Meaning::BeginsCapture),
    ("cuStreamBeginCaptureToGraph", "_ptsz", BEGIN_CAPTURE, Meaning::BeginsCapture),
    ("cuStreamEndCapture", "_ptsz", END_CAPTURE, Meaning::EndsCapture),
    ("cuGraphInstantiate", "", report(class::REPLAY, NONE, 0), Meaning::InstantiatesGraph),
    ("cuGraphInstantiate_v2", "", report(class::REPLAY, NONE, 0), Meaning::InstantiatesGraph),
    ("cuGraphInstantiateWithFlags", "", report(class::REPLAY, NONE, 0), Meaning::InstantiatesGraph),
    (
        "cuGraphInstantiateWithParams",
        "_ptsz",
        report(class::REPLAY, NONE, 0),
        Meaning::InstantiatesGraph,
    ),
    ("cuGraphExecUpdate", "", report(class::REPLAY, NONE, NONE), Meaning::InstantiatesGraph),
    ("cuGraphExecUpdate_v2", "", report(class::REPLAY, NONE, NONE), Meaning::InstantiatesGraph),
    ("cuGraphDestroy", "", report(class::REPLAY, NONE, NONE), Meaning::DestroysGraph),
];

/// The runtime passes each `dim3` in two registers.
const RUNTIME: &[(&str, &str, Call)] = &[
    ("cudaLaunchKernel", "_ptsz", launch(7)),
    ("__cudaLaunchKernel", "_ptsz", launch(7)),
    ("cudaLaunchCooperativeKernel", "_ptsz", launch(7)),
    ("cudaLaunchKernelExC", "_ptsz", CONFIGURED_LAUNCH),
    ("cudaGraphLaunch", "_ptsz", REPLAY),
];

/// `ncclBcast` calls `ncclBroadcast`, and is counted there.
const NCCL: &[(&str, &str, Call)] = &[
    ("ncclAllReduce", "", collective(7, 2, 6)),
    ("ncclAllGather", "", collective(8, 2, 5)),
    ("ncclReduceScatter", "", collective(9, 2, 6)),
    ("ncclBroadcast", "", collective(10, 2, 6)),
    ("ncclReduce", "", collective(11, 2, 7)),
    ("ncclSend", "", collective(12, 1, 5)),
    ("ncclRecv", "", collective(13, 1, 5)),
    ("ncclAlltoAll", "", collective(14, 2, 5)),
];

/// Every function, at its call's index. The first is `cuLaunchKernel`.
pub static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let counted = [(Layer::Driver, DRIVER_COUNTED), (Layer::Runtime, RUNTIME), (Layer::Nccl, NCCL)];
    let counted = counted.into_iter().flat_map(|(layer, rows)| {
        rows.iter()
            .map(move |&(name, suffix, call)| (layer, (name, suffix, call, Meaning::Counted)))
    });
    let rows = counted.chain(DRIVER_FOLLOWED.iter().map(|row| (Layer::Driver, *row)));
    let forms = rows.flat_map(|(layer, (name, suffix, call, meaning))| {
        let suffixes = [""].into_iter().chain(Some(suffix).filter(|suffix| !suffix.is_empty()));
        suffixes.map(move |suffix| Function {
            name: format!("{name}{suffix}"),
            layer,
            meaning,
            is_per_thread: !suffix.is_empty(),
            call,
        })
    });
    let numbered = forms
        .zip(0..)
        .map(|(function, index)| Function { call: Call { index, ..function.call }, ..function });
    let functions: Vec<_> = numbered.collect();
    assert!(functions.len() <= MAX_CALLS);
    functions
});

/// The function that a probe's cookie is of.
pub fn function(call: Call) -> Option<&'static Function> {
    FUNCTIONS.get(usize::from(call.index))
}
