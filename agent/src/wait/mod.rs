//! Blocked time: which threads waited where, and for what.
//!
//! The probes report a wait when it ends. One that is still going on when an interval ends is
//! credited up to then, from a stack that the agent reads itself, so a hung job shows at once and
//! not when it recovers. While waits are timed only in windows, the same happens as each closes.

mod idle;
mod reason;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warpwatch_ebpf::record::{Sample, ThreadStatus};
use warpwatch_ebpf::sampling::WaitWindow;
use warpwatch_profile::{Node, Stacks, Weight};

use self::idle::{Waiter, is_idle};
pub use self::reason::Reason;
use crate::clock::SECOND;
use crate::symbol::Stack;

#[derive(Default)]
struct Thread {
    /// Its CPU time when the interval began, and the latest that is known.
    cpu_before: u64,
    cpu: u64,
    run_delay: u64,
    /// Its blocked time up to here has been counted.
    credited_until: u64,
    /// Where it is blocked, for as long as its count of switches stays the same.
    parked: Option<(u64, Stack)>,
    is_alive: bool,
    weights: BTreeMap<Node, Weight>,
    /// The stacks on which it had a wait of a second or more, or one as long as the interval.
    long_waits: Vec<Node>,
    /// For each stack, the variance that sampling its short waits adds.
    variances: BTreeMap<Node, f64>,
    /// The time credited in the window that is open, and the share of the last that it was blocked.
    in_window: u64,
    last_share: Option<f64>,
    /// The variance that windows add, judged by how much each differs from the one before.
    window_variance: f64,
}

/// One interval's waits, less those of idle threads.
#[derive(Default)]
pub struct Waited {
    pub weights: BTreeMap<Node, Weight>,
    pub variance: f64,
    pub idle_nanos: u64,
    pub blind_nanos: u64,
    /// Time spent ready to run, but waiting for a CPU. It is known only from a listing of threads.
    pub run_delay_nanos: Option<u64>,
}

/// The waits of one process.
#[derive(Default)]
pub struct Waits {
    threads: FxHashMap<u32, Thread>,
    run_delay: Option<u64>,
    /// Since when waits have been timed in this interval.
    pub since: Option<u64>,
    /// Whether its threads have been listed, which starts the clock of those that were blocked.
    pub is_listed: bool,
    /// Samples of threads other than the first, since the sampling period was last adjusted.
    pub other_samples: u64,
    /// Time in this interval in which waits were not timed.
    pub blind_nanos: u64,
}

impl Thread {
    fn credit(&mut self, node: Node, nanos: u64, is_long: bool, window: &WaitWindow) {
        self.in_window += if window.is_sample() { nanos } else { 0 };
        *self.weights.entry(node).or_default() += Weight { value: nanos, observations: 1 };
        if is_long && !self.long_waits.contains(&node) {
            self.long_waits.push(node);
        }
    }
}

#[allow(clippy::cast_precision_loss, reason = "a variance needs no more than 53 bits")]
impl Waits {
    pub fn timed_since(since: Option<u64>) -> Self {
        Self { since, ..Self::default() }
    }

    /// Takes in a wait that has ended.
    pub fn ended(&mut self, sample: &Sample, node: Node, window: &WaitWindow) {
        self.other_samples += u64::from(sample.tid != sample.header.pid);
        let thread = self.threads.entry(sample.tid).or_default();
        let (began, ended) = (sample.blocked_since, sample.moment.time);
        let length = ended.saturating_sub(began);
        (thread.cpu, thread.parked) = (sample.moment.cpu_nanos, None);
        let counted = window.weigh(began, thread.credited_until);
        thread.credit(node, sample.weight.saturating_sub(counted), length >= SECOND, window);
        if !window.is_sample() {
            *thread.variances.entry(node).or_default() +=
                sample.weight as f64 * sample.weight.saturating_sub(length) as f64;
        }
    }

