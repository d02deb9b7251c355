//! `warpwatch capture`: every kernel of a running job with its true duration, for a few seconds.

mod engine;
mod engine_files;
mod files;
mod fleet;
mod local;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use warpwatch_profile::time::parse_duration;
use warpwatch_profile::wire::LONGEST_BURST;

use crate::analyze::format::Format;
use crate::output::usage;

/// The options of a capture.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject")))]
pub struct Args {
    /// Take a burst of the fleet's processes that match this, such as '{service="train"}'
    #[arg(group = "subject")]
    selector: Option<String>,
    /// Take a burst of this process, or of its descendants that use CUDA, with no server
    #[arg(long, group = "subject")]
    pid: Option<u32>,
    /// Only write the library for `CUDA_INJECTION64_PATH` to this file
    #[arg(long, value_name = "FILE", group = "subject")]
    write_library: Option<PathBuf>,
    /// How long a burst records for, up to 30s
    #[arg(long, default_value = "2s", value_parser = burst_duration)]
    duration: Duration,
    /// Where to write: a file, or a folder for a file of each process
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    local: local::Args,
    #[command(flatten)]
    client: crate::client::Args,
    #[command(flatten)]
    engine: engine::Args,
}

/// Parses the length of a burst.
pub fn burst_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    let is_allowed = !duration.is_zero() && duration <= LONGEST_BURST;
    is_allowed
        .then_some(duration)
        .ok_or_else(|| format!("use more than 0s and at most {LONGEST_BURST:?}"))
}

/// Takes the capture that the arguments name.
pub fn run(args: &Args) -> Result<()> {
    if args.engine.url.is_none() && !args.engine.command.is_empty() {
        return Err(usage("a command after -- needs --url, the address that it will serve on"));
    }
    let output = args.output.as_deref();
    let is_json = || match args.engine.shape.format {
        None => Ok(false),
        Some(Format::Json) => Ok(true),
        Some(_) => Err(usage("for a burst the only --format is json; leave it out for text")),
    };
    match (&args.selector, args.pid, &args.engine.url, &args.write_library) {
        (Some(selector), None, None, None) => {
            fleet::run(&args.client, selector, args.duration, output, is_json()?)
        }
        (None, Some(pid), None, None) => {
            local::run(pid, args.duration, output, is_json()?, &args.local)
        }
        (None, None, Some(url), None) => engine::run(url, &args.engine, output, &args.client),
        (None, None, None, Some(path)) => local::write_library(path),
        _ => Err(usage("give one of a selector, --pid <PID> and --url <URL>; see --help")),
    }
}
