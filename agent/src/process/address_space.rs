//! Which code is where in one process.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use super::files;
use super::libraries::{Libraries, Library};
use crate::failure::Failures;
use crate::native::Place;

const MOST_MAPPINGS: usize = 16_384;

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Line {
    addresses: Range<u64>,
    offset: u64,
    inode: u64,
    /// As the process sees it; only ever shown, or opened inside its root.
    path: Rc<Path>,
}

impl Line {
    /// `None` for a mapping that is not executable.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let (addresses, permissions) = (fields.next()?, fields.next()?);
        (permissions.get(2) == Some(&b'x')).then_some(())?;
        let number =
            |field: &[u8], radix| u64::from_str_radix(str::from_utf8(field).ok()?, radix).ok();
        let (start, end) = addresses.split_at(addresses.iter().position(|byte| *byte == b'-')?);
        let (offset, inode) = (number(fields.next()?, 16)?, number(fields.nth(1)?, 10)?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let path = Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)));
        Some(Self {
            addresses: number(start, 16)?..number(&end[1..], 16)?,
            offset,
            inode,
            path: path.into(),
        })
    }
}

#[derive(Clone)]
struct Mapping {
    line: Line,
    /// The file, and what is added to its addresses here.
    file: Option<(Rc<Library>, u64)>,
}

/// The executable mappings of a process, in order of address.
#[derive(Clone, Default)]
pub struct AddressSpace(Vec<Mapping>);

impl AddressSpace {
    /// Reads a process's mappings, reusing what has not changed. `None` if it has none, or is gone.
    pub fn reread(&self, pid: u32, libraries: &mut Libraries, failures: &Failures) -> Option<Self> {
        let mut lines = Vec::new();
        for text in files::mappings(pid)? {
            lines.extend(Line::parse(&text.ok()?).filter(|_| lines.len() < MOST_MAPPINGS));
        }
        let mappings = lines.into_iter().map(|line| {
            if let Some(known) = self
                .mapping(line.addresses.start)
                .filter(|known| known.line == line && known.file.is_some())
            {
                return known.clone();
            }
            let Range { start, end } = line.addresses;
            let library = if line.inode == 0 {
                (*line.path == *Path::new("[vdso]") && start > u32::MAX.into())
                    .then(|| libraries.vdso())
                    .flatten()
            } else {
                libraries.open(
                    &files::mapped_file(pid, start, end),
                    &line.path.file_name().unwrap_or_default().to_string_lossy(),
                    failures,
                )
            };
            let file = library.and_then(|library| {
                let in_file = line.offset..line.offset.saturating_add(end.saturating_sub(start));
                let bias = start.wrapping_sub(library.module.elf.address_of_mapping(&in_file)?);
                Some((library, bias))
            });
            Mapping { line, file }
        });
        Some(Self(mappings.collect())).filter(|space| !space.0.is_empty())
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        let after = self.0.partition_point(|mapping| mapping.line.addresses.start <= address);
        Some(&self.0[after.checked_sub(1)?])
            .filter(|mapping| mapping.line.addresses.contains(&address))
    }

    pub fn locate(&self, address: u64) -> Place<'_> {
        match self.mapping(address) {
            Some(Mapping { file: Some((library, bias)), .. }) => {
                Place::File(&library.module, address.wrapping_sub(*bias))
            }
            Some(_) => Place::Generated,
            None => Place::Unmapped,
        }
    }

    /// What `/proc` calls the memory at an address, such as `[uprobes]` or a file's name.
    pub fn name_at(&self, address: u64) -> Option<&OsStr> {
        self.mapping(address)?.line.path.file_name()
    }

    /// Each mapped file, with what is added to its addresses. One with several mappings is repeated.
    pub fn loaded(&self) -> impl Iterator<Item = &(Rc<Library>, u64)> {
        self.0.iter().filter_map(|mapping| mapping.file.as_ref())
    }

    pub fn libraries(&self) -> impl Iterator<Item = &Rc<Library>> {
        self.loaded().map(|(library, _)| library)
    }

    pub fn paths(&self) -> Vec<&Path> {
        self.0
            .iter()
            .filter(|mapping| mapping.line.inode != 0)
            .map(|mapping| &*mapping.line.path)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_loses_the_note_that_it_was_deleted() {
        let line =
            Line::parse(b"7f00-8f00 r-xp 00002000 fe:00 42      /opt/my libs/a\xff.so (deleted)")
                .unwrap();
        assert_eq!((line.addresses, line.offset, line.inode), (0x7f00..0x8f00, 0x2000, 42));
        assert_eq!(line.path.as_os_str().as_bytes(), b"/opt/my libs/a\xff.so");
        assert_eq!(Line::parse(b"7f00-8f00 rwxp 00000000 00:00 0 ").unwrap().inode, 0);
        assert_eq!(Line::parse(b"7f00-8f00 rw-p 00000000 fe:00 42 /a.so"), None);
    }
}
