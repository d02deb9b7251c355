//! Lends CUPTI bounded memory, and moves its records to the ring. What finds no room is counted.
//!
//! CUPTI calls these on its own thread and on the job's, so they never wait for the agent.

use core::cell::UnsafeCell;
use core::ffi::c_char;
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use warpwatch_burst::control::Channel;
use warpwatch_burst::cupti::{ERROR_MAX_LIMIT_REACHED, Record};
use warpwatch_burst::event::{Call, tag};
use warpwatch_burst::ring::{LONGEST, Message, Ring};

use crate::api::{Api, Handle, contains, cupti, text};
use crate::state::{Live, State};

const BUFFER_BYTES: usize = 1 << 20;
const MOST_BUFFERS: usize = 32;
const REMEMBERED_NAMES: usize = 4096;

/// Calls with these in their names only ask or set something on the host. PyTorch makes several for
/// each launch.
const TRIVIAL: [&[u8]; 8] = [
    b"Get",
    b"Peek",
    b"IsCapturing",
    b"SetDevice",
    b"SetCurrent",
    b"CallConfiguration",
    b"Occupancy",
    b"ExchangeStreamCaptureMode",
];

pub struct Buffers {
    loans: [AtomicPtr<u8>; MOST_BUFFERS],
    /// Held while writing to the ring, and never while calling CUPTI. Zeros are an unlocked mutex.
    writer: UnsafeCell<libc::pthread_mutex_t>,
    is_open: AtomicBool,
    /// The keys of names that the agent has been told. A collision only sends one again.
    told: [AtomicU64; REMEMBERED_NAMES],
}

impl Buffers {
    fn locked(&self, work: impl FnOnce()) {
        // SAFETY: the mutex never moves, and the work cannot unwind.
        unsafe { libc::pthread_mutex_lock(self.writer.get()) };
        work();
        // SAFETY: this thread holds it.
        unsafe { libc::pthread_mutex_unlock(self.writer.get()) };
    }

    /// Lets records into the ring, or stops that. Once closed, none is being written.
    pub fn set_open(&self, is_open: bool) {
        self.locked(|| {
            self.told.iter().for_each(|key| key.store(0, Relaxed));
            self.is_open.store(is_open, Relaxed);
        });
    }

    /// Writes off buffers that never came back. A profiler that took over may have freed them.
    pub fn forget_loans(&self) {
        self.loans.iter().for_each(|loan| loan.store(null_mut(), SeqCst));
    }

    fn replace_loan(&self, old: *mut u8, new: *mut u8) -> bool {
        self.loans.iter().any(|loan| loan.compare_exchange(old, new, SeqCst, SeqCst).is_ok())
    }

    /// The key of a name that the agent has been told. It goes by content, as addresses get reused.
    #[allow(clippy::cast_possible_truncation, reason = "it is only a hash")]
    fn key(&self, name: &[u8], ring: &Ring) -> Option<u64> {
        let name = name.get(..LONGEST).unwrap_or(name);
        let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
        let key = name.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        let told = &self.told[key as usize % REMEMBERED_NAMES];
        if told.load(Relaxed) != key {
            ring.push(&Message { tag: tag::NAME, key, bytes: name }).then_some(())?;
            told.store(key, Relaxed);
        }
        Some(key)
    }

    fn send(&self, record: &Record, api: &Api, Channel { ring, outcome, .. }: &Channel) {
        let (tag, name, bytes) = match record {
            Record::Call(call) => match function_name(call, api) {
                name if TRIVIAL.iter().any(|part| contains(name, part)) => return,
                name => (tag::CALL, name, bytemuck::bytes_of(call)),
            },
            Record::Work { tag, work, name } => {
                // SAFETY: a kernel's name lives as long as its record.
                (*tag, unsafe { text(*name as *const c_char) }, bytemuck::bytes_of(work))
            }
        };
        let push =
            || self.key(name, ring).is_some_and(|key| ring.push(&Message { tag, key, bytes }));
        self.locked(|| {
            if self.is_open.load(Relaxed) && !push() {
                outcome.dropped.fetch_add(1, Relaxed);
            }
        });
    }
}

fn function_name(call: &Call, api: &Api) -> &'static [u8] {
    let mut name = null();
    cupti!(api.callback_name(call.domain, call.function, &mut name));
    // SAFETY: the names of functions are static.
    unsafe { text(name) }
}

/// With no buffer, CUPTI drops records and counts them.
pub extern "C" fn on_request(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    (*buffer, *size, *most_records) = (null_mut(), 0, 0);
    let Some(Live { state: State { buffers, .. }, .. }) = State::get() else { return };
    if !buffers.loans.iter().any(|loan| loan.load(SeqCst).is_null()) {
        return;
    }
    // From the C library, as a profiler that the job starts in mid-burst would `free` it.
    // SAFETY: it is freed here only if it was never lent.
    unsafe {
        let memory = libc::calloc(1, BUFFER_BYTES);
        if !memory.is_null() && buffers.replace_loan(null_mut(), memory.cast()) {
            (*buffer, *size) = (memory.cast(), BUFFER_BYTES);
        } else {
            libc::free(memory);
        }
    }
}

pub extern "C" fn on_full(context: Handle, stream: u32, buffer: *mut u8, _: usize, valid: usize) {
    let Some(live @ Live { state, channel }) = State::get() else { return };
    let Some(api) = state.cupti.get().filter(|_| !buffer.is_null()) else { return };
    let mut record = null_mut();
    loop {
        let result = match valid {
            0 => ERROR_MAX_LIMIT_REACHED,
            _ => cupti!(api.next_record(buffer, valid, &mut record)),
        };
        match result {
            0 => {}
            ERROR_MAX_LIMIT_REACHED => break,
            // An incomplete record hides the rest of its buffer, so at least one is lost.
            _ => {
                channel.outcome.dropped.fetch_add(1, Relaxed);
                break;
            }
        }
        let Some(left) = valid.checked_sub(record.addr().wrapping_sub(buffer.addr())) else {
            break;
        };
        // SAFETY: it lies within the valid part of the buffer.
        let bytes = unsafe { core::slice::from_raw_parts(record, left) };
        if let Some(record) = api.layout.decode(bytes) {
            state.buffers.send(&record, api, channel);
        }
    }
    count_dropped(api, context, stream, live);
    // One that another profiler lent is not for this one to free.
    if state.buffers.replace_loan(buffer, null_mut()) {
        // SAFETY: it came from `calloc`, and CUPTI is done with it.
        unsafe { libc::free(buffer.cast()) };
    }
}

/// Adds what CUPTI has dropped since it was last asked.
pub fn count_dropped(api: &Api, context: Handle, stream: u32, live: Live) {
    let mut dropped = 0;
    cupti!(api.dropped_records(context, stream, &mut dropped));
    live.channel.outcome.dropped.fetch_add(dropped as u64, Relaxed);
}
