//! `warpwatch query`: prints a stored profile.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use warpwatch_profile::flame::Flame;
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{ProfileType, Selector};

use crate::output::{self, usage};
use crate::{client, table};

/// The options of a query.
#[derive(clap::Args)]
pub struct Args {
    /// Which series to sum, such as '{service="train", rank=~"0|1"}'
    #[arg(default_value = "{}")]
    selector: String,
    /// The profile type
    #[arg(long = "type", value_name = "TYPE", default_value = "cpu")]
    profile_type: ProfileType,
    /// The start: RFC 3339, Unix seconds or milliseconds, or relative to now
    #[arg(long, value_name = "TIME", default_value = "now-1h")]
    from: String,
    /// The end, which is excluded
    #[arg(long, value_name = "TIME", default_value = "now")]
    to: String,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// The most rows in the table
    #[arg(long, value_name = "ROWS", default_value_t = 30)]
    limit: usize,
    #[command(flatten)]
    client: client::Args,
}

/// What a command prints.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Folded,
    Pprof,
    Json,
}

impl Format {
    /// What to ask the server for.
    pub fn parameter(self) -> &'static str {
        match self {
            Self::Table | Self::Json => "json",
            Self::Folded => "folded",
            Self::Pprof => "pprof",
        }
    }
}

/// Asks the server, and prints its answer.
pub fn run(args: &Args) -> Result<()> {
    // These are sent as they were given, so that `now` is read from the server's clock.
    args.selector.parse::<Selector>().map_err(usage)?;
    Range::parse(&args.from, &args.to, Time::now()).map_err(usage)?;
    if args.format == Format::Pprof && std::io::stdout().is_terminal() {
        return Err(usage("pprof is binary; redirect it to a file, as in `> profile.pb.gz`"));
    }
    let mut body = args.client.get(
        "profile",
        &[
            ("type", args.profile_type.name()),
            ("query", &args.selector),
            ("from", &args.from),
            ("to", &args.to),
            ("format", args.format.parameter()),
            ("max_nodes", &u32::MAX.to_string()),
        ],
    )?;
    match args.format {
        Format::Table => {
            let flame: Flame = serde_json::from_slice(&body)
                .context("the server's reply is not a profile; check --server")?;
            body = table::render(&flame, args.limit).into_bytes();
        }
        Format::Json => body.push(b'\n'),
        Format::Folded | Format::Pprof => {}
    }
    if body.is_empty() {
        eprintln!("No {} data matches; widen the selector or the range.", args.profile_type);
    }
    output::print(body)
}
