//! Finds what there is to read in a folder.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::ascend;
use crate::{Error, Problem};

/// What a path stands for.
#[derive(Debug, Default)]
pub struct Survey {
    /// Files and Ascend folders, in natural order, each of which [`read`](super::read) takes. One
    /// from a folder may still turn out to be no trace: see [`Problem::is_foreign`].
    pub units: Vec<PathBuf>,
    /// Sentences on what was passed over.
    pub notes: Vec<String>,
}

/// Lists a folder and those below it. Any other path stands for itself.
pub fn survey(path: &Path) -> Result<Survey, Error> {
    let mut found = Survey::default();
    if !path.is_dir() {
        found.units.push(path.to_owned());
        return Ok(found);
    }
    let (mut seen, mut folders) = (HashSet::new(), vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        // Links can lead to a folder twice, or to one above them.
        if !seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone())) {
            continue;
        }
        if ascend::is_profile(&folder) {
            found.units.push(folder);
            continue;
        }
        let entries = match entries(&folder) {
            Ok(entries) => entries,
            Err(error) if folder == path => {
                return Err(Problem::Io(error).of(path.display().to_string()));
            }
            Err(error) => {
                found.notes.push(format!("Skipped {}: {error}.", folder.display()));
                continue;
            }
        };
        let names: Vec<_> = entries.iter().map(|entry| file_name(entry)).collect();
        for (entry, name) in entries.iter().zip(&names).rev() {
            if entry.is_dir() {
                // Links go last, so that a folder is found under its own name.
                let at = if entry.is_symlink() { 0 } else { folders.len() };
                folders.insert(at, entry.clone());
            } else if let Some(reason) = reason_to_skip(entry, name, &names) {
                found.notes.push(format!("Skipped {}: {reason}.", entry.display()));
            } else {
                found.units.push(entry.clone());
            }
        }
    }
    // A link to a file that is also there under its own name.
    found.units.sort_by_cached_key(|unit| (unit.is_symlink(), unit.clone()));
    let mut files = HashSet::new();
    found.units.retain(|unit| files.insert(unit.canonicalize().unwrap_or_else(|_| unit.clone())));
    found
        .units
        .sort_by(|one, other| natural_order(&one.to_string_lossy(), &other.to_string_lossy()));
    found.notes.sort();
    if found.units.is_empty() {
        let problem = Problem::NotATrace("the folder holds no files to read".into());
        return Err(problem.of(path.display().to_string()));
    }
    Ok(found)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Those that are not hidden, such as `.git` and the `._` files that macOS adds to an archive.
fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<std::io::Result<Vec<_>>>()?;
    entries.retain(|entry| !file_name(entry).starts_with('.'));
    entries.sort();
    Ok(entries)
}

fn reason_to_skip(path: &Path, name: &str, neighbours: &[String]) -> Option<&'static str> {
    if !path.is_file() {
        return Some("it is not a regular file");
    }
    if name.contains(".async_llm.") {
        return Some("it is vLLM's front end, not a rank");
    }
    // SGLang writes `merged-ID.trace.json.gz` from `ID-TP-0.trace.json.gz` and its fellows.
    let id = name.strip_prefix("merged-")?.split(".trace").next()?;
    let is_rank = |other: &String| {
        !other.starts_with("merged-") && other.contains(id) && other.contains("TP")
    };
    neighbours.iter().any(is_rank).then_some("it repeats the ranks beside it")
}

/// Orders texts with their numbers by value, so that `rank2` comes before `rank10`.
pub fn natural_order(one: &str, other: &str) -> Ordering {
    /// Each number, or each other byte, as something that sorts rightly.
    fn runs(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|&&byte| byte == b'0').count()..];
            (if run[0].is_ascii_digit() { b'0' } else { run[0] }, digits.len(), digits)
        })
    }
    runs(one).cmp(runs(other)).then_with(|| one.cmp(other))
}
