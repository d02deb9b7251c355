//! `warpwatch agent`: records this node's processes, and sends their profiles to a server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use warpwatch_agent::{Address, Agent, AgentOptions, Budget, BurstPolicy, Options, Scope};
use warpwatch_profile::{Labels, Selector};

use crate::output::usage;
use crate::server::data_dir;
use crate::{client, probing, signals};

/// The options of the agent alone.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    node: Node,
}

/// What an agent records, whether it runs alone or in `up`.
#[derive(Clone, clap::Args)]
pub struct Node {
    #[command(flatten)]
    confinement: Confinement,
    /// A label for all that is recorded here; repeat it, or separate several with commas
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',')]
    label: Vec<String>,
    /// Samples a second
    #[arg(long, default_value_t = 19, value_parser = probing::hz())]
    hz: u32,
    /// The most of a job's time that probes may take
    #[arg(long, value_name = "PERCENT", default_value_t = Budget::DEFAULT)]
    overhead_budget: Budget,
    /// Record only processes whose labels match this selector, or another --include
    #[arg(long, value_name = "SELECTOR")]
    include: Vec<Selector>,
    /// Do not record processes whose labels match this selector; it can be repeated
    #[arg(long, value_name = "SELECTOR")]
    exclude: Vec<Selector>,
    /// While this file exists, nothing is recorded and no probe is in place
    #[arg(long, value_name = "FILE", default_value = "/etc/warpwatch/disabled")]
    kill_switch: PathBuf,
    /// Serve the agent's Prometheus metrics here, at /metrics
    #[arg(long, value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
    /// Let the server's admins load the burst library into running processes on this node
    #[arg(long)]
    allow_injection: bool,
    #[command(flatten)]
    cupti: probing::Cupti,
    #[command(flatten)]
    probing: probing::Args,
}

/// Which processes a command may look at.
#[derive(Clone, clap::Args)]
#[group(multiple = false)]
pub struct Confinement {
    /// Watch only this process and its descendants
    #[arg(long)]
    pid: Option<u32>,
    /// Watch only the processes in and below this cgroup
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
}

impl Confinement {
    pub fn scope(&self) -> Scope {
        self.pid
            .map(Scope::Tree)
            .or_else(|| self.cgroup.clone().map(Scope::Cgroup))
            .unwrap_or(Scope::Node)
    }
}

impl Node {
    pub fn profile(&self) -> Result<Options> {
        let mut labels = Labels::default();
        for label in &self.label {
            let pair = label.split_once('=');
            let (name, value) = pair
                .ok_or_else(|| usage(format!("--label {label:?} has no value; use NAME=VALUE")))?;
            labels.set(name.trim(), value).map_err(usage)?;
        }
        Ok(Options {
            hz: self.hz,
            overhead_budget: self.overhead_budget,
            include: self.include.clone(),
            exclude: self.exclude.clone(),
            labels,
            ..self.probing.options(self.confinement.scope())
        })
    }

    /// Starts recording. The agent keeps its files in a folder of their own, beside any server's.
    pub fn start(&self, server: Address, folder: Option<&Path>) -> Result<Agent> {
        let (profile, data_dir) = (self.profile()?, data_dir(folder)?.join("agent"));
        let scope = profile.scope.to_string();
        let bursts =
            BurstPolicy { may_inject: self.allow_injection, cupti: self.cupti.path.clone() };
        let options = AgentOptions {
            profile,
            server,
            data_dir,
            kill_switch: self.kill_switch.clone(),
            metrics_listen: self.metrics_listen,
        };
        let agent = Agent::start_with(options, bursts)?;
        if let Some(address) = agent.metrics_address() {
            tracing::info!("metrics are at http://{address}/metrics");
        }
        tracing::info!("watching {scope}");
        Ok(agent)
    }
}

/// Records until a signal asks it to stop.
pub fn run(args: &Args) -> Result<()> {
    args.node.profile()?.check()?;
    let token = args.client.token()?;
    let token = token.context(
        "the agent has no token for the server; set WARPWATCH_TOKEN to the server's token",
    )?;
    let server =
        Address::new(args.client.server.to_string().trim_end_matches('/'), token.reveal())?;
    let stop = signals::stop_flag()?;
    args.node.start(server, args.client.data_dir.as_deref())?.run(&stop);
    Ok(())
}
