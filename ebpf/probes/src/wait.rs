//! Times the waits of Python and CUDA threads, and lists those threads for the agent.
//!
//! A stack is taken when a wait ends, because only then is its length known, and the thread has not
//! moved since it blocked. Waits that have not ended are found through [`list_threads`].
//!
//! On a node that switches too often for the budget, the agent attaches these probes only in windows.

use aya_ebpf::bindings::{BPF_NOEXIST, seq_file, task_struct};
use aya_ebpf::helpers::generated::bpf_seq_write;
use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use bytemuck::Zeroable;
use warpwatch_ebpf::record::{Sample, ThreadStatus, kind};
use warpwatch_ebpf::sampling::{WaitSampler, WaitWindow};
use warpwatch_ebpf::state::{Loss, Process, Settings, Thread};

use crate::capture::capture;
use crate::lifecycle::address_space;
use crate::maps::{PROCESSES, SETTINGS, THREADS, WAIT_WINDOW, config, lose, ring_below, value};
use crate::spent;
use crate::task::{self, Task, member};

#[inline(always)]
fn wait_settings(process: &Process) -> Option<&'static mut Settings> {
    value(SETTINGS.get_ptr_mut(process.image)).filter(|settings| settings.main_wait_nanos != 0)
}

#[inline(always)]
fn is_blocked(task: u64) -> bool {
    member::<u32>(task, config!(offsets.task_state)) != 0
}

#[inline(always)]
fn start_timing(task: u64, now: u64) {
    let thread = Thread { blocked_since: now, waits: WaitSampler::new(task::random()) };
    if THREADS.insert(task, thread, BPF_NOEXIST.into()).is_err() {
        lose(Loss::Task);
    }
}

#[raw_tracepoint(tracepoint = "sched_switch")]
pub fn on_switch(context: RawTracePointContext) -> u32 {
    spent::on_switch(|| leaving(context.arg::<u64>(0) & 1 != 0));
    0
}

#[inline(always)]
fn leaving(preempted: bool) -> Option<()> {
    let (pid, process) = task::watched()?;
    // An exiting thread must not be added again after its entry was removed.
    (address_space(pid, process) != 0).then_some(())?;
    wait_settings(process)?;
    let task = task::current();
    let blocked_since = if !preempted && is_blocked(task) { task::now() } else { 0 };
    match value(THREADS.get_ptr_mut(task)) {
        Some(thread) => thread.blocked_since = blocked_since,
        None if blocked_since != 0 => start_timing(task, blocked_since),
        None => {}
    }
    Some(())
}

/// Linux 6.16 added this tracepoint, which runs in the thread that has just got a CPU.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
pub fn on_resume(context: RawTracePointContext) -> u32 {
    // It also runs where a thread kept its CPU, as one that spins on `sched_yield` does.
    let is_switch = context.arg::<u64>(0) & 1 != 0;
    if is_switch {
        spent::on_switch(resumed);
    }
    0
}

/// The same moment on older kernels: `finish_task_switch`.
#[kprobe]
pub fn on_resume_kprobe(_: ProbeContext) -> u32 {
    spent::on_switch(resumed);
    0
}

#[inline(always)]
fn resumed() -> Option<()> {
    let task = task::current();
    let thread = value(THREADS.get_ptr_mut(task)).filter(|thread| thread.blocked_since != 0)?;
    let since = core::mem::take(&mut thread.blocked_since);
    let (pid, process) = task::watched()?;
    let settings = wait_settings(process)?;
    let is_main = member::<u64>(task, config!(offsets.task_group_leader)) == task;
    let period = if is_main { settings.main_wait_nanos } else { settings.other_wait_nanos };
    let blocked_for = WAIT_WINDOW.get(0)?.weigh(since, task::now());
    let weight = thread.waits.wait(blocked_for, period)?;
    let fill = |sample: &mut Sample| (sample.weight, sample.blocked_since) = (weight, since);
    if !(ring_below(6) && spent::on_sample(|| capture(kind::WAIT, pid, process, fill))) {
        lose(Loss::Sample);
    }
    Some(())
}

/// The kernel's `bpf_iter__task`, whose `meta` begins with the file to write to.
#[repr(C)]
pub struct TaskIterator {
    meta: *const *mut seq_file,
    task: *mut task_struct,
}

/// Writes a [`ThreadStatus`] for each thread whose waits are timed.
///
/// # Safety
/// Only the kernel may call it.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
#[allow(clippy::cast_possible_truncation, reason = "the record is 240 bytes")]
pub unsafe extern "C" fn list_threads(context: *const TaskIterator) -> u32 {
    // SAFETY: the kernel passes a valid context.
    let (file, task) = unsafe { (*(*context).meta, (*context).task) };
    let mut status = ThreadStatus::zeroed();
    if !task.is_null() && describe(Task(task), &mut status).is_some() {
        // SAFETY: the length is that of the record.
        unsafe {
            bpf_seq_write(file, (&raw const status).cast(), size_of::<ThreadStatus>() as u32)
        };
    }
    0
}

#[inline(always)]
fn describe(thread: Task, status: &mut ThreadStatus) -> Option<()> {
    let task = thread.address();
    let process = value(PROCESSES.get_ptr_mut(Task::pid(task)))?;
    wait_settings(process)?;
    let mm = Some(member::<u64>(task, config!(offsets.task_mm))).filter(|mm| *mm != 0)?;
    status.image = process.image;
    status.tid = Task::tid(task);
    status.switches = member(task, config!(offsets.task_nvcsw));
    status.switches += member::<u64>(task, config!(offsets.task_nivcsw));
    if config!(offsets.task_run_delay) != 0 {
        status.run_delay_nanos = member(task, config!(offsets.task_run_delay));
    }
    thread.moment(mm, &mut status.moment);
    status.on_cpu = member::<u8>(task, config!(offsets.task_on_cpu)).into();

    if status.on_cpu == 0 && is_blocked(task) {
        status.blocked_since =
            value(THREADS.get_ptr_mut(task)).map_or(0, |thread| thread.blocked_since);
        if status.blocked_since == 0 {
            // It blocked before it was watched, so its wait is timed from now.
            status.blocked_since = status.moment.time;
            THREADS.remove(task).ok();
            start_timing(task, status.blocked_since);
        }
    } else if WAIT_WINDOW.get(0)?.start == WaitWindow::OPENING.start
        && let Some(thread) = value(THREADS.get_ptr_mut(task))
    {
        // A wait that was timed in the last window has ended unseen.
        thread.blocked_since = 0;
    }
    Some(())
}
