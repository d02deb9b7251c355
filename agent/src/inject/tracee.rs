//! One thread, stopped with `ptrace`.
//!
//! The stop is never waited for with `wait`, which would take from the kernel the signal that the
//! thread was about to get. So if the tracer dies, the thread goes on as if nothing had happened.

use std::ffi::{c_int, c_uint};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytemuck::{Pod, Zeroable};
use warpwatch_ebpf::Registers;

use super::seccomp::Instruction;

/// A thread that is in the kernel, or is waiting for a CPU, has this long to stop.
const PATIENCE: Duration = Duration::from_secs(3);
/// One that is asleep stops sooner than the tracer could sleep and wake.
const SPIN: Duration = Duration::from_micros(100);

const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
const PTRACE_GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
const MOST_FILTERS: u64 = 1024;

/// The kernel's `user_regs_struct`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    pub registers: Registers,
    pub thread_pointer: u64,
    segments: [u64; 5],
}

const _: () = assert!(size_of::<State>() == size_of::<libc::user_regs_struct>());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The one that was asked for.
    Asked,
    /// It is about to get this signal.
    Signal(c_int),
    /// Its whole process is being stopped.
    Group,
}

/// A stopped thread. Dropping it lets the thread go on.
pub struct Tracee {
    pub tid: u32,
    pub stop: Stop,
}

/// # Safety
/// Where the request takes `data` as a pointer, it must be to what the request reads or writes.
unsafe fn request(kind: c_uint, tid: u32, address: u64, data: u64) -> io::Result<usize> {
    // SAFETY: as the caller promises.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, u64::from(kind), u64::from(tid), address, data) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn pointer<T>(to: *const T) -> u64 {
    to.expose_provenance() as u64
}

impl Tracee {
    /// `None` if the thread did not stop. Then only the end of the calling thread releases it.
    pub fn stop(tid: u32, is_alive: impl Fn() -> bool) -> io::Result<Option<Self>> {
        // SAFETY: neither request takes a pointer.
        unsafe {
            request(libc::PTRACE_SEIZE, tid, 0, 0)?;
            if request(libc::PTRACE_INTERRUPT, tid, 0, 0).is_err() {
                return Ok(None);
            }
        }
        let asked = Instant::now();
        loop {
            // SAFETY: zeros are a valid `siginfo_t`.
            let mut cause: libc::siginfo_t = unsafe { std::mem::zeroed() };
            // SAFETY: the request fills a `siginfo_t`. It fails until the thread has stopped.
            if unsafe { request(libc::PTRACE_GETSIGINFO, tid, 0, pointer(&raw mut cause)) }.is_ok()
            {
                let stop = match (cause.si_code >> 8, cause.si_signo) {
                    (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Asked,
                    (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
                    (_, signal) => Stop::Signal(signal),
                };
                return Ok(Some(Self { tid, stop }));
            }
            match asked.elapsed() {
                waited if waited < SPIN => std::hint::spin_loop(),
                waited if waited < PATIENCE && is_alive() => {
                    thread::sleep(waited.min(SPIN * 10) / 4);
                }
                _ => return Ok(None),
            }
        }
    }

    pub fn state(&self) -> io::Result<State> {
        let mut state = State::zeroed();
        // SAFETY: `State` has the layout that the request fills.
        unsafe { request(libc::PTRACE_GETREGS, self.tid, 0, pointer(&raw mut state)) }?;
        Ok(state)
    }

    /// Sets every register in one step, which the tracer's death cannot split.
    pub fn set_state(&self, state: &State) -> io::Result<()> {
        // SAFETY: `State` has the layout that the request reads.
        unsafe { request(libc::PTRACE_SETREGS, self.tid, 0, pointer(state)) }.map(drop)
    }

    /// Writes whole words, to code too. Some kernels forbid that through `/proc/PID/mem`.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        for (word, at) in bytes.as_chunks().0.iter().zip((address..).step_by(8)) {
            // SAFETY: the request takes the word itself.
            unsafe { request(libc::PTRACE_POKEDATA, self.tid, at, u64::from_ne_bytes(*word)) }?;
        }
        Ok(())
    }

    /// The address of the thread's `struct rseq`, or 0.
    pub fn rseq_area(&self) -> io::Result<u64> {
        let mut address = 0_u64;
        // SAFETY: the request writes at most the 8 bytes that it is told of.
        match unsafe {
            request(PTRACE_GET_RSEQ_CONFIGURATION, self.tid, 8, pointer(&raw mut address))
        } {
            // The kernel was built without restartable sequences.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(0),
            result => result.map(|_| address),
        }
    }

    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<Instruction>>> {
        let mut filters = Vec::new();
        for index in 0..MOST_FILTERS {
            let mut filter = vec![Instruction::zeroed(); libc::BPF_MAXINSNS as usize];
            let into = pointer(filter.as_mut_ptr());
            // SAFETY: the buffer holds the longest filter that the kernel accepts.
            match unsafe { request(PTRACE_SECCOMP_GET_FILTER, self.tid, index, into) } {
                Ok(length) => filters.push(filter[..length].to_vec()),
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(filters),
                Err(error) => return Err(error),
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let signal = if let Stop::Signal(signal) = self.stop { signal.unsigned_abs() } else { 0 };
        // SAFETY: the request takes no pointer. It fails only if the thread has been killed.
        let _ = unsafe { request(libc::PTRACE_DETACH, self.tid, 0, signal.into()) };
    }
}
