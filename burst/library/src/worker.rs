//! The library's one thread. Outside a burst it is parked on a futex, with every signal blocked.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use warpwatch_burst::control::{Clocks, Ending, LEASE_NANOS, LONGEST_NANOS, MAGIC, Phase};
use warpwatch_burst::cupti::{ACTIVITY_FLAG_FLUSH_FORCED, ACTIVITY_THREAD_ID_TYPE_SYSTEM, kind};

use crate::api::{Api, cupti};
use crate::buffers::{count_dropped, on_full, on_request};
use crate::clock::{self, MILLISECOND};
use crate::state::{Live, State};

/// Calls come first and go last, so that work is recorded only along with the call that began it.
const KINDS: [u32; 6] = [
    kind::RUNTIME,
    kind::DRIVER,
    kind::MEMCPY,
    kind::MEMCPY2,
    kind::MEMSET,
    kind::CONCURRENT_KERNEL,
];
const POLL: u64 = 5 * MILLISECOND;
/// Brings buffers back sooner than CUPTI would, so that few are out at once.
const FLUSH_EVERY: u64 = 250 * MILLISECOND;
/// For work that is queued at the end. Waiting for the device itself could break a graph capture.
const GRACE: u64 = 250 * MILLISECOND;

pub fn start(live: Live) {
    let (mut all, mut old, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
    // SAFETY: each pointer is to a local that the call fills, or that one before it has filled.
    unsafe {
        // A thread starts with its maker's mask, so it never takes one of the job's signals.
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
        if libc::pthread_create(&raw mut thread, null(), run, null_mut()) == 0 {
            libc::pthread_detach(thread);
            live.channel.magic.store(MAGIC, SeqCst);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), null_mut());
    }
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    let Some(live @ Live { channel, .. }) = State::get() else { return null_mut() };
    // SAFETY: the name ends in a NUL.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"warpwatch-burst".as_ptr()) };
    let (number, mut served) = (&channel.request.number, 0);
    loop {
        while number.load(SeqCst) == served {
            // SAFETY: the word is in the channel, and there is no time limit to point to.
            unsafe { libc::syscall(libc::SYS_futex, number, libc::FUTEX_WAIT, served, 0_usize) };
        }
        served = number.load(SeqCst);
        let heartbeat = channel.request.heartbeat.load(Relaxed);
        Burst { live, number: served, heartbeat, heard: clock::now() }.serve();
    }
}

struct Burst {
    live: Live,
    number: u32,
    /// The heartbeat's last value, and when it changed to that.
    heartbeat: u64,
    heard: u64,
}

fn read_clocks(api: &Api, into: &Clocks) {
    let (mut time, before) = (0, clock::unix_now());
    cupti!(api.timestamp(&mut time));
    into.after.store(clock::unix_now(), Relaxed);
    into.before.store(before, Relaxed);
    into.cupti.store(time, Relaxed);
}

impl Burst {
    fn set_phase(&self, phase: Phase) {
        self.live.channel.phase.store(phase as u32, SeqCst);
    }

    fn is_agent_gone(&mut self) -> bool {
        let (heartbeat, now) = (self.live.channel.request.heartbeat.load(Relaxed), clock::now());
        if core::mem::replace(&mut self.heartbeat, heartbeat) != heartbeat {
            self.heard = now;
        }
        now - self.heard > LEASE_NANOS
    }

    /// Fails if the burst is to end now.
    fn check(&mut self) -> Result<(), Ending> {
        if self.live.state.lifetime.is_exiting() {
            Err(Ending::JobExited)
        } else if self.live.channel.request.stopped.load(SeqCst) == self.number {
            Err(Ending::Stopped)
        } else if self.is_agent_gone() {
            Err(Ending::AgentGone)
        } else {
            Ok(())
        }
    }

    fn wait_until(&mut self, mut holds: impl FnMut(&Self) -> bool) -> Result<(), Ending> {
        loop {
            self.check()?;
            if holds(self) {
                return Ok(());
            }
            clock::nap(POLL);
        }
    }

    fn wait(&mut self, nanos: u64) -> Result<(), Ending> {
        let end = clock::now() + nanos.min(LONGEST_NANOS);
        self.wait_until(|_| clock::now() + POLL >= end)?;
        clock::nap(end.saturating_sub(clock::now()));
        Ok(())
    }

