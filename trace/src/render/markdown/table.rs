//! Tables that line up in a terminal and fit its width where they can.

use indexmap::IndexSet;
use unicode_width::UnicodeWidthStr;

use super::{Options, escape, more};
use crate::document::{Cell, Table};
use crate::render::figure;
use crate::render::text::{one_line, shorten};

/// The bounds on a name's width. Under the lower one, names can no longer be told apart.
const NAME_WIDTHS: std::ops::RangeInclusive<usize> = 32..=80;
/// In a table that is too wide, longer text moves to a note below it.
const LONGEST_TEXT: usize = 32;
/// What stands between the kernels of a sequence.
const THEN: &str = " → ";

struct Column {
    /// The heading, then the cells.
    cells: Vec<String>,
    numeric: bool,
}

impl Column {
    fn new(cells: impl Iterator<Item = String>, numeric: bool) -> Self {
        // GitHub splits a row at a bare pipe even inside a code span.
        Self { cells: cells.map(|cell| cell.replace('|', r"\|")).collect(), numeric }
    }

    fn width(&self) -> usize {
        self.cells.iter().map(|cell| cell.width()).max().unwrap_or(0).max(3)
    }
}

fn show(cell: &Cell, name_width: usize) -> String {
    match cell {
        Cell::Text(text) => escape::words(text),
        Cell::Code(name) => escape::code(&shorten(&one_line(name), name_width)),
        _ => figure::show(cell).unwrap_or_else(|| "–".to_owned()),
    }
}

fn total_width(columns: &[Column]) -> usize {
    columns.iter().map(|column| column.width() + 3).sum::<usize>() + 1
}

fn draw(columns: &[Column]) -> String {
    let mut lines = vec![String::from("|"); columns.first().map_or(0, |c| c.cells.len() + 1)];
    for column in columns {
        let width = column.width();
        let rule = "-".repeat(width - 1) + if column.numeric { ":" } else { "-" };
        let mut cells: Vec<_> = column.cells.iter().collect();
        cells.insert(1, &rule);
        for (line, cell) in lines.iter_mut().zip(cells) {
            let pad = " ".repeat(width - cell.width());
            let (left, right) = if column.numeric { (&pad, cell) } else { (cell, &pad) };
            line.extend([" ", left, right, " |"]);
        }
    }
    lines.join("\n")
}

/// Labelled figures, one to a row; none if all are missing.
pub fn figures(figures: &[(String, Cell)]) -> Option<String> {
    let held = || figures.iter().filter(|(_, cell)| !cell.is_missing());
    held().next()?;
    let labels = held().map(|(label, _)| escape::words(label));
    let values = held().map(|(_, cell)| show(cell, *NAME_WIDTHS.end()));
    let numeric = held().all(|(_, cell)| show(cell, LONGEST_TEXT * 2).width() <= LONGEST_TEXT);
    Some(draw(&[
        Column::new(["Figure".to_owned()].into_iter().chain(labels), false),
        Column::new(["Value".to_owned()].into_iter().chain(values), numeric),
    ]))
}

/// Some of a table's columns, and the notes that their cells point to.
struct Part {
    columns: Vec<Column>,
    notes: IndexSet<String>,
}

/// The rows of a table that are shown, and the terminal columns that they have.
struct Layout<'a> {
    headings: &'a [String],
    rows: &'a [Vec<Cell>],
    width: usize,
}

impl Layout<'_> {
    fn cells(&self, place: usize) -> impl Iterator<Item = &Cell> {
        self.rows.iter().map(move |row| row.get(place).unwrap_or(&Cell::Missing))
    }

    fn part(&self, places: &[usize], name_width: usize, longest_text: usize) -> Part {
        let mut notes = IndexSet::new();
        let mut column = |place: usize| {
            let mut note = |text| format!("({})", notes.insert_full(text).0 + 1);
            let shown = self.cells(place).map(|cell| match cell {
                // The first column names the row, so it stays in place.
                _ if place == 0 => show(cell, name_width),
                Cell::Text(text) if text.width() > longest_text => note(escape::words(text)),
                // With its middle cut out, a sequence would read as the name of one kernel.
                Cell::Code(names) if names.width() > name_width && names.contains(THEN) => {
                    let name = |name| show(&Cell::code(name), *NAME_WIDTHS.end());
                    note(names.split(THEN).map(name).collect::<Vec<_>>().join(THEN))
                }
                _ => show(cell, name_width),
            });
            let numeric = self.cells(place).any(|cell| figure::show(cell).is_some());
            Column::new([escape::words(&self.headings[place])].into_iter().chain(shown), numeric)
        };
        Part { columns: places.iter().map(|place| column(*place)).collect(), notes }
    }

    fn narrowest(&self, places: &[usize]) -> Part {
        self.part(places, *NAME_WIDTHS.start(), LONGEST_TEXT)
    }

    fn fits(&self, part: &Part) -> bool {
        total_width(&part.columns) <= self.width
    }

    /// The fullest form of these columns that fits.
    fn fitted(&self, places: &[usize]) -> Part {
        let mut forms = [usize::MAX, LONGEST_TEXT].into_iter().flat_map(|longest_text| {
            NAME_WIDTHS.rev().step_by(4).map(move |width| self.part(places, width, longest_text))
        });
        forms.find(|part| self.fits(part)).unwrap_or_else(|| self.narrowest(places))
    }

    /// The columns that hold something, in groups that fit. Each group repeats the first column.
    fn groups(&self) -> Vec<Vec<usize>> {
        let mut places = (0..self.headings.len()).filter(|p| !self.cells(*p).all(Cell::is_missing));
        let Some(first) = places.next() else { return Vec::new() };
        let is_name = |place: &usize| self.cells(*place).any(|cell| matches!(cell, Cell::Code(_)));
        let (mut groups, mut group) = (Vec::new(), vec![first]);
        for place in places {
            group.push(place);
            while group.len() > 2 && !self.fits(&self.narrowest(&group)) {
                // Breaking before a name keeps it with the figures that follow it.
                let cut = group[2..].iter().position(is_name).map_or(group.len() - 1, |n| n + 2);
                let rest = [first].into_iter().chain(group.split_off(cut)).collect();
                groups.push(std::mem::replace(&mut group, rest));
            }
        }
        groups.push(group);
        groups
    }
}

/// The table's first rows, its notes, and a line on the rows that are left out.
pub fn table(table: &Table, options: &Options) -> Vec<String> {
    if table.rows.is_empty() {
        return vec!["None.".to_owned()];
    }
    let rows = &table.rows[..table.rows.len().min(options.rows)];
    let layout = Layout { headings: &table.columns, rows, width: options.width };
    let mut paragraphs = Vec::new();
    for group in layout.groups() {
        let Part { columns, notes } = layout.fitted(&group);
        let notes: Vec<_> = (1..).zip(notes).map(|(n, note)| format!("- ({n}) {note}")).collect();
        paragraphs.extend([draw(&columns), notes.join("\n")]);
    }
    paragraphs.push(more(table.rows.len() - rows.len(), "row"));
    paragraphs
}
