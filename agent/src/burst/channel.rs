//! Finds and maps the memory that a job's library shares. The job can write anything there.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, SealFlags};
use rustix::thread::futex;
use warpwatch_burst::control::{self, MAGIC};

use super::BurstError;
use crate::process::files;

const BYTES: u64 = size_of::<control::Channel>() as u64;

/// A process's channel. It can still be read when the process has ended.
pub struct Channel {
    file: File,
    memory: MmapRaw,
    /// The mapping's entry in `/proc`, which goes at an exec or an exit.
    link: PathBuf,
}

impl Deref for Channel {
    type Target = control::Channel;

    fn deref(&self) -> &Self::Target {
        // SAFETY: the file has this size and is sealed against shrinking, the mapping is aligned to
        // a page, and the type is all atomic integers.
        unsafe { &*self.memory.as_ptr().cast::<()>().cast() }
    }
}

fn find_link(pid: u32) -> Option<PathBuf> {
    let ending = [b"/memfd:", control::NAME.to_bytes(), b" (deleted)"].concat();
    let line = files::mappings(pid)?.map_while(Result::ok).find(|line| line.ends_with(&ending))?;
    let (start, end) =
        str::from_utf8(line.split(|byte| *byte == b' ').next()?).ok()?.split_once('-')?;
    let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
    Some(files::mapped_file(pid, start?, end?))
}

impl Channel {
    /// `None` if the process has no library, or one that is not ready yet.
    pub fn find(pid: u32) -> Result<Option<Self>, BurstError> {
        let Some(link) = find_link(pid) else { return Ok(None) };
        let channel = Self::open(link)
            .map_err(|cause| BurstError::System { action: "open the job's channel", cause })?;
        let foreign = BurstError::Library("is of another version of Warpwatch; restart the job");
        match channel.as_ref().map(|channel| channel.magic.load(SeqCst)) {
            Some(0) => Ok(None),
            Some(MAGIC) => Ok(channel),
            _ => Err(foreign),
        }
    }

    /// Opens it for writing only once it is known to be a sealed memory file, and no other.
    fn open(link: PathBuf) -> io::Result<Option<Self>> {
        let path = files::handle(&link)?;
        let details = path.metadata()?;
        if !details.is_file() || details.len() != BYTES {
            return Ok(None);
        }
        let seals =
            rustix::fs::fcntl_get_seals(files::reopen(&path, false)?).unwrap_or(SealFlags::empty());
        if !seals.contains(SealFlags::SHRINK | SealFlags::GROW) {
            return Ok(None);
        }
        let file = files::reopen(&path, true)?;
        let memory = MmapRaw::map_raw(&file)?;
        Ok((memory.len() as u64 == BYTES).then_some(Self { file, memory, link }))
    }

    /// Whether the process still has it.
    pub fn is_mapped(&self) -> bool {
        self.link.symlink_metadata().is_ok()
    }

    /// Whether CUPTI has yet to be finalized in a process that lives.
    pub fn is_attached(&self) -> bool {
        self.is_attached.load(SeqCst) != 0 && self.is_mapped()
    }

    /// Makes the ring's pages, so that they count against the agent's memory limit and not the job's.
    pub fn reserve(&self) -> io::Result<()> {
        Ok(rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, BYTES)?)
    }

    /// Hands the library the request that has been filled in, and returns its number.
    pub fn submit(&self) -> u32 {
        let number = self.request.number.fetch_add(1, SeqCst).wrapping_add(1);
        // It can fail only for a bad address.
        futex::wake(&self.request.number, futex::Flags::empty(), 1).ok();
        number
    }
}

/// Whether a burst has left CUPTI attached to a process, which has made no CUDA call since.
pub fn is_cupti_attached(pid: u32) -> bool {
    Channel::find(pid).is_ok_and(|channel| channel.is_some_and(|channel| channel.is_attached()))
}
