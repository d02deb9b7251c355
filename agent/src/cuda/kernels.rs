//! What each of a process's kernel handles is called.
//!
//! In order of trust: the name that the handle was asked for by, what the compiler left in the
//! program, a pointer inside the handle, and what a burst saw it run. Failing all, it has no name.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use warpwatch_profile::Frame;

use super::name_pointer::NamePointers;
use super::names::CompiledNames;
use crate::native::demangle;
use crate::process::{AddressSpace, Named, ProcessMemory};
use crate::symbol::Symbol;

/// Bounds the memory for one process. Further kernels have no name.
const MOST_BYTES: usize = 16 << 20;
/// How many of a kernel's stacks are searched for its name before giving up.
const MOST_SEARCHES: u8 = 3;

#[derive(Default)]
struct Kernel {
    /// As the driver was given it. Demangled when first launched, since most kernels never are.
    mangled: Option<Rc<str>>,
    name: Option<Rc<Symbol>>,
    searches: u8,
}

/// Where evidence of names is looked for.
pub struct Sources<'a> {
    pub space: &'a AddressSpace,
    pub memory: ProcessMemory,
    pub pointers: &'a mut NamePointers,
}

impl<'a> Sources<'a> {
    /// The build id of the process's driver.
    fn driver(&self) -> Option<&'a str> {
        let mut drivers = self
            .space
            .libraries()
            .filter(|library| library.cuda.as_ref().is_some_and(|cuda| cuda.is_driver));
        drivers.next().map(|library| library.module.elf.build_id.as_str())
    }
}

#[derive(Default)]
pub struct Kernels {
    by_handle: FxHashMap<u64, Kernel>,
    bytes: usize,
    compiled: CompiledNames,
}

impl Kernels {
    fn kernel(&mut self, handle: u64) -> Option<&mut Kernel> {
        if !self.by_handle.contains_key(&handle) {
            self.bytes += 2 * size_of::<Kernel>();
            (self.bytes < MOST_BYTES).then_some(())?;
        }
        Some(self.by_handle.entry(handle).or_default())
    }

    pub fn mangled(&self, handle: u64) -> Option<Rc<str>> {
        self.by_handle.get(&handle)?.mangled.clone()
    }

    /// Takes in a handle that the driver has given out, for a kernel of this name if that is known.
    pub fn handed_out(&mut self, handle: u64, mangled: Option<Rc<str>>) {
        let length =
            |mangled: &Option<Rc<str>>| mangled.as_ref().map_or(0, |mangled| mangled.len());
        self.bytes = (self.bytes + length(&mangled)).saturating_sub(length(&self.mangled(handle)));
        let mangled = mangled.filter(|_| self.bytes < MOST_BYTES);
        if let Some(kernel) = self.kernel(handle) {
            *kernel = Kernel { mangled, ..Kernel::default() };
        }
    }

    /// Learns what it can from the stack of a launch.
    pub fn sampled(&mut self, handle: u64, stack: &Named, sources: &mut Sources<'_>) {
        let Some(kernel) = self.kernel(handle).filter(|kernel| kernel.searches < MOST_SEARCHES)
        else {
            return;
        };
        kernel.searches += 1;
        let asked_for = kernel.mangled.as_deref().map(demangle);
        let Some(name) = asked_for.or_else(|| {
            self.compiled.find(
                handle,
                (&stack.stack, &stack.addresses),
                sources.space,
                sources.memory,
            )
        }) else {
            self.name(handle, sources);
            return;
        };
        if let Some(driver) = sources.driver() {
            sources.pointers.check(driver, sources.memory, handle, &name);
        }
        let name = Some(Symbol::new(Frame::gpu(name)));
        self.by_handle
            .entry(handle)
            .and_modify(|kernel| (kernel.name, kernel.searches) = (name, MOST_SEARCHES));
    }

    /// Takes in the name of the kernel that a burst saw a handle run, unless it has one.
    pub fn taught(&mut self, handle: u64, name: &str, sources: &mut Sources<'_>) {
        if self.name(handle, sources).is_some() {
            return;
        }
        // With the place of the pointer confirmed, kernels that ran outside the burst get names too.
        if let Some(driver) = sources.driver() {
            sources.pointers.check(driver, sources.memory, handle, name);
        }
        self.bytes += name.len();
        if let Some(kernel) = self.by_handle.get_mut(&handle).filter(|_| self.bytes < MOST_BYTES) {
            kernel.name = Some(Symbol::new(Frame::gpu(name)));
        }
    }

    /// A kernel's name, by the best evidence that there is by now.
    pub fn name(&mut self, handle: u64, sources: &Sources<'_>) -> Option<Rc<Symbol>> {
        let kernel = self.kernel(handle)?;
        if kernel.name.is_none() {
            let inside = || sources.pointers.read(sources.driver()?, sources.memory, handle);
            kernel.name = kernel
                .mangled
                .as_deref()
                .map(demangle)
                .or_else(inside)
                .map(|name| Symbol::new(Frame::gpu(name)));
        }
        kernel.name.clone()
    }

    /// The name that a handle has now, without looking inside it: it may be another kernel's already.
    pub fn known_name(&self, handle: u64) -> Option<Rc<Symbol>> {
        let kernel = self.by_handle.get(&handle)?;
        kernel
            .name
            .clone()
            .or_else(|| Some(Symbol::new(Frame::gpu(demangle(kernel.mangled.as_deref()?)))))
    }
}
