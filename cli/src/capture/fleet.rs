//! `warpwatch capture SELECTOR`: a burst of all matching ranks, through a server.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;
use serde_json::json;
use warpwatch_alerts::capture::{Capture, Rank};

use crate::analyze::destination::Destination;
use crate::analyze::format::Format;
use crate::client::{self, conclude};
use crate::output::{self, printable, usage};

/// A rank's tag goes before the first of these that a file's name has.
const ENDINGS: [&str; 4] = [".pt.trace.json", ".trace.json", ".json", ".gz"];

/// Where traces are saved.
enum Files<'a> {
    Folder(&'a Path),
    /// The name for one rank's, from which those for several are made.
    Named(&'a Path, Destination),
}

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

fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    GzDecoder::new(bytes).read_to_end(&mut plain)?;
    Ok(plain)
}

impl<'a> Files<'a> {
    /// Finds out before the burst whether files can go there.
    fn new(path: &'a Path) -> Result<Self> {
        if path == "-" || path == "/dev/stdout" {
            return Err(usage("standard output has the table; give --output a file or a folder"));
        }
        if !path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(Self::Named(path, Destination::new(Some(path), [].iter())?));
        }
        let usable = std::fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path));
        usable.with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(Self::Folder(path))
    }

    fn path(&self, tag: &str) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.join(format!("{tag}.json.gz")),
            Self::Named(path, _) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let at = ENDINGS.iter().find_map(|ending| name.rfind(ending));
                let (stem, ending) = name.split_at(at.unwrap_or(name.len()));
                path.with_file_name(format!("{stem}-{tag}{ending}"))
            }
        }
    }

    fn save(&self, client: &client::Args, ranks: &[Rank]) -> Result<()> {
        let mut tags = HashSet::new();
        for (at, rank) in ranks.iter().enumerate() {
            let Some(trace) = &rank.trace else { continue };
            let mut tag = tag(rank);
            if !tags.insert(tag.clone()) {
                tag = format!("{tag}-{at}");
            }
            let (path, destination) = match self {
                Self::Named(path, only) if ranks.len() == 1 => (path.to_path_buf(), only),
                Self::Named(path, Destination::Stream(_)) => {
                    bail!("{} takes only one; give --output a folder", path.display())
                }
                _ => (self.path(&tag), &Destination::File(self.path(&tag))),
            };
            let bytes = client.get(&format!("traces/{trace}/original"), &[])?;
            let is_plain = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
            destination.write(&if is_plain { decompress(&bytes)? } else { bytes })?;
            eprintln!("Wrote {}", printable(&path.display().to_string()));
        }
        Ok(())
    }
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
    format: Option<Format>,
) -> Result<()> {
    if !matches!(format, None | Some(Format::Json)) {
        return Err(usage("with a selector the only --format is json; leave it out for a table"));
    }
    let files = path.map(Files::new).transpose()?;
    let duration = duration.as_secs_f64().to_string();
    let capture =
        client.capture(&json!({"kind": "burst", "query": selector, "duration": duration}))?;
    let ranks = &capture.details.ranks;
    if format.is_some() {
        output::print(format!("{}\n", json!(capture)))?;
    } else if !ranks.is_empty() {
        output::print(table(ranks))?;
    }
    show_notes(&capture);
    if let Some(files) = files {
        (files.save(client, ranks))
            .context("the traces are on the server, but could not all be saved")?;
    }
    conclude(&capture)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranks_tag_goes_between_the_name_and_its_ending() {
        for (name, tagged) in [
            ("out/v1.2.json", "out/v1.2-rank3.json"),
            (".a.pt.trace.json.gz", ".a-rank3.pt.trace.json.gz"),
            ("burst", "burst-rank3"),
        ] {
            let files = Files::Named(Path::new(name), Destination::Stdout);
            assert_eq!(files.path("rank3"), Path::new(tagged));
        }
    }
}
