//! The figures about time as people read them.

mod host;

use super::{Breakdown, HostMemory, Listed, Occupancy, Part, StepTimes, Time};
use crate::document::{Axis, Block, Cell, Chart, Section, Series, figures, table};
use crate::study::Stage;

/// More bars than this cannot be told apart.
const MOST_BARS: usize = 60;

fn left_out<T>(list: &Listed<T>, what: &str) -> Option<Block> {
    (list.left_out > 0).then(|| Block::Text(format!("{} more {what} are left out.", list.left_out)))
}

fn section(title: &str, blocks: impl IntoIterator<Item = Option<Block>>) -> Option<Section> {
    let blocks: Vec<_> = blocks.into_iter().flatten().collect();
    (!blocks.is_empty()).then(|| Section::new(title, blocks))
}

fn code(name: Option<&String>) -> Cell {
    Cell::maybe(name, Cell::code)
}

fn stage(stage: Option<Stage>) -> Cell {
    Cell::maybe(stage.map(Stage::label), Cell::text)
}

fn series(bars: &[Breakdown]) -> Vec<Series> {
    let series = Part::ALL.map(|part| Series {
        name: part.label().to_owned(),
        values: bars.iter().map(|bar| part.of(*bar).micros()).collect(),
    });
    series.into()
}

impl Time {
    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        if self.is_empty() {
            return Vec::new();
        }
        let sections = [
            self.breakdown_section(),
            host::idle(self),
            self.launches.as_ref().and_then(host::launches),
            self.synchronizations.as_ref().and_then(host::synchronizations),
            self.steps.as_ref().and_then(steps),
            self.layers_section(),
            self.copies_section(),
            self.occupancy.as_ref().and_then(occupancy),
        ];
        sections.into_iter().flatten().collect()
    }

    fn breakdown_section(&self) -> Option<Section> {
        self.devices.first()?;
        let columns = [
            "Device",
            "Span",
            "Compute",
            "Exposed communication",
            "Exposed copies",
            "Idle",
            "Idle share",
            "Communication hidden",
        ];
        let rows = self.devices.iter().map(|device| {
            let parts = device.breakdown;
            [
                Cell::count(device.device),
                Cell::Time(device.span),
                Cell::Time(parts.compute),
                Cell::Time(parts.communication),
                Cell::Time(parts.copies),
                Cell::Time(parts.idle),
                Cell::maybe(parts.idle.share_of(device.span), Cell::Share),
                Cell::maybe(device.overlap_share, Cell::Share),
            ]
        });
        let shown = &self.devices[..self.devices.len().min(MOST_BARS)];
        let chart = Chart::Bars {
            title: "Time by device".into(),
            labels: shown.iter().map(|device| format!("device {}", device.device)).collect(),
            y: Axis::Micros,
            series: series(&shown.iter().map(|device| device.breakdown).collect::<Vec<_>>()),
        };
        section(
            "Time breakdown",
            [table("Time breakdown", columns, rows), Some(Block::Chart(chart))],
        )
    }

    fn layers_section(&self) -> Option<Section> {
        let columns = [
            "Pattern",
            "Stage",
            "Layers",
            "Kernels each",
            "Kernel time each",
            "Span each",
            "Share",
            "Longest kernel",
        ];
        let numbered = || (1_usize..).zip(&self.layers);
        let rows = numbered().map(|(number, layers)| {
            [
                Cell::count(number),
                stage(layers.stage),
                Cell::count(layers.count),
                Cell::count(layers.period),
                Cell::Time(layers.kernel_time),
                Cell::Time(layers.span),
                Cell::Share(layers.share),
                Cell::code(&layers.longest_kernel),
            ]
        });
        let odd = numbered().flat_map(|(number, layers)| {
            layers.odd.rows.iter().map(move |odd| {
                [
                    Cell::count(number),
                    Cell::count(odd.index),
                    Cell::Time(odd.start),
                    Cell::count(odd.kernel_count),
                    Cell::Time(odd.kernel_time),
                    Cell::text(if odd.same_kernels { "slow" } else { "other kernels" }),
                ]
            })
        });
        let odd_columns = ["Pattern", "Layer", "Start", "Kernels", "Kernel time", "Difference"];
        let tables = [table("Layers", columns, rows), table("Odd layers", odd_columns, odd)];
        let notes = self.layers.iter().map(|layers| left_out(&layers.odd, "odd layers"));
        section("Repeating layers", tables.into_iter().chain(notes))
    }

    fn copies_section(&self) -> Option<Section> {
        let columns = [
            "Direction",
            "Host memory",
            "Count",
            "Size",
            "Time",
            "Bandwidth",
            "Exposed",
            "Operator",
            "Line",
        ];
        let rows = self.copies.iter().map(|copies| {
            let memory = copies.memory.map(|memory| match memory {
                HostMemory::Pageable => "pageable",
                HostMemory::Pinned => "pinned",
            });
            [
                Cell::text(copies.direction.label()),
                Cell::maybe(memory, Cell::text),
                Cell::count(copies.count),
                Cell::maybe(copies.total_bytes, Cell::bytes),
                Cell::Time(copies.time),
                Cell::maybe(copies.bytes_per_second, Cell::Bandwidth),
                Cell::Time(copies.exposed),
                code(copies.site.operator.as_ref()),
                code(copies.site.line.as_ref()),
            ]
        });
        section("Copies", [table("Copies", columns, rows)])
    }
}

