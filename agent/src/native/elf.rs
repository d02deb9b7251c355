//! The parts of an ELF file that the agent uses. The file is untrusted, and is read in place.

use std::ffi::CStr;
use std::fmt::Write;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable};

type Header = FileHeader64<LE>;

/// A part of the file that is loaded into memory.
struct Segment {
    address: u64,
    file: Range<u64>,
    executable: bool,
}

/// A defined symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElfSymbol {
    pub address: u64,
    pub size: u64,
}

impl ElfSymbol {
    fn of(symbol: &Sym64<LE>) -> Option<Self> {
        (!symbol.is_undefined(LE))
            .then(|| Self { address: symbol.st_value(LE), size: symbol.st_size(LE) })
    }

    pub fn range(self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

/// An ELF file. Addresses are the file's own, before it is moved to where a process has it.
pub struct Elf {
    bytes: memmap2::Mmap,
    segments: Vec<Segment>,
    /// In hexadecimal; empty if there is none.
    pub build_id: String,
    pub(super) eh_frame_header: Option<u64>,
}

impl Elf {
    pub(super) fn parse(bytes: memmap2::Mmap) -> Option<Self> {
        let header = Header::parse(&*bytes)
            .ok()
            .filter(|header| header.e_machine(LE) == crate::x86_64::ELF_MACHINE)?;
        let (mut segments, mut build_id, mut eh_frame_header) = (Vec::new(), String::new(), None);
        for program in header.program_headers(LE, &*bytes).ok()?.iter().take(256) {
            let (address, (offset, size)) = (program.p_vaddr(LE), program.file_range(LE));
            let executable = program.p_flags(LE) & elf::PF_X != 0;
            match program.p_type(LE) {
                elf::PT_LOAD => segments.push(Segment {
                    address,
                    file: offset..offset.checked_add(size)?,
                    executable,
                }),
                elf::PT_GNU_EH_FRAME => eh_frame_header = Some(address),
                _ => {}
            }
            let notes = program
                .notes(LE, &*bytes)
                .ok()
                .flatten()
                .into_iter()
                .flatten()
                .take(64)
                .map_while(Result::ok);
            for note in notes.filter(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            }) {
                build_id.clear();
                note.desc()
                    .iter()
                    .take(64)
                    .try_for_each(|byte| write!(build_id, "{byte:02x}"))
                    .ok()?;
            }
        }
        Some(Self { bytes, segments, build_id, eh_frame_header })
    }

    /// The whole file.
    pub fn file(&self) -> &[u8] {
        &self.bytes
    }

    /// The address of the first byte of an executable mapping of these bytes of the file.
    pub fn address_of_mapping(&self, mapped: &Range<u64>) -> Option<u64> {
        let overlaps =
            |segment: &&Segment| segment.file.start < mapped.end && mapped.start < segment.file.end;
        let segment =
            self.segments.iter().filter(overlaps).max_by_key(|segment| segment.executable)?;
        Some(segment.address.wrapping_sub(segment.file.start).wrapping_add(mapped.start))
    }

    fn locate(&self, address: u64) -> Option<(&Segment, u64)> {
        self.segments.iter().find_map(|segment| {
            let offset = address.checked_sub(segment.address)?.checked_add(segment.file.start)?;
            segment.file.contains(&offset).then_some((segment, offset))
        })
    }

    /// Where in the file an instruction is.
    pub fn code_offset(&self, address: u64) -> Option<u64> {
        self.locate(address).filter(|(segment, _)| segment.executable).map(|(_, offset)| offset)
    }

    /// The bytes from an address to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let (segment, offset) = self.locate(address)?;
        self.bytes.get(usize::try_from(offset).ok()?..usize::try_from(segment.file.end).ok()?)
    }

    pub fn bytes_at(&self, address: u64, length: usize) -> Option<&[u8]> {
        self.bytes_from(address)?.get(..length)
    }

    /// A symbol's bytes, up to a limit.
    pub fn bytes_of(&self, symbol: ElfSymbol, most: usize) -> Option<&[u8]> {
        self.bytes_at(symbol.address, usize::try_from(symbol.size).ok()?.min(most))
    }

    fn sections(&self) -> SectionTable<'_, Header> {
        Header::parse(&*self.bytes)
            .and_then(|header| header.sections(LE, &*self.bytes))
            .unwrap_or_default()
    }

    /// A section's address and bytes.
    pub fn section(&self, name: &str) -> Option<(u64, &[u8])> {
        let (_, section) = self.sections().section_by_name(LE, name.as_bytes())?;
        Some((section.sh_addr(LE), section.data(LE, &*self.bytes).ok()?))
    }

    /// The name by which programs ask for this library.
    pub fn soname(&self) -> Option<&str> {
        let entries = self.section(".dynamic")?.1.as_chunks::<16>().0.iter().take(1024);
        let mut entries = entries.map(|entry| bytemuck::pod_read_unaligned::<[u64; 2]>(entry));
        let [_, at] =
            entries.find(|[tag, _]| *tag == u64::try_from(elf::DT_SONAME).unwrap_or(0))?;
        CStr::from_bytes_until_nul(self.section(".dynstr")?.1.get(usize::try_from(at).ok()?..)?)
            .ok()?
            .to_str()
            .ok()
    }

    fn symbol_table(&self, kind: u32) -> SymbolTable<'_, Header> {
        self.sections().symbols(LE, &*self.bytes, kind).unwrap_or_default()
    }

    /// Whether the file has lost the names of the functions that it does not export.
    pub fn is_stripped(&self) -> bool {
        self.symbol_table(elf::SHT_SYMTAB).is_empty()
    }

    /// A symbol that the file exports. This is a hash lookup, cheap enough for every library.
    pub fn exported(&self, name: &str) -> Option<ElfSymbol> {
        super::contained(|| self.hashed(name))
    }

    fn hashed(&self, name: &str) -> Option<ElfSymbol> {
        let (sections, name) = (self.sections(), name.as_bytes());
        let (symbols, versions) =
            (self.symbol_table(elf::SHT_DYNSYM), object::read::elf::VersionTable::default());
        let found = match sections.gnu_hash(LE, &*self.bytes).ok()? {
            Some((table, _)) => {
                table.find(LE, name, elf::gnu_hash(name), None, &symbols, &versions)
            }
            None => sections.hash(LE, &*self.bytes).ok()??.0.find(
                LE,
                name,
                elf::hash(name),
                None,
                &symbols,
                &versions,
            ),
        };
        ElfSymbol::of(found?.1)
    }

    /// The symbols, exported or not, whose names start with a prefix. This reads the whole table.
    pub fn symbols_starting_with<'a>(
        &'a self,
        prefixes: &'a [&str],
    ) -> impl Iterator<Item = (&'a str, ElfSymbol)> {
        let table = self.symbol_table(elf::SHT_SYMTAB);
        let strings = self
            .sections()
            .section(table.string_section())
            .and_then(|names| names.data(LE, &*self.bytes));
        let strings = strings.unwrap_or_default();
        table.symbols().iter().filter_map(move |symbol| {
            let text = strings.get(symbol.st_name(LE) as usize..)?;
            prefixes.iter().any(|prefix| text.starts_with(prefix.as_bytes())).then_some(())?;
            let text = &text[..text.len().min(1 << 16)];
            Some((str::from_utf8(&text[..memchr::memchr(0, text)?]).ok()?, ElfSymbol::of(symbol)?))
        })
    }
}
