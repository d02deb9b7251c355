//! Findings whose cost is idle time.

use std::cmp::Reverse;

use super::{at_most, measured};
use crate::analysis::time::blame::Host;
use crate::analysis::time::gaps::Gap;
use crate::analysis::time::idle::longest;
use crate::analysis::time::syncs::Syncs;
use crate::analysis::time::{Cause, CauseKind, Site};
use crate::study::{Study, short_name};
use crate::timeline::HostKind;
use crate::{Evidence, Finding, Nanos, Timeline};

/// A cause has a finding of its own if it is at least a fifth of the host's other faults.
const OWN_FINDING: usize = 5;

/// What the name of a slow call holds, and what to do about it.
const SLOW_CALLS: [(&[&str], &str); 3] = [
    (
        &["Malloc", "Free", "Alloc"],
        "Allocate once and reuse the memory: warm up before profiling, keep shapes fixed, and do \
         not call empty_cache() in the loop. A process's first such call also sets the device up.",
    ),
    (
        &["Launch", "Module", "Create"],
        "The first use of a kernel or a library loads it. Warm up before profiling, or set \
         CUDA_MODULE_LOADING=EAGER to pay for that at the start.",
    ),
    (
        &["Memcpy", "Synchronize"],
        "Copy from pinned memory with non_blocking=True, and wait only where the result is needed.",
    ),
];

fn total(causes: &[Cause]) -> Nanos {
    causes.iter().map(|cause| cause.time).sum()
}

fn events<'a>(timeline: &'a Timeline, cause: &'a Cause) -> impl Iterator<Item = Evidence> + 'a {
    cause.events.iter().map(|(_, event)| Evidence::host(timeline, *event))
}

/// One line for each cause, with the place of its worst event.
fn cite<'a>(timeline: &'a Timeline, causes: &'a [Cause]) -> impl Iterator<Item = Evidence> + 'a {
    causes.iter().map(|cause| Evidence {
        text: format!("{cause}: {} idle in all", cause.time),
        ..events(timeline, cause).next().unwrap_or_default()
    })
}

pub(super) fn cite_gaps<'a>(
    timeline: &'a Timeline,
    gaps: &[Gap],
) -> impl Iterator<Item = Evidence> + 'a {
    longest(gaps.iter().copied(), Finding::MOST_EVIDENCE).into_iter().map(|gap| {
        let next = Evidence::work(timeline, &timeline.work[gap.next]);
        Evidence {
            text: format!("idle before {}", next.text),
            start: Some(gap.span.start),
            duration: Some(gap.span.length()),
            ..next
        }
    })
}

/// The cause that a title should name: the longest one that is code.
fn leading(causes: &[Cause]) -> Option<&Cause> {
    causes.iter().find(|cause| !cause.events.is_empty()).or(causes.first())
}

/// The data loader, each large cause of the host's other gaps, and then the small ones together.
pub(super) fn host_bound(host: &Host, gaps: &[Gap], least: Nanos) -> Vec<Finding> {
    let timeline = host.study.timeline;
    let (loader, others): (Vec<_>, Vec<_>) = (host.causes(gaps.iter().copied()).into_iter())
        .partition(|cause| cause.kind == CauseKind::DataLoader);
    let large = total(&others).per(OWN_FINDING).max(least);
    let (own, rest): (Vec<_>, Vec<_>) = others.into_iter().partition(|cause| match cause.kind {
        CauseKind::LaunchLatency => false,
        // Less Python does not cure a slow call.
        CauseKind::Call if fix_for_call(cause).is_some() => cause.time >= least,
        _ => cause.time >= large,
    });

    let mut findings: Vec<_> = loader.iter().map(|cause| data_loader(host.study, cause)).collect();
    for cause in &own {
        let title = format!("The device is idle while the host runs {cause}");
        let mut evidence: Vec<_> = events(timeline, cause).collect();
        if evidence.is_empty() {
            let unloaded: Vec<_> =
                gaps.iter().filter(|gap| !host.loads_data_in(gap)).copied().collect();
            evidence
                .extend(cite_gaps(timeline, if unloaded.is_empty() { gaps } else { &unloaded }));
        }
        findings.push(measured("host_bound", title, cause.time, fix_for(cause), evidence));
    }
    if let Some(first) = leading(&rest) {
        let title = format!("The device is idle during scattered host work, such as {first}");
        let fix = "Do less on the host between launches, or launch the next work before doing it. \
                   torch.compile removes much of the Python and dispatch time.";
        findings.push(measured("host_bound", title, total(&rest), fix, cite(timeline, &rest)));
    }
    findings
}

