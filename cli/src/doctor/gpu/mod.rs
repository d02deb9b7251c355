//! `warpwatch doctor --gpu`: profiles a job whose work is known, on the real device.
//!
//! | Module | Runs in | Job |
//! |---|---|---|
//! | `plan` | both | The work, step by step |
//! | `job`, `driver` | the child | Do it, and check what the kernels computed |
//! | `session` | `doctor` | Profiles the child |
//! | `compare` | `doctor` | Holds each step's profile against the plan |
//! | `burst` | `doctor` | Takes a burst of the child, and times its launches before and after |

mod burst;
mod compare;
mod driver;
mod job;
mod plan;
mod session;

use std::time::Duration;

use warpwatch_agent::{Budget, BurstPolicy, Options, Scope};

pub use self::job::{JOB_SUBCOMMAND, run_job};
use self::plan::Step;
use self::session::Session;
use super::nvml;
use super::report::{Report, Verdict};
use crate::probing;

/// Enough samples to measure half a second's wait to a few percent.
const HZ: u32 = 499;

/// Each step, its subject in the report, and whether all the later ones need it to have run.
const STEPS: [(Step, &str, bool); 9] = [
    (Step::OpenDevice, "device", true),
    (Step::LoadKernels, "kernels", true),
    (Step::Allocate, "allocation", true),
    (Step::Copy, "copies", false),
    (Step::Launch, "cuLaunchKernel", false),
    (Step::LaunchEx, "cuLaunchKernelEx", false),
    (Step::Capture, "graph capture", false),
    (Step::Replay, "graph replays", false),
    (Step::Wait, "wait", false),
];

/// Runs the self-test, allowing `limit` for each step.
pub fn check(
    report: &mut Report,
    probing: &probing::Args,
    cupti: &probing::Cupti,
    limit: Duration,
) {
    report.section(&format!("GPU self-test (Linux {})", warpwatch_agent::kernel_release()));
    let options = probing.options(Scope::Spawned);
    let mut session = match Session::start(
        Options { hz: HZ, overhead_budget: Budget::UNLIMITED, ..options },
        limit,
    ) {
        Ok(session) => session,
        Err(error) => return report.line(Verdict::Broken, "probes", error),
    };
    if take_steps(report, &mut session) {
        session.remove_probes();
        let policy = BurstPolicy { may_inject: true, cupti: cupti.path.clone() };
        let options = probing.options(Scope::Tree(session.pid()));
        burst::check(report, &mut session, &options, &policy);
        nvml::check(report, Some(session.pid()));
    }
}

/// Returns whether the job got to the end.
fn take_steps(report: &mut Report, session: &mut Session) -> bool {
    if !report.outcome("driver", session.reply().map(|done| done.found))
        || !report.outcome("probes", session.probed_libraries().map(|names| format!("in {names}")))
    {
        return false;
    }
    STEPS.into_iter().all(|(step, subject, is_needed)| {
        let taken = session.take(step);
        let can_go_on = taken.is_ok() || !(is_needed || session.has_ended());
        report.outcome(
            subject,
            taken.and_then(|(done, batch)| compare::compare(step, &done, &batch)),
        );
        can_go_on
    })
}
