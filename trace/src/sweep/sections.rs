//! A sweep as people read it.

use super::{Figures, Sweep};
use crate::document::{Block, Cell, Document, Section, Table};

impl Sweep {
    /// The sweep as people read it.
    pub fn document(&self) -> Document {
        let failed = self.runs.iter().filter(|run| run.error.is_some()).count();
        let reused = self.runs.iter().filter(|run| run.reused).count();
        let mut blocks = vec![
            Block::Text(format!(
                "Runs: {}. With errors: {failed}. Reused from an earlier sweep: {reused}. The \
                 figures of a run with several ranks are means over them.",
                self.runs.len()
            )),
            Block::Table(self.table()),
        ];
        blocks.extend(self.notes.iter().cloned().map(Block::Text));
        let title = format!("Sweep of {}", self.root);
        Document { title, sections: vec![Section::new("Runs", blocks)] }
    }

    fn table(&self) -> Table {
        let rows = self.runs.iter().map(|run| {
            let figure = |cell: fn(&Figures) -> Cell| Cell::maybe(run.figures.as_ref(), cell);
            [
                Cell::code(&run.name),
                figure(|own| Cell::count(own.rank_count)),
                figure(|own| Cell::Time(own.kernel_time)),
                figure(|own| Cell::Time(own.span)),
                Cell::maybe(run.error.as_ref(), Cell::text),
            ]
        });
        Table::new("Runs", ["Run", "Ranks", "Kernel time", "Span", "Error"], rows)
    }
}
