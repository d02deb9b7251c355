//! Feeds libFuzzer's inputs to everything that `warpwatch analyze` does. Run it with `scripts/fuzz`.
//!
//! An input is one file, or several under headings as `tail -v` prints them: `==> name <==`.
#![no_main]

#[path = "../../../trace/tests/trace/exercise.rs"]
mod exercise;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(format!("warpwatch-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).expect("the temporary folder can be written");
    folder
});

static READERS_ONLY: LazyLock<bool> = LazyLock::new(|| std::env::var_os("READERS_ONLY").is_some());

/// The name in a heading, if it cannot lead out of the folder.
fn heading(line: &[u8]) -> Option<&str> {
    let name = str::from_utf8(line).ok()?.strip_prefix("==> ")?.strip_suffix(" <==\n")?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    (is_plain && name.starts_with(char::is_alphanumeric) && name.len() < 100).then_some(name)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if *READERS_ONLY {
        drop(warpwatch_trace::read::read_from("input", input, &|_| ()));
        return;
    }
    let (mut files, mut name) = (BTreeMap::<String, Vec<u8>>::new(), "input");
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        match heading(line) {
            Some(next) => name = next,
            None => files.entry(name.to_owned()).or_default().extend(line),
        }
    }
    // A workbook takes longer than all the rest, so only some inputs get one.
    exercise::exercise(&FOLDER, &Vec::from_iter(files), input.len().is_multiple_of(32));
});
