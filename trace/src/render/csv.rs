//! One rectangular CSV with one row of headings, which any reader takes as it is.

use indexmap::IndexSet;

use super::RenderError;
use super::sheet::{HeatMaps, Origin, Sheet, sheets};
use super::text::{for_cell, looks_like_formula, one_line};
use crate::Nanos;
use crate::document::{Cell, Document};

/// Writes every row of the document, or of the table that `table` names.
///
/// A name matches whatever its case and punctuation, and `kernels` picks both `Kernels (prefill)`
/// and `Kernels (decode)`. Several tables share their headings, under a first column `Table`.
pub fn csv(document: &Document, table: Option<&str>) -> Result<String, RenderError> {
    let all = sheets(document, HeatMaps::List);
    let picked = match table {
        Some(name) => named(&all, name)?,
        None => whole(&all),
    };
    let mut headings = IndexSet::new();
    if picked.len() > 1 {
        headings.insert("Table".to_owned());
    }
    let mut place = |heading: String| {
        // A table's own column of that name must not overwrite the tables' names.
        let clashes = picked.len() > 1 && heading == "Table";
        headings.insert_full(if clashes { "Table 2".to_owned() } else { heading }).0
    };
    let places: Vec<Vec<_>> = picked
        .iter()
        .map(|sheet| sheet.columns.iter().map(|column| place(column.heading())).collect())
        .collect();
    if headings.is_empty() {
        return Ok(String::new());
    }

    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    writer.write_record(headings.iter().map(|heading| text(heading)))?;
    for (sheet, places) in picked.iter().zip(places) {
        for row in &sheet.rows {
            let mut record = vec![String::new(); headings.len()];
            if picked.len() > 1 {
                record[0] = text(&sheet.name);
            }
            for (column, cell) in row {
                record[places[*column]] = field(cell);
            }
            writer.write_record(record)?;
        }
    }
    writer.flush().map_err(csv::Error::from)?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Every sheet, but a document that is one table with words around it gives that table alone.
fn whole(sheets: &[Sheet]) -> Vec<&Sheet> {
    let filled = || sheets.iter().filter(|sheet| !sheet.columns.is_empty());
    let data: Vec<_> = filled().filter(|sheet| sheet.origin != Origin::Notes).collect();
    if data.len() == 1 { data } else { filled().collect() }
}

fn named<'a>(sheets: &'a [Sheet], asked: &str) -> Result<Vec<&'a Sheet>, RenderError> {
    let key = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let family = |name: &str| key(name.split('(').next().unwrap_or(name));
    let wanted = key(asked);
    let picked: Vec<_> =
        sheets.iter().filter(|s| key(&s.name) == wanted || family(&s.name) == wanted).collect();
    if picked.is_empty() {
        let known = sheets.iter().map(|sheet| one_line(&sheet.name)).collect();
        return Err(RenderError::NoSuchTable { asked: asked.to_owned(), known });
    }
    Ok(picked)
}

/// A spreadsheet reads a field that starts with an apostrophe as text.
fn text(text: &str) -> String {
    let guard = if looks_like_formula(text) { "'" } else { "" };
    format!("{guard}{}", for_cell(text))
}

fn field(cell: &Cell) -> String {
    match cell {
        Cell::Missing => String::new(),
        Cell::Text(words) | Cell::Code(words) => text(words),
        Cell::Count(number) | Cell::Bytes(number) => number.to_string(),
        Cell::Number(number) | Cell::Share(number) | Cell::Bandwidth(number) => number.to_string(),
        Cell::Time(time) => micros(*time),
    }
}

/// Exact, where a float would round an epoch-sized time.
fn micros(Nanos(nanos): Nanos) -> String {
    let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
    let exact = format!("{sign}{}.{:03}", size / 1000, size % 1000);
    exact.trim_end_matches('0').trim_end_matches('.').to_owned()
}
