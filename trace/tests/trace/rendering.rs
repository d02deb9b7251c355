//! Made documents, written in each format and read back.

mod csv;
mod markdown;
mod xlsx;

use warpwatch_trace::Nanos;
use warpwatch_trace::document::{Block, Cell, Document, FindingEntry, HeatMap, Section, Table};

fn document(sections: Vec<Section>) -> Document {
    Document { title: "run".to_owned(), sections }
}

fn of_table(table: Table) -> Document {
    document(vec![Section::new(table.name.clone(), vec![Block::Table(table)])])
}

/// A table with a row for each of these names.
fn names(names: &[&str]) -> Document {
    let rows = names.iter().map(|name| [Cell::code(*name), Cell::Count(-1)]);
    of_table(Table::new("Kernels", ["Kernel", "Change"], rows))
}

fn heat_map() -> Block {
    let times = |row: [Option<i64>; 4]| row.map(|time| time.map(Nanos::from_micros)).into();
    Block::HeatMap(HeatMap {
        name: "Heat".to_owned(),
        rows: vec!["attention".to_owned(), "mlp".to_owned()],
        columns: ["a", "b", "a", "d"].map(str::to_owned).into(),
        cells: vec![times([10, 40, 70, 100].map(Some)), times([Some(8), None, Some(8), Some(1)])],
    })
}

/// A note, a finding, and for each of two ranks its figures and the kernels of two stages.
fn two_ranks() -> Document {
    let finding = FindingEntry {
        title: "The GPU waits for the data loader".to_owned(),
        cost: Some(Nanos(1_500_000)),
        cost_is_upper_bound: true,
        share: Some(0.25),
        fix: "Raise num_workers.".to_owned(),
        evidence: vec!["first gap".to_owned(), "second gap".to_owned()],
    };
    let mut sections = vec![
        Section::new("Input", vec![Block::Text("2 events were skipped.".to_owned())]),
        Section::new("Findings", vec![Block::Findings(vec![finding])]),
    ];
    for rank in 0..2 {
        let kernels = |stage: &str, nanos: i64| {
            let row = [Cell::code("gemm"), Cell::Time(Nanos(nanos + rank)), Cell::Share(0.5)];
            Block::Table(Table::new(
                format!("Kernels ({stage})"),
                ["Kernel", "Time", "Share"],
                [row],
            ))
        };
        let figures =
            vec![("Peak".to_owned(), Cell::Bytes(2048)), ("Idle".to_owned(), Cell::Missing)];
        let blocks =
            vec![Block::Figures(figures), kernels("prefill", 7000), kernels("decode", 1250)];
        sections.push(Section {
            title: "Work".to_owned(),
            trace: Some(format!("rank {rank}")),
            blocks,
        });
    }
    document(sections)
}
