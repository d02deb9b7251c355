//! Names Python frames: reads a code object's function, file and line table, and remembers them.

use std::rc::Rc;

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use warpwatch_ebpf::python::{self, CodeHead, Layout, Memory, Walk};
use warpwatch_ebpf::record;
use warpwatch_profile::Frame;

use super::lines;
use crate::failure::Failure;
use crate::symbol::Symbol;

/// Longer names are cut.
const LONGEST_TEXT: usize = 1024;
/// Lines past this much of a table are unknown.
const LONGEST_TABLE: usize = 256 << 10;
/// A process's cache is emptied at this size, and fills again from the code that is still alive.
const MOST_BYTES: usize = 4 << 20;

/// A Python object: the start that the probe copied, if any, and the live process for the rest.
struct Object<'a, M> {
    address: u64,
    copied: &'a [u8],
    memory: &'a M,
}

impl<M: Memory> Object<'_, M> {
    /// The bytes at an offset. If the object has since been freed, only those that were copied.
    fn bytes(&self, offset: u8, length: usize) -> Vec<u8> {
        let copied = self.copied.get(offset.into()..).unwrap_or_default();
        if let Some(whole) = copied.get(..length) {
            return whole.to_vec();
        }
        let mut live = vec![0; length];
        let is_same = self.memory.read(self.address.wrapping_add(offset.into()), &mut live)
            && live.starts_with(copied);
        if is_same { live } else { copied.to_vec() }
    }

    fn number(&self, offset: u8) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(offset, 8).try_into().ok()?))
    }

    fn length(&self, layout: &Layout) -> Option<usize> {
        usize::try_from(self.number(layout.object_length)?).ok()
    }

    /// A `str`, whose characters take one, two or four bytes each.
    fn text(&self, layout: &Layout) -> Option<String> {
        let state = self.number(layout.string_state)? >> layout.string_kind_shift;
        let (width, is_compact, is_ascii) =
            (usize::try_from(state & 7).ok()?, state & 8 != 0, state & 16 != 0);
        (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
        let length = self.length(layout)?;
        let start = if is_ascii { layout.string_ascii_data } else { layout.string_wide_data };
        let bytes = self.bytes(start, length.min(LONGEST_TEXT) * width);
        let characters = bytes.chunks_exact(width).map(|unit| {
            let number = unit.iter().rev().fold(0, |number, byte| number << 8 | u32::from(*byte));
            // A file name that is not UTF-8 has lone surrogates.
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        let cut = (bytes.len() / width < length).then_some('…');
        (length == 0 || !bytes.is_empty()).then(|| characters.chain(cut).collect())
    }
}

struct Code {
    name: String,
    file: String,
    first_line: u32,
    first_traceable: u32,
    table: Vec<u8>,
    /// Whether `table` is all of it. Before 3.10, a table's end cannot be told from its contents.
    is_whole: bool,
    symbols: FxHashMap<i32, Rc<Symbol>>,
}

impl Code {
    fn read(
        head: &CodeHead,
        copies: [&[u8]; 3],
        layout: &Layout,
        memory: &impl Memory,
    ) -> Option<Self> {
        let object = |address, copied| Object { address, copied, memory };
        let lines = object(head.lines, copies[2]);
        let length = lines.length(layout)?;
        let table = lines.bytes(layout.bytes_data, length.min(LONGEST_TABLE));
        Some(Self {
            name: object(head.name, copies[0]).text(layout)?,
            file: object(head.file, copies[1]).text(layout)?,
            first_line: head.first_line,
            first_traceable: head.first_traceable,
            is_whole: table.len() == length,
            table,
            symbols: FxHashMap::default(),
        })
    }

    /// What a symbol of this code costs, roughly.
    fn symbol_bytes(&self) -> usize {
        192 + self.name.len() + self.file.len()
    }
}

/// The code objects of one process that have been seen in stacks.
#[derive(Default)]
pub struct CodeCache {
    known: FxHashMap<(u64, u32), Code>,
    bytes: usize,
}

impl CodeCache {
    fn insert(&mut self, head: &CodeHead, code: Code) {
        self.bytes += code.symbol_bytes() + code.table.len();
        self.known.insert((head.address, head.fingerprint), code);
    }

    /// Takes in a code object that a probe has copied.
    pub fn learn(&mut self, record: &record::Code, layout: &Layout, memory: &impl Memory) {
        let copies = [record.name.bytes(), record.file.bytes(), record.lines.bytes()];
        if let Some(code) = Code::read(&record.head, copies, layout, memory) {
            self.insert(&record.head, code);
        }
    }

    /// Keeps the cache within its limit. Call it between stacks, so that none loses its own code.
    pub fn trim(&mut self) {
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
    }

    /// Reads from the live process what the probe could not, or what has been forgotten.
    fn read_live(
        &mut self,
        frame: &python::Frame,
        layout: &Layout,
        memory: &impl Memory,
    ) -> Option<(u64, u32)> {
        let mut walk = Walk::zeroed();
        walk.start(layout, 0, 0);
        walk.read_code(memory, frame.code)?;
        // The probe has no fingerprint for code that was paged out, and such code is not short-lived.
        [0, walk.code.fingerprint].contains(&frame.fingerprint).then_some(())?;
        let key = (frame.code, walk.code.fingerprint);
        if !self.known.contains_key(&key) {
            self.insert(&walk.code, Code::read(&walk.code, [&[]; 3], layout, memory)?);
        }
        Some(key)
    }

    /// Names a frame. `None` for one that has not begun to run, which Python does not show either.
    pub fn symbol(
        &mut self,
        frame: &python::Frame,
        layout: &Layout,
        memory: &impl Memory,
    ) -> Result<Option<Rc<Symbol>>, Failure> {
        let key = Some((frame.code, frame.fingerprint)).filter(|key| self.known.contains_key(key));
        let key = key.or_else(|| self.read_live(frame, layout, memory));
        let code =
            key.and_then(|key| self.known.get_mut(&key)).ok_or(Failure::PythonCodeUnreadable)?;
        if layout.minor >= 11 && i64::from(frame.instruction) < 2 * i64::from(code.first_traceable)
        {
            return Ok(None);
        }
        let cost = code.symbol_bytes();
        let symbol = code.symbols.entry(frame.instruction).or_insert_with(|| {
            self.bytes += cost;
            let line = lines::line(layout.minor, &code.table, code.first_line, frame.instruction);
            let line = line.filter(|_| code.is_whole || layout.minor >= 10);
            Symbol::new(Frame::python(&code.name, &code.file, line.unwrap_or(0)))
        });
        Ok(Some(symbol.clone()))
    }
}
