//! Names each sample, and adds it to its process's tally.

use warpwatch_ebpf::record::{Code, StackPage, ThreadStatus};
use warpwatch_profile::Weight;

use super::Watcher;
use super::dump::Seen;
use crate::clock;
use crate::failure::{Failure, Failures};
use crate::kernel::SampleRecord;
use crate::process::{Copied, Named};
use crate::symbol::Symbol;
use crate::wait::Reason;

impl Watcher {
    pub(super) fn stack_page(&mut self, page: &StackPage) {
        let pages = self.pages.entry(page.slot).or_insert_with(|| Vec::with_capacity(32 << 10));
        if page.index == 0 {
            pages.clear();
        }
        pages.extend_from_slice(&page.bytes);
    }

    pub(super) fn code(&mut self, code: &Code) {
        if self.knows(code.header)
            && let Some(process) = self.processes.get_mut(&code.header.image)
        {
            process.codes.learn(code, &process.settings.python, &process.memory);
        }
    }

    pub(super) fn name(
        &mut self,
        SampleRecord { sample, python }: SampleRecord<'_>,
    ) -> Option<Named> {
        let pages =
            self.pages.remove(&sample.slot).filter(|_| sample.pages > 0).unwrap_or_default();
        let image = sample.header.image;
        if !self.knows(sample.header) {
            self.failures.add(Failure::ProcessGone, (!self.ignored.contains(&image)).into());
            return None;
        }
        let process = self.processes.get_mut(&image)?;
        (process.has_run, process.last_thread) = (true, sample.tid);
        if process.rereading.is_due_for_sample(clock::now()) {
            self.reread(image);
        }
        let process =
            self.processes.get_mut(&image).filter(|process| process.settings.is_excluded == 0)?;
        self.totals.stacks += 1;
        let copied =
            Copied { moment: &sample.moment, pages: &pages, outcome: sample.python, python };
        Some(process.name_stack(copied, &self.failures))
    }

    pub(super) fn cpu_sample(&mut self, record: SampleRecord<'_>) {
        let Some(Named { mut stack, .. }) = self.name(record) else { return };
        let (sample, period) = (record.sample, self.options.period_nanos());
        if self.sight(sample, &stack) {
            return;
        }
        if let Some(running) = &mut self.running {
            running.insert(sample.tid, Seen { stack, outcome: sample.python });
            return;
        }
        let linux = sample.linux.get(..sample.linux_frames as usize).unwrap_or_default();
        self.linux.extend(&mut stack, linux, &self.failures);
        if let Some(process) = self.processes.get_mut(&sample.header.image) {
            process.rereading.sampled += period;
            *process.cpu.entry(self.interval.table.insert(&stack)).or_default() +=
                Weight { value: period * sample.weight, observations: 1 };
        }
    }

    pub(super) fn wait_sample(&mut self, record: SampleRecord<'_>) {
        let Some(Named { mut stack, .. }) = self.name(record) else { return };
        let sample = record.sample;
        if self.sight(sample, &stack) {
            return;
        }
        stack.push(Symbol::marker(Reason::of(&sample.moment.registers, &sample.python).marker()));
        if let Some(process) = self.processes.get_mut(&sample.header.image) {
            process.waits.ended(sample, self.interval.table.insert(&stack), &self.switches.window);
        }
    }

    /// Lists the threads of jobs, and takes in their totals.
    pub(super) fn list_threads(&mut self) -> Vec<ThreadStatus> {
        let threads = self.probes.threads();
        for status in &threads {
            self.processes.entry(status.image).and_modify(|process| process.waits.listed(status));
        }
        self.processes
            .values_mut()
            .for_each(|process| process.waits.is_listed |= process.waits.since.is_some());
        threads
    }

    /// Reads the stacks of threads that are not on a CPU, and keeps those that stayed off it meanwhile.
    pub(super) fn read_resting(&mut self, threads: &[ThreadStatus]) -> Vec<(ThreadStatus, Seen)> {
        let read = threads.iter().filter_map(|status| {
            if self.stale.contains_key(&status.image) {
                self.reread(status.image);
            }
            let (process, failures) = (self.processes.get_mut(&status.image)?, Failures::default());
            let (stack, outcome) = process.read_stack(&status.moment, &failures);
            Some((*status, Seen { stack, outcome }, failures))
        });
        let read: Vec<_> = read.collect();
        let after = if read.is_empty() { Vec::new() } else { self.probes.threads() };
        let still: rustc_hash::FxHashSet<_> =
            after.iter().filter(|now| now.on_cpu == 0).map(|now| (now.tid, now.switches)).collect();
        let kept =
            read.into_iter().filter(|(status, ..)| still.contains(&(status.tid, status.switches)));
        kept.map(|(status, seen, failures)| {
            self.totals.stacks += 1;
            self.failures.absorb(&failures);
            (status, seen)
        })
        .collect()
    }

    /// Credits the waits that are going on. One whose stack cannot be read is reported when it ends.
    pub(super) fn credit_ongoing_waits(&mut self) {
        let (threads, window) = (self.list_threads(), self.switches.window);
        if self.probes.wait_hook().is_none() || !self.switches.are_probed() {
            return;
        }
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for status in threads.into_iter().filter(|status| status.blocked_since != 0) {
            let Some(process) = self.processes.get(&status.image) else { continue };
            let settings = &process.settings;
            let period = if status.tid == process.pid {
                settings.main_wait_nanos
            } else {
                settings.other_wait_nanos
            };
            match process.waits.parked(&status) {
                Some(stack) => known.push((status, stack.clone())),
                // A shorter one may yet end as a sample, which would count it twice.
                None if window.weigh(status.blocked_since, status.moment.time) >= period => {
                    unknown.push(status);
                }
                None => {}
            }
        }
        for (status, Seen { mut stack, outcome }) in self.read_resting(&unknown) {
            stack.push(Symbol::marker(Reason::of(&status.moment.registers, &outcome).marker()));
            known.push((status, stack));
        }
        for (status, stack) in known {
            let node = self.interval.table.insert(&stack);
            self.processes
                .entry(status.image)
                .and_modify(|process| process.waits.ongoing(&status, stack, node, &window));
        }
    }
}
