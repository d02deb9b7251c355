//! The Ascend analysis as people read it.

use super::{Ascend, Bound, Hbm, Hccl, ServingMemory};
use crate::Nanos;
use crate::document::{Axis, Block, Cell, Chart, Section, Series, figures, table};
use crate::read::ascend::{Peak, Pipelines, StepTime};

pub(super) fn of(ascend: &Ascend) -> Vec<Section> {
    let omitted = |key| {
        let text = |count| Block::Text(format!("{count} more rows are left out."));
        ascend.omitted.get(key).map(text)
    };
    let parts = [
        ("Ascend steps", steps(ascend), omitted("steps")),
        ("Ascend operators", operators(ascend), omitted("operators")),
        ("Hotspots that are only waiting", waiting(ascend), omitted("waiting")),
        ("HCCL", ascend.hccl.as_ref().map(hccl).unwrap_or_default(), omitted("operations")),
        ("HBM", ascend.hbm.as_ref().map(hbm).unwrap_or_default(), None),
    ];
    (parts.into_iter().filter(|(_, blocks, _)| !blocks.is_empty()))
        .map(|(title, blocks, omitted)| {
            Section::new(title, blocks.into_iter().chain(omitted).collect())
        })
        .collect()
}

fn time(time: Option<Nanos>) -> Cell {
    Cell::maybe(time, Cell::Time)
}

fn steps(ascend: &Ascend) -> Vec<Block> {
    let rows = ascend.steps.iter().map(|step| {
        [
            Cell::maybe(step.step, Cell::count),
            Cell::maybe(step.rank, Cell::count),
            Cell::maybe(step.device, Cell::count),
            Cell::Time(step.computing),
            Cell::Time(step.communication),
            Cell::Time(step.overlapped),
            Cell::Time(step.not_overlapped),
            Cell::Time(step.free),
            time(step.preparing),
        ]
    });
    let columns = [
        "Step",
        "Rank",
        "Device",
        "Computing",
        "Communication",
        "Overlapped",
        "Not overlapped",
        "Free",
        "Preparing",
    ];
    let checks = figures([
        ("Largest difference from step_trace_time.csv", time(ascend.vendor_difference)),
        ("Idle while CANN issues queued operators", time(ascend.dispatch_idle)),
    ]);
    let chart = (ascend.steps.len() > 1).then(|| step_chart(&ascend.steps));
    [table("Ascend steps", columns, rows), checks, chart].into_iter().flatten().collect()
}

fn step_chart(steps: &[StepTime]) -> Block {
    let label = |step: &StepTime| {
        let parts = [
            ("step", step.step),
            ("rank", step.rank.map(u64::from)),
            ("device", step.device.map(u64::from)),
        ];
        let named =
            parts.into_iter().filter_map(|(word, number)| Some(format!("{word} {}", number?)));
        named.collect::<Vec<_>>().join(", ")
    };
    let series = |name: &str, part: fn(&StepTime) -> Nanos| Series {
        name: name.to_owned(),
        values: steps.iter().map(|step| part(step).micros()).collect(),
    };
    Block::Chart(Chart::Bars {
        title: "Time by step".into(),
        labels: steps.iter().map(label).collect(),
        y: Axis::Micros,
        series: vec![
            series("Computing", |step| step.computing),
            series("Communication, not overlapped", |step| step.not_overlapped),
            series("Free", |step| step.free),
        ],
    })
}

fn operators(ascend: &Ascend) -> Vec<Block> {
    let rows = ascend.operators.iter().map(|row| {
        let pipeline = |pick: fn(Pipelines) -> Nanos| time(row.pipelines.map(pick));
        [
            Cell::code(&row.operator),
            Cell::maybe(row.core, |core| Cell::text(core.label())),
            Cell::count(row.launches),
            Cell::Time(row.time),
            Cell::maybe(row.share, Cell::Share),
            Cell::text(row.bound.label()),
            pipeline(|times| times.cube),
            pipeline(|times| times.vector),
            pipeline(|times| times.memory),
            pipeline(|times| times.scalar),
        ]
    });
    let columns = [
        "Operator", "Core", "Launches", "Time", "Share", "Bound", "Cube", "Vector", "Memory",
        "Scalar",
    ];
    let Some(operators) = table("Ascend operators", columns, rows) else { return Vec::new() };
    let bounds = if ascend.bounds.iter().all(|row| row.bound == Bound::Unknown) {
        Some(Block::Text(
            "Bounds are unknown: they need kernel_details.csv from a profile of Level1 or above, \
             with aic_metrics set to PipeUtilization."
                .into(),
        ))
    } else {
        let rows = ascend.bounds.iter();
        let rows = rows.map(|row| {
            [Cell::text(row.bound.label()), Cell::count(row.launches), Cell::Time(row.time)]
        });
        table("Time by bound", ["Bound", "Launches", "Time"], rows)
    };
    let ai_cpu = ascend.ai_cpu.as_ref().and_then(|ai_cpu| {
        figures([
            ("Kernels on the AI CPU", Cell::count(ai_cpu.launches)),
            ("Time on the AI CPU", Cell::Time(ai_cpu.time)),
            ("Exposed time on the AI CPU", time(ai_cpu.exposed)),
        ])
    });
    [Some(operators), bounds, ai_cpu].into_iter().flatten().collect()
}

