//! Hands out the traces that a serving engine has written, and no other file.
//!
//! The agent is root, so a request gets only what all of these hold for:
//!
//! - the engine is a watched process that listens on the port;
//! - the path is resolved inside that process's root, and has no symbolic link;
//! - it is a regular file with a trace's name and no second name, which the engine's user owns;
//! - it was written since the capture began.

mod folder;
mod listener;

use std::time::Duration;

use warpwatch_profile::Selector;
use warpwatch_profile::engine_files::LONGEST_CAPTURE;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::EngineFiles;

use self::folder::TraceFolder;
use self::listener::Listener;
use crate::commands::Task;
use crate::profiler::Profiler;

pub(crate) fn prepare(request: EngineFiles, selector: &Selector, profiler: &Profiler) -> Task {
    let mut jobs = profiler.jobs();
    jobs.retain(|job| selector.matches(&job.labels));
    Box::new(move |reporter, _| {
        let (pid, result) = answer(&request, &jobs.iter().map(|job| job.pid).collect::<Vec<_>>())?;
        for job in jobs.iter().filter(|job| job.pid == pid) {
            reporter.about(pid, &job.labels).done(&result, Vec::new());
        }
        Ok(())
    })
}

/// The engine among the watched processes, and the list or the part of a file that is asked for.
fn answer(request: &EngineFiles, watched: &[u32]) -> Result<(u32, Vec<u8>), String> {
    let age = Time::now().unix_nanos().saturating_sub(request.since_unix_nanos);
    if u64::try_from(age).is_ok_and(|age| Duration::from_nanos(age) > LONGEST_CAPTURE) {
        let hours = LONGEST_CAPTURE.as_secs() / 3600;
        return Err(format!("a capture cannot have begun more than {hours} hours ago"));
    }
    let engine = Listener::find(watched, request.port)?;
    let path = Some(request.folder.clone()).filter(|path| !path.is_empty());
    let path = path
        .or_else(|| engine.configured_folder())
        .ok_or("the engine's command line names no folder for traces; give it with --engine-dir")?;
    let folder = TraceFolder::open(&engine.root, &path, engine.user, request.since_unix_nanos)?;
    let answer = match (folder, &*request.file) {
        (None, "") => b"[]".to_vec(),
        (None, _) => return Err(format!("the engine has no folder {path:?}")),
        (Some(folder), "") => {
            serde_json::to_vec(&folder.list()?).map_err(|error| error.to_string())?
        }
        (Some(folder), name) => folder.read(name, request.offset)?,
    };
    Ok((engine.pid, answer))
}
