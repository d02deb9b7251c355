//! Lays a library out as the dynamic loader would, so that the job's own loader is never entered.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, Sym, Version};
use warpwatch_ebpf::PAGE_BYTES;

use super::InjectError::{self, BadLibrary, MissingFunction};
use super::stub::{ENTRY_FROM_END, READY_FROM_END, Ticket};

const ENTRY: &[u8] = b"InitializeInjection";
const LARGEST_IMAGE: usize = 16 << 20;
const CORRUPT: InjectError = BadLibrary("it is not a valid x86-64 shared library");

/// A library as it will be in one process, but for its own address.
pub struct Image {
    pub ticket: Ticket,
    /// Up to the ready word.
    bytes: Vec<u8>,
    /// The words to which its address is to be added.
    relative: Vec<usize>,
}

impl From<object::Error> for InjectError {
    fn from(_: object::Error) -> Self {
        CORRUPT
    }
}

fn index(number: u64) -> Result<usize, InjectError> {
    usize::try_from(number).ok().filter(|index| *index < LARGEST_IMAGE).ok_or(CORRUPT)
}

impl Image {
    /// `resolve` gives the address of a symbol in the process.
    pub fn link(
        library: &[u8],
        resolve: impl Fn(&[u8], Option<&Version<'_>>) -> Option<u64>,
    ) -> Result<Self, InjectError> {
        let header = FileHeader64::<LE>::parse(library)?;
        if (header.e_type(LE), header.e_machine(LE)) != (elf::ET_DYN, elf::EM_X86_64) {
            return Err(CORRUPT);
        }
        let mut image = Self::lay_out(library, header.program_headers(LE, library)?)?;
        image.describe_itself();

        let sections = header.sections(LE, library)?;
        let symbols = sections.symbols(LE, library, elf::SHT_DYNSYM)?;
        let versions = sections.versions(LE, library)?.unwrap_or_default();
        if sections
            .iter()
            .any(|section| matches!(section.sh_type(LE), elf::SHT_RELR | elf::SHT_REL))
        {
            return Err(BadLibrary("its relocations are packed"));
        }
        let tables = sections.iter().filter_map(|section| section.rela(LE, library).ok()?);
        for relocation in tables.flat_map(|(table, _)| table) {
            let (at, addend) = (index(relocation.r_offset(LE))?, relocation.r_addend(LE));
            match (relocation.r_type(LE, false), relocation.symbol(LE, false)) {
                (elf::R_X86_64_RELATIVE, _) => image.set_relative(at, addend.cast_unsigned())?,
                (elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_64, Some(id)) => {
                    let symbol = symbols.symbol(id)?;
                    if !symbol.is_undefined(LE) {
                        image.set_relative(at, symbol.st_value(LE).wrapping_add_signed(addend))?;
                        continue;
                    }
                    let name = symbols.symbol_name(LE, symbol)?;
                    let version = versions.version(versions.version_index(LE, id))?;
                    let address = resolve(name, version).or(symbol.is_weak().then_some(0));
                    let missing = || MissingFunction(String::from_utf8_lossy(name).into_owned());
                    image.set(at, address.ok_or_else(missing)?.wrapping_add_signed(addend))?;
                }
                _ => return Err(BadLibrary("it has a relocation of an unsupported kind")),
            }
        }

        let entry = symbols.iter().find(|symbol| {
            !symbol.is_undefined(LE) && symbols.symbol_name(LE, symbol) == Ok(ENTRY)
        });
        let entry = entry.ok_or(BadLibrary("it does not export InitializeInjection"))?;
        image.set_relative(image.ticket.bytes() - ENTRY_FROM_END, entry.st_value(LE))?;
        Ok(image)
    }

    /// The image has two parts: all that is read or run, and then all that is written.
    fn lay_out(library: &[u8], segments: &[ProgramHeader64<LE>]) -> Result<Self, InjectError> {
        if segments.iter().any(|segment| segment.p_type(LE) == elf::PT_TLS) {
            return Err(BadLibrary("it has thread-local storage"));
        }
        let (mut bytes, mut code_bytes) = (Vec::new(), 0);
        for segment in segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD) {
            let start = index(segment.p_vaddr(LE))?;
            let end = start + index(segment.p_memsz(LE))?;
            let is_writable = segment.p_flags(LE) & elf::PF_W != 0;
            let in_order =
                if is_writable { code_bytes <= start } else { bytes.len() <= code_bytes };
            if !in_order || start < bytes.len() {
                return Err(BadLibrary("its data does not follow its code, on pages of its own"));
            }
            if !is_writable {
                code_bytes = end.next_multiple_of(PAGE_BYTES);
            }
            bytes.resize(start, 0);
            bytes.extend(segment.data(LE, library).map_err(|()| CORRUPT)?);
            bytes.resize(end, 0);
        }
        let size = (bytes.len().max(code_bytes) + ENTRY_FROM_END).next_multiple_of(PAGE_BYTES);
        bytes.resize(size - READY_FROM_END, 0);
        let pages = |bytes| u16::try_from(bytes / PAGE_BYTES).map_err(|_| CORRUPT);
        let ticket = Ticket {
            pages: pages(size)?,
            code_pages: pages(code_bytes)?,
            nonce: fastrand::u32(..),
        };
        Ok(Self { ticket, bytes, relative: Vec::new() })
    }

    /// Makes the headers true of the image as a file, so that profilers can unwind through it.
    fn describe_itself(&mut self) -> Option<()> {
        let (header, _) = object::from_bytes_mut::<FileHeader64<LE>>(&mut self.bytes).ok()?;
        header.e_shoff.set(LE, 0);
        header.e_shnum.set(LE, 0);
        header.e_shstrndx.set(LE, 0);
        let (start, count) = (index(header.e_phoff(LE)).ok()?, header.e_phnum(LE).into());
        let table = self.bytes.get_mut(start..)?;
        for segment in object::slice_from_bytes_mut::<ProgramHeader64<LE>>(table, count).ok()?.0 {
            segment.p_offset = segment.p_vaddr;
        }
        Some(())
    }

    fn set(&mut self, at: usize, value: u64) -> Result<(), InjectError> {
        self.bytes.get_mut(at..at + 8).ok_or(CORRUPT)?.copy_from_slice(&value.to_le_bytes());
        Ok(())
    }

    fn set_relative(&mut self, at: usize, value: u64) -> Result<(), InjectError> {
        self.relative.push(at);
        self.set(at, value)
    }

    /// The image's bytes up to the ready word, for the address at which it is mapped.
    pub fn at(&self, base: u64) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &at in &self.relative {
            let word: u64 = bytemuck::pod_read_unaligned(&self.bytes[at..at + 8]);
            bytes[at..at + 8].copy_from_slice(&word.wrapping_add(base).to_le_bytes());
        }
        bytes
    }
}
