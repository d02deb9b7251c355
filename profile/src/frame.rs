//! One level of a stack, and its text form.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

/// Where a frame comes from. The numbers are those of the wire, the database and [`FrameId`].
///
/// [`FrameId`]: crate::FrameId
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum FrameKind {
    /// Imported text that fits no other kind.
    Other = 0,
    /// A line of a Python function.
    Python = 1,
    /// A function of a program or shared library.
    Native = 2,
    /// A GPU kernel.
    Gpu = 3,
    /// A remark in square brackets, such as `[gap]`.
    Marker = 4,
    /// A function of the Linux kernel.
    Linux = 5,
}

impl FrameKind {
    /// The kind with this number. One that a later release adds reads as [`Self::Other`].
    pub fn from_number(number: i32) -> Self {
        [Self::Python, Self::Native, Self::Gpu, Self::Marker, Self::Linux]
            .into_iter()
            .find(|kind| *kind as i32 == number)
            .unwrap_or(Self::Other)
    }
}

/// One level of a stack. Python frames are told apart by line, all others by function.
///
/// It displays in its folded form, and [`Frame::parse`] reads that back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    /// Where the frame comes from.
    pub kind: FrameKind,
    /// The function. A native function with no symbol is named by its start, as `0x1a2b0`.
    pub name: String,
    /// The source file of a Python frame, or the library's file name of a native one.
    pub file: String,
    /// The line of a Python frame; 0 where it is unknown.
    pub line: u32,
    /// Set only where the name is an address, which means nothing in another build.
    pub build_id: String,
}

/// How the names begin of the CUDA calls that wait for the device.
/// Any copy can wait, an asynchronous one too when its memory is pageable;
/// and freeing memory waits for the whole device.
const WAITING_CALLS: [&str; 11] = [
    "cuCtxSynchronize",
    "cuStreamSynchronize",
    "cuEventSynchronize",
    "cuMemcpy",
    "cuMemFree_v2",
    "cuMemFreeHost",
    "cudaDeviceSynchronize",
    "cudaStreamSynchronize",
    "cudaEventSynchronize",
    "cudaMemcpy",
    "cudaFreeHost",
];

impl Frame {
    /// Frames may be missing here.
    pub const GAP: &str = "[gap]";
    /// The stack was deeper than the limit, and its root is missing.
    pub const TRUNCATED: &str = "[truncated]";
    /// A GPU kernel for whose name there is no evidence.
    pub const UNNAMED_KERNEL: &str = "[unnamed kernel]";
    /// One launch of a CUDA graph.
    pub const GRAPH_REPLAY: &str = "[graph replay]";

    fn new(kind: FrameKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), file: String::new(), line: 0, build_id: String::new() }
    }

    /// A line of a Python function.
    pub fn python(name: impl Into<String>, file: impl Into<String>, line: u32) -> Self {
        Self { file: file.into(), line, ..Self::new(FrameKind::Python, name) }
    }

    /// A native function that has a symbol.
    pub fn native(name: impl Into<String>, library: impl Into<String>) -> Self {
        Self { file: library.into(), ..Self::new(FrameKind::Native, name) }
    }

    /// A native function that is known only by where it starts in one build of a library.
    pub fn unnamed_native(
        start: u64,
        library: impl Into<String>,
        build_id: impl Into<String>,
    ) -> Self {
        Self { build_id: build_id.into(), ..Self::native(format!("{start:#x}"), library) }
    }

    /// A GPU kernel.
    pub fn gpu(name: impl Into<String>) -> Self {
        Self::new(FrameKind::Gpu, name)
    }

    /// A function of the Linux kernel.
    pub fn linux(name: impl Into<String>) -> Self {
        Self::new(FrameKind::Linux, name)
    }

    /// A remark. The text includes its square brackets.
    pub fn marker(text: impl Into<String>) -> Self {
        Self::new(FrameKind::Marker, text)
    }

    /// Imported text that is kept as it came.
    pub fn other(text: impl Into<String>) -> Self {
        Self::new(FrameKind::Other, text)
    }

    /// Whether it is a CUDA call in which a thread waits for the device.
    pub fn is_waiting_call(&self) -> bool {
        self.kind == FrameKind::Native
            && (WAITING_CALLS.iter().any(|call| self.name.starts_with(call))
                || self.name == "cudaFree")
    }

    /// Reads a frame's folded form. Any text is a frame, and displays again as it was given.
    pub fn parse(text: &str) -> Self {
        if let Some((name, place)) = split_place(text) {
            return match (place, split_line(place)) {
                ("gpu", _) => Self::gpu(name),
                ("linux", _) => Self::linux(name),
                (_, Some((file, line))) => Self::python(name, file, line),
                (_, None) if place.as_bytes().ends_with(b".py") => Self::python(name, place, 0),
                (_, None) => Self::native(name, place),
            };
        }
        if text.starts_with('[') && text.ends_with(']') {
            Self::marker(text)
        } else {
            Self::other(text)
        }
    }
}

