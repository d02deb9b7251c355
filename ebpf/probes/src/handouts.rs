//! Reports the rare calls that hand out handles, or begin and end graph captures, as they return.

use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::macros::{map, uretprobe};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::RetProbeContext;
use warpwatch_ebpf::call::{Call, CountKey, action};
use warpwatch_ebpf::record::{Header, Report, kind};
use warpwatch_ebpf::state::{Image, Loss};

use crate::calls::enter;
use crate::capture::user_word;
use crate::maps::{
    COUNTS, QUIETLY, RECORDS, URGENTLY, USAGE, add, lose, ring_below, value, when_needed,
};
use crate::task;
use crate::x86_64::{Arguments, returned};

/// The arguments of a call that is under way.
#[derive(Clone, Copy)]
#[repr(C)]
struct Request {
    arguments: [u64; 2],
    result: u64,
    name: u64,
}

/// By image and the stack pointer that each call will return with. A thread that is killed in one
/// leaves its entry, so the oldest give way.
#[map]
static REQUESTS: LruHashMap<[u64; 2], Request> = LruHashMap::with_max_entries(32_768, 0);

#[inline(always)]
pub fn remember(call: Call, arguments: &Arguments, image: Image) -> Option<()> {
    let (result, name) = (arguments.get(call.amount), arguments.get(call.subject));
    let request = Request { arguments: [arguments.get(0), arguments.get(1)], result, name };
    REQUESTS
        .insert([image.0, arguments.stack_after_return()], request, 0)
        .inspect_err(|_| lose(Loss::KernelName))
        .ok()
}

#[uretprobe]
pub fn on_return(context: RetProbeContext) -> u32 {
    report(enter(&context), returned(&context));
    0
}

#[inline(always)]
fn report(call: Call, (succeeded, stack): (bool, u64)) -> Option<()> {
    let (pid, process) = task::watched()?;
    let image = process.image;
    let request = *value(REQUESTS.get_ptr_mut([image.0, stack]))?;
    REQUESTS.remove([image.0, stack]).ok();
    let captures = &mut value(USAGE.get_ptr_mut(image))?.captures;
    match call.action {
        action::BEGIN_CAPTURE if succeeded => drop(add(captures, 1)),
        // A capture that has gone wrong ends too, with an error and no graph.
        action::END_CAPTURE if *captures != 0 => drop(add(captures, u64::MAX)),
        _ => succeeded.then_some(())?,
    }

    // A call that writes no handle is about the one in its first argument.
    let handle = if request.result == 0 {
        request.arguments[0]
    } else if succeeded {
        user_word(request.result)
    } else {
        0
    };
    let key = CountKey { image, class: call.class.into(), subject: handle };
    let amounts = value(COUNTS.get_ptr_mut(key)).map_or([0; 2], |count| count.amounts);
    let header = Header { kind: kind::REPORT, pid, image };
    let report = Report {
        header,
        call,
        thread: task::current(),
        time: task::now(),
        arguments: request.arguments,
        handle,
        amounts,
    };
    // A library can ask for thousands of kernels at once, so short names get short records.
    let named = request.name != 0
        && ring_below(7)
        && (send_named::<256>(&report, request.name) || send_named::<8192>(&report, request.name));
    // Sent without its name too, since the handle's last name no longer holds.
    let urgency = if call.action == action::BEGIN_CAPTURE { URGENTLY } else { when_needed() };
    let sent = named || RECORDS.output::<Report>(&report, urgency).is_ok();
    if !sent || !named && request.name != 0 {
        lose(Loss::KernelName);
    }
    Some(())
}

#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "`N` is small")]
fn send_named<const N: usize>(report: &Report, name: u64) -> bool {
    #[repr(C)]
    struct Named<const N: usize>(Report, [u8; N]);

    let Some(mut entry) = RECORDS.reserve::<Named<N>>(0) else { return false };
    // SAFETY: any bytes are valid, and the agent reads the name only up to its NUL.
    let record = unsafe { entry.assume_init_mut() };
    record.0 = *report;
    // SAFETY: the buffer has room for `N` bytes, and the helper checks the source.
    let length =
        unsafe { bpf_probe_read_user_str((&raw mut record.1).cast(), N as u32, name as *const _) };
    let whole = usize::try_from(length).is_ok_and(|length| length < N);
    if whole {
        entry.submit(when_needed());
    } else {
        entry.discard(QUIETLY);
    }
    whole
}
