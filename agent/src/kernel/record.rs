//! Views of the ring buffer's records.

use std::ffi::CStr;

use bytemuck::{Pod, try_cast_slice, try_from_bytes};
use warpwatch_ebpf::python;
use warpwatch_ebpf::record::{Code, Handout, Header, Notice, Sample, StackPage, kind};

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
    Handout(&'a Handout, Option<&'a CStr>),
    Cpu(SampleRecord<'a>),
    Wait(SampleRecord<'a>),
    Launch(SampleRecord<'a>),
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
            kind::HANDOUT => {
                let (handout, name) = split(bytes)?;
                Self::Handout(handout, CStr::from_bytes_until_nul(name).ok())
            }
            kind::CPU => Self::Cpu(sample()?),
            kind::WAIT => Self::Wait(sample()?),
            kind::LAUNCH => Self::Launch(sample()?),
            _ => return None,
        })
    }
}
