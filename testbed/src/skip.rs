//! Rust's test harness has no "skipped" outcome, so a skip is recorded on the side.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::{env, thread};

/// Yields the path of a [`Tool`](crate::Tool), or with `require!(root)` checks for root.
///
/// When that is lacking, the test fails if `CI=true`. Elsewhere it returns, and `scripts/test`
/// lists it as skipped, with how to get what it lacked.
#[macro_export]
macro_rules! require {
    (root) => {
        if !$crate::is_root() {
            $crate::skip("needs root; run `scripts/test` as root or as a user who can sudo");
            return;
        }
    };
    ($tool:expr) => {{
        let tool: $crate::Tool = $tool;
        let Some(path) = tool.find() else {
            $crate::skip(&tool.how_to_get());
            return;
        };
        path
    }};
}

/// Whether this process runs as root.
pub fn is_root() -> bool {
    // A process's folder in /proc belongs to its effective user.
    fs::metadata("/proc/self").is_ok_and(|folder| folder.uid() == 0)
}

/// Records that the running test is skipped for `reason`, or fails it in CI.
pub fn skip(reason: &str) {
    let test = env::var("NEXTEST_TEST_NAME")
        .unwrap_or_else(|_| thread::current().name().unwrap_or("a test").to_owned());
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI skips nothing, and {test} {reason}");

    let line = format!("{test}: {reason}\n");
    // The harness captures `eprintln!`, and drops what a passing test printed.
    write!(std::io::stderr(), "SKIPPED {line}").expect("standard error is writable");
    if let Some(path) = env::var_os("WARPWATCH_SKIP_LOG") {
        // One appending write keeps lines from concurrent tests whole.
        let log = OpenOptions::new().create(true).append(true).open(path);
        log.and_then(|mut log| log.write_all(line.as_bytes()))
            .expect("WARPWATCH_SKIP_LOG names a writable file");
    }
}
