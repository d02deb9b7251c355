//! Stored traces and reports, for a model.
//!
//! A report is far larger than a reply, so a model first gets its findings, its totals and the
//! names of its parts, and then asks for one part at a time.

use serde_json::{Value, json};
use warpwatch_trace::document::{Block, Cell, Document, FindingEntry, Section, Table};
use warpwatch_trace::render::show;

use super::fit::{MAX_FRAME_CHARS, shorten};
use super::units::in_unit;
use super::{Call, cut, items};

/// Words in the titles of the sections that make up an overview.
const OVERVIEW: [&str; 4] = ["findings", "baseline", "was read", "summary"];
/// The findings, and the lines of each, that come with their evidence in an overview.
const EVIDENCE_SHOWN: usize = 2;

pub(super) fn prepare_list(call: &mut Call) {
    call.parameters.insert("limit", call.rows.to_string());
}

pub(super) fn prepare_read(call: &mut Call) {
    call.parameters.insert("format", "document".into());
}

pub(super) fn list(body: &Value, _: &Call) -> Value {
    let row = |item: &Value| {
        let same = ["id", "name", "labels", "time", "recorded_at", "first_finding"];
        let mut row: Value = same.into_iter().map(|name| (name, item[name].clone())).collect();
        for (name, key) in [("span", "span_us"), ("busy", "busy_us")] {
            row[name] = json!(item["summary"][key].as_f64().map(|us| in_unit(us * 1e3, "ns")));
        }
        row
    };
    json!({
        "traces": items(&body["traces"]).iter().map(row).collect::<Value>(),
        "cut": body["next_offset"].is_number().then_some("there are earlier traces; narrow the query"),
    })
}

pub(super) fn report(document: &Document, call: &Call) -> Result<Value, String> {
    let traces = distinct(document.sections.iter().filter_map(|one| one.trace.as_deref()));
    let trace = match &call.trace {
        Some(asked) if !traces.is_empty() => Some(pick("trace", asked, &traces)?),
        _ => traces.first().copied(),
    };
    let is_wanted =
        |section: &&Section| section.trace.is_none() || section.trace.as_deref() == trace;
    let sections: Vec<_> = document.sections.iter().filter(is_wanted).collect();
    let parts = distinct(sections.iter().flat_map(|section| parts(section)));
    let Some(asked) = &call.part else {
        let mut reply = overview(&sections, call.rows);
        reply["title"] = json!(document.title);
        reply["parts"] = json!(parts);
        reply["trace"] = json!(trace);
        reply["traces"] = json!(trace.map(|_| &traces));
        return Ok(reply);
    };
    let part = pick("part", asked, &parts)?;
    let titled = || sections.iter().filter(|section| section.title == part);
    let mut reply = words(titled().flat_map(|section| &section.blocks), call.rows, usize::MAX);
    let named = sections.iter().flat_map(|section| tables(section)).find(|one| one.name == part);
    if let Some(table) = named.or_else(|| titled().flat_map(|section| tables(section)).next()) {
        let row = |row: &Vec<Cell>| row.iter().map(cell).collect::<Value>();
        reply["table"] = json!(table.name);
        reply["columns"] = json!(table.columns);
        reply["rows"] = table.rows.iter().take(call.rows).map(row).collect();
        reply["cut"] = cut(call.rows, table.rows.len(), "rows");
    }
    reply["part"] = json!(part);
    reply["trace"] = json!(trace);
    Ok(reply)
}

fn overview(sections: &[&Section], rows: usize) -> Value {
    let leads = |section: &&&Section| {
        let title = section.title.to_lowercase();
        OVERVIEW.iter().any(|word| title.contains(word))
    };
    words(sections.iter().filter(leads).flat_map(|section| &section.blocks), rows, EVIDENCE_SHOWN)
}

/// All but the tables of some blocks.
fn words<'a>(blocks: impl Iterator<Item = &'a Block>, rows: usize, evidence: usize) -> Value {
    let (mut notes, mut figures, mut findings) = (Vec::new(), Vec::new(), Vec::new());
    for block in blocks {
        match block {
            Block::Text(text) => notes.push(json!(text)),
            Block::Figures(all) => {
                figures.extend(all.iter().filter_map(|(label, figure)| {
                    Some(json!(format!("{label}: {}", cell(figure)?)))
                }));
            }
            Block::Findings(all) => findings.extend(all),
            _ => {}
        }
    }
    let shown = findings.iter().take(rows).enumerate();
    let shown = shown.map(|(at, one)| finding(one, if at < evidence { evidence } else { 0 }));
    let unless_empty = |list: Vec<Value>| (!list.is_empty()).then_some(list);
    json!({
        "findings": unless_empty(shown.collect()),
        "figures": unless_empty(figures),
        "notes": unless_empty(notes),
        "cut": cut(rows, findings.len(), "findings"),
    })
}

fn finding(finding: &FindingEntry, evidence: usize) -> Value {
    let bound = if finding.cost_is_upper_bound { "at most " } else { "" };
    let lines =
        finding.evidence.iter().take(evidence).map(|line| shorten(line, 2 * MAX_FRAME_CHARS));
    json!({
        "title": finding.title,
        "cost": finding.cost.map(|cost| format!("{bound}{cost}")),
        "share_of_trace": finding.share.and_then(|share| cell(&Cell::Share(share))),
        "fix": finding.fix,
        "evidence": (evidence > 0).then(|| lines.collect::<Value>()),
    })
}

/// As the report shows it, so that a figure which a model quotes can be found there.
fn cell(cell: &Cell) -> Option<String> {
    match cell {
        Cell::Text(text) => Some(text.clone()),
        Cell::Code(name) => Some(shorten(name, MAX_FRAME_CHARS)),
        figure => show(figure),
    }
}

fn tables(section: &Section) -> impl Iterator<Item = &Table> {
    (section.blocks.iter())
        .filter_map(|block| if let Block::Table(table) = block { Some(table) } else { None })
}

/// A section's own words and figures, if it has any, and each of its tables.
fn parts(section: &Section) -> impl Iterator<Item = &str> {
    let is_words =
        |block: &Block| matches!(block, Block::Text(_) | Block::Figures(_) | Block::Findings(_));
    let own = section.blocks.iter().any(is_words).then_some(&section.title);
    own.into_iter().chain(tables(section).map(|table| &table.name)).map(String::as_str)
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

/// The name that was asked for in any letter case, or else the first that holds it.
fn pick<'a>(what: &str, asked: &str, names: &[&'a str]) -> Result<&'a str, String> {
    let asked = asked.to_lowercase();
    let exact = names.iter().find(|name| name.to_lowercase() == asked);
    let found = exact.or_else(|| names.iter().find(|name| name.to_lowercase().contains(&asked)));
    found.copied().ok_or_else(|| {
        format!(
            "{what}: the report has no such {what}; use one of {}",
            shorten(&names.join("; "), 2000)
        )
    })
}
