//! The profiler's CSV files, also after a spreadsheet has saved them again.

use std::borrow::Cow;
use std::io::{Cursor, ErrorKind, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::number::{Decimal, Mark};
use crate::{Nanos, Problem};

/// How much of a file shows its separator, its header and its decimal mark.
const HEAD_BYTES: u64 = 256 << 10;
/// How many rows of titles and notes may stand above the header.
const TITLE_ROWS: usize = 50;

/// How a row of sums begins.
const SUMS: [&str; 4] = ["total", "grand total", "合计", "总计"];

/// Units as headings end in them, each with its size.
pub(super) type Units = &'static [(&'static str, i64)];
/// In nanoseconds. A heading with no unit means microseconds, the profiler's own.
pub(super) const TIME: Units =
    &[("us", 1000), ("ns", 1), ("ms", 1_000_000), ("s", 1_000_000_000), ("", 1000)];
/// In bytes. The profiler's KB and MB of memory are powers of two.
pub(super) const SIZE: Units = &[("b", 1), ("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30)];
/// For text and plain numbers.
pub(super) const PLAIN: Units = &[("", 1)];

/// The tables that the profiler writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Kernels,
    Steps,
    Statistics,
    Allocators,
    Modules,
    /// One that no analysis reads, by its file's name.
    Unused(&'static str),
}

/// Each table, by how some of its headings begin. The first that fits counts.
const KINDS: &[(Kind, &[&str])] = &[
    (Kind::Kernels, &["acceleratorcore"]),
    (Kind::Kernels, &["opname", "taskduration"]),
    (Kind::Kernels, &["name", "type", "duration", "waittime"]),
    (Kind::Kernels, &["name", "starttime", "durationus"]),
    (Kind::Steps, &["computing", "communication", "free"]),
    (Kind::Statistics, &["optype", "count", "totaltime"]),
    (Kind::Allocators, &["component", "totalallocated", "totalreserved"]),
    (Kind::Modules, &["component", "totalreserved"]),
    (Kind::Unused("operator_details.csv"), &["hostselfduration", "deviceselfduration"]),
    (Kind::Unused("operator_memory.csv"), &["allocationtime", "allocationtotalreserved"]),
    (Kind::Unused("api_statistic.csv"), &["level", "apiname", "count"]),
    (Kind::Unused("task_time.csv"), &["kernelname", "kerneltype", "tasktime"]),
];

/// How a file is laid out.
#[derive(Debug)]
pub(super) struct Layout {
    pub kind: Kind,
    separator: u8,
    terminator: u8,
    /// The records up to and with the header.
    skipped: usize,
    /// The headings in lower case, with only their letters and digits.
    headings: Vec<String>,
    /// For each column, the decimal mark that its first rows prove.
    marks: Vec<Option<Mark>>,
}

fn records<R: Read>(bytes: R, separator: u8, terminator: u8) -> Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator);
    builder.terminator(Terminator::Any(terminator)).from_reader(bytes)
}

fn heading(cell: &[u8]) -> String {
    let text = String::from_utf8_lossy(cell).replace(['µ', 'μ'], "u");
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

impl Layout {
    /// The layout of the profiler's table that begins with this text, if it is one.
    pub fn of(head: &[u8]) -> Option<Self> {
        let terminator = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        b",;\t|".iter().find_map(|&separator| {
            let mut rows = records(head, separator, terminator).into_byte_records().flatten();
            let (at, kind, headings) =
                rows.by_ref().take(TITLE_ROWS).enumerate().find_map(|(at, row)| {
                    let headings: Vec<_> = row.iter().map(heading).collect();
                    let has = |start: &&str| headings.iter().any(|own| own.starts_with(start));
                    let (kind, _) = KINDS.iter().find(|(_, starts)| starts.iter().all(has))?;
                    (headings.len() > 1).then_some((at, *kind, headings))
                })?;
            let mut marks = vec![None; headings.len()];
            for row in rows {
                for (mark, cell) in marks.iter_mut().zip(&row).filter(|(mark, _)| mark.is_none()) {
                    *mark = Mark::proven_by(String::from_utf8_lossy(cell).trim());
                }
            }
            Some(Self { kind, separator, terminator, skipped: at + 1, headings, marks })
        })
    }

    /// The mark that the file's measurements prove. Shapes such as `4,1025` only look like
    /// numbers, and a spreadsheet may keep start times as text, with the profiler's own point.
    fn mark(&self) -> Option<Mark> {
        let counts = |heading: &str, mark| {
            let is_start = heading.contains("starttime") || heading.contains("timestamp");
            !heading.contains("shape") && (mark == Mark::Comma || !is_start)
        };
        let proven = |mark| {
            let mut columns = self.headings.iter().zip(&self.marks);
            columns.any(|(heading, own)| counts(heading, mark) && *own == Some(mark))
        };
        [Mark::Comma, Mark::Point].into_iter().find(|mark| proven(*mark))
    }
}

/// Where a column is, and how to read its numbers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    at: usize,
    /// The size of the unit in its heading.
    pub unit: i64,
    mark: Option<Mark>,
}

