//! Views of the ring buffer's records.

use std::ffi::CStr;

use bytemuck::{Pod, try_cast_slice, try_from_bytes};
use warpwatch_ebpf::python;
use warpwatch_ebpf::record::{Code, Enqueued, Header, Notice, Report, Sample, StackPage, kind};

/// A sample with its Python frames.
#[derive(Clone, Copy)]
pub struct SampleRecord<'a> {
    pub sample: &'a Sample,
    pub python: &'a [python::Frame],
}

pub enum Record<'a> {
    Forked(&'a Notice),
    Executed(&'a Notice),
    CodeChanged(&'a Notice),
    Exited(&'a Notice),
    StackPage(&'a StackPage),
    Code(&'a Code),
    Report(&'a Report, Option<&'a CStr>),
    Enqueued(&'a Enqueued),
    Busy(&'a Notice),
    Cpu(SampleRecord<'a>),
    Wait(SampleRecord<'a>),
    Call(SampleRecord<'a>),
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(&T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((try_from_bytes(head).ok()?, rest))
}

impl<'a> Record<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let sample = || {
            let (sample, frames) = split(bytes)?;
            Some(SampleRecord { sample, python: try_cast_slice(frames).ok()? })
        };
        Some(match split::<Header>(bytes)?.0.kind {
            kind::FORKED => Self::Forked(split(bytes)?.0),
            kind::EXECUTED => Self::Executed(split(bytes)?.0),
            kind::CODE_CHANGED => Self::CodeChanged(split(bytes)?.0),
            kind::EXITED => Self::Exited(split(bytes)?.0),
            kind::STACK_PAGE => Self::StackPage(split(bytes)?.0),
            kind::CODE => Self::Code(split(bytes)?.0),
            kind::ENQUEUED => Self::Enqueued(split(bytes)?.0),
            kind::BUSY => Self::Busy(split(bytes)?.0),
            kind::REPORT => {
                let (report, name) = split(bytes)?;
                Self::Report(report, CStr::from_bytes_until_nul(name).ok())
            }
            kind::CPU => Self::Cpu(sample()?),
            kind::WAIT => Self::Wait(sample()?),
            kind::CALL => Self::Call(sample()?),
            _ => return None,
        })
    }
}
