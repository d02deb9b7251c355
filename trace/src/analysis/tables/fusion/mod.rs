//! The fusion table: kernels that run back to back on one stream, and could be one.

mod families;
mod search;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use families::{FAMILIES, Family};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use search::Found;
use serde::Serialize;

use super::parts::ranked;
use super::{Lanes, Part};
use crate::study::{Class, Kernel, Study};
use crate::timeline::WorkKind;
use crate::{Evidence, Finding, Nanos};

/// The table has the rest.
const MOST_FINDINGS: usize = 5;

/// A family of sequences, or one chain, in one stage.
#[derive(Clone, Debug, Serialize)]
pub struct FusionRow {
    /// The stage.
    pub stage: Part,
    /// The family, by a name that scripts can match.
    pub family: &'static str,
    /// The family in words.
    pub label: &'static str,
    /// The whole names of its costliest sequence, joined by arrows, or else of its fused form.
    pub name: String,
    /// The same for display.
    pub short_name: String,
    /// How many different sequences of the family occur.
    pub variants: usize,
    /// How often they occur. Zero where only the fused form runs.
    pub occurrences: usize,
    /// Their kernel time.
    #[serde(rename = "time_us", skip_serializing_if = "Option::is_none")]
    pub time: Option<Nanos>,
    /// The most kernel time that fusing them could save.
    #[serde(rename = "saving_at_most_us", skip_serializing_if = "Option::is_none")]
    pub saving: Option<Nanos>,
    /// The time that their stream waits between their kernels.
    #[serde(rename = "gaps_us", skip_serializing_if = "Option::is_none")]
    pub gaps: Option<Nanos>,
    /// The line behind most of the saving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// Whether the fused form runs in this stage. None where its name would not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fused_form_runs: Option<bool>,
    /// The fused kernel that runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fused_kernel: Option<String>,
    /// How to fuse them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommendation: Option<&'static str>,
}

/// The kernels of a sequence whose time fusion could save. A fused kernel still does the
/// multiplying, attending or communicating, and where there is none, takes as long as the longest.
fn savable<'a>(study: &'a Study, sequence: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    let is_heavy = |at: &usize| {
        matches!(study.classes.of(*at), Class::Gemm | Class::Attention | Class::Communication)
    };
    let longest = sequence.iter().max_by_key(|at| length(study, **at));
    let kept = longest.filter(|_| !sequence.iter().any(is_heavy));
    sequence.iter().filter(move |at| !is_heavy(at) && Some(*at) != kept).copied()
}

fn length(study: &Study, work: usize) -> Nanos {
    study.timeline.work[work].span.length()
}

impl FusionRow {
    fn fused(stage: Part, family: &Family, kernel: Option<&Kernel>) -> Self {
        Self {
            stage,
            family: family.key,
            label: family.label,
            name: kernel.map(|kernel| kernel.name.clone()).unwrap_or_default(),
            short_name: kernel.map(|kernel| kernel.short_name.clone()).unwrap_or_default(),
            variants: 0,
            occurrences: 0,
            time: None,
            saving: None,
            gaps: None,
            location: None,
            fused_form_runs: (!family.fused.is_empty()).then_some(kernel.is_some()),
            fused_kernel: kernel.map(|kernel| kernel.short_name.clone()),
            recommendation: None,
        }
    }

    fn new(study: &Study, found: &Found, fused: Option<&Kernel>) -> Self {
        let Study { timeline, classes, locations, .. } = study;
        let mut variants = IndexMap::<Vec<_>, Nanos, FxBuildHasher>::default();
        let mut gaps = Nanos::ZERO;
        for sequence in &found.occurrences {
            let kernels = sequence.iter().map(|at| classes.id(*at)).collect();
            *variants.entry(kernels).or_default() +=
                sequence.iter().map(|at| length(study, *at)).sum();
            for pair in sequence.windows(2) {
                let [first, second] = [pair[0], pair[1]].map(|at| timeline.work[at].span);
                gaps += (second.start - first.end).max(Nanos::ZERO);
            }
        }
        let costliest = variants.iter().min_by_key(|(_, time)| Reverse(**time)).map(|(ids, _)| ids);
        let names = |name: fn(&Kernel) -> &str| {
            let kernels = costliest.into_iter().flatten().map(|id| &classes.kernels()[*id]);
            kernels.map(name).collect::<Vec<_>>().join(" → ")
        };
        let saved = || found.occurrences.iter().flat_map(|sequence| savable(study, sequence));
        let lines = ranked(study, saved(), |at| locations.line_id(at));
        Self {
            name: names(|kernel| &kernel.name),
            short_name: names(|kernel| &kernel.short_name),
            variants: variants.len(),
            occurrences: found.occurrences.len(),
            time: Some(variants.values().copied().sum()),
            saving: Some(saved().map(|at| length(study, at)).sum()),
            gaps: Some(gaps),
            location: lines
                .first()
                .and_then(|(at, _)| locations.line(*at))
                .map(ToString::to_string),
            recommendation: Some(found.family.fix),
            ..Self::fused(found.stage, found.family, fused)
        }
    }

