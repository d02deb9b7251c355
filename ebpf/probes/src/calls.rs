//! Counts CUDA and NCCL calls, and takes a stack for some.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::ProgramArray;
use aya_ebpf::programs::ProbeContext;
use warpwatch_ebpf::call::{
    Call, Count, CountKey, Gates, MAX_CALLS, Usage, action, class, element_bytes,
};
use warpwatch_ebpf::record::{Enqueued, Header, Operation, kind};
use warpwatch_ebpf::sampling::{EVERY_CALL, is_early_call, thinned};
use warpwatch_ebpf::state::{Image, Loss, Process};

use crate::capture::{capture, user_word};
use crate::lifecycle::notify;
use crate::maps::{
    COUNTS, GATES, RECORDS, USAGE, add, config, lose, ring_below, unread_bytes, value, when_needed,
};
use crate::x86_64::Arguments;
use crate::{handouts, task};

/// Where `CUlaunchConfig` and `cudaLaunchConfig_t` both keep the stream.
const STREAM_IN_CONFIGURATION: u64 = 32;
/// Where `CUDA_MEMCPY2D` keeps its width in bytes. Its height follows.
const RECTANGLE_WIDTH: u64 = 112;
/// Bounds the delay, at some 20 ns a step.
const MOST_DELAY_STEPS: usize = 512;

#[map]
static NO_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// The probe's cookie.
///
/// From Linux 6.13 a program's stack may be kept per CPU, although a uprobe can be preempted by
/// another thread that then runs the same program on it. A program that has a tail call keeps its
/// thread's stack, so this makes one that never succeeds.
#[inline(always)]
pub fn enter(context: &impl EbpfContext) -> Call {
    // SAFETY: the argument is the program's context, and the array is empty.
    bytemuck::cast(unsafe {
        NO_PROGRAMS.tail_call(context, 0);
        bpf_get_attach_cookie(context.as_ptr())
    })
}

#[uprobe]
pub fn on_call(context: ProbeContext) -> u32 {
    called(enter(&context), &Arguments::of(&context));
    0
}

#[inline(always)]
fn called(call: Call, arguments: &Arguments) -> Option<()> {
    let (pid, process) = task::watched()?;
    let usage = value(USAGE.get_ptr_mut(process.image))?;
    let gates = value(GATES.get_ptr_mut(process.image))?;
    let (index, is_windowed) = (usize::from(call.index) % MAX_CALLS, call.tag == Gates::WINDOW);
    add(&mut usage.hits[index], 1);
    if add(&mut usage.total_hits, 1).is_multiple_of(Usage::HITS_PER_NOTICE) && !is_windowed {
        notify(kind::BUSY, pid, process.image, Image(0));
    }
    (gates.tags[index] == call.tag).then_some(())?;
    if call.action >= action::REPORT {
        return handouts::remember(call, arguments, process.image);
    }

    let now = task::now();
    // Launches that are only captured cannot be scaled, and the agent is about to end the windows.
    let is_outside = now < gates.window[0] || now >= gates.window[2] || usage.captures != 0;
    if is_windowed && is_outside {
        return None;
    }
    let mut operation = describe(call, arguments);
    if usage.captures != 0 {
        let stream = arguments.get(call.stream);
        operation.stream = if call.stream_in_configuration == 0 {
            stream
        } else {
            user_word(stream.wrapping_add(STREAM_IN_CONFIGURATION))
        };
        let header = Header { kind: kind::ENQUEUED, pid, image: process.image };
        if RECORDS.output::<Enqueued>(&Enqueued { header, operation }, when_needed()).is_err() {
            lose(Loss::CapturedCall);
        }
    }
    (call.action != action::FOLLOW_EVENT).then_some(())?;
    let took_stack = count(&mut operation, is_windowed, now, pid, process)?;

    let half = usize::from(now >= gates.window[1]);
    let delay = if is_windowed { gates.delay_nanos[half] } else { 0 };
    let extra = if took_stack || delay != 0 {
        wait_until(now.wrapping_add(delay)).wrapping_sub(now)
    } else {
        0
    };
    add(&mut usage.extra_nanos, extra);
    if is_windowed {
        add(&mut usage.window_hits[half], 1);
        add(&mut usage.window_extra_nanos[half], extra);
        add(&mut usage.window_amounts[usize::from(call.class) % class::COUNT], operation.amount);
    }
    Some(())
}

/// Returns the time, once it is no earlier than `end`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn wait_until(end: u64) -> u64 {
    (0..MOST_DELAY_STEPS).map(|_| task::now()).find(|now| *now >= end).unwrap_or_else(task::now)
}

#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "a C enum is the low half of its register")]
fn describe(call: Call, arguments: &Arguments) -> Operation {
    let given = arguments.get(call.amount);
    let (subject, amount) = match call.action {
        action::COUNT_HANDLE | action::FOLLOW_EVENT => (arguments.get(call.subject), 1),
        _ => {
            let bytes = match call.action {
                action::COUNT_BYTES => given,
                action::COUNT_ELEMENTS => given
                    .wrapping_mul(element_bytes(arguments.get(call.amount.wrapping_add(1)) as u32)),
                _ => user_word(given.wrapping_add(RECTANGLE_WIDTH))
                    .wrapping_mul(user_word(given.wrapping_add(RECTANGLE_WIDTH + 8))),
            };
            (CountKey::sized(call.subject, bytes), bytes)
        }
    };
    Operation { call, thread: task::current(), subject, amount, stream: 0 }
}

#[inline(always)]
fn counter(key: &CountKey) -> Option<&'static mut Count> {
    value(COUNTS.get_ptr_mut(key)).or_else(|| {
        COUNTS.insert(key, Count::default(), BPF_NOEXIST.into()).ok();
        value(COUNTS.get_ptr_mut(key))
    })
}

/// Counts a call, and says whether its stack was taken.
#[inline(always)]
fn count(
    operation: &mut Operation,
    is_windowed: bool,
    now: u64,
    pid: u32,
    process: &mut Process,
) -> Option<bool> {
    let class = operation.call.class;
    let mut key =
        CountKey { image: process.image, class: class.into(), subject: operation.subject };
    let count = counter(&key).or_else(|| {
        (key.subject, operation.subject) = (CountKey::OVERFLOW, CountKey::OVERFLOW);
        counter(&key)
    })?;
    add(&mut count.amounts[usize::from(is_windowed)], operation.amount);
    let calls = add(&mut count.calls, 1);

    let (now_millis, sampler) =
        (now / 1_000_000, &mut process.samplers[usize::from(class) % class::COUNT]);
    let resolution = config!(launch_resolution) >> if class == class::LAUNCH { 0 } else { 2 };
    let is_due = sampler.call(now_millis, resolution, task::random);
    // The gap ends before the stack is taken, or another thread would take one for the same calls.
    let weight = if config!(launch_resolution) == EVERY_CALL {
        ring_below(7).into()
    } else if is_due && ring_below(4) {
        let resolution = thinned(resolution, unread_bytes(), config!(ring_bytes).into());
        sampler.restart(now_millis, resolution, task::random())
    } else {
        0
    };
    if weight == 0
        && !(is_early_call(calls, task::random())
            && sampler.spend_early(now_millis)
            && ring_below(5))
    {
        return Some(false);
    }
    capture(kind::CALL, pid, process, |sample| {
        (sample.weight, sample.operation) = (weight, *operation);
    });
    Some(true)
}