fn fix_for_call(cause: &Cause) -> Option<&'static str> {
    let known =
        SLOW_CALLS.iter().find(|(signs, _)| signs.iter().any(|sign| cause.name.contains(sign)));
    known.map(|(_, fix)| *fix)
}

fn fix_for(cause: &Cause) -> &'static str {
    match (cause.kind, fix_for_call(cause)) {
        (CauseKind::Call, Some(fix)) => fix,
        (CauseKind::Untraced | CauseKind::Annotation, _) => {
            "No operator ran in that time. Record again with with_stack=True to see the Python \
             that did, then move it out of the loop or onto another thread."
        }
        _ => {
            "Make it faster, take it out of the loop, or run it on another thread or after the \
             next launch, so that the device has work meanwhile."
        }
    }
}

fn data_loader(study: &Study, cause: &Cause) -> Finding {
    let timeline = study.timeline;
    let has = |class| timeline.names.iter().any(|(_, name)| name.contains(class));
    let fix = if has("_SingleProcessDataLoaderIter") && !has("_MultiProcessingDataLoaderIter") {
        "The DataLoader has no workers, so each batch is made in the training loop. Set \
         num_workers to 4 or more, with pin_memory=True and persistent_workers=True."
    } else {
        "Raise the DataLoader's num_workers and prefetch_factor, set persistent_workers=True, and \
         make each sample cheaper to read and decode."
    };
    let line = cause.events.first().and_then(|(_, event)| study.locations.line_of_event(*event));
    let site = Site { operator: None, line: line.map(ToString::to_string) };
    let title = format!("The device waits for the data loader (DataLoader){site}");
    measured("data_loader", title, cause.time, fix, events(timeline, cause))
}

pub(super) fn launch_bound(host: &Host, gaps: &[Gap]) -> Option<Finding> {
    let timeline = host.study.timeline;
    let causes = host.causes(gaps.iter().copied());
    let title = format!(
        "The host launches more slowly than the device runs: {} short gaps, in code such as {}",
        gaps.len(),
        leading(&causes)?,
    );
    let mut fix = "Launch fewer and larger kernels: replay the step as a CUDA graph, fuse it with \
                   torch.compile, or raise the batch size."
        .to_owned();
    if timeline.host.iter().any(|event| event.kind == HostKind::Python) {
        fix += " Recording Python stacks slows the host, so confirm it with with_stack=False.";
    }
    Some(measured("launch_bound", title, total(&causes), fix, cite(timeline, &causes)))
}

pub(super) fn synchronization(study: &Study, syncs: &Syncs, idle: &[Nanos]) -> Option<Finding> {
    let mut rows: Vec<_> = syncs.rows.iter().zip(idle).filter(|(_, idle)| idle.0 > 0).collect();
    rows.sort_by_key(|(_, idle)| Reverse(**idle));
    let (first, _) = rows.first()?;
    let others = if rows.len() > 1 { ", and after other waits" } else { "" };
    let title =
        format!("The device runs dry after the host waits in {}{}{others}", first.call, first.site);
    let fix = "Keep results on the device and read them less often (.item(), .cpu(), print, \
               nonzero), copy from pinned memory with non_blocking=True, and drop calls to \
               synchronize().";
    let evidence = rows.iter().map(|(row, idle)| Evidence {
        text: format!("{}{}: {idle} idle after {} calls", row.call, row.site, row.count),
        ..Evidence::host(study.timeline, row.longest)
    });
    Some(at_most(measured("synchronization", title, idle.iter().copied().sum(), fix, evidence)))
}

pub(super) fn device_wait(host: &Host, gaps: &[Gap]) -> Option<Finding> {
    let timeline = host.study.timeline;
    let worst = *longest(gaps.iter().copied(), 1).first()?;
    let title = format!(
        "Launched work waits while the device shows nothing, longest of all {}{}",
        short_name(&timeline.names[timeline.work[worst.next].name]),
        Site::of_work(host.study, worst.next),
    );
    let fix = "See what its stream waits for: an event of another device, another process on this \
               one, or a kernel that is being loaded. It can also be work that the trace leaves \
               out, as when it was cut from a longer one, and then nothing is lost.";
    let cost = gaps.iter().map(|gap| gap.span.length()).sum();
    Some(at_most(measured("device_wait", title, cost, fix, cite_gaps(timeline, gaps))))
}
