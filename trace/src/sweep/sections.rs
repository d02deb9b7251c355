//! A sweep as people read it.

use super::{Figures, Run, Sweep};
use crate::document::{Block, Cell, Document, Section, Table};

use crate::study::Stage;

const MOST_ERRORS: usize = 10;

const STEP_COLUMNS: [(Option<Stage>, &str); 4] = [
    (None, "Step p50"),
    (Some(Stage::Prefill), "Prefill p50"),
    (Some(Stage::Decode), "Decode p50"),
    (Some(Stage::Mixed), "Mixed p50"),
];

type Column = (&'static str, fn(&Figures) -> Option<Cell>);

const FIGURE_COLUMNS: [Column; 14] = [
    ("Ranks", |run| Some(Cell::count(run.rank_count))),
    ("Kernels", |run| Some(Cell::count(run.kernel_count))),
    ("Kernel time", |run| Some(Cell::Time(run.kernel_time))),
    ("Span", |run| Some(Cell::Time(run.span))),
    ("Compute", |run| run.compute_share.map(Cell::Share)),
    ("Exposed communication", |run| run.exposed_communication_share.map(Cell::Share)),
    ("Idle", |run| run.idle_share.map(Cell::Share)),
    ("First finding", |run| Some(Cell::text(run.first_finding.as_ref()?.kind.replace('_', " ")))),
    ("Its cost", |run| run.first_finding.as_ref()?.cost.map(Cell::Time)),
    ("Stragglers", |run| {
        let ranks: Vec<_> = run.stragglers.iter().map(|rank| format!("rank {rank}")).collect();
        (!ranks.is_empty()).then(|| Cell::Text(ranks.join(", ")))
    }),
    ("Top kernel", |run| run.top_kernel.as_ref().map(Cell::code)),
    ("Its share", |run| run.top_kernel_share.map(Cell::Share)),
    ("Device", |run| run.device.as_ref().map(Cell::text)),
    ("Events lost", |run| (run.skipped_events > 0).then(|| Cell::count(run.skipped_events))),
];

impl Sweep {
    /// The sweep as people read it.
    pub fn document(&self) -> Document {
        let failed = self.runs.iter().filter(|run| run.error.is_some()).count();
        let reused = self.runs.iter().filter(|run| run.reused).count();
        let mut blocks = vec![Block::Text(format!(
            "Runs: {}. With errors: {failed}. Reused from an earlier sweep: {reused}. The \
                 figures of a run with several ranks are means over them.",
            self.runs.len()
        ))];
        // A long table is cut for reading, and an error must not go with it.
        let errors = self.runs.iter().filter_map(|run| Some((&run.name, run.error.as_ref()?)));
        blocks.extend(
            errors
                .take(MOST_ERRORS)
                .map(|(name, error)| Block::Text(format!("Error in {name}: {error}"))),
        );
        blocks.push(Block::Table(self.table()));
        blocks.extend(self.notes.iter().cloned().map(Block::Text));
        let title = format!("Sweep of {}", self.root);
        Document { title, sections: vec![Section::new("Runs", blocks)] }
    }

    /// A column that no run has a figure for is left out.
    fn table(&self) -> Table {
        let mut columns: Vec<(String, Vec<_>)> = Vec::new();
        let mut add = |heading: &str, cell: &dyn Fn(&Run) -> Option<Cell>| {
            let cells: Vec<_> = self.runs.iter().map(cell).collect();
            if cells.iter().any(Option::is_some) {
                columns.push((heading.to_owned(), cells));
            }
        };
        add("Run", &|run| Some(Cell::code(&run.name)));
        for (stage, heading) in STEP_COLUMNS {
            add(heading, &|run| {
                let steps = run.figures.as_ref()?.steps.iter().find(|own| own.stage == stage)?;
                Some(Cell::Time(steps.p50))
            });
        }
        for (heading, cell) in FIGURE_COLUMNS {
            add(heading, &|run| cell(run.figures.as_ref()?));
        }
        add("Reused", &|run| Some(Cell::text(if run.reused { "yes" } else { "no" })));
        add("Error", &|run| run.error.as_ref().map(Cell::text));
        let row = |at: usize| {
            columns.iter().map(|(_, cells)| cells[at].clone().unwrap_or(Cell::Missing)).collect()
        };
        Table {
            name: "Runs".into(),
            rows: (0..self.runs.len()).map(row).collect(),
            columns: columns.into_iter().map(|(heading, _)| heading).collect(),
        }
    }
}
