//! Where each version of CPython keeps things.
//!
//! Up to 3.12 the offsets are tables here. From 3.13 the interpreter publishes them in
//! `_Py_DebugOffsets`, and the tables say where to look in that. `testbed/python/layout.c` prints
//! the true values from a version's headers, and a test holds both kinds to them.

use bytemuck::Zeroable;
use warpwatch_ebpf::python::Layout;

/// The size of `struct _gil_runtime_state`, which holds all that a thread waiting for the GIL blocks on.
pub const GIL_BYTES: u64 = 208;

fn python_3_9() -> Layout {
    Layout {
        minor: 9,
        runtime_interpreters: 32,
        interpreter_next: 0,
        interpreter_threads: 8,
        interpreter_collecting: 816,
        gil: 352,
        gil_holder: 8,
        gil_locked: 16,
        thread_next: 8,
        thread_id: 176,
        thread_frame: 24,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 104,
        code_name: 112,
        code_file: 104,
        code_lines: 120,
        code_first_line: 40,
        object_length: 16,
        bytes_data: 32,
        string_state: 32,
        string_kind_shift: 2,
        string_ascii_data: 48,
        string_wide_data: 72,
        ..Layout::zeroed()
    }
}

fn python_3_10() -> Layout {
    Layout { minor: 10, frame_instruction: 96, ..python_3_9() }
}

fn python_3_11() -> Layout {
    Layout {
        minor: 11,
        runtime_interpreters: 40,
        interpreter_threads: 16,
        interpreter_collecting: 848,
        gil: 360,
        thread_id: 152,
        thread_frame: 56,
        cframe_frame: 8,
        cframe_previous: 16,
        frame_previous: 48,
        frame_instruction: 56,
        frame_entry: 68,
        code_name: 128,
        code_file: 112,
        code_lines: 136,
        code_first_line: 72,
        code_first_traceable: 168,
        code_bytecode: 184,
        ..python_3_10()
    }
}

fn python_3_12() -> Layout {
    Layout {
        minor: 12,
        interpreter_threads: 72,
        interpreter_collecting: 312,
        gil: 384,
        thread_id: 136,
        cframe_frame: 0,
        cframe_previous: 8,
        frame_previous: 8,
        frame_code: 0,
        frame_entry: 70,
        code_first_line: 68,
        code_first_traceable: 176,
        code_bytecode: 192,
        string_ascii_data: 40,
        string_wide_data: 56,
        ..python_3_11()
    }
}

/// The versions that publish their offsets, in the order of the columns below.
const PUBLISHING: [u8; 3] = [13, 14, 15];

/// Which word of `_Py_DebugOffsets` holds a value; 0 where a version lacks it.
mod word {
    pub const FREE_THREADED: [usize; 3] = [2, 2, 2];
    pub const INTERPRETERS: [usize; 3] = [5, 5, 5];
    pub const INTERPRETER_NEXT: [usize; 3] = [8, 8, 8];
    pub const THREADS: [usize; 3] = [9, 9, 9];
    pub const GC: [usize; 3] = [10, 11, 11];
    pub const GIL_POINTER: [usize; 3] = [14, 15, 15];
    pub const OWN_GIL: [usize; 3] = [15, 16, 16];
    pub const OWN_GIL_LOCKED: [usize; 3] = [17, 18, 18];
    pub const OWN_GIL_HOLDER: [usize; 3] = [18, 19, 19];
    pub const THREAD_NEXT: [usize; 3] = [21, 24, 24];
    pub const THREAD_FRAME: [usize; 3] = [23, 26, 26];
    pub const THREAD_ID: [usize; 3] = [24, 27, 30];
    pub const PREVIOUS: [usize; 3] = [29, 32, 40];
    pub const EXECUTABLE: [usize; 3] = [30, 33, 41];
    pub const INSTRUCTION: [usize; 3] = [31, 34, 42];
    pub const OWNER: [usize; 3] = [33, 36, 44];
    pub const COPY_INDEX: [usize; 3] = [0, 38, 46];
    pub const FILE: [usize; 3] = [35, 40, 48];
    pub const QUALIFIED_NAME: [usize; 3] = [37, 42, 50];
    pub const LINES: [usize; 3] = [38, 43, 51];
    pub const FIRST_LINE: [usize; 3] = [39, 44, 52];
    pub const BYTECODE: [usize; 3] = [43, 48, 56];
    pub const COPIES: [usize; 3] = [0, 49, 57];
    pub const LENGTH: [usize; 3] = [65, 75, 87];
    pub const BYTES_DATA: [usize; 3] = [66, 76, 88];
    pub const STRING_STATE: [usize; 3] = [68, 78, 90];
    pub const STRING_DATA: [usize; 3] = [70, 80, 92];
    pub const COLLECTING: [usize; 3] = [72, 82, 95];
}

