//! What the probes send to the agent.
//!
//! One ring buffer carries all of it, so the agent sees things in the order in which they
//! happened. A stack arrives as its [`StackPage`]s and the [`Code`] that is new, then its [`Sample`].

use bytemuck::{Pod, Zeroable};

use crate::call::Call;
use crate::python::{self, CodeHead};
use crate::state::Image;
use crate::{PAGE_BYTES, Registers};

/// The most pages of a native stack that are copied: 64 KiB, and one more for the part of the
/// first page that is below the stack pointer.
pub const MAX_STACK_PAGES: usize = 17;
/// The most Linux frames in a sample.
pub const MAX_LINUX_FRAMES: usize = 64;
/// The most Python frames in a sample.
pub const MAX_PYTHON_FRAMES: usize = 1024;

/// The values of [`Header::kind`].
pub mod kind {
    /// A [`Notice`](super::Notice) of a new process.
    pub const FORKED: u32 = 1;
    /// A [`Notice`](super::Notice) of a new program in a process.
    pub const EXECUTED: u32 = 2;
    /// A [`Notice`](super::Notice) that code was mapped or unmapped.
    pub const CODE_CHANGED: u32 = 3;
    /// A [`Notice`](super::Notice) that a process's last thread has ended.
    pub const EXITED: u32 = 4;
    /// A [`StackPage`](super::StackPage).
    pub const STACK_PAGE: u32 = 5;
    /// A [`Code`](super::Code).
    pub const CODE: u32 = 6;
    /// A [`Report`](super::Report), then the name that was asked for, if any, ending in a NUL.
    pub const REPORT: u32 = 7;
    /// A [`Sample`](super::Sample) of a running thread, then its Python frames.
    pub const CPU: u32 = 8;
    /// A [`Sample`](super::Sample) of a thread that has just woken, then its Python frames.
    pub const WAIT: u32 = 9;
    /// A [`Sample`](super::Sample) of a counted call, then its Python frames.
    pub const CALL: u32 = 10;
    /// An [`Enqueued`](super::Enqueued).
    pub const ENQUEUED: u32 = 11;
    /// A [`Notice`](super::Notice) that a process's probes are being hit.
    pub const BUSY: u32 = 12;
}

/// The start of every record.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// One of [`kind`].
    pub kind: u32,
    /// The process.
    pub pid: u32,
    /// What it was running.
    pub image: Image,
}

/// A step in a process's life.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    /// What happened, and to whom.
    pub header: Header,
    /// The parent's image after a fork, the replaced image after an exec, and otherwise 0.
    pub origin: Image,
    /// When, on the monotonic clock.
    pub time: u64,
}

/// One page of a native stack. Pages come in order of address, with none left out.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StackPage {
    /// Whose stack.
    pub header: Header,
    /// The same as the sample's [`Sample::slot`].
    pub slot: u32,
    /// 0 for a stack's first page.
    pub index: u32,
    /// The memory.
    pub bytes: [u8; PAGE_BYTES],
}

/// The first bytes of a Python object.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Excerpt<const WORDS: usize> {
    /// How many bytes could be read.
    pub length: u64,
    /// The memory.
    pub words: [u64; WORDS],
}

// SAFETY: it is all `u64`s, so it has no padding and any bytes are valid.
unsafe impl<const WORDS: usize> Pod for Excerpt<WORDS> {}

impl<const WORDS: usize> Excerpt<WORDS> {
    /// The bytes that could be read.
    pub fn bytes(&self) -> &[u8] {
        let length = usize::try_from(self.length).unwrap_or(0);
        bytemuck::bytes_of(&self.words).get(..length).unwrap_or_default()
    }
}

/// A Python code object, sent when it is first met: it may be freed before the agent can look.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Code {
    /// Whose code.
    pub header: Header,
    /// What the code object holds.
    pub head: CodeHead,
    /// The function's name.
    pub name: Excerpt<64>,
    /// Its file's name.
    pub file: Excerpt<128>,
    /// Its line table.
    pub lines: Excerpt<256>,
}

/// A rare call that has returned: it gave out a handle, or began or ended a capture.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    /// Whose call.
    pub header: Header,
    /// Which function.
    pub call: Call,
    /// A number that no other live thread has.
    pub thread: u64,
    /// When, on the monotonic clock.
    pub time: u64,
    /// Its first arguments.
    pub arguments: [u64; 2],
    /// The handle that it gave out, or 0 if it failed to; for other calls, the first argument.
    pub handle: u64,
    /// What has been counted for this handle so far. If it is being reused, that was another's.
    pub amounts: [u64; 2],
}

/// One call that puts work on a stream.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Operation {
    /// Which function.
    pub call: Call,
    /// A number that no other live thread has.
    pub thread: u64,
    /// As in [`CountKey`](crate::call::CountKey), or an event.
    pub subject: u64,
    /// 1, or its bytes.
    pub amount: u64,
    /// Read only while a graph is being captured.
    pub stream: u64,
}

/// An operation during a graph capture. It has been counted, though it may not have run.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Enqueued {
    /// Whose call.
    pub header: Header,
    /// What it was.
    pub operation: Operation,
}

/// A thread at one moment.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Moment {
    /// When, on the monotonic clock.
    pub time: u64,
    /// The thread's CPU time so far.
    pub cpu_nanos: u64,
    /// What CPython knows the thread by.
    pub thread_pointer: u64,
    /// Where the process's first stack began, or 0 if the thread has no user space to read.
    pub first_stack: u64,
    /// Where it was in user space.
    pub registers: Registers,
}

/// A stack, less the parts that are sent before and after it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    /// Why it was taken, and of whom.
    pub header: Header,
    /// The thread.
    pub tid: u32,
    /// Tells this sample's pages from those that other CPUs are sending.
    pub slot: u32,
    /// The timer ticks, the calls or the blocked time that it stands for.
    pub weight: u64,
    /// When the wait began, if it is of one.
    pub blocked_since: u64,
    /// The call, if it is of one.
    pub operation: Operation,
    /// Where the thread was.
    pub moment: Moment,
    /// How the walk of its Python frames went.
    pub python: python::Outcome,
    /// How many pages were sent.
    pub pages: u32,
    /// How many of `linux` are in use.
    pub linux_frames: u32,
    /// Addresses in the kernel, leaf first.
    pub linux: [u64; MAX_LINUX_FRAMES],
}

/// One thread, as the task iterator lists it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadStatus {
    /// Its process's image.
    pub image: Image,
    /// The thread.
    pub tid: u32,
    /// Whether it is on a CPU, in which case its registers are out of date.
    pub on_cpu: u32,
    /// When it blocked, or 0 if it can run.
    pub blocked_since: u64,
    /// How often it has left a CPU. While this stays the same, so does its stack.
    pub switches: u64,
    /// Its time so far spent ready to run but waiting for a CPU.
    pub run_delay_nanos: u64,
    /// Where it is.
    pub moment: Moment,
}

const _: () = assert!(size_of::<Notice>() == 32);
const _: () = assert!(size_of::<StackPage>() == 4120);
const _: () = assert!(size_of::<Code>() == 3672);
const _: () = assert!(size_of::<Report>() == 80);
const _: () = assert!(size_of::<Enqueued>() == 56);
const _: () = assert!(size_of::<Sample>() == 816);
const _: () = assert!(size_of::<ThreadStatus>() == 240);
