//! Keeps the table of processes, and what the probes know of each, in step with the node.

use std::rc::Rc;

use bytemuck::Zeroable;
use rustc_hash::FxHashSet;
use warpwatch_ebpf::record::{Header, Notice};
use warpwatch_ebpf::state::{Image, Settings};

use super::Watcher;
use crate::Error;
use crate::clock::{self, SECOND};
use crate::failure::Failure;
use crate::process::{Process, Scope, children, is_running};

/// Most forks are followed at once by an exec, so a child is left alone for this long.
const AFTER_FORK: u64 = SECOND / 10;
/// On a whole node, most programs end sooner than this and are never worth reading.
const AFTER_EXEC: u64 = SECOND / 50;
/// How many threads' worth of wait samples the other threads of a process share.
const OTHER_THREADS: u64 = 4;

impl Watcher {
    /// Starts watching the processes in scope. From then on the probes follow their children.
    pub(super) fn enrol_scope(&mut self) -> Result<(), Error> {
        self.enrol(self.options.scope.roots()?);
        Ok(())
    }

    pub(super) fn enrol(&mut self, mut waiting: Vec<u32>) {
        let mut seen = FxHashSet::default();
        let follows_children = matches!(self.options.scope, Scope::Tree(_));
        while let Some(pid) = waiting.pop() {
            if !seen.insert(pid) {
                continue;
            }
            // Watched before its children are listed, so that one born in between is not missed.
            if self.probes.maps.image(pid).is_none() && is_running(pid) {
                match self.probes.maps.watch(pid) {
                    Some(image) if is_running(pid) => drop(self.adopt(pid, image)),
                    Some(_) => self.probes.maps.unwatch(pid),
                    None => self
                        .failures
                        .add(Failure::TooManyTasks, self.probes.maps.image(pid).is_none().into()),
                }
            }
            if follows_children {
                waiting.extend(children(pid));
            }
        }
    }

    /// Adds a process of which nothing is known yet.
    pub(super) fn adopt(&mut self, pid: u32, image: Image) -> &mut Process {
        self.stale.insert(image, 0);
        let process =
            self.processes.entry(image).or_insert_with(|| Process::new(pid, image, clock::now()));
        process.rereading.is_needed = true;
        process
    }

    /// Whether a record's process is known. It is added if word of its start was lost.
    pub(super) fn knows(&mut self, Header { pid, image, .. }: Header) -> bool {
        if !self.processes.contains_key(&image)
            && !self.ignored.contains(&image)
            && self.probes.maps.image(pid) == Some(image)
        {
            self.adopt(pid, image);
        }
        self.processes.contains_key(&image)
    }

    pub(super) fn forked(
        &mut self,
        &Notice { header: Header { pid, image, .. }, origin, time }: &Notice,
    ) {
        if self.processes.contains_key(&image) {
            return;
        }
        let child = match self.processes.get(&origin) {
            Some(parent) => parent.fork(pid, image, time),
            None => Process::new(pid, image, time),
        };
        // It has no probes of its own yet, and the probes' copy of its settings may be out of date.
        self.stale.insert(image, time + AFTER_FORK);
        self.processes.insert(image, child);
    }

    pub(super) fn executed(
        &mut self,
        &Notice { header: Header { pid, image, .. }, origin, time }: &Notice,
    ) {
        self.retire(origin, time);
        self.adopt(pid, image).since = time;
        self.stale
            .insert(image, time + if self.options.scope == Scope::Node { AFTER_EXEC } else { 0 });
    }

    pub(super) fn code_changed(&mut self, notice: &Notice) {
        if self.knows(notice.header)
            && let Some(process) = self.processes.get_mut(&notice.header.image)
        {
            process.rereading.is_needed = true;
            self.stale.entry(process.image).or_insert(process.rereading.due);
        }
    }

    /// Reads the mappings of each process that has changed, and is due by a time.
    pub(super) fn reread_stale(&mut self, by: u64) {
        let due: Vec<_> =
            self.stale.iter().filter(|(_, due)| **due <= by).map(|(image, _)| *image).collect();
        for image in due {
            self.reread(image);
        }
    }

    /// Reads a process's mappings, and then sets up whatever its interpreter and CUDA libraries need.
    pub(super) fn reread(&mut self, image: Image) {
        self.stale.remove(&image);
        if self.drop_if_outside(image) {
            return;
        }
        let Some(process) = self.processes.get_mut(&image) else { return };
        let (started, libraries_before) = (clock::thread_cpu(), self.libraries.count());
        let pid = process.pid;
        // A first thread that has exited shows no mappings, but the others still do.
        let space = [pid, process.last_thread].into_iter().find_map(|reader| {
            let space = process.space.reread(reader, &mut self.libraries, &self.failures)?;
            process.memory.0 = reader;
            Some(space)
        });
        let opened_none = self.libraries.count() == libraries_before;
        process.rereading.done(clock::now(), opened_none.then(|| clock::thread_cpu() - started));
        let is_watched = |pid| self.probes.maps.image(pid).is_some();
        let describe = || self.describer.describe_with_ancestors(pid, &is_watched);
        let description = process.description.is_none().then(describe).flatten();
        // After an exec or an exit, what was just read is another program's.
        let Some(space) = space.filter(|_| self.probes.maps.image(pid) == Some(image)) else {
            return;
        };
        if space.paths() != process.space.paths() {
            // Packages' versions are looked up in the background, and are there the second time.
            process.facts_due = 2;
        }
        process.space = Rc::new(space);
        process.description = process.description.take().or(description);

        self.configure(image);
    }

