//! Gathers the processes' tallies into a batch.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warpwatch_ebpf::call::{Count, CountKey};
use warpwatch_ebpf::state::{Image, Loss};

use warpwatch_profile::wire::Health;
use warpwatch_profile::{Batch, Labels, Node, Series, Stacks};

use super::flush::{add_delta, seconds};
use super::{Totals, Watcher};
use crate::clock;
use crate::describe::CgroupKey;
use crate::failure::Failures;

use crate::symbol::StackTable;

/// Time that a job's cgroup was held back by its CPU quota.
const THROTTLED: &str = "cpu_throttled_seconds";

/// The batch that is being made, and the totals at which it began.
pub struct Interval {
    start: u64,
    start_unix: u64,
    pub table: StackTable,
    pub series: BTreeMap<Labels, Series>,
    failures_before: Failures,
    totals_before: Totals,
    cpu_before: u64,
    throttled_before: FxHashMap<CgroupKey, u64>,
    /// The processes that the probes no longer had when the last interval ended.
    pub missing: Vec<Image>,
    /// The labels of the CUDA processes that have ended: in this interval, and in the last.
    pub departed: [FxHashMap<u32, Labels>; 2],
}

impl Interval {
    pub fn new() -> Self {
        Self {
            start: clock::now(),
            start_unix: clock::unix_now(),
            table: StackTable::default(),
            series: BTreeMap::new(),
            failures_before: Failures::default(),
            totals_before: Totals::default(),
            cpu_before: 0,
            throttled_before: FxHashMap::default(),
            missing: Vec::new(),
            departed: Default::default(),
        }
    }
}

impl Watcher {
    /// Starts the first interval.
    pub(super) fn begin(&mut self) {
        self.list_threads();
        self.add_throttling();
        let now = clock::now();
        (self.interval.start, self.interval.start_unix, self.last_rescan) =
            (now, clock::unix_now(), now);
        self.processes.values_mut().for_each(|process| process.since = now);
    }

    /// Ends a process: its tally goes into the batch, and all that is held for it is let go.
    pub(super) fn retire(&mut self, image: Image, time: u64) {
        self.stale.remove(&image);
        if self.processes.get(&image).is_some_and(|process| process.gpu.is_some()) {
            let mut counts = self.probes.maps.counts();
            counts.retain(|(key, _)| key.image == image);
            self.settle(&counts);
            for (key, _) in counts {
                self.probes.maps.forget_count(key);
            }
        }
        let Some(mut process) = self.processes.remove(&image) else { return };
        if let (Some(_), Some(description)) = (&process.gpu, &process.description) {
            self.interval.departed[0].insert(process.pid, description.labels.clone());
        }
        // The probes have removed its settings, but the agent may have written them again since.
        self.probes.maps.unconfigure(image);
        self.flush(&mut process, time);
    }

    /// Adds each cgroup's throttling once for each series that has a process in it.
    fn add_throttling(&mut self) {
        let (mut totals, mut added) = (FxHashMap::default(), rustc_hash::FxHashSet::default());
        let jobs = self
            .processes
            .values()
            .filter(|process| process.is_job() && process.settings.is_excluded == 0);
        for description in jobs.filter_map(|process| process.description.as_ref()) {
            let Some((cgroup, total)) = self.describer.throttled_nanos(description) else {
                continue;
            };
            let total = *totals.entry(cgroup.clone()).or_insert(total);
            if let Some(before) = self.interval.throttled_before.get(&cgroup)
                && added.insert((cgroup, &description.labels))
            {
                let series = self.interval.series.entry(description.labels.clone()).or_default();
                add_delta(series, THROTTLED, seconds(total.saturating_sub(*before)));
            }
        }
        self.interval.throttled_before = totals;
    }

