//! Which of a serving engine's files are traces. The agent hands out no others.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most files that an agent lists.
pub const MOST_FILES: usize = 20_000;
/// The largest file that an agent reads.
pub const MOST_FILE_BYTES: u64 = 4 << 30;
/// How much of a file one command reads.
pub const RANGE_BYTES: u64 = 8 << 20;
/// How long ago a capture may have begun.
pub const LONGEST_CAPTURE: Duration = Duration::from_hours(6);
/// How the name of a rank's folder ends under `torch_npu`.
pub const ASCEND_ENDING: &str = "_ascend_pt";

/// How the names begin of what `torch_npu` puts in a rank's folder.
const ASCEND_PARTS: [&str; 5] =
    ["ASCEND_PROFILER_OUTPUT", "FRAMEWORK", "PROF_", "profiler_info", "profiler_metadata"];
const MOST_DEPTH: usize = 8;

/// A file of a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EngineFile {
    /// Its path below the folder.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// When it was last written, by its node's clock.
    pub modified_unix_nanos: i64,
}

fn parts(path: &str) -> Option<Vec<&str>> {
    let parts: Vec<_> = path.split('/').collect();
    let is_plain = |part: &&str| {
        !part.is_empty() && !part.starts_with('.') && !part.contains(char::is_control)
    };
    (parts.len() <= MOST_DEPTH && parts.iter().all(is_plain)).then_some(parts)
}

fn is_in_ascend_profile(parts: &[&str]) -> bool {
    let is_known = |part: &&str| ASCEND_PARTS.iter().any(|start| part.starts_with(start));
    parts[0].ends_with(ASCEND_ENDING) && parts.get(1).is_none_or(is_known)
}

/// Whether a file at this path, below an engine's folder, is a rank's trace or a part of one.
pub fn is_trace(path: &str) -> bool {
    match parts(path).as_deref() {
        None => false,
        // vLLM's front end is no rank, and SGLang's merged file repeats the ranks.
        Some([name]) if name.contains(".async_llm.") || name.starts_with("merged-") => false,
        Some([name]) => name.trim_end_matches(".gz").strip_suffix(".json").is_some_and(|stem| {
            stem.starts_with("trtllm-trace-") || stem.strip_suffix(".trace").is_some()
        }),
        Some(parts) => is_in_ascend_profile(parts),
    }
}

/// Whether a folder at this path may hold files for which [`is_trace`] holds.
pub fn holds_traces(path: &str) -> bool {
    parts(path).is_some_and(|parts| is_in_ascend_profile(&parts))
}

/// The folder that a vLLM server's arguments or variables, as `NAME=VALUE`, give its profiler.
pub fn configured_folder<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<String> {
    const KEY: &str = "torch_profiler_dir";
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        if let Some(folder) = word.strip_prefix("VLLM_TORCH_PROFILER_DIR=") {
            return Some(folder.to_owned());
        }
        let (flag, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
        // vLLM takes either spelling of each.
        let flag = flag.replace('-', "_");
        let Some(field) = flag.strip_prefix("__profiler_config") else { continue };
        let value = value.or_else(|| words.next())?;
        if field.strip_prefix('.') == Some(KEY) {
            return Some(value.to_owned());
        }
        let config: serde_json::Value = serde_json::from_str(value).unwrap_or_default();
        if let Some(folder) = config[KEY].as_str() {
            return Some(folder.to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_engines_give_a_rank_are_traces() {
        for name in [
            "1759.25-TP-3-EXTEND.trace.json.gz",
            "dp0_pp0_tp0_dcp0_ep0_rank0.1764.pt.trace.json",
            "trtllm-trace-1778480665-7993d824-rank-1.json",
            "rank0_7_20260101_ascend_pt/profiler_info_0.json",
            "rank0_7_20260101_ascend_pt/PROF_000001_x/device_0/data/ffts_profile.data.0.slice_0",
        ] {
            assert!(is_trace(name), "{name}");
        }
        for name in [
            "",
            "config.json",
            "node_7.async_llm.1764.pt.trace.json.gz",
            "merged-1759.trace.json.gz",
            "a.trace.json.tmp",
            "/a.trace.json",
            "../a.trace.json",
            "other/a.trace.json",
            "x_ascend_pt",
            "x_ascend_pt/notes.txt",
            "x_ascend_pt/FRAMEWORK/../../secret",
        ] {
            assert!(!is_trace(name), "{name}");
        }
    }

    #[test]
    fn the_folder_is_found_in_each_way_that_vllm_takes_it() {
        for words in [
            &[
                "serve",
                "--profiler-config",
                r#"{"profiler": "torch", "torch_profiler_dir": "/t=1"}"#,
            ][..],
            &["--profiler-config.profiler", "torch", "--profiler-config.torch_profiler_dir=/t=1"],
            &["--profiler_config.torch-profiler-dir", "/t=1"],
            &["HOME=/root", "VLLM_TORCH_PROFILER_DIR=/t=1"],
        ] {
            assert_eq!(configured_folder(words.iter().copied()).as_deref(), Some("/t=1"));
        }
        assert_eq!(configured_folder(["serve", "--profiler-config.profiler=cuda"]), None);
    }
}
