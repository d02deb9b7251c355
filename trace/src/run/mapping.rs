//! The eager traces that know the lines of kernels that a graph replays.

use super::batch::Unit;
use super::{Progress, naming};

use crate::study::Stage;
use crate::{Error, Problem, Timeline};

/// One trace for each stage that was recorded apart. Every rank runs the same model.
#[derive(Debug, Default)]
pub(super) struct Mapping(Vec<(Option<Stage>, Timeline)>);

impl Mapping {
    /// Reads the first trace of each stage among the units of `name`.
    pub fn read(
        name: &str,
        units: &[Unit],
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<Self, Error> {
        let mut found = Vec::new();
        for unit in units {
            let stage = naming::stage_tag(&unit.name());
            if found.iter().any(|(known, _)| *known == stage) {
                progress(Progress::Read(unit.bytes));
                continue;
            }
            match unit.read(progress) {
                Ok(input) => found
                    .extend(input.into_timelines().into_iter().next().map(|first| (stage, first))),
                Err(error) if unit.is_named => return Err(error),
                Err(_) => {}
            }
        }
        if found.is_empty() {
            let cause = "a mapping must be a trace of the same model, recorded without graphs";
            return Err(Problem::NotATrace(cause.into()).of(name));
        }
        Ok(Self(found))
    }

    /// The trace that suits the file at a path.
    pub fn for_file(&self, path: &str) -> Option<&Timeline> {
        let stage = naming::stage_tag(path);
        // Of the stages, it is decode that runs from graphs.
        let (_, timeline) =
            self.0.iter().min_by_key(|(own, _)| (*own != stage, *own == Some(Stage::Prefill)))?;
        Some(timeline)
    }
}
