//! Takes the running thread's stack: its registers, a copy of its native stack, and its Python frames.
//!
//! Loops call global functions, which the verifier checks once each. That allows a thousand frames
//! on kernels that have no `bpf_loop`.

use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_probe_read_user, bpf_probe_read_user_buf};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use warpwatch_ebpf::PAGE_BYTES;
use warpwatch_ebpf::python::{self, MAX_FRAME_STEPS, MAX_THREAD_STEPS, Memory, Step, Walk, mix};
use warpwatch_ebpf::record::{
    Code, Excerpt, Header, MAX_PYTHON_FRAMES, MAX_STACK_PAGES, Sample, StackPage, kind,
};
use warpwatch_ebpf::sampling::EVERY_CALL;
use warpwatch_ebpf::state::Process;

use crate::lifecycle::address_space;
use crate::maps::{QUIETLY, RECORDS, SETTINGS, add, config, ring_below, value, when_needed};
use crate::task::{self, Task};

/// A sample and its frames lie next to each other, as they are sent.
#[repr(C)]
struct Scratch {
    users: u64,
    walk: Walk,
    sample: Sample,
    frames: [python::Frame; MAX_PYTHON_FRAMES],
}

/// One for each kind of sample, since a timer can interrupt the others.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(KINDS, 0);
const KINDS: u32 = kind::CALL - kind::CPU + 1;

/// The hashes of the code objects that were sent. A collision only sends one again.
#[map]
static SENT_CODE: Array<u64> = Array::with_max_entries(1 << SENT_CODE_BITS, 0);
const SENT_CODE_BITS: u32 = 18;

pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        // SAFETY: the helper checks the source.
        unsafe { bpf_probe_read_user_buf(address as *const u8, into) }.is_ok()
    }
}

/// A word of the running process's memory, or 0 if it cannot be read.
#[inline(always)]
pub fn user_word(address: u64) -> u64 {
    // SAFETY: the helper checks the source.
    unsafe { bpf_probe_read_user(address as *const u64) }.unwrap_or(0)
}

#[inline(always)]
fn scratch(which: u32) -> Option<&'static mut Scratch> {
    value(SCRATCH.get_ptr_mut(which))
}

