//! Records a CUPTI burst inside a job, when the agent asks through the channel.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | All that the library remembers. A forked child finds it wiped. |
//! | `worker` | The library's one thread, which is parked outside a burst |
//! | `api` | CUPTI's functions, from the copy that the agent names |
//! | `attachment` | Subscribes to CUPTI, and finalizes it where that is safe |
//! | `buffers` | Lends CUPTI bounded memory, and moves its records to the ring |
//! | `lifetime` | Keeps the job's `fork` and `exit` clear of the worker |
//!
//! It has no allocator, thread-local storage, constructor or signal handler, and holds no descriptor.

#![no_std]

mod api;
mod attachment;
mod buffers;
mod clock;
mod lifetime;
mod state;
mod worker;
mod x86_64;

use core::ffi::c_int;

/// Starts the library's thread. The driver calls this for `CUDA_INJECTION64_PATH`, and so does the
/// agent's loader. It reports success regardless, since the job must start whether or not it can.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    if let Some(state) = state::State::create() {
        worker::start(state);
    }
    1
}

/// Names a function that does not exist, so the library links only if no path leads to a panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn the_burst_library_must_not_be_able_to_panic() -> !;
    }
    the_burst_library_must_not_be_able_to_panic()
}
