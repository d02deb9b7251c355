//! `warpwatch record`: profiles one process tree into a file, with no server.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use warpwatch_agent::{Budget, Options, Profiler, Scope};
use warpwatch_profile::flame::Flame;
use warpwatch_profile::time::{Range, Time, parse_duration};
use warpwatch_profile::wire::Coverage;
use warpwatch_profile::{Batch, Profile, ProfileType, folded, pprof};

use crate::output::{printable, usage};
use crate::{probing, signals};

/// How often what has been recorded is moved out of the profiler, which bounds what it holds.
const INTERVAL: Duration = Duration::from_secs(10);

/// The options of a recording.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).args(["pid", "command"]))]
pub struct Args {
    /// Profile this running process and its descendants
    #[arg(long)]
    pid: Option<u32>,
    /// Where to write: FILE.folded, FILE.pb.gz (pprof) or FILE.html
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The profile type
    #[arg(long = "type", value_name = "TYPE", default_value = "cpu")]
    profile_type: ProfileType,
    /// Stop after this long, and send COMMAND a SIGTERM [default: at its end, or on Ctrl-C]
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Samples a second
    #[arg(long, default_value_t = 99, value_parser = probing::hz())]
    hz: u32,
    /// The most of the job's time that probes may take; at 100% every count is exact
    #[arg(long, value_name = "PERCENT", default_value_t = Budget::UNLIMITED)]
    overhead_budget: Budget,
    #[command(flatten)]
    probing: probing::Args,
    /// Run this command, and profile it and its descendants
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy)]
enum Format {
    Folded,
    Pprof,
    Html,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let endings = [(".folded", Self::Folded), (".pb.gz", Self::Pprof), (".html", Self::Html)];
        let known = endings
            .into_iter()
            .find(|(ending, _)| name.ends_with(ending))
            .map(|(_, format)| format);
        known.ok_or_else(|| {
            usage(format!(
                "cannot tell the format of {}; end it in .folded, .pb.gz or .html",
                path.display()
            ))
        })
    }
}

struct Recording {
    profile: Profile,
    coverage: Coverage,
}

impl Recording {
    fn add(&mut self, batch: &Batch) {
        let nodes = self.profile.stacks.absorb(&batch.stacks);
        for samples in batch
            .series
            .values()
            .filter_map(|series| series.samples.get(&self.profile.profile_type))
        {
            for (node, weight) in &samples.weights {
                *self.profile.weights.entry(nodes[node.index()]).or_default() += *weight;
            }
            self.coverage += samples.coverage;
        }
    }

    fn encode(&self, format: Format, title: &str, range: Option<Range>) -> Result<Vec<u8>> {
        Ok(match format {
            Format::Folded => folded::write(&self.profile).into_bytes(),
            Format::Pprof => pprof::write(&self.profile, range),
            Format::Html => {
                let flame = Flame::new(&self.profile, 5 * Flame::DEFAULT_MAX_NODES);
                let reply = warpwatch_query_api::ProfileReply::new(
                    flame,
                    range.context("the clock went backward")?,
                    Some(self.coverage),
                );
                warpwatch_web::report(title, &serde_json::to_string(&reply)?).into_bytes()
            }
        })
    }
}

/// Records until the time is up, a signal arrives or the target ends.
fn record(
    args: &Args,
    profiler: &mut Profiler,
    child: &mut Option<Child>,
    stop: &AtomicBool,
) -> Result<Recording> {
    let mut recording =
        Recording { profile: Profile::new(args.profile_type), coverage: Coverage::default() };
    let (start, mut last_cut) = (Instant::now(), Instant::now());
    loop {
        let left =
            args.duration.map_or(INTERVAL, |duration| duration.saturating_sub(start.elapsed()));
        profiler.poll(left);
        let has_ended = match child {
            Some(child) => child.try_wait()?.is_some(),
            None => profiler.is_idle(),
        };
        let is_last = has_ended || left.is_zero() || stop.load(Ordering::Relaxed);
        if is_last || last_cut.elapsed() >= INTERVAL {
            recording.add(&profiler.cut());
            last_cut = Instant::now();
        }
        if is_last {
            return Ok(recording);
        }
    }
}

