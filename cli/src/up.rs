//! `warpwatch up`: the server, its database and an agent, on one machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use warpwatch_agent::{Address, Error};

use crate::server::Running;
use crate::{agent, output, server, signals};

/// The options of both.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: server::Args,
    #[command(flatten)]
    node: agent::Node,
}

/// Runs the agent on a thread of its own, and returns once it is recording.
async fn start_agent(
    args: &Args,
    server: &Running,
    stop: Arc<AtomicBool>,
) -> Result<JoinHandle<()>> {
    let address = Address::new(&server.url(), server.token.reveal())?;
    let (node, folder) = (args.node.clone(), args.server.data_dir.clone());
    let (report, started) = oneshot::channel();
    let agent = tokio::task::spawn_blocking(move || match node.start(address, folder.as_deref()) {
        Ok(agent) => {
            report.send(Ok(())).ok();
            agent.run(&stop);
        }
        Err(error) => drop(report.send(Err(error))),
    });
    started.await?.map(|()| agent)
}

/// Records and serves until a signal asks it to stop.
pub async fn run(args: Args) -> Result<()> {
    let unprivileged = match args.node.profile()?.check() {
        Err(error @ Error::Unprivileged(_)) => Some(error),
        checked => checked.map(|()| None)?,
    };
    let mut stop = std::pin::pin!(signals::stop_requested()?);
    let server = tokio::select! {
        server = server::start(&args.server) => server?,
        () = &mut stop => return Ok(()),
    };
    let serve = async {
        let ready = || output::print(format!("Warpwatch is ready: {}\n", server.link()));
        if let Some(error) = unprivileged {
            tracing::warn!("only the server is running, since the agent {error}");
            ready()?;
            stop.await;
            return Ok(());
        }
        let stop_agent = Arc::new(AtomicBool::new(false));
        let mut agent = start_agent(&args, &server, stop_agent.clone()).await?;
        ready()?;
        tokio::select! {
            () = stop => stop_agent.store(true, Ordering::Relaxed),
            ended = &mut agent => return Ok(ended?),
        }
        // The server stays until the agent has sent its last batch.
        Ok(agent.await?)
    };
    let outcome: Result<()> = serve.await;
    server.stop().await;
    outcome
}
