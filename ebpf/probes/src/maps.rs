//! The maps, and the rules for sharing the ring buffer.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use warpwatch_ebpf::call::{Count, CountKey, Gates, Usage};
use warpwatch_ebpf::sampling::WaitWindow;
use warpwatch_ebpf::state::{Config, Image, Loss, Process, Settings, Spent, Thread};

/// Written by the agent before loading. Read it through [`config!`], or the zeros get compiled in.
#[unsafe(no_mangle)]
// SAFETY: every field is an integer.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

macro_rules! config {
    ($($field:ident).+) => {
        // SAFETY: the pointer is to a field of a static.
        unsafe { core::ptr::read_volatile(&raw const $crate::maps::CONFIG.$($field).+) }
    };
}
pub(crate) use config;

/// The agent sets the size.
#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
pub static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(16_384, 0);
#[map]
pub static SETTINGS: HashMap<Image, Settings> = HashMap::with_max_entries(8192, 0);
#[map]
pub static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(32_768, 0);
#[map]
pub static COUNTS: HashMap<CountKey, Count> = HashMap::with_max_entries(65_536, 0);
#[map]
pub static GATES: HashMap<Image, Gates> = HashMap::with_max_entries(1024, 0);
#[map]
pub static USAGE: HashMap<Image, Usage> = HashMap::with_max_entries(1024, 0);
#[map]
pub static WAIT_WINDOW: Array<WaitWindow> = Array::with_max_entries(1, 0);
#[map]
pub static SPENT: PerCpuArray<Spent> = PerCpuArray::with_max_entries(1, 0);
#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(8, 0);
#[map]
static LAST_IMAGE: Array<u64> = Array::with_max_entries(1, 0);

/// A map's value, to change in place.
#[inline(always)]
pub fn value<V>(pointer: Option<*mut V>) -> Option<&'static mut V> {
    // SAFETY: the kernel keeps a value's memory valid until the program ends, and every value is
    // plain integers, so a write from another CPU at the same time cannot make one invalid.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

/// Adds to a counter that other CPUs may be adding to, and returns the new count.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) -> u64 {
    // SAFETY: the pointer comes from a reference.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(counter, amount) }
        .wrapping_add(amount)
}

#[inline(always)]
pub fn lose(loss: Loss) {
    if let Some(count) = value(LOSSES.get_ptr_mut(loss as u32)) {
        *count += 1;
    }
}

#[inline(always)]
pub fn new_image() -> Option<Image> {
    Some(Image(add(value(LAST_IMAGE.get_ptr_mut(0))?, 1)))
}

/// The bytes of the ring buffer that the agent has yet to read.
#[inline(always)]
pub fn unread_bytes() -> u64 {
    RECORDS.query(BPF_RB_AVAIL_DATA.into())
}

/// Whether the ring buffer is less than this many eighths full. What matters most gets the most.
#[inline(always)]
pub fn ring_below(eighths: u64) -> bool {
    unread_bytes() < u64::from(config!(ring_bytes)) / 8 * eighths
}

/// Leaves the agent asleep.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
/// Wakes the agent.
pub const URGENTLY: u64 = BPF_RB_FORCE_WAKEUP as u64;

/// The agent reads on a timer, and is woken early only when records pile up.
#[inline(always)]
pub fn when_needed() -> u64 {
    if ring_below(1) { QUIETLY } else { URGENTLY }
}
