//! `warpwatch recording`: the fleet's kill switch.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;
use warpwatch_profile::time::parse_duration;
use warpwatch_query_api::{RecordingReply, RecordingState};

use crate::client;
use crate::output::{self, printable};

/// How many hosts an error names. The table has them all.
const MOST_NAMED: usize = 20;

/// The options of the switch.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum)]
    action: Action,
    /// How long `on` and `off` wait for the agents' reports
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Action {
    /// Let every agent record
    On,
    /// Make every agent remove its probes and let go of NVML
    Off,
    /// Show the setting, and each connected agent's state
    Status,
}

/// Sets or shows the switch. Setting it fails unless every connected agent follows in time.
pub fn run(args: &Args) -> Result<()> {
    let current = || read(&args.client.get("recording", &[])?);
    if args.action == Action::Status {
        return output::print(table(&current()?));
    }
    let enabled = args.action == Action::On;
    let mut reply = read(&args.client.put("recording", &json!({"enabled": enabled}))?)?;
    let began = Instant::now();
    while reply.enabled == enabled
        && reply.agents.iter().any(|agent| agent.state == RecordingState::Pending)
        && began.elapsed() < args.timeout
    {
        std::thread::sleep(Duration::from_millis(250));
        reply = current().context("the setting is stored, but the agents' reports are unknown")?;
    }
    output::print(table(&reply))?;
    if reply.enabled != enabled {
        bail!("someone else turned recording {} meanwhile", word(reply.enabled));
    }
    let behind = reply.agents.iter().filter(|agent| !agent.state.is_done());
    let hosts: Vec<_> = behind.map(|agent| agent.host.as_str()).collect();
    if !hosts.is_empty() {
        let more = hosts.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
        bail!(
            "recording is set to {}, but these did not confirm it: {}{}; see their agents' logs, \
             and `warpwatch recording status`",
            word(enabled),
            hosts[..hosts.len().min(MOST_NAMED)].join(", "),
            more.map(|more| format!(" and {more} more")).unwrap_or_default(),
        );
    }
    Ok(())
}

fn read(body: &[u8]) -> Result<RecordingReply> {
    serde_json::from_slice(body).context("the server's reply is not a setting; check --server")
}

fn word(enabled: bool) -> &'static str {
    if enabled { "on" } else { "off" }
}

fn table(reply: &RecordingReply) -> String {
    let mut text = format!(
        "Recording is {}. Confirmed by {} of {} connected agents; any other follows when it connects.\n",
        word(reply.enabled),
        reply.agents.iter().filter(|agent| agent.state.is_done()).count(),
        reply.agents.len(),
    );
    let width = reply.agents.iter().map(|agent| agent.host.chars().count()).max().unwrap_or(0);
    // A width past 16 bits is a panic, and a host's name comes from outside.
    let width = width.min(64);
    for agent in &reply.agents {
        let state = json!(agent.state);
        let state = state.as_str().unwrap_or_default();
        let line = format!("{:width$}  {}  {state:9}  {}", agent.host, agent.id, agent.message);
        let _ = writeln!(text, "{}", printable(line.trim_end()));
    }
    text
}
