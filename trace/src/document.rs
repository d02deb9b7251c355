//! A report as people read it. Each analysis describes its own part once, for every format.

use serde::{Deserialize, Serialize};
use warpwatch_profile::flame::Flame;

use crate::Nanos;

/// A whole report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Document {
    /// What it is of.
    pub title: String,
    /// Its parts, in reading order.
    pub sections: Vec<Section>,
}

/// What stands under one heading.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Section {
    /// The heading.
    pub title: String,
    /// The trace that it is about, where the report has several.
    pub trace: Option<String>,
    /// Its content.
    pub blocks: Vec<Block>,
}

impl Section {
    /// A section of these blocks.
    pub fn new(title: impl Into<String>, blocks: Vec<Block>) -> Self {
        Self { title: title.into(), trace: None, blocks }
    }
}

/// A piece of a section. All text is plain, with no markup.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "block", content = "content", rename_all = "snake_case")]
pub enum Block {
    /// A paragraph.
    Text(String),
    /// Ranked findings.
    Findings(Vec<FindingEntry>),
    /// Labelled figures.
    Figures(Vec<(String, Cell)>),
    /// A table.
    Table(Table),
    /// A chart. Formats that cannot draw it leave it out, so it never holds the only copy of a figure.
    Chart(Chart),
    /// A grid of times.
    HeatMap(HeatMap),
    /// A flame graph.
    Flame(Box<Flame>),
}

/// A [`Finding`](crate::Finding) for display.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindingEntry {
    /// What happens.
    pub title: String,
    /// What it costs.
    pub cost: Option<Nanos>,
    /// Whether the cost is only an upper bound.
    pub cost_is_upper_bound: bool,
    /// The cost's share of the trace, where 1 is all.
    pub share: Option<f64>,
    /// What to try.
    pub fix: String,
    /// A line for each event or row behind it.
    pub evidence: Vec<String>,
}

/// Rows under headings, most important first. Formats for reading show only the first rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// A short name that is unique within one trace's sections, as `Kernels (decode)`.
    pub name: String,
    /// The headings, without units: the cells know theirs.
    pub columns: Vec<String>,
    /// The rows, each as long as `columns`.
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A table of these rows.
    pub fn new<const N: usize>(
        name: impl Into<String>,
        columns: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        Self {
            name: name.into(),
            columns: columns.map(str::to_owned).into(),
            rows: rows.into_iter().map(Vec::from).collect(),
        }
    }
}

/// A table without the columns for which the input holds nothing.
pub(crate) fn table<const N: usize>(
    name: &str,
    columns: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> Option<Block> {
    let mut table = Table::new(name, columns, rows);
    for column in (0..N).rev() {
        if table.rows.iter().all(|row| row[column] == Cell::Missing) {
            table.columns.remove(column);
            for row in &mut table.rows {
                row.remove(column);
            }
        }
    }
    (!table.rows.is_empty()).then_some(Block::Table(table))
}

/// The figures that the input holds, if there are any.
pub(crate) fn figures<const N: usize>(figures: [(&str, Cell); N]) -> Option<Block> {
    let held = figures.into_iter().filter(|(_, cell)| *cell != Cell::Missing);
    let held: Vec<_> = held.map(|(label, cell)| (label.to_owned(), cell)).collect();
    (!held.is_empty()).then_some(Block::Figures(held))
}

/// A value with its unit. A column has one kind of cell, and [`Cell::Missing`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cell {
    /// The input does not hold this figure.
    Missing,
    /// Words.
    Text(String),
    /// A name from the input: a kernel, an operator, a line of code.
    Code(String),
    /// A whole number.
    Count(i64),
    /// A number whose unit, if it has one, is in the heading.
    Number(f64),
    /// A time.
    Time(Nanos),
    /// A share, where 1 is all.
    Share(f64),
    /// A size.
    Bytes(i64),
    /// Bytes a second.
    Bandwidth(f64),
}

impl Cell {
    /// Words.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    /// A name from the input.
    pub fn code(name: impl Into<String>) -> Self {
        Self::Code(name.into())
    }

    /// A whole number.
    pub fn count(count: impl TryInto<i64>) -> Self {
        count.try_into().map_or(Self::Missing, Self::Count)
    }

    /// A size.
    pub fn bytes(bytes: impl TryInto<i64>) -> Self {
        bytes.try_into().map_or(Self::Missing, Self::Bytes)
    }

    /// Whether it holds no figure. What is not a finite number is no figure.
    pub fn is_missing(&self) -> bool {
        match self {
            Self::Number(x) | Self::Share(x) | Self::Bandwidth(x) => !x.is_finite(),
            cell => *cell == Self::Missing,
        }
    }

    /// The cell that `make` gives for a figure, if there is one.
    pub fn maybe<T>(figure: Option<T>, make: impl FnOnce(T) -> Self) -> Self {
        figure.map_or(Self::Missing, make)
    }
}

/// What an axis measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// Microseconds.
    Micros,
    /// Bytes.
    Bytes,
    /// A plain number.
    Count,
}

/// A picture of figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "chart", rename_all = "snake_case")]
pub enum Chart {
    /// One stacked bar for each label.
    Bars {
        /// What it shows.
        title: String,
        /// The bars' names.
        labels: Vec<String>,
        /// What the values measure.
        y: Axis,
        /// The parts of the bars, each with a value for every label.
        series: Vec<Series>,
    },
    /// Lines over a shared axis, of at most a few thousand points.
    Lines {
        /// What it shows.
        title: String,
        /// What `at` measures.
        x: Axis,
        /// The points' positions, rising.
        at: Vec<f64>,
        /// What the values measure.
        y: Axis,
        /// The lines, each with a value for every position.
        series: Vec<Series>,
    },
}

/// One colour of a chart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    /// Its name in the legend.
    pub name: String,
    /// Its values.
    pub values: Vec<f64>,
}

/// Time by row and column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeatMap {
    /// A short name, as for a [`Table`].
    pub name: String,
    /// The rows' names.
    pub rows: Vec<String>,
    /// The columns' names.
    pub columns: Vec<String>,
    /// For each row, its time in each column, or none where it did not run.
    pub cells: Vec<Vec<Option<Nanos>>>,
}
