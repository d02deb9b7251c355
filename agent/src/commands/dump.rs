//! Dumps the jobs that a selector picks.

use warpwatch_profile::Selector;
use warpwatch_profile::wire::command_report::State;

use super::Task;
use crate::profiler::{Options, Profiler, ThreadDump, dump_of};

pub fn prepare(options: Options, selector: &Selector, profiler: &Profiler) -> Task {
    let mut jobs = profiler.jobs();
    jobs.retain(|job| selector.matches(&job.labels));
    Box::new(move |reporter, _| {
        if jobs.is_empty() {
            return Ok(());
        }
        let pids: Vec<_> = jobs.iter().map(|job| job.pid).collect();
        tracing::info!("dumping processes {pids:?}, as the server asks");
        let threads = dump_of(options, &pids).map_err(|error| error.to_string())?;
        for job in jobs {
            let subject = reporter.about(job.pid, &job.labels);
            match threads
                .chunk_by(|one, other| one.pid == other.pid)
                .find(|own| own[0].pid == job.pid)
            {
                Some(own) => subject.done(ThreadDump::json(own).as_bytes(), Vec::new()),
                None => subject.state(State::Failed, "the process ended"),
            }
        }
        Ok(())
    })
}
