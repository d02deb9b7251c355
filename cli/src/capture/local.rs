//! `warpwatch capture --pid`: a burst on this machine. Running it as root is the consent to load.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tempfile::NamedTempFile;
use warpwatch_agent::{Burst, BurstPolicy, BurstRequest, BurstStep, Scope};

use super::files::Files;
use crate::analyze::destination::folder_of;
use crate::output::{self, printable};
use crate::{probing, signals};

/// The options of a burst on this machine.
#[derive(clap::Args)]
#[group(id = "local-capture")]
pub struct Args {
    #[command(flatten)]
    cupti: probing::Cupti,
    #[command(flatten)]
    probing: probing::Args,
}

/// It is put in place by a rename, since writing over a library kills the jobs that have loaded it.
pub fn write_library(path: &Path) -> Result<()> {
    let write = || {
        if path.metadata().is_ok_and(|known| !known.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut draft = NamedTempFile::new_in(folder_of(path))?;
        draft.write_all(warpwatch_agent::BURST_LIBRARY)?;
        // Jobs of any user load it, whatever the umask.
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(path)?;
        std::path::absolute(path)
    };
    let path = write().with_context(|| format!("cannot write to {}", path.display()))?;
    output::print(format!("CUDA_INJECTION64_PATH={}\n", printable(&path.to_string_lossy())))
}

fn describe(pid: u32, Burst { summary, .. }: &Burst, path: &Path) -> String {
    let mut lines = vec![format!(
        "Wrote {}: {} kernels of process {pid} in {:.1?}; {} of {} launches have their caller.",
        printable(&path.to_string_lossy()),
        summary.kernels,
        Duration::from_nanos(summary.recorded_nanos),
        summary.launches_with_stack,
        summary.launches,
    )];
    lines.extend(summary.notes.iter().cloned());
    if summary.still_attached {
        lines.push("CUPTI is still attached, and will be until the job's next CUDA call.".into());
    }
    lines.join("\n  ") + "\n"
}

/// Takes the burst, and writes a trace for each process.
pub fn run(
    pid: u32,
    duration: Duration,
    output: Option<&Path>,
    is_json: bool,
    args: &Args,
) -> Result<()> {
    let options = args.probing.options(Scope::Tree(pid));
    options.check()?;
    let files = Files::new(output.unwrap_or(Path::new(".")))?;

    let stop = signals::stop_flag()?;
    let request = BurstRequest {
        policy: &BurstPolicy { may_inject: true, cupti: args.cupti.path.clone() },
        start: SystemTime::now(),
        duration,
        stop: &stop,
        progress: &|pid, step| match step {
            BurstStep::Attaching => eprintln!("Attaching to process {pid}."),
            BurstStep::Recording => eprintln!("Recording process {pid} for {duration:?}."),
        },
    };
    let bursts = warpwatch_agent::burst(&options, &request)?;
    let (count, mut taken, mut failures) = (bursts.len(), Vec::new(), Vec::new());
    for (pid, burst) in bursts {
        match burst {
            Ok(burst) => {
                let path = files.write(&format!("pid{pid}"), count == 1, &burst.trace)?;
                if is_json {
                    taken.push(json!({"pid": pid, "file": path.to_string_lossy(), "summary": burst.summary}));
                } else {
                    output::print(describe(pid, &burst, &path))?;
                }
            }
            Err(error) => failures.push(format!("no burst of process {pid}: {error}")),
        }
    }
    if is_json {
        output::print(format!("{}\n", json!({"bursts": taken})))?;
    }
    match &failures[..] {
        _ if count == 0 => bail!(
            "neither process {pid} nor a descendant has loaded NVIDIA's driver, libcuda; \
             `nvidia-smi` lists the processes that use a GPU"
        ),
        [] => Ok(()),
        [only] => bail!("{only}"),
        _ => {
            for failure in &failures {
                eprintln!("{}", printable(failure));
            }
            bail!("{} of {count} processes gave no burst", failures.len())
        }
    }
}
