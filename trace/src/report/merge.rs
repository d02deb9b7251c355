//! One ranking of all the findings, in which eight ranks do not say one thing eight times.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::TraceReport;
use crate::analysis::ranks::{ASK_FOR_RANKS, MATERIAL_PART, Ranks, SEE_RANKS};
use crate::{Finding, Nanos};

/// Words that vary with a figure, and so do not tell two findings apart.
const UNITS: [&str; 13] =
    ["ns", "µs", "ms", "s", "B", "kB", "KiB", "MB", "MiB", "GB", "GiB", "GB/s", "MB/s"];
/// How many runs of ranks a title lists.
const MOST_RANGES: usize = 4;

/// Findings, each with its cost's share of its trace.
#[derive(Default)]
pub(super) struct Ranking(Vec<(Finding, Option<f64>)>);

impl Ranking {
    /// Adds a finding about something that lasted `span`. `label` names that, if there are others.
    pub fn add(&mut self, mut finding: Finding, span: Nanos, label: Option<&str>) {
        if let Some(label) = label {
            finding.title = format!("{label}: {}", finding.title);
        }
        let share = finding.cost.and_then(|cost| cost.share_of(span));
        self.0.push((finding, share.filter(|share| *share <= 1.0)));
    }

    /// Adds the findings of a recording's ranks, and those that come of comparing them.
    pub fn add_recording(
        &mut self,
        traces: &[&TraceReport],
        comparison: Option<&Ranks>,
        across: Vec<Finding>,
        label: Option<&str>,
    ) {
        let mut spans: Vec<_> = traces.iter().map(|trace| trace.summary.span).collect();
        spans.sort();
        for finding in across {
            self.add(finding, Nanos::percentile(&spans, 50).unwrap_or_default(), label);
        }
        if let [only] = traces {
            for finding in &only.findings {
                self.add(finding.clone(), only.summary.span, label);
            }
            return;
        }
        for alike in gather(traces) {
            let own = |(trace, finding)| Some((trace, unclaimed(trace, finding, comparison)?));
            let mut alike: Vec<_> = alike.into_iter().filter_map(own).collect();
            let ranks: Vec<_> = alike.iter().filter_map(|(trace, _)| trace.source.rank).collect();
            // Ranks run at once, so their costs do not add up. The job waits for the worst.
            alike.sort_by_key(|(_, finding)| Reverse(finding.cost));
            let Some((worst, mut finding)) = alike.first().cloned() else { continue };
            let least = alike[alike.len() - 1].1.cost;
            let scope = scope(&ranks, traces.len(), worst.source.rank.unwrap_or(0), least);
            finding.title = format!("{} ({scope})", finding.title.trim_end_matches('.'));
            if comparison.is_some() {
                finding.fix = finding.fix.replace(ASK_FOR_RANKS, SEE_RANKS);
            }
            for evidence in &mut finding.evidence {
                evidence.rank = evidence.rank.or(worst.source.rank);
            }
            self.add(finding, worst.summary.span, label);
        }
    }

    /// The findings, costliest first, and their shares.
    pub fn finish(mut self) -> (Vec<Finding>, Vec<Option<f64>>) {
        self.0.sort_by_key(|(finding, _)| finding.order());
        self.0.into_iter().unzip()
    }
}

/// A rank's finding without what the comparison of ranks explains, if what is left is material.
fn unclaimed(
    trace: &TraceReport,
    finding: &Finding,
    comparison: Option<&Ranks>,
) -> Option<Finding> {
    let claimed = comparison.map(|ranks| ranks.claimed(trace.source.rank, finding.kind));
    let Some(claimed) = claimed.filter(|claimed| *claimed > Nanos::ZERO) else {
        return Some(finding.clone());
    };
    let cost = finding.cost? - claimed;
    let title = format!("{}; stragglers and slow collectives are counted apart", finding.title);
    (cost >= trace.summary.span.per(MATERIAL_PART)).then(|| Finding {
        title,
        cost: Some(cost),
        ..finding.clone()
    })
}

/// The findings that say the same, with at most one from each rank in each list.
fn gather<'a>(traces: &[&'a TraceReport]) -> Vec<Vec<(&'a TraceReport, &'a Finding)>> {
    let mut repeated = FxHashSet::default();
    for trace in traces {
        let mut seen = FxHashSet::default();
        repeated.extend(trace.findings.iter().map(|f| f.kind).filter(|kind| !seen.insert(*kind)));
    }
    let mut alike: IndexMap<_, Vec<_>> = IndexMap::new();
    for &trace in traces {
        let mut turns: IndexMap<_, usize> = IndexMap::new();
        for finding in &trace.findings {
            // A kind that no rank has twice is one finding, however each rank words it.
            let subject = repeated.contains(finding.kind).then(|| subject(&finding.title));
            let key = (finding.kind, subject);
            let turn = *turns.entry(key.clone()).and_modify(|turn| *turn += 1).or_default();
            alike.entry((key, turn)).or_default().push((trace, finding));
        }
    }
    alike.into_values().collect()
}

/// A title without its figures. Numbers within a name, or after a file's name, stay.
fn subject(title: &str) -> Vec<&str> {
    let words =
        title.split_whitespace().map(|word| word.trim_matches(['(', ')', ',', '.', ':', ';']));
    let is_figure = |word: &str| word.chars().all(|c| c.is_ascii_digit() || ".,%×".contains(c));
    let words = words.filter(|word| !is_figure(word) && !UNITS.contains(word));
    words.map(|word| word.trim_end_matches('s')).collect()
}

/// Which ranks have a finding, and whose figures it shows.
fn scope(ranks: &[u32], all: usize, worst: u32, least: Option<Nanos>) -> String {
    if ranks.len() == 1 {
        return format!("rank {worst} only");
    }
    let runs: Vec<_> = (ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)))
        .map(|run| match run {
            [first, .., last] => format!("{first}–{last}"),
            _ => run[0].to_string(),
        })
        .collect();
    let which = match ranks.len() {
        2 if all == 2 => "both ranks".to_owned(),
        count if count == all => format!("all {all} ranks"),
        count if runs.len() > MOST_RANGES => format!("{count} of {all} ranks"),
        _ => format!("ranks {}", runs.join(", ")),
    };
    match least {
        Some(least) => format!("on {which}; worst on rank {worst}, at least {least} on each"),
        None => format!("on {which}; shown for rank {worst}"),
    }
}
