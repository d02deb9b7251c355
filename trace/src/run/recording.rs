//! Tells which traces are the ranks of one recording. Only those may be compared as ranks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::naming;

use crate::study::{Stage, Study};
use crate::timeline::Format;

/// What tells one trace's place among others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The path. A sweep's cache leaves it out, since one file has many spellings.
    #[serde(skip)]
    pub name: String,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    format: Format,
    origin_nanos: i64,
    first_step: Option<String>,
    /// Hashes of the kernels' names, sorted.
    kernels: Vec<u64>,
}

impl Identity {
    pub fn new(study: &Study) -> Self {
        let source = &study.timeline.source;
        Self {
            name: source.name.clone(),
            // A rank with no start times cannot be set beside the others.
            rank: source.rank.filter(|_| study.timeline.is_timed()),
            world_size: source.world_size,
            format: source.format,
            origin_nanos: source.unix_origin.unwrap_or(source.origin).0,
            first_step: study.steps.list.first().map(|step| step.name.clone()),
            kernels: kernel_hashes(study),
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        naming::stage_tag(&self.name)
    }

    /// What the recordings of one job share: their folder, and their names but for numbers.
    pub fn job(&self) -> (&std::path::Path, String) {
        (naming::home(&self.name), naming::pattern(&self.name))
    }

    /// Whether two traces are named alike, or share half the kernels of the one with fewer.
    fn resembles(&self, other: &Self) -> bool {
        let shared =
            || self.kernels.iter().filter(|hash| other.kernels.binary_search(hash).is_ok());
        naming::pattern(&self.name) == naming::pattern(&other.name)
            || 2 * shared().count() >= self.kernels.len().min(other.kernels.len())
    }
}

fn kernel_hashes(study: &Study) -> Vec<u64> {
    let kernels = study.classes.kernels().iter();
    let mut hashes: Vec<_> = kernels.map(|kernel| xxh3_64(kernel.name.as_bytes())).collect();
    hashes.sort_unstable();
    hashes
}

/// Positions in a list of traces.
type Set = Vec<usize>;

/// Sorts traces into recordings. Each is in rank order, and has no rank twice.
pub(crate) fn recordings(traces: &[&Identity]) -> Vec<Set> {
    let (ranked, alone): (Set, Set) = (0..traces.len())
        .partition(|&at| traces[at].rank.is_some() && traces[at].world_size != Some(1));
    let kind = |at: usize| (traces[at].format as u8, traces[at].world_size, traces[at].stage());
    let mut found: Vec<_> = (split(&ranked, kind).into_iter())
        .flat_map(|set| {
            if repeats(traces, &set) > 1 {
                split(&set, |at| naming::home(&traces[at].name))
            } else {
                vec![set]
            }
        })
        .flat_map(|set| without_repeats(traces, set))
        .flat_map(|set| without_strangers(traces, &set))
        .chain(alone.into_iter().map(|at| vec![at]))
        .collect();
    for set in &mut found {
        set.sort_by_key(|&at| traces[at].rank);
    }
    found.sort_by_key(|set| &traces[set[0]].name);
    found
}

fn split<K: Ord>(set: &[usize], mut key: impl FnMut(usize) -> K) -> Vec<Set> {
    let mut parts: BTreeMap<K, Set> = BTreeMap::new();
    for &at in set {
        parts.entry(key(at)).or_default().push(at);
    }
    parts.into_values().collect()
}

/// How often the most frequent rank occurs.
fn repeats(traces: &[&Identity], set: &[usize]) -> usize {
    split(set, |at| traces[at].rank).iter().map(Vec::len).max().unwrap_or(0)
}

/// Parts a folder that has a rank several times, by the first clue that gives so many recordings.
fn without_repeats(traces: &[&Identity], mut set: Set) -> Vec<Set> {
    let count = repeats(traces, &set);
    if count <= 1 {
        return vec![set];
    }
    let by_folder = split(&set, |at| std::path::Path::new(&traces[at].name).parent());
    let by_name = split(&set, |at| naming::without_rank(&traces[at].name));
    let by_step = split(&set, |at| &traces[at].first_step);
    for parts in [by_folder, by_name, by_step] {
        if parts.len() == count && parts.iter().all(|part| repeats(traces, part) == 1) {
            return parts;
        }
    }
    let by_pattern = split(&set, |at| naming::pattern(&traces[at].name));
    if by_pattern.len() > 1 {
        return by_pattern.into_iter().flat_map(|part| without_repeats(traces, part)).collect();
    }
    // Each rank's first recording goes with the others' first. That needs no common clock, but
    // it does need every recording of every rank.
    set.sort_by_key(|&at| traces[at].origin_nanos);
    let by_rank = split(&set, |at| traces[at].rank);
    if by_rank.iter().all(|own| own.len() == count) {
        return (0..count).map(|turn| by_rank.iter().map(|own| own[turn]).collect()).collect();
    }
    split(&set, |at| naming::without_rank(&traces[at].name))
        .into_iter()
        .flat_map(
            |part| if repeats(traces, &part) == 1 { vec![part] } else { split(&part, |at| at) },
        )
        .collect()
}

/// Parts traces that only happen to have different ranks.
fn without_strangers(traces: &[&Identity], set: &[usize]) -> Vec<Set> {
    let mut parts: Vec<Set> = Vec::new();
    for &at in set {
        match parts.iter_mut().find(|part| traces[part[0]].resembles(traces[at])) {
            Some(part) => part.push(at),
            None => parts.push(vec![at]),
        }
    }
    parts
}
