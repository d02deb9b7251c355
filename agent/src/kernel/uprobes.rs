//! Places probes on a library's functions, for one process only. Any thread may use it.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use warpwatch_ebpf::call::{Call, Gates, Usage};
use warpwatch_ebpf::state::Image;

use super::links::{self, Loader};
use super::maps::{Plain, take};
use crate::Error;

/// How uprobes are attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// One `uprobe_multi` link for many probes.
    Multi,
    /// One perf event for each probe.
    PerfEvent,
}

/// An instruction to probe, and what its probe is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub file_offset: u64,
    pub call: Call,
}

struct Controls {
    gates: HashMap<MapData, Plain<Image>, Plain<Gates>>,
    usage: HashMap<MapData, Plain<Image>, Plain<Usage>>,
}

#[derive(Clone)]
pub struct Uprobes {
    pub kind: LinkKind,
    /// For calls, and for returns.
    programs: Arc<[OwnedFd; 2]>,
    controls: Arc<Mutex<Controls>>,
}

impl Uprobes {
    pub(super) fn load(ebpf: &mut Ebpf, wanted: Option<LinkKind>) -> Result<Self, Error> {
        let refused = |error: &(dyn std::error::Error + 'static)| {
            Error::refused("load the CUDA probes", error)
        };
        let loader = Loader::new(ebpf).map_err(|error| refused(&error))?;
        let kind = match wanted {
            Some(LinkKind::Multi) if !links::multi_works() => {
                return Err(Error::NoMultiLinks);
            }
            Some(kind) => kind,
            None if links::multi_works() => LinkKind::Multi,
            None => LinkKind::PerfEvent,
        };
        let load = |name| loader.load(name, kind).map_err(|error| refused(&error));
        let programs = [load("on_call")?, load("on_return")?];
        let gates = take(ebpf, "GATES").map_err(|error| refused(&error))?;
        let controls =
            Controls { gates, usage: take(ebpf, "USAGE").map_err(|error| refused(&error))? };
        Ok(Self { kind, programs: Arc::new(programs), controls: Arc::new(Mutex::new(controls)) })
    }

    fn controls(&self) -> MutexGuard<'_, Controls> {
        self.controls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Places probes in one process's mappings of a file, until their links are closed. No other
    /// process is touched.
    pub fn attach(
        &self,
        file: &File,
        sites: &[Site],
        pid: u32,
        on_return: bool,
    ) -> io::Result<Vec<OwnedFd>> {
        // To the kernel, pid 0 would mean every process.
        if sites.is_empty() || pid == 0 {
            return Ok(Vec::new());
        }
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let program = &self.programs[usize::from(on_return)];
        let sites = sites.iter().map(|site| (site.file_offset, bytemuck::cast(site.call)));
        match self.kind {
            LinkKind::Multi => Ok(vec![links::attach_multi(
                program,
                &path,
                &sites.collect::<Vec<_>>(),
                pid,
                on_return,
            )?]),
            LinkKind::PerfEvent => sites
                .map(|site| links::attach_event(program, &path, site, pid, on_return))
                .collect(),
        }
    }

    /// Makes room for an image's gates and totals, and says whether there was any.
    pub fn prepare(&self, image: Image) -> bool {
        let Controls { gates, usage } = &mut *self.controls();
        gates.insert(Plain(image), Plain(Gates::zeroed()), 0).is_ok()
            && usage.insert(Plain(image), Plain(Usage::zeroed()), 0).is_ok()
    }

    pub fn release(&self, image: Image) {
        let Controls { gates, usage } = &mut *self.controls();
        gates.remove(&Plain(image)).ok();
        usage.remove(&Plain(image)).ok();
    }

    /// Replacing an entry that exists cannot fail.
    pub fn set_gates(&self, image: Image, gates: &Gates) {
        self.controls().gates.insert(Plain(image), Plain(*gates), 0).ok();
    }

    pub fn usage(&self, image: Image) -> Option<Usage> {
        self.controls().usage.get(&Plain(image), 0).ok().map(|usage| usage.0)
    }

    /// How many images have gates.
    pub fn count(&self) -> usize {
        self.controls().gates.keys().count()
    }
}
