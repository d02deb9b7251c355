//! Facts about CUPTI. `tests/headers.rs` holds each against NVIDIA's headers.

#![allow(missing_docs, reason = "the constants have NVIDIA's names, less their prefix")]

use core::ops::RangeInclusive;

use bytemuck::Pod;

use crate::event::{Call, Work, tag};

/// `CUpti_ActivityKind`.
pub mod kind {
    pub const MEMCPY: u32 = 1;
    pub const MEMSET: u32 = 2;
    pub const DRIVER: u32 = 4;
    pub const RUNTIME: u32 = 5;
    pub const CONCURRENT_KERNEL: u32 = 10;
    pub const MEMCPY2: u32 = 22;
}

pub const CB_DOMAIN_DRIVER_API: u32 = 1;
pub const CB_DOMAIN_RUNTIME_API: u32 = 2;
pub const API_EXIT: u32 = 1;
pub const ACTIVITY_FLAG_FLUSH_FORCED: u32 = 1;
pub const ACTIVITY_THREAD_ID_TYPE_SYSTEM: u32 = 1;
pub const ERROR_MAX_LIMIT_REACHED: u32 = 12;
pub const ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: u32 = 39;

/// The start of `CUpti_CallbackData`. Its pointers are addresses in the job.
#[repr(C)]
pub struct CallbackData {
    /// [`API_EXIT`] when the call is returning.
    pub site: u32,
    pub function_name: u64,
    pub parameters: u64,
    pub result: u64,
}

/// Where a record keeps what all work has. `device` is followed by the context and the stream, and
/// `start` by the end.
#[derive(Clone, Copy, Debug)]
pub struct WorkLayout {
    pub start: usize,
    pub device: usize,
    pub correlation: usize,
    pub graph_node: usize,
    /// The last field that is read.
    pub graph: usize,
}

/// The byte offsets of the fields that are read, in the records of some versions of CUPTI.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub kernel: WorkLayout,
    pub kernel_registers: usize,
    pub kernel_grid: usize,
    pub kernel_block: usize,
    /// The static size, which the dynamic one follows.
    pub kernel_shared: usize,
    pub kernel_name: usize,
    pub copy: WorkLayout,
    pub peer_copy: WorkLayout,
    /// The direction, which the source's and the target's kind of memory follow.
    pub copy_kinds: usize,
    pub memset: WorkLayout,
    pub memset_memory: usize,
    /// Of copies and memsets alike.
    pub bytes: usize,
    pub call_function: usize,
    pub call_start: usize,
    pub call_thread: usize,
    /// The last field that is read.
    pub call_correlation: usize,
}

/// `CUpti_ActivityKernel9` to `13`, `Memcpy5` to `7`, `MemcpyPtoP4` and `5`, and `Memset4` and `5`
/// have only grown at their ends.
const SINCE_12: Layout = Layout {
    kernel: WorkLayout { start: 16, device: 40, correlation: 92, graph_node: 144, graph: 156 },
    kernel_registers: 6,
    kernel_grid: 52,
    kernel_block: 64,
    kernel_shared: 76,
    kernel_name: 104,
    copy: WorkLayout { start: 16, device: 32, correlation: 44, graph_node: 64, graph: 72 },
    peer_copy: WorkLayout { start: 16, device: 32, correlation: 60, graph_node: 72, graph: 80 },
    copy_kinds: 4,
    memset: WorkLayout { start: 16, device: 32, correlation: 44, graph_node: 64, graph: 72 },
    memset_memory: 50,
    bytes: 8,
    call_function: 4,
    call_start: 8,
    call_thread: 28,
    call_correlation: 32,
};

/// The versions whose headers have been read: CUDA 12.6 to 12.9, and 13.0 to 13.5.
const LAYOUTS: [(RangeInclusive<u32>, Layout); 2] =
    [(24..=28, SINCE_12), (130_000..=130_599, SINCE_12)];

/// Why a CUPTI is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// Before CUDA 12.6, finalizing CUPTI can crash a job that uses graphs.
    UnsafeToDetach,
    /// Its records' layouts are not known.
    Unknown,
    /// It is of a later major version than the driver.
    NewerThanDriver,
}

