//! Costs that are too high whatever came before, so that a job that was slow from its start is reported.

use std::collections::BTreeMap;

use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{Frame, FrameKind, ProfileType};
use warpwatch_store::StoreError;

use super::Source;
use super::contrast::Sums;
use super::history::{History, range};
use super::report::gpu_hours;
use super::robust::median;
use super::view::SECOND;
use super::words::{clock, mention, percent};
use crate::diagnose::gpu_count;
use crate::roles::{Role, is_own_code};
use crate::{Cause, Ending, Kind, Known, Regression, Review, Side};

/// A GPU this busy is not starved: its host only runs ahead of it.
const BUSY_GPU: f64 = 0.9;
/// Longer than a change takes to be found, which has more to say.
const HOLDS: usize = 2;

struct Limit {
    kind: Kind,
    role: Role,
    /// Of a rank's time. It ends at half of this.
    share: f64,
    trouble: &'static str,
    advice: &'static str,
}

const LIMITS: [Limit; 3] = [
    Limit {
        kind: Kind::StarvedGpu,
        role: Role::Loader,
        share: 0.2,
        trouble: "getting batches from its data loader",
        advice: "Give the loader more workers, or prefetch.",
    },
    Limit {
        kind: Kind::GilContention,
        role: Role::Gil,
        share: 0.3,
        trouble: "waiting for the GIL, summed over threads,",
        advice: "Move the busiest Python to another process.",
    },
    Limit {
        kind: Kind::GarbageCollection,
        role: Role::Collector,
        share: 0.1,
        trouble: "in garbage collection",
        advice: "Call gc.freeze() after start-up, or raise gc.set_threshold().",
    },
];

/// A role's share of a rank's time in each step from a time on.
fn shares(history: &History, role: Role, from: i64) -> BTreeMap<i64, f64> {
    let mut shares = BTreeMap::new();
    for track in
        [ProfileType::Cpu, ProfileType::OffCpu].iter().filter_map(|one| history.tracks.get(one))
    {
        for point in &track.points[track.index(from)..] {
            *shares.entry(point.start).or_default() += point.by_role[role as usize] / SECOND;
        }
    }
    shares
}

/// The median share in each half of each of the last holds, or `None` if data is missing.
fn recent(history: &History, role: Role) -> Option<Vec<f64>> {
    let shares: Vec<_> =
        shares(history, role, history.end - history.holds(HOLDS)).into_values().collect();
    let is_whole = 4 * shares.len() > 3 * HOLDS * history.hold;
    is_whole.then(|| {
        shares.rchunks(history.hold.div_ceil(2)).map(|part| median(part.iter().copied())).collect()
    })
}

/// The lines that cost most in a role, and their shares. For the GIL they are those that hold it.
fn lines(history: &History, sums: &Sums, role: Role) -> (ProfileType, Vec<Cause>) {
    let functions = &history.functions;
    let (mut costs, mut by_type) = (BTreeMap::<&Frame, f64>::new(), [0.0; 2]);
    for (at, profile_type) in [ProfileType::Cpu, ProfileType::OffCpu].into_iter().enumerate() {
        for sum in sums.of(profile_type) {
            let (node, call) = functions.stack(sum.stack);
            let frames =
                || functions.lines.ancestry(node).map(|frame| functions.lines.frame(frame));
            let is_in_role = functions.calls[call].role == Some(role);
            by_type[at] += if is_in_role { sum.value } else { 0.0 };
            // The interpreter's own functions are left out of stacks, so one that ends in Python holds the GIL.
            let holds_gil =
                at == 0 && frames().next().is_some_and(|leaf| leaf.kind == FrameKind::Python);
            if if role == Role::Gil { holds_gil } else { is_in_role } {
                let line = frames()
                    .find(|frame| is_own_code(frame))
                    .or_else(|| frames().find(|frame| frame.kind == FrameKind::Python));
                if let Some(line) = line {
                    *costs.entry(line).or_default() += sum.value / sums.seconds / SECOND;
                }
            }
        }
    }
    let total: f64 = costs.values().sum();
    let cause = |(frame, after): (&Frame, f64)| Cause {
        frame: frame.to_string(),
        before: None,
        after,
        explains: after / total,
    };
    let mut causes: Vec<_> =
        costs.into_iter().map(cause).filter(|cause| cause.explains >= 0.1).collect();
    causes.sort_by(|a, b| b.after.total_cmp(&a.after));
    (if by_type[0] > by_type[1] { ProfileType::Cpu } else { ProfileType::OffCpu }, causes)
}

