//! Unwinds a copy of a native stack. It is a pure function of the copy and the mapped files.
//!
//! Unwind entries carry most stacks to their root. Hand-written assembly and generated code have
//! none, so there the copy is scanned for a return address from which the rest does unwind. A stale
//! address can pass that test, so the spot is marked as a gap.

use super::cfi::{Registers, Stuck};
use super::module::Module;
use crate::failure::Failure;
use crate::x86_64::dwarf::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use crate::x86_64::{LONGEST_CALL, ends_with_call};

/// The most frames in one stack.
const MOST_FRAMES: usize = 2048;
/// The most steps for one stack, those of abandoned attempts included.
const MOST_STEPS: usize = 3 * MOST_FRAMES;
/// Where the root is past the end of the copy, a scan is believed after this many good steps.
const CONVINCING_STEPS: usize = 6;

/// What is mapped at an address.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// A file, and the address as the file has it.
    File(&'a Module, u64),
    /// Executable memory with no readable file behind it.
    Generated,
    Unmapped,
}

/// The live part of a thread's stack.
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// Where the whole stack ends, which may be past the copy; 0 if that is not known.
    pub end: u64,
    /// Whether the copy stopped at the size limit.
    pub is_cut: bool,
}

impl StackCopy<'_> {
    pub(super) fn word(&self, address: u64) -> Result<u64, Stuck> {
        let offset = usize::try_from(address.wrapping_sub(self.start)).unwrap_or(usize::MAX);
        let bytes = self.bytes.get(offset..).and_then(<[u8]>::first_chunk);
        bytes.map(|bytes| u64::from_ne_bytes(*bytes)).ok_or(Stuck::Outside(address))
    }

    fn copy_end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    /// Whether an address is on the stack, but past what was copied.
    fn is_beyond_copy(&self, address: u64) -> bool {
        address.saturating_add(8) > self.copy_end()
            && if self.end == 0 { self.is_cut } else { address < self.end }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NativeFrame {
    /// An address inside the instruction that is running, or the call that is waiting.
    pub address: u64,
    /// The lowest address of the frame's part of the stack.
    pub stack_pointer: u64,
    /// Frames may be missing between this one and its callee.
    pub after_gap: bool,
}

/// How far the frames go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Root,
    Lost(Failure),
}

struct Unwinder<'a, 'm, F: Fn(u64) -> Place<'m>> {
    stack: &'a StackCopy<'a>,
    locate: F,
    frames: Vec<NativeFrame>,
    steps: usize,
}

/// Returns the frames, leaf first.
pub fn unwind<'m>(
    registers: &warpwatch_ebpf::Registers,
    stack: &StackCopy<'_>,
    locate: impl Fn(u64) -> Place<'m>,
) -> (Vec<NativeFrame>, End) {
    let mut unwinder = Unwinder { stack, locate, frames: Vec::with_capacity(128), steps: 0 };
    let mut registers = crate::x86_64::dwarf_registers(registers);
    let mut end = unwinder.follow(&mut registers, false);
    // Code that keeps frame pointers but has no entries, such as Go's, is followed a frame at a time.
    let mut may_scan = true;
    while let End::Lost(
        Failure::NoUnwindEntry | Failure::BadUnwindEntry | Failure::UnmappedAddress,
    ) = end
    {
        if std::mem::take(&mut may_scan)
            && let Some(end) = unwinder.scan(&registers)
        {
            return (unwinder.frames, end);
        }
        match unwinder.by_frame_pointer(&registers) {
            Some(caller) => registers = caller,
            None => break,
        }
        end = unwinder.follow(&mut registers, true);
    }
    (unwinder.frames, end)
}

/// Returns the frames, leaf first, only if unwind entries alone lead to the root.
pub fn unwind_exactly<'m>(
    registers: &warpwatch_ebpf::Registers,
    stack: &StackCopy<'_>,
    locate: impl Fn(u64) -> Place<'m>,
) -> Option<Vec<NativeFrame>> {
    let mut unwinder = Unwinder { stack, locate, frames: Vec::new(), steps: 0 };
    let end = unwinder.follow(&mut crate::x86_64::dwarf_registers(registers), false);
    (end == End::Root).then_some(unwinder.frames)
}

