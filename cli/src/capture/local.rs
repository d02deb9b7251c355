//! `warpwatch capture --pid`: a burst on this machine. Running it as root is the consent to load.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;
use tempfile::NamedTempFile;
use warpwatch_agent::{Burst, BurstPolicy, BurstRequest, BurstStep, Scope};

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

/// A file beside another, to take its place once it is whole.
fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o644)).tempfile_in(folder.unwrap_or(Path::new(".")))
}

/// It is put in place by a rename, since writing over a library kills the jobs that have loaded it.
pub fn write_library(path: &Path) -> Result<()> {
    let write = || {
        if path.metadata().is_ok_and(|known| !known.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut draft = draft_of(path)?;
        draft.write_all(warpwatch_agent::BURST_LIBRARY)?;
        // Jobs of any user load it, whatever the umask.
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(path)?;
        std::path::absolute(path)
    };
    let path = write().with_context(|| format!("cannot write to {}", path.display()))?;
    output::print(format!("CUDA_INJECTION64_PATH={}\n", printable(&path.to_string_lossy())))
}

/// Where a process's trace goes. Several that would share one file get their pids in its name.
fn file_for(output: &Path, pid: u32, is_one_of_several: bool) -> PathBuf {
    if output.is_dir() {
        return output.join(format!("warpwatch-{pid}.pt.trace.json.gz"));
    }
    let name = output.file_name().unwrap_or_default().to_string_lossy();
    match name.split_once('.') {
        _ if !is_one_of_several => output.to_owned(),
        Some((stem, endings)) => output.with_file_name(format!("{stem}-{pid}.{endings}")),
        None => output.with_file_name(format!("{name}-{pid}")),
    }
}

fn save(burst: &Burst, path: &Path) -> io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
        io::copy(&mut GzDecoder::new(&burst.trace[..]), &mut file).map(drop)
    } else {
        file.write_all(&burst.trace)
    }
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
pub fn run(pid: u32, duration: Duration, output: Option<&Path>, args: &Args) -> Result<()> {
    let options = args.probing.options(Scope::Tree(pid));
    options.check()?;
    let output = output.unwrap_or(Path::new("."));
    let cannot_write =
        |path: &Path| format!("cannot write to {}; choose another --output", path.display());
    // Found out now, and not after the job has paid for a burst.
    if output.as_os_str().as_encoded_bytes().ends_with(b"/") {
        std::fs::create_dir_all(output).with_context(|| cannot_write(output))?;
    }
    draft_of(&file_for(output, pid, false)).with_context(|| cannot_write(output))?;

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
    let (count, mut failures) = (bursts.len(), Vec::new());
    for (pid, burst) in bursts {
        match burst {
            Ok(burst) => {
                let path = file_for(output, pid, count > 1);
                save(&burst, &path).with_context(|| cannot_write(&path))?;
                output::print(describe(pid, &burst, &path))?;
            }
            Err(error) => failures.push(format!("no burst of process {pid}: {error}")),
        }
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
