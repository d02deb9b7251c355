//! The job's own glibc: its functions, which of its code is harmless, and its unused room.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Sym, Version};
use warpwatch_ebpf::PAGE_BYTES;

use super::InjectError;
use super::job::Job;
use super::stub::{IMPORTS, Stub};
use crate::native::{Module, contained};
use crate::process::{AddressSpace, Library};
use crate::x86_64::jumps_out;

const LIBC: &str = "libc.so.6";
pub const LOADER: &str = "ld-linux-x86-64.so.2";
/// Before 2.34 these held parts of what is now in libc.
const PARTS: [&str; 4] = [LIBC, "libpthread.so.0", "libdl.so.2", "librt.so.1"];
/// The files that may take the stub, best first. None is unloaded from a process that uses CUDA.
const HOSTS: [&str; 6] = [LIBC, LOADER, PARTS[1], PARTS[2], PARTS[3], "libm.so.6"];
/// It came with glibc 2.28.
const SINCE_2_28: &str = "fcntl64";

/// The functions that hold none of the locks that `pthread_create` takes while they wait.
const WAITS: &str = "\
    __poll_chk __ppoll_chk __read_chk __recv_chk __recvfrom_chk __fgets_chk __fread_chk __uflow \
    accept accept4 clock_nanosleep cnd_timedwait cnd_wait epoll_pwait epoll_pwait2 epoll_wait \
    eventfd_read fgetc fgets fread getc getchar getdelim getline nanosleep pause poll ppoll \
    pselect pthread_barrier_wait pthread_clockjoin_np pthread_cond_clockwait \
    pthread_cond_timedwait pthread_cond_wait pthread_join pthread_timedjoin_np read readv recv \
    recvfrom sched_yield select sem_clockwait sem_timedwait sem_wait semop semtimedop sigsuspend \
    sigtimedwait sigwait sigwaitinfo sleep syscall thrd_sleep usleep wait wait4 waitid waitpid";
/// Bounds the search for the functions that those jump to.
const MOST_WAITS: usize = 512;
const LONGEST_WAIT: u64 = 16 << 10;

/// A file, and what is added to its addresses.
type Loaded = (Rc<Library>, u64);

pub struct Glibc {
    parts: Vec<Loaded>,
    /// Where the waiting functions are in the process.
    waits: Vec<Range<u64>>,
}

fn named<'a>(space: &'a AddressSpace, soname: &'a str) -> impl Iterator<Item = &'a Loaded> {
    space.loaded().filter(move |(library, _)| library.module.elf.soname() == Some(soname))
}

impl Glibc {
    pub fn find(space: &AddressSpace) -> Result<Self, InjectError> {
        let (libc, bias) = named(space, LIBC).next().ok_or(InjectError::NotGlibc)?;
        libc.module.elf.exported("gnu_get_libc_version").ok_or(InjectError::NotGlibc)?;
        libc.module.elf.exported(SINCE_2_28).ok_or(InjectError::OldGlibc)?;
        if named(space, LIBC).any(|(_, other)| other != bias) {
            return Err(InjectError::SeveralGlibcs);
        }
        let parts: Vec<_> =
            PARTS.iter().filter_map(|soname| named(space, soname).next().cloned()).collect();
        let waits = parts.iter().flat_map(|(library, bias)| {
            let waits = contained(|| waits_in(&library.module)).unwrap_or_default();
            waits
                .into_iter()
                .map(|wait| wait.start.wrapping_add(*bias)..wait.end.wrapping_add(*bias))
        });
        Ok(Self { waits: waits.collect(), parts })
    }

    pub fn owns(&self, module: &Module) -> bool {
        self.parts.iter().any(|(library, _)| std::ptr::eq(&raw const library.module, module))
    }

    pub fn is_wait(&self, address: u64) -> bool {
        self.waits.iter().any(|wait| wait.contains(&address))
    }

    /// The address of a symbol of this version, or else of its default one.
    pub fn resolve(&self, name: &[u8], version: Option<&Version<'_>>) -> Option<u64> {
        self.parts.iter().find_map(|(library, bias)| {
            Some(
                contained(|| lookup(library.module.elf.file(), name, version))?.wrapping_add(*bias),
            )
        })
    }

