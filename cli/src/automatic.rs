//! The options for the captures that a server begins by itself.

use std::time::Duration;

use warpwatch_alerts::capture::{Automatic, SHORTEST_INTERVAL, check_duration};
use warpwatch_profile::Selector;
use warpwatch_profile::time::parse_duration;

/// Give every server of a database the same, since each of them looks for what is due.
#[derive(Clone, clap::Args)]
#[group(id = "automatic-options")]
pub struct Args {
    /// Do not dump a job that stops launching kernels
    #[arg(long)]
    no_stall_dumps: bool,
    /// Take a burst of a GPU job when a regression opens in it
    #[arg(long)]
    burst_on_regression: bool,
    /// Take a burst of these processes in every --burst-interval; may be repeated
    #[arg(long, value_name = "SELECTOR")]
    scheduled_burst: Vec<Selector>,
    /// The time between scheduled bursts
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_interval)]
    burst_interval: Duration,
    /// The length of the bursts that the server begins
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_length)]
    burst_duration: Duration,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text).map_err(|error| error.to_string())?;
    let fits = (SHORTEST_INTERVAL..=Duration::from_hours(24)).contains(&interval);
    let shortest = SHORTEST_INTERVAL.as_secs() / 60;
    fits.then_some(interval).ok_or_else(|| format!("use a duration from {shortest}m to 24h"))
}

fn parse_length(text: &str) -> Result<Duration, String> {
    check_duration(parse_duration(text).map_err(|error| error.to_string())?)
}

impl Args {
    /// `step_millis` is the step of detection.
    pub fn settings(&self, step_millis: i64) -> Automatic {
        Automatic {
            dumps_stalls: !self.no_stall_dumps,
            bursts_on_regression: self.burst_on_regression,
            scheduled: self.scheduled_burst.clone(),
            interval: self.burst_interval,
            duration: self.burst_duration,
            step_millis,
        }
    }
}