    pub(super) fn cut(&mut self, counts: &[(CountKey, Count)]) -> Batch {
        let (now, now_unix) = (clock::now(), clock::unix_now());
        self.reconcile(now);
        self.settle(counts);
        let mut processes = std::mem::take(&mut self.processes);
        let mut oldest_first: Vec<_> = processes.values_mut().collect();
        oldest_first.sort_by_key(|process| process.pid);
        for process in oldest_first {
            if process.is_job() || !process.cpu.is_empty() || self.options.has_filter() {
                process.describe_again(&mut self.describer, &self.probes.maps);
            }
            self.flush(process, now);
        }
        processes.shrink_to_fit();
        self.processes = processes;
        // Labels may have changed, and with them what the selectors say.
        let is_misjudged = |process: &&crate::process::Process| {
            let left_out = process
                .description
                .as_ref()
                .map(|description| self.options.leaves_out(&description.labels));
            left_out.is_some_and(|left_out| left_out != (process.settings.is_excluded != 0))
        };
        let misjudged: Vec<_> =
            self.processes.values().filter(is_misjudged).map(|process| process.image).collect();
        for image in misjudged {
            self.configure(image);
        }
        self.ignored.clear();
        self.interval.departed[1] = std::mem::take(&mut self.interval.departed[0]);
        self.add_throttling();
        self.libraries.close_unused();

        let mut series = std::mem::take(&mut self.interval.series);
        let stacks = keep_used(&self.interval.table.take(), &mut series);
        Batch {
            start_unix_nanos: std::mem::replace(&mut self.interval.start_unix, now_unix)
                .cast_signed(),
            duration_nanos: now - std::mem::replace(&mut self.interval.start, now),
            stacks,
            series,
            health: Some(self.health()),
            ..Batch::default()
        }
    }

    /// Brings the counts of what the probes have lost up to date.
    pub(super) fn collect_losses(&self) {
        for loss in Loss::ALL {
            let total = self.probes.maps.losses(loss);
            self.failures
                .add(loss.into(), total.saturating_sub(self.losses[loss as usize].replace(total)));
        }
    }

    fn health(&mut self) -> Health {
        self.collect_losses();
        let before = std::mem::replace(&mut self.interval.failures_before, self.failures.clone());
        let failures = self
            .failures
            .iter()
            .map(|(failure, total)| (failure.name().to_owned(), total - before.count(failure)));
        let (cpu, totals) =
            (clock::own_cpu(), std::mem::replace(&mut self.interval.totals_before, self.totals));
        Health {
            host: self.describer.node_labels().get("host").unwrap_or_default().to_owned(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            cpu_nanos: cpu - std::mem::replace(&mut self.interval.cpu_before, cpu),
            memory_bytes: super::status::own_memory(),
            processes: self.processes.len().try_into().unwrap_or(u32::MAX),
            stacks: self.totals.stacks - totals.stacks,
            probe_nanos: (!self.options.overhead_budget.is_unlimited())
                .then(|| self.totals.probe_nanos - totals.probe_nanos),
            failures: failures.filter(|(_, count)| *count > 0).collect(),
            ..Health::default()
        }
    }
}

/// A table of only the stacks that have weight: idle threads' have none.
fn keep_used(all: &Stacks, series: &mut BTreeMap<Labels, Series>) -> Stacks {
    let mut is_used = vec![false; all.node_count()];
    for node in series
        .values()
        .flat_map(|series| series.samples.values())
        .flat_map(|samples| samples.weights.keys())
    {
        is_used[node.index()] = true;
    }
    for (node, parent, _) in all.nodes().rev() {
        is_used[parent.index()] |= is_used[node.index()];
    }
    let (mut used, mut moved, mut frames) =
        (Stacks::default(), vec![Node::ROOT; all.node_count()], FxHashMap::default());
    for (node, parent, frame) in all.nodes().filter(|(node, ..)| is_used[node.index()]) {
        let frame = *frames.entry(frame).or_insert_with(|| used.intern(all.frame(frame)));
        moved[node.index()] = used.child(moved[parent.index()], frame);
    }
    for samples in series.values_mut().flat_map(|series| series.samples.values_mut()) {
        samples.weights =
            samples.weights.iter().map(|(node, weight)| (moved[node.index()], *weight)).collect();
    }
    used
}
