//! The comparison with a baseline as people read it.

use super::{Baseline, Change, Comparison, Subject};
use crate::Nanos;
use crate::document::{Axis, Block, Cell, Chart, Section, Series, Table};

impl Baseline {
    /// Its part of the document.
    pub fn section(&self) -> Section {
        let mut blocks = vec![Block::Text(format!("The baseline is {}", self.name))];
        blocks.extend(self.notes.iter().cloned().map(Block::Text));
        blocks.extend(self.comparisons.iter().flat_map(Comparison::blocks));
        Section::new("Against the baseline", blocks)
    }
}

impl Comparison {
    fn blocks(&self) -> Vec<Block> {
        let name = |base: &str| match self.stage {
            Some(stage) => format!("{base} ({})", stage.label()),
            None => base.to_owned(),
        };
        let mut blocks = vec![Block::Text(self.summary.clone())];
        if !self.changes.is_empty() {
            blocks.push(Block::Table(changes(name("Changes"), &self.changes)));
        }
        let totals =
            [&self.step_time].into_iter().chain(&self.breakdown).chain([&self.kernel_time]);
        blocks.push(Block::Table(figures(name("Before and after"), "Time", totals)));
        blocks.push(Block::Chart(self.chart()));
        if self.classes.iter().any(|class| class.verdict.is_change()) {
            let classes = self.classes.iter();
            blocks.push(Block::Table(figures(name("Changes by class"), "Class", classes)));
        }
        blocks.push(Block::Text(self.basis()));
        blocks
    }

    fn basis(&self) -> String {
        let steps = self.steps.map(|steps| {
            let (before, after) = (steps.steps_before, steps.steps_after);
            format!(
                "Times are means per step. Steps: {before:.0} in the baseline, {after:.0} here."
            )
        });
        let noise = match self.step_time.noise {
            Some(_) => "Noise is the difference that the steps' own variation can explain.",
            None => "There are too few steps to measure noise, so only changes of 10% count.",
        };
        let omitted = (self.omitted_changes > 0)
            .then(|| format!("{} smaller changes are not listed.", self.omitted_changes));
        steps.into_iter().chain([noise.to_owned()]).chain(omitted).collect::<Vec<_>>().join(" ")
    }

    fn chart(&self) -> Chart {
        let series = self.breakdown.iter().map(|part| Series {
            name: part.name.clone(),
            values: [part.before, part.after].map(Nanos::micros).into(),
        });
        Chart::Bars {
            title: format!("Parts of the {}", self.step_time.name),
            labels: vec!["baseline".into(), "this run".into()],
            y: Axis::Micros,
            series: series.collect(),
        }
    }
}

fn figures<'a>(name: String, heading: &str, rows: impl Iterator<Item = &'a Change>) -> Table {
    let rows = rows.map(|row| {
        [
            Cell::text(&row.name),
            Cell::Time(row.before),
            Cell::Time(row.after),
            Cell::Time(row.change),
            Cell::maybe(row.change_share, Cell::Share),
            Cell::maybe(row.noise, Cell::Time),
            Cell::text(row.verdict.label()),
        ]
    });
    Table::new(name, [heading, "Before", "After", "Change", "Relative", "Noise", "Verdict"], rows)
}

fn changes(name: String, rows: &[Change]) -> Table {
    let rows = rows.iter().map(|row| {
        let kind = match row.kind {
            Subject::Idle => "idle",
            Subject::Copy => "copy",
            _ => "kernel",
        };
        [
            Cell::text(kind),
            Cell::code(&row.name),
            Cell::text(row.verdict.label()),
            Cell::Time(row.change),
            Cell::Time(row.before),
            Cell::Time(row.after),
            Cell::maybe(row.noise, Cell::Time),
            Cell::maybe(row.launches_before, Cell::Number),
            Cell::maybe(row.launches_after, Cell::Number),
            Cell::maybe(row.location.as_ref(), Cell::code),
        ]
    });
    let columns = [
        "Kind",
        "What",
        "Verdict",
        "Change",
        "Before",
        "After",
        "Noise",
        "Launches before",
        "Launches after",
        "Location",
    ];
    Table::new(name, columns, rows)
}
