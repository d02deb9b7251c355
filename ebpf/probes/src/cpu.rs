//! Samples whichever watched thread a CPU's timer interrupts.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_stack;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use warpwatch_ebpf::record::{MAX_LINUX_FRAMES, kind};
use warpwatch_ebpf::state::Loss;

use crate::capture::capture;
use crate::lifecycle::address_space;
use crate::maps::{SETTINGS, config, lose, ring_below, value};
use crate::{spent, task};

#[perf_event]
#[allow(clippy::cast_possible_truncation, reason = "the buffer is 512 bytes")]
pub fn on_timer(context: PerfEventContext) -> u32 {
    let Some((pid, process)) = task::watched() else { return 0 };
    let is_excluded = value(SETTINGS.get_ptr_mut(process.image))
        .is_some_and(|settings| settings.is_excluded != 0);
    if is_excluded || config!(sample_cpu) == 0 {
        // The timer is still how a process that never leaves its CPU is seen to load a library.
        address_space(pid, process);
        return 0;
    }
    let weight = 1 + core::mem::take(&mut process.lost_samples);
    let sent = ring_below(7)
        && spent::on_sample(|| {
            capture(kind::CPU, pid, process, |sample| {
                let room = (MAX_LINUX_FRAMES * size_of::<u64>()) as u32;
                // SAFETY: the buffer has that much room. The helper writes nothing for user mode.
                let bytes = unsafe {
                    bpf_get_stack(context.as_ptr(), (&raw mut sample.linux).cast(), room, 0)
                };
                (sample.weight, sample.linux_frames) =
                    (weight, u32::try_from(bytes).unwrap_or(0) / 8);
            })
        });
    if !sent {
        process.lost_samples += weight;
        lose(Loss::Sample);
    }
    0
}
