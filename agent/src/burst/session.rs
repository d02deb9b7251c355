//! Takes one process through a burst. The protocol is in [`warpwatch_burst::control`].

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use warpwatch_burst::control::{Ending, Phase, Text};
use warpwatch_burst::cupti::{ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, check_versions};
use warpwatch_burst::ring::Corrupt;

use super::recording::{Cut, Recording};
use super::{BurstError, BurstRequest, BurstStep, Channel};
use crate::profiler::CudaJob;

const POLL: Duration = Duration::from_millis(4);
/// For any one step of the library. CUPTI takes seconds to attach to a job with many modules.
const PATIENCE: Duration = Duration::from_secs(30);
/// For the job's next CUDA call, in which CUPTI is finalized.
const DETACHING: Duration = Duration::from_millis(500);
/// A name that no job has loaded. Asking for it yields only the driver's version.
const NO_CUPTI: &str = "warpwatch-no-such-library";
const NO_ANSWER: BurstError =
    BurstError::Library("did not answer; the job may be stopped, or stuck in the driver");

pub struct Session<'a> {
    job: &'a CudaJob,
    request: &'a BurstRequest<'a>,
    most_records: usize,
    is_submitted: AtomicBool,
    has_recorded: AtomicBool,
}

fn wait_for<T>(limit: Duration, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = ready();
        if found.is_some() || start.elapsed() >= limit {
            return found;
        }
        sleep(POLL);
    }
}

