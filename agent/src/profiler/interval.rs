//! Gathers the processes' tallies into a batch.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warpwatch_ebpf::state::{Image, LaunchKey, Loss};
use warpwatch_profile::wire::metric::Kind;
use warpwatch_profile::wire::{Coverage, Health, Metric};
use warpwatch_profile::{Batch, Labels, Node, ProfileType, Series, Stacks, Weight};

use super::Watcher;
use crate::clock;
use crate::describe::CgroupKey;
use crate::failure::Failures;
use crate::process::Process;
use crate::symbol::StackTable;

/// Time that a job's cgroup was held back by its CPU quota.
const THROTTLED: &str = "cpu_throttled_seconds";
/// Time that a job's threads were ready to run, but had no CPU.
const RUN_QUEUE: &str = "run_queue_seconds";
/// Blocked time of idle threads, which `off_cpu` leaves out.
const IDLE: &str = "idle_thread_seconds";

/// The batch that is being made, and the totals at which it began.
pub struct Interval {
    start: u64,
    start_unix: u64,
    pub table: StackTable,
    series: BTreeMap<Labels, Series>,
    failures_before: Failures,
    stacks_before: u64,
    cpu_before: u64,
    throttled_before: FxHashMap<CgroupKey, u64>,
    /// The processes that the probes no longer had when the last interval ended.
    pub missing: Vec<Image>,
}

impl Interval {
    pub fn new() -> Self {
        Self {
            start: clock::now(),
            start_unix: clock::unix_now(),
            table: StackTable::default(),
            series: BTreeMap::new(),
            failures_before: Failures::default(),
            stacks_before: 0,
            cpu_before: 0,
            throttled_before: FxHashMap::default(),
            missing: Vec::new(),
        }
    }
}

fn add_samples(
    series: &mut Series,
    profile_type: ProfileType,
    weights: BTreeMap<Node, Weight>,
    coverage: Coverage,
) {
    let samples = series.samples.entry(profile_type).or_default();
    for (node, weight) in weights.into_iter().filter(|(_, weight)| weight.value > 0) {
        *samples.weights.entry(node).or_default() += weight;
    }
    samples.coverage += coverage;
}

fn add_seconds(series: &mut Series, name: &str, nanos: u64) {
    let value = std::time::Duration::from_nanos(nanos).as_secs_f64();
    match series.metrics.iter_mut().find(|metric| metric.name == name) {
        Some(metric) => metric.value += value,
        None => {
            series.metrics.push(Metric { name: name.to_owned(), kind: Kind::Delta.into(), value })
        }
    }
}

