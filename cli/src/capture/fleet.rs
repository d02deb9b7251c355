//! `warpwatch capture SELECTOR`: a burst of all matching ranks, through a server.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use warpwatch_alerts::capture::{Capture, Rank};

use super::files::Files;
use crate::client::{self, conclude};
use crate::output::{self, printable};

/// Tells a rank's file from the others'. Labels are anyone's text, so only plain characters stay.
fn tag(rank: &Rank) -> String {
    let plain = |name| -> String {
        let kept = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        rank.label(name).chars().take(64).map(kept).collect()
    };
    let number = Some(plain("rank")).filter(|it| !it.is_empty()).map(|it| format!("rank{it}"));
    let host = Some(plain("host")).filter(|it| !it.is_empty());
    let parts = [number, host, Some(rank.pid.unwrap_or(0).to_string())];
    parts.into_iter().flatten().collect::<Vec<_>>().join("-")
}

fn save(files: &Files<'_>, client: &client::Args, ranks: &[Rank]) -> Result<()> {
    let mut tags = HashSet::new();
    for (at, rank) in ranks.iter().enumerate() {
        let Some(trace) = &rank.trace else { continue };
        let mut tag = tag(rank);
        if !tags.insert(tag.clone()) {
            tag = format!("{tag}-{at}");
        }
        let bytes = client.get(&format!("traces/{trace}/original"), &[])?;
        let path = files.write(&tag, ranks.len() == 1, &bytes)?;
        eprintln!("Wrote {}", printable(&path.display().to_string()));
    }
    Ok(())
}

fn table(ranks: &[Rank]) -> String {
    let or_dash = |text: &str| printable(if text.is_empty() { "-" } else { text });
    let row = |rank: &Rank| {
        let number = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
        let summary = rank.summary.clone().unwrap_or_default();
        [
            rank.label("service"),
            rank.label("rank"),
            rank.label("host"),
            &number(rank.pid.map(u64::from)),
            &rank.state.name(),
            &number(summary.kernels),
            &number(summary.dropped_records),
            rank.trace.as_deref().unwrap_or_default(),
            rank.first_finding.as_ref().unwrap_or(&rank.message),
        ]
        .map(or_dash)
    };
    let titles =
        ["SERVICE", "RANK", "HOST", "PID", "STATE", "KERNELS", "DROPPED", "TRACE", "FIRST FINDING"];
    let rows: Vec<_> =
        [titles.map(String::from)].into_iter().chain(ranks.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..titles.len()).filter_map(width).collect();
    let line = |row: &[String; 9]| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Says each of the agents' notes once, with the ranks that it is about.
fn show_notes(Capture { details, .. }: &Capture) {
    const ATTACHED: &str = "CUPTI is still attached, and leaves at the job's next CUDA call.";
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    for (rank, summary) in details.ranks.iter().filter_map(|it| Some((it, it.summary.as_ref()?))) {
        let attached = (summary.still_attached == Some(true)).then_some(ATTACHED);
        for note in summary.notes.iter().map(String::as_str).chain(attached) {
            notes.entry(note).or_default().push(rank);
        }
    }
    for (note, ranks) in notes {
        eprintln!("note: {}", printable(&format!("{}: {note}", Rank::describe(&ranks))));
    }
}

/// Has the server take the burst, prints each rank's outcome, and saves their traces.
pub fn run(
    client: &client::Args,
    selector: &str,
    duration: Duration,
    path: Option<&Path>,
    is_json: bool,
) -> Result<()> {
    let files = path.map(Files::new).transpose()?;
    let duration = duration.as_secs_f64().to_string();
    let capture =
        client.capture(&json!({"kind": "burst", "query": selector, "duration": duration}))?;
    let ranks = &capture.details.ranks;
    if is_json {
        output::print(format!("{}\n", json!(capture)))?;
    } else if !ranks.is_empty() {
        output::print(table(ranks))?;
    }
    show_notes(&capture);
    if let Some(files) = files {
        save(&files, client, ranks)
            .context("the traces are on the server, but could not all be saved")?;
    }
    conclude(&capture)
}
