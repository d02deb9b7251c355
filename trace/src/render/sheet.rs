//! A document as plain tables, for the formats that programs and spreadsheets read.
//!
//! Tables of one name are merged across traces. Findings, figures and paragraphs become tables too.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use crate::document::{Block, Cell, Document, FindingEntry, HeatMap, Section};

/// What a column holds. Cells of different units never share a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Plain,
    Micros,
    Share,
    Bytes,
    Bandwidth,
}

/// A column's identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    label: String,
    /// How many earlier columns of its table have the same label.
    repeat: usize,
    pub unit: Unit,
}

impl Column {
    /// The label with its unit, which is in ASCII for programs that guess at a file's encoding.
    pub fn heading(&self) -> String {
        let unit = match self.unit {
            Unit::Plain => "",
            Unit::Micros => " (us)",
            Unit::Share => " (fraction)",
            Unit::Bytes => " (bytes)",
            Unit::Bandwidth => " (bytes/s)",
        };
        match self.repeat {
            0 => format!("{}{unit}", self.label),
            repeat => format!("{} {}{unit}", self.label, repeat + 1),
        }
    }
}

/// What a sheet was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Findings,
    Figures,
    Table,
    HeatMap,
    Notes,
}

/// How a heat map becomes rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeatMaps {
    /// As it is drawn.
    Grid,
    /// A row for each of its cells.
    List,
}

/// The rows of one name, from every trace.
pub struct Sheet {
    pub name: String,
    pub origin: Origin,
    pub columns: IndexSet<Column>,
    /// The cells that each row holds, by their position in `columns`.
    pub rows: Vec<Vec<(usize, Cell)>>,
}

impl Sheet {
    /// Adds rows under these labels. A column with nothing in it is left out.
    fn add(&mut self, trace: Option<&str>, labels: &[impl AsRef<str>], rows: &[Vec<Cell>]) {
        let first = self.rows.len();
        self.rows.resize(first + rows.len(), Vec::new());
        let mut seen = HashMap::new();
        let mut fill = |label: &str, cells: &mut dyn Iterator<Item = Option<&Cell>>| {
            let repeat = *seen.entry(label.to_owned()).and_modify(|n| *n += 1).or_insert(0);
            for (row, cell) in self.rows[first..].iter_mut().zip(cells) {
                if let Some(cell) = cell.filter(|cell| !cell.is_missing()) {
                    let column = Column { label: label.to_owned(), repeat, unit: unit(cell) };
                    row.push((self.columns.insert_full(column).0, cell.clone()));
                }
            }
        };
        if let Some(trace) = trace {
            fill("Trace", &mut std::iter::repeat(Some(&Cell::text(trace))));
        }
        for (place, label) in labels.iter().enumerate() {
            fill(label.as_ref(), &mut rows.iter().map(|row| row.get(place)));
        }
    }

    fn add_findings(&mut self, trace: Option<&str>, findings: &[FindingEntry]) {
        let labels = ["Number", "Finding", "Cost", "Cost is", "Share", "Fix", "Evidence"];
        let row = |(number, finding): (i64, &FindingEntry)| {
            let kind = if finding.cost_is_upper_bound { "upper bound" } else { "measured" };
            vec![
                Cell::Count(number),
                Cell::text(&finding.title),
                Cell::maybe(finding.cost, Cell::Time),
                Cell::maybe(finding.cost, |_| Cell::text(kind)),
                Cell::maybe(finding.share, Cell::Share),
                Cell::text(&finding.fix),
                Cell::text(finding.evidence.join("\n")),
            ]
        };
        self.add(trace, &labels, &(1..).zip(findings).map(row).collect::<Vec<_>>());
    }

    fn add_heat_map(&mut self, trace: Option<&str>, map: &HeatMap, layout: HeatMaps) {
        let mut rows = Vec::new();
        for (name, times) in map.rows.iter().zip(&map.cells) {
            if layout == HeatMaps::Grid {
                let times = times.iter().map(|time| Cell::maybe(*time, Cell::Time));
                rows.push([Cell::code(name)].into_iter().chain(times).collect());
            } else {
                rows.extend(map.columns.iter().zip(times).filter_map(|(column, time)| {
                    Some(vec![Cell::code(name), Cell::text(column), Cell::Time((*time)?)])
                }));
            }
        }
        let labels: Vec<_> = match layout {
            HeatMaps::Grid => ["Row"].into_iter().chain(map.columns.iter().map(|c| &**c)).collect(),
            HeatMaps::List => vec!["Row", "Column", "Time"],
        };
        self.add(trace, &labels, &rows);
    }
}

fn unit(cell: &Cell) -> Unit {
    match cell {
        Cell::Time(_) => Unit::Micros,
        Cell::Share(_) => Unit::Share,
        Cell::Bytes(_) => Unit::Bytes,
        Cell::Bandwidth(_) => Unit::Bandwidth,
        _ => Unit::Plain,
    }
}

fn identity<'a>(section: &'a Section, block: &'a Block) -> Option<(Origin, &'a str)> {
    Some(match block {
        Block::Findings(_) => (Origin::Findings, "Findings"),
        Block::Figures(_) => (Origin::Figures, &section.title),
        Block::Table(table) => (Origin::Table, &table.name),
        Block::HeatMap(map) => (Origin::HeatMap, &map.name),
        Block::Text(_) => (Origin::Notes, "Notes"),
        Block::Chart(_) | Block::Flame(_) => return None,
    })
}

/// The document's sheets: findings first, notes last, and the rest in its order.
pub fn sheets(document: &Document, heat_maps: HeatMaps) -> Vec<Sheet> {
    let mut sheets = IndexMap::new();
    for section in &document.sections {
        let trace = section.trace.as_deref();
        for block in &section.blocks {
            let Some((origin, name)) = identity(section, block) else { continue };
            let sheet = sheets.entry((origin, name)).or_insert_with(|| Sheet {
                name: name.to_owned(),
                origin,
                columns: IndexSet::new(),
                rows: Vec::new(),
            });
            match block {
                Block::Findings(findings) => sheet.add_findings(trace, findings),
                Block::Figures(figures) => {
                    let (labels, cells): (Vec<_>, _) = figures.iter().cloned().unzip();
                    sheet.add(trace, &labels, &[cells]);
                }
                Block::Table(table) => sheet.add(trace, &table.columns, &table.rows),
                Block::HeatMap(map) => sheet.add_heat_map(trace, map, heat_maps),
                Block::Text(text) => {
                    let row = vec![Cell::text(&section.title), Cell::text(text)];
                    sheet.add(trace, &["Section", "Note"], &[row]);
                }
                Block::Chart(_) | Block::Flame(_) => {}
            }
        }
    }
    let taken: IndexSet<_> =
        sheets.keys().filter(|key| key.0 != Origin::Figures).map(|key| key.1).collect();
    let mut sheets: Vec<_> = sheets.into_values().collect();
    for sheet in &mut sheets {
        if sheet.origin == Origin::Figures && taken.contains(sheet.name.as_str()) {
            sheet.name.push_str(" figures");
        }
    }
    sheets.sort_by_key(|sheet| (sheet.origin != Origin::Findings, sheet.origin == Origin::Notes));
    sheets
}
