//! The tables as people read them.

use super::{ClassRow, FusionRow, KernelRow, OverlapRow, Part, Risk, Tables, Verdict};
use crate::document::{Axis, Block, Cell, Chart, Section, Series, Table};

/// One table for each stage, without the columns in which the trace has nothing.
fn by_stage<R, const N: usize>(
    name: &str,
    columns: [&str; N],
    rows: &[R],
    stage: fn(&R) -> Part,
    cells: fn(&R) -> [Cell; N],
) -> Vec<Block> {
    let table = |rows: &[R]| {
        let label = stage(&rows[0]).label();
        let name = label.map_or(name.to_owned(), |label| format!("{name} ({label})"));
        let mut table = Table::new(name, columns, rows.iter().map(cells));
        for column in (0..N).rev() {
            if table.rows.iter().all(|row| row[column] == Cell::Missing) {
                table.columns.remove(column);
                for row in &mut table.rows {
                    row.remove(column);
                }
            }
        }
        Block::Table(table)
    };
    rows.chunk_by(|a, b| stage(a) == stage(b)).map(table).collect()
}

fn class_cells(row: &ClassRow) -> [Cell; 4] {
    [
        Cell::text(row.class.label()),
        Cell::Time(row.time),
        Cell::maybe(row.share, Cell::Share),
        Cell::count(row.launches),
    ]
}

fn kernel_cells(row: &KernelRow) -> [Cell; 11] {
    let location = row.location.as_ref();
    [
        Cell::code(&row.short_name),
        Cell::text(row.class.label()),
        Cell::Time(row.time),
        Cell::maybe(row.share, Cell::Share),
        Cell::count(row.launches),
        Cell::Time(row.p50),
        Cell::Time(row.p99),
        Cell::maybe(location, |location| Cell::code(&location.frame)),
        Cell::maybe(location.and_then(|location| location.share), Cell::Share),
        Cell::maybe(row.operator.as_ref(), Cell::code),
        Cell::maybe(row.mapped.then_some("mapped"), Cell::text),
    ]
}

fn overlap_cells(row: &OverlapRow) -> [Cell; 7] {
    let verdict = row.verdict.map(|verdict| match verdict {
        Verdict::Headroom => "headroom",
        Verdict::PartlyHidden => "partly hidden",
        Verdict::Hidden => "already hidden",
    });
    let risk = row.dependency_risk.map(|risk| match risk {
        Risk::Low => "low",
        Risk::Medium => "medium",
        Risk::High => "high",
    });
    [
        Cell::code(&row.short_name),
        Cell::Time(row.alone),
        Cell::Time(row.hidden),
        Cell::maybe(row.alone_share, Cell::Share),
        Cell::maybe(verdict, Cell::text),
        Cell::maybe(risk, Cell::text),
        Cell::maybe(row.recommendation, Cell::text),
    ]
}

fn fusion_cells(row: &FusionRow) -> [Cell; 7] {
    let fused = row.fused_form_runs.map(|runs| match (runs, row.occurrences) {
        (false, _) => "does not run",
        (true, 0) => "runs",
        (true, _) => "runs elsewhere",
    });
    [
        Cell::text(row.label),
        Cell::count(row.occurrences),
        Cell::maybe(row.time, Cell::Time),
        Cell::maybe(row.saving, Cell::Time),
        Cell::maybe(fused, Cell::text),
        Cell::maybe(row.location.as_ref(), Cell::code),
        Cell::code(&row.short_name),
    ]
}

impl Tables {
    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        if self.kernels.is_empty() {
            return Vec::new();
        }
        if self.overlap.is_empty() {
            return vec![self.kernel_section()];
        }
        vec![self.kernel_section(), self.overlap_section(), self.fusion_section()]
    }

    fn left_out(&self, table: &str) -> impl Iterator<Item = Block> {
        self.rows_left_out.iter().filter(move |left| left.table == table).map(|left| {
            let stage = left.stage.label().map(|label| format!(" ({label})")).unwrap_or_default();
            Block::Text(format!(
                "{} smaller rows{stage}, with {} of kernel time, are left out.",
                left.rows, left.time
            ))
        })
    }

    fn class_chart(&self) -> Chart {
        let stages: Vec<_> = self.classes.chunk_by(|a, b| a.stage == b.stage).collect();
        let classes: indexmap::IndexSet<_> = self.classes.iter().map(|row| row.class).collect();
        let series = classes.into_iter().map(|class| {
            let time = |rows: &&[ClassRow]| {
                rows.iter().find(|row| row.class == class).map_or(0.0, |row| row.time.micros())
            };
            Series { name: class.label().to_owned(), values: stages.iter().map(time).collect() }
        });
        Chart::Bars {
            title: "Kernel time by class".to_owned(),
            labels: stages
                .iter()
                .map(|rows| rows[0].stage.label().unwrap_or("all").to_owned())
                .collect(),
            y: Axis::Micros,
            series: series.collect(),
        }
    }

    fn kernel_section(&self) -> Section {
        let columns = [
            "Kernel",
            "Class",
            "Time",
            "Share",
            "Launches",
            "p50",
            "p99",
            "Location",
            "Location's share",
            "Operator",
            "Source",
        ];
        let mut blocks = by_stage("Kernels", columns, &self.kernels, |row| row.stage, kernel_cells);
        blocks.extend(self.left_out("kernels"));
        blocks.extend(self.locations.as_ref().and_then(super::Sources::note).map(Block::Text));
        blocks.push(Block::Chart(self.class_chart()));
        let columns = ["Class", "Time", "Share", "Launches"];
        blocks.extend(by_stage("Classes", columns, &self.classes, |row| row.stage, class_cells));
        Section::new("Kernels", blocks)
    }

    fn overlap_section(&self) -> Section {
        let columns = [
            "Kernel",
            "Alone",
            "Hidden",
            "Share alone",
            "Verdict",
            "Dependency risk",
            "Recommendation",
        ];
        let mut blocks =
            by_stage("Overlap", columns, &self.overlap, |row| row.stage, overlap_cells);
        blocks.extend(self.left_out("kernels"));
        Section::new("Overlap", blocks)
    }

    fn fusion_section(&self) -> Section {
        let columns = [
            "Family",
            "Occurrences",
            "Time",
            "Saving at most",
            "Fused form",
            "Location",
            "Kernels",
        ];
        let mut blocks = by_stage("Fusions", columns, &self.fusions, |row| row.stage, fusion_cells);
        blocks.push(Block::Text(if blocks.is_empty() {
            "No known sequence, and no repeated chain of small kernels, runs on any stream.".to_owned()
        } else {
            "A saving is an upper bound on kernel time. A kernel can be in two rows, so savings do not add up.".to_owned()
        }));
        blocks.extend(self.left_out("fusions"));
        Section::new("Fusion", blocks)
    }
}
