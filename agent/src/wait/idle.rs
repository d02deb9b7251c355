//! Tells a thread that is waiting for work from one whose work is waiting.
//!
//! A job has dozens of pool threads that are blocked all the time, and counting them would bury the
//! few waits that hold it up. A process's first thread is idle only in a pool's worker process.

use warpwatch_profile::{Frame, FrameKind};

use super::Reason;

/// Native functions in which a pool's workers wait, by how their names begin.
const NATIVE_POOLS: [&str; 6] = [
    "__kmp_fork_barrier",
    "blas_thread_server",
    "c10::ThreadPool::main_loop",
    "torch::autograd::ReadyQueue::pop",
    "tbb::detail::r1::rml::private_worker::run",
    "rayon_core::sleep::Sleep::sleep",
];

/// Python functions that are a pool worker's loop, by file and name.
const PYTHON_POOLS: [(&str, &str); 9] = [
    ("/concurrent/futures/process.py", "_process_worker"),
    ("/multiprocessing/forkserver.py", "main"),
    ("/multiprocessing/resource_sharer.py", "_serve"),
    ("/multiprocessing/resource_tracker.py", "main"),
    ("/utils/data/_utils/worker.py", "_worker_loop"),
    ("/concurrent/futures/thread.py", "_worker"),
    ("/multiprocessing/pool.py", "worker"),
    ("/multiprocessing/queues.py", "_feed"),
    ("/utils/data/_utils/pin_memory.py", "do_one_step"),
];

/// The standard library's files whose waits are for something to be handed over.
const HANDOVERS: [&str; 7] = [
    "/socket.py",
    "/multiprocessing/synchronize.py",
    "/threading.py",
    "/queue.py",
    "/selectors.py",
    "/multiprocessing/connection.py",
    "/multiprocessing/queues.py",
];

/// This many quiet threads in one place are taken for a pool.
const POOL_SIZE: usize = 3;

/// What is known of the threads that waited on one stack.
#[derive(Clone, Copy)]
pub struct Waiter {
    /// It is its process's first thread.
    pub is_main: bool,
    /// It used under 1% of a CPU.
    pub is_quiet: bool,
    /// How many quiet threads waited on the same stack.
    pub quiet_peers: usize,
    /// Its waits here last a second or more.
    pub is_parked: bool,
}

fn is_named(frame: &Frame, name: &str) -> bool {
    frame.name.rsplit('.').next() == Some(name)
}

/// Whether a wait is for work. The stack is given root first.
pub fn is_idle(stack: &[&Frame], waiter: Waiter) -> bool {
    let reason =
        stack.last().and_then(|leaf| Reason::from_marker(&leaf.name)).unwrap_or(Reason::Other);
    if reason == Reason::Gil || stack.iter().any(|frame| frame.is_waiting_call()) {
        return false;
    }
    let could_be_for_work = matches!(reason, Reason::Lock | Reason::Poll);
    let python = || stack.iter().rev().filter(|frame| frame.kind == FrameKind::Python);
    let Some(innermost) = python().next() else {
        // Such a thread matters when it is busy and in a library's own wait, as autograd's can be.
        let in_pool = stack.iter().any(|frame| {
            NATIVE_POOLS.iter().any(|pool| frame.name.starts_with(pool))
                || frame.file.starts_with("libgomp")
        });
        let is_helper = waiter.is_quiet && (reason != Reason::Io || waiter.is_parked);
        return !waiter.is_main && (in_pool && could_be_for_work || is_helper);
    };
    let is_handover = |frame: &Frame| HANDOVERS.iter().any(|file| frame.file.ends_with(file));
    let is_pool = |frame: &Frame| {
        PYTHON_POOLS.iter().any(|(file, name)| frame.file.ends_with(file) && is_named(frame, name))
    };
    let in_pool = python()
        .find(|frame| !is_handover(frame) || is_pool(frame))
        .is_some_and(|frame| is_pool(frame));
    // A worker process reads its tasks from a pipe, where a thread would wait on a lock.
    let reads_task = reason == Reason::Io && innermost.file.contains("/multiprocessing/");
    let is_crowd = waiter.quiet_peers >= POOL_SIZE && (reason == Reason::Sleep || waiter.is_parked);
    let is_bystander = could_be_for_work && is_handover(innermost) || is_crowd;
    in_pool && (could_be_for_work || reads_task)
        || !waiter.is_main && waiter.is_quiet && is_bystander
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: Waiter =
        Waiter { is_main: false, is_quiet: false, quiet_peers: 0, is_parked: false };
    const QUIET: Waiter =
        Waiter { is_main: false, is_quiet: true, quiet_peers: 1, is_parked: false };

    fn idle(stack: &str, reason: Reason, waiter: Waiter) -> bool {
        let frames: Vec<_> = stack.split(';').chain([reason.marker()]).map(Frame::parse).collect();
        is_idle(&frames.iter().collect::<Vec<_>>(), waiter)
    }

    #[test]
    fn a_pool_worker_is_idle_between_tasks_but_not_inside_one() {
        let worker = "_worker (/lib/concurrent/futures/thread.py:90)";
        assert!(idle(worker, Reason::Lock, BUSY));
        assert!(!idle(worker, Reason::Gil, QUIET));
        assert!(!idle(
            &format!("{worker};fetch (/app/data.py:9);recv (libc.so.6)"),
            Reason::Io,
            QUIET
        ));
        assert!(idle(
            "__kmp_fork_barrier (libomp.so);pthread_cond_wait (libc.so.6)",
            Reason::Lock,
            BUSY
        ));
    }

    #[test]
    fn a_queue_is_idleness_only_for_a_thread_that_does_next_to_nothing() {
        let stack = "train (/app/t.py:5);Queue.get (/lib/queue.py:180);Condition.wait (/lib/threading.py:359)";
        assert!(idle(stack, Reason::Lock, QUIET));
        assert!(!idle(stack, Reason::Lock, BUSY));
    }

    #[test]
    fn a_first_thread_is_idle_only_as_a_pools_worker() {
        let main = Waiter { is_main: true, quiet_peers: 8, is_parked: true, ..QUIET };
        let get = "Queue.get (/lib/multiprocessing/queues.py:113);wait (/lib/multiprocessing/connection.py:9)";
        assert!(idle(
            &format!("_worker_loop (/torch/utils/data/_utils/worker.py:334);{get}"),
            Reason::Poll,
            main
        ));
        assert!(!idle(&format!("train (/app/t.py:5);{get}"), Reason::Poll, main));
        assert!(!idle("main (a.out);sleep (libc.so.6)", Reason::Sleep, main));
    }

    #[test]
    fn contention_counts_but_a_crowd_that_sleeps_does_not() {
        let crowd = Waiter { quiet_peers: 8, ..QUIET };
        assert!(!idle("update (/app/t.py:5)", Reason::Lock, crowd));
        assert!(idle("update (/app/t.py:5)", Reason::Lock, Waiter { is_parked: true, ..crowd }));
        assert!(idle("poll (/app/t.py:5)", Reason::Sleep, crowd));
        assert!(!idle("poll (/app/t.py:5)", Reason::Sleep, QUIET));
    }
}