    /// Takes in that all of a window's waits have been credited.
    pub fn window_closed(&mut self, window: &WaitWindow) {
        let stands_for = window.weigh(window.start, window.end).max(1);
        self.blind_nanos += stands_for.saturating_sub(window.end - window.start);
        for thread in self.threads.values_mut() {
            let share = std::mem::take(&mut thread.in_window) as f64 / stands_for as f64;
            // With no earlier window to go by, it could have been anything.
            let change = thread.last_share.replace(share).map_or(0.5, |last| share - last);
            thread.window_variance += (change * stands_for as f64).powi(2) / 2.0;
        }
    }

    /// Takes in a thread's totals.
    pub fn listed(&mut self, status: &ThreadStatus) {
        let thread = self.threads.entry(status.tid).or_default();
        if self.is_listed {
            *self.run_delay.get_or_insert(0) +=
                status.run_delay_nanos.saturating_sub(thread.run_delay);
        } else {
            thread.cpu_before = status.moment.cpu_nanos;
        }
        (thread.cpu, thread.run_delay, thread.is_alive) =
            (status.moment.cpu_nanos, status.run_delay_nanos, true);
    }

    /// The stack on which a thread is blocked, if it has not run since that was read.
    pub fn parked(&self, status: &ThreadStatus) -> Option<&Stack> {
        let (switches, stack) = self.threads.get(&status.tid)?.parked.as_ref()?;
        (*switches == status.switches).then_some(stack)
    }

    /// Takes in a wait that is still going on.
    pub fn ongoing(
        &mut self,
        status: &ThreadStatus,
        stack: Stack,
        node: Node,
        window: &WaitWindow,
    ) {
        let (now, since) = (status.moment.time, self.since.unwrap_or(0));
        let thread = self.threads.entry(status.tid).or_default();
        let nanos = window.weigh(status.blocked_since.max(thread.credited_until), now);
        thread.credit(
            node,
            nanos,
            now.saturating_sub(status.blocked_since) >= SECOND.min(now.saturating_sub(since) / 2),
            window,
        );
        (thread.credited_until, thread.parked) = (now, Some((status.switches, stack)));
    }

    /// Ends an interval of a given length.
    pub fn take(&mut self, main_thread: u32, nanos: u64, stacks: &Stacks) -> Waited {
        let is_quiet = |thread: &Thread| thread.cpu.saturating_sub(thread.cpu_before) < nanos / 100;
        let mut quiet_on = FxHashMap::<Node, usize>::default();
        for node in self
            .threads
            .values()
            .filter(|thread| is_quiet(thread))
            .flat_map(|thread| thread.weights.keys())
        {
            *quiet_on.entry(*node).or_default() += 1;
        }
        let mut waited = Waited {
            run_delay_nanos: std::mem::take(&mut self.run_delay),
            blind_nanos: std::mem::take(&mut self.blind_nanos),
            ..Waited::default()
        };
        for (tid, thread) in &mut self.threads {
            let (long_waits, variances) =
                (std::mem::take(&mut thread.long_waits), std::mem::take(&mut thread.variances));
            let blocked: Weight = thread.weights.values().copied().sum();
            let for_each_nano =
                std::mem::take(&mut thread.window_variance) / blocked.value.max(1) as f64;
            for (node, weight) in std::mem::take(&mut thread.weights) {
                let quiet_peers = quiet_on.get(&node).copied().unwrap_or(0);
                let waiter = Waiter {
                    is_main: *tid == main_thread,
                    is_quiet: is_quiet(thread),
                    quiet_peers,
                    is_parked: long_waits.contains(&node),
                };
                if is_idle(&stacks.path(node), waiter) {
                    waited.idle_nanos += weight.value;
                } else {
                    *waited.weights.entry(node).or_default() += weight;
                    waited.variance +=
                        variances.get(&node).unwrap_or(&0.0) + for_each_nano * weight.value as f64;
                }
            }
            thread.cpu_before = thread.cpu;
        }
        self.threads.retain(|_, thread| std::mem::take(&mut thread.is_alive));
        waited
    }
}
