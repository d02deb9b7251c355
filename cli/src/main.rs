//! The `warpwatch` command: arguments and wiring only.

mod agent;
mod alerting;
mod analyze;
mod automatic;
mod capture;
mod client;
mod detect;
mod diff;
mod doctor;
mod dump;
mod llm;
mod mcp;
mod options;
mod output;
mod probing;
mod query;
mod record;
mod recording;
mod regressions;
mod server;
mod signals;
mod table;
mod up;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// An always-on profiler for GPU fleets.
#[derive(Parser)]
#[command(name = "warpwatch", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// A TOML file whose keys are the names of options
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How much to log: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server, its database and an agent on this machine
    Up(up::Args),
    /// Run the server alone
    Server(server::Args),
    /// Run the agent alone
    Agent(agent::Args),
    /// Profile one process tree into a file, with no server
    Record(record::Args),
    /// Print every thread's stack, now
    Dump(dump::Args),
    /// Record every kernel of a running job for a few seconds
    Capture(Box<capture::Args>),
    /// Report on GPU traces and memory snapshots, with no server
    Analyze(analyze::Args),
    /// Say what works on this node, what does not, and the fix
    Doctor(doctor::Args),
    /// Print a stored profile
    Query(query::Args),
    /// Compare two stored profiles
    Diff(diff::Args),
    /// Replay regression detection over stored history, and notify nobody
    Detect(detect::Args),
    /// List regressions, or acknowledge, mute or resolve one
    Regressions(regressions::Args),
    /// Send a test message to each alert destination
    TestAlert(alerting::TestArgs),
    /// Serve the query and analysis tools to a coding assistant, over MCP on standard input and output
    Mcp(mcp::Args),
    /// Stop or start recording on every node, or show which it is
    Recording(recording::Args),
    #[command(name = warpwatch_store::engine::SUBCOMMAND, hide = true)]
    Engine { folder: PathBuf, library: PathBuf },
    #[command(name = warpwatch_agent::NVML_SUBCOMMAND, hide = true)]
    Nvml,
    #[command(name = warpwatch_agent::LOADER_SUBCOMMAND, hide = true)]
    Loader { pid: u32 },
    #[command(name = doctor::JOB_SUBCOMMAND, hide = true)]
    GpuSelfTest,
}

/// Starts no thread before it knows the subcommand, since some must begin with none.
fn main() -> ExitCode {
    let outcome = options::parse::<Cli>().and_then(|cli| {
        start_logging(cli.log);
        match cli.command {
            Command::Up(args) => block_on(up::run(args)),
            Command::Agent(args) => agent::run(&args),
            Command::Record(args) => record::run(&args),
            Command::Dump(args) => dump::run(&args),
            Command::Capture(args) => capture::run(&args),
            Command::Analyze(args) => analyze::run(&args),
            Command::Doctor(args) => doctor::run(&args),
            Command::Server(args) => block_on(server::run(args)),
            Command::Query(args) => query::run(&args),
            Command::Diff(args) => diff::run(&args),
            Command::Detect(args) => detect::run(&args),
            Command::Regressions(args) => regressions::run(&args),
            Command::TestAlert(args) => block_on(alerting::send_test(args)),
            Command::Mcp(args) => block_on(mcp::run(args)),
            Command::Recording(args) => recording::run(&args),
            Command::GpuSelfTest => doctor::run_job(),
            Command::Loader { pid } => {
                output::print(warpwatch_agent::run_loader_child(pid).unwrap_or_default())
            }
            Command::Nvml => Ok(warpwatch_agent::run_nvml_child()?),
            Command::Engine { folder, library } => {
                Ok(warpwatch_store::engine::run_child(&folder, &library)?)
            }
        }
    });
    outcome.map_or_else(|error| output::report(&error), |()| ExitCode::SUCCESS)
}

fn start_logging(level: LevelFilter) {
    // Libraries report their failures through errors, which Warpwatch then words itself.
    let filter = Targets::new().with_target("warpwatch", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
}

/// Runs a subcommand that needs a runtime.
fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // A GPU node can have hundreds of cores, and they are there for the job.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().min(8));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
