//! Ranks that compute for longer than the others.

use std::cmp::Reverse;

use serde::Serialize;

use super::digest::Digest;
use crate::{Evidence, Finding, Nanos};

/// How much more than the median rank counts as unequal.
const LEAST_EXCESS_SHARE: f64 = 0.1;

/// A rank that computes for longer than the median rank.
#[derive(Clone, Debug, Serialize)]
pub struct Excess {
    /// The rank.
    pub rank: u32,
    /// How much longer, over its whole trace.
    #[serde(rename = "excess_us")]
    pub time: Nanos,
    /// That as a share of the median rank's compute.
    pub excess_share: f64,
    /// The kernel that adds most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    #[serde(skip)]
    has_more_launches: bool,
    #[serde(skip)]
    evidence: Vec<Evidence>,
}

/// The ranks that compute materially longer than the median rank, the longest first.
#[allow(clippy::cast_precision_loss, reason = "counts of events")]
pub(super) fn find(ranks: &[&Digest], least: Nanos) -> Vec<Excess> {
    // Ranks that recorded different numbers of steps are compared step for step.
    let all_have_steps = ranks.iter().all(|digest| digest.steps > 0);
    let steps = |digest: &Digest| if all_have_steps { digest.steps } else { 1 };
    let mut by_compute = ranks.to_vec();
    by_compute.sort_by_key(|digest| digest.compute.per(steps(digest)));
    let median = by_compute[(ranks.len() - 1) / 2];
    let excess_of = |digest: &&Digest| {
        let scale = steps(digest) as f64 / steps(median) as f64;
        let scaled = |time: Nanos| Nanos::from_f64(time.as_f64() * scale);
        let time = digest.compute - scaled(median.compute);
        let excess_share = time.share_of(scaled(median.compute))?;
        if time < least || excess_share < LEAST_EXCESS_SHARE {
            return None;
        }
        let mut kernels: Vec<_> = (digest.kernels.iter())
            .map(|own| {
                let usual = median.kernels.iter().find(|other| other.hash == own.hash);
                (own, usual.map(|usual| scaled(usual.time)))
            })
            .filter(|(own, usual)| own.time > usual.unwrap_or_default())
            .collect();
        kernels.sort_by_key(|(own, usual)| Reverse(own.time - usual.unwrap_or_default()));
        let other = median.rank.unwrap_or(0);
        let evidence = kernels.iter().take(Finding::MOST_EVIDENCE).map(|(own, usual)| Evidence {
            text: match usual {
                Some(usual) => format!("{}, which took {usual} on rank {other}", own.name),
                None => format!("{}, which is not among rank {other}'s longest kernels", own.name),
            },
            rank: digest.rank,
            duration: Some(own.time),
            ..Evidence::default()
        });
        Some(Excess {
            rank: digest.rank?,
            time,
            excess_share,
            kernel: kernels.first().map(|(own, _)| own.name.clone()),
            has_more_launches: digest.kernel_count as f64
                > median.kernel_count as f64 * scale * (1.0 + LEAST_EXCESS_SHARE / 2.0),
            evidence: evidence.collect(),
        })
    };
    by_compute.iter().rev().filter_map(excess_of).collect()
}

impl Excess {
    pub(super) fn describe(&self) -> String {
        let kernel = self.kernel.as_ref().map(|name| format!(", most of all in {name}"));
        let percent = 100.0 * self.excess_share;
        format!("computes {percent:.0}% longer than the median rank{}", kernel.unwrap_or_default())
    }

    pub(super) fn fix(&self) -> String {
        let rank = self.rank;
        if self.has_more_launches {
            format!(
                "Rank {rank} launches more kernels than the others. Spread its extra work: \
                 rebalance the shards, experts or pipeline stages."
            )
        } else {
            format!(
                "Rank {rank} launches about as many kernels as the others, and they take longer. \
                 Even out the batches, sequence lengths or shards. If they are even, check its \
                 device's clocks, temperature and power limit."
            )
        }
    }

    /// `others` is how many more ranks have too much.
    pub(super) fn finding(&self, others: usize) -> Finding {
        let more = match others {
            0 => String::new(),
            1 => "; one more rank is over it too".into(),
            _ => format!("; {others} more ranks are over it too"),
        };
        Finding {
            kind: "unequal_work",
            title: format!("Rank {} {}{more}", self.rank, self.describe()),
            cost: Some(self.time),
            cost_is_upper_bound: true,
            fix: self.fix(),
            evidence: self.evidence.clone(),
        }
    }
}
