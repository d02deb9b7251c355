//! Loads the burst library into a running process that nobody prepared.
//!
//! One thread is borrowed, at a point where it holds none of glibc's locks, and only to start a new
//! thread. That one maps an empty file, the agent links the library into it, and the thread calls
//! it. The agent may be killed at any step. `docs/injection.md` gives the reasons and the risks.
//!
//! | Module | Job |
//! |---|---|
//! | `child` | The process that does all of this for the agent |
//! | `job`, `glibc` | What the process is, and whether to refuse it |
//! | `search`, `calls` | Which thread to stop |
//! | `tracee`, `borrow` | Stopping it, and sending it through the stub |
//! | `safe_point`, `seccomp` | Whether it may be sent |
//! | `stub` | The code that runs in the job |
//! | `image`, `handover` | Linking the library, and giving it to the new thread |

mod borrow;
mod calls;
mod child;
mod error;
mod glibc;
mod handover;
mod image;
mod job;
mod safe_point;
mod search;
mod seccomp;
mod stub;
#[cfg(test)]
mod tests;
mod tracee;

use std::sync::mpsc;
use std::thread;

use self::borrow::{Borrower, Outcome};
pub use self::child::{LOADER_SUBCOMMAND, load_from_child, run_loader_child};
use self::error::InjectError;
use self::glibc::Glibc;
use self::image::Image;
use self::job::Job;
use self::search::Search;
use crate::failure::Failures;
use crate::process::{AddressSpace, Libraries};

/// Returns once the library's `InitializeInjection` has been let go on a new thread of the process.
///
/// The library may have no thread-local storage, may import only plain functions of glibc, and has
/// no constructor run. No two calls may be loading into one process at once.
fn load(pid: u32, library: &[u8]) -> Result<(), InjectError> {
    if !is_x86_feature_detected!("xsave") {
        return Err(InjectError::NoXsave);
    }
    let (library, (sender, result)) = (library.to_vec(), mpsc::channel());
    // The job's files and memory can block a reader for ever, and the caller must not be that one.
    thread::Builder::new()
        .name("inject".to_owned())
        .spawn(move || sender.send(run(pid, &library)))
        .map_err(no_thread)?;
    let longest = search::LONGEST + 3 * handover::PATIENCE;
    result.recv_timeout(longest).unwrap_or(Err(InjectError::Unresponsive))
}

fn no_thread(source: std::io::Error) -> InjectError {
    InjectError::System { action: "start a thread in the agent", source }
}

fn run(pid: u32, library: &[u8]) -> Result<(), InjectError> {
    let mut search = Search::new();
    let job = Job::open(pid)?;
    loop {
        // A thread that does not stop cannot be detached from, except by its tracer's end.
        let image = thread::scope(|scope| {
            let tracer = thread::Builder::new()
                .spawn_scoped(scope, || start_thread(&job, library, &mut search))
                .map_err(no_thread)?;
            tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        if let Some(image) = image {
            return handover::hand_over(&job, &image);
        }
    }
}

/// Has the job start a thread that waits for the image. `None` if a thread is stuck being traced.
fn start_thread(
    job: &Job,
    library: &[u8],
    search: &mut Search,
) -> Result<Option<Image>, InjectError> {
    let (mut libraries, failures) = (Libraries::default(), Failures::default());
    let mut reread = |space: &AddressSpace| {
        let space = space.reread(job.member, &mut libraries, &failures);
        job.check_alive().and(space.ok_or(InjectError::Gone))
    };
    let mut space = reread(&AddressSpace::default())?;
    let glibc = Glibc::find(&space)?;
    let stub = glibc.stub(job, &space)?;
    let image = Image::link(library, |name, version| glibc.resolve(name, version))?;
    loop {
        let borrower =
            Borrower { job, space: &space, glibc: &glibc, stub: &stub, ticket: image.ticket };
        let mut is_stale = false;
        for candidate in search.round(job)?.into_iter().filter(|one| one.is_unchanged(job)) {
            search.check_time()?;
            match borrower.try_thread(candidate.tid)? {
                Outcome::Borrowed => return Ok(Some(image)),
                Outcome::Unsafe(hazard) => {
                    is_stale |= hazard == error::Hazard::UnknownStack;
                    search.note_unsafe(candidate, hazard);
                }
                Outcome::Stuck => {
                    search.note_stuck(candidate);
                    return Ok(None);
                }
            }
        }
        thread::sleep(search.pause());
        if is_stale {
            space = reread(&space)?;
        }
    }
}