/// `_PyRuntime` as the file has it, which begins with `_Py_DebugOffsets`.
struct Published<'a> {
    words: &'a [[u8; 8]],
    column: usize,
}

impl<'a> Published<'a> {
    fn new(minor: u8, runtime: &'a [u8]) -> Option<Self> {
        let column = PUBLISHING.iter().position(|known| *known == minor)?;
        runtime.starts_with(b"xdebugpy").then_some(Self { words: runtime.as_chunks().0, column })
    }

    fn get<T: TryFrom<u64>>(&self, word: [usize; 3]) -> Option<T> {
        match word[self.column] {
            0 => 0.try_into().ok(),
            index => u64::from_le_bytes(*self.words.get(index)?).try_into().ok(),
        }
    }

    fn layout(&self, minor: u8) -> Option<Layout> {
        let in_gil =
            |word| u8::try_from(self.get::<u32>(word)?.checked_sub(self.get(word::OWN_GIL)?)?).ok();
        let (bytecode, copies): (u8, u8) = (self.get(word::BYTECODE)?, self.get(word::COPIES)?);
        let layout = Layout {
            minor,
            runtime_interpreters: self.get(word::INTERPRETERS)?,
            interpreter_next: self.get(word::INTERPRETER_NEXT)?,
            interpreter_threads: self.get(word::THREADS)?,
            interpreter_collecting: self
                .get::<u32>(word::GC)?
                .checked_add(self.get(word::COLLECTING)?)?,
            gil: self.get(word::GIL_POINTER)?,
            gil_holder: in_gil(word::OWN_GIL_HOLDER)?,
            gil_locked: in_gil(word::OWN_GIL_LOCKED)?,
            thread_next: self.get(word::THREAD_NEXT)?,
            thread_id: self.get(word::THREAD_ID)?,
            thread_frame: self.get(word::THREAD_FRAME)?,
            frame_previous: self.get(word::PREVIOUS)?,
            frame_code: self.get(word::EXECUTABLE)?,
            frame_instruction: self.get(word::INSTRUCTION)?,
            frame_entry: self.get(word::OWNER)?,
            frame_copy_index: self.get(word::COPY_INDEX)?,
            code_copies: copies,
            code_name: self.get(word::QUALIFIED_NAME)?,
            code_file: self.get(word::FILE)?,
            code_lines: self.get(word::LINES)?,
            code_first_line: self.get(word::FIRST_LINE)?,
            // Not published: it comes just before `co_extra`, the last field that all builds have.
            code_first_traceable: if copies == 0 { bytecode } else { copies }.checked_sub(16)?,
            code_bytecode: bytecode,
            object_length: self.get(word::LENGTH)?,
            bytes_data: self.get(word::BYTES_DATA)?,
            string_state: self.get(word::STRING_STATE)?,
            // From 3.14, free-threaded builds give `interned` a whole byte.
            string_kind_shift: if minor >= 14 && self.get::<u64>(word::FREE_THREADED)? != 0 {
                8
            } else {
                2
            },
            string_ascii_data: self.get(word::STRING_DATA)?,
            string_wide_data: self.get::<u8>(word::STRING_DATA)?.checked_add(16)?,
            ..Layout::zeroed()
        };
        // A table of another shape, as in an alpha release, fails this near its end.
        let after_length = |offset: u8| offset.checked_sub(layout.object_length);
        (after_length(layout.bytes_data) == Some(16)
            && after_length(layout.string_ascii_data) == Some(24))
        .then_some(layout)
    }
}

/// Whether this is a build with no GIL, by the bytes of its `_PyRuntime`.
pub fn is_free_threaded(minor: u8, runtime: &[u8]) -> bool {
    Published::new(minor, runtime)
        .and_then(|table| table.get::<u64>(word::FREE_THREADED))
        .is_some_and(|flag| flag != 0)
}

/// The layout of CPython 3.`minor`, given the bytes of its `_PyRuntime`, if the version is known.
pub fn layout(minor: u8, runtime: &[u8]) -> Option<Layout> {
    let mut layout = match minor {
        9 => python_3_9(),
        10 => python_3_10(),
        11 => python_3_11(),
        12 => python_3_12(),
        _ => Published::new(minor, runtime)?.layout(minor)?,
    };
    let covering = |offsets: &[u8]| (offsets.iter().max()? & !7).checked_add(8);
    let Layout {
        frame_previous, frame_code, frame_instruction, frame_entry, frame_copy_index, ..
    } = layout;
    layout.frame_bytes =
        covering(&[frame_previous, frame_code, frame_instruction, frame_entry, frame_copy_index])?;
    layout.code_bytes = covering(&[
        layout.code_name,
        layout.code_file,
        layout.code_lines,
        layout.code_first_traceable,
    ])?;
    Some(layout)
}