/// A table that is read one row at a time.
pub(super) struct Sheet<'a> {
    pub layout: Layout,
    reader: Reader<Box<dyn Read + 'a>>,
    row: ByteRecord,
    /// The line of the current row, from 1.
    pub line: u32,
    /// Whether the file stops in the middle of the row on that line.
    pub cut_off: bool,
}

impl<'a> Sheet<'a> {
    /// Reads up to the header, if this is one of the profiler's tables.
    pub fn open(mut text: impl Read + 'a) -> Result<Option<Self>, Problem> {
        let mut head = Vec::new();
        match text.by_ref().take(HEAD_BYTES).read_to_end(&mut head) {
            // A gzip stream's cut is met again after the rows before it.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof || head.is_empty() => {
                return Err(error.into());
            }
            _ if head.trim_ascii().is_empty() => return Err(Problem::Empty),
            _ => {}
        }
        let Some(layout) = Layout::of(&head) else { return Ok(None) };
        let whole: Box<dyn Read> = Box::new(Cursor::new(head).chain(text));
        let reader = records(whole, layout.separator, layout.terminator);
        let mut sheet = Self { layout, reader, row: ByteRecord::new(), line: 0, cut_off: false };
        for _ in 0..sheet.layout.skipped {
            sheet.read_record()?;
        }
        Ok(Some(sheet))
    }

    /// The column with one of these headings, in lower case and with no spaces, and a unit.
    pub fn column(&self, names: &[&str], units: Units) -> Option<Column> {
        let headings = || self.layout.headings.iter().enumerate();
        let (at, unit) = names.iter().find_map(|name| {
            headings().find_map(|(at, heading)| {
                let end = heading.strip_prefix(name)?;
                units.iter().find(|(unit, _)| *unit == end).map(|(_, size)| (at, *size))
            })
        })?;
        Some(Column { at, unit, mark: self.layout.marks[at].or_else(|| self.layout.mark()) })
    }

    /// A column without which the table cannot be read. `shown` is the profiler's heading.
    pub fn needed(&self, names: &[&str], units: Units, shown: &str) -> Result<Column, Problem> {
        self.column(names, units).ok_or_else(|| {
            Problem::Malformed(format!(
                "this Ascend table has no column \"{shown}\"; pass the file that the profiler wrote"
            ))
        })
    }

    fn read_record(&mut self) -> Result<bool, Problem> {
        let more = match self.reader.read_byte_record(&mut self.row).map_err(csv::Error::into_kind)
        {
            Ok(more) => more,
            Err(csv::ErrorKind::Io(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                self.cut_off = true;
                false
            }
            Err(csv::ErrorKind::Io(error)) => return Err(error.into()),
            Err(other) => {
                return Err(Problem::Malformed(format!("after line {}: {other:?}", self.line)));
            }
        };
        // The reader has passed the row's line feed, unless the file has none there.
        let passed = u32::try_from(self.reader.position().line() - 1).unwrap_or(u32::MAX);
        self.line = passed.max(self.line.saturating_add(1));
        Ok(more)
    }

    /// Moves to the next row that is not blank, the header again, or a sum that a user added.
    pub fn advance(&mut self) -> Result<bool, Problem> {
        while self.read_record()? {
            let first = self.row.iter().map(<[u8]>::trim_ascii).find(|cell| !cell.is_empty());
            let is_data = first.is_some_and(|first| {
                !SUMS.iter().any(|word| first.eq_ignore_ascii_case(word.as_bytes()))
            });
            let mut cells = self.row.iter().zip(&self.layout.headings);
            if is_data && !cells.all(|(cell, own)| heading(cell) == *own) {
                self.cut_off = self.is_unfinished();
                return Ok(!self.cut_off);
            }
        }
        Ok(false)
    }

    /// Whether the row lacks both cells and its line feed. A spreadsheet may drop either alone.
    fn is_unfinished(&self) -> bool {
        self.layout.terminator == b'\n'
            && self.row.len() < self.layout.headings.len()
            && self.row.position().is_some_and(|at| at.line() == self.reader.position().line())
    }

    /// Whether the row's cells may not be those that the header names: it has more of them, or it
    /// was cut off at or before this column.
    pub fn is_torn(&self, last_needed: Column) -> bool {
        let width = self.layout.headings.len();
        let extra = self.row.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty());
        extra || self.row.len() < width.min(last_needed.at + 2)
    }

    /// A cell of the current row, unless it is empty or `N/A`.
    pub fn text(&self, column: impl Into<Option<Column>>) -> Option<Cow<'_, str>> {
        let text = match String::from_utf8_lossy(self.row.get(column.into()?.at)?) {
            Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
            Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
        };
        let absent = ["", "n/a", "#n/a", "nan"].iter().any(|none| text.eq_ignore_ascii_case(none));
        (!absent).then_some(text)
    }

    /// A cell's number, if it holds one. A number that can be read in two ways is an error.
    pub fn decimal(&self, column: Option<Column>) -> Result<Option<Decimal>, Problem> {
        let (Some(column), Some(text)) = (column, self.text(column)) else { return Ok(None) };
        // These keep a spreadsheet from taking a cell for a number.
        let text = text.trim_start_matches(['=', '\'']).trim_matches('"').trim();
        let number = Decimal::parse(text, column.mark.unwrap_or(Mark::Point));
        let doubt = match column.mark {
            Some(_) if number.is_none() && Mark::proven_by(text).is_some() => {
                "has another decimal mark than the numbers around it"
            }
            None if text.contains(',') && Mark::proven_by(text) == Some(Mark::Comma) => {
                return Ok(Decimal::parse(text, Mark::Comma));
            }
            None if text.contains(',') && number.is_some() && Mark::proven_by(text).is_none() => {
                "may have a decimal comma or a comma between thousands"
            }
            _ => return Ok(number),
        };
        Err(Problem::Malformed(format!(
            "line {}: \"{text}\" {doubt}; pass the file that the profiler wrote, or save it with \
             decimal points and no separator between thousands",
            self.line
        )))
    }

    /// A cell's number in the smallest of its column's units, unless it is negative.
    pub fn amount(&self, column: impl Into<Option<Column>>) -> Result<Option<u64>, Problem> {
        let column = column.into();
        let both = self.decimal(column)?.zip(column);
        Ok(both.and_then(|(number, column)| number.times(column.unit)?.try_into().ok()))
    }

    /// A cell's length of time.
    pub fn time(&self, column: impl Into<Option<Column>>) -> Result<Option<Nanos>, Problem> {
        Ok(self.amount(column)?.and_then(|nanos| nanos.try_into().ok()).map(Nanos))
    }

    /// A cell's whole number, in which any mark can only separate thousands or begin `.0`.
    pub fn whole<T: TryFrom<i64>>(&self, column: Option<Column>) -> Option<T> {
        let text = self.text(column)?;
        let exact = |mark| Decimal::parse(&text, mark)?.times(1000).filter(|n| n % 1000 == 0);
        let mut marks = column?.mark.into_iter().chain([Mark::Point, Mark::Comma]);
        (marks.find_map(exact)? / 1000).try_into().ok()
    }
}

/// Rows that could not be read.
#[derive(Debug, Default)]
pub(super) struct Skipped {
    pub count: u64,
    first_line: Option<u32>,
}

impl Skipped {
    pub fn add(&mut self, sheet: &Sheet) {
        self.count += 1;
        self.first_line.get_or_insert(sheet.line);
    }

    /// A sentence on the rows, which lack `wanted`.
    pub fn note(&self, wanted: &str) -> Option<String> {
        self.first_line.map(|line| match self.count {
            1 => format!("The row on line {line} has no readable {wanted}, and is left out."),
            count => format!(
                "{count} rows have no readable {wanted}, and are left out. The first is on line {line}."
            ),
        })
    }
}
