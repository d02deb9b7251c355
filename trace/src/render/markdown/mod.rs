//! Markdown that reads well as it is, in a terminal, and also once GitHub has rendered it.

mod escape;
mod heat_map;
mod table;

use indexmap::IndexSet;

use super::figure::{grouped, percent};
use super::text::{one_line, shorten};
use crate::document::{Block, Document, FindingEntry, Section};

/// The longest line of evidence, which may hold a name of any length.
const EVIDENCE_WIDTH: usize = 300;

/// How much of a document to show.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most rows of each table, and the most findings of each list.
    pub rows: usize,
    /// Whether to show the sections of every trace, and not only those of the first.
    pub all_traces: bool,
    /// The terminal columns that tables try to fit in.
    pub width: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { rows: 10, all_traces: false, width: 190 }
    }
}

/// Writes a document as GitHub's Markdown. Charts and flame graphs are left out.
pub fn markdown(document: &Document, options: &Options) -> String {
    let traces: IndexSet<_> = document.sections.iter().filter_map(|s| s.trace.as_ref()).collect();
    let mut parts = Vec::new();
    if !document.title.is_empty() {
        parts.push(format!("# {}", escape::words(&document.title)));
    }
    for section in &document.sections {
        let trace = section.trace.as_ref();
        if options.all_traces || trace.is_none() || trace == traces.first().copied() {
            parts.extend(self::section(section, options));
        }
    }
    if !options.all_traces && traces.len() > 1 {
        parts.push(format!(
            "Of {} traces, only {} is shown in detail. `--all-traces` shows each, as the other formats do.",
            traces.len(),
            escape::words(traces[0]),
        ));
    }
    parts.join("\n\n") + "\n"
}

/// The section's heading and paragraphs; nothing if it holds only pictures.
fn section(section: &Section, options: &Options) -> Vec<String> {
    let mut parts = Vec::new();
    let subheading = |name: &str| {
        if name == section.title { String::new() } else { format!("### {}", escape::words(name)) }
    };
    for block in &section.blocks {
        match block {
            Block::Text(text) => parts.push(escape::paragraph(text)),
            Block::Findings(entries) => {
                parts.extend((1..).zip(entries).take(options.rows).map(finding));
                parts.push(more(entries.len().saturating_sub(options.rows), "finding"));
            }
            Block::Figures(figures) => parts.extend(table::figures(figures)),
            Block::Table(table) => {
                parts.push(subheading(&table.name));
                parts.extend(table::table(table, options));
            }
            Block::HeatMap(map) => {
                parts.push(subheading(&map.name));
                parts.extend(heat_map::heat_map(map, options));
            }
            Block::Chart(_) | Block::Flame(_) => {}
        }
    }
    parts.retain(|part| !part.is_empty());
    if !parts.is_empty() {
        let trace = section.trace.as_ref().map(|trace| format!(": {trace}")).unwrap_or_default();
        parts.insert(0, format!("## {}", escape::words(&format!("{}{trace}", section.title))));
    }
    parts
}

fn finding((number, finding): (usize, &FindingEntry)) -> String {
    let marker = format!("{number}. ");
    let indent = " ".repeat(marker.len());
    let mut lines = vec![format!("{marker}**{}**", escape::words(&finding.title))];
    if let Some(cost) = finding.cost {
        let bound = if finding.cost_is_upper_bound { "at most " } else { "" };
        let share = finding.share.map(|share| format!(" ({} of the trace)", percent(share)));
        lines.push(format!("- Cost: {bound}{cost}{}", share.unwrap_or_default()));
    }
    lines.push(format!("- Fix: {}", escape::words(&finding.fix)));
    if !finding.evidence.is_empty() {
        lines.push("- Evidence:".to_owned());
    }
    for line in &finding.evidence {
        lines.push(format!("  - {}", escape::paragraph(&shorten(&one_line(line), EVIDENCE_WIDTH))));
    }
    lines.join(&format!("\n{indent}"))
}

/// The line on what is left out, if anything is.
fn more(count: usize, noun: &str) -> String {
    if count == 0 {
        return String::new();
    }
    let plural = if count == 1 { "" } else { "s" };
    format!(
        "{} more {noun}{plural}: raise `--rows`, or use another `--format`.",
        grouped(&count.to_string())
    )
}
