//! `warpwatch analyze`: a report on traces, with no server.

pub(crate) mod destination;
mod explain;
pub(crate) mod format;
pub(crate) mod progress;

use std::io::{IsTerminal, stdin};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;
use warpwatch_alerts::explain::{Explanation, Model};
use warpwatch_trace::document::Document;
use warpwatch_trace::{Request, analyze, sweep};

use self::destination::Destination;
use self::format::Format;
use crate::llm;
use crate::output::{printable, usage};

/// What the path `-` stands for.
const STDIN: &str = "/dev/stdin";

/// The options of an analysis.
#[derive(clap::Args)]
pub struct Args {
    /// The traces, memory snapshots or folders of one run; - is standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// An earlier run, to say what changed
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// An eager trace of the same model, for the Python lines of kernels that a graph replays
    #[arg(long, value_name = "PATH")]
    mapping: Option<PathBuf>,
    #[command(flatten)]
    writing: format::Args,
    /// Compare all the runs under one folder, in one table
    #[arg(long, help_heading = "Sweep")]
    sweep: bool,
    /// How many traces to analyse at once [default: one for each core, up to 8]
    #[arg(long, value_name = "N", help_heading = "Sweep")]
    jobs: Option<NonZero<usize>>,
    /// Where to keep finished results [default: ~/.cache/warpwatch/sweep]
    #[arg(long, value_name = "DIR", help_heading = "Sweep")]
    cache_dir: Option<PathBuf>,
    /// Neither reuse nor keep results
    #[arg(long, help_heading = "Sweep")]
    no_cache: bool,
    /// Add a language model's summary, checked against the report
    #[arg(long, help_heading = "Language model")]
    explain: bool,
    #[command(flatten, next_help_heading = "Language model")]
    llm: llm::ModelArgs,
}

/// What `--format json` prints.
#[derive(Serialize)]
struct Json<'a, T> {
    #[serde(flatten)]
    report: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'a Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation_error: Option<&'a str>,
}

/// All that is settled before any trace is read.
struct Plan<'a> {
    writing: &'a format::Args,
    destination: Destination,
    model: Option<Model>,
}

impl Args {
    fn request(&self) -> Result<Request> {
        let all = self.paths.iter().chain(&self.baseline).chain(&self.mapping);
        match all.filter(|path| *path == "-").count() {
            1 if stdin().is_terminal() => {
                return Err(usage("- is standard input; pipe a trace into it"));
            }
            0 | 1 => {}
            _ => return Err(usage("standard input can be read only once; give - for one input")),
        }
        if self.sweep && (self.paths.len() > 1 || self.baseline.is_some() || self.mapping.is_some())
        {
            return Err(usage("--sweep takes one folder, and no --baseline or --mapping"));
        }
        let resolve = |path: &PathBuf| if path == "-" { STDIN.into() } else { path.clone() };
        Ok(Request {
            paths: self.paths.iter().map(resolve).collect(),
            baseline: self.baseline.as_ref().map(resolve),
            mapping: self.mapping.as_ref().map(resolve),
        })
    }

    fn model(&self) -> Result<Option<Model>> {
        if !self.explain {
            return Ok(None);
        }
        if self.writing.format() == Format::Csv
            && (self.sweep || self.writing.shape.table.is_some())
        {
            return Err(usage(
                "--explain has no place in a CSV of one table; use another --format",
            ));
        }
        let model = self.llm.model(u32::MAX)?;
        model.map(Some).ok_or_else(|| usage("--explain needs --llm-url and --llm-model"))
    }
}

impl Plan<'_> {
    /// Writes the report even if the model fails, and only then says that it did.
    fn deliver<T: Serialize>(&self, report: &T, document: fn(&T) -> Document) -> Result<()> {
        let outcome = self.model.as_ref().map(|model| {
            let asked = progress::spinner(|| explain::ask(model, document(report)));
            asked.map_err(|error| error.to_string())
        });
        let outcome = outcome.as_ref().map(|outcome| outcome.as_ref().map_err(String::as_str));
        let json = Json {
            report,
            explanation: outcome.and_then(Result::ok),
            explanation_error: outcome.and_then(Result::err),
        };
        let bytes = self.writing.write(&json, || {
            let mut document = document(report);
            // After the findings, which lead.
            let at = document.sections.len().min(1);
            document.sections.splice(at..at, outcome.map(explain::section));
            document
        })?;
        self.destination.write(&bytes)?;
        match json.explanation_error {
            Some(error) => bail!("the report is written, but with no summary: {error}"),
            None => Ok(()),
        }
    }
}

/// Analyses the paths, and writes the report.
pub fn run(args: &Args) -> Result<()> {
    let request = args.request()?;
    args.writing.check()?;
    let Request { paths, baseline, mapping } = &request;
    let plan = Plan {
        writing: &args.writing,
        model: args.model()?,
        destination: Destination::new(
            args.writing.file(),
            paths.iter().chain(baseline).chain(mapping),
        )?,
    };
    if args.sweep {
        return run_sweep(args, &paths[0], &plan);
    }
    let mut report = progress::bar(|tell| analyze(&request, tell))?;
    report.rename(Path::new(STDIN), "standard input");
    for damaged in &report.damaged {
        tracing::warn!(
            "{}",
            printable(&format!("{} is left out: {}", damaged.name, damaged.error))
        );
    }
    plan.deliver(&report, warpwatch_trace::Report::document)
}

fn run_sweep(args: &Args, root: &Path, plan: &Plan) -> Result<()> {
    let cache = args.cache_dir.clone().or_else(sweep::default_cache).filter(|_| !args.no_cache);
    let options = sweep::Options { jobs: args.jobs, cache };
    let sweep = progress::bar(|tell| sweep::sweep(root, &options, tell))?;
    plan.deliver(&sweep, sweep::Sweep::document)?;
    if sweep.runs.iter().all(|run| run.figures.is_none()) {
        bail!("no run could be analysed; the table says why");
    }
    let bad = sweep.runs.iter().filter(|run| run.error.is_some()).count();
    if bad > 0 {
        tracing::warn!("{bad} of {} runs are damaged; the table says how", sweep.runs.len());
    }
    Ok(())
}
