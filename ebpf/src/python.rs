//! Walks a thread's CPython frames, one bounded step at a time.
//!
//! The thread's state is found in the interpreter's list, by thread pointer, because the "current
//! thread state" is null while the GIL is released. Each step reads a whole struct at once: a read
//! costs far more than the bytes in it.

use bytemuck::{Pod, Zeroable};

use crate::record::MAX_PYTHON_FRAMES;

/// The most steps spent looking for a thread: one for each thread state or interpreter.
pub const MAX_THREAD_STEPS: usize = 2048;
/// The most steps spent on frames: from 3.12, each call from C adds a frame that is not shown.
pub const MAX_FRAME_STEPS: usize = 2 * MAX_PYTHON_FRAMES + 2;

/// The memory of the process that is being walked.
pub trait Memory {
    /// Fills `into` from `address`, and says whether all of it could be read.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
}

/// Where one build of CPython keeps things. Offsets are in bytes, and named `struct_member`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "most fields are offsets that their names describe")]
pub struct Layout {
    pub runtime_interpreters: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub interpreter_collecting: u32,
    /// The GIL in the runtime; from 3.12, a pointer to it in the interpreter.
    pub gil: u32,
    /// The 12 of 3.12.
    pub minor: u8,
    pub gil_holder: u8,
    pub gil_locked: u8,
    pub thread_next: u8,
    pub thread_id: u8,
    /// The innermost frame; in 3.11 and 3.12, a `_PyCFrame` that points to it.
    pub thread_frame: u8,
    pub cframe_frame: u8,
    pub cframe_previous: u8,
    pub frame_previous: u8,
    pub frame_code: u8,
    /// `f_lasti`; from 3.11, a pointer into the bytecode.
    pub frame_instruction: u8,
    /// `is_entry` in 3.11, and `owner` later.
    pub frame_entry: u8,
    /// Which copy of the bytecode runs, in free-threaded builds from 3.14; otherwise 0.
    pub frame_copy_index: u8,
    pub code_copies: u8,
    pub code_name: u8,
    pub code_file: u8,
    pub code_lines: u8,
    pub code_first_line: u8,
    pub code_first_traceable: u8,
    pub code_bytecode: u8,
    pub object_length: u8,
    pub bytes_data: u8,
    pub string_state: u8,
    pub string_kind_shift: u8,
    pub string_ascii_data: u8,
    pub string_wide_data: u8,
    /// How much of a frame holds the fields above.
    pub frame_bytes: u8,
    /// How much of a code object does.
    pub code_bytes: u8,
}

/// One Python frame, innermost first in a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    /// The address of its code object.
    pub code: u64,
    /// If C called this frame, an address in that call's native frame; otherwise 0.
    /// Before 3.11 C calls every frame, and there is no such address.
    pub anchor: u64,
    /// See [`CodeHead::fingerprint`].
    pub fingerprint: u32,
    /// Its offset in the bytecode, in bytes; negative before the first instruction.
    pub instruction: i32,
}

/// The fields of a code object that name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CodeHead {
    /// Where the code object is.
    pub address: u64,
    /// Where its name is.
    pub name: u64,
    /// Where its file's name is.
    pub file: u64,
    /// Where its line table is.
    pub lines: u64,
    /// The line that the table starts from.
    pub first_line: u32,
    /// The first instruction at which a frame is complete enough for Python to show it.
    pub first_traceable: u32,
    /// A hash of what the addresses point to, since freed addresses are reused at once.
    /// It is 0 if some of that was paged out.
    pub fingerprint: u32,
    /// Unused.
    pub padding: u32,
}

/// What a walk found, besides frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    /// The address of the thread's GIL, or 0.
    pub gil: u64,
    /// How many frames there are.
    pub frames: u32,
    /// The constants of this type, combined.
    pub flags: u32,
}

impl Outcome {
    /// There was an interpreter to walk.
    pub const WALKED: u32 = 1;
    /// A read failed, or there were too many threads, so outer frames may be missing.
    pub const BROKEN: u32 = 2;
    /// There were more frames than the limit.
    pub const TRUNCATED: u32 = 4;
    /// The thread holds the GIL.
    pub const HOLDS_GIL: u32 = 8;
    /// The interpreter is collecting garbage.
    pub const COLLECTING: u32 = 16;

    /// Whether a flag is set.
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// The start of a struct. Any `u8` offset lies inside it, which the verifier can see.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Buffer([u64; 32]);

impl Buffer {
    #[inline(always)]
    fn fill(&mut self, memory: &impl Memory, address: u64, length: u8) -> Option<()> {
        memory.read(address, &mut bytemuck::bytes_of_mut(self)[..usize::from(length)]).then_some(())
    }

