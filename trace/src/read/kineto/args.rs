//! What the arguments of an event say about work and memory.

use crate::Nanos;
use crate::intervals::Span;
use crate::read::chrome::{Event, Field};
use crate::timeline::{Builder, Collective, Detail, MemorySample, Work, WorkKind};

/// The bytes in an element, by the start of the name of PyTorch's scalar type.
const ELEMENT_BYTES: &[(&str, u64)] = &[
    ("Bool", 1),
    ("Byte", 1),
    ("Char", 1),
    ("Float8", 1),
    ("Float4", 1),
    ("Short", 2),
    ("UInt16", 2),
    ("Half", 2),
    ("BFloat16", 2),
    ("Int", 4),
    ("UInt32", 4),
    ("Float", 4),
    ("ComplexHalf", 4),
    ("Long", 8),
    ("UInt64", 8),
    ("Double", 8),
    ("ComplexFloat", 8),
    ("ComplexDouble", 16),
];

/// A piece of work as its event describes it.
pub(super) struct Described {
    pub work: Work,
    pub detail: Detail,
    pub correlation: Option<u64>,
}

pub(super) fn work(
    builder: &mut Builder,
    event: &Event<'_>,
    kind: WorkKind,
    span: Span,
) -> Described {
    let [
        device,
        device_id,
        stream,
        stream_id,
        correlation,
        correlation_id,
        bytes,
        grid,
        block,
        registers,
        shared,
        blocks_per_sm,
        occupancy,
        rocm_kind,
        operation,
    ] = event.args.pick([
        "device",
        "deviceId",
        "stream",
        "streamId",
        "correlation",
        "correlationId",
        "bytes",
        "grid",
        "block",
        "registers per thread",
        "shared memory",
        "blocks per SM",
        "est. achieved occupancy %",
        "kind",
        "Collective name",
    ]);
    let work = Work {
        span,
        name: builder.name(&event.name.text()),
        kind,
        device: device.or(device_id).integer().or_else(|| track(event.pid)).unwrap_or(0),
        stream: stream.or(stream_id).integer().or_else(|| track(event.tid)).unwrap_or(0),
        launch: None,
        place: event.place,
        detail: None,
    };
    #[allow(clippy::cast_possible_truncation, reason = "the trace has a few digits of each")]
    let single = |field: Field<'_>| field.float().map(|n| n as f32).filter(|n| n.is_finite());
    let detail = Detail {
        bytes: bytes.integer(),
        // ROCm counts a grid in threads for some launches and in blocks for others.
        grid: dimensions(grid).filter(|_| rocm_kind.plain() != "Dispatch Kernel"),
        block: dimensions(block),
        registers: registers.integer(),
        shared_bytes: shared.integer(),
        blocks_per_sm: single(blocks_per_sm),
        occupancy_percent: single(occupancy),
        collective: operation.is_present().then(|| Box::new(collective(builder, event.args))),
        ..Detail::default()
    };
    Described { work, detail, correlation: correlation.or(correlation_id).integer() }
}

/// A call's correlation id, and the bytes that it copies, which ROCm records only here.
/// If it names the kernel that it launches, the timeline keeps that.
pub(super) fn call(builder: &mut Builder, event: &Event<'_>) -> (Option<u64>, Option<u64>) {
    let [correlation, id, bytes, size, kernel] =
        event.args.pick(["correlation", "correlationId", "bytes", "size", "kernel"]);
    if kernel.is_present() {
        let name = builder.name(&kernel.text());
        builder.timeline.named_launches.insert(event.place, name);
    }
    (correlation.or(id).integer(), bytes.or(size).integer())
}

/// The number that ends the id of a track, as in `7`, `"stream 7"` or `"[TP01] 7"`.
pub(super) fn track<T: std::str::FromStr>(id: Field<'_>) -> Option<T> {
    id.plain()
        .rsplit(|letter: char| !letter.is_ascii_digit())
        .find(|run| !run.is_empty())?
        .parse()
        .ok()
}

/// Three sizes, from a list or from a string that holds one.
fn dimensions(field: Field<'_>) -> Option<[u32; 3]> {
    let mut sizes = (field.plain().split(','))
        .map(|size| size.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().ok());
    Some([sizes.next()??, sizes.next()??, sizes.next()??])
}

fn collective(builder: &mut Builder, args: Field<'_>) -> Collective {
    let [operation, group, group_id, ranks, size, taken, given, element] = args.pick([
        "Collective name",
        "Process Group Name",
        "Process Group ID",
        "Process Group Ranks",
        "Group size",
        "In msg nelems",
        "Out msg nelems",
        "dtype",
    ]);
    let mut name =
        |field: Field<'_>| (!field.plain().is_empty()).then(|| builder.name(&field.text()));
    let elements = taken.integer::<u64>().max(given.integer());
    let element = ELEMENT_BYTES.iter().find(|(name, _)| element.plain().starts_with(name));
    Collective {
        operation: name(operation),
        group: name(group.or(group_id)),
        group_ranks: name(ranks),
        group_size: size.integer(),
        bytes: elements.zip(element).and_then(|(count, (_, bytes))| count.checked_mul(*bytes)),
    }
}

/// The allocator's report, unless it is about the host's memory.
pub(super) fn memory(
    builder: &mut Builder,
    event: &Event<'_>,
    time: Nanos,
) -> Option<MemorySample> {
    /// `c10::DeviceType::CPU`. CUDA is 1 and HIP is 6.
    const HOST: u8 = 0;
    let [kind, device, address, change, allocated, reserved] = event.args.pick([
        "Device Type",
        "Device Id",
        "Addr",
        "Bytes",
        "Total Allocated",
        "Total Reserved",
    ]);
    if kind.integer() == Some(HOST) {
        return None;
    }
    Some(MemorySample {
        time,
        device: device.integer()?,
        thread: Some(builder.thread(event.pid.plain(), event.tid.plain())),
        address: address.integer(),
        change: change.integer(),
        allocated: allocated.integer(),
        reserved: reserved.integer(),
        out_of_memory: event.name.plain() == "[OutOfMemory]",
    })
}
