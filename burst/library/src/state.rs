//! All that the library remembers.
//!
//! It lies in memory that the kernel wipes in a forked child, which also lacks the channel and the
//! worker. Whatever calls into the library there finds no state and returns, however the child was made.

use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use warpwatch_burst::control::{self, Channel};

use crate::api::Loaded;
use crate::attachment::Attachment;
use crate::buffers::Buffers;
use crate::lifetime::Lifetime;

/// Zeros are its first value.
pub struct State {
    is_taken: AtomicBool,
    channel: AtomicPtr<Channel>,
    pub cupti: Loaded,
    pub attachment: Attachment,
    pub buffers: Buffers,
    pub lifetime: Lifetime,
}

/// The state with its channel, which is all that the other modules need.
#[derive(Clone, Copy)]
pub struct Live {
    pub state: &'static State,
    pub channel: &'static Channel,
}

static STATE: AtomicPtr<State> = AtomicPtr::new(null_mut());

/// Maps zeros or a file, and gives the kernel advice on what a fork does with them.
fn map<T>(flags: i32, file: i32, advice: i32) -> Option<*mut T> {
    let (size, access) = (size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the kernel picks the address, and only that mapping is then touched.
    unsafe {
        let start: *mut c_void = libc::mmap(null_mut(), size, access, flags, file, 0);
        (start != libc::MAP_FAILED).then_some(())?;
        if libc::madvise(start, size, advice) != 0 {
            libc::munmap(start, size);
            return None;
        }
        Some(start.cast())
    }
}

/// Sealed against shrinking, so that neither side can make the other fault.
fn map_channel() -> Option<*mut Channel> {
    let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL;
    // SAFETY: the name ends in a NUL, and the descriptor is this function's own.
    unsafe {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        let file = libc::memfd_create(control::NAME.as_ptr(), flags);
        (file >= 0).then_some(())?;
        let is_ready = libc::ftruncate(file, size_of::<Channel>().try_into().unwrap_or(0)) == 0
            && libc::fcntl(file, libc::F_ADD_SEALS, seals) == 0;
        let channel = is_ready.then(|| map(libc::MAP_SHARED, file, libc::MADV_DONTFORK));
        libc::close(file);
        channel?
    }
}

impl State {
    /// Makes the state and the channel, unless this process has them.
    pub fn create() -> Option<Live> {
        if STATE.load(Acquire).is_null() {
            let made = map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, libc::MADV_WIPEONFORK)?;
            STATE.compare_exchange(null_mut(), made, Release, Relaxed).ok()?;
        }
        // SAFETY: it is never unmapped, and zeros are valid for it.
        let state = unsafe { STATE.load(Acquire).as_ref() }?;
        (!state.is_taken.swap(true, Relaxed)).then_some(())?;
        state.channel.store(map_channel()?, Release);
        Self::get()
    }

    /// `None` in a forked child.
    pub fn get() -> Option<Live> {
        // SAFETY: neither is ever unmapped, except by a fork that also wipes the pointer to it.
        unsafe {
            let state = STATE.load(Acquire).as_ref()?;
            Some(Live { state, channel: state.channel.load(Acquire).as_ref()? })
        }
    }
}
