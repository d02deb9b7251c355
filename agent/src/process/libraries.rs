//! The files that watched processes have mapped. Each is opened once, however many map it.

use std::fs::{File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use rustix::fs::MemfdFlags;

use super::{ProcessMemory, files};
use crate::cuda::CudaLibrary;
use crate::failure::{Failure, Failures};
use crate::native::Module;
use crate::python::Interpreter;

/// A program or shared library, and what it is to the profiler.
pub struct Library {
    pub module: Module,
    pub python: Option<Interpreter>,
    pub cuda: Option<CudaLibrary>,
}

impl Library {
    pub fn open(file: File, name: &str) -> Result<Rc<Self>, Failure> {
        let module = Module::open(file, name.to_owned())?;
        let python = Interpreter::detect(&module);
        if let Some(Interpreter { version, layout: None, .. }) = &python {
            warn_once(version);
        }
        Ok(Rc::new(Self { python, cuda: CudaLibrary::detect(&module), module }))
    }
}

fn warn_once(version: &str) {
    static WARNED: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
    if let Ok(mut warned) = WARNED.lock()
        && warned.len() < 64
        && !warned.iter().any(|known| known == version)
    {
        warned.push(version.to_owned());
        tracing::warn!(
            "Python {version} is not supported, so its stacks have native frames only; 3.9 to 3.15 are"
        );
    }
}

/// Changes when a file is replaced or written over.
#[derive(PartialEq, Eq, Hash)]
struct FileId([u64; 5]);

impl FileId {
    fn of(file: &Metadata) -> Self {
        Self([
            file.dev(),
            file.ino(),
            file.size(),
            file.mtime().cast_unsigned(),
            file.mtime_nsec().cast_unsigned(),
        ])
    }
}

struct Entry {
    /// `None` for a file that is not ELF.
    library: Option<Rc<Library>>,
    was_used: bool,
}

#[derive(Default)]
pub struct Libraries {
    files: FxHashMap<FileId, Entry>,
    vdso: std::cell::OnceCell<Option<Rc<Library>>>,
}

impl Libraries {
    /// The file behind one of `/proc/PID/map_files`.
    ///
    /// That link leads to the very file that is mapped, deleted or not, so no path of the target's
    /// is ever resolved and no symlink in its root can lead elsewhere.
    pub fn open(&mut self, link: &Path, name: &str, failures: &Failures) -> Option<Rc<Library>> {
        let path = files::handle(link);
        let is_gone = path
            .as_ref()
            .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)));
        let path = path
            .inspect_err(|_| failures.add(Failure::LibraryUnreadable, (!is_gone).into()))
            .ok()?;
        let details = path.metadata().ok().filter(Metadata::is_file)?;
        let entry = self.files.entry(FileId::of(&details)).or_insert_with(|| {
            let file = files::reopen(&path, false).map_err(|_| Failure::LibraryUnreadable);
            let library = file.and_then(|file| Library::open(file, name));
            Entry {
                library: library.inspect_err(|failure| failures.note(*failure)).ok(),
                was_used: true,
            }
        });
        entry.was_used = true;
        entry.library.clone()
    }

    /// The kernel's own library, which is in no file and is the same in every 64-bit process.
    pub fn vdso(&self) -> Option<Rc<Library>> {
        let copy = || {
            // SAFETY: it only reads a value that the kernel passed to this process.
            let address = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
            let mut bytes = vec![0; 64 << 10];
            let length = ProcessMemory(std::process::id()).read_some(address, &mut bytes);
            let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
            file.write_all(&bytes[..length]).ok()?;
            Library::open(file, "[vdso]").ok()
        };
        self.vdso.get_or_init(copy).clone()
    }

    /// Closes the files that no process has mapped since the last call. An open file would keep a
    /// deleted library's space, and a container's mount, in use.
    pub fn close_unused(&mut self) {
        self.files.retain(|_, entry| {
            let is_mapped =
                entry.library.as_ref().is_some_and(|library| Rc::strong_count(library) > 1);
            std::mem::take(&mut entry.was_used) || is_mapped
        });
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }
}
