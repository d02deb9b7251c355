//! Tables that line up in a terminal and fit its width where they can.

use indexmap::IndexSet;
use unicode_width::UnicodeWidthStr;

use super::{Options, escape, more};
use crate::document::{Cell, Table};
use crate::render::figure;
use crate::render::text::{one_line, shorten};

/// The bounds on a name's width. Under the lower one, names can no longer be told apart.
const NAME_WIDTHS: std::ops::RangeInclusive<usize> = 36..=100;
/// In a table that is too wide, longer text moves to a note below it.
const LONGEST_TEXT: usize = 32;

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

/// The columns that hold something in these rows. With `notes`, long text moves there.
fn columns(
    table: &Table,
    rows: &[Vec<Cell>],
    name_width: usize,
    mut notes: Option<&mut IndexSet<String>>,
) -> Vec<Column> {
    let mut columns = Vec::new();
    for (place, heading) in table.columns.iter().enumerate() {
        let cells = || rows.iter().map(|row| row.get(place).unwrap_or(&Cell::Missing));
        if cells().all(Cell::is_missing) {
            continue;
        }
        let shown = cells().map(|cell| match (cell, &mut notes) {
            // The first column names the row, so it stays in place.
            (Cell::Text(text), Some(notes)) if place > 0 && text.width() > LONGEST_TEXT => {
                format!("({})", notes.insert_full(escape::words(text)).0 + 1)
            }
            _ => show(cell, name_width),
        });
        let numeric = cells().any(|cell| figure::show(cell).is_some());
        columns.push(Column::new([escape::words(heading)].into_iter().chain(shown), numeric));
    }
    columns
}

/// The table's first rows, its notes, and a line on the rows that are left out.
pub fn table(table: &Table, options: &Options) -> Vec<String> {
    let rows = &table.rows[..table.rows.len().min(options.rows)];
    let fits = |columns: &Vec<Column>| total_width(columns) <= options.width;
    let widths = || NAME_WIDTHS.rev().step_by(4);
    let mut notes = IndexSet::new();
    let columns = widths().map(|width| columns(table, rows, width, None)).find(fits);
    let columns = columns.unwrap_or_else(|| {
        let mut noted = |width| self::columns(table, rows, width, Some(&mut notes));
        widths().map(&mut noted).find(fits).unwrap_or_else(|| noted(*NAME_WIDTHS.start()))
    });
    let notes: Vec<_> = (1..).zip(notes).map(|(n, note)| format!("- ({n}) {note}")).collect();
    let drawn = if table.rows.is_empty() { "None.".to_owned() } else { draw(&columns) };
    vec![drawn, notes.join("\n"), more(table.rows.len() - rows.len(), "row")]
}
