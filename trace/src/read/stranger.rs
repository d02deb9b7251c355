//! Says what a file that is no trace looks like, and what to do with it.

const UNPACK: &str = "unpack it, and analyse what is in it";

/// The offset and bytes that mark a format, its name, and advice.
const SIGNATURES: &[(usize, &[u8], &str, &str)] = &[
    (0, b"PK\x03\x04", "a zip archive or a PyTorch checkpoint", "if it holds traces, unpack it"),
    (257, b"ustar", "a tar archive", UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK),
    (0, b"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (0, b"BZh", "compressed with bzip2", UNPACK),
    (0, b"\x1f\x8b", "compressed with gzip three times or more", UNPACK),
    (0, b"SQLite format 3", "an SQLite database", "have the profiler export JSON or text instead"),
    (0, b"NVIDIA Tegra Profiler", "an Nsight Systems report", "record with torch.profiler instead"),
    (0, b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to get the file"),
    (0, b"\x7fELF", "a program", ""),
    (0, b"%PDF", "a PDF document", ""),
    (0, b"\x89PNG", "a PNG image", ""),
    (0, b"<", "HTML or XML", ""),
];

const READABLE: &str = "Warpwatch reads torch.profiler traces, Ascend profiles, token traces and \
    PyTorch memory snapshots";

/// Describes a file by its first bytes.
pub(super) fn describe(head: &[u8]) -> String {
    let marked = |at: usize, mark| head.get(at..).is_some_and(|rest| rest.starts_with(mark));
    match SIGNATURES.iter().find(|(at, mark, ..)| marked(*at, mark)) {
        Some((.., name, "")) => format!("it is {name}. {READABLE}"),
        Some((.., name, advice)) => format!("it is {name}; {advice}"),
        None if head.iter().any(|&byte| byte < 9) => format!("it is binary data. {READABLE}"),
        None => {
            let text = String::from_utf8_lossy(head.trim_ascii_start());
            let start: String = text.lines().next().unwrap_or("").chars().take(40).collect();
            format!("it is text that begins {start:?}. {READABLE}")
        }
    }
}