impl<'m, F: Fn(u64) -> Place<'m>> Unwinder<'_, 'm, F> {
    /// Adds frames for as long as unwind entries lead on, and leaves the last one's registers.
    fn follow(&mut self, registers: &mut Registers, mut is_return: bool) -> End {
        loop {
            self.steps += 1;
            if self.frames.len() >= MOST_FRAMES || self.steps > MOST_STEPS {
                return End::Lost(Failure::StackTooDeep);
            }
            let stack_pointer = registers[STACK_POINTER];
            // A call that never returns can be the last instruction of its function.
            let address = registers[RETURN_ADDRESS].wrapping_sub(is_return.into());
            let place = (self.locate)(address);
            if !matches!(place, Place::Unmapped) || self.frames.is_empty() {
                self.frames.push(NativeFrame { address, stack_pointer, after_gap: false });
            }
            // The dynamic loader's first function has no entry, but nothing can be above it.
            let at_top = self.stack.end != 0 && stack_pointer.saturating_add(16) >= self.stack.end;
            let (module, row) = match place {
                Place::File(module, in_file) if let Some(row) = module.row(in_file) => {
                    (module, row)
                }
                Place::Unmapped => return End::Lost(Failure::UnmappedAddress),
                _ if at_top => return End::Root,
                _ => return End::Lost(Failure::NoUnwindEntry),
            };
            if row.is_root {
                return End::Root;
            }
            match module.apply(&row, registers, self.stack) {
                // A signal handler may run on a stack of its own, which is all that was copied.
                Ok(caller) if row.is_signal && self.stack.word(caller[STACK_POINTER]).is_err() => {
                    *registers = caller;
                    let address = caller[RETURN_ADDRESS];
                    self.frames.push(NativeFrame {
                        address,
                        stack_pointer: stack_pointer.saturating_add(1),
                        after_gap: false,
                    });
                    return End::Lost(Failure::StackUnreadable);
                }
                // `vfork` keeps its return address in a register, so a leaf's frame can be empty.
                Ok(caller)
                    if caller[STACK_POINTER] >= stack_pointer.saturating_add(is_return.into()) =>
                {
                    *registers = caller;
                }
                Err(Stuck::Outside(address))
                    if self.stack.is_beyond_copy(address) || self.stack.bytes.is_empty() =>
                {
                    return End::Lost(if self.stack.is_cut {
                        Failure::StackTooDeep
                    } else {
                        Failure::StackUnreadable
                    });
                }
                _ => return End::Lost(Failure::BadUnwindEntry),
            }
            is_return = !row.is_signal;
        }
    }

    /// Whether an address follows a call, or `None` if its code cannot be read.
    fn follows_call(&self, address: u64) -> Option<bool> {
        match (self.locate)(address.wrapping_sub(1)) {
            Place::File(module, last) => {
                let code = last
                    .checked_sub(LONGEST_CALL as u64 - 1)
                    .and_then(|at| module.elf.bytes_at(at, LONGEST_CALL));
                Some(code.is_some_and(ends_with_call))
            }
            Place::Generated => None,
            Place::Unmapped => Some(false),
        }
    }

    /// Adds the frames from the nearest return address that leads to the root, if there is one.
    fn scan(&mut self, callee: &Registers) -> Option<End> {
        let known = self.frames.len();
        let last = if self.stack.end == 0 {
            self.stack.copy_end()
        } else {
            self.stack.end.min(self.stack.copy_end())
        };
        let first = callee[STACK_POINTER].max(self.stack.start).checked_next_multiple_of(8)?;
        for slot in (first..last).step_by(8) {
            let address = self.stack.word(slot).ok()?;
            if self.follows_call(address) != Some(true) {
                continue;
            }
            // The caller may need its frame pointer, which is untouched or else was pushed first.
            let pushed = self
                .stack
                .word(slot.wrapping_sub(8))
                .ok()
                .filter(|pushed| (slot..last).contains(pushed));
            for frame_pointer in [pushed, Some(callee[FRAME_POINTER])].into_iter().flatten() {
                let mut caller = *callee;
                (caller[RETURN_ADDRESS], caller[STACK_POINTER], caller[FRAME_POINTER]) =
                    (address, slot + 8, frame_pointer);
                let end = self.follow(&mut caller, true);
                let convincing =
                    self.frames.len() >= known + CONVINCING_STEPS && self.steps <= MOST_STEPS;
                if self.frames.len() > known
                    && (end == End::Root || end == End::Lost(Failure::StackTooDeep) && convincing)
                {
                    self.frames[known].after_gap = true;
                    return Some(end);
                }
                self.frames.truncate(known);
            }
            (self.steps <= MOST_STEPS).then_some(())?;
        }
        None
    }

    fn by_frame_pointer(&self, callee: &Registers) -> Option<Registers> {
        let frame = Some(callee[FRAME_POINTER])
            .filter(|frame| *frame >= callee[STACK_POINTER] && frame % 8 == 0)?;
        let mut caller = *callee;
        caller[FRAME_POINTER] = self.stack.word(frame).ok()?;
        caller[RETURN_ADDRESS] = self.stack.word(frame.checked_add(8)?).ok()?;
        caller[STACK_POINTER] = frame.checked_add(16)?;
        (self.follows_call(caller[RETURN_ADDRESS]) != Some(false)).then_some(caller)
    }
}

#[cfg(test)]
mod tests;
