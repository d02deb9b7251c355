//! A capture's latencies, joined to the analysis of its traces.

use std::path::PathBuf;

use serde::Serialize;
use warpwatch_trace::analysis::tables::Part;
use warpwatch_trace::document::{Block, Cell, Document, Section, Table};
use warpwatch_trace::{Problem, Progress, Request, TraceReport, analyze, read};

use crate::capture::SERVER_LOG;
use crate::{Latency, Spread, Stage, Workload};

/// What a capture saw.
#[derive(Debug, Serialize)]
pub struct Capture {
    /// The engine's [`id`](crate::Engine::id).
    pub engine: &'static str,
    #[serde(skip)]
    pub(crate) engine_name: &'static str,
    /// The server.
    pub url: String,
    /// The model that was asked for.
    pub model: Option<String>,
    /// The requests of one round.
    pub concurrency: u32,
    /// Where the traces' copies are.
    pub folder: PathBuf,
    /// One entry for each workload that was recorded.
    pub stages: Vec<StageCapture>,
    /// Sentences on what was done otherwise than usual.
    pub notes: Vec<String>,
    /// What is missing, and why. A capture with any has failed.
    pub problems: Vec<String>,
}

/// What one workload gave.
#[derive(Debug, Serialize)]
pub struct StageCapture {
    /// Its requests.
    #[serde(flatten)]
    pub workload: Workload,
    /// The timed rounds.
    pub without_profiler: Latency,
    /// The requests that were recorded.
    pub with_profiler: Latency,
    /// The copy of each rank's trace.
    pub files: Vec<PathBuf>,
}

/// The report of `analyze`, with the capture under the key `serving`.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The analysis. It has no traces if none could be analysed.
    #[serde(flatten)]
    pub analysis: warpwatch_trace::Report,
    /// The capture.
    pub serving: Capture,
}

impl StageCapture {
    fn holds(&self, trace: &TraceReport) -> bool {
        self.files.iter().any(|file| file.as_os_str() == &*trace.source.name)
    }

    /// What in the analysis comes from the way that the workload is sent.
    fn caution(&self, analysis: &warpwatch_trace::Report) -> Option<String> {
        let trace = analysis.traces.iter().find(|trace| self.holds(trace))?;
        let mut stages = trace.tables.kernels.iter().map(|row| row.stage);
        match self.workload.stage {
            Stage::Prefill => (self.with_profiler.requests > 1).then(|| {
                "Each prefill round is sent when the last has ended, so the device's idle time \
                 between rounds includes the way to the client and back."
                    .into()
            }),
            Stage::Decode => stages.all(|stage| stage == Part::Decode).then(|| {
                format!(
                    "The decode trace does not tell the step that reads the prompt from the others, \
                     so its tables include that step (--decode-input {}).",
                    self.workload.input_tokens
                )
            }),
        }
    }
}

impl Capture {
    /// Why there are no tables. The error for a whole folder would bury the cause in a list.
    fn cause(&self, error: &warpwatch_trace::Error) -> String {
        let first = self.stages.iter().flat_map(|stage| &stage.files).next();
        match first.and_then(|path| read::read(path, &|_| ()).err()) {
            Some(warpwatch_trace::Error { problem: Problem::NoGpuEvents(_), .. }) => {
                "the traces have no GPU events, so there are no kernel tables; the engine runs on a \
                 CPU, or its log says why its profiler cannot see the device"
                    .into()
            }
            own => format!("there are no kernel tables: {}", own.as_ref().unwrap_or(error)),
        }
    }

