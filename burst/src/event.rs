//! What the library makes of CUPTI's records. Times are on CUPTI's clock.

use bytemuck::{Pod, Zeroable};

/// The values of [`Message::tag`](crate::ring::Message::tag).
pub mod tag {
    /// The text that a key stands for. It comes before the key's first use, and may come again.
    pub const NAME: u32 = 1;
    /// A [`Call`](super::Call), whose key is the function's name.
    pub const CALL: u32 = 2;
    /// [`Work`](super::Work) whose key is the kernel's name.
    pub const KERNEL: u32 = 3;
    /// [`Work`](super::Work) that copies.
    pub const COPY: u32 = 4;
    /// [`Work`](super::Work) that sets memory.
    pub const MEMSET: u32 = 5;
}

/// A call of the runtime or the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    /// When it was entered.
    pub start: u64,
    /// When it returned.
    pub end: u64,
    /// The same as that of the work that it began.
    pub correlation: u32,
    /// The thread's id in the job's PID namespace.
    pub thread: u32,
    /// CUPTI's callback domain, which tells the runtime from the driver.
    pub domain: u32,
    /// CUPTI's number for the function, within the domain.
    pub function: u32,
}

/// Something that a device did. Its times are 0 if it had not finished when the burst ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "these are CUDA's own words")]
pub struct Work {
    pub start: u64,
    pub end: u64,
    /// Those copied or set, or a kernel's shared memory for each block.
    pub bytes: u64,
    pub graph_node: u64,
    /// 0 outside a graph.
    pub graph: u32,
    pub correlation: u32,
    pub device: u32,
    pub context: u32,
    pub stream: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// For each thread.
    pub registers: u16,
    /// A `CUpti_ActivityMemcpyKind`.
    pub direction: u16,
    /// The `CUpti_ActivityMemoryKind` of a copy's source and of its or a memset's target.
    pub memory: [u32; 2],
}

const _: () = assert!(size_of::<Call>() == 32);
const _: () = assert!(size_of::<Work>() == 88);
