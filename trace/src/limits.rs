//! The most that the readers take. Each is far above any real trace.

/// The largest file, as it lies on disk.
pub const FILE_BYTES: u64 = 16 << 30;
/// The most that one file may decompress to.
pub const DECOMPRESSED_BYTES: u64 = 64 << 30;
/// The deepest nesting of arrays and objects.
pub const NESTING: usize = 128;