/// Sends a sample of the running thread, and says whether it went. `fill` adds what is particular
/// to this kind.
#[inline(always)]
pub fn capture(kind: u32, pid: u32, process: &mut Process, fill: impl FnOnce(&mut Sample)) -> bool {
    let which = kind - kind::CPU;
    let Some(scratch) = scratch(which) else { return false };
    // A uprobe can be preempted by a thread that then hits one too.
    let alone = add(&mut scratch.users, 1) == 1;
    let sent = alone && {
        let sample = &mut scratch.sample;
        sample.header = Header { kind, pid, image: process.image };
        sample.linux_frames = 0;
        fill(sample);
        Task::current().moment(address_space(pid, process), &mut sample.moment);
        send_sample(which) != 0
    };
    add(&mut scratch.users, u64::MAX);
    sent
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_sample(which: u32) -> u32 {
    let Some(Scratch { walk, sample, .. }) = scratch(which) else { return 0 };
    sample.tid = Task::tid(task::current());
    // SAFETY: the helper has no arguments.
    sample.slot = unsafe { bpf_get_smp_processor_id() } * KINDS + which;
    sample.pages = 0;
    walk.outcome = python::Outcome { gil: 0, frames: 0, flags: 0 };

    if sample.moment.first_stack != 0 {
        if config!(launch_resolution) != EVERY_CALL || ring_below(2) {
            repeat(MAX_STACK_PAGES, || send_stack_page(which));
        }
        let settings = value(SETTINGS.get_ptr_mut(sample.header.image));
        if let Some(settings) = settings.filter(|settings| settings.python_runtime != 0) {
            walk.start(&settings.python, settings.python_runtime, sample.moment.thread_pointer);
            seek_python_thread(which);
            repeat(MAX_FRAME_STEPS, || next_python_frame(which));
        }
    }
    sample.python = walk.outcome;
    let frames = (walk.outcome.frames as usize).min(MAX_PYTHON_FRAMES);
    let bytes = size_of::<Sample>() + frames * size_of::<python::Frame>();
    // SAFETY: the frames follow the sample in `Scratch`, and the verifier checks the length.
    let record = unsafe { core::slice::from_raw_parts((&raw const *sample).cast::<u8>(), bytes) };
    RECORDS.output::<[u8]>(record, when_needed()).is_ok().into()
}

#[inline(always)]
fn repeat(most: usize, mut step: impl FnMut() -> u32) {
    for _ in 0..most {
        if step() == 0 {
            break;
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_stack_page(which: u32) -> u32 {
    let Some(Scratch { sample, .. }) = scratch(which) else { return 0 };
    let moment = &sample.moment;
    let address =
        moment.registers.stack_start().wrapping_add(u64::from(sample.pages) * PAGE_BYTES as u64);
    let end = moment.registers.stack_end(moment.thread_pointer, moment.first_stack);
    if end != 0 && address >= end {
        return 0;
    }
    let Some(mut entry) = RECORDS.reserve::<StackPage>(0) else { return 0 };
    // SAFETY: any bytes are a valid `StackPage`, and all are written before it is sent.
    let page = unsafe { entry.assume_init_mut() };
    page.header = Header { kind: kind::STACK_PAGE, ..sample.header };
    (page.slot, page.index) = (sample.slot, sample.pages);
    // The red zone may reach into a page that has never been touched; it is then sent as zeros.
    let below_stack = address.wrapping_add(PAGE_BYTES as u64) <= moment.registers.sp;
    if !UserMemory.read(address, &mut page.bytes) && !below_stack {
        entry.discard(QUIETLY);
        return 0;
    }
    entry.submit(QUIETLY);
    sample.pages += 1;
    1
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn seek_python_thread(which: u32) -> u32 {
    repeat(MAX_THREAD_STEPS, || next_python_thread(which));
    which
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn next_python_thread(which: u32) -> u32 {
    scratch(which).is_some_and(|scratch| scratch.walk.seek_thread(&UserMemory)).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn next_python_frame(which: u32) -> u32 {
    let Some(Scratch { walk, frames, .. }) = scratch(which) else { return 0 };
    match walk.next_frame(&UserMemory, frames) {
        Step::Frame => send_code_once(which) | 1,
        Step::Skipped => 1,
        Step::Done => 0,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_code_once(which: u32) -> u32 {
    let Some(Scratch { walk: Walk { code: head, .. }, sample, .. }) = scratch(which) else {
        return 0;
    };
    let hash = mix(mix(mix(sample.header.image.0, 0), head.address), head.fingerprint.into());
    let Some(sent) = value(SENT_CODE.get_ptr_mut((mix(hash, 0) % (1 << SENT_CODE_BITS)) as u32))
    else {
        return 0;
    };
    if *sent == hash || head.fingerprint == 0 {
        return 0;
    }
    let Some(mut entry) = RECORDS.reserve::<Code>(0) else { return 0 };
    // SAFETY: any bytes are a valid `Code`, and each excerpt says how many of its own were written.
    let code = unsafe { entry.assume_init_mut() };
    (code.header, code.head) = (Header { kind: kind::CODE, ..sample.header }, *head);
    excerpt(&mut code.name, head.name);
    excerpt(&mut code.file, head.file);
    excerpt(&mut code.lines, head.lines);
    entry.submit(QUIETLY);
    *sent = hash;
    1
}

/// Copies the start of an object: as much as fits, or else up to the end of its page.
#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "lengths are below a page")]
fn excerpt<const WORDS: usize>(into: &mut Excerpt<WORDS>, address: u64) {
    let bytes = bytemuck::bytes_of_mut(&mut into.words);
    let mut length = bytes.len();
    if !UserMemory.read(address, bytes) {
        // The room is a power of two, and a mask is a bound that the verifier can follow.
        length = address.wrapping_neg() as usize & (length - 1);
        if !UserMemory.read(address, &mut bytes[..length]) {
            length = 0;
        }
    }
    into.length = length as u64;
}
