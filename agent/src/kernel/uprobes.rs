//! Places probes on a library's functions, for one process only.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{self, Sender};

use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};

use super::{Probes, multi_link, program};
use crate::Error;

/// How uprobes are attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// One `uprobe_multi` link for many probes.
    Multi,
    /// One perf event for each probe.
    PerfEvent,
}

/// What a probe does when it is hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Launch,
    HandleRequest,
    HandleReturn,
}

impl Hook {
    const ALL: [Self; 3] = [Self::Launch, Self::HandleRequest, Self::HandleReturn];

    fn program(self) -> &'static str {
        match self {
            Self::Launch => "on_launch",
            Self::HandleRequest => "on_handle_request",
            Self::HandleReturn => "on_handle_return",
        }
    }
}

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub file_offset: u64,
    pub cookie: u64,
}

type Link = Box<dyn Send>;

/// Probes that are in place until this is dropped.
pub struct Links {
    links: Vec<Link>,
    closer: Sender<Link>,
}

impl Drop for Links {
    /// Closing a link can block for a tenth of a second, which the sampling loop cannot spare.
    fn drop(&mut self) {
        for link in self.links.drain(..) {
            // If the thread is gone the link comes back in the error, and closes here.
            self.closer.send(link).ok();
        }
    }
}

pub struct Uprobes {
    /// The program for each [`Hook`], where links are [`LinkKind::Multi`].
    multi: Option<Vec<OwnedFd>>,
    closer: Sender<Link>,
}

impl Uprobes {
    pub fn load(ebpf: &mut Ebpf, wanted: Option<LinkKind>) -> Result<Self, Error> {
        let multi = match wanted {
            Some(LinkKind::PerfEvent) => None,
            Some(LinkKind::Multi) => Some(
                load_multi(ebpf)
                    .map_err(|error| Error::refused("use uprobe_multi links", &error))?,
            ),
            None => load_multi(ebpf)
                .inspect_err(|error| tracing::debug!("no uprobe_multi links: {error}"))
                .ok(),
        };
        for hook in Hook::ALL.into_iter().filter(|_| multi.is_none()) {
            let loaded = program::<UProbe>(ebpf, hook.program()).and_then(UProbe::load);
            loaded.map_err(|error| Error::refused("load the CUDA probes", &error))?;
        }
        let (closer, closing) = mpsc::channel();
        let thread = std::thread::Builder::new().name("close-links".into());
        thread
            .spawn(move || closing.into_iter().for_each(drop))
            .map_err(|error| Error::refused("start a thread", &error))?;
        Ok(Self { multi, closer })
    }
}

fn load_multi(ebpf: &Ebpf) -> io::Result<Vec<OwnedFd>> {
    let loader = multi_link::Loader::new(ebpf)?;
    if !multi_link::works(&loader.load(Hook::HandleRequest.program())?) {
        return Err(io::Error::other("they are missing, or cover only one thread"));
    }
    Hook::ALL.into_iter().map(|hook| loader.load(hook.program())).collect()
}

impl Probes {
    pub fn link_kind(&self) -> LinkKind {
        if self.uprobes.multi.is_some() { LinkKind::Multi } else { LinkKind::PerfEvent }
    }

    /// Places probes in one process's mappings of a file. No other process is touched.
    pub fn attach(
        &mut self,
        hook: Hook,
        file: &File,
        sites: &[Site],
        pid: u32,
    ) -> io::Result<Links> {
        // To the kernel, pid 0 would mean every process.
        let process = NonZeroU32::new(pid).ok_or(io::ErrorKind::InvalidInput)?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let mut placed = Links { links: Vec::new(), closer: self.uprobes.closer.clone() };
        if sites.is_empty() {
            return Ok(placed);
        }
        if let Some(programs) = &self.uprobes.multi {
            let sites: Vec<_> = sites.iter().map(|site| (site.file_offset, site.cookie)).collect();
            let on_return = hook == Hook::HandleReturn;
            let link = multi_link::attach(
                &programs[hook as usize],
                &CString::new(path)?,
                &sites,
                pid,
                on_return,
            )?;
            placed.links.push(Box::new(link));
            return Ok(placed);
        }
        let probe = program::<UProbe>(&mut self.ebpf, hook.program()).map_err(io::Error::other)?;
        for site in sites {
            let point =
                UProbeAttachPoint { location: site.file_offset.into(), cookie: Some(site.cookie) };
            let link = probe.attach(point, &path, UProbeScope::OneProcess(process));
            placed.links.push(Box::new(
                link.and_then(|link| probe.take_link(link)).map_err(io::Error::other)?,
            ));
        }
        Ok(placed)
    }
}
