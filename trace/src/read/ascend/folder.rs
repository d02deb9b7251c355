//! One rank's folder, as `torch_npu` or msprof leaves it.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::profile::Profile;
use super::serving::Serving;
use super::sheet::Sheet;
use crate::read::open;
use crate::{Problem, Timeline};

/// The folders that hold the exported files. Under `torch_npu`, the first repeats what
/// msprof's own hold.
const OUTPUTS: [&str; 2] = ["ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output"];
/// How the names of a kernel table begin, and those of a trace view. The first that is there counts.
const TABLES: [&str; 2] = ["kernel_details", "op_summary"];
const VIEWS: [&str; 2] = ["trace_view", "msprof"];
/// vLLM logs its memory as it starts, so this much of a log is enough.
const LOG_BYTES: u64 = 8 << 20;
/// How many of a folder's other files are searched for a log and captures.
const MOST_LOGS: usize = 100;
/// How the names of files end that are never a log or a capture.
const DATA: [&str; 7] = [".csv", ".json", ".json.gz", ".db", ".pickle", ".safetensors", ".bin"];

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let listed = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = listed.map(|entry| entry.path()).collect();
    paths.retain(|path| !name_of(path).starts_with('.'));
    paths.sort();
    paths
}

/// Where the exported files are. Before 2024, msprof put them under each device's folder.
fn outputs(folder: &Path) -> Vec<PathBuf> {
    if let Some(output) = OUTPUTS.iter().map(|name| folder.join(name)).find(|path| path.is_dir()) {
        return vec![output];
    }
    let parts = ["summary", "timeline"].map(|name| folder.join(name));
    let is_device = exports(&entries(&parts[0]), "op_summary", ".csv").next().is_some();
    if is_device { parts.into() } else { vec![folder.to_owned()] }
}

/// The files that the profiler names `stem`, then any numbers, then `ending`.
fn exports<'a>(
    files: &'a [PathBuf],
    stem: &'a str,
    ending: &'a str,
) -> impl Iterator<Item = &'a PathBuf> + Clone {
    files.iter().filter(move |path| {
        let name = name_of(path).replace("_slice", "");
        let middle = name.trim_end_matches(".gz").strip_prefix(stem);
        let is_numbers = |middle: &str| middle.bytes().all(|c| c == b'_' || c.is_ascii_digit());
        middle.and_then(|rest| rest.strip_suffix(ending)).is_some_and(is_numbers) && path.is_file()
    })
}

/// The time of export in a name such as `op_summary_slice_0_20250109165000.csv`.
fn stamp(path: &Path) -> Option<String> {
    name_of(path).split(['_', '.']).find(|part| part.len() == 14).map(str::to_owned)
}

/// The slices of the last export. msprof keeps the files of earlier ones, which hold the same.
fn latest<'a>(files: &'a [PathBuf], stem: &'a str, ending: &'a str) -> Vec<&'a PathBuf> {
    let all = exports(files, stem, ending);
    let Some(last) = all.clone().max_by_key(|path| stamp(path)) else { return Vec::new() };
    if !name_of(last).contains("_slice") {
        return vec![last];
    }
    // Each slice has the time at which it was written itself.
    let mut slices = std::collections::BTreeMap::new();
    for path in all.filter(|path| name_of(path).contains("_slice")) {
        slices.insert(name_of(path).replace(&stamp(path).unwrap_or_default(), ""), path);
    }
    slices.into_values().collect()
}

/// Whether a folder is one rank's profile.
pub fn is_profile(folder: &Path) -> bool {
    if !folder.is_dir() {
        return false;
    }
    if outputs(folder) != [folder] || OUTPUTS.iter().any(|name| folder.ends_with(name)) {
        return true;
    }
    let files = entries(folder);
    let tables: Vec<_> = TABLES.iter().flat_map(|stem| exports(&files, stem, ".csv")).collect();
    // Several tables that a user has numbered are several runs.
    let is_exported =
        |path: &&PathBuf| name_of(path) == "kernel_details.csv" || stamp(path).is_some();
    let is_alone = matches!(tables[..], [only] if name_of(only).starts_with("op_summary"));
    if is_alone || tables.iter().any(is_exported) {
        return true;
    }
    // The files of a memory breakdown may have been gathered with no timeline.
    let is_other = |path: &PathBuf| {
        path.is_dir() || (!is_text(path) && !name_of(path).starts_with("npu_module_mem"))
    };
    !files.iter().any(is_other) && !serving(&files, &|_| ()).readings.is_empty()
}

