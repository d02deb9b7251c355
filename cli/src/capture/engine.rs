//! `warpwatch capture --url`: drives a serving engine's own profiler, and reports on its traces.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use warpwatch_profile::Selector;
use warpwatch_profile::time::{Time, parse_duration};
use warpwatch_serving::{
    Address, ENGINES, Engine, Folder, Interrupt, Lengths, Options, Report, Source, Stage, capture,
};

use super::engine_files::ThroughAgent;
use crate::analyze::destination::Destination;
use crate::analyze::{format, progress};
use crate::client;
use crate::output::{printable, usage};

const MOST_TOKENS: i64 = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Workloads {
    Both,
    Prefill,
    Decode,
}

/// The options of a capture from a serving engine.
#[derive(clap::Args)]
#[group(id = "engine-options")]
#[command(next_help_heading = "Serving engine")]
pub struct Args {
    /// Drive the profiler of the SGLang, vLLM, TensorRT-LLM or TokenSpeed server at this URL
    #[arg(long, group = "subject")]
    pub url: Option<Address>,
    /// Which engine it is [default: the one that it answers as]
    #[arg(long, ignore_case = true, value_parser = engines())]
    engine: Option<&'static Engine>,
    /// The engine's key
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// The model to ask for [default: the first that it lists]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Where its profiler's routes are [default: --url; for TokenSpeed, the next port]
    #[arg(long, value_name = "URL")]
    control_url: Option<Address>,
    /// Which workloads to record
    #[arg(long, value_enum, default_value = "both")]
    workload: Workloads,
    /// The tokens of a prefill prompt [default: 4090, or what the context holds]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_TOKENS))]
    prefill_input: Option<u32>,
    /// The tokens of its answer [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_TOKENS))]
    prefill_output: Option<u32>,
    /// The tokens of a decode prompt [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_TOKENS))]
    decode_input: Option<u32>,
    /// The tokens of its answer [default: 2048, or what the context holds]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..=MOST_TOKENS))]
    decode_output: Option<u32>,
    /// The rounds of each workload before any is timed
    #[arg(long, value_name = "N", default_value = "10", value_parser = value_parser!(u32).range(..=1000))]
    warmups: u32,
    /// The rounds that are timed without the profiler
    #[arg(long, value_name = "N", default_value = "3", value_parser = value_parser!(u32).range(..=1000))]
    timed_rounds: u32,
    /// The steps of each workload to record
    #[arg(long, value_name = "N", default_value = "5", value_parser = value_parser!(u32).range(1..=1000))]
    steps: u32,
    /// The requests that a round sends at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..=512))]
    concurrency: u32,
    /// The engine's folder for traces, where this machine sees it [default: ask its node's agent]
    #[arg(long, value_name = "DIR")]
    trace_dir: Option<PathBuf>,
    /// That folder as the engine sees it [default: --trace-dir, else vLLM's own, else /tmp]
    #[arg(long, value_name = "DIR")]
    engine_dir: Option<String>,
    /// The host or id of the agent on the engine's node [default: the URL's host]
    #[arg(long, value_name = "HOST")]
    agent: Option<String>,
    /// For the agent, the port that the engine itself listens on, if the URL's is forwarded
    #[arg(long, value_name = "PORT")]
    engine_port: Option<u16>,
    /// For the agent, the engine's labels, if several containers listen on that port
    #[arg(long, value_name = "SELECTOR")]
    engine_selector: Option<Selector>,
    /// How many ranks' traces to wait for [default: what the engine or its traces say]
    #[arg(long, value_name = "N")]
    ranks: Option<NonZero<usize>>,
    /// A new folder for the traces and logs [default: warpwatch-capture-TIME]
    #[arg(long, value_name = "DIR")]
    save_dir: Option<PathBuf>,
    /// An earlier capture's folder, to say what changed
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// An eager trace of the same model, for the Python lines of kernels that a graph replays
    #[arg(long, value_name = "PATH")]
    mapping: Option<PathBuf>,
    /// On Ascend, the npu-smi to sample [default: the one on the PATH]
    #[arg(long, value_name = "PROGRAM")]
    npu_smi: Option<PathBuf>,
    /// On Ascend, a Python with `torch_npu`, which exports raw profiles
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    npu_python: PathBuf,
    /// How long COMMAND may take to be ready
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_timeout)]
    ready_timeout: Duration,
    /// How long one request may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_timeout)]
    request_timeout: Duration,
    /// How long to wait for a trace while no file changes
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_timeout)]
    file_timeout: Duration,
    #[command(flatten)]
    pub shape: format::Shape,
    /// Starts the server, which is stopped afterwards
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

fn engines() -> impl TypedValueParser<Value = &'static Engine> {
    PossibleValuesParser::new(ENGINES.map(|engine| engine.id)).try_map(|id| {
        ENGINES
            .into_iter()
            .find(|engine| engine.id.eq_ignore_ascii_case(&id))
            .ok_or("it is unknown")
    })
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    if time.is_zero() || time > Duration::from_hours(24) {
        bail!("use a time above zero, and of at most 24h");
    }
    Ok(time)
}

