//! Uprobe links, made with the system calls themselves.
//!
//! aya 0.14 lacks `uprobe_multi` links (Linux 6.6), which hold many probes and go in and out in a
//! fraction of the time of a perf event for each; and it can attach only from the thread that owns
//! all its programs. So the object is relocated a second time, against the maps that aya has made.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_prog_type};
use bytemuck::{Pod, Zeroable};

use super::LinkKind;

const ATTACH_TYPE: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
const ON_RETURN: u32 = 1;
const PERF_FLAG_FD_CLOEXEC: u64 = 8;

/// The start of `bpf_attr` for `BPF_BTF_LOAD`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BtfLoad {
    btf: u64,
    log: u64,
    btf_size: u32,
    log_size: u32,
}

/// The start of `bpf_attr` for `BPF_PROG_LOAD`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ProgramLoad {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    version_and_flags: u64,
    name: [u8; 16],
    interface: u32,
    attach_type: u32,
    btf: i32,
    function_size: u32,
    functions: u64,
    function_count: u32,
    line_size: u32,
}

/// The start of `perf_event_attr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EventOpen {
    source: u32,
    size: u32,
    config: u64,
    sampling: [u64; 5],
    path: u64,
    offset: u64,
}

/// `bpf_attr` for `BPF_LINK_CREATE` on a perf event.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EventLink {
    program: i32,
    event: i32,
    attach_type: u32,
    link_flags: u32,
    cookie: u64,
}

/// `bpf_attr` for `BPF_LINK_CREATE` of a `uprobe_multi` link.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LinkCreate {
    program: i32,
    target: u32,
    attach_type: u32,
    link_flags: u32,
    path: u64,
    offsets: u64,
    reference_counters: u64,
    cookies: u64,
    count: u32,
    flags: u32,
    pid: u32,
    padding: u32,
}

/// Runs a `bpf` command that returns a descriptor.
///
/// # Safety
/// Each address in `attributes` must be that of as much live memory as the command reads.
unsafe fn bpf<A: Pod>(command: bpf_cmd, mut attributes: A) -> io::Result<OwnedFd> {
    // SAFETY: the size is that of the attributes, and the caller answers for what they point to.
    unsafe {
        opened(libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<A>()))
    }
}

/// # Safety
/// `result` must be what a system call that opens a descriptor has just returned.
unsafe fn opened(result: i64) -> io::Result<OwnedFd> {
    match i32::try_from(result) {
        // SAFETY: the kernel has just opened this descriptor for us.
        Ok(descriptor @ 0..) => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
        _ => Err(io::Error::last_os_error()),
    }
}

fn length<T>(items: &[T]) -> io::Result<u32> {
    u32::try_from(items.len()).map_err(io::Error::other)
}

fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::PerCpuArray(data)
        | Map::RingBuf(data)
        | Map::LruHashMap(data)
        | Map::ProgramArray(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}

/// The probes, relocated and ready to load.
pub struct Loader {
    object: Object,
    btf: OwnedFd,
}

