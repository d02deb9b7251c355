//! One child, as the process that started it sees it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::child::NVML_SUBCOMMAND;
use super::message::{Message, NvmlFailure};

/// For the first round. Without persistence mode, NVML's start wakes each GPU in turn.
pub const START_LIMIT: Duration = Duration::from_mins(1);
const ROUND_LIMIT: Duration = Duration::from_secs(10);
/// How long a listener goes without a chance to do something else.
const TICK: Duration = Duration::from_millis(100);
const LONGEST_LINE: u64 = 1 << 20;

pub struct Link {
    child: Child,
    socket: BufReader<UnixStream>,
    line: Vec<u8>,
    round_began: Instant,
    limit: Duration,
}

fn crashed(why: &impl ToString) -> NvmlFailure {
    NvmlFailure::Crashed(why.to_string())
}

impl Link {
    /// The kernel kills the child when the calling thread ends.
    pub fn start(limit: Duration) -> Result<Self, NvmlFailure> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(TICK))?;
            // This path still works after the program's file has been replaced by an upgrade.
            let child = Command::new("/proc/self/exe")
                .arg0("warpwatch")
                .arg(NVML_SUBCOMMAND)
                .env_remove("WARPWATCH_TOKEN")
                .env_remove("WARPWATCH_CONFIG")
                // Ctrl-C is for the agent alone.
                .process_group(0)
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
            io::Result::Ok((child, BufReader::new(ours)))
        };
        let (child, socket) = start().map_err(|error| crashed(&error))?;
        Ok(Self { child, socket, line: Vec::new(), round_began: Instant::now(), limit })
    }

    /// The next message, or `None` after a tenth of a second with none.
    pub fn next(&mut self) -> Result<Option<Message>, NvmlFailure> {
        let room = LONGEST_LINE.saturating_sub(self.line.len() as u64);
        let message = match self.socket.by_ref().take(room).read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Ok(_) if self.line.ends_with(b"\n") => {
                let line = std::mem::take(&mut self.line);
                Some(serde_json::from_slice(&line).map_err(|error| crashed(&error))?)
            }
            _ => {
                let status = self.kill_within(Duration::from_secs(1));
                return Err(crashed(&status.unwrap_or_else(|| "it stopped talking".to_owned())));
            }
        };
        // It may be this process that was held up, so what is waiting gets time to be read. But a
        // stream of Xid errors must not hide a hang for good.
        let limit = if message.is_some() { 2 * self.limit } else { self.limit };
        match message {
            Some(Message::Failed(failure)) => return Err(failure),
            Some(Message::RoundEnded) => {
                (self.round_began, self.limit) = (Instant::now(), ROUND_LIMIT);
            }
            _ if self.round_began.elapsed() > limit => {
                return Err(NvmlFailure::Hung(self.limit.as_secs()));
            }
            _ => {}
        }
        Ok(message)
    }

    /// Kills the child, and says how it ended if it does so in time. One that is stuck inside the
    /// driver cannot end until its call returns.
    pub fn kill_within(&mut self, limit: Duration) -> Option<String> {
        // It fails only if the child is already gone.
        let _ = self.child.kill();
        let began = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(Some(status)) => return Some(status.to_string()),
                Err(error) => return Some(error.to_string()),
                Ok(None) if began.elapsed() > limit => return None,
                Ok(None) => std::thread::sleep((began.elapsed() + TICK / 50).min(TICK)),
            }
        }
    }
}
