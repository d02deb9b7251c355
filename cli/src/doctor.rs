//! `warpwatch doctor`: what works on this node, what does not, and the fix.
//!
//! Nothing is guessed from a version number. It loads the real probes and records for a moment.

use std::fmt::{Display, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use warpwatch_agent::{LinkKind, Options, ProcessStatus, Profiler};
use warpwatch_profile::time::parse_duration;

use crate::agent::Confinement;
use crate::output::{self, printable};
use crate::{client, probing};

/// The options of a check-up.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    confinement: Confinement,
    /// How long to record for
    #[arg(long, default_value = "2s", value_parser = parse_duration)]
    duration: Duration,
    #[command(flatten)]
    probing: probing::Args,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Works,
    /// Something is missing, but the rest can be used.
    Limited,
    Broken,
}

#[derive(Default)]
struct Report {
    text: String,
    broken: usize,
}

impl Report {
    fn section(&mut self, title: &str) {
        let _ = writeln!(self.text, "{}{title}", if self.text.is_empty() { "" } else { "\n" });
    }

    fn line(&mut self, verdict: Verdict, subject: impl Display, finding: impl Display) {
        self.broken += usize::from(verdict == Verdict::Broken);
        let word = match verdict {
            Verdict::Works => "ok",
            Verdict::Limited => "warn",
            Verdict::Broken => "FAIL",
        };
        let _ = writeln!(self.text, "  {word:<5}{}", printable(&format!("{subject}: {finding}")));
    }

    fn kernel(&mut self, profiler: &Profiler) {
        self.line(Verdict::Works, "BTF and probes", "loaded, and sampling every CPU");
        match profiler.wait_hook() {
            Some(hook) => self.line(Verdict::Works, "off_cpu", format!("sampled at {hook}")),
            None => self.line(
                Verdict::Limited,
                "off_cpu",
                "not recorded; it needs Linux 6.16, or kprobes (CONFIG_KPROBE_EVENTS)",
            ),
        }
        match profiler.link_kind() {
            LinkKind::Multi => {
                self.line(Verdict::Works, "uprobes", "attached with uprobe_multi links")
            }
            LinkKind::PerfEvent => self.line(
                Verdict::Works,
                "uprobes",
                "attached with perf events; Linux 6.10 has a faster way",
            ),
        }
    }

    fn process(&mut self, job: &ProcessStatus) {
        let subject = format!("process {} {}", job.pid, job.labels);
        match &job.python {
            Some((version, true)) => {
                self.line(Verdict::Works, &subject, format!("Python {version}"))
            }
            Some((version, false)) => {
                self.line(
                    Verdict::Limited,
                    &subject,
                    format!("Python {version} gives native frames only; use 3.9 to 3.15"),
                );
            }
            None => {}
        }
        let libraries = job.cuda_libraries.join(", ");
        if job.counts_launches {
            self.line(Verdict::Works, &subject, format!("launches are counted in {libraries}"));
        } else if !libraries.is_empty() {
            self.line(
                Verdict::Broken,
                &subject,
                format!("{libraries} cannot be probed; the kernel needs CONFIG_UPROBE_EVENTS"),
            );
        }
    }

    fn node(&mut self, args: &Args) {
        self.section(&format!("Node (Linux {})", warpwatch_agent::kernel_release()));
        if let Err(error) = warpwatch_agent::check_privileges() {
            return self.line(Verdict::Broken, "privileges", error);
        }
        self.line(Verdict::Works, "privileges", "enough to load probes and read processes");
        let mut profiler = match Profiler::start(Options {
            hz: 99,
            ..args.probing.options(args.confinement.scope())
        }) {
            Ok(profiler) => profiler,
            Err(error) => return self.line(Verdict::Broken, "probes", error),
        };
        self.kernel(&profiler);
        let start = Instant::now();
        while let Some(left) = args.duration.checked_sub(start.elapsed()) {
            profiler.poll(left);
        }
        profiler.cut();

        self.section("Python and CUDA processes");
        let jobs = profiler.jobs();
        if jobs.is_empty() {
            self.line(
                Verdict::Works,
                "none",
                "none is running; other programs still give CPU profiles",
            );
        }
        jobs.iter().for_each(|job| self.process(job));

        let status = profiler.status();
        self.section(&format!("Stacks ({} in {:?})", status.stacks, args.duration));
        let failures: Vec<_> = status.failures.iter().filter(|(_, count)| *count > 0).collect();
        if failures.is_empty() {
            self.line(Verdict::Works, "failures", "none");
        }
        for (failure, count) in failures {
            let verdict = if failure.loses_data() { Verdict::Limited } else { Verdict::Works };
            self.line(verdict, format!("{} × {count}", failure.name()), failure.meaning());
        }
    }

    /// `record` and `dump` need no server, so its absence is no failure.
    fn server(&mut self, client: &client::Args) {
        self.section("Server");
        match client.get("agents", &[]) {
            Ok(_) => self.line(Verdict::Works, &client.server, "it answers, and accepts the token"),
            Err(error) => self.line(Verdict::Limited, "not usable", error),
        }
    }
}

/// Prints the report, and fails if anything is broken.
pub fn run(args: &Args) -> Result<()> {
    let mut report = Report::default();
    report.node(args);
    report.server(&args.client);
    output::print(&report.text)?;
    if report.broken > 0 {
        bail!("{} of the checks failed; each line marked FAIL gives its fix", report.broken);
    }
    Ok(())
}