fn is_text(path: &Path) -> bool {
    let name = name_of(path);
    !DATA.iter().any(|ending| name.ends_with(ending)) && path.is_file()
}

fn serving(files: &[PathBuf], progress: &(dyn Fn(u64) + Sync)) -> Serving {
    let mut serving = Serving::default();
    for path in files.iter().filter(|path| is_text(path)).take(MOST_LOGS) {
        let mut text = Vec::new();
        // What cannot be read to its end still counts as far as it goes.
        let _ = open(path, progress).map(|bytes| bytes.take(LOG_BYTES).read_to_end(&mut text));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        serving.read(&name, &String::from_utf8_lossy(&text));
    }
    serving
}

/// The rank in `profiler_info_N.json`, or else in that file's name.
fn rank(files: &[PathBuf]) -> Option<u32> {
    let path = exports(files, "profiler_info", ".json").next()?;
    let said = || {
        let bytes = open(path, &|_| ()).ok()?.take(LOG_BYTES);
        let info: serde_json::Value = serde_json::from_reader(bytes).ok()?;
        info["rank_id"].as_u64()?.try_into().ok()
    };
    said().or_else(|| name_of(path).split(['_', '.']).nth(2)?.parse().ok())
}

/// Reads a folder for which [`is_profile`] holds.
pub(in crate::read) fn read(
    folder: &Path,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Timeline, Problem> {
    let files: Vec<_> = outputs(folder).iter().flat_map(|output| entries(output)).collect();
    let first = |stems: [&'static str; 2], ending| {
        stems.iter().map(|stem| latest(&files, stem, ending)).find(|found| !found.is_empty())
    };
    let mut profile = Profile::default();
    let add_sheet = |profile: &mut Profile, path: &Path| {
        let unknown = || Problem::Malformed("it has no header that the profiler writes".into());
        profile.add_sheet(&mut Sheet::open(open(path, progress)?)?.ok_or_else(unknown)?)
    };
    let table = first(TABLES, ".csv").unwrap_or_default();
    for path in &table {
        add_sheet(&mut profile, path).map_err(|problem| within(path, &problem))?;
    }
    // The kernel table stands without the other files, so a damaged one of those costs a note.
    let mut failures = Vec::new();
    for path in first(VIEWS, ".json").unwrap_or_default() {
        let added = open(path, progress).and_then(|mut bytes| profile.add_view(&mut bytes));
        match added {
            Err(problem) if table.is_empty() => return Err(within(path, &problem)),
            added => failures.extend(added.err().map(|problem| (path, problem))),
        }
    }
    for stem in ["npu_module_mem", "memory_record", "step_trace_time", "op_statistic"] {
        for path in latest(&files, stem, ".csv") {
            failures.extend(add_sheet(&mut profile, path).err().map(|problem| (path, problem)));
        }
    }
    for path in latest(&files, "communication", ".json") {
        match open(path, progress).and_then(super::hccl::read) {
            Ok(transfers) => profile.extras.transfers.extend(transfers),
            Err(problem) => failures.push((path, problem)),
        }
    }
    for (path, problem) in failures {
        profile.note(format!("{} is left out: {problem}.", name_of(path)));
    }

    let home = if OUTPUTS.iter().any(|name| folder.ends_with(name)) {
        folder.join("..")
    } else {
        folder.to_owned()
    };
    let mut beside = entries(&home);
    profile.builder.timeline.source.rank = rank(&beside).or_else(|| rank(&files));
    if outputs(folder) != [home.as_path()] {
        beside.extend_from_slice(&files);
    }
    profile.extras.serving = serving(&beside, progress);
    // One server's log and captures are those of all its ranks.
    let is_of_a_rank = home.canonicalize().is_ok_and(|home| name_of(&home).ends_with("_ascend_pt"));
    if profile.extras.serving.files.is_empty() && is_of_a_rank {
        profile.extras.serving = serving(&entries(&home.join("..")), &|_| ());
    }
    profile.finish()
}

/// Names the file in a folder's problem.
fn within(path: &Path, problem: &Problem) -> Problem {
    let text = format!("{}: {problem}", name_of(path));
    match problem {
        Problem::TooLarge(_) => Problem::TooLarge(text),
        _ => Problem::Malformed(text),
    }
}