fn steps(steps: &StepTimes) -> Option<Section> {
    let stages = steps.stages.iter().map(|own| {
        [
            stage(own.stage),
            Cell::count(own.count),
            Cell::Time(own.mean),
            Cell::Time(own.p50),
            Cell::Time(own.p99),
            Cell::maybe(own.breakdown.idle.share_of(own.breakdown.total()), Cell::Share),
        ]
    });
    let outliers = steps.outliers.rows.iter().map(|step| {
        [
            Cell::count(step.index),
            Cell::code(&step.name),
            Cell::Time(step.duration),
            Cell::Time(step.usual),
            Cell::text(step.why()),
        ]
    });
    let columns = [
        "Step",
        "Name",
        "Stage",
        "Duration",
        "Kernels",
        "Compute",
        "Exposed communication",
        "Exposed copies",
        "Idle",
    ];
    let each = &steps.each.rows;
    let rows = each.iter().map(|step| {
        [
            Cell::count(step.index),
            Cell::code(&step.name),
            stage(step.stage),
            Cell::Time(step.duration),
            Cell::count(step.kernel_count),
            Cell::Time(step.breakdown.compute),
            Cell::Time(step.breakdown.communication),
            Cell::Time(step.breakdown.copies),
            Cell::Time(step.breakdown.idle),
        ]
    });
    let (title, y) = ("Time by step".to_owned(), Axis::Micros);
    let series = series(&each.iter().map(|step| step.breakdown).collect::<Vec<_>>());
    let chart = if each.len() <= MOST_BARS {
        let labels = each.iter().map(|step| format!("step {}", step.index)).collect();
        Chart::Bars { title, labels, y, series }
    } else {
        let at = (0_u32..).take(each.len()).map(f64::from).collect();
        Chart::Lines { title, x: Axis::Count, at, y, series }
    };
    let several = steps.count > 1;
    let summary = ["Stage", "Steps", "Mean", "p50", "p99", "Idle share"];
    let blocks = [
        table("Step times", summary, stages).filter(|_| several),
        several.then(|| {
            Block::Text("Step 0 lacks any wait for its first launch, as for its batch.".into())
        }),
        several.then_some(Block::Chart(chart)),
        table("Slow steps", ["Step", "Name", "Duration", "Usual", "Why"], outliers),
        left_out(&steps.outliers, "slow steps"),
        table("Steps", columns, rows),
        left_out(&steps.each, "steps"),
    ];
    section("Steps", blocks)
}

fn occupancy(occupancy: &Occupancy) -> Option<Section> {
    let totals = figures([
        (
            "Mean occupancy, by the profiler's estimate",
            Cell::maybe(occupancy.mean_share, Cell::Share),
        ),
        ("Kernel time with an estimate", Cell::Share(occupancy.recorded_share)),
        ("Alone on under half of the device", Cell::maybe(occupancy.underfilled, Cell::Time)),
    ]);
    let rows = occupancy.kernels.rows.iter().map(|kernel| {
        [
            Cell::code(&kernel.kernel),
            Cell::Time(kernel.time),
            Cell::maybe(kernel.occupancy_share, Cell::Share),
            Cell::maybe(kernel.blocks_per_sm, Cell::Number),
        ]
    });
    let columns = ["Kernel", "Time", "Occupancy", "Blocks per multiprocessor"];
    section(
        "Occupancy",
        [totals, table("Occupancy", columns, rows), left_out(&occupancy.kernels, "kernels")],
    )
}
