//! Each kind of collective: how much of it is transfer and how much waiting, and which were slow.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::digest::Shape;
use super::matching::Meeting;
use crate::{Finding, Nanos};

/// A transfer is slow if it takes this many times as long as those that are at least as large.
const SLOW_FACTOR: usize = 3;

/// The collectives of one group that have one operation and size.
#[derive(Clone, Debug, Serialize)]
pub struct CollectiveRow {
    /// The operation, as `all_reduce`.
    pub operation: String,
    /// The process group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// On how many ranks they were matched.
    pub rank_count: usize,
    /// How many there were.
    pub count: usize,
    /// The size of each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size_bytes: Option<u64>,
    /// The sum of their times on the rank that arrived last.
    #[serde(rename = "transfer_us")]
    pub transfer: Nanos,
    /// The sum of the other ranks' mean waits for that rank.
    #[serde(rename = "wait_us")]
    pub wait: Nanos,
    /// The median transfer.
    #[serde(rename = "transfer_p50_us")]
    pub transfer_p50: Nanos,
    /// The longest transfer.
    #[serde(rename = "transfer_max_us")]
    pub transfer_max: Nanos,
    /// Their bytes over their transfer time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<f64>,
    /// That as a load on each link, as nccl-tests defines bus bandwidth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bus_bytes_per_second: Option<f64>,
    /// How many transfers were slow for their size.
    pub slow_count: usize,
}

/// The rows of one group. Slow transfers that cost at least `least` go to `findings`.
pub(super) fn rows(
    meetings: &[Meeting],
    least: Nanos,
    findings: &mut Vec<Finding>,
) -> Vec<CollectiveRow> {
    let mut kinds: BTreeMap<&str, BTreeMap<Option<u64>, Vec<Meeting>>> = BTreeMap::new();
    for meeting in meetings {
        let sizes = kinds.entry(meeting.operation()).or_default();
        sizes.entry(meeting.bytes()).or_default().push(*meeting);
    }
    let mut rows = Vec::new();
    for sizes in kinds.into_values() {
        // Going down in size, `usual` is the best median of the sizes that are no smaller.
        let (mut usual, mut slow) = (Nanos(i64::MAX), Vec::new());
        for (bytes, mut alike) in sizes.into_iter().rev() {
            alike.sort_by_key(|meeting| meeting.transfer);
            let mut row = CollectiveRow::new(&alike, bytes);
            if bytes.is_some() && Shape::of(&row.operation) != Shape::Rooted {
                usual = usual.min(row.transfer_p50);
                let normal = alike.partition_point(|one| one.transfer.per(SLOW_FACTOR) <= usual);
                row.slow_count = alike.len() - normal;
                slow.extend(alike[normal..].iter().map(|meeting| (*meeting, usual)));
            }
            rows.push(row);
        }
        findings.extend(finding(slow).filter(|finding| finding.cost >= Some(least)));
    }
    rows
}

impl CollectiveRow {
    /// `alike` is sorted by transfer, and not empty.
    #[allow(clippy::cast_precision_loss, reason = "a rate needs only its leading digits")]
    fn new(alike: &[Meeting], bytes: Option<u64>) -> Self {
        let (group, operation) = (alike[0].group, alike[0].operation());
        let transfer: Nanos = alike.iter().map(|meeting| meeting.transfer).sum();
        let shape = Shape::of(operation);
        // The shortest part of a rooted collective may end before its data has arrived.
        let rate = (bytes.filter(|_| transfer > Nanos::ZERO && shape != Shape::Rooted))
            .map(|bytes| bytes as f64 * alike.len() as f64 * 1e9 / transfer.as_f64());
        let passes = if shape == Shape::AllReduce { 2.0 } else { 1.0 };
        let load = group.size.filter(|size| *size > 1).map(|n| passes * (1.0 - 1.0 / f64::from(n)));
        Self {
            operation: operation.to_owned(),
            group: group.name.clone(),
            rank_count: group.members.len(),
            count: alike.len(),
            size_bytes: bytes,
            transfer,
            wait: alike.iter().map(|meeting| meeting.wait).sum(),
            transfer_p50: alike[(alike.len() - 1) / 2].transfer,
            transfer_max: alike[alike.len() - 1].transfer,
            bytes_per_second: rate,
            bus_bytes_per_second: rate.zip(load).map(|(rate, load)| rate * load),
            slow_count: 0,
        }
    }
}

/// `slow` has each slow collective of one operation, and the time that is usual for its size.
fn finding(mut slow: Vec<(Meeting, Nanos)>) -> Option<Finding> {
    slow.sort_by_key(|(meeting, usual)| Reverse(meeting.transfer - *usual));
    let (worst, usual) = *slow.first()?;
    let (operation, group) = (worst.operation(), worst.group);
    let size = group.size.or(group.members[0].digest.world_size);
    let fix = if size.is_some_and(|size| size as usize <= group.members.len()) {
        "No rank was late, so look at the fabric: other traffic on the same links, link errors \
         and retransmissions, and kernels that run beside the collective and take its cores."
    } else {
        "They may be waiting for a rank whose trace is not here, so add the other ranks' traces. \
         If no rank is late, look for other traffic and for errors on the links."
    };
    let evidence = slow.iter().take(Finding::MOST_EVIDENCE).map(|(meeting, usual)| {
        let bytes = meeting.bytes().unwrap_or(0);
        super::cite(meeting, format!("{operation} of {bytes} bytes, expected within {usual}"))
    });
    Some(Finding {
        kind: "slow_collective",
        title: format!(
            "{operation} is slow on every rank here {}: up to {}, where one at least as large \
             takes {usual}",
            if slow.len() == 1 { "once".into() } else { format!("{} times", slow.len()) },
            worst.transfer,
        ),
        cost: Some(slow.iter().map(|(meeting, usual)| meeting.transfer - *usual).sum()),
        cost_is_upper_bound: true,
        fix: fix.into(),
        evidence: evidence.collect(),
    })
}
