//! One program or shared library, with what has been looked up in it so far.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, Symbolize};
use rustc_hash::FxHashMap;
use warpwatch_profile::Frame;

use super::cfi::{Registers, Row, Stuck, UnwindTable};
use super::contain::contained;
use super::demangle;
use super::elf::Elf;
use super::mapped;
use super::unwind::StackCopy;
use crate::failure::Failure;
use crate::symbol::Symbol;

/// A cache is emptied at this size. Return addresses repeat, but a leaf can be at any instruction.
const MOST_CACHED: usize = 8192;

/// A function as a stack shows it.
#[derive(Clone)]
pub struct Function {
    pub symbol: Rc<Symbol>,
    /// False if it is shown by its offset.
    pub is_named: bool,
}

/// A program or shared library. Addresses are the file's own.
pub struct Module {
    /// The file's name, without its folder.
    pub name: String,
    pub file: File,
    pub elf: Elf,
    unwind_table: OnceCell<Option<UnwindTable>>,
    symbols: OnceCell<Option<ElfResolver>>,
    rows: RefCell<FxHashMap<u64, Option<Rc<Row>>>>,
    functions: RefCell<FxHashMap<u64, Function>>,
}

fn cached<V: Clone>(
    cache: &RefCell<FxHashMap<u64, V>>,
    address: u64,
    make: impl FnOnce() -> V,
) -> V {
    if let Some(known) = cache.borrow().get(&address) {
        return known.clone();
    }
    let made = make();
    let mut cache = cache.borrow_mut();
    if cache.len() >= MOST_CACHED {
        cache.clear();
    }
    cache.entry(address).or_insert(made).clone()
}

impl Module {
    /// Maps a file and reads its headers. All else is read when it is first needed.
    pub fn open(file: File, name: String) -> Result<Self, Failure> {
        let bytes = mapped::map(&file).map_err(|_| Failure::LibraryUnreadable)?;
        Ok(Self {
            name,
            file,
            elf: Elf::parse(bytes).ok_or(Failure::LibraryCorrupt)?,
            unwind_table: OnceCell::new(),
            symbols: OnceCell::new(),
            rows: RefCell::default(),
            functions: RefCell::default(),
        })
    }

    fn unwind_table(&self) -> Option<&UnwindTable> {
        self.unwind_table.get_or_init(|| UnwindTable::find(&self.elf)).as_ref()
    }

    pub(super) fn row(&self, address: u64) -> Option<Rc<Row>> {
        cached(&self.rows, address, || {
            contained(|| self.unwind_table()?.row(&self.elf, address)).map(Rc::new)
        })
    }

    pub(super) fn apply(
        &self,
        row: &Row,
        callee: &Registers,
        stack: &StackCopy<'_>,
    ) -> Result<Registers, Stuck> {
        self.unwind_table().ok_or(Stuck::Invalid)?.apply(&self.elf, row, callee, stack)
    }

    /// Whether an address is in the code to which a signal handler returns.
    pub fn is_signal_return(&self, address: u64) -> bool {
        self.row(address).is_some_and(|row| row.is_signal)
    }

    /// The function that holds an address, by its unwind entry.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        self.function_before(address).filter(|range| range.contains(&address))
    }

    fn function_before(&self, address: u64) -> Option<Range<u64>> {
        contained(|| self.unwind_table()?.function_before(&self.elf, address))
    }

    /// The start and the mangled name of the function that holds an address.
    pub fn symbol_at(&self, address: u64) -> Option<(u64, &str)> {
        let open = || ElfResolver::open(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok();
        let symbols = self.symbols.get_or_init(|| contained(open)).as_ref()?;
        let found = contained(|| symbols.find_sym(address, &FindSymOpts::Basic).ok()?.ok())?;
        // A symbol with no size covers only as far as the next function that is known to begin.
        let next_function = || self.function_before(address).map(|range| range.start);
        let overreaches =
            found.size.is_none() && next_function().is_some_and(|start| start > found.addr);
        (!overreaches && !found.name.is_empty()).then_some((found.addr, found.name))
    }

    /// The function that holds an address.
    pub fn function(&self, address: u64) -> Function {
        cached(&self.functions, address, || {
            let symbol = self.symbol_at(address);
            // With no entry of its own, code is keyed by where the unlisted stretch begins.
            let start = symbol.map(|(start, _)| start).or_else(|| {
                let before = self.function_before(address)?;
                Some(if before.contains(&address) { before.start } else { before.end })
            });
            let make = || {
                let frame = match symbol {
                    Some((_, name)) => Frame::native(demangle(name), &self.name),
                    None => {
                        Frame::unnamed_native(start.unwrap_or(0), &self.name, &self.elf.build_id)
                    }
                };
                Function { symbol: Symbol::new(frame), is_named: symbol.is_some() }
            };
            // Every address in a function shares one name.
            match symbol {
                Some((start, _)) if start != address => cached(&self.functions, start, make),
                _ => make(),
            }
        })
    }
}