    fn serve(mut self) {
        let Live { state, channel } = self.live;
        channel.ring.clear();
        channel.outcome.dropped.store(0, Relaxed);
        channel.outcome.clocks.iter().for_each(|clocks| clocks.before.store(0, Relaxed));
        self.set_phase(Phase::Attaching);
        channel.served.store(self.number, SeqCst);

        state.lifetime.between_forks(|| ());
        // The outcome is written before `exit` goes on, since the agent reads it after that too.
        let finish = |burst: &Self, ending: Ending| {
            channel.outcome.ending.store(ending as u32, Relaxed);
            burst.set_phase(Phase::Finished);
        };
        let taken = state.lifetime.before_exit(|| {
            let ending = self.attach_and_record().err().unwrap_or(Ending::Complete);
            state.attachment.release();
            finish(&self, ending);
        });
        if taken.is_none() {
            finish(&self, Ending::JobExited);
        }

        while channel.request.released.load(SeqCst) != self.number && !self.is_agent_gone() {
            clock::nap(POLL);
        }
        let words = (&raw const channel.ring.words).cast_mut().cast();
        // SAFETY: these are whole pages of atomics, which then read as zeros.
        unsafe { libc::madvise(words, size_of_val(&channel.ring.words), libc::MADV_REMOVE) };
        self.set_phase(Phase::Idle);
    }

    fn attach_and_record(&mut self) -> Result<(), Ending> {
        let live @ Live { state, channel } = self.live;
        let outcome = &channel.outcome;
        // A job that was frozen may wake to a request whose agent is long gone.
        let first = self.heartbeat;
        self.wait_until(|burst| burst.heartbeat != first)?;

        let api = state.lifetime.between_forks(|| state.cupti.open(channel))?;
        self.wait_until(|_| state.attachment.reclaim())?;
        // CUPTI loads libraries of its own as it starts.
        state.lifetime.between_forks(|| state.attachment.hold(api, live))?;
        cupti!(api.register_callbacks(on_request, on_full), outcome)?;

        // The job's own profiler may come later, and expect the setting that it left.
        let mut thread_ids = 0;
        cupti!(api.thread_id_type(&mut thread_ids), outcome)?;
        cupti!(api.set_thread_id_type(ACTIVITY_THREAD_ID_TYPE_SYSTEM), outcome)?;
        let start = channel.request.start_nanos.load(Relaxed);
        let result =
            self.wait(start.saturating_sub(clock::unix_now())).and_then(|()| self.record(api));
        cupti!(api.set_thread_id_type(thread_ids));
        result
    }

    fn record(&mut self, api: &Api) -> Result<(), Ending> {
        let Live { state, channel } = self.live;
        let outcome = &channel.outcome;
        state.buffers.set_open(true);
        let enable = || KINDS.iter().try_for_each(|kind| cupti!(api.enable(*kind), outcome));
        let result = state.lifetime.between_forks(enable).and_then(|()| {
            read_clocks(api, &outcome.clocks[0]);
            self.set_phase(Phase::Recording);
            let result = self.keep_flushing(api);
            read_clocks(api, &outcome.clocks[1]);
            result
        });
        for kind in KINDS.iter().rev() {
            cupti!(api.disable(*kind));
        }
        if matches!(result, Ok(()) | Err(Ending::Stopped)) {
            clock::wait_until(GRACE, || state.lifetime.is_exiting());
        }
        cupti!(api.flush_all(ACTIVITY_FLAG_FLUSH_FORCED));
        count_dropped(api, null_mut(), 0, self.live);
        state.buffers.set_open(false);
        result
    }

    fn keep_flushing(&mut self, api: &Api) -> Result<(), Ending> {
        let duration = self.live.channel.request.duration_nanos.load(Relaxed);
        let end = clock::now() + duration.min(LONGEST_NANOS);
        loop {
            self.wait(end.saturating_sub(clock::now()).min(FLUSH_EVERY))?;
            if clock::now() >= end {
                return Ok(());
            }
            cupti!(api.flush_all(0));
        }
    }
}
