//! Keeps the set of watched processes in step with fork, exec and exit.
//!
//! A child is watched from before its first instruction, and starts with its parent's settings, so
//! a forked data loader has Python frames in its first sample.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use warpwatch_ebpf::record::{Header, Notice, kind};
use warpwatch_ebpf::state::{Image, Loss, Process};

use crate::maps::{
    PROCESSES, RECORDS, SETTINGS, THREADS, URGENTLY, config, lose, new_image, value,
};
use crate::task::{self, Task, member};

#[inline(always)]
pub fn notify(kind: u32, pid: u32, image: Image, origin: Image) -> bool {
    let notice = Notice { header: Header { kind, pid, image }, origin, time: task::now() };
    let sent = RECORDS.output::<Notice>(&notice, URGENTLY).is_ok();
    if !sent {
        lose(Loss::Notice);
    }
    sent
}

/// The running thread's `mm_struct`, or 0 while it is exiting or part-way through an exec.
///
/// This is also where the agent hears that code was loaded: comparing one counter on each sample
/// and context switch needs no probe on `mmap`, and no polling.
#[inline(always)]
pub fn address_space(pid: u32, process: &mut Process) -> u64 {
    let mm: u64 = member(task::current(), config!(offsets.task_mm));
    if process.address_space == 0 {
        process.address_space = mm;
    }
    if mm == 0 || mm != process.address_space {
        return 0;
    }
    let code_pages = member(mm, config!(offsets.mm_exec_vm));
    if code_pages != process.code_pages && notify(kind::CODE_CHANGED, pid, process.image, Image(0))
    {
        process.code_pages = code_pages;
    }
    mm
}

#[inline(always)]
fn watch(pid: u32, address_space: u64, code_pages: u64) -> Option<Image> {
    let process = Process { image: new_image()?, address_space, code_pages, ..Process::zeroed() };
    PROCESSES.insert(pid, &process, 0).inspect_err(|_| lose(Loss::Task)).ok()?;
    Some(process.image)
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn on_fork(context: RawTracePointContext) -> u32 {
    forked(context.arg(1));
    0
}

#[inline(always)]
fn forked(child: u64) -> Option<()> {
    let is_thread = member::<u64>(child, config!(offsets.task_group_leader)) != child;
    let mm: u64 = member(child, config!(offsets.task_mm));
    let pid = Task::pid(child);
    if is_thread || mm == 0 || pid == 0 {
        return None;
    }
    let (origin, code_pages) = match task::watched() {
        Some((parent_pid, parent)) => {
            address_space(parent_pid, parent);
            (parent.image, parent.code_pages)
        }
        None if config!(watch_all) != 0 => (Image(0), 0),
        // The agent may have added this pid just after its last owner ended.
        None => return PROCESSES.remove(pid).ok(),
    };
    let image = watch(pid, mm, code_pages)?;
    if let Some(settings) = value(SETTINGS.get_ptr_mut(origin)) {
        SETTINGS.insert(image, &*settings, 0).inspect_err(|_| lose(Loss::Task)).ok();
    }
    notify(kind::FORKED, pid, image, origin).then_some(())
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn on_exec(_: RawTracePointContext) -> u32 {
    executed();
    0
}

#[inline(always)]
fn executed() -> Option<()> {
    let pid = Task::pid(task::current());
    let origin = match value(PROCESSES.get_ptr_mut(pid)) {
        Some(process) => process.image,
        None if config!(watch_all) != 0 && pid != 0 => Image(0),
        None => return None,
    };
    SETTINGS.remove(origin).ok();
    let image = watch(pid, member(task::current(), config!(offsets.task_mm)), 0)?;
    notify(kind::EXECUTED, pid, image, origin).then_some(())
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_exit(_: RawTracePointContext) -> u32 {
    exited();
    0
}

#[inline(always)]
fn exited() -> Option<()> {
    THREADS.remove(task::current()).ok();
    let (pid, &mut Process { image, .. }) = task::watched()?;
    let signal = member(task::current(), config!(offsets.task_signal));
    if member::<u32>(signal, config!(offsets.signal_live)) != 0 {
        return None;
    }
    // Two threads can both find that none is left. Only one removes the entry.
    PROCESSES.remove(pid).ok()?;
    SETTINGS.remove(image).ok();
    notify(kind::EXITED, pid, image, Image(0)).then_some(())
}