    fn section(&self) -> Section {
        let cells = |spread: Option<Spread>| match spread {
            Some(spread) => [Cell::Time(spread.median_us), Cell::Time(spread.max_us)],
            None => [Cell::Missing, Cell::Missing],
        };
        let rows = self.stages.iter().flat_map(|stage| {
            let both = [("off", &stage.without_profiler), ("on", &stage.with_profiler)];
            both.into_iter().filter(|(_, latency)| latency.requests > 0).map(|(state, latency)| {
                let ([first, first_max], [each, each_max]) =
                    (cells(latency.first_token), cells(latency.per_token));
                [
                    Cell::text(stage.workload.stage.name()),
                    Cell::text(state),
                    Cell::count(latency.requests),
                    Cell::count(stage.workload.input_tokens),
                    Cell::count(latency.tokens / latency.requests as u64),
                    first,
                    first_max,
                    each,
                    each_max,
                ]
            })
        });
        let columns = [
            "Workload",
            "Profiler",
            "Requests",
            "Tokens in",
            "Tokens out",
            "First token",
            "First token, max",
            "Per token",
            "Per token, max",
        ];
        let facts = vec![
            ("Server".into(), Cell::code(&self.url)),
            ("Model".into(), Cell::maybe(self.model.as_ref(), Cell::code)),
            ("Requests at once".into(), Cell::count(self.concurrency)),
            ("Traces".into(), Cell::code(self.folder.display().to_string())),
        ];
        let warnings = self.problems.iter().map(|problem| format!("Warning: {problem}."));
        let blocks = (warnings.map(Block::Text))
            .chain([Block::Figures(facts), Block::Table(Table::new("Latency", columns, rows))])
            .chain(self.notes.iter().cloned().map(Block::Text));
        Section::new("Latency", blocks.collect())
    }
}

impl Report {
    /// Analyses a capture's traces. If that fails, the cause joins the capture's problems.
    pub fn new(
        mut serving: Capture,
        baseline: Option<PathBuf>,
        mapping: Option<PathBuf>,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Self {
        let request = Request { paths: vec![serving.folder.clone()], baseline, mapping };
        let mut analysis = analyze(&request, progress).unwrap_or_else(|error| {
            let cause = serving.cause(&error);
            serving.problems.push(cause);
            warpwatch_trace::Report::default()
        });
        analysis.notes.retain(|note| !note.contains(SERVER_LOG) && !note.contains("npu-smi-"));
        let lacks = analysis.damaged.iter().map(|one| format!("{}: {}", one.name, one.error));
        serving.problems.extend(lacks);
        let cautions = serving.stages.iter().filter_map(|stage| stage.caution(&analysis));
        serving.notes.extend(cautions.collect::<Vec<_>>());
        Self { analysis, serving }
    }

    /// The report as people read it. `is_brief` keeps the details of one rank for each workload.
    pub fn document(&self, is_brief: bool) -> Document {
        let mut sections = vec![self.serving.section()];
        if !self.analysis.traces.is_empty() {
            sections.extend(self.analysis.document().sections);
        }
        if is_brief {
            self.keep_first_ranks(&mut sections);
        }
        Document { title: format!("Capture of {}", self.serving.engine_name), sections }
    }

    fn keep_first_ranks(&self, sections: &mut Vec<Section>) {
        let mut labels = Vec::new();
        for label in sections.iter().filter_map(|section| section.trace.clone()) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        // The sections name the traces in their order.
        let first_of = |stage: &StageCapture| {
            labels.get(self.analysis.traces.iter().position(|trace| stage.holds(trace))?)
        };
        let shown: Vec<_> = self.serving.stages.iter().filter_map(first_of).collect();
        sections.retain(|section| section.trace.as_ref().is_none_or(|own| shown.contains(&own)));
        for section in sections.iter_mut() {
            if let Some(label) = section.trace.take() {
                section.title = format!("{} ({label})", section.title);
            }
        }
        if shown.len() < labels.len() {
            let text = format!(
                "Of {} traces, the first of each workload is shown in detail. --all-traces shows \
                 each, as the other formats do.",
                labels.len()
            );
            sections.push(Section::new("Other ranks", vec![Block::Text(text)]));
        }
    }
}
