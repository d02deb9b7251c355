//! `warpwatch doctor`: what works on this node, what does not, and the fix.
//!
//! Nothing is guessed from a version number. It loads the real probes and records for a moment.

mod gpu;
mod libraries;
mod node;
mod nvml;
mod report;

use std::time::Duration;

use anyhow::Result;
use warpwatch_profile::time::parse_duration;

pub use self::gpu::{JOB_SUBCOMMAND, run_job};
use self::report::{Report, Verdict};
use crate::agent::Confinement;
use crate::{client, probing};

/// The options of a check-up.
#[derive(clap::Args)]
pub struct Args {
    /// Instead, run known work on the first GPU, and compare its profile with what ran
    #[arg(long)]
    gpu: bool,
    /// How long each step of --gpu may take
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    step_timeout: Duration,
    #[command(flatten)]
    confinement: Confinement,
    /// How long to record for
    #[arg(long, default_value = "2s", value_parser = parse_duration)]
    duration: Duration,
    #[command(flatten)]
    cupti: probing::Cupti,
    #[command(flatten)]
    probing: probing::Args,
    #[command(flatten)]
    client: client::Args,
}

/// `record` and `dump` need no server, so its absence is no failure.
fn check_server(report: &mut Report, client: &client::Args) {
    report.section("Server");
    match client.get("agents", &[]) {
        Ok(_) => report.line(Verdict::Works, &client.server, "it answers, and accepts the token"),
        Err(error) => report.line(Verdict::Limited, "not usable", error),
    }
}

/// Prints the report, and fails if anything is broken.
pub fn run(args: &Args) -> Result<()> {
    let mut report = Report::default();
    if args.gpu {
        gpu::check(&mut report, &args.probing, &args.cupti, args.step_timeout);
    } else {
        node::check(&mut report, args.probing.options(args.confinement.scope()), args.duration);
        libraries::check(&mut report);
        nvml::check(&mut report, None);
        check_server(&mut report, &args.client);
    }
    report.finish()
}
