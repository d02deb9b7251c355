//! The steps of a capture, in order.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use warpwatch_profile::engine_files::configured_folder;

use crate::ascend::{self, NpuSmi};
use crate::endpoint::Endpoint;
use crate::error::excerpt;
use crate::files::{Collected, Collector};
use crate::launch::{Launched, check_free};
use crate::load::Load;
use crate::profiler::{Profiler, StoppedBy};
use crate::server::Server;
use crate::workload::Prompts;
use crate::{
    Address, Capture, Engine, Error, Interrupt, Latency, Lengths, Place, Source, StageCapture,
    Workload,
};

/// Where an engine is told to write, unless the user says. It is the engines' own default.
const USUAL_FOLDER: &str = "/tmp";
pub(crate) const SERVER_LOG: &str = "server.log";

/// What to capture, and how.
pub struct Options {
    /// The server.
    pub url: Address,
    /// Its engine, if it is not to be recognised.
    pub engine: Option<&'static Engine>,
    /// Where its profiler's routes are, if not where the engine usually has them.
    pub control_url: Option<Address>,
    /// Its key.
    pub api_key: Option<String>,
    /// The model to ask for, if not the first that it lists.
    pub model: Option<String>,
    /// The command that starts it. Empty for a server that runs already.
    pub command: Vec<OsString>,
    /// The workloads, in order.
    pub workloads: Vec<Lengths>,
    /// The rounds of each workload that are not timed.
    pub warmups: u32,
    /// The rounds that are timed without the profiler.
    pub timed_rounds: u32,
    /// The steps to record.
    pub steps: u32,
    /// The requests of one round.
    pub concurrency: u32,
    /// How many traces to wait for, if not as many as the server or the traces say.
    pub ranks: Option<usize>,
    /// The folder for traces, as the engine sees it.
    pub engine_dir: Option<String>,
    /// A new or empty folder, for the traces' copies and the logs.
    pub save_dir: PathBuf,
    /// `npu-smi`, if not the one on the `PATH`.
    pub npu_smi: Option<PathBuf>,
    /// A Python that has `torch_npu`.
    pub npu_python: PathBuf,
    /// How long a server that is started may take to be ready.
    pub ready_timeout: Duration,
    /// How long one request may take.
    pub request_timeout: Duration,
    /// How long to wait for a trace while no file changes.
    pub file_timeout: Duration,
}

/// A capture that is under way.
struct Run<'a> {
    options: &'a Options,
    source: &'a dyn Source,
    interrupt: &'a Interrupt,
    npu_smi: Option<NpuSmi>,
    prompts: Prompts,
    notes: Vec<String>,
    problems: Vec<String>,
}

/// Records each workload, and copies its traces. By the time it returns, with an error too, the
/// profiler and the server that it started are stopped.
pub fn capture(
    options: &Options,
    source: &dyn Source,
    interrupt: &Interrupt,
) -> Result<Capture, Error> {
    let folder = &options.save_dir;
    let is_new = !folder.exists();
    fs::create_dir_all(folder).map_err(Error::at(folder))?;
    if folder.read_dir().map_err(Error::at(folder))?.next().is_some() {
        let folder = folder.display();
        return Err(Error::Files(format!("{folder} is not empty; give --save-dir a new folder")));
    }
    let is_here =
        options.url.is_local() || !options.command.is_empty() || options.npu_smi.is_some();
    let run = Run {
        options,
        source,
        interrupt,
        npu_smi: NpuSmi::find(options.npu_smi.as_deref(), folder).filter(|_| is_here),
        prompts: Prompts::new(),
        notes: Vec::new(),
        problems: Vec::new(),
    };
    // This removes only a folder with nothing in it.
    run.all().inspect_err(|_| drop(is_new.then(|| fs::remove_dir(folder))))
}