    /// Finds the stub a place: the end of the last page of some code, which that code does not fill.
    pub fn stub(&self, job: &Job, space: &AddressSpace) -> Result<Stub, InjectError> {
        let mut imports = [0; IMPORTS.len()];
        for (address, name) in imports.iter_mut().zip(IMPORTS) {
            *address = self
                .resolve(name.as_bytes(), None)
                .ok_or_else(|| InjectError::MissingFunction(name.to_owned()))?;
        }
        let code = Stub::code(imports);
        let program = space.loaded().filter(|(library, _)| job.runs(&library.module.file));
        let mut hosts = HOSTS.iter().flat_map(|soname| named(space, soname)).chain(program);
        let address = hosts.find_map(|(library, bias)| {
            let (address, original) = contained(|| room_in(library.module.elf.file(), code.len()))?;
            let (address, mut present) = (address.wrapping_add(*bias), vec![0; code.len()]);
            space.name_at(address)?;
            job.memory.read_exact_at(&mut present, address).ok()?;
            // An earlier load may have written any part of the stub. Other bytes are someone else's.
            let is_free = present.iter().enumerate().all(|(at, byte)| {
                *byte == code[at] || *byte == original.get(at).copied().unwrap_or(0)
            });
            is_free.then_some(address)
        });
        Ok(Stub { address: address.ok_or(InjectError::NoRoom)?, code })
    }
}

fn lookup(file: &[u8], name: &[u8], version: Option<&Version<'_>>) -> Option<u64> {
    let sections = FileHeader64::<LE>::parse(file).ok()?.sections(LE, file).ok()?;
    let symbols = sections.symbols(LE, file, elf::SHT_DYNSYM).ok()?;
    let (versions, (table, _)) =
        (sections.versions(LE, file).ok()??, sections.gnu_hash(LE, file).ok()??);
    let (_, symbol) = table.find(LE, name, elf::gnu_hash(name), version, &symbols, &versions)?;
    // An IFUNC's address is that of its resolver, which only the job could run.
    let is_plain = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_OBJECT);
    (is_plain && !symbol.is_undefined(LE)).then(|| symbol.st_value(LE))
}

/// Every version of each waiting function, and the unnamed ones to which they pass their calls on.
fn waits_in(module: &Module) -> Option<Vec<Range<u64>>> {
    let file = module.elf.file();
    let sections = FileHeader64::<LE>::parse(file).ok()?.sections(LE, file).ok()?;
    let symbols = sections.symbols(LE, file, elf::SHT_DYNSYM).ok()?;
    let names: rustc_hash::FxHashSet<_> = WAITS.split(' ').map(str::as_bytes).collect();
    let mut pending: Vec<_> = (symbols.iter().take(1 << 16))
        .filter(|symbol| !symbol.is_undefined(LE))
        .filter(|symbol| symbols.symbol_name(LE, symbol).is_ok_and(|name| names.contains(name)))
        .map(|symbol| symbol.st_value(LE))
        .collect();
    let mut waits: Vec<Range<u64>> = Vec::new();
    while let Some(address) = pending.pop().filter(|_| waits.len() < MOST_WAITS) {
        let is_new = |function: &Range<u64>| !waits.contains(function);
        let Some(function) = module.function_range(address).filter(is_new) else { continue };
        let length = usize::try_from((function.end - function.start).min(LONGEST_WAIT)).ok()?;
        pending.extend(jumps_out(module.elf.bytes_at(function.start, length)?, function.start));
        waits.push(function);
    }
    Some(waits)
}

/// The address of the last bytes of a page of code that no segment uses, and the file's bytes there.
fn room_in(file: &[u8], length: usize) -> Option<(u64, &[u8])> {
    let segments = FileHeader64::<LE>::parse(file).ok()?.program_headers(LE, file).ok()?;
    let loads = || segments.iter().take(256).filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
    loads().filter(|segment| segment.p_flags(LE) == elf::PF_R | elf::PF_X).find_map(|code| {
        let end = code.p_vaddr(LE).checked_add(code.p_memsz(LE))?;
        let end = end.checked_next_multiple_of(PAGE_BYTES as u64)?;
        let start = end.checked_sub(length as u64)?;
        let is_used = loads().any(|other| {
            other.p_vaddr(LE) < end && start < other.p_vaddr(LE).saturating_add(other.p_memsz(LE))
        });
        let offset = start.checked_sub(code.p_vaddr(LE))?.checked_add(code.p_offset(LE))?;
        (!is_used).then_some((start, file.get(usize::try_from(offset).ok()?..).unwrap_or_default()))
    })
}
