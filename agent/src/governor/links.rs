//! The probes that are in place in one process.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::Scope;

use bytemuck::Zeroable;
use warpwatch_ebpf::call::{Call, Gates, MAX_CALLS, action};
use warpwatch_ebpf::state::Image;

use super::policy::Calls;
use crate::clock;
use crate::cuda::{FUNCTIONS, FunctionSite};
use crate::kernel::{LinkKind, Site, Uprobes};

/// A library, and the functions in it that are to be probed.
#[derive(Clone)]
pub struct Target {
    pub file: Arc<File>,
    pub sites: Vec<FunctionSite>,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.sites == other.sites
    }
}

/// The members of a set of calls.
pub fn members(calls: Calls) -> impl Iterator<Item = usize> + Clone {
    (0..MAX_CALLS).filter(move |index| calls >> index & 1 == 1)
}

/// Removes perf events, and returns how long that took. Their breakpoints stay for most of that
/// time, though hits are no longer reported.
pub fn close_now(links: Vec<OwnedFd>) -> u64 {
    let start = clock::now();
    drop(links);
    clock::now() - start
}

/// Calls that share links, so that moving one means placing only these again.
struct Group {
    calls: Calls,
    /// Which sites are placed, as an address of their file and an offset in it.
    placed: Vec<(usize, u64)>,
    tag: u8,
    links: Vec<OwnedFd>,
}

pub struct Links<'scope, 'env> {
    threads: &'scope Scope<'scope, 'env>,
    uprobes: Uprobes,
    pid: u32,
    image: Image,
    pub targets: Vec<Target>,
    pub gates: Gates,
    groups: Vec<Group>,
}

impl<'scope, 'env> Links<'scope, 'env> {
    pub fn new(
        threads: &'scope Scope<'scope, 'env>,
        uprobes: Uprobes,
        pid: u32,
        image: Image,
    ) -> Self {
        let mut groups = std::collections::BTreeMap::<_, Calls>::new();
        for Call { index, action, class, .. } in FUNCTIONS.iter().map(|function| function.call) {
            let key = match uprobes.kind {
                LinkKind::PerfEvent => (0, index),
                LinkKind::Multi if action < action::FOLLOW_EVENT => (0, class),
                LinkKind::Multi => (action.min(action::REPORT), 0),
            };
            *groups.entry(key).or_default() |= 1 << index;
        }
        let groups = groups.into_values().map(|calls| Group {
            calls,
            placed: Vec::new(),
            tag: 0,
            links: Vec::new(),
        });
        Self {
            threads,
            uprobes,
            pid,
            image,
            targets: Vec::new(),
            gates: Gates::zeroed(),
            groups: groups.collect(),
        }
    }

    pub fn sites(&self, calls: Calls) -> impl Iterator<Item = (&Target, &FunctionSite)> {
        let all = self
            .targets
            .iter()
            .flat_map(|target| target.sites.iter().map(move |site| (target, site)));
        all.filter(move |(_, site)| calls >> site.function & 1 == 1)
    }

    /// Places probes with a tag. They do nothing until that is their calls' tag in the gates.
    pub fn attach(&self, calls: Calls, tag: u8) -> io::Result<Vec<OwnedFd>> {
        let mut links = Vec::new();
        for target in &self.targets {
            let wanted = target.sites.iter().filter(|site| calls >> site.function & 1 == 1);
            let site = |site: &FunctionSite| Site {
                file_offset: site.file_offset,
                call: Call { tag, ..FUNCTIONS[site.function].call },
            };
            let entries: Vec<_> = wanted.map(site).collect();
            let returns: Vec<_> =
                entries.iter().copied().filter(|site| site.call.action >= action::REPORT).collect();
            // Returns first, so that no call is left waiting for a probe that was not there yet.
            links.extend(self.uprobes.attach(&target.file, &returns, self.pid, true)?);
            links.extend(self.uprobes.attach(&target.file, &entries, self.pid, false)?);
        }
        Ok(links)
    }

    pub fn write_gates(&self) {
        self.uprobes.set_gates(self.image, &self.gates);
    }

    /// Removes probes. Closing a link goes on for a while after its probes are gone, so each has a thread.
    pub fn close(&self, links: Vec<OwnedFd>) {
        let batches: Vec<Vec<_>> = match self.uprobes.kind {
            LinkKind::Multi => links.into_iter().map(|link| vec![link]).collect(),
            LinkKind::PerfEvent => vec![links],
        };
        for batch in batches.into_iter().filter(|batch| !batch.is_empty()) {
            // If no thread can be had, the links are dropped here with its closure.
            std::thread::Builder::new()
                .stack_size(64 << 10)
                .spawn_scoped(self.threads, move || drop(batch))
                .ok();
        }
    }

    /// Makes it so that all calls but the hot ones are always probed, and the hot ones are ready for windows.
    ///
    /// `lingered` is told how long each hot call's perf event took to remove.
    pub fn place_all_but(&mut self, hot: Calls, mut lingered: impl FnMut(u64)) -> io::Result<()> {
        let mut outcome = Ok(());
        for at in 0..self.groups.len() {
            let Group { calls, tag, .. } = self.groups[at];
            let site = |(target, site): (&Target, &FunctionSite)| {
                (Arc::as_ptr(&target.file).addr(), site.file_offset)
            };
            let wanted: Vec<_> = self.sites(calls & !hot).map(site).collect();
            if wanted == self.groups[at].placed {
                continue;
            }
            let tag = tag % (Gates::WINDOW - 1) + 1;
            let links = self.attach(calls & !hot, tag).unwrap_or_else(|error| {
                outcome = Err(error);
                Vec::new()
            });
            for call in members(calls) {
                self.gates.tags[call] = if hot >> call & 1 == 1 { Gates::WINDOW } else { tag };
            }
            self.write_gates();
            let old = std::mem::replace(
                &mut self.groups[at],
                Group { calls, placed: wanted, tag, links },
            );
            if self.uprobes.kind == LinkKind::PerfEvent && calls & hot != 0 {
                lingered(close_now(old.links));
            } else {
                self.close(old.links);
            }
        }
        outcome
    }
}

impl Drop for Links<'_, '_> {
    fn drop(&mut self) {
        let links = self.groups.drain(..).flat_map(|group| group.links).collect();
        self.close(links);
    }
}
