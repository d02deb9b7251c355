//! The fewest words that tell a report's traces apart.

use std::collections::BTreeSet;
use std::path::Path;

use crate::analysis::memory::SnapshotReport;
use crate::run::recording::Identity;

pub(super) struct Labels {
    /// One for each recording, or none if it is the only one.
    pub recordings: Vec<Option<String>>,
    /// One for each trace.
    pub traces: Vec<String>,
}

impl Labels {
    pub fn new(traces: &[&Identity], recordings: &[Vec<usize>]) -> Self {
        let names = short_names(&traces.iter().map(|trace| &*trace.name).collect::<Vec<_>>());
        let stages: BTreeSet<_> = recordings.iter().map(|set| traces[set[0]].stage()).collect();
        let is_by_stage = stages.len() == recordings.len() && !stages.contains(&None);
        let mut labels = Self { recordings: Vec::new(), traces: names.clone() };
        for set in recordings {
            let stage = traces[set[0]].stage().filter(|_| is_by_stage);
            let label = match stage {
                _ if recordings.len() == 1 => None,
                Some(stage) => Some(stage.label().to_owned()),
                None if set.len() == 1 => Some(names[set[0]].clone()),
                None => Some(format!("{} and {} more", names[set[0]], set.len() - 1)),
            };
            for &at in set {
                match (traces[at].rank, &label) {
                    (Some(rank), None) => labels.traces[at] = format!("rank {rank}"),
                    (Some(rank), Some(label)) if is_by_stage => {
                        labels.traces[at] = format!("rank {rank}, {label}");
                    }
                    _ => {}
                }
            }
            labels.recordings.push(label);
        }
        labels
    }
}

/// Paths without the folders that they all share.
pub(super) fn short_names(paths: &[&str]) -> Vec<String> {
    let first = Path::new(paths.first().copied().unwrap_or(""));
    let holds_all = |folder: &&Path| paths.iter().all(|path| Path::new(path).starts_with(folder));
    let shared = first.ancestors().skip(1).find(holds_all).unwrap_or(Path::new(""));
    let short = |path: &Path| path.strip_prefix(shared).unwrap_or(path).display().to_string();
    paths.iter().map(|path| short(Path::new(path))).collect()
}

/// The words that tell each snapshot from the report's other inputs, if it has any.
pub(super) fn of_snapshots(snapshots: &[SnapshotReport], traces: usize) -> Vec<Option<String>> {
    let names: Vec<_> = snapshots.iter().map(|snapshot| &*snapshot.name).collect();
    let has_others = snapshots.len() + traces > 1;
    short_names(&names).into_iter().map(|name| has_others.then_some(name)).collect()
}