/// The layout for a value of `cuptiGetVersion`, if it is safe on a driver with this CUDA version.
pub fn check_versions(cupti: u32, driver: u32) -> Result<Layout, Unfit> {
    match LAYOUTS.iter().find(|(versions, _)| versions.contains(&cupti)) {
        None if cupti < *LAYOUTS[0].0.start() => Err(Unfit::UnsafeToDetach),
        None => Err(Unfit::Unknown),
        Some(_) if (cupti / 10_000).max(12) > driver / 1000 => Err(Unfit::NewerThanDriver),
        Some((_, layout)) => Ok(*layout),
    }
}

/// One of CUPTI's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Call(Call),
    /// With its [`tag`], and a kernel's name as an address in the job.
    Work {
        tag: u32,
        work: Work,
        name: u64,
    },
}

fn field<T: Pod>(record: &[u8], offset: usize) -> Option<T> {
    bytemuck::try_pod_read_unaligned(record.get(offset..)?.get(..size_of::<T>())?).ok()
}

impl WorkLayout {
    fn decode(&self, record: &[u8]) -> Option<Work> {
        let [start, end] = field(record, self.start)?;
        let [device, context, stream] = field(record, self.device)?;
        Some(Work {
            start,
            end,
            graph_node: field(record, self.graph_node)?,
            graph: field(record, self.graph)?,
            correlation: field(record, self.correlation)?,
            device,
            context,
            stream,
            ..Work::default()
        })
    }
}

impl Layout {
    /// Reads the record at the start of some bytes. `None` if it is of another kind, or cut short.
    pub fn decode(&self, record: &[u8]) -> Option<Record> {
        let call = |domain| {
            let [start, end] = field(record, self.call_start)?;
            Some(Record::Call(Call {
                start,
                end,
                correlation: field(record, self.call_correlation)?,
                thread: field(record, self.call_thread)?,
                domain,
                function: field(record, self.call_function)?,
            }))
        };
        let copy = |layout: &WorkLayout| {
            let [direction, source, target]: [u8; 3] = field(record, self.copy_kinds)?;
            let work = Work {
                bytes: field(record, self.bytes)?,
                direction: direction.into(),
                memory: [source.into(), target.into()],
                ..layout.decode(record)?
            };
            Some(Record::Work { tag: tag::COPY, work, name: 0 })
        };
        match field(record, 0)? {
            kind::DRIVER => call(CB_DOMAIN_DRIVER_API),
            kind::RUNTIME => call(CB_DOMAIN_RUNTIME_API),
            kind::MEMCPY => copy(&self.copy),
            kind::MEMCPY2 => copy(&self.peer_copy),
            kind::MEMSET => {
                let work = Work {
                    bytes: field(record, self.bytes)?,
                    memory: [0, field::<u16>(record, self.memset_memory)?.into()],
                    ..self.memset.decode(record)?
                };
                Some(Record::Work { tag: tag::MEMSET, work, name: 0 })
            }
            kind::CONCURRENT_KERNEL => {
                let [fixed, dynamic]: [u32; 2] = field(record, self.kernel_shared)?;
                let work = Work {
                    bytes: u64::from(fixed) + u64::from(dynamic),
                    grid: field(record, self.kernel_grid)?,
                    block: field(record, self.kernel_block)?,
                    registers: field(record, self.kernel_registers)?,
                    ..self.kernel.decode(record)?
                };
                Some(Record::Work {
                    tag: tag::KERNEL,
                    work,
                    name: field(record, self.kernel_name)?,
                })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_cupti_that_detaches_safely_and_suits_the_driver_is_used() {
        let verdict = |cupti, driver| check_versions(cupti, driver).err();
        // By `cupti_version.h`: 23 is CUDA 12.5, 24 is 12.6, and 28 is 12.9's first update.
        assert_eq!(verdict(23, 12_090), Some(Unfit::UnsafeToDetach));
        assert_eq!(verdict(24, 12_020), None);
        assert_eq!(verdict(28, 13_020), None);
        assert_eq!(verdict(28, 11_080), Some(Unfit::NewerThanDriver));
        assert_eq!(verdict(130_001, 12_090), Some(Unfit::NewerThanDriver));
        assert_eq!(verdict(130_501, 13_000), None);
        assert_eq!(verdict(130_600, 13_060), Some(Unfit::Unknown));
        assert_eq!(verdict(140_000, 14_000), Some(Unfit::Unknown));
    }
}
