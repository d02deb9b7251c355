//! The figures by which a sweep compares its runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::brief::Brief;
use crate::analysis::ranks::Ranks;
use crate::study::Stage;
use crate::{Finding, Nanos};

/// A run's figures. Each is the mean over its ranks, so that runs of different sizes compare.
#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    /// The model of its accelerator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// How many ranks were read.
    pub rank_count: usize,
    /// How many kernels ran.
    pub kernel_count: usize,
    /// The sum of their durations.
    #[serde(rename = "kernel_time_us")]
    pub kernel_time: Nanos,
    /// The time in which any kernel, copy or memset ran.
    #[serde(rename = "busy_us")]
    pub busy: Nanos,
    /// From the first of those to the last.
    #[serde(rename = "span_us")]
    pub span: Nanos,
    /// Its steps, by stage.
    pub steps: Vec<StepTime>,
    /// The share of the devices' time that is compute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_share: Option<f64>,
    /// The share that is communication which no compute hides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposed_communication_share: Option<f64>,
    /// The share in which only copies ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposed_copy_share: Option<f64>,
    /// The share in which nothing ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_share: Option<f64>,
    /// The kernel that took most time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_kernel: Option<String>,
    /// Its share of all kernel time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_kernel_share: Option<f64>,
    /// The ranks that the others wait for.
    pub stragglers: Vec<u32>,
    /// Its costliest finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_finding: Option<Lead>,
    /// The events that could not be read, in all its traces.
    pub skipped_events: u64,
}

/// The steps of one stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepTime {
    /// The stage, in a serving engine's trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// How many steps it has.
    pub count: usize,
    /// Their median duration.
    #[serde(rename = "p50_us")]
    pub p50: Nanos,
    /// The 99th percentile of their durations.
    #[serde(rename = "p99_us")]
    pub p99: Nanos,
}

/// A finding in short.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lead {
    /// As [`Finding::kind`].
    pub kind: String,
    /// As [`Finding::title`].
    pub title: String,
    /// As [`Finding::cost`].
    #[serde(rename = "cost_us", skip_serializing_if = "Option::is_none")]
    pub cost: Option<Nanos>,
    /// As [`Finding::cost_is_upper_bound`].
    pub cost_is_upper_bound: bool,
}

impl From<&Finding> for Lead {
    fn from(finding: &Finding) -> Self {
        Self {
            kind: finding.kind.into(),
            title: finding.title.clone(),
            cost: finding.cost,
            cost_is_upper_bound: finding.cost_is_upper_bound,
        }
    }
}

impl Figures {
    pub(super) fn new(ranks: &[&Brief]) -> Self {
        let mean = |time: fn(&Brief) -> Nanos| {
            ranks.iter().map(|rank| time(rank)).sum::<Nanos>().per(ranks.len())
        };
        let mut across = Vec::new();
        let digests: Vec<_> = ranks.iter().map(|rank| &rank.digest).collect();
        let comparison = Ranks::new(&digests, &mut across);
        let stragglers = comparison.iter().flat_map(|all| &all.stragglers);
        let leads =
            ranks.iter().flat_map(|rank| rank.leads.iter().map(|lead| (rank.identity.rank, lead)));
        let own = leads.map(|(rank, lead)| {
            let claimed =
                comparison.as_ref().map_or(Nanos::ZERO, |all| all.claimed(rank, &lead.kind));
            Lead { cost: lead.cost.map(|cost| cost - claimed), ..lead.clone() }
        });
        let parts = [0, 1, 2, 3].map(|at| ranks.iter().map(|rank| rank.parts[at]).sum::<Nanos>());
        let [compute_share, exposed_communication_share, exposed_copy_share, idle_share] =
            parts.map(|part| part.share_of(parts.into_iter().sum()));
        let mut kernels = BTreeMap::<_, Nanos>::new();
        for (name, time) in ranks.iter().flat_map(|rank| &rank.kernels) {
            *kernels.entry(name).or_default() += *time;
        }
        let top = kernels.into_iter().max_by_key(|(_, time)| *time);
        let all_kernels = ranks.iter().map(|rank| rank.kernel_time).sum();
        Self {
            device: ranks[0].device.clone(),
            rank_count: ranks.len(),
            kernel_count: ranks.iter().map(|rank| rank.kernel_count).sum::<usize>() / ranks.len(),
            kernel_time: mean(|rank| rank.kernel_time),
            busy: mean(|rank| rank.busy),
            span: mean(|rank| rank.span),
            steps: mean_steps(ranks),
            compute_share,
            exposed_communication_share,
            exposed_copy_share,
            idle_share,
            top_kernel: top.map(|(name, _)| name.clone()),
            top_kernel_share: top.and_then(|(_, time)| time.share_of(all_kernels)),
            stragglers: stragglers.map(|straggler| straggler.rank).collect(),
            first_finding: across.iter().map(Lead::from).chain(own).rev().max_by_key(|l| l.cost),
            skipped_events: ranks.iter().map(|rank| rank.skipped_events).sum(),
        }
    }
}

fn mean_steps(ranks: &[&Brief]) -> Vec<StepTime> {
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for steps in ranks.iter().flat_map(|rank| &rank.steps) {
        stages.entry(steps.stage).or_default().push(steps);
    }
    let mean = |(stage, own): (_, Vec<&StepTime>)| StepTime {
        stage,
        count: own.iter().map(|steps| steps.count).sum::<usize>() / own.len(),
        p50: own.iter().map(|steps| steps.p50).sum::<Nanos>().per(own.len()),
        p99: own.iter().map(|steps| steps.p99).sum::<Nanos>().per(own.len()),
    };
    stages.into_iter().map(mean).collect()
}
