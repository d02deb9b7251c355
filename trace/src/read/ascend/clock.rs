//! How much of a column of start times is left. The profiler writes 19 digits, a spreadsheet keeps
//! 15, and one that saves what it shows keeps as few as two.

use super::sheet::{Column, Sheet};
use crate::{Nanos, Problem};

/// From here on, a time in microseconds has more than 15 digits.
const SIXTEEN_DIGITS: i64 = 1_000_000_000_000_000_000;

/// Reads a column of moments, and keeps track of their precision.
#[derive(Debug)]
pub(super) struct Clock {
    column: Option<Column>,
    /// The first time as written, with its line.
    example: Option<(String, u32)>,
    /// The largest power of ten, in nanoseconds, that divides every time.
    grain: i64,
    /// The most that the last digit of a time is worth.
    last_digit: i64,
    latest: i64,
}

impl Clock {
    pub fn new(column: Option<Column>) -> Self {
        Self { column, example: None, grain: 10_000, last_digit: 0, latest: 0 }
    }

    /// Whether no row has had a time.
    pub fn is_empty(&self) -> bool {
        self.example.is_none()
    }

    /// The time in the current row.
    pub fn read(&mut self, sheet: &Sheet) -> Result<Option<Nanos>, Problem> {
        let both = sheet.decimal(self.column)?.zip(self.column);
        let Some((number, column)) = both else { return Ok(None) };
        let Some(nanos) = number.times(column.unit) else { return Ok(None) };
        while nanos % self.grain != 0 {
            self.grain /= 10;
        }
        let last_digit = number.last_digit(column.unit);
        if self.example.is_none() || last_digit > self.last_digit {
            self.example = sheet.text(column).map(|text| (text.into_owned(), sheet.line));
        }
        self.last_digit = self.last_digit.max(last_digit);
        self.latest = self.latest.max(nanos);
        Ok(Some(Nanos(nanos)))
    }

    /// What happened to the times, if they no longer tell what ran before what.
    pub fn loss(&self) -> Option<String> {
        let Some((text, line)) = &self.example else { return Some("are missing".to_owned()) };
        let cut = self.grain >= 10_000 && self.latest >= SIXTEEN_DIGITS;
        // Beside times with all their digits, a short one can be a round time in its shortest form.
        let coarsest = if self.grain >= 1000 { 1000 } else { 10_000_000 };
        (cut || self.last_digit > coarsest).then(|| {
            format!("have lost their last digits, as in a spreadsheet (line {line} has {text})")
        })
    }

    /// How exact the times are, where they are usable but have passed through a float.
    pub fn rounding(&self) -> Option<&'static str> {
        match self.grain {
            _ if self.latest < SIXTEEN_DIGITS => None,
            1000 => Some("1 µs"),
            100 => Some("0.25 µs"),
            _ => None,
        }
    }
}
