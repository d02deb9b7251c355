//! Decides whether a stopped thread can call `pthread_create` where it is.
//!
//! That takes the locks of the allocator, of glibc's cache of stacks and of the loader's
//! thread-local storage. A thread holds one only while inside the code that owns it, so its whole
//! stack is unwound, with no guessing, and every frame is looked at.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use warpwatch_ebpf::{PAGE_BYTES, Registers};

use super::calls::Call;
use super::error::Hazard;
use super::glibc::{Glibc, LOADER};
use super::job::Job;
use super::stub::{IMAGE_NAME, RED_ZONE};
use super::tracee::State;
use crate::native::{Module, Place, StackCopy, unwind_exactly};
use crate::process::AddressSpace;

/// For the stub, `pthread_create`, any allocator, lazy binding and a signal's frame.
const ROOM: u64 = 48 << 10;
const DEEPEST_STACK: u64 = 4 << 20;
/// `clone` and `start_thread`, or `__libc_start_main` and its helper.
const ROOT_FRAMES: usize = 2;
/// The words of glibc's `struct pthread` among which its stack is recorded.
const DESCRIPTOR_WORDS: usize = 256;
const USER_64_BIT_CODE: u64 = 0x33;

/// The part of a thread's own stack that it may use, if it is on that stack with `room` to spare.
pub fn own_stack(job: &Job, state: &State, room: u64) -> Option<Range<u64>> {
    let top = state.thread_pointer;
    // glibc puts a thread's descriptor at the top of its stack. The offset of the stack's start,
    // size and guard size in it differs between versions, but they always follow one another.
    let words = job.words::<DESCRIPTOR_WORDS>(top).unwrap_or([0; _]);
    let allocated = words.array_windows().find_map(|&[start, size, guard]| {
        let above = start.checked_add(size)?.checked_sub(top)?;
        let is_stack = (DESCRIPTOR_WORDS as u64 * 8..4 * PAGE_BYTES as u64).contains(&above)
            && (1..top).contains(&start)
            && size < start
            && guard < size;
        is_stack.then(|| start + guard..top)
    });
    let sp = state.registers.sp;
    let mut stacks = allocated.into_iter().chain([job.first_stack.clone()]);
    stacks.find(|stack| stack.contains(&sp) && sp - stack.start >= room)
}

pub fn check(job: &Job, space: &AddressSpace, glibc: &Glibc, state: &State) -> Result<(), Hazard> {
    let registers = &state.registers;
    let stack = own_stack(job, state, ROOM).ok_or(Hazard::NoStackRoom)?;
    let start = registers.sp - RED_ZONE;
    let length = usize::try_from((stack.end - start).min(DEEPEST_STACK)).unwrap_or(0);
    let mut bytes = vec![0; length];
    if registers.cs != USER_64_BIT_CODE || job.memory.read_exact_at(&mut bytes, start).is_err() {
        return Err(Hazard::UnknownStack);
    }
    let copy = StackCopy { start, bytes: &bytes, end: stack.end, is_cut: false };
    let frames = unwind_exactly(registers, &copy, |address| space.locate(address));

    // Leaf first, each with its file if that is glibc's.
    let mut owners = Vec::new();
    for frame in frames.ok_or(Hazard::UnknownStack)? {
        let Place::File(module, in_file) = space.locate(frame.address) else {
            return Err(Hazard::UnknownStack);
        };
        if module.is_signal_return(in_file) {
            return Err(Hazard::SignalHandler);
        }
        let is_glibc = glibc.owns(module);
        if !is_glibc && has_locks(module) {
            return Err(Hazard::Inside(module.name.clone()));
        }
        owners.push((frame.address, is_glibc.then_some(module)));
    }
    check_glibc_frames(&owners, glibc, registers)
}

/// Whether a file is the loader, an allocator that stands in for glibc's, or the burst library.
fn has_locks(module: &Module) -> bool {
    module.name == IMAGE_NAME
        || module.elf.soname() == Some(LOADER)
        || ["malloc", "calloc"].iter().any(|name| module.elf.exported(name).is_some())
}

/// glibc may have frames at the root, and at the leaf if the job called it only to wait.
fn check_glibc_frames(
    mut frames: &[(u64, Option<&Module>)],
    glibc: &Glibc,
    registers: &Registers,
) -> Result<(), Hazard> {
    // The first thread's root is the program's `_start`.
    if let [callees @ .., (_, None)] = frames {
        frames = callees;
    }
    // The leaf is never one of the root's frames: there a thread is being set up or torn down.
    let root = frames.iter().skip(1).rev().take(ROOT_FRAMES);
    frames = &frames[..frames.len() - root.take_while(|(_, owner)| owner.is_some()).count()];

    let leaf = frames.iter().take_while(|(_, owner)| owner.is_some()).count();
    let is_waiting = Call::of(registers).is_some_and(|call| call.wait().is_some())
        && frames[..leaf].last().is_some_and(|(called, _)| glibc.is_wait(*called));
    let rest = if is_waiting { &frames[leaf..] } else { frames };
    match rest.iter().find_map(|(_, owner)| *owner) {
        Some(module) => Err(Hazard::Inside(module.name.clone())),
        None => Ok(()),
    }
}

/// The kernel aborts a restartable sequence that was interrupted, but would not see this one.
pub fn check_rseq(job: &Job, area: u64, ip: u64) -> Result<(), Hazard> {
    let is_inside = || {
        let [_, section] = job.words(area).filter(|_| area != 0)?;
        let [_, start, length] = job.words(section).filter(|_| section != 0)?;
        Some(ip.wrapping_sub(start) < length)
    };
    if is_inside() == Some(true) { Err(Hazard::RestartableSequence) } else { Ok(()) }
}
