//! HCCL's time by operation, and its bandwidth by kind of link.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::npu::Npu;
use crate::analysis::ranks::ASK_FOR_RANKS;
use crate::intervals::Intervals;
use crate::read::ascend::Transfer;
use crate::{Evidence, Finding, Nanos};

/// Collectives and links.
#[derive(Clone, Debug, Serialize)]
pub struct Hccl {
    /// Each operation of each group, most time first.
    pub operations: Vec<OperationRow>,
    /// Each kind of link that carried data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<LinkRow>,
}

/// One operation of one group.
#[derive(Clone, Debug, Default, Serialize)]
pub struct OperationRow {
    /// The operation, as `allreduce`.
    pub operation: String,
    /// The group, by the number in its kernels' names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The rank, in a cluster's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// How often it ran.
    pub count: usize,
    /// The sum of its durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// The time in which it ran and no computing kernel did.
    #[serde(rename = "exposed_us", skip_serializing_if = "Option::is_none")]
    pub exposed: Option<Nanos>,
    /// The sum of its tensors' sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<u64>,
    /// The part of its time in which data moved.
    #[serde(rename = "transit_us", skip_serializing_if = "Option::is_none")]
    pub transit: Option<Nanos>,
    /// The part in which it waited for another rank's signal.
    #[serde(rename = "wait_us", skip_serializing_if = "Option::is_none")]
    pub wait: Option<Nanos>,
    /// The part in which none of its tasks ran.
    #[serde(rename = "idle_us", skip_serializing_if = "Option::is_none")]
    pub idle: Option<Nanos>,
}

/// One kind of link.
#[derive(Clone, Debug, Serialize)]
pub struct LinkRow {
    /// `HCCS`, `PCIE`, `SIO` or `RDMA`.
    pub link: String,
    /// The rank, in a cluster's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// What all links of the kind carried.
    pub size_bytes: u64,
    /// The time that took, summed over links that work at once.
    #[serde(rename = "transit_us")]
    pub transit: Nanos,
    /// The bandwidth of one link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<f64>,
}

type Key<'a> = (&'a str, Option<&'a str>, Option<u32>);

impl Hccl {
    pub(super) fn new(npu: &Npu, findings: &mut Vec<Finding>) -> Option<Self> {
        let transfers = &npu.extras.transfers;
        let mut rows = from_kernels(npu);
        let mut recorded = BTreeMap::<Key, Vec<&Transfer>>::new();
        for transfer in transfers {
            let key = (&*transfer.operation, transfer.group.as_deref(), transfer.rank);
            recorded.entry(key).or_default().push(transfer);
        }
        for (key, own) in recorded {
            let time = own.iter().map(|transfer| transfer.elapsed).sum();
            let row =
                rows.entry(key).or_insert(OperationRow { count: own.len(), time, ..row(key) });
            // HCCL records no parts of a collective that runs on the vector cores.
            if own.iter().any(|transfer| is_measured(transfer)) {
                row.transit = own.iter().map(|transfer| transfer.transit).sum();
                row.wait = own.iter().map(|transfer| transfer.wait).sum();
                row.idle = own.iter().map(|transfer| transfer.idle).sum();
            }
        }
        let mut operations: Vec<_> = rows.into_values().collect();
        operations.sort_by_key(|row| Reverse(row.time));
        findings.extend(stalls(npu));
        (!operations.is_empty()).then(|| Self { operations, links: links(transfers) })
    }
}

fn is_measured(transfer: &Transfer) -> bool {
    transfer.transit > Some(Nanos::ZERO) || transfer.wait > Some(Nanos::ZERO)
}

fn row((operation, group, rank): Key) -> OperationRow {
    let (operation, group) = (operation.to_owned(), group.map(str::to_owned));
    OperationRow { operation, group, rank, ..OperationRow::default() }
}