async fn report(
    history: &mut History,
    source: &impl Source,
    service: &str,
    limit: &Limit,
    share: f64,
) -> Result<Option<Regression>, StoreError> {
    let lately: Range = range(history.end - history.holds(HOLDS), history.end);
    let scope = history.scope(lately);
    let (runs, utilization) = (source.runs(&scope).await?, source.gpu_utilization(&scope).await?);
    let gpus = gpu_count(&runs);
    if limit.role == Role::Loader && (gpus == 0 || utilization.is_some_and(|busy| busy >= BUSY_GPU))
    {
        return Ok(None);
    }
    let sums = Sums::of_runs(source, &mut history.functions, &scope, &runs).await?;
    let (profile_type, causes) = lines(history, &sums, limit.role);
    let past: Vec<_> = shares(history, limit.role, 0).into_iter().collect();
    let is_high =
        |steps: &&[(i64, f64)]| median(steps.iter().map(|(_, share)| *share)) >= limit.share / 2.0;
    let earliest = past.rchunks(history.hold.div_ceil(2)).take_while(is_high).last();
    let started_at = earliest.map_or(lately.from(), |steps| Time::saturating(steps[0].0));

    let subject = (profile_type, limit.kind, String::new());
    let mut found =
        Regression::new(service, subject, started_at, Side::new(&scope.selector, lately));
    let place = causes.first().map(|cause| mention(&Frame::parse(&cause.frame)));
    let place = place.map(|line| {
        format!(
            " {} {line}.",
            if limit.role == Role::Gil { "It is held most by" } else { "Most of it is under" }
        )
    });
    let (amount, since) = (percent(share), clock(started_at, lately.to()));
    found.summary = format!(
        "{service} has spent {amount} of its time {} since {since}.{} {}",
        limit.trouble,
        place.unwrap_or_default(),
        limit.advice
    );
    found.evidence.push(format!(
        "The median share of each rank's time was {amount}, against a limit of {}.",
        percent(limit.share)
    ));
    found.evidence.extend(
        utilization.map(|busy| format!("Its GPUs were busy for {} of the time.", percent(busy))),
    );
    // Threads that wait for the GIL need not hold up the one that feeds the GPU.
    found.gpu_hours_per_day = gpu_hours(gpus, share).filter(|_| limit.role != Role::Gil);
    (found.cost, found.causes) = (Some(share), causes);
    Ok(Some(found))
}

/// Begins and ends these regressions. `open` are all that have not ended.
pub async fn review(
    history: &mut History,
    source: &impl Source,
    service: &str,
    open: &[&Known],
    review: &mut Review,
) -> Result<(), StoreError> {
    for limit in &LIMITS {
        // With no GPU to starve, a busy loader would only be looked into at every review.
        if limit.role == Role::Loader && !history.tracks.contains_key(&ProfileType::GpuLaunches) {
            continue;
        }
        let Some(recent) = recent(history, limit.role) else { continue };
        let of_kind: Vec<_> = open
            .iter()
            .map(|known| &known.regression)
            .chain(&review.began)
            .filter(|one| one.kind == limit.kind)
            .collect();
        // A job that hangs in its loader is reported as stalled.
        let is_stalled = open.iter().any(|known| known.regression.kind == Kind::Stall);
        if of_kind.is_empty() && !is_stalled && recent.iter().all(|share| *share >= limit.share) {
            let found = report(history, source, service, limit, median(recent)).await?;
            review.began.extend(found);
        } else if recent.iter().all(|share| *share < limit.share / 2.0) {
            // An evaluation or a restart only interrupts it.
            let in_phase = self::recent(history, Role::Phase)
                .is_some_and(|shares| shares.iter().any(|share| *share > 0.3));
            let standing = of_kind.into_iter().filter(|one| one.before.is_none() && !in_phase);
            let ended: Vec<_> = standing
                .map(|one| Ending {
                    id: one.id.clone(),
                    reason: "it is under half of its limit".into(),
                })
                .collect();
            review.ended.extend(ended);
        }
    }
    Ok(())
}