fn watched_for(nanos: u64, events: u64, variance: f64) -> Coverage {
    Coverage { observed_nanos: nanos, elapsed_nanos: nanos, events, variance }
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

    /// Moves a process's tally into the batch, and starts its next one.
    #[allow(clippy::cast_precision_loss, reason = "a variance needs no more than 53 bits")]
    fn flush(&mut self, process: &mut Process, now: u64) {
        let restart = |since: &mut u64| now.saturating_sub(std::mem::replace(since, now));
        let lifetime = restart(&mut process.since);
        if !process.has_run && !process.is_job() {
            return;
        }
        let labels = process
            .description
            .as_ref()
            .map_or(self.describer.node_labels(), |description| &description.labels);
        let series = self.interval.series.entry(labels.clone()).or_default();
        if self.options.records(ProfileType::Cpu) {
            let weights = std::mem::take(&mut process.cpu);
            let Weight { value, observations } = weights.values().copied().sum();
            // A count of samples is taken as Poisson, which overstates the error for a busy thread.
            let variance = value as f64 * self.options.period_nanos() as f64;
            add_samples(
                series,
                ProfileType::Cpu,
                weights,
                watched_for(lifetime, observations, variance),
            );
        }
        if let Some(nanos) = process.waits.since.as_mut().map(restart) {
            let waited = process.waits.take(process.pid, nanos, self.interval.table.stacks());
            if let Some(nanos) = waited.run_delay_nanos.filter(|_| self.probes.has_run_delay) {
                add_seconds(series, RUN_QUEUE, nanos);
            }
            if self.wait_hook.is_some() {
                let events = waited.weights.values().map(|weight| weight.observations).sum();
                add_samples(
                    series,
                    ProfileType::OffCpu,
                    waited.weights,
                    watched_for(nanos, events, waited.variance),
                );
                add_seconds(series, IDLE, waited.idle_nanos);
            }
        }
        if let Some(nanos) = process.cuda_since.as_mut().map(restart) {
            let weights = process.launches.take();
            let mut coverage =
                watched_for(nanos, weights.values().map(|weight| weight.value).sum(), 0.0);
            if process.probed.has_cuda() && !process.probed.is_counting() {
                coverage.observed_nanos = 0;
            }
            add_samples(series, ProfileType::GpuLaunches, weights, coverage);
        }
        // Of processes with the same labels, the first speaks for the run.
        let python = process
            .interpreter()
            .map(|(interpreter, _)| ("python".to_owned(), interpreter.version.clone()));
        for (name, value) in process.facts.clone().into_iter().chain(python) {
            series.facts.entry(name).or_insert(value);
        }
    }

    /// Ends a process: its tally goes into the batch, and all that is held for it is let go.
    pub(super) fn retire(&mut self, image: Image, time: u64) {
        self.stale.remove(&image);
        let Some(mut process) = self.processes.remove(&image) else { return };
        if process.cuda_since.is_some() {
            for (key, count) in
                self.probes.maps.launches().into_iter().filter(|(key, _)| key.image == image)
            {
                process.launches.settle(
                    key.handle,
                    count,
                    &mut self.interval.table,
                    &self.failures,
                );
                self.probes.maps.forget_launches(key);
            }
        }
        // The probes have removed its settings, but the agent may have written them again since.
        self.probes.maps.unconfigure(image);
        self.flush(&mut process, time);
    }

    /// Adds each cgroup's throttling once for each series that has a process in it.
    fn add_throttling(&mut self) {
        let (mut totals, mut added) = (FxHashMap::default(), rustc_hash::FxHashSet::default());
        let jobs = self.processes.values().filter(|process| process.is_job());
        for description in jobs.filter_map(|process| process.description.as_ref()) {
            let Some((cgroup, total)) = self.describer.throttled_nanos(description) else {
                continue;
            };
            let total = *totals.entry(cgroup.clone()).or_insert(total);
            if let Some(before) = self.interval.throttled_before.get(&cgroup)
                && added.insert((cgroup, &description.labels))
            {
                let series = self.interval.series.entry(description.labels.clone()).or_default();
                add_seconds(series, THROTTLED, total.saturating_sub(*before));
            }
        }
        self.interval.throttled_before = totals;
    }

    pub(super) fn cut(&mut self, launches: &[(LaunchKey, u64)]) -> Batch {
        let (now, now_unix) = (clock::now(), clock::unix_now());
        self.reconcile(now);
        for (key, count) in launches {
            match self.processes.get_mut(&key.image) {
                Some(process) => process.launches.settle(
                    key.handle,
                    *count,
                    &mut self.interval.table,
                    &self.failures,
                ),
                None => self.probes.maps.forget_launches(*key),
            }
        }
        let mut processes = std::mem::take(&mut self.processes);
        let mut oldest_first: Vec<_> = processes.values_mut().collect();
        oldest_first.sort_by_key(|process| process.pid);
        for process in oldest_first {
            if process.is_job() || !process.cpu.is_empty() {
                process.describe_again(&mut self.describer, &self.probes.maps);
            }
            self.flush(process, now);
        }
        processes.shrink_to_fit();
        self.processes = processes;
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
        let cpu = clock::own_cpu();
        Health {
            host: self.describer.host().to_owned(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            cpu_nanos: cpu - std::mem::replace(&mut self.interval.cpu_before, cpu),
            memory_bytes: super::status::own_memory(),
            processes: self.processes.len().try_into().unwrap_or(u32::MAX),
            stacks: self.stacks - std::mem::replace(&mut self.interval.stacks_before, self.stacks),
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
