//! Reads the kernel's account of a thread, at the offsets that the agent found in its BTF.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::{
    bpf_get_current_pid_tgid, bpf_get_current_task_btf, bpf_ktime_get_ns, generated,
};
use bytemuck::Pod;
use warpwatch_ebpf::record::Moment;
use warpwatch_ebpf::state::Process;

use crate::maps::{PROCESSES, config, value};

/// The kernel's limit on nested PID namespaces is 32, but real machines stay far below this.
const MAX_PID_LEVELS: u32 = 8;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no arguments.
    unsafe { generated::bpf_get_prandom_u32() }
}

/// Overwrites `into` from kernel memory, or with zeros if that cannot be read.
#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "no struct here is 4 GiB")]
fn read_into<T: Pod>(into: *mut T, address: u64) {
    // SAFETY: the verifier checks the destination, and the helper the source.
    unsafe {
        generated::bpf_probe_read_kernel(into.cast(), size_of::<T>() as u32, address as *const _)
    };
}

/// A member of a kernel struct, or zero if it cannot be read.
#[inline(always)]
pub fn member<T: Pod>(base: u64, offset: u32) -> T {
    let mut read = MaybeUninit::uninit();
    read_into(read.as_mut_ptr(), base.wrapping_add(offset.into()));
    // SAFETY: it has just been overwritten, and any bytes are a valid `T`.
    unsafe { read.assume_init() }
}

/// A `task_struct`. The verifier wants to know it as one for [`Self::moment`] only.
#[derive(Clone, Copy)]
pub struct Task(pub *mut task_struct);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no arguments.
        Self(unsafe { bpf_get_current_task_btf() })
    }

    /// The address as a plain number, on which the verifier allows any arithmetic.
    #[inline(always)]
    pub fn address(self) -> u64 {
        let pointer = self.0;
        member((&raw const pointer) as u64, 0)
    }

    /// The process's id as the agent knows it, or 0 if the agent cannot see it.
    #[inline(always)]
    pub fn pid(address: u64) -> u32 {
        match config!(pid_namespace) {
            0 => member(address, config!(offsets.task_tgid)),
            _ => id_in_namespace(member(address, config!(offsets.task_group_leader))),
        }
    }

    /// The thread's id as the agent knows it.
    #[inline(always)]
    pub fn tid(address: u64) -> u32 {
        match config!(pid_namespace) {
            0 => member(address, config!(offsets.task_pid)),
            _ => id_in_namespace(address),
        }
    }

    /// Fills in where the thread is. `address_space` is 0 if it has no user space to read.
    #[inline(always)]
    pub fn moment(self, address_space: u64, moment: &mut Moment) {
        let task = self.address();
        moment.time = now();
        moment.cpu_nanos = member(task, config!(offsets.task_runtime));
        moment.thread_pointer = member(task, config!(offsets.task_thread_pointer));
        moment.first_stack = member(address_space, config!(offsets.mm_start_stack));
        // SAFETY: the verifier checks that this is a task.
        read_into(
            &raw mut moment.registers,
            unsafe { generated::bpf_task_pt_regs(self.0) }.cast_unsigned(),
        );
    }
}

/// The running thread's `task_struct`, as a plain number.
#[inline(always)]
pub fn current() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { generated::bpf_get_current_task() }
}

/// The running process and its pid, if it is watched.
#[inline(always)]
pub fn watched() -> Option<(u32, &'static mut Process)> {
    let pid = match config!(pid_namespace) {
        0 => (bpf_get_current_pid_tgid() >> 32) as u32,
        _ => Task::pid(current()),
    };
    Some((pid, value(PROCESSES.get_ptr_mut(pid))?))
}

/// Global, so that the verifier checks the loop once and not at each call.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn id_in_namespace(task: u64) -> u32 {
    let pid: u64 = member(task, config!(offsets.task_thread_pid));
    let level: u32 = member(pid, config!(offsets.pid_level));
    for at in 1..MAX_PID_LEVELS {
        // Hidden from the compiler, which would merge both bounds into one that Linux 6.1 cannot follow.
        if at > core::hint::black_box(level) {
            break;
        }
        // A `struct upid`: the number, then its namespace.
        let [number, namespace]: [u64; 2] = member(pid, config!(offsets.pid_numbers) + 16 * at);
        if member::<u32>(namespace, config!(offsets.namespace_inum)) == config!(pid_namespace) {
            return bytemuck::cast::<u64, [u32; 2]>(number)[0];
        }
    }
    0
}
