//! Warpwatch's node agent: finds processes, places probes, names stacks and ships them.
//!
//! | Module | Job |
//! |---|---|
//! | `kernel` | Loads the probes, and reads their maps and records |
//! | `process` | One watched process: its mappings, its libraries, its stacks |
//! | `native` | Unwinds and names native code |
//! | `python` | Finds CPython, names its frames, and merges them in |
//! | `cuda` | Finds CUDA's and NCCL's calls, names kernels, and follows graphs |
//! | `governor` | Places those probes, and holds their cost to a budget |
//! | `inject` | Loads the burst library into a running process |
//! | `nvml` | The GPUs' own figures, read in a child process: [`GpuMonitor`] |
//! | `wait` | Accounts for blocked time |
//! | `describe` | Labels, and facts about a run |
//! | `profiler` | The loop that joins these: [`Profiler`] and [`dump`] |
//! | `burst` | A few seconds of CUPTI in a running job: [`burst()`] |
//! | `commands` | Takes dumps and bursts for a server |
//! | `engine_files` | Hands out a serving engine's traces, and no other file |
//! | `ship` | The spool and the connection to a server, which [`Agent`] adds to a profiler |
//!
//! ```no_run
//! use std::time::Duration;
//! use warpwatch_agent::{Options, Profiler, Scope};
//!
//! let mut profiler = Profiler::start(Options::new(Scope::Tree(4242)))?;
//! while !profiler.is_idle() {
//!     profiler.poll(Duration::from_secs(1));
//! }
//! let batch = profiler.cut();
//! # Ok::<(), warpwatch_agent::Error>(())
//! ```

mod agent;
mod burst;
mod clock;
mod commands;
mod cuda;
mod describe;
mod engine_files;
mod error;
mod failure;
mod governor;
mod inject;
mod kernel;
mod metrics;
mod native;
mod nvml;
mod process;
mod profiler;
mod python;
mod ship;
mod switch;
mod symbol;
mod wait;
mod x86_64;

pub use agent::{Agent, AgentOptions};
pub use burst::{
    Burst, BurstError, BurstPolicy, BurstRequest, BurstStep, BurstSummary, Bursts, burst,
    is_cupti_attached,
};
pub use cuda::{ProbeSite, probe_sites};
pub use error::Error;
pub use failure::{Failure, Failures};
pub use governor::{Budget, BudgetError};
pub use inject::{LOADER_SUBCOMMAND, run_loader_child};
pub use kernel::{LinkKind, check_privileges, kernel_release};
pub use nvml::{
    GpuMonitor, NVML_SUBCOMMAND, NvmlDevice, NvmlFailure, NvmlReport, probe_nvml, run_nvml_child,
};
pub use process::Scope;
pub use profiler::{
    Options, ProcessStatus, Profiler, Status, ThreadDump, ThreadState, Totals, dump,
};
pub use ship::Address;
pub use warpwatch_burst::LIBRARY as BURST_LIBRARY;