/// Splits `name (place)` at the bracket that matches the last one, since both may hold more.
fn split_place(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_suffix(')')?;
    let mut depth = 1_usize;
    let open = inside.bytes().rposition(|byte| {
        match byte {
            b')' => depth += 1,
            b'(' => depth -= 1,
            _ => {}
        }
        depth == 0
    })?;
    let (name, place) = (inside[..open].strip_suffix(' ')?, &inside[open + 1..]);
    (!name.is_empty() && !place.is_empty()).then_some((name, place))
}

fn split_line(place: &str) -> Option<(&str, u32)> {
    let (file, digits) = place.rsplit_once(':')?;
    let canonical = !file.is_empty() && !digits.starts_with(['0', '+']);
    Some((file, digits.parse().ok().filter(|_| canonical)?))
}

/// Text with the folded format's separators replaced, since that format has no escapes.
struct Folded<'a>(&'a str);

impl fmt::Display for Folded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(|c: char| c == ';' || c.is_control()) {
            return f.write_str(self.0);
        }
        self.0.chars().try_for_each(|c| match c {
            ';' => f.write_char(','),
            c if c.is_control() => f.write_char(' '),
            c => f.write_char(c),
        })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, file) = (Folded(&self.name), Folded(&self.file));
        match self.kind {
            FrameKind::Gpu => write!(f, "{name} (gpu)"),
            FrameKind::Linux => write!(f, "{name} (linux)"),
            _ if self.file.is_empty() => name.fmt(f),
            _ if self.line == 0 => write!(f, "{name} ({file})"),
            _ => write!(f, "{name} ({file}:{})", self.line),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_folded_form() {
        for (frame, text) in [
            (
                Frame::python("Model.forward", "/app/model.py", 42),
                "Model.forward (/app/model.py:42)",
            ),
            (Frame::python("f", "/data/run (2)/a.py", 7), "f (/data/run (2)/a.py:7)"),
            (
                Frame::native("at::native::addmm", "libtorch_cpu.so"),
                "at::native::addmm (libtorch_cpu.so)",
            ),
            (Frame::native("call<void (int)>", "a.out"), "call<void (int)> (a.out)"),
            (Frame::gpu("saxpy<float>"), "saxpy<float> (gpu)"),
            (Frame::linux("do_syscall_64"), "do_syscall_64 (linux)"),
            (Frame::marker(Frame::GAP), "[gap]"),
            (Frame::other("main.(*T).run"), "main.(*T).run"),
        ] {
            assert_eq!(frame.to_string(), text);
            assert_eq!(Frame::parse(text), frame);
        }
    }

    #[test]
    fn separators_in_a_name_cannot_split_a_folded_line() {
        assert_eq!(Frame::python("a;b\nc", "x;\x1b.py", 1).to_string(), "a,b c (x, .py:1)");
    }

    #[test]
    fn any_text_displays_as_it_was_given() {
        let pieces = ["(", ")", " ", " (", ":", "0", "12", "+", "gpu", "[", "]", "é", ".py"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(0..8)).map(|_| random.choice(pieces).unwrap()).collect();
            assert_eq!(Frame::parse(&text).to_string(), text);
        }
    }
}
