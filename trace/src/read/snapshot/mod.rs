//! PyTorch's memory snapshots.

/// The state of PyTorch's allocator, and how it came about.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The file, as the user named it.
    pub name: String,
}