fn waiting(ascend: &Ascend) -> Vec<Block> {
    let rows = ascend.waiting.iter().map(|row| {
        [
            Cell::code(&row.operator),
            Cell::count(row.launches),
            Cell::Time(row.time),
            Cell::Time(row.wait),
            Cell::Share(row.wait_share),
            time(row.behind_communication),
            time(row.idle),
            Cell::maybe(row.location.as_ref(), Cell::code),
        ]
    });
    let columns = [
        "Operator",
        "Launches",
        "Runs",
        "Waits",
        "Waiting",
        "Behind collectives",
        "Device idle",
        "Location",
    ];
    table("Only waiting", columns, rows).into_iter().collect()
}

fn hccl(hccl: &Hccl) -> Vec<Block> {
    let operations = hccl.operations.iter().map(|row| {
        [
            Cell::code(&row.operation),
            Cell::maybe(row.group.as_ref(), Cell::code),
            Cell::maybe(row.rank, Cell::count),
            Cell::count(row.count),
            Cell::maybe(row.size_bytes, Cell::bytes),
            Cell::Time(row.time),
            time(row.exposed),
            time(row.transit),
            time(row.wait),
            time(row.idle),
        ]
    });
    let columns = [
        "Operation",
        "Group",
        "Rank",
        "Count",
        "Size",
        "Time",
        "Exposed",
        "Transit",
        "Wait",
        "Idle",
    ];
    let links = hccl.links.iter().map(|row| {
        [
            Cell::code(&row.link),
            Cell::maybe(row.rank, Cell::count),
            Cell::bytes(row.size_bytes),
            Cell::Time(row.transit),
            Cell::maybe(row.bytes_per_second, Cell::Bandwidth),
        ]
    });
    let links =
        table("HCCL links", ["Link", "Rank", "Size", "Transit", "Bandwidth of one link"], links);
    table("HCCL operations", columns, operations).into_iter().chain(links).collect()
}

fn hbm(hbm: &Hbm) -> Vec<Block> {
    let peaks = |name, heading, peaks: &[Peak]| {
        let rows = peaks.iter().map(|peak| {
            [
                Cell::code(&peak.component),
                Cell::maybe(peak.device, Cell::count),
                Cell::bytes(peak.reserved_bytes),
                Cell::maybe(peak.allocated_bytes, Cell::bytes),
            ]
        });
        table(name, [heading, "Device", "Most reserved", "Most allocated"], rows)
    };
    let totals = figures([
        ("Most held by the process", Cell::maybe(hbm.process_bytes, Cell::bytes)),
        ("Of that, in no module", Cell::maybe(hbm.unattributed_bytes, Cell::bytes)),
    ]);
    let blocks = [
        totals,
        peaks("HBM by module", "Module", &hbm.modules),
        peaks("HBM by allocator", "Allocator", &hbm.allocators),
    ];
    hbm.serving.iter().flat_map(serving).chain(blocks).flatten().collect()
}

#[allow(clippy::cast_precision_loss, reason = "a share needs only its leading digits")]
fn serving(memory: &ServingMemory) -> [Option<Block>; 3] {
    let parts =
        memory.parts().map(|(name, bytes)| (name, bytes.and_then(|n| i64::try_from(n).ok())));
    let rows = parts.into_iter().chain([("Unattributed", memory.unattributed_bytes)]);
    let rows = rows.map(|(name, bytes)| {
        let share = bytes.zip(memory.used_bytes.filter(|used| *used > 0));
        let share = share.map(|(bytes, used)| bytes as f64 / used as f64);
        [Cell::text(name), Cell::maybe(bytes, Cell::Bytes), Cell::maybe(share, Cell::Share)]
    });
    [
        Some(Block::Text(format!(
            "The server's breakdown comes from {}.",
            memory.files.join(", ")
        ))),
        figures([
            ("Device", Cell::maybe(memory.device, Cell::count)),
            ("Capacity", Cell::maybe(memory.capacity_bytes, Cell::bytes)),
            ("In use", Cell::maybe(memory.used_bytes, Cell::bytes)),
        ]),
        table("HBM of the server", ["Part", "Size", "Share"], rows),
    ]
}
