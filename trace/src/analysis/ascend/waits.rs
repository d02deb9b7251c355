//! Time before a kernel. The profiler files it under that kernel as `Wait Time`, so a kernel of
//! microseconds can top a list that is sorted by duration and wait together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::npu::{Kernel, Npu};
use crate::intervals::Span;
use crate::{Evidence, Finding, Nanos};

/// A kernel is only waiting if its waits are this share of its waits and durations together.
const ONLY_WAITING: f64 = 0.95;
/// And it is a hotspot if its waits are one in this many of all kernels' waits and durations.
const HOT: usize = 100;

/// The time analysis calls a wait of this length after a launch the device's, and not the host's.
const LONG_WAIT: Nanos = Nanos::from_micros(100);

/// A type of operator that spends nearly all its time waiting.
#[derive(Clone, Debug, Serialize)]
pub struct WaitRow {
    /// The type.
    pub operator: String,
    /// How often it ran.
    pub launches: usize,
    /// The sum of its durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// The sum of its waits.
    #[serde(rename = "wait_us")]
    pub wait: Nanos,
    /// The waits' share of both sums.
    pub wait_share: f64,
    /// The part of the waits in which a collective ran.
    #[serde(rename = "behind_communication_us", skip_serializing_if = "Option::is_none")]
    pub behind_communication: Option<Nanos>,
    /// The part in which the device ran nothing.
    #[serde(rename = "idle_us", skip_serializing_if = "Option::is_none")]
    pub idle: Option<Nanos>,
    /// The line behind the longest wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

fn wait(kernel: &Kernel) -> Nanos {
    kernel.facts.wait.unwrap_or_default()
}

pub(super) fn table(npu: &Npu, findings: &mut Vec<Finding>) -> Vec<WaitRow> {
    let mut operators = FxHashMap::<_, Vec<&Kernel>>::default();
    let mut total = Nanos::ZERO;
    for kernel in npu.kernels.iter().filter(|kernel| !kernel.is_collective()) {
        operators.entry(npu.operator(kernel)).or_default().push(kernel);
        total += wait(kernel) + kernel.work.span.length();
    }
    let mut rows: Vec<_> = (operators.into_iter())
        .filter_map(|(operator, mut kernels)| {
            kernels.sort_by_key(|kernel| Reverse(wait(kernel)));
            Some((row(npu, operator, &kernels).filter(|row| row.wait >= total.per(HOT))?, kernels))
        })
        .collect();
    rows.sort_by(|(a, _), (b, _)| (b.wait, &a.operator).cmp(&(a.wait, &b.operator)));
    if let Some((row, kernels)) = rows.first().filter(|(row, _)| row.wait >= npu.material) {
        findings.push(finding(npu, row, kernels));
    }
    rows.into_iter().map(|(row, _)| row).collect()
}

fn row(npu: &Npu, operator: &str, kernels: &[&Kernel]) -> Option<WaitRow> {
    let time: Nanos = kernels.iter().map(|kernel| kernel.work.span.length()).sum();
    let waited: Nanos = kernels.iter().map(|kernel| wait(kernel)).sum();
    let wait_share = waited.share_of(waited + time).filter(|share| *share >= ONLY_WAITING)?;
    let waits = kernels.iter().map(|kernel| {
        let end = kernel.work.span.start;
        Some((npu.busy.get(&kernel.work.device)?, Span { start: end - wait(kernel), end }))
    });
    Some(WaitRow {
        operator: operator.to_owned(),
        launches: kernels.len(),
        time,
        wait: waited,
        wait_share,
        behind_communication: (waits.clone())
            .map(|own| own.map(|(busy, span)| busy.communication.within(span)))
            .sum(),
        idle: waits.map(|own| own.map(|(busy, span)| span.length() - busy.any.within(span))).sum(),
        location: npu.line(kernels[0]),
    })
}

/// The findings on communication and on idle time hold its cost, but the latter need launches.
fn finding(npu: &Npu, row: &WaitRow, kernels: &[&Kernel]) -> Finding {
    let half = Some(row.wait.per(2));
    let (cause, fix) = if row.behind_communication > half {
        (
            ", mostly for collectives",
            "Shorten the collectives before it, or overlap them with other work.",
        )
    } else if row.idle > half {
        (
            ", mostly on an idle device",
            "Speed up the host's work before it, or replay it from a graph.",
        )
    } else {
        ("", "Look at what runs before it.")
    };
    let evidence = kernels.iter().take(Finding::MOST_EVIDENCE).map(|kernel| {
        let cited = npu.cite(kernel);
        Evidence { text: format!("{}, after a wait of {}", cited.text, wait(kernel)), ..cited }
    });
    let unclaimed = npu.study.timeline.host.is_empty();
    let cost = row.idle.filter(|idle| unclaimed && *idle >= npu.material);
    Finding {
        kind: "waiting_hotspot",
        title: format!(
            "{}{} only looks like a hotspot: it runs for {} and waits for {}{cause}",
            row.operator,
            npu.at_line(kernels[0]),
            row.time,
            row.wait
        ),
        cost,
        cost_is_upper_bound: cost.is_some(),
        fix: format!("Do not tune this operator. {fix}"),
        evidence: evidence.collect(),
    }
}

/// The operators of `torch_npu` only queue their work, and a second thread takes it through CANN.
/// Idle time after the operator's call is that thread's, up to when it issues the task.
pub(super) fn dispatch(npu: &Npu, findings: &mut Vec<Finding>) -> Option<Nanos> {
    let timeline = npu.study.timeline;
    npu.kernels.iter().find_map(|kernel| kernel.facts.issued).filter(|_| !npu.extras.untimed)?;
    let (mut ends, mut gaps, mut claimed) = (BTreeMap::new(), Vec::new(), Nanos::ZERO);
    for (at, (work, facts)) in timeline.work.iter().zip(&npu.extras.facts).enumerate() {
        let end = ends.entry(work.device).or_insert(work.span.start);
        if let Some((launch, issued)) = work.launch.map(|id| timeline.event(id)).zip(facts.issued) {
            let was_queued = launch.span.start <= *end;
            let from = if was_queued { *end } else { launch.span.end };
            let gap = issued.min(work.span.start) - from;
            let is_long = work.span.start - from >= LONG_WAIT;
            if gap > Nanos::ZERO && (was_queued || is_long) {
                gaps.push((gap, launch.name, Kernel { at, work, facts }));
                claimed += if is_long { gap } else { Nanos::ZERO };
            }
        }
        *end = work.span.end.max(*end);
    }
    let cost: Nanos = gaps.iter().map(|(gap, ..)| *gap).sum();
    gaps.sort_by_key(|(gap, ..)| Reverse(*gap));
    if let Some((_, call, longest)) = gaps.first().filter(|_| cost >= npu.material) {
        let evidence = gaps.iter().take(Finding::MOST_EVIDENCE).map(|(gap, _, kernel)| {
            let cited = npu.cite(kernel);
            Evidence { text: format!("{}, issued after {gap} of idle time", cited.text), ..cited }
        });
        // The time analysis sees only that the launch had begun, and counts the long ones there.
        findings.retain_mut(|finding| {
            finding.kind != "device_wait" || {
                finding.cost = finding.cost.map(|all| all - claimed);
                finding.cost >= Some(npu.material)
            }
        });
        findings.push(Finding {
            kind: "dispatch_queue",
            title: format!(
                "The device idles while CANN prepares operators that are already queued, longest for {}{}",
                &timeline.names[*call],
                npu.at_line(longest),
            ),
            cost: Some(cost),
            cost_is_upper_bound: false,
            fix: "Operators that go through aclopCompileAndExecute are the slowest to issue. Use the \
                  prebuilt ones, with torch_npu.npu.set_compile_mode(jit_compile=False) and \
                  torch.npu.config.allow_internal_format = False, or replay the step from a graph."
                .into(),
            evidence: evidence.collect(),
        });
    }
    Some(cost)
}