impl Args {
    fn options(&self, url: &Address) -> Result<Options> {
        let is_printable = |key: &String| key.bytes().all(|byte| byte.is_ascii_graphic());
        if !self.api_key.iter().all(is_printable) {
            return Err(usage("--api-key must be printable ASCII, with no spaces"));
        }
        if let Some(path) = self.baseline.iter().chain(&self.mapping).find(|path| !path.exists()) {
            return Err(usage(format!("{} does not exist", path.display())));
        }
        let trace_dir = self.trace_dir.as_deref().map(std::path::absolute).transpose()?;
        let workloads = [
            (Workloads::Prefill, Stage::Prefill, self.prefill_input, self.prefill_output),
            (Workloads::Decode, Stage::Decode, self.decode_input, self.decode_output),
        ];
        let new_folder = || format!("warpwatch-capture-{}", Time::now().unix_millis()).into();
        Ok(Options {
            url: url.clone(),
            engine: self.engine,
            control_url: self.control_url.clone(),
            api_key: self.api_key.clone(),
            model: self.model.clone(),
            command: self.command.clone(),
            workloads: (workloads.into_iter())
                .filter(|(which, ..)| [*which, Workloads::Both].contains(&self.workload))
                .map(|(_, stage, input, output)| Lengths { stage, input, output })
                .collect(),
            warmups: self.warmups,
            timed_rounds: self.timed_rounds,
            steps: self.steps,
            concurrency: self.concurrency,
            ranks: self.ranks.map(NonZero::get),
            engine_dir: self.engine_dir.clone().or(trace_dir.map(|dir| dir.display().to_string())),
            save_dir: self.save_dir.clone().unwrap_or_else(new_folder),
            npu_smi: self.npu_smi.clone(),
            npu_python: self.npu_python.clone(),
            ready_timeout: self.ready_timeout,
            request_timeout: self.request_timeout,
            file_timeout: self.file_timeout,
        })
    }

    fn source<'a>(&self, url: &Address, client: &'a client::Args) -> Result<Box<dyn Source + 'a>> {
        if self.trace_dir.is_some() || (self.agent.is_none() && !self.command.is_empty()) {
            return Ok(Box::new(Folder(self.trace_dir.clone())));
        }
        match ThroughAgent::find(client, self.agent.as_deref(), url) {
            Ok(mut agent) => {
                agent.port = self.engine_port;
                agent.selector = self.engine_selector.iter().map(ToString::to_string).collect();
                Ok(Box::new(agent))
            }
            // An engine on this machine most often shares its disk too.
            Err(_) if url.is_local() && self.agent.is_none() => Ok(Box::new(Folder(None))),
            Err(error) => {
                Err(error.context("the traces come from --trace-dir, or through an agent"))
            }
        }
    }
}

/// Whether this process was started to ignore a hang-up, as `nohup` starts it.
fn ignores_hang_up() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}

/// Catches the signals that ask for an end. Until the second flag is set, none ends the process,
/// since that would leave the profiler or the server running.
fn catch_signals() -> std::io::Result<(Interrupt, Arc<AtomicBool>)> {
    let (interrupt, may_exit) = (Interrupt::default(), Arc::new(AtomicBool::new(false)));
    for number in [SIGINT, SIGTERM].into_iter().chain((!ignores_hang_up()).then_some(SIGHUP)) {
        signal_hook::flag::register_conditional_shutdown(number, 1, may_exit.clone())?;
        signal_hook::flag::register(number, interrupt.0.clone())?;
    }
    Ok((interrupt, may_exit))
}

/// Captures, and writes the report even where a part of it is missing.
pub fn run(url: &Address, args: &Args, output: Option<&Path>, client: &client::Args) -> Result<()> {
    let writing = format::Args::new(&args.shape, output);
    writing.check()?;
    let options = args.options(url)?;
    let destination = Destination::new(writing.file(), args.baseline.iter().chain(&args.mapping))?;
    let source = args.source(url, client)?;
    let (interrupt, may_exit) = catch_signals().context("cannot catch signals")?;
    let captured = capture(&options, &*source, &interrupt)?;
    may_exit.store(true, Ordering::Relaxed);
    tracing::info!("the traces are in {}", printable(&options.save_dir.display().to_string()));
    let (baseline, mapping) = (args.baseline.clone(), args.mapping.clone());
    let report = progress::bar(|tell| Report::new(captured, baseline, mapping, tell));
    destination.write(&writing.write(&report, || report.document(writing.is_brief()))?)?;
    match &report.serving.problems[..] {
        [] => Ok(()),
        problems => bail!("the report is written, but {}", problems.join("; also, ")),
    }
}
