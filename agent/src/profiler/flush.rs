//! Moves one process's tally into its series.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "variances and estimates"
)]

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_profile::wire::metric::Kind;
use warpwatch_profile::wire::{Coverage, Metric};
use warpwatch_profile::{Frame, FrameKind, Node, ProfileType, Series, Stacks, Weight};

use super::Watcher;
use crate::cuda::waiting_call;
use crate::process::{Gpu, Process};

/// Time that a job's threads were ready to run, but had no CPU.
const RUN_QUEUE: &str = "run_queue_seconds";
/// Blocked time of idle threads, which `off_cpu` leaves out.
const IDLE: &str = "idle_thread_seconds";
/// Time that CUDA and NCCL probes took from a job's threads.
const PROBES: &str = "probe_seconds";
/// Kernel launches, those in replays too, and how many of them have a name.
const LAUNCHES: &str = "kernel_launches";
const NAMED_LAUNCHES: &str = "named_kernel_launches";

type Weights = BTreeMap<Node, Weight>;

/// Adds to an amount that arose in this interval.
pub fn add_delta(series: &mut Series, name: &str, value: f64) {
    match series.metrics.iter_mut().find(|metric| metric.name == name) {
        Some(metric) => metric.value += value,
        None => {
            series.metrics.push(Metric { name: name.to_owned(), kind: Kind::Delta.into(), value });
        }
    }
}

pub fn seconds(nanos: u64) -> f64 {
    Duration::from_nanos(nanos).as_secs_f64()
}

fn add_samples(
    series: &mut Series,
    profile_type: ProfileType,
    weights: Weights,
    coverage: Coverage,
) {
    let samples = series.samples.entry(profile_type).or_default();
    for (node, weight) in weights.into_iter().filter(|(_, weight)| weight.value > 0) {
        *samples.weights.entry(node).or_default() += weight;
    }
    samples.coverage += coverage;
}

fn total(weights: &Weights) -> Weight {
    weights.values().copied().sum()
}

/// Returns how long it has been since a time, which then becomes now.
fn restart(since: &mut u64, now: u64) -> u64 {
    now.saturating_sub(std::mem::replace(since, now))
}

/// The samples that fell inside a waiting CUDA call, by that call.
fn gpu_waits<'a>(
    samples: impl Iterator<Item = (&'a Node, &'a Weight)>,
    stacks: &Stacks,
) -> Weights {
    let mut waits = Weights::new();
    for (call, weight) in
        samples.filter_map(|(node, weight)| Some((waiting_call(stacks, *node)?, weight)))
    {
        *waits.entry(call).or_default() += *weight;
    }
    waits
}