fn words<const ROOM: usize>(text: &Text<ROOM>) -> String {
    let bytes = text.get();
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    text.to_string_lossy().replace(char::is_control, " ")
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl<'a> Session<'a> {
    pub fn new(job: &'a CudaJob, request: &'a BurstRequest<'a>, most_records: usize) -> Self {
        let (is_submitted, has_recorded) = Default::default();
        Self { job, request, most_records, is_submitted, has_recorded }
    }

    /// Whether it needs no more stacks.
    pub fn has_recorded(&self) -> bool {
        self.has_recorded.load(SeqCst)
    }

    /// Whether CUPTI could have recorded a call by now, or soon will.
    pub fn may_have_begun(&self) -> bool {
        self.is_submitted.load(SeqCst)
            && SystemTime::now() + Duration::from_millis(100) >= self.request.start
    }

    pub fn run(&self) -> Result<Recording, BurstError> {
        let (pid, mapped) = (self.job.pid, &self.job.mapped);
        let own = mapped.own()?;
        // The lock goes with whoever holds it, however that one ends.
        let turn = File::open(format!("/proc/{pid}"));
        let turn = turn.map_err(|_| BurstError::NeverBegan("the process ended"))?;
        turn.try_lock().map_err(|_| BurstError::Busy)?;
        (self.request.progress)(pid, BurstStep::Attaching);
        let channel = self.connect(&turn)?;

        if let Some(name) = own {
            return self.ask(&channel, Path::new(name), false);
        }
        if let Some(path) = &self.request.policy.cupti {
            return self.ask(&channel, path, true);
        }
        let mut outcome = self.ask(&channel, Path::new(NO_CUPTI), false);
        let mut causes = Vec::new();
        for path in mapped.candidates(channel.outcome.driver_version.load(Relaxed)) {
            if !matches!(outcome, Err(BurstError::NoCupti(_))) {
                break;
            }
            outcome = self.ask(&channel, &path, true);
            if let Err(BurstError::NoCupti(cause)) = &outcome {
                causes.push(cause.clone());
            }
        }
        outcome.map_err(|error| match error {
            // A copy that is there and does not load says more than one that is missing.
            BurstError::NoCupti(_) => {
                let telling = causes.into_iter().min_by_key(|cause| {
                    (cause.contains("No such file") && cause.contains("libcupti"), cause.len())
                });
                BurstError::NoCupti(telling.unwrap_or_default())
            }
            other => other,
        })
    }

    fn connect(&self, turn: &File) -> Result<Channel, BurstError> {
        let pid = self.job.pid;
        if let Some(channel) = Channel::find(pid)? {
            return Ok(channel);
        }
        if !self.request.policy.may_inject {
            return Err(BurstError::InjectionOff);
        }
        crate::inject::load_from_child(pid, turn).map_err(BurstError::Injection)?;
        let found = wait_for(Duration::from_secs(10), || Channel::find(pid).transpose());
        found.unwrap_or(Err(BurstError::Library(
            "could not start; the job may have ended, or reached its limit of threads or files",
        )))
    }

    /// Asks for a burst with one CUPTI, and sees it through.
    fn ask(
        &self,
        channel: &Channel,
        cupti: &Path,
        may_load: bool,
    ) -> Result<Recording, BurstError> {
        let asked = &channel.request;
        // What an agent that died left under way ends at once.
        let last = asked.number.load(SeqCst);
        asked.stopped.store(last, SeqCst);
        asked.released.store(last, SeqCst);
        let is_idle = || phase_of(channel, last) == Some(Phase::Idle as u32);
        wait_for(PATIENCE, || (is_idle() || !channel.is_mapped()).then_some(()))
            .ok_or(NO_ANSWER)?;

        if !asked.cupti.set(cupti.as_os_str().as_bytes()) {
            return Err(BurstError::NoCupti("its path is longer than 1,023 bytes".into()));
        }
        let start = self.request.start.duration_since(UNIX_EPOCH).unwrap_or_default();
        asked.may_load.store(may_load.into(), SeqCst);
        asked.start_nanos.store(nanos(start), SeqCst);
        asked.duration_nanos.store(nanos(self.request.duration), SeqCst);
        channel.reserve().map_err(|cause| BurstError::System {
            action: "reserve memory for the burst",
            cause,
        })?;
        self.is_submitted.store(true, SeqCst);
        let number = channel.submit();
        let followed = self.follow(channel, number);
        asked.stopped.store(number, SeqCst);
        asked.released.store(number, SeqCst);

        let mut recording = conclude(channel, followed?)?;
        self.has_recorded.store(true, SeqCst);
        let has_detached = || (!channel.is_attached()).then_some(());
        recording.is_still_attached = wait_for(DETACHING, has_detached).is_none();
        Ok(recording)
    }

    /// Keeps the burst alive, and reads its events until it ends.
    fn follow(&self, channel: &Channel, number: u32) -> Result<Recording, BurstError> {
        let mut recording = Recording::new();
        let until_start = self.request.start.duration_since(SystemTime::now()).unwrap_or_default();
        let (mut deadline, mut has_begun) = (Instant::now() + until_start + PATIENCE, false);
        loop {
            channel.request.heartbeat.fetch_add(1, Relaxed);
            let (is_mapped, phase) = (channel.is_mapped(), phase_of(channel, number));
            if phase == Some(Phase::Recording as u32) && !std::mem::replace(&mut has_begun, true) {
                deadline = Instant::now() + self.request.duration + PATIENCE;
                (self.request.progress)(self.job.pid, BurstStep::Recording);
            }
            let read =
                phase.map_or(Ok(()), |_| recording.drain(&channel.ring, 2 * self.most_records));
            // It gave the agent up, and has freed the ring.
            if phase_of(channel, number) == Some(Phase::Idle as u32) {
                return Err(BurstError::Library("ended the burst, since the agent was held up"));
            }
            read.map_err(|Corrupt| BurstError::Library("sent records that make no sense"))?;
            if phase == Some(Phase::Finished as u32) {
                return Ok(recording);
            }
            if !is_mapped {
                recording.cut = Some(Cut::Killed);
                let ended = BurstError::NeverBegan("the process ended");
                return if has_begun { Ok(recording) } else { Err(ended) };
            }
            if recording.len() >= self.most_records {
                recording.cut.get_or_insert(Cut::Full(self.most_records));
            } else if self.request.stop.load(Relaxed) {
                recording.cut.get_or_insert(Cut::Asked);
            }
            if recording.cut.is_some() {
                channel.request.stopped.store(number, SeqCst);
            }
            if Instant::now() > deadline {
                return Err(NO_ANSWER);
            }
            sleep(POLL);
        }
    }
}

/// The library's phase, once it has taken up a request.
fn phase_of(channel: &Channel, number: u32) -> Option<u32> {
    (channel.served.load(SeqCst) == number).then(|| channel.phase.load(SeqCst))
}

/// Adds the library's outcome to what it sent, or makes an error of it.
fn conclude(channel: &Channel, mut recording: Recording) -> Result<Recording, BurstError> {
    let outcome = &channel.outcome;
    let (cupti, driver) =
        (outcome.cupti_version.load(Relaxed), outcome.driver_version.load(Relaxed));
    let (function, result) = (words(&outcome.function), outcome.result.load(Relaxed));
    let strange = BurstError::Library("ended in a way that makes no sense");
    recording.cut = match Ending::from_number(outcome.ending.load(Relaxed)) {
        _ if recording.cut == Some(Cut::Killed) => recording.cut,
        Some(Ending::Complete) => None,
        Some(Ending::Stopped) => recording.cut.or(Some(Cut::Asked)),
        Some(Ending::AgentGone) => Some(Cut::AgentHeldUp),
        Some(Ending::JobExited) => Some(Cut::Exited),
        Some(Ending::NoCupti) if words(&outcome.cause).is_empty() => {
            return Err(BurstError::NoCupti(format!("it has not loaded {function}")));
        }
        Some(Ending::NoCupti) => return Err(BurstError::NoCupti(words(&outcome.cause))),
        Some(Ending::NoFunction) => return Err(BurstError::NoFunction(function)),
        Some(Ending::BadVersion) => {
            let why = check_versions(cupti, driver).err();
            return Err(why.map_or(strange, |why| BurstError::Unfit { why, cupti, driver }));
        }
        Some(Ending::CallFailed) if result == ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED => {
            return Err(BurstError::OtherProfiler("another profiler, such as torch.profiler,"));
        }
        Some(Ending::CallFailed) => {
            return Err(BurstError::Cupti { function, name: words(&outcome.cause), result });
        }
        None => return Err(strange),
    };
    recording.cupti_version = cupti;
    recording.dropped = recording.dropped.saturating_add(outcome.dropped.load(Relaxed));
    if recording.set_clocks(&outcome.clocks) {
        Ok(recording)
    } else {
        Err(BurstError::NeverBegan(recording.cut.map_or("the burst ended", Cut::cause)))
    }
}
