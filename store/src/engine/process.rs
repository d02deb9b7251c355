//! One run of the engine, as the server sees it.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::setup::Setup;
use super::{EngineError, SUBCOMMAND};
use crate::Endpoint;
use crate::error::one_line;

/// Loading many parts from a slow disk takes a while.
const START_LIMIT: Duration = Duration::from_mins(5);

pub(super) struct Process {
    pub(super) endpoint: Endpoint,
    child: Child,
    /// The child exits when this pipe closes, which it does however the server ends.
    _lifeline: Option<ChildStdin>,
    last_words: JoinHandle<String>,
}

impl Process {
    /// Returns once the engine answers.
    pub(super) async fn start(setup: &Setup) -> Result<Self, EngineError> {
        let mut attempts = 1..3;
        loop {
            let mut process = Self::spawn(setup)?;
            let client = process.endpoint.server_client();
            let ready = timeout(START_LIMIT, async {
                let probe =
                    || timeout(Duration::from_secs(5), client.query_raw("SELECT 1").execute());
                while !matches!(probe().await, Ok(Ok(()))) {
                    sleep(Duration::from_millis(25)).await;
                }
            });
            let cause = tokio::select! {
                ready = ready => match ready {
                    Ok(()) => return Ok(process),
                    Err(_) => format!("it gave no answer in {} s", START_LIMIT.as_secs()),
                },
                cause = process.ended() => cause,
            };
            // Another program can take the port between its being picked and being bound.
            if !cause.contains("Address already in use") || attempts.next().is_none() {
                return Err(EngineError::Start(cause));
            }
        }
    }

    fn spawn(setup: &Setup) -> Result<Self, EngineError> {
        let endpoint = setup.configure()?;
        // This path still works after the program's file has been replaced by an upgrade.
        let mut child = Command::new("/proc/self/exe")
            .arg0("warpwatch")
            .arg(SUBCOMMAND)
            .args([&setup.folder, &setup.library])
            .env_clear()
            .env("TZ", "UTC")
            // Ctrl-C must reach only the server, which finishes its writes first.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| EngineError::Start(error.to_string()))?;
        let mut lines = child.stderr.take().map(|pipe| BufReader::new(pipe).split(b'\n'));
        let last_words = tokio::spawn(async move {
            let mut last = String::new();
            while let Some(lines) = &mut lines
                && let Ok(Some(line)) = lines.next_segment().await
            {
                let line = one_line(&String::from_utf8_lossy(&line));
                tracing::debug!("ClickHouse: {line}");
                if !line.is_empty() {
                    last = line;
                }
            }
            last
        });
        Ok(Self { endpoint, _lifeline: child.stdin.take(), child, last_words })
    }

    /// Waits for the engine to end, and says why it did.
    pub(super) async fn ended(&mut self) -> String {
        let status = self
            .child
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        let last_words = (&mut self.last_words).await.unwrap_or_default();
        if last_words.is_empty() {
            status
        } else {
            last_words.trim_start_matches("error: ").to_owned()
        }
    }

    pub(super) async fn stop(mut self) {
        let client = self.endpoint.server_client();
        let clean = timeout(Duration::from_secs(10), async {
            // The engine runs for as long as the query that it was started with.
            let _ = client
                .query_raw("KILL QUERY WHERE Settings['log_comment'] = 'hold'")
                .execute()
                .await;
            drop(client);
            self.child.wait().await
        });
        if clean.await.is_err() {
            tracing::warn!("the embedded ClickHouse did not stop in time, and is being killed");
            let _ = self.child.kill().await;
        }
    }
}