    /// Tells the probes how to treat a process, by its libraries and its labels.
    pub(super) fn configure(&mut self, image: Image) {
        let Some(process) = self.processes.get_mut(&image) else { return };
        let labels = process
            .description
            .as_ref()
            .map_or(self.describer.node_labels(), |description| &description.labels);
        if self.options.leaves_out(labels) {
            (process.gpu, process.waits) = Default::default();
            process.settings = Settings { is_excluded: 1, ..Settings::zeroed() };
        } else {
            let settings = Settings { is_excluded: 0, ..process.find_interpreter() };
            let was_excluded = std::mem::replace(&mut process.settings, settings).is_excluded != 0;
            self.probe_cuda(image);
            let Some(process) = self.processes.get_mut(&image) else { return };
            if process.is_job() || self.running.is_some() {
                // Set even where waits are not sampled, since it also puts threads in the listing.
                let (settings, period) = (&mut process.settings, self.options.period_nanos());
                (settings.main_wait_nanos, settings.other_wait_nanos) =
                    (period, settings.other_wait_nanos.max(period));
                process.waits.since.get_or_insert_with(clock::now);
            } else if !was_excluded {
                return;
            }
        }
        let has_room = self.probes.maps.configure(image, self.processes[&image].settings);
        self.failures.add(Failure::TooManyTasks, (!has_room).into());
    }

    /// Stops watching a child that was put in another cgroup, and says whether it is one.
    fn drop_if_outside(&mut self, image: Image) -> bool {
        let (Scope::Cgroup(_), Some(&Process { pid, .. })) =
            (&self.options.scope, self.processes.get(&image))
        else {
            return false;
        };
        if !self.members.contains(&pid) {
            self.members = self.options.scope.roots().unwrap_or_default().into_iter().collect();
        }
        // One that is exiting is in no cgroup, and its last samples are still to be read.
        let is_outside = !self.members.contains(&pid) && is_running(pid);
        if is_outside {
            self.probes.maps.unwatch(pid);
            self.ignored.insert(image);
            // Of one that was never seen in the cgroup, nothing is kept.
            self.processes.entry(image).and_modify(|process| {
                process.settings.is_excluded |= u64::from(process.description.is_none());
            });
            self.retire(image, clock::now());
        }
        is_outside
    }

    /// Does what no probe asks for: follows a cgroup's members, and keeps waits cheap.
    pub(super) fn rescan(&mut self, now: u64) {
        let elapsed = now - std::mem::replace(&mut self.last_rescan, now);
        if let Scope::Cgroup(_) = self.options.scope {
            // A cgroup that was removed has no members, and may be made again.
            self.members = self.options.scope.roots().unwrap_or_default().into_iter().collect();
            let left =
                self.processes.values().filter(|process| !self.members.contains(&process.pid));
            for image in left.map(|process| process.image).collect::<Vec<_>>() {
                self.drop_if_outside(image);
            }
            self.enrol_scope().ok();
        }
        if self
            .processes
            .values()
            .any(|process| process.waits.since.is_some() && !process.waits.is_listed)
        {
            self.list_threads();
        }
        self.check_placements();
        let wants_facts = |process: &&mut Process| process.facts_due > 0 && process.is_job();
        for process in self.processes.values_mut().filter(wants_facts) {
            process.facts_due -= 1;
            process.describe_again(&mut self.describer, &self.probes.maps);
        }
        let period = self.options.period_nanos();
        for process in self.processes.values_mut().filter(|process| process.waits.since.is_some()) {
            let (taken, allowed) = (
                std::mem::take(&mut process.waits.other_samples),
                (OTHER_THREADS * elapsed / period).max(4),
            );
            let current = process.settings.other_wait_nanos;
            let wanted = if taken > 2 * allowed {
                current * 2
            } else {
                current - if taken < allowed { current / 8 } else { 0 }
            };
            process.settings.other_wait_nanos = wanted.clamp(period, period.max(10 * SECOND));
            if process.settings.other_wait_nanos != current {
                self.probes.maps.configure(process.image, process.settings);
            }
        }
    }

    /// Repairs the table after lost notices.
    pub(super) fn reconcile(&mut self, now: u64) {
        let is_gone =
            |process: &&Process| self.probes.maps.image(process.pid) != Some(process.image);
        let gone: Vec<_> =
            self.processes.values().filter(is_gone).map(|process| process.image).collect();
        // Word of an exit just now may be on its way, behind samples. So only the second miss counts.
        let missing_twice: Vec<_> =
            gone.iter().copied().filter(|image| self.interval.missing.contains(image)).collect();
        self.interval.missing = gone;
        for image in missing_twice {
            self.retire(image, now);
        }
        for (pid, image) in self.probes.maps.watched() {
            self.knows(Header { kind: 0, pid, image });
        }
    }
}