impl Watcher {
    /// Moves a process's tally into the batch, and starts its next one.
    pub(super) fn flush(&mut self, process: &mut Process, now: u64) {
        let lifetime = restart(&mut process.since, now);
        let cpu = std::mem::take(&mut process.cpu);
        let waited_for = process.waits.since.as_mut().map(|since| restart(since, now));
        let waited = process.waits.take(
            process.pid,
            waited_for.unwrap_or(lifetime),
            self.interval.table.stacks(),
        );
        if !process.has_run && !process.is_job() || process.settings.is_excluded != 0 {
            return;
        }
        let labels = process
            .description
            .as_ref()
            .map_or(self.describer.node_labels(), |description| &description.labels)
            .clone();
        let mut series = self.interval.series.remove(&labels).unwrap_or_default();

        // A count of samples is taken as Poisson, which overstates the error for a busy thread.
        // One that stands for lost samples too has more value than observations, and less coverage.
        let period = self.options.period_nanos() as f64;
        let sampled = |weights: &Weights, elapsed_nanos: u64| {
            let Weight { value, observations: events } = total(weights);
            let kept =
                if value == 0 { 1.0 } else { (events as f64 * period / value as f64).min(1.0) };
            let observed_nanos =
                if kept > 0.999_999 { elapsed_nanos } else { (elapsed_nanos as f64 * kept) as u64 };
            Coverage {
                observed_nanos,
                elapsed_nanos,
                events,
                variance: value as f64 * period / kept,
            }
        };
        if let Some(gpu) = &mut process.gpu {
            let elapsed_nanos = restart(&mut gpu.since, now);
            if self.options.records(ProfileType::GpuWait) {
                let [spinning, mut waits] = [&cpu, &waited.weights]
                    .map(|weights| gpu_waits(weights.iter(), self.interval.table.stacks()));
                let mut coverage = sampled(&spinning, elapsed_nanos);
                coverage.events += total(&waits).observations;
                coverage.variance += waited.variance.min(total(&waits).value as f64 * period);
                for (node, weight) in spinning {
                    *waits.entry(node).or_default() += weight;
                }
                add_samples(&mut series, ProfileType::GpuWait, waits, coverage);
            }
            self.flush_calls(gpu, elapsed_nanos, &mut series);
        }
        if self.options.records(ProfileType::Cpu) {
            let coverage = sampled(&cpu, lifetime);
            add_samples(&mut series, ProfileType::Cpu, cpu, coverage);
        }
        if let Some(nanos) = waited.run_delay_nanos.filter(|_| self.probes.has_run_delay) {
            add_delta(&mut series, RUN_QUEUE, seconds(nanos));
        }
        if let Some(nanos) = waited_for.filter(|_| self.options.records(ProfileType::OffCpu)) {
            let events = total(&waited.weights).observations;
            let coverage = Coverage {
                observed_nanos: nanos.saturating_sub(waited.blind_nanos).max(1).min(nanos),
                elapsed_nanos: nanos,
                events,
                variance: waited.variance,
            };
            add_samples(&mut series, ProfileType::OffCpu, waited.weights, coverage);
            add_delta(&mut series, IDLE, seconds(waited.idle_nanos));
        }
        // Of processes with the same labels, the first speaks for the run.
        let python = process
            .interpreter()
            .map(|(interpreter, _)| ("python".to_owned(), interpreter.version.clone()));
        for (name, value) in process.facts.clone().into_iter().chain(python) {
            series.facts.entry(name).or_insert(value);
        }
        self.interval.series.insert(labels, series);
    }

    fn flush_calls(&mut self, gpu: &mut Gpu, elapsed_nanos: u64, series: &mut Series) {
        let (scaled, spent) =
            gpu.governor.as_mut().map(crate::governor::Governor::take).unwrap_or_default();
        // With no budget to keep, the cost of a hit is not measured.
        if gpu.governor.is_some() && !self.options.overhead_budget.is_unlimited() {
            add_delta(series, PROBES, seconds(spent));
            self.totals.probe_nanos += spent;
        }
        let mut by_type = gpu.activity.take(&scaled, &mut self.interval.table);
        for profile_type in gpu.types.intersection(&self.options.types) {
            let counted = by_type.remove(profile_type).unwrap_or_default();
            if *profile_type == ProfileType::GpuLaunches {
                let stacks = self.interval.table.stacks();
                let with_leaf = |is_wanted: &dyn Fn(&Frame) -> bool| {
                    let leaf = |node: &Node| {
                        stacks.split(*node).is_some_and(|(_, frame)| is_wanted(stacks.frame(frame)))
                    };
                    counted
                        .weights
                        .iter()
                        .filter(|(node, _)| leaf(node))
                        .map(|(_, weight)| *weight)
                        .sum::<Weight>()
                        .value
                };
                let named = with_leaf(&|frame| frame.kind == FrameKind::Gpu);
                let all =
                    named.saturating_add(with_leaf(&|frame| frame.name == Frame::UNNAMED_KERNEL));
                add_delta(series, LAUNCHES, all as f64);
                add_delta(series, NAMED_LAUNCHES, named as f64);
                self.totals.launches = self.totals.launches.saturating_add(all);
                self.totals.named_launches = self.totals.named_launches.saturating_add(named);
            }
            let observed_nanos = if gpu.is_refused {
                0
            } else {
                elapsed_nanos.saturating_sub(counted.blind_nanos as u64)
            };
            let coverage = Coverage {
                observed_nanos,
                elapsed_nanos,
                events: counted.calls,
                variance: counted.variance,
            };
            add_samples(series, *profile_type, counted.weights, coverage);
        }
    }
}
