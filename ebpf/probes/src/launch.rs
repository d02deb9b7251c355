//! Counts kernel launches, takes a stack for some, and learns which handle is which kernel.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_probe_read_user_str};
use aya_ebpf::macros::{map, uprobe, uretprobe};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use warpwatch_ebpf::python::Memory;
use warpwatch_ebpf::record::{Handout, Header, kind};
use warpwatch_ebpf::sampling::is_early_launch;
use warpwatch_ebpf::state::{Image, LaunchKey, Loss, handout, launch};

use crate::capture::{UserMemory, capture};
use crate::maps::{LAUNCHES, QUIETLY, RECORDS, SETTINGS, add, lose, ring_below, value, when_needed};
use crate::task;

/// The arguments of a call that will hand out a handle.
#[derive(Clone, Copy)]
#[repr(C)]
struct Request {
    result: u64,
    name: u64,
    source: u64,
}

/// Calls under way, by image and the stack pointer that each will return with.
#[map]
static REQUESTS: HashMap<[u64; 2], Request> = HashMap::with_max_entries(1024, 0);

#[inline(always)]
fn cookie(context: &impl EbpfContext) -> u64 {
    // SAFETY: the argument is the program's context.
    unsafe { bpf_get_attach_cookie(context.as_ptr()) }
}

/// The first three arguments. Each is read at a fixed offset, as the verifier requires.
#[inline(always)]
fn arguments(context: &ProbeContext) -> [u64; 3] {
    let registers = context.regs;
    // SAFETY: the kernel passes the thread's registers.
    unsafe { [&raw const (*registers).rdi, &raw const (*registers).rsi, &raw const (*registers).rdx].map(|at| at.read_volatile()) }
}

#[inline(always)]
fn counter(image: Image, handle: u64) -> Option<&'static mut u64> {
    let key = LaunchKey { image, handle };
    value(LAUNCHES.get_ptr_mut(key)).or_else(|| {
        LAUNCHES.insert(key, 0, BPF_NOEXIST.into()).ok();
        value(LAUNCHES.get_ptr_mut(key))
    })
}

/// The cookie is made from [`launch`].
#[uprobe]
pub fn on_launch(context: ProbeContext) -> u32 {
    let [first, second, _] = arguments(&context);
    let cookie = cookie(&context);
    launched(cookie & launch::RUNTIME, if cookie & launch::SECOND_ARGUMENT == 0 { first } else { second });
    0
}

#[inline(always)]
fn launched(layer: u64, mut handle: u64) -> Option<()> {
    let (pid, process) = task::watched()?;
    let settings = value(SETTINGS.get_ptr_mut(process.image)).filter(|settings| settings.launch_layer == layer)?;
    let resolution = settings.launch_resolution;
    let count = counter(process.image, handle).or_else(|| {
        handle = LaunchKey::OVERFLOW;
        counter(process.image, handle)
    });
    let count = add(count?, 1);

    let now_millis = task::now() / 1_000_000;
    let due = process.launches.launch(now_millis, resolution, task::random);
    let early = is_early_launch(count, task::random());
    if !(due.is_some() && ring_below(4) || early && process.launches.spend_early(now_millis) && ring_below(5)) {
        return None;
    }
    let weight = due.unwrap_or(0);
    let sent = capture(kind::LAUNCH, pid, process, |sample| (sample.weight, sample.subject) = (weight, handle));
    if sent && weight != 0 {
        process.launches.restart(now_millis, resolution, task::random());
    }
    Some(())
}

/// The cookie is one of [`handout`]. It must be on a function's first instruction.
#[uprobe]
pub fn on_handle_request(context: ProbeContext) -> u32 {
    let Some((_, process)) = task::watched() else { return 0 };
    let [result, second, third] = arguments(&context);
    let request = match cookie(&context) {
        handout::BY_NAME => Request { result, name: third, source: 0 },
        _ => Request { result, name: 0, source: second },
    };
    // SAFETY: the kernel passes the thread's registers.
    let after_return = unsafe { (*context.regs).rsp }.wrapping_add(8);
    if REQUESTS.insert([process.image.0, after_return], request, 0).is_err() {
        lose(Loss::KernelName);
    }
    0
}

#[uretprobe]
pub fn on_handle_return(context: RetProbeContext) -> u32 {
    // SAFETY: the kernel passes the thread's registers.
    let (status, stack) = unsafe { ((*context.regs).rax, (*context.regs).rsp) };
    handed_out(status.trailing_zeros() >= 32, stack);
    0
}

#[inline(always)]
fn handed_out(succeeded: bool, stack: u64) -> Option<()> {
    let (pid, process) = task::watched()?;
    let image = process.image;
    let request = *value(REQUESTS.get_ptr_mut([image.0, stack]))?;
    REQUESTS.remove([image.0, stack]).ok();
    let mut handle = [0; 8];
    (succeeded && UserMemory.read(request.result, &mut handle)).then_some(())?;

    let handle = u64::from_ne_bytes(handle);
    let launches = value(LAUNCHES.get_ptr_mut(LaunchKey { image, handle })).map_or(0, |count| *count);
    let header = Header { kind: kind::HANDOUT, pid, image };
    let handout = Handout { header, handle, source: request.source, launches };
    // A library can ask for thousands of kernels at once, so short names get short records.
    let named = request.name != 0
        && ring_below(7)
        && (send_named::<256>(&handout, request.name) || send_named::<8192>(&handout, request.name));
    // Sent without a name too, since the handle's last name no longer holds.
    let sent = named || RECORDS.output::<Handout>(&handout, when_needed()).is_ok();
    if !sent || !named && request.name != 0 {
        lose(Loss::KernelName);
    }
    Some(())
}

#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "`N` is small")]
fn send_named<const N: usize>(handout: &Handout, name: u64) -> bool {
    #[repr(C)]
    struct Named<const N: usize>(Handout, [u8; N]);

    let Some(mut entry) = RECORDS.reserve::<Named<N>>(0) else { return false };
    // SAFETY: any bytes are valid, and the agent reads the name only up to its NUL.
    let record = unsafe { entry.assume_init_mut() };
    record.0 = *handout;
    // SAFETY: the buffer has room for `N` bytes, and the helper checks the source.
    let length = unsafe { bpf_probe_read_user_str((&raw mut record.1).cast(), N as u32, name as *const _) };
    let whole = usize::try_from(length).is_ok_and(|length| length < N);
    if whole {
        entry.submit(when_needed());
    } else {
        entry.discard(QUIETLY);
    }
    whole
}