    #[inline(always)]
    fn word(&self, offset: u8) -> u64 {
        self.0[usize::from(offset / 8)]
    }

    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "takes four bytes out of eight")]
    fn half(&self, offset: u8) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }

    #[inline(always)]
    fn pointer(&mut self, memory: &impl Memory, base: u64, offset: u32) -> Option<u64> {
        self.fill(memory, base.wrapping_add(u64::from(offset)), 8)?;
        Some(self.0[0])
    }

    /// Mixes the first hundred bytes or so of a string or bytes object into a hash.
    #[inline(always)]
    fn digest(
        &mut self,
        memory: &impl Memory,
        object: u64,
        layout: &Layout,
        is_text: bool,
        hash: u64,
    ) -> Option<u64> {
        const BYTES: u8 = 160;
        if self.fill(memory, object, BYTES).is_none() {
            // The object may end just before a page that is not mapped.
            *self = Self::zeroed();
            self.fill(memory, object, u8::try_from(object.wrapping_neg() % 4096).ok()?.min(BYTES))?;
        }
        let (mut length, mut data) = (self.word(layout.object_length), layout.bytes_data);
        if is_text {
            let state = self.half(layout.string_state) >> (layout.string_kind_shift % 32);
            length = length.wrapping_mul((state & 7).into());
            data = if state & 16 == 0 { layout.string_wide_data } else { layout.string_ascii_data };
        }
        let mut hash = mix(mix(hash, object), length);
        for index in 0..13 {
            if u64::from(index * 8) >= length || data.wrapping_add(index * 8) >= BYTES {
                break;
            }
            hash = mix(hash, self.word(data.wrapping_add(index * 8)));
        }
        Some(hash)
    }
}

/// One round of a hash that is good enough to tell objects apart.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// What a step along the frames did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It added a frame, whose code is [`Walk::code`].
    Frame,
    /// It passed a frame that is not shown.
    Skipped,
    /// There are no more.
    Done,
}

/// A walk in progress: [`Self::start`], then [`Self::seek_thread`] until it returns false, then
/// [`Self::next_frame`] until it is done.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    /// What has been found so far.
    pub outcome: Outcome,
    /// The code of the frame that was added last.
    pub code: CodeHead,
    layout: Layout,
    runtime: u64,
    thread_pointer: u64,
    interpreter: u64,
    thread: u64,
    cframe: u64,
    frame: u64,
    buffer: Buffer,
}

impl Walk {
    /// Begins a walk of the thread with this thread pointer.
    #[inline(always)]
    pub fn start(&mut self, layout: &Layout, runtime: u64, thread_pointer: u64) {
        // Stays broken unless the search for the thread comes to an end.
        self.outcome = Outcome { gil: 0, frames: 0, flags: Outcome::WALKED | Outcome::BROKEN };
        (self.layout, self.runtime, self.thread_pointer) = (*layout, runtime, thread_pointer);
        (self.interpreter, self.thread, self.cframe, self.frame) = (0, 0, 0, 0);
    }

    /// Looks at one more interpreter or thread state, and says whether to go on.
    #[inline(always)]
    pub fn seek_thread(&mut self, memory: &impl Memory) -> bool {
        let more =
            if self.thread == 0 { self.next_interpreter(memory) } else { self.try_thread(memory) };
        if more == Some(false) {
            self.outcome.flags &= !Outcome::BROKEN;
        }
        more == Some(true)
    }

    #[inline(always)]
    fn next_interpreter(&mut self, memory: &impl Memory) -> Option<bool> {
        let Self { layout, buffer, .. } = self;
        self.interpreter = match self.interpreter {
            0 => buffer.pointer(memory, self.runtime, layout.runtime_interpreters)?,
            previous => buffer.pointer(memory, previous, layout.interpreter_next)?,
        };
        if self.interpreter != 0 {
            self.thread = buffer.pointer(memory, self.interpreter, layout.interpreter_threads)?;
        }
        Some(self.interpreter != 0)
    }

    #[inline(always)]
    fn try_thread(&mut self, memory: &impl Memory) -> Option<bool> {
        let Self { layout, buffer, .. } = self;
        buffer.fill(memory, self.thread, layout.thread_id.wrapping_add(8))?;
        let next = buffer.word(layout.thread_next);
        if buffer.word(layout.thread_id) == self.thread_pointer {
            self.frame = buffer.word(layout.thread_frame);
            if layout.cframe_previous != 0 {
                self.cframe = core::mem::take(&mut self.frame);
                self.frame = buffer.pointer(memory, self.cframe, layout.cframe_frame.into())?;
            }
            self.read_gil(memory);
            // A state with no frame may be one that this thread has made for another.
            if self.frame != 0 {
                return Some(false);
            }
        }
        self.thread = next;
        Some(true)
    }

