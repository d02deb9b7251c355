//! Stops one thread, and sends it through the stub if it is at a safe point.
//!
//! Until its registers are set, all that is written lies where the job never looks. After that the
//! thread needs nothing more from the agent. So the agent may die between any two steps.

use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};
use warpwatch_ebpf::Registers;

use super::calls::{Call, RESTART_UNLESS_HANDLED, RESUME_UNLESS_HANDLED, restart_flags};
use super::error::{Hazard, InjectError};
use super::glibc::Glibc;
use super::job::Job;
use super::safe_point;
use super::seccomp::{self, Verdict};
use super::stub::{Frame, Stub, Ticket};
use super::tracee::{State, Stop, Tracee};
use crate::process::AddressSpace;

/// For the frame alone, with a signal's frame below it.
const ROOM_TO_FINISH: u64 = 16 << 10;

pub enum Outcome {
    /// The thread is on its way to start the new one.
    Borrowed,
    Unsafe(Hazard),
    /// It is still traced, and will be until the calling thread ends.
    Stuck,
}

pub struct Borrower<'a> {
    pub job: &'a Job,
    pub space: &'a AddressSpace,
    pub glibc: &'a Glibc,
    pub stub: &'a Stub,
    pub ticket: Ticket,
}

impl Borrower<'_> {
    pub fn try_thread(&self, tid: u32) -> Result<Outcome, InjectError> {
        let is_alive = || self.job.status(tid).is_alive();
        let outcome = match Tracee::stop(tid, is_alive) {
            Ok(Some(tracee)) => self.use_stop(&tracee),
            Ok(None) => Ok(Outcome::Stuck),
            Err(error) => {
                self.job.status(tid).check()?;
                if is_alive() {
                    return Err(InjectError::during("trace a thread")(error));
                }
                Ok(Outcome::Unsafe(Hazard::Elusive))
            }
        };
        match outcome {
            // Only this thread is known to have been killed, perhaps by another's exec.
            Err(InjectError::Gone) => Ok(Outcome::Stuck),
            outcome => outcome,
        }
    }

    fn use_stop(&self, tracee: &Tracee) -> Result<Outcome, InjectError> {
        if tracee.stop == Stop::Group {
            return Err(InjectError::Stopped);
        }
        let failed = InjectError::during("change a stopped thread");
        let mut state = tracee.state().map_err(&failed)?;
        let call = Call::of(&state.registers);
        if call.is_some_and(|call| call.was_ended_by_stop(state.registers.ax)) {
            state.registers.ax = RESTART_UNLESS_HANDLED;
            tracee.set_state(&state).map_err(&failed)?;
        }

        // While the thread is stopped its id is not used again, and it cannot exec.
        let status = self.job.status(tracee.tid);
        self.job.check_alive()?;
        if !status.is_alive() {
            return Err(InjectError::Gone);
        }
        // `syscall` leaves its return address in `cx`. A call that the kernel has already wound back
        // to restart has its own number in `ax`, which is no count of bytes.
        let returning = call.filter(|_| state.registers.cx == state.registers.ip);
        if returning.and_then(|call| call.short_write(state.registers.ax)).is_some_and(|file| {
            self.blocks(tracee.tid, file)
                && safe_point::own_stack(self.job, &state, ROOM_TO_FINISH).is_some()
        }) {
            self.finish_write(tracee, &state).map_err(&failed)?;
            return Ok(Outcome::Unsafe(Hazard::Undisturbable));
        }
        if status.number("Seccomp") != 0 {
            check_filters(tracee, &state)?;
        }
        if tracee.stop != Stop::Asked {
            return Ok(Outcome::Unsafe(Hazard::SignalHandler));
        }

        let rseq = tracee.rseq_area().map_err(&failed)?;
        let safety = safe_point::check_rseq(self.job, rseq, state.registers.ip)
            .and_then(|()| safe_point::check(self.job, self.space, self.glibc, &state));
        if let Err(hazard) = safety {
            return Ok(Outcome::Unsafe(hazard));
        }
        let mut frame = Frame::of(&state.registers);
        (frame.ticket, frame.restart_flags) = (self.ticket, restart_flags(state.registers.ax));
        let registers = Registers { ip: self.stub.borrow(), ..state.registers };
        self.commit(tracee, &state, &frame, registers).map_err(&failed)?;
        Ok(Outcome::Borrowed)
    }

    /// Whether a write to a file waits until all is written, unless a signal or a stop ends it.
    fn blocks(&self, tid: u32, file: i32) -> bool {
        let details = self.job.text(tid, &format!("fdinfo/{file}"));
        let flags = details.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = flags.and_then(|flags| i32::from_str_radix(flags.trim(), 8).ok());
        let path = format!("/proc/{tid}/fd/{file}");
        let kind = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
            .map(|file| FileType::from_raw_mode(file.stx_mode.into()));
        flags.is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
            && matches!(kind, Ok(FileType::Fifo | FileType::Socket))
    }

    /// A thread that seemed to be running was in a write, which the stop has cut short.
    fn finish_write(&self, tracee: &Tracee, state: &State) -> io::Result<()> {
        let Registers { ax: written, si: data, dx: length, .. } = state.registers;
        let rest = Registers {
            ip: self.stub.finish_write(),
            ax: RESTART_UNLESS_HANDLED,
            si: data.wrapping_add(written),
            dx: length - written,
            ..state.registers
        };
        self.commit(tracee, state, &Frame::of(&state.registers), rest)
    }

    fn commit(
        &self,
        tracee: &Tracee,
        state: &State,
        frame: &Frame,
        registers: Registers,
    ) -> io::Result<()> {
        let mut present = vec![0; self.stub.code.len()];
        self.job.memory.read_exact_at(&mut present, self.stub.address)?;
        if present != self.stub.code {
            tracee.write(self.stub.address, &self.stub.code)?;
        }
        let sp = Frame::address(&state.registers);
        self.job.memory.write_all_at(bytemuck::bytes_of(frame), sp)?;
        let mut state = *state;
        state.registers = Registers { sp, ..registers };
        tracee.set_state(&state)
    }
}

/// Filters belong to a thread, and the new thread inherits this one's.
fn check_filters(tracee: &Tracee, state: &State) -> Result<(), InjectError> {
    let filters = tracee.seccomp_filters().map_err(|_| InjectError::SeccompUnreadable)?;
    // The stop alone would have the thread call `restart_syscall`. Its own call is allowed.
    if Call::of(&state.registers).is_some()
        && state.registers.ax == RESUME_UNLESS_HANDLED
        && seccomp::verdict(&filters, libc::SYS_restart_syscall) != Verdict::MayAllow
    {
        let mut state = *state;
        state.registers.ax = RESTART_UNLESS_HANDLED;
        tracee.set_state(&state).map_err(InjectError::during("change a stopped thread"))?;
        return Err(InjectError::SeccompDenies("restart_syscall"));
    }
    seccomp::check(&filters)
}
