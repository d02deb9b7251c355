//! Begins a capture on a server, and shows its progress until it ends.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use warpwatch_alerts::capture::{Capture, Outcome, Rank, Step};

use super::Args;
use crate::output::printable;

const POLL: Duration = Duration::from_millis(250);
/// A capture outlives a restart of its server.
const PATIENCE: Duration = Duration::from_mins(1);

fn read(body: &[u8]) -> Result<Capture> {
    serde_json::from_slice(body).context("the server's reply is not a capture; check --server")
}

/// Such as `recording: ranks 0 and 1 on host a; refused: rank 2 on host b`.
fn progress(capture: &Capture) -> String {
    let mut by_step = BTreeMap::<_, Vec<_>>::new();
    for rank in &capture.details.ranks {
        by_step.entry(rank.state).or_default().push(rank);
    }
    let ranks =
        by_step.iter().map(|(step, all)| format!("{}: {}", step.name(), Rank::describe(all)));
    let waiting = capture.details.agents.iter().filter(|agent| agent.state == Step::Waiting);
    let waiting = match waiting.collect::<Vec<_>>()[..] {
        [] => None,
        [one] => Some(format!("waiting for the agent on host {}", one.host)),
        ref all => Some(format!("waiting for {} agents", all.len())),
    };
    ranks.chain(waiting).collect::<Vec<_>>().join("; ")
}

impl Args {
    /// The capture once it has ended. Each change of state goes to standard error.
    pub fn capture(&self, request: &serde_json::Value) -> Result<Capture> {
        let mut capture = read(&self.post_json("captures", request)?)?;
        let (id, kind) = (printable(&capture.headline.id), capture.headline.kind.name());
        eprintln!("The {kind} is capture {id}. It goes on if this command is stopped.");
        let (mut shown, mut heard) = (String::new(), Instant::now());
        while capture.headline.state == Outcome::Running {
            let line = progress(&capture);
            if line != shown && !line.is_empty() {
                eprintln!("{}", printable(&line));
            }
            shown = line;
            std::thread::sleep(POLL);
            match self.get(&format!("captures/{id}"), &[]) {
                Ok(body) => (capture, heard) = (read(&body)?, Instant::now()),
                Err(error) if heard.elapsed() > PATIENCE => return Err(error),
                Err(_) => {}
            }
        }
        Ok(capture)
    }
}

/// Names the agents that failed on standard error, and fails unless every rank succeeded.
pub fn conclude(capture: &Capture) -> Result<()> {
    let troubled = capture.details.agents.iter().filter(|agent| agent.state != Step::Done);
    let unsaid = troubled.filter(|agent| {
        !capture.headline.message.contains(&format!("{}: {}", agent.host, agent.message))
    });
    for agent in unsaid {
        let line = format!("host {} ({}): {}", agent.host, agent.state.name(), agent.message);
        eprintln!("warning: {}", printable(&line));
    }
    if capture.headline.state != Outcome::Done {
        bail!("{}", capture.headline.message);
    }
    Ok(())
}
