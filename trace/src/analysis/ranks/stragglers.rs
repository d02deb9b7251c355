//! Ranks that the others wait for, time and again.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{Binomial, DiscreteCDF};

use super::digest::Shape;
use super::matching::Meeting;
use super::work::Excess;
use crate::{Evidence, Finding, Nanos};

/// A wait shorter than this, or than this share of the transfer, is jitter.
const LEAST_WAIT: Nanos = Nanos::from_micros(2);
const LEAST_WAIT_SHARE: f64 = 0.02;
/// A rank must be last this often.
const LEAST_TIMES: usize = 3;
/// How often chance may make a straggler of any of a group's ranks.
const FALSE_ALARMS: f64 = 0.02;
/// A rank that is last every time needs less: this is four tosses of a coin.
const CHANCE_OF_ALWAYS: f64 = 0.07;
/// A wait is long if it is within this factor of the third longest.
const LONG_WAIT_FACTOR: usize = 10;

/// A rank that the others wait for.
#[derive(Clone, Debug, Serialize)]
pub struct Straggler {
    /// The rank.
    pub rank: u32,
    /// In how many collectives it arrived last, and kept the others waiting.
    pub last_count: usize,
    /// In how many of those groups' collectives any rank kept the others waiting.
    pub skewed_count: usize,
    /// How long each of the others waited for it, on average, over the whole trace.
    #[serde(rename = "wait_us")]
    pub wait: Nanos,
    /// How long each rank waited for it.
    #[serde(skip)]
    pub(super) waits: BTreeMap<u32, Nanos>,
    #[serde(skip)]
    operation: String,
    #[serde(skip)]
    evidence: Vec<Evidence>,
}

impl Meeting<'_> {
    /// Whether one rank kept the others waiting.
    pub(super) fn is_skewed(&self) -> bool {
        self.wait >= LEAST_WAIT
            && self.wait.as_f64() >= LEAST_WAIT_SHARE * self.transfer.as_f64()
            && Shape::of(self.operation()) != Shape::Rooted
    }
}

/// Whether being last in `times` of `total` collectives among `ranks` is more than chance.
#[allow(clippy::cast_precision_loss, reason = "counts of events")]
fn is_consistent(times: usize, total: usize, ranks: usize) -> bool {
    let chance = 1.0 / ranks as f64;
    if times < LEAST_TIMES || (times as f64) < (2.0 * chance).clamp(0.25, 0.75) * total as f64 {
        return false;
    }
    let odds = Binomial::new(chance, total as u64).map_or(1.0, |by| by.sf(times as u64 - 1));
    odds <= if times == total { CHANCE_OF_ALWAYS } else { FALSE_ALARMS * chance }
}

/// The stragglers that cost at least `least`, costliest first. `groups` has each group's meetings.
pub(super) fn find(groups: &[Vec<Meeting>], least: Nanos) -> Vec<Straggler> {
    let mut found: BTreeMap<u32, (Vec<Meeting>, usize)> = BTreeMap::new();
    for meetings in groups {
        let mut skewed: Vec<_> = meetings.iter().filter(|one| one.is_skewed()).collect();
        skewed.sort_by_key(|meeting| Reverse(meeting.wait));
        let Some(third) = skewed.get(LEAST_TIMES - 1) else { continue };
        let members = &third.group.members;
        // A rank that starts each step late is waited for once a step, and is then level with the
        // others. So the long waits are also judged by themselves.
        let long = skewed.partition_point(|one| one.wait >= third.wait.per(LONG_WAIT_FACTOR));
        for (at, member) in members.iter().enumerate() {
            let among = |count: usize| skewed[..count].iter().filter(move |one| one.last == at);
            let is_late =
                |count: &usize| is_consistent(among(*count).count(), *count, members.len());
            if let Some(count) = [skewed.len(), long].into_iter().find(is_late) {
                let (own, total) = found.entry(member.rank()).or_default();
                own.extend(among(count).copied());
                *total += count;
            }
        }
    }
    let mut stragglers: Vec<_> = (found.into_iter())
        .map(|(rank, (mut own, skewed_count))| {
            own.sort_by_key(|meeting| Reverse(meeting.wait));
            Straggler {
                rank,
                last_count: own.len(),
                skewed_count,
                wait: own.iter().map(|meeting| meeting.wait).sum(),
                waits: waits(&own),
                operation: own[0].operation().to_owned(),
                evidence: own.iter().take(Finding::MOST_EVIDENCE).map(cite).collect(),
            }
        })
        .filter(|straggler| straggler.wait >= least)
        .collect();
    stragglers.sort_by_key(|straggler| Reverse(straggler.wait));
    stragglers
}

fn waits(meetings: &[Meeting]) -> BTreeMap<u32, Nanos> {
    let mut waits = BTreeMap::new();
    for meeting in meetings {
        for (at, member) in meeting.group.members.iter().enumerate() {
            *waits.entry(member.rank()).or_default() += meeting.call(at).length - meeting.transfer;
        }
    }
    waits
}

fn cite(meeting: &Meeting) -> Evidence {
    let (operation, others) = (meeting.operation(), meeting.transfer + meeting.wait);
    super::cite(meeting, format!("{operation}, which took {others} on the other ranks"))
}

impl Straggler {
    /// `excess` is the work that this rank has over the others, if it has any.
    pub(super) fn finding(&self, excess: Option<&Excess>) -> Finding {
        let Self { rank, last_count, skewed_count, operation, .. } = self;
        let (cause, fix) = match excess {
            Some(excess) => (format!(", and {}", excess.describe()), excess.fix()),
            None => (
                String::new(),
                format!(
                    "Rank {rank}'s own kernels do not explain the wait, so look at its host: its \
                     idle gaps by cause, its data loader, logging or checkpoints that only it \
                     does, and its CPU cores and NUMA node."
                ),
            ),
        };
        Finding {
            kind: "straggler",
            title: format!(
                "Rank {rank} is a straggler: it arrives last at {last_count} of {skewed_count} \
                 collectives that make ranks wait, most of all at {operation}{cause}"
            ),
            cost: Some(self.wait),
            // A rank may have had other work to do while its collective waited.
            cost_is_upper_bound: true,
            fix,
            evidence: self.evidence.clone(),
        }
    }
}
