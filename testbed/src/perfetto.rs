//! Loads a trace in Perfetto's own trace processor.

use std::path::Path;
use std::process::Command;

use crate::testbed_dir;

/// What the trace processor that [`Tool::Perfetto`](crate::Tool::Perfetto) found makes of a trace,
/// as the JSON that `perfetto/summarize.py` describes. Panics if it refuses the trace.
pub fn perfetto_summary(perfetto: &Path, trace: &Path) -> String {
    let mut command = Command::new("python3");
    command.env("PYTHONPATH", perfetto).arg(testbed_dir().join("perfetto/summarize.py")).arg(trace);
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8(output.stdout).expect("it prints JSON")
}
