//! `warpwatch detect`: replays detection over stored history.

use std::fmt::Write;

use anyhow::{Context, Result};
use serde::Deserialize;
use warpwatch_alerts::{Regression, Tuning};
use warpwatch_profile::Selector;
use warpwatch_profile::time::{Range, Time};

use crate::client;
use crate::output::{self, usage};

/// The options of a replay.
#[derive(clap::Args)]
pub struct Args {
    /// Which services to look at, such as '{service="train"}'
    #[arg(default_value = "{}")]
    selector: String,
    /// The start: RFC 3339, Unix seconds or milliseconds, or relative to now
    #[arg(long, value_name = "TIME", default_value = "now-1d")]
    from: String,
    /// The end
    #[arg(long, value_name = "TIME", default_value = "now")]
    to: String,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    tuning: TuningArgs,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

#[derive(Deserialize)]
struct Reply {
    regressions: Vec<Replayed>,
}

#[derive(Deserialize)]
struct Replayed {
    #[serde(flatten)]
    regression: Regression,
    ended_at: Option<Time>,
}

fn describe(Replayed { regression, ended_at }: &Replayed) -> String {
    let mut lines = vec![regression.summary.clone()];
    let mut when = format!("Began {}, found {}", regression.started_at, regression.detected_at);
    if let Some(time) = ended_at {
        let _ = write!(when, ", over by {time}");
    }
    lines.push(when);
    lines.extend(
        regression.gpu_hours_per_day.map(|hours| format!("About {hours:.1} GPU-hours a day")),
    );
    lines.extend(
        regression
            .causes
            .iter()
            .map(|cause| format!("{:3.0}%  {}", 100.0 * cause.explains, cause.frame)),
    );
    lines.extend(regression.evidence.iter().cloned());
    // Names come from jobs, and must not steer a terminal.
    let lines: Vec<_> =
        lines.iter().map(|line| line.replace(char::is_control, "\u{fffd}")).collect();
    lines.join("\n    ") + "\n"
}

/// Asks the server to replay, and prints what it found.
pub fn run(args: &Args) -> Result<()> {
    args.selector.parse::<Selector>().map_err(usage)?;
    Range::parse(&args.from, &args.to, Time::now()).map_err(usage)?;
    args.tuning.tuning()?;
    let TuningArgs { detect_step, detect_hold, rules } = &args.tuning;
    let parameters = [
        ("query", args.selector.as_str()),
        ("from", &args.from),
        ("to", &args.to),
        ("step", detect_step),
        ("hold", detect_hold),
        ("rules", &rules.iter().map(|rule| rule.replace('\n', " ")).collect::<Vec<_>>().join("\n")),
    ];
    let mut body = args.client.get("detect", &parameters)?;
    if let Format::Json = args.format {
        body.push(b'\n');
        return output::print(body);
    }
    let reply: Reply = serde_json::from_slice(&body)
        .context("the server's reply is not a list of regressions; check --server")?;
    if reply.regressions.is_empty() {
        eprintln!("No regression was found from {} to {}.", args.from, args.to);
    }
    output::print(reply.regressions.iter().map(describe).collect::<Vec<_>>().join("\n"))
}

/// How closely and how patiently to look.
#[derive(Clone, clap::Args)]
#[group(id = "tuning-options")]
pub struct TuningArgs {
    /// The length of one point of the series that detection tests
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    detect_step: String,
    /// How long a change must last before it is reported
    #[arg(long, value_name = "DURATION", default_value = "12m")]
    detect_hold: String,
    /// A threshold to alert on, such as `gpu_temperature_celsius{service="train"} > 85 for 5m`
    #[arg(long = "rule", value_name = "RULE")]
    rules: Vec<String>,
}

impl TuningArgs {
    /// Checks them.
    pub fn tuning(&self) -> Result<Tuning> {
        let rules = self.rules.iter().map(String::as_str);
        Tuning::parse(&self.detect_step, &self.detect_hold, rules).map_err(usage)
    }
}
