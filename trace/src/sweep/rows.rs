//! Makes a row of each run in a folder.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use serde::Serialize;

use super::{Figures, Outcome};
use crate::run::batch::Unit;
use crate::run::naming;
use crate::run::recording::recordings;
use crate::run::strays::Siblings;
use crate::{Error, Problem};

/// One run of a sweep.
#[derive(Clone, Debug, Serialize)]
pub struct Run {
    /// Its path within the tree: its folder's, if it is the only run there.
    pub name: String,
    /// Its traces.
    pub files: Vec<String>,
    /// Whether an earlier sweep had finished all of them.
    pub reused: bool,
    /// What is wrong with it. A run that is cut off, or lacks only some ranks, has figures as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its figures.
    #[serde(flatten)]
    pub figures: Option<Figures>,
}

impl Run {
    /// Adds what is wrong with one of its files.
    fn add_error(&mut self, file: &str, problem: impl Display) {
        let earlier = self.error.take().map(|error| error + "; ").unwrap_or_default();
        self.error = Some(format!("{earlier}{}: {problem}", within(naming::home(file), file)));
    }
}

/// The runs among one folder's files, and the files that are no runs.
pub(super) fn of_folder(root: &Path, mut done: Vec<(&Unit, Outcome)>) -> (Vec<Run>, Vec<Error>) {
    done.sort_by_key(|(unit, _)| &unit.path);
    let (mut good, mut bad, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for (unit, outcome) in done {
        match outcome {
            Outcome::Traces { briefs, is_reused } => {
                good.extend(briefs.into_iter().map(|brief| (brief, is_reused)));
            }
            Outcome::Failed(error) => bad.push((unit, error)),
            Outcome::Snapshot => {
                let cause = "a memory snapshot has no times to compare";
                skipped.push(Problem::Malformed(cause.into()).of(unit.name()));
            }
        }
    }
    let identities: Vec<_> = good.iter().map(|(brief, _)| &brief.identity).collect();
    let (mut runs, mut lacking) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
    for recording in recordings(&identities) {
        let briefs: Vec<_> = recording.iter().map(|&at| &good[at].0).collect();
        let first = &briefs[0].identity;
        if first.rank.is_some() && first.world_size.is_none_or(|all| all as usize > briefs.len()) {
            for key in [naming::without_rank, naming::pattern] {
                lacking.entry((key(&first.name), first.stage())).or_default().push(runs.len());
            }
        }
        let mut files: Vec<_> = briefs.iter().map(|brief| brief.identity.name.clone()).collect();
        files.dedup();
        let mut run = Run {
            name: String::new(),
            files,
            reused: recording.iter().all(|&at| good[at].1),
            error: None,
            figures: Some(Figures::new(&briefs)),
        };
        for brief in briefs.iter().filter(|brief| brief.cut_off) {
            run.add_error(&brief.identity.name, "it is cut off, so the figures may lack events");
        }
        runs.push(run);
    }

    let siblings = Siblings::new(identities.iter().map(|identity| &*identity.name));
    for (unit, error) in bad {
        let is_a_run = unit.is_named || matches!(error.problem, Problem::NoGpuEvents(_));
        if !is_a_run && !siblings.is_damaged(unit, &error.problem) {
            skipped.push(error);
            continue;
        }
        // A bad file is a rank of the one run that is named like it, and may lack a rank.
        let file = unit.name();
        let owner = [naming::without_rank, naming::pattern].into_iter().find_map(|key| {
            let alike = lacking.get(&(key(&file), naming::stage_tag(&file)))?;
            alike.iter().all(|run| *run == alike[0]).then_some(alike[0])
        });
        if let Some(run) = owner.map(|at| &mut runs[at]) {
            run.add_error(&file, &error.problem);
            run.files.push(file);
        } else {
            let error = Some(error.problem.to_string());
            runs.push(Run {
                name: String::new(),
                files: vec![file],
                reused: false,
                error,
                figures: None,
            });
        }
    }
    let is_alone = runs.len() == 1;
    for run in &mut runs {
        run.name = name(root, &run.files, is_alone);
    }
    (runs, skipped)
}

fn within(folder: &Path, path: &str) -> String {
    let rest = Path::new(path).strip_prefix(folder).ok().filter(|rest| *rest != Path::new(""));
    rest.map_or_else(|| naming::file_name(path).to_owned(), |rest| rest.display().to_string())
}

fn name(root: &Path, files: &[String], is_alone: bool) -> String {
    let home = naming::home(&files[0]);
    let has_own_folder = home != root && home.starts_with(root);
    match files.len() {
        count if is_alone && (has_own_folder || count > 1) => within(root, &home.to_string_lossy()),
        1 => within(root, &files[0]),
        count => format!("{} and {} more", within(root, &files[0]), count - 1),
    }
}