fn from_kernels<'a>(npu: &'a Npu) -> BTreeMap<Key<'a>, OperationRow> {
    let timeline = npu.study.timeline;
    let mut calls = BTreeMap::<Key, Vec<_>>::new();
    for kernel in &npu.kernels {
        if let Some(said) = timeline.detail(kernel.work).and_then(|own| own.collective.as_deref()) {
            let operation =
                said.operation.map_or(npu.operator(kernel), |name| &timeline.names[name]);
            let group = said.group.map(|name| &timeline.names[name]);
            calls.entry((operation, group, None)).or_default().push((kernel.work, said.bytes));
        }
    }
    let rows = calls.into_iter().map(|(key, mut calls)| {
        calls.sort_by_key(|(work, _)| work.device);
        let exposed = calls.chunk_by(|a, b| a.0.device == b.0.device).map(|own| {
            let computing = &npu.busy.get(&own[0].0.device)?.computing;
            let set: Intervals = own.iter().map(|(work, _)| work.span).collect();
            Some(
                set.spans()
                    .iter()
                    .map(|span| span.length() - computing.within(*span))
                    .sum::<Nanos>(),
            )
        });
        let row = OperationRow {
            count: calls.len(),
            time: calls.iter().map(|(work, _)| work.span.length()).sum(),
            exposed: exposed.sum(),
            size_bytes: calls.iter().try_fold(0_u64, |sum, (_, bytes)| sum.checked_add((*bytes)?)),
            ..row(key)
        };
        (key, row)
    });
    rows.collect()
}

#[allow(clippy::cast_precision_loss, reason = "a rate needs only its leading digits")]
fn links(transfers: &[Transfer]) -> Vec<LinkRow> {
    let mut sums = BTreeMap::<_, (u64, Nanos)>::new();
    for transfer in transfers {
        for (link, bytes, time) in &transfer.links {
            let sum = sums.entry((link, transfer.rank)).or_default();
            *sum = (sum.0.saturating_add(*bytes), sum.1 + *time);
        }
    }
    let rows = sums.into_iter().map(|((link, rank), (size_bytes, transit))| LinkRow {
        link: link.clone(),
        rank,
        size_bytes,
        transit,
        bytes_per_second: (transit > Nanos::ZERO)
            .then(|| size_bytes as f64 * 1e9 / transit.as_f64()),
    });
    rows.collect()
}

/// Collectives that move no data for most of their time. A faster network would not help them.
fn stalls(npu: &Npu) -> Option<Finding> {
    let measured = npu.extras.transfers.iter().filter(|transfer| is_measured(transfer));
    let mut stalled: Vec<_> = measured.filter_map(|one| Some((one, one.transit?))).collect();
    let elapsed: Nanos = stalled.iter().map(|(transfer, _)| transfer.elapsed).sum();
    let transit: Nanos = stalled.iter().map(|(_, transit)| *transit).sum();
    if transit >= elapsed.per(2) || elapsed - transit < npu.material {
        return None;
    }
    stalled.sort_by_key(|(transfer, transit)| Reverse(transfer.elapsed - *transit));
    let evidence =
        stalled.iter().take(Finding::MOST_EVIDENCE).map(|(transfer, transit)| Evidence {
            text: format!("{}, which moves data for {transit}", transfer.name),
            rank: transfer.rank,
            duration: Some(transfer.elapsed),
            ..Evidence::default()
        });
    // With kernels, the finding on exposed communication holds this time. Ranks' times do not add up.
    let has_cost = npu.extras.untimed && stalled[0].0.rank.is_none();
    Some(Finding {
        kind: "hccl_stall",
        title: format!(
            "Collectives move data for only {transit} of their {elapsed}, and {} stalls longest",
            stalled[0].0.name,
        ),
        cost: has_cost.then_some(elapsed - transit),
        cost_is_upper_bound: has_cost,
        fix: format!(
            "Bandwidth is not the limit. {ASK_FOR_RANKS} If so, even out the work before the \
             collective."
        ),
        evidence: evidence.collect(),
    })
}
