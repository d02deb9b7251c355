//! A server that is started for the capture, and stopped after it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process_group, set_parent_process_death_signal, waitid,
};

use crate::error::excerpt;
use crate::server::Server;
use crate::{Address, Error, Interrupt};

const POLL: Duration = Duration::from_millis(200);
/// How long a server has to end by itself, and then to end once it is killed.
const GRACE: Duration = Duration::from_secs(30);
const KILL_GRACE: Duration = Duration::from_secs(5);
const TAIL_BYTES: u64 = 4096;

/// A running command. Dropping it ends its process group.
pub(crate) struct Launched {
    /// It is reaped last, so that its id stays its group's and no other's.
    child: Child,
    log: PathBuf,
}

/// A process group of its own keeps Ctrl-C from a child, and lets all that it starts be ended.
pub(crate) fn own_group(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    command.process_group(0).stdin(Stdio::null())
}

/// Refuses an address at which a new server could not be told from what is there.
pub(crate) fn check_free(address: &Address) -> Result<(), Error> {
    if !address.is_open() {
        return Ok(());
    }
    Err(Error::Launch(format!(
        "something already answers at {address}; leave out the command to capture that server, or \
         use another port in both the command and --url"
    )))
}

impl Launched {
    /// Starts a command, with both its outputs in a log.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self, Error> {
        let file = File::create(log).map_err(Error::at(log))?;
        // Every process that inherits the log holds this lock, so its release shows all to be gone.
        let _ = file.try_lock();
        let copy = file.try_clone().map_err(Error::at(log))?;
        // Python would otherwise keep what it prints in a buffer.
        let child =
            own_group(command).env("PYTHONUNBUFFERED", "1").stdout(copy).stderr(file).spawn();
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = child.map_err(|error| {
            Error::Launch(format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        Ok(Self { child, log: log.to_owned() })
    }

    /// Starts a server's command.
    pub fn server(program: &OsString, arguments: &[OsString], log: &Path) -> Result<Self, Error> {
        Self::start(Command::new(program).args(arguments), log)
    }

    /// None while it runs. Then its exit status, which is none if a signal ended it.
    #[expect(clippy::option_option, reason = "running, killed and exited are three states")]
    fn ending(&self) -> Option<Option<i32>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options);
        status.map_or(Some(None), |status| status.map(|status| status.exit_status()))
    }

    /// Waits for its end, and tells whether it succeeded.
    pub fn succeeds(&self, interrupt: &Interrupt) -> Result<bool, Error> {
        loop {
            if let Some(status) = self.ending() {
                return Ok(status == Some(0));
            }
            interrupt.sleep(POLL / 4)?;
        }
    }

    /// The last line of its log, and where the rest is.
    pub fn last_words(&self) -> String {
        let mut tail = Vec::new();
        let _ = File::open(&self.log).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
            file.read_to_end(&mut tail)
        });
        let tail = String::from_utf8_lossy(&tail);
        let line = excerpt(tail.trim_end().lines().next_back().unwrap_or_default());
        format!("its log, {}, ends with \"{line}\"", self.log.display())
    }

    /// Asks until there is a server that is ready.
    pub fn wait_until_ready(
        &self,
        find: impl Fn() -> Result<Server, Error>,
        limit: Duration,
        interrupt: &Interrupt,
    ) -> Result<Server, Error> {
        let began = Instant::now();
        loop {
            let found = find();
            if let Some(status) = self.ending() {
                let how = status.map_or("was killed".into(), |code| format!("exited with {code}"));
                let words = self.last_words();
                return Err(Error::Launch(format!(
                    "the server {how} before it was ready; {words}"
                )));
            }
            match found {
                Err(Error::Unreachable { .. } | Error::NoAnswer { .. } | Error::NotReady(_))
                    if began.elapsed() < limit =>
                {
                    interrupt.sleep(POLL)?;
                }
                Err(
                    Error::Unreachable { url, .. }
                    | Error::NoAnswer { url, .. }
                    | Error::NotReady(url),
                ) => {
                    return Err(Error::Launch(format!(
                        "the server was not ready at {url} after {limit:?}; check that --url has \
                         its port, or raise --ready-timeout; {}",
                        self.last_words()
                    )));
                }
                found => return found,
            }
        }
    }

    fn end(&self, signal: Signal, limit: Duration) {
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
        let is_held = || {
            let lock = File::open(&self.log).map(|log| log.try_lock_shared());
            matches!(lock, Ok(Err(std::fs::TryLockError::WouldBlock)))
        };
        let began = Instant::now();
        while (self.ending().is_none() || is_held()) && began.elapsed() < limit {
            thread::sleep(POLL / 10);
        }
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        self.end(Signal::TERM, GRACE);
        self.end(Signal::KILL, KILL_GRACE);
        let _ = self.child.try_wait();
    }
}
