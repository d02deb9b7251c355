//! The kill switch: a file on the node, and a setting on the server. Either one stops recording.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;

/// What the agent is doing about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Recording,
    /// Probes are being placed or removed.
    Changing,
    /// No probe is in place, and NVML has been let go.
    Stopped,
    /// The same, because recording could not start again.
    Failed(String),
}

pub struct Switch {
    pub file: PathBuf,
    /// Keeps the server's setting across a restart, so that no probe is placed before it is heard again.
    memo: PathBuf,
    server_allows: AtomicBool,
    pub state: watch::Sender<State>,
}

impl Switch {
    pub fn new(file: PathBuf, data_dir: &Path) -> Self {
        let memo = data_dir.join("stopped-by-server");
        Self {
            file,
            server_allows: AtomicBool::new(!memo.exists()),
            memo,
            state: watch::Sender::new(State::Changing),
        }
    }

    /// What is stopping recording, if anything is.
    pub fn stopped_by(&self) -> Option<String> {
        if self.file.exists() {
            return Some(format!("{} exists", self.file.display()));
        }
        (!self.server_allows.load(Ordering::Relaxed))
            .then(|| "the server has turned it off".to_owned())
    }

    /// Takes in the server's setting, and returns once the agent has followed it, or says why it will not.
    pub async fn set_by_server(&self, is_enabled: bool) -> Result<(), String> {
        if self.server_allows.swap(is_enabled, Ordering::Relaxed) != is_enabled {
            // Without the memo the setting still holds until a restart.
            if is_enabled {
                std::fs::remove_file(&self.memo)
            } else {
                std::fs::write(&self.memo, "")
            }
            .ok();
        }
        let mut states = self.state.subscribe();
        loop {
            match (&*states.borrow_and_update(), self.stopped_by().filter(|_| is_enabled)) {
                (_, Some(cause)) => return Err(format!("recording stays off: {cause}")),
                (State::Recording, _) if is_enabled => return Ok(()),
                (State::Failed(cause), _) if is_enabled => return Err(cause.clone()),
                (State::Stopped | State::Failed(_), _) if !is_enabled => return Ok(()),
                _ => {}
            }
            // The file has no event of its own.
            tokio::time::timeout(std::time::Duration::from_millis(200), states.changed())
                .await
                .ok();
        }
    }
}
