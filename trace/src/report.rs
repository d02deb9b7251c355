//! Everything that the analyses found, in the shape that scripts read as JSON.

mod labels;
mod merge;
mod sections;

use std::path::Path;

use serde::Serialize;
use warpwatch_profile::Profile;

use self::merge::Ranking;
use crate::analysis::Summary;
use crate::analysis::ascend::Ascend;
use crate::analysis::baseline::{self, Baseline};
use crate::analysis::memory::{Memory, SnapshotReport};
use crate::analysis::ranks::{self, Ranks};
use crate::analysis::tables::Tables;
use crate::analysis::time::Time;
use crate::analysis::tokens::Tokens;
use crate::run::recording::{Identity, recordings};
use crate::study::Study;
use crate::timeline::Source;
use crate::{Error, Finding};

/// A report on one run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The paths that it is of.
    pub name: String,
    /// All the findings, costliest first. One that several ranks have stands here once.
    pub findings: Vec<Finding>,
    /// What changed since an earlier run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// Traces in a folder that could not be read, and that the report so lacks.
    pub damaged: Vec<Damaged>,
    /// One entry for each rank, in rank order. A rank that was recorded twice has two.
    pub traces: Vec<TraceReport>,
    /// One comparison for each recording that has several ranks.
    pub ranks: Vec<Ranks>,
    /// One entry for each memory snapshot.
    pub snapshots: Vec<SnapshotReport>,
    /// Sentences on inputs that were left out.
    pub notes: Vec<String>,
    /// For each finding, its cost's share of the trace that it is from.
    #[serde(skip)]
    shares: Vec<Option<f64>>,
    /// For each trace, the few words that tell it from the others.
    #[serde(skip)]
    labels: Vec<String>,
}

/// A trace that could not be read.
#[derive(Clone, Debug, Serialize)]
pub struct Damaged {
    /// Its path.
    pub name: String,
    /// What is wrong with it.
    pub error: String,
}

impl From<Error> for Damaged {
    fn from(error: Error) -> Self {
        Self { name: error.name, error: error.problem.to_string() }
    }
}

/// What is kept of one timeline.
pub(crate) struct Rank {
    pub identity: Identity,
    pub digest: ranks::Digest,
    /// Only if there is a baseline.
    pub steps: Option<baseline::Digest>,
    pub report: TraceReport,
}

/// A report on one rank.
#[derive(Clone, Debug, Serialize)]
pub struct TraceReport {
    /// Where the trace came from.
    pub source: Source,
    /// Its totals.
    pub summary: Summary,
    /// What costs time, costliest first.
    pub findings: Vec<Finding>,
    /// `kernels`, `overlap` and `fusions`.
    #[serde(flatten)]
    pub tables: Tables,
    /// Where the time went.
    #[serde(flatten, skip_serializing_if = "Time::is_empty")]
    pub time: Time,
    /// Latency token by token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    /// Device memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// What only an Ascend profile tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ascend: Option<Ascend>,
    /// The kernels' run time by stack, as a `gpu_time` profile.
    #[serde(skip)]
    pub gpu_time: Profile,
}

impl TraceReport {
    /// Runs every analysis of one trace.
    pub fn new(study: &Study) -> Self {
        let mut findings = Vec::new();
        let is_timed = study.timeline.is_timed();
        let time = if is_timed { Time::new(study, &mut findings) } else { Time::default() };
        let tables = Tables::new(study, &mut findings);
        let tokens = if is_timed { Tokens::new(study, &mut findings) } else { None };
        let memory = Memory::new(study, &mut findings);
        let ascend = Ascend::new(study, &mut findings);
        findings.sort_by_key(Finding::order);
        Self {
            source: study.timeline.source.clone(),
            summary: Summary::new(study),
            findings,
            tables,
            time,
            tokens,
            memory,
            ascend,
            gpu_time: crate::analysis::tables::gpu_time(study),
        }
    }
}

impl Report {
    pub(crate) fn new(
        name: String,
        mut ranks: Vec<Rank>,
        snapshots: Vec<SnapshotReport>,
        damaged: Vec<Damaged>,
        mut notes: Vec<String>,
    ) -> Self {
        put_in_order(&mut ranks);
        let identities: Vec<_> = ranks.iter().map(|rank| &rank.identity).collect();
        let recordings = recordings(&identities);
        let labels = labels::Labels::new(&identities, &recordings);
        let (mut ranking, mut compared) = (Ranking::default(), Vec::new());
        for (recording, label) in recordings.iter().zip(labels.recordings) {
            let members = || recording.iter().map(|&at| &ranks[at]);
            let mut across = Vec::new();
            let digests: Vec<_> = members().map(|rank| &rank.digest).collect();
            let comparison = Ranks::new(&digests, &mut across);
            let own: Vec<_> = members().map(|rank| &rank.report).collect();
            ranking.add_recording(&own, comparison.as_ref(), across, label.as_deref());
            compared.extend(comparison.map(|ranks| Ranks { recording: label, ..ranks }));
        }
        if recordings.len() > 1 {
            notes.push(format!(
                "These traces are {} separate recordings. Only ranks that were recorded together \
                 are compared.",
                recordings.len()
            ));
        }
        for (snapshot, label) in snapshots.iter().zip(labels::of_snapshots(&snapshots, ranks.len()))
        {
            for finding in &snapshot.findings {
                ranking.add(finding.clone(), crate::Nanos::ZERO, label.as_deref());
            }
        }
        let (findings, shares) = ranking.finish();
        Self {
            name,
            findings,
            baseline: None,
            damaged,
            traces: ranks.into_iter().map(|rank| rank.report).collect(),
            ranks: compared,
            snapshots,
            notes,
            shares,
            labels: labels.traces,
        }
    }

    /// Calls the one file that was read by another name, such as the one it was uploaded under.
    pub fn rename(&mut self, path: &Path, name: &str) {
        let sources = self.traces.iter_mut().map(|trace| &mut trace.source.name);
        let sources = sources.chain(self.snapshots.iter_mut().map(|snapshot| &mut snapshot.name));
        let old = path.display().to_string();
        for own in sources.chain([&mut self.name]) {
            // The ranks of a merged trace have more after the path.
            if let Some(rest) = own.strip_prefix(&old) {
                *own = format!("{name}{rest}");
            }
        }
    }
}

/// Sorts each job's traces by rank. The stages and the repeats of a job count as that job.
fn put_in_order(ranks: &mut Vec<Rank>) {
    let identities: Vec<_> = ranks.iter().map(|rank| &rank.identity).collect();
    let (mut jobs, mut keys) = (indexmap::IndexSet::new(), vec![(0, None, None); ranks.len()]);
    for recording in recordings(&identities) {
        let (job, _) = jobs.insert_full(identities[recording[0]].job());
        for at in recording {
            keys[at] = (job, identities[at].rank, identities[at].stage());
        }
    }
    let mut keyed: Vec<_> = keys.into_iter().zip(ranks.drain(..)).collect();
    keyed.sort_by_key(|(key, _)| *key);
    ranks.extend(keyed.into_iter().map(|(_, rank)| rank));
}
