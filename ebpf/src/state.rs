//! The keys and values of the probes' maps.

use bytemuck::{Pod, Zeroable};

use crate::call::class;
use crate::python::Layout;
use crate::sampling::{CallSampler, WaitSampler};

/// One program in one process: a fork or an exec makes a new image, and none is ever reused.
///
/// Everything that the agent knows is filed under an image and not a pid, so a reused pid or an
/// exec cannot pick up another program's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Image(pub u64);

impl Image {
    /// Images below this are numbered by the probes, and the rest by the agent.
    pub const FIRST_OF_AGENT: u64 = 1 << 62;
}

/// Fixed when the probes are loaded.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// See [`CallSampler`].
    pub launch_resolution: u64,
    /// Whether the timer takes stacks.
    pub sample_cpu: u64,
    /// The inode of the agent's PID namespace, or 0 for the host's. All ids are in this namespace.
    pub pid_namespace: u32,
    /// Whether to watch every new process, and not only the children of watched ones.
    pub watch_all: u32,
    /// The size of the ring buffer.
    pub ring_bytes: u32,
    /// Where this kernel keeps things.
    pub offsets: Offsets,
}

/// Byte offsets in the running kernel's structs, from its BTF. Each is named `struct_member`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "these are the kernel's names")]
pub struct Offsets {
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_mm: u32,
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_signal: u32,
    pub task_thread_pointer: u32,
    pub task_runtime: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    /// 0 where the kernel was built without scheduler statistics.
    pub task_run_delay: u32,
    pub signal_live: u32,
    pub mm_exec_vm: u32,
    pub mm_start_stack: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inum: u32,
}

/// A watched process, by pid. The probes ignore every other.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Process {
    /// What it is running now.
    pub image: Image,
    /// Its `mm_struct`, or 0 until first seen. Another one means that an exec is under way.
    pub address_space: u64,
    /// Its executable pages when last seen. A change means that code was loaded or unloaded.
    pub code_pages: u64,
    /// CPU samples that could not be sent, for which the next one will stand.
    pub lost_samples: u64,
    /// Decide which of its calls of each class carry a stack.
    pub samplers: [CallSampler; class::COUNT],
}

/// What the agent has found out about an image. A forked child starts with a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// The address of `_PyRuntime`, or 0 where there is no Python to walk.
    pub python_runtime: u64,
    /// Blocked time for each stack of the first thread; 0 leaves the process's waits alone.
    pub main_wait_nanos: u64,
    /// The same for its other threads, of which there can be hundreds.
    pub other_wait_nanos: u64,
    /// Whether a selector has left it out, so that nothing of it is to be recorded.
    pub is_excluded: u64,
    /// How to walk the interpreter.
    pub python: Layout,
}

/// A thread whose waits are timed, by the address of its `task_struct`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// When it blocked, or 0 while it can run.
    pub blocked_since: u64,
    /// Decides which of its waits carry a stack.
    pub waits: WaitSampler,
}

/// What the probes that every process pays for have taken from one CPU.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Spent {
    /// Runs of the two probes on context switches.
    pub switch_hits: u64,
    /// Time inside them, scaled up from a sample of their runs.
    pub switch_nanos: u64,
    /// CPU and wait samples.
    pub samples: u64,
    /// Time spent taking those.
    pub sample_nanos: u64,
}

/// What the probes can lose. Each is an index into the `LOSSES` map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Loss {
    /// A CPU or wait sample, because the agent had fallen behind.
    Sample,
    /// Word of a process starting, changing or ending, for the same reason.
    Notice,
    /// A kernel's name, for the same reason or because it could not be read.
    KernelName,
    /// A call during a graph capture, because the agent had fallen behind.
    CapturedCall,
    /// A new process or thread, because its map was full.
    Task,
}

impl Loss {
    /// Every loss, in the order of their indexes.
    pub const ALL: [Self; 5] =
        [Self::Sample, Self::Notice, Self::KernelName, Self::CapturedCall, Self::Task];
}

const _: () = assert!(size_of::<Config>() == 104);
const _: () = assert!(size_of::<Process>() == 288);
const _: () = assert!(size_of::<Settings>() == 80);
const _: () = assert!(size_of::<Thread>() == 16);
const _: () = assert!(size_of::<Spent>() == 32);
