//! Keeps the job's `fork` and `exit` clear of the worker. Neither is ever held up for long.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::clock::{MILLISECOND, wait_until};
use crate::state::{Live, State};

const PATIENCE: u64 = 2000 * MILLISECOND;

type Handler = Option<extern "C" fn()>;

// `atexit` and `pthread_atfork` are not in the shared C library. These are what they call.
unsafe extern "C" {
    fn __cxa_atexit(run: extern "C" fn(*mut c_void), with: *mut c_void, of: *mut c_void) -> c_int;
    fn __register_atfork(
        before: Handler,
        parent: Handler,
        child: Handler,
        of: *mut c_void,
    ) -> c_int;
}

pub struct Lifetime {
    is_exiting: AtomicBool,
    /// The threads that are in a part of the library that calls CUPTI.
    users: AtomicU32,
    is_loading: AtomicBool,
    /// The threads that are inside `fork`.
    forks: AtomicU32,
}

impl Lifetime {
    pub fn is_exiting(&self) -> bool {
        self.is_exiting.load(SeqCst)
    }

    /// Runs something that calls CUPTI, which `exit` then waits for. Once exiting, it does not.
    pub fn before_exit<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.users.fetch_add(1, SeqCst);
        let result = (!self.is_exiting()).then(work);
        self.users.fetch_sub(1, SeqCst);
        result
    }

    /// Runs a step that may load libraries or add exit handlers, and then [`watch_exit`], while no
    /// thread forks. A child that was forked in the middle of a `dlopen` aborts in its own next one,
    /// and one that was forked in the middle of `atexit` hangs in `exit`.
    pub fn between_forks<T>(&self, load: impl FnOnce() -> T) -> T {
        // Handlers outlive a fork, unlike the state.
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.swap(true, SeqCst) {
            // SAFETY: the library is never unloaded.
            unsafe { __register_atfork(Some(before_fork), Some(after_fork), None, null_mut()) };
        }
        self.is_loading.store(true, SeqCst);
        wait_until(PATIENCE, || self.forks.load(SeqCst) == 0);
        let result = load();
        watch_exit();
        self.is_loading.store(false, SeqCst);
        result
    }
}

extern "C" fn before_fork() {
    let Some(Live { state: State { lifetime, .. }, .. }) = State::get() else { return };
    let enter = || {
        lifetime.forks.fetch_add(1, SeqCst);
        let is_clear = !lifetime.is_loading.load(SeqCst);
        lifetime.forks.fetch_sub((!is_clear).into(), SeqCst);
        is_clear
    };
    if !wait_until(PATIENCE, enter) {
        lifetime.forks.fetch_add(1, SeqCst);
    }
}

extern "C" fn after_fork() {
    if let Some(live) = State::get() {
        live.state.lifetime.forks.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1)).ok();
    }
}

/// Has `exit` end a burst before it runs any handler that is registered by now.
///
/// Handlers run last first, so this is called again after each step at which CUPTI may add its own.
fn watch_exit() {
    // SAFETY: the library is never unloaded.
    unsafe { __cxa_atexit(at_exit, null_mut(), null_mut()) };
}

extern "C" fn at_exit(_: *mut c_void) {
    if let Some(Live { state: State { lifetime, .. }, .. }) = State::get()
        && !lifetime.is_exiting.swap(true, SeqCst)
    {
        wait_until(PATIENCE, || lifetime.users.load(SeqCst) == 0);
    }
}
