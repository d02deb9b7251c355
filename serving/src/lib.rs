//! Drives a serving engine's own profiler, and collects its traces.
//!
//! [`capture`] does all of it, and [`Report`] joins its latencies to the analysis of the traces.
//!
//! | Module | Job |
//! |---|---|
//! | `engine` | The table of engines: [`ENGINES`] |
//! | `server` | Finds out which engine a URL is, and what it serves |
//! | `launch` | Starts and stops a server |
//! | `workload` | The requests' lengths, and prompts that no cache holds |
//! | `load`, `stream`, `latency` | Send requests, and time their tokens |
//! | `profiler` | Starts the engine's profiler, and stops it whatever happens |
//! | `files` | Waits for every rank's trace, from any [`Source`] |
//! | `ascend` | `npu-smi`, and the export of raw profiles |

mod ascend;
mod capture;
mod endpoint;
mod engine;
mod error;
mod files;
mod interrupt;
mod latency;
mod launch;
mod load;
mod profiler;
mod report;
mod server;
mod stream;
mod workload;

pub use capture::{Options, capture};
pub use endpoint::Address;
pub use engine::{ENGINES, Engine};
pub use error::Error;
pub use files::{Folder, Place, Source};
pub use interrupt::Interrupt;
pub use latency::{Latency, Spread};
pub use report::{Capture, Report, StageCapture};
pub use workload::{Lengths, Stage, Workload};
