//! A workbook with a sheet for each table, ready to sort and filter.

use std::collections::HashSet;

use rust_xlsxwriter::{
    ConditionalFormat2ColorScale, DocProperties, ExcelDateTime, Format, FormatAlign, FormatBorder,
    Workbook, Worksheet, XlsxError,
};
use unicode_width::UnicodeWidthStr;

use super::RenderError;
use super::sheet::{HeatMaps, Origin, Sheet, Unit, sheets};
use super::text::{for_cell, looks_like_formula, one_line};
use crate::document::{Cell, Document};

// Excel's limits. Text is counted in UTF-16 units.
const MOST_ROWS: usize = 1_048_576;
const MOST_COLUMNS: usize = 16_384;
const LONGEST_TEXT: usize = 32_767;
const LONGEST_SHEET_NAME: usize = 31;

/// In characters.
const WIDEST_COLUMN: usize = 70;

/// Writes every row of the document as an Excel workbook, with the findings on its first sheet.
pub fn xlsx(document: &Document) -> Result<Vec<u8>, RenderError> {
    let mut workbook = Workbook::new();
    // With the date that its ZIP entries have, the same document gives the same bytes.
    let properties = DocProperties::new()
        .set_title(clip(&one_line(&document.title), 255))
        .set_creation_datetime(&ExcelDateTime::from_ymd(1980, 1, 1)?);
    workbook.set_properties(&properties);
    // Excel keeps this name for itself.
    let mut taken = HashSet::from(["history".to_owned()]);
    for sheet in sheets(document, HeatMaps::Grid) {
        // What does not fit goes on in another sheet.
        for first_column in (0..sheet.columns.len()).step_by(MOST_COLUMNS) {
            for rows in sheet.rows.chunks(MOST_ROWS - 1) {
                let page =
                    workbook.add_worksheet().set_name(sheet_name(&sheet.name, &mut taken))?;
                write(page, &sheet, rows, first_column)?;
            }
        }
    }
    Ok(workbook.save_to_buffer()?)
}

/// The text in at most `most` UTF-16 units, ending in an ellipsis if it is cut.
fn clip(text: &str, most: usize) -> String {
    if text.encode_utf16().count() <= most {
        return text.to_owned();
    }
    let mut length = 0;
    let fits = |c: &char| {
        length += c.len_utf16();
        length < most
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// A name that Excel takes, and that no earlier sheet has in any letter case.
fn sheet_name(name: &str, taken: &mut HashSet<String>) -> String {
    let name = one_line(name).replace(['[', ']', ':', '*', '?', '/', '\\'], " ");
    let name = name.trim_matches([' ', '\'']);
    let name = if name.is_empty() { "Table" } else { name };
    let (mut unique, mut number) = (clip(name, LONGEST_SHEET_NAME), 1);
    while !taken.insert(unique.to_lowercase()) {
        number += 1;
        let suffix = format!(" {number}");
        unique = clip(name, LONGEST_SHEET_NAME - suffix.len()) + &suffix;
    }
    unique
}

/// The figure, and the format that shows it.
#[allow(clippy::cast_precision_loss, reason = "a workbook's numbers are floats")]
fn number(cell: &Cell) -> Option<(f64, &'static str)> {
    Some(match *cell {
        Cell::Count(number) | Cell::Bytes(number) => (number as f64, "#,##0"),
        Cell::Number(number) => (number, "General"),
        Cell::Time(time) => (time.micros(), "#,##0.000"),
        Cell::Share(share) => (share, "0.0%"),
        Cell::Bandwidth(speed) => (speed, "#,##0"),
        Cell::Missing | Cell::Text(_) | Cell::Code(_) => return None,
    })
}

/// Writes text, and gives its width.
fn write_text(
    page: &mut Worksheet,
    (row, column): (u32, u16),
    text: &str,
    format: &Format,
) -> Result<usize, XlsxError> {
    // A string cell is never run. The prefix keeps it so after someone edits it.
    let guarded = looks_like_formula(text).then(|| format.clone().set_quote_prefix());
    let text = clip(&for_cell(text), LONGEST_TEXT);
    page.write_string_with_format(row, column, &text, guarded.as_ref().unwrap_or(format))?;
    Ok(text.lines().map(UnicodeWidthStr::width).max().unwrap_or(0))
}

fn write(
    page: &mut Worksheet,
    sheet: &Sheet,
    rows: &[Vec<(usize, Cell)>],
    first_column: usize,
) -> Result<(), XlsxError> {
    let head = Format::new()
        .set_bold()
        .set_background_color(0x00DF_EBFA)
        .set_border_bottom(FormatBorder::Thin);
    let body = match sheet.origin {
        Origin::Findings | Origin::Notes => {
            Format::new().set_text_wrap().set_align(FormatAlign::Top)
        }
        _ => Format::new(),
    };
    let columns = || (0_u16..).zip(sheet.columns.iter().skip(first_column).take(MOST_COLUMNS));
    let mut widths = Vec::new();
    for (place, column) in columns() {
        // The cell's own format shows a share as a percentage.
        let heading = column.heading().replace(" (fraction)", "");
        // The filter's button takes room too.
        widths.push(write_text(page, (0, place), &heading, &head)? + 3);
    }
    let mut last_row = 0;
    for row in rows {
        last_row += 1;
        for (column, cell) in row {
            let place = column.checked_sub(first_column).filter(|place| *place < MOST_COLUMNS);
            let Some(place) = place.and_then(|place| u16::try_from(place).ok()) else { continue };
            let width = if let Cell::Text(text) | Cell::Code(text) = cell {
                write_text(page, (last_row, place), text, &body)?
            } else if let Some((value, shape)) = number(cell) {
                let format = body.clone().set_num_format(shape);
                page.write_number_with_format(last_row, place, value, &format)?;
                // A number that does not fit shows as `###`.
                format!("{value:.0}").len() * 4 / 3 + 4
            } else {
                0
            };
            widths[usize::from(place)] = width.max(widths[usize::from(place)]);
        }
    }
    let mut last_column = 0;
    for (place, width) in (0..).zip(widths) {
        page.set_column_width(
            place,
            u8::try_from(width.min(WIDEST_COLUMN) + 1).unwrap_or(u8::MAX),
        )?;
        last_column = place;
    }
    let first_time = columns().find(|(_, column)| column.unit == Unit::Micros);
    let mut frozen_columns = 0;
    if let (Origin::HeatMap, Some((first, _))) = (sheet.origin, first_time) {
        let scale = ConditionalFormat2ColorScale::new()
            .set_minimum_color(0x00FF_FFFF)
            .set_maximum_color(0x00F5_9D56);
        page.add_conditional_format(1, first, last_row, last_column, &scale)?;
        frozen_columns = first;
    }
    page.set_freeze_panes(1, frozen_columns)?.autofilter(0, 0, last_row, last_column)?;
    Ok(())
}