/// Records, and writes the file.
pub fn run(args: &Args) -> Result<()> {
    let format = Format::of(&args.output)?;
    if !Options::TYPES.contains(&args.profile_type) {
        let names = Options::TYPES.map(ProfileType::name).join(", ");
        return Err(usage(format!(
            "probes cannot record {}; use --type with one of {names}",
            args.profile_type
        )));
    }
    let options = args.probing.options(args.pid.map_or(Scope::Spawned, Scope::Tree));
    let options = Options {
        types: [args.profile_type].into(),
        hz: args.hz,
        overhead_budget: args.overhead_budget,
        launch_stacks: if args.overhead_budget == Budget::UNLIMITED {
            4096
        } else {
            options.launch_stacks
        },
        ..options
    };
    options.check()?;
    // Found out now, and not after the recording. An earlier file stays whole until then.
    let cannot_write =
        || format!("cannot write to {}; choose another --output", args.output.display());
    let is_new = !args.output.exists();
    File::options().append(true).create(true).open(&args.output).with_context(cannot_write)?;
    if is_new {
        std::fs::remove_file(&args.output).with_context(cannot_write)?;
    }

    let stop = signals::stop_flag()?;
    let (mut profiler, from) = (Profiler::start(options)?, Time::now());
    let spawn = |(program, arguments): (&OsString, _)| {
        profiler.spawn(Command::new(program).args(arguments))
    };
    let mut child = args.command.split_first().map(spawn).transpose()?;
    let pid = child.as_ref().map(Child::id).or(args.pid).unwrap_or_default();
    eprintln!("Recording {} of process {pid}; press Ctrl-C to stop.", args.profile_type);
    let recording = record(args, &mut profiler, &mut child, &stop)?;
    let status = profiler.status();
    drop(profiler);

    let title = format!("{} of process {pid}", args.profile_type);
    let range = Range::new(from, Time::saturating(Time::now().unix_millis() + 1)).ok();
    std::fs::write(&args.output, recording.encode(format, &title, range)?)
        .with_context(cannot_write)?;
    let stacks = recording.profile.total().observations;
    eprintln!("Wrote {} from {stacks} stacks.", printable(&args.output.to_string_lossy()));
    let Coverage { observed_nanos, elapsed_nanos, .. } = recording.coverage;
    if observed_nanos < elapsed_nanos {
        eprintln!(
            "Its values are estimates, from {:.1}% of the time.",
            percent(observed_nanos, elapsed_nanos)
        );
    }
    if status.totals.launches > 0 {
        eprintln!(
            "{:.1}% of the launches have a kernel's name.",
            percent(status.totals.named_launches, status.totals.launches)
        );
    }
    if elapsed_nanos == 0 && args.profile_type != ProfileType::Cpu {
        eprintln!(
            "It had no process that {} applies to; see `warpwatch doctor --pid`.",
            args.profile_type
        );
    }
    for (failure, count) in
        status.failures.iter().filter(|(failure, count)| *count > 0 && failure.loses_data())
    {
        eprintln!("{count} times: {}", failure.meaning());
    }
    child.map_or(Ok(()), |child| leave(child, stop.load(Ordering::Relaxed)))
}

#[expect(clippy::cast_precision_loss, reason = "a share needs few digits")]
fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

/// Deals with a command whose recording has ended.
fn leave(mut child: Child, was_interrupted: bool) -> Result<()> {
    match child.try_wait()? {
        // It has had the terminal's Ctrl-C too, and may be saving its work.
        None if was_interrupted => {
            eprintln!("The command is still running, as process {}.", child.id());
        }
        None => {
            kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM)?;
            child.wait()?;
        }
        Some(status) if !status.success() && !was_interrupted => {
            bail!("the command ended with {status}")
        }
        Some(_) => {}
    }
    Ok(())
}
