//! What only a server on Ascend needs: samples of its HBM, and the export of its raw profiles.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use warpwatch_profile::engine_files::ASCEND_ENDING;

use crate::error::excerpt;
use crate::launch::{Launched, own_group};
use crate::{Error, Interrupt};

const SAMPLE_EVERY: Duration = Duration::from_secs(2);
/// `npu-smi` hangs on a device that has failed.
const SAMPLE_LIMIT: Duration = Duration::from_secs(30);
/// A worker of vLLM is a daemon process, in which `torch_npu` leaves this step undone.
const EXPORT: &str =
    "import sys; from torch_npu.profiler.profiler import analyse; analyse(sys.argv[1])";

/// Takes samples of `npu-smi info`, into files that the analysis finds beside the profiles.
pub(crate) struct NpuSmi {
    program: PathBuf,
    folder: PathBuf,
}

impl NpuSmi {
    /// None on a machine that has no such program.
    pub fn find(named: Option<&Path>, folder: &Path) -> Option<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut places = std::env::split_paths(&path).map(|folder| folder.join("npu-smi"));
        let program = named.map(Path::to_owned).or_else(|| places.find(|path| path.is_file()))?;
        Some(Self { program, folder: folder.to_owned() })
    }

    fn run(&self) -> Result<Vec<u8>, String> {
        let (program, (done, result)) = (self.program.clone(), mpsc::channel());
        thread::spawn(move || {
            done.send(own_group(Command::new(program).arg("info")).output()).ok()
        });
        let output = result.recv_timeout(SAMPLE_LIMIT).map_err(|_| "it does not end")?;
        let output = output.map_err(|error| error.to_string())?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(excerpt(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat())))
    }

    /// Adds a sample to the file of a state: `idle`, `ready` or `loaded`. A failure gives a note.
    pub fn sample(&self, state: &str) -> Option<String> {
        let path = self.folder.join(format!("npu-smi-{state}.txt"));
        let added = self.run().and_then(|sample| {
            let all = [fs::read(&path).unwrap_or_default(), sample].concat();
            fs::write(&path, all).map_err(|error| error.to_string())
        });
        added.err().map(|cause| format!("npu-smi gave no sample of the {state} state: {cause}."))
    }

    /// Samples the loaded state for as long as `work` runs.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            let (_working, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
                    self.sample("loaded");
                }
            });
            work()
        })
    }
}

pub(crate) fn is_profile(path: &Path) -> bool {
    path.to_string_lossy().ends_with(ASCEND_ENDING)
}

/// Turns a raw profile into tables, unless it has them. A failure gives a sentence.
pub(crate) fn export(
    profile: &Path,
    python: &Path,
    interrupt: &Interrupt,
) -> Result<Option<String>, Error> {
    let has_tables = || profile.join("ASCEND_PROFILER_OUTPUT/kernel_details.csv").is_file();
    if has_tables() {
        return Ok(None);
    }
    tracing::info!("exporting a raw Ascend profile with torch_npu");
    let mut command = Command::new(python);
    // With -c, Python would otherwise import from the current folder.
    command.args(["-c", EXPORT]).arg(profile).env("PYTHONSAFEPATH", "1");
    let cause = match Launched::start(&mut command, &profile.join(".export.log")) {
        // It reports most failures only in what it prints.
        Ok(export) if export.succeeds(interrupt)? && has_tables() => return Ok(None),
        Ok(export) => export.last_words(),
        Err(error) => error.to_string(),
    };
    Ok(Some(format!(
        "{} is raw, and torch_npu did not export it: {cause}; give --npu-python a Python that has \
         torch_npu, or run `python3 -c \"{EXPORT}\" FOLDER` where there is one, and then `warpwatch \
         analyze`",
        profile.display()
    )))
}
