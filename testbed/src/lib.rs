//! What Warpwatch's tests run against. Only ever a dev-dependency.
//!
//! - [`Tool`] finds outside programs, and [`require!`] skips or fails a test that lacks one.
//! - [`workload`] names a program to profile, and [`Driven`] steps it through its work.
//! - [`simulated_libcuda`], [`compile_c`] and [`compile_cuda`] build native code on demand.
//!
//! Everything here panics on failure, since the caller is a test.
//!
//! ```no_run
//! use std::process::Command;
//! use warpwatch_testbed::{Driven, Tool, require, simulated_libcuda, workload};
//!
//! let python = require!(Tool::Python("3.12"));
//! let mut job = Driven::start(
//!     Command::new(python)
//!         .arg(workload("simulated_training.py"))
//!         .args(["--wait", "--steps", "10", "--libcuda"])
//!         .arg(simulated_libcuda()),
//! );
//! // Attach a profiler to `job.pid()` here.
//! let ground_truth = job.run();
//! job.finish();
//! ```

#![expect(clippy::missing_panics_doc, reason = "a panic is how a test fails")]

mod compile;
mod driven;
mod nvml;
mod perfetto;
mod skip;
mod tool;

use std::path::{Path, PathBuf};

pub use compile::{
    Runtime, compile_c, compile_cuda, simulated_libcuda, simulated_libcuda_with_name_at,
    simulated_libcudart, simulated_libcupti, simulated_libnccl, simulated_library_path,
};
pub use driven::Driven;
pub use nvml::{SimulatedNvml, fetch_real_nvml};
pub use perfetto::perfetto_summary;
pub use skip::is_root;
#[doc(hidden)]
pub use skip::skip;
pub use tool::Tool;

/// The environment variable that names the file to which the simulated driver writes
/// its ground truth, as JSON, when its process exits.
pub const TRUTH_FILE_VARIABLE: &str = "SIMULATED_GPU_TRUTH";

/// The environment variable that replaces the simulated driver's answer to `cuDriverGetVersion`.
pub const DRIVER_VERSION_VARIABLE: &str = "SIMULATED_GPU_DRIVER_VERSION";

/// The environment variable that makes the simulated CUPTI succeed and record nothing, as one does
/// that is too new for its driver.
pub const SILENT_CUPTI_VARIABLE: &str = "SIMULATED_CUPTI_RECORDS_NOTHING";

/// The path of a file in `testbed/workloads`.
pub fn workload(name: &str) -> PathBuf {
    let path = testbed_dir().join("workloads").join(name);
    assert!(path.exists(), "there is no workload {}", path.display());
    path
}

/// The path of a file in `testbed/engines`, the stand-ins for serving engines.
pub fn engine_stand_in(name: &str) -> PathBuf {
    testbed_dir().join("engines").join(name)
}

fn testbed_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}