impl Run<'_> {
    fn all(mut self) -> Result<Capture, Error> {
        let options = self.options;
        let (launched, mut server) = self.reach()?;
        server.model = options.model.clone().or(server.model);
        let model = excerpt(server.model.as_deref().unwrap_or("a model"));
        tracing::info!("{} serves {model} at {}", server.engine.name, options.url);
        let checked = server.clone();
        self.interrupt.run(move || checked.check_profiling())?;
        // All that can be refused is refused before the server is given any work.
        let fit = |lengths: &Lengths| lengths.fit(server.context, &mut self.notes);
        let workloads = options.workloads.iter().map(fit).collect::<Result<Vec<_>, _>>()?;
        self.source.list(&self.place(&server, "check"))?;
        self.sample("ready");
        let mut stages = Vec::new();
        for workload in workloads {
            match self.stage(&server, workload) {
                Ok(stage) => stages.push(stage),
                Err(error) if stages.is_empty() || matches!(error, Error::Interrupted) => {
                    return Err(error);
                }
                // What has been recorded is still worth its report.
                Err(error) => self.problems.push(error.to_string()),
            }
        }
        if launched.is_some() {
            tracing::info!("stopping the server");
        }
        drop(launched);
        self.export(&stages)?;
        self.notes.dedup();
        Ok(Capture {
            engine: server.engine.id,
            engine_name: server.engine.name,
            url: options.url.to_string(),
            model: server.model,
            concurrency: options.concurrency,
            folder: options.save_dir.clone(),
            stages,
            notes: self.notes,
            problems: self.problems,
        })
    }

    /// Finds the server, after starting it if there is a command.
    fn reach(&mut self) -> Result<(Option<Launched>, Server), Error> {
        let (options, interrupt) = (self.options, self.interrupt);
        let serving =
            Endpoint::new(options.url.clone(), options.api_key.clone(), options.request_timeout);
        let find = || {
            let (serving, named, control) =
                (serving.clone(), options.engine, options.control_url.clone());
            interrupt.run(move || Server::find(serving, named, control))
        };
        let Some((program, arguments)) = options.command.split_first() else {
            return Ok((None, find()?));
        };
        [&options.url].into_iter().chain(&options.control_url).try_for_each(check_free)?;
        self.sample("idle");
        let log = options.save_dir.join(SERVER_LOG);
        let launched = Launched::server(program, arguments, &log)?;
        tracing::info!("waiting for the server, whose log is {}", log.display());
        let server = launched.wait_until_ready(find, options.ready_timeout, interrupt)?;
        Ok((Some(launched), server))
    }

    fn sample(&mut self, state: &str) {
        self.notes.extend(self.npu_smi.as_ref().and_then(|npu_smi| npu_smi.sample(state)));
    }

    /// A folder of its own, where the engine takes one, keeps any other recording's traces out.
    fn place(&self, server: &Server, purpose: &str) -> Place {
        let (options, takes_folder) = (self.options, server.engine.takes_folder());
        let of_command = || {
            let variable = "VLLM_TORCH_PROFILER_DIR";
            let setting = std::env::var(variable).map(|folder| format!("{variable}={folder}"));
            let words = options.command.iter().filter_map(|word| word.to_str());
            configured_folder(words.chain(setting.as_deref()))
                .filter(|_| !options.command.is_empty())
        };
        let usual = || if takes_folder { Some(USUAL_FOLDER.to_owned()) } else { of_command() };
        Place {
            port: server.control.address.port(),
            folder: options.engine_dir.clone().or_else(usual),
            below: takes_folder.then(|| format!("warpwatch-{:016x}-{purpose}", fastrand::u64(..))),
        }
    }

    fn stage(&mut self, server: &Server, workload: Workload) -> Result<StageCapture, Error> {
        let (options, interrupt, name) = (self.options, self.interrupt, workload.stage.name());
        let Options { warmups, timed_rounds, steps, concurrency, .. } = *options;
        let place = self.place(server, name);
        let mut load =
            Load { server, workload, concurrency, prompts: &mut self.prompts, interrupt };
        tracing::info!(
            "{name}, {} tokens in and {} out: {warmups} warm-ups, then {timed_rounds} timed rounds",
            workload.input_tokens,
            workload.output_tokens,
        );
        match &self.npu_smi {
            Some(npu_smi) => npu_smi.during(|| load.rounds(warmups))?,
            None => load.rounds(warmups)?,
        };
        let unprofiled = load.rounds(timed_rounds)?;
        // The allocator keeps what the workload took, and the profiler has yet to add its own.
        self.notes.extend(self.npu_smi.as_ref().and_then(|npu_smi| npu_smi.sample("loaded")));

        let collector = Collector::new(self.source, place, workload.stage)?;
        let limit = load.step_limit(steps);
        interrupt.check()?;
        tracing::info!("{name}: recording {steps} steps");
        let profiler = Profiler::start(server, collector.place.path().as_deref(), limit)?;
        let profiled = load.steps(steps);
        tracing::info!("{name}: stopping the profiler, which writes its traces");
        if profiler.stop(|| collector.has_written())? == StoppedBy::Engine {
            self.notes.push(format!(
                "The engine ended the {name} recording itself, at its limit of {limit} steps. If \
                 other requests took those steps, the figures with the profiler include time \
                 without it, and the time to write the trace."
            ));
        }
        let profiled = profiled?;
        let ranks = options.ranks.or(server.ranks);
        let Collected { paths, lack } =
            collector.collect(ranks, options.file_timeout, &options.save_dir, interrupt)?;
        self.problems.extend(lack);
        Ok(StageCapture {
            workload,
            without_profiler: Latency::of(&unprofiled),
            with_profiler: Latency::of(&profiled),
            files: paths,
        })
    }

    fn export(&mut self, stages: &[StageCapture]) -> Result<(), Error> {
        let files = stages.iter().flat_map(|stage| &stage.files);
        for profile in files.filter(|path| ascend::is_profile(path)) {
            if let Some(problem) =
                ascend::export(profile, &self.options.npu_python, self.interrupt)?
            {
                self.problems.push(problem);
                break;
            }
        }
        let is_ascend =
            stages.iter().any(|stage| stage.files.iter().any(|path| ascend::is_profile(path)));
        if is_ascend && self.options.command.is_empty() {
            self.notes.push(
                "The HBM breakdown takes the weights and the KV cache from the server's log, and \
                 its totals from npu-smi on the server's node. For all of it, run the capture \
                 there, with the server's command after --."
                    .into(),
            );
        }
        Ok(())
    }
}