    #[inline(always)]
    fn read_gil(&mut self, memory: &impl Memory) -> Option<()> {
        let Self { layout, buffer, outcome, .. } = self;
        outcome.gil = match layout.minor {
            ..12 => self.runtime.wrapping_add(layout.gil.into()),
            _ => buffer.pointer(memory, self.interpreter, layout.gil)?,
        };
        buffer.fill(memory, outcome.gil, 32)?;
        if buffer.word(layout.gil_holder) == self.thread && buffer.half(layout.gil_locked) == 1 {
            outcome.flags |= Outcome::HOLDS_GIL;
            buffer.pointer(memory, self.interpreter, layout.interpreter_collecting)?;
            outcome.flags |= if buffer.half(0) == 0 { 0 } else { Outcome::COLLECTING };
        }
        Some(())
    }

    /// Takes one step outward, and adds what it finds to `frames`.
    #[inline(always)]
    pub fn next_frame(
        &mut self,
        memory: &impl Memory,
        frames: &mut [Frame; MAX_PYTHON_FRAMES],
    ) -> Step {
        /// `FRAME_OWNED_BY_CSTACK`, and from 3.14 `FRAME_OWNED_BY_INTERPRETER`.
        const FIRST_SHIM_OWNER: u32 = 3;
        let Self { layout, buffer, outcome, .. } = self;
        let address = core::mem::take(&mut self.frame);
        if address == 0 {
            return Step::Done;
        }
        if buffer.fill(memory, address, layout.frame_bytes).is_none() {
            outcome.flags |= Outcome::BROKEN;
            return Step::Done;
        }
        self.frame = buffer.word(layout.frame_previous);
        let entry = buffer.half(layout.frame_entry) & 0xff;
        if layout.minor >= 12 && entry >= FIRST_SHIM_OWNER {
            // The shim is a local variable of the C call that runs the frames inside it.
            let inner = &mut frames[outcome.frames.wrapping_sub(1) as usize % MAX_PYTHON_FRAMES];
            if outcome.frames != 0 && inner.anchor == 0 {
                inner.anchor = address;
            }
            return Step::Skipped;
        }
        if outcome.frames as usize >= MAX_PYTHON_FRAMES {
            outcome.flags |= Outcome::TRUNCATED;
            return Step::Done;
        }
        let frame = &mut frames[outcome.frames as usize % MAX_PYTHON_FRAMES];
        outcome.frames += 1;
        // From 3.14 the low bits are a tag.
        frame.code = buffer.word(layout.frame_code) & !7;
        let (pointer, index) =
            (buffer.word(layout.frame_instruction), buffer.half(layout.frame_instruction));
        let copy =
            if layout.frame_copy_index == 0 { 0 } else { buffer.half(layout.frame_copy_index) };

        frame.anchor = 0;
        if layout.minor == 11 && entry != 0 {
            frame.anchor = self.cframe;
            self.cframe =
                buffer.pointer(memory, self.cframe, layout.cframe_previous.into()).unwrap_or(0);
        }
        frame.instruction = match layout.minor {
            ..10 => index.cast_signed(),
            10 => index.cast_signed().wrapping_mul(2),
            _ => self.bytecode_offset(memory, frame.code, pointer, copy).unwrap_or(i32::MAX),
        };
        self.read_code(memory, frame.code);
        frame.fingerprint = self.code.fingerprint;
        Step::Frame
    }

    #[inline(always)]
    fn bytecode_offset(
        &mut self,
        memory: &impl Memory,
        code: u64,
        pointer: u64,
        copy: u32,
    ) -> Option<i32> {
        let mut start = code.wrapping_add(self.layout.code_bytecode.into());
        if copy != 0 {
            // A `_PyCodeArray`: its length, then a pointer to each copy.
            let copies = self.buffer.pointer(memory, code, self.layout.code_copies.into())?;
            start = self.buffer.pointer(memory, copies, copy.wrapping_mul(8).wrapping_add(8))?;
        }
        i32::try_from(pointer.wrapping_sub(start).cast_signed()).ok()
    }

    /// Reads the code object at an address into [`Self::code`].
    #[inline(always)]
    pub fn read_code(&mut self, memory: &impl Memory, address: u64) -> Option<()> {
        let Self { layout, buffer, code, .. } = self;
        (code.address, code.fingerprint) = (address, 0);
        buffer.fill(memory, address, layout.code_bytes)?;
        code.name = buffer.word(layout.code_name);
        code.file = buffer.word(layout.code_file);
        code.lines = buffer.word(layout.code_lines);
        code.first_line = buffer.half(layout.code_first_line);
        code.first_traceable =
            if layout.minor >= 11 { buffer.half(layout.code_first_traceable) } else { 0 };

        let hash = buffer.digest(memory, code.name, layout, true, code.first_line.into())?;
        let hash = buffer.digest(memory, code.file, layout, true, hash)?;
        let hash = buffer.digest(memory, code.lines, layout, false, hash)?;
        code.fingerprint = u32::try_from(mix(hash, 0) >> 32).ok()? | 1;
        Some(())
    }
}

const _: () = assert!(size_of::<Layout>() == 48);
const _: () = assert!(size_of::<Frame>() == 24);
const _: () = assert!(size_of::<CodeHead>() == 48);