impl Loader {
    pub fn new(ebpf: &Ebpf) -> io::Result<Self> {
        let mut object = Object::parse(warpwatch_ebpf::OBJECT).map_err(io::Error::other)?;
        let features = aya::features().btf().ok_or(io::ErrorKind::Unsupported)?;
        let btf = object.fixup_and_sanitize_btf(features).map_err(io::Error::other)?;
        let btf = btf.ok_or(io::ErrorKind::Unsupported)?.to_bytes();
        let attributes =
            BtfLoad { btf: btf.as_ptr() as u64, btf_size: length(&btf)?, ..BtfLoad::zeroed() };
        // SAFETY: `btf` is alive, and that long.
        let btf = unsafe { bpf(bpf_cmd::BPF_BTF_LOAD, attributes) }?;

        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions.iter().filter_map(|(name, definition)| {
            Some((name.as_str(), descriptor(ebpf.map(name)?)?.as_raw_fd(), definition))
        });
        let code: HashSet<_> = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps, &code).map_err(io::Error::other)?;
        object.relocate_calls(&code).map_err(io::Error::other)?;
        Ok(Self { object, btf })
    }

    pub fn load(&self, name: &str, kind: LinkKind) -> io::Result<OwnedFd> {
        let program = self.object.programs.get(name).ok_or(io::ErrorKind::NotFound)?;
        let function =
            self.object.functions.get(&program.function_key()).ok_or(io::ErrorKind::NotFound)?;
        let functions = function.func_info.func_info_bytes();
        let mut attributes = ProgramLoad {
            program_type: bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32,
            instruction_count: length(&function.instructions)?,
            instructions: function.instructions.as_ptr() as u64,
            license: program.license.as_ptr() as u64,
            attach_type: if kind == LinkKind::Multi { ATTACH_TYPE } else { 0 },
            btf: self.btf.as_raw_fd(),
            function_size: function.func_info_rec_size.try_into().map_err(io::Error::other)?,
            functions: functions.as_ptr() as u64,
            function_count: function.func_info.len().try_into().map_err(io::Error::other)?,
            ..ProgramLoad::zeroed()
        };
        attributes.name.iter_mut().zip(name.bytes().take(15)).for_each(|(into, byte)| *into = byte);
        // SAFETY: the instructions, the licence and the functions are alive, and that long.
        let loaded = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, attributes) };
        if loaded.is_err() && tracing::enabled!(tracing::Level::DEBUG) {
            let mut log = vec![0_u8; 8 << 20];
            (attributes.log_level, attributes.log_size, attributes.log) =
                (1, length(&log)?, log.as_mut_ptr() as u64);
            // SAFETY: the same, and so is the log.
            unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, attributes) }.ok();
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            tracing::debug!("{name}: {}", crate::error::last_lines(&log));
        }
        loaded
    }
}

/// Places probes, given as file offsets and cookies, in one process.
pub fn attach_multi(
    program: &OwnedFd,
    path: &CStr,
    sites: &[(u64, u64)],
    pid: u32,
    on_return: bool,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<_>, Vec<_>) = sites.iter().copied().unzip();
    let attributes = LinkCreate {
        program: program.as_raw_fd(),
        attach_type: ATTACH_TYPE,
        path: path.as_ptr() as u64,
        offsets: offsets.as_ptr() as u64,
        cookies: cookies.as_ptr() as u64,
        count: length(sites)?,
        flags: if on_return { ON_RETURN } else { 0 },
        pid,
        ..LinkCreate::zeroed()
    };
    // SAFETY: the path and both lists are alive, and that long.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, attributes) }
}

/// Places one probe, given as a file offset and a cookie, in one process.
pub fn attach_event(
    program: &OwnedFd,
    path: &CStr,
    (offset, cookie): (u64, u64),
    pid: u32,
    on_return: bool,
) -> io::Result<OwnedFd> {
    let source = std::fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let event = EventOpen {
        source: source.trim().parse().map_err(io::Error::other)?,
        size: length(&[(); size_of::<EventOpen>()])?,
        config: on_return.into(),
        path: path.as_ptr() as u64,
        offset,
        ..EventOpen::zeroed()
    };
    // SAFETY: the attributes say how long they are, and the path is alive.
    let event = unsafe {
        opened(libc::syscall(
            libc::SYS_perf_event_open,
            &raw const event,
            pid,
            -1,
            -1,
            PERF_FLAG_FD_CLOEXEC,
        ))
    }?;
    let attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    let link = EventLink {
        program: program.as_raw_fd(),
        event: event.as_raw_fd(),
        attach_type,
        link_flags: 0,
        cookie,
    };
    // SAFETY: it holds no address. The link keeps the event open.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, link) }
}

/// Whether `uprobe_multi` links exist here, and cover all threads of a process.
///
/// Early ones fired for one thread only. The fix (Linux 6.10, and stable kernels) also began to
/// refuse a negative pid before looking at the path, which tells the two apart.
pub fn multi_works() -> bool {
    // Not a real probe, whose maps would from then on refuse programs for the other kind of link.
    let return_zero: [u64; 2] = [0xb7, 0x95];
    let attributes = ProgramLoad {
        program_type: bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32,
        instruction_count: 2,
        instructions: return_zero.as_ptr() as u64,
        license: c"Dual MIT/GPL".as_ptr() as u64,
        attach_type: ATTACH_TYPE,
        ..ProgramLoad::zeroed()
    };
    // SAFETY: the instructions and the licence are alive, and that long.
    let Ok(program) = &(unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, attributes) }) else { return false };
    let error = |pid| {
        attach_multi(program, c"/", &[(0, 0)], pid, false)
            .err()
            .and_then(|error| error.raw_os_error())
    };
    error(std::process::id()) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}