    fn finding(&self, study: &Study, found: &Found, cost: Nanos) -> Finding {
        let time = |sequence: &&&[usize]| {
            savable(study, sequence).map(|at| length(study, at)).sum::<Nanos>()
        };
        // The middle one, since the costliest may be a warm-up.
        let mut sequences: Vec<_> = found.occurrences.iter().collect();
        sequences.sort_by_cached_key(time);
        let typical = sequences[sequences.len() / 2];
        let largest = savable(study, typical).max_by_key(|at| length(study, *at));
        let place = match (&self.location, largest) {
            (Some(line), _) => format!(" in {line}"),
            (None, Some(at)) => format!(", around {}", study.classes.kernel(at).short_name),
            (None, None) => String::new(),
        };
        let stage = self.stage.label().filter(|_| self.stage != Part::Other);
        let times = if self.occurrences == 1 {
            "once".to_owned()
        } else {
            format!("{} times", self.occurrences)
        };
        Finding {
            kind: "fusion",
            title: format!(
                "Unfused {}{place}: {} kernels in a row, {times}{}",
                self.label,
                typical.len(),
                stage.map(|stage| format!(" in {stage} steps")).unwrap_or_default(),
            ),
            cost: Some(cost),
            cost_is_upper_bound: true,
            fix: found.family.fix.to_owned(),
            evidence: (typical.iter().take(Finding::MOST_EVIDENCE))
                .map(|at| Evidence::work(study.timeline, &study.timeline.work[*at]))
                .collect(),
        }
    }
}

/// The costliest fused kernel of each family that runs in each stage.
fn fused_forms<'a>(
    study: &'a Study,
    parts: &[Part],
) -> BTreeMap<(Part, &'static str), (&'static Family, &'a Kernel)> {
    let kernels = (0..parts.len()).filter(|at| study.timeline.work[*at].kind == WorkKind::Kernel);
    let mut forms = BTreeMap::new();
    for (at, _) in ranked(study, kernels, |at| Some((parts[at], study.classes.id(at)))) {
        let kernel = study.classes.kernel(at);
        for family in
            FAMILIES.iter().filter(|family| family.fused.iter().any(|kind| kind.fits(kernel)))
        {
            forms.entry((parts[at], family.key)).or_insert((family, kernel));
        }
    }
    forms
}

/// The rows by stage, largest saving first.
pub(super) fn rows(
    study: &Study,
    lanes: &Lanes,
    parts: &[Part],
    material: Nanos,
    findings: &mut Vec<Finding>,
) -> Vec<FusionRow> {
    let mut forms = fused_forms(study, parts);
    let row = |found: &Found| {
        let fused = forms.remove(&(found.stage, found.family.key)).map(|(_, kernel)| kernel);
        FusionRow::new(study, found, fused)
    };
    let all = search::search(study, lanes, parts);
    let mut rows: Vec<_> = all.iter().map(row).zip(&all).collect();
    rows.sort_by_key(|(row, _)| Reverse(row.saving));

    // A kernel may be in two families, but only one finding may count it.
    let mut claimed = vec![false; parts.len()];
    let most = findings.len() + MOST_FINDINGS;
    for (row, found) in rows.iter().filter(|(_, found)| found.family.is_available) {
        let saved = found.occurrences.iter().flat_map(|sequence| savable(study, sequence));
        let open: Vec<_> = saved.filter(|at| !claimed[*at]).collect();
        let cost: Nanos = open.iter().map(|at| length(study, *at)).sum();
        if cost >= material && findings.len() < most {
            for at in open {
                claimed[at] = true;
            }
            findings.push(row.finding(study, found, cost));
        }
    }

    let only_fused = (forms.into_iter())
        .map(|((stage, _), (family, kernel))| FusionRow::fused(stage, family, Some(kernel)));
    let mut rows: Vec<_> = rows.into_iter().map(|(row, _)| row).chain(only_fused).collect();
    rows.sort_by_key(|row| row.stage);
    rows
}
