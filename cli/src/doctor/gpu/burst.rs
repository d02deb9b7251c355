//! The self-test's burst: loaded into the running job, compared with its work, and gone afterwards.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use warpwatch_agent::{Burst, BurstError, BurstPolicy, BurstRequest, BurstStep, Options};
use warpwatch_profile::wire::LONGEST_BURST;
use warpwatch_trace::timeline::WorkKind;

use super::plan::{self, Step};
use super::session::Session;
use crate::doctor::report::{Report, Verdict};

/// How far CUPTI's time for the slow kernel may be from the device's own, which ticks in microseconds.
const TOLERANCE: f64 = 0.02;
/// Left attached, CUPTI slows launches by more than this.
const MOST_SLOWING: f64 = 1.1;

/// Takes a burst of the job's [`Step::Burst`].
fn take(session: &mut Session, options: &Options, policy: &BurstPolicy) -> Result<Burst> {
    let (stop, (began, has_begun)) = (AtomicBool::new(false), mpsc::channel());
    let bursts = std::thread::scope(|scope| {
        let taking = scope.spawn(|| {
            let progress =
                move |_, step| _ = (step == BurstStep::Recording).then(|| began.send(()));
            let (start, duration) = (SystemTime::now(), LONGEST_BURST);
            let request =
                BurstRequest { policy, start, duration, stop: &stop, progress: &progress };
            warpwatch_agent::burst(options, &request)
        });
        let worked = has_begun.recv().ok().map(|()| session.ask(Step::Burst));
        stop.store(true, Ordering::Relaxed);
        let bursts = taking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        worked.transpose().and(Ok(bursts?))
    });
    Ok(bursts?.pop().context("the test's job has ended")?.1?)
}

fn compare(burst: &Burst) -> Result<String> {
    let input = warpwatch_trace::read::read_from("the burst", &burst.trace[..], &|_| ())?;
    let timeline = input.into_timelines().pop().context("the burst is no timeline")?;
    let (mut seen, mut slow) = (BTreeMap::<&str, u64>::new(), Duration::ZERO);
    for work in timeline.work.iter().filter(|work| work.kind == WorkKind::Kernel) {
        let name = &timeline.names[work.name];
        ensure!(work.launch.is_some(), "{name} is not linked to its launch");
        *seen.entry(name).or_default() += 1;
        if name == plan::SLOW.name {
            slow = Duration::from_nanos((work.span.end - work.span.start).0.cast_unsigned());
        }
    }
    let replayed = plan::GRAPH.map(|(kernel, times)| (kernel.name, times * plan::REPLAYS));
    let launched = [(plan::PLAIN.name, plan::PLAIN_LAUNCHES), (plan::SLOW.name, 1)];
    let run: BTreeMap<_, _> = replayed.into_iter().chain(launched).collect();
    ensure!(seen == run, "recorded {seen:?}, but the job ran {run:?}");
    let finding = format!("{slow:.1?} for a kernel that takes {:?}", plan::WAIT);
    ensure!(slow.abs_diff(plan::WAIT) <= plan::WAIT.mul_f64(TOLERANCE), "recorded {finding}");
    Ok(format!("recorded {} kernels, as the job ran, and {finding}", burst.summary.kernels))
}

fn pace(session: &mut Session) -> Result<Duration> {
    session.ask(Step::Pace)?.launch.context("the test's job did not time its launches")
}

/// Adds the burst's lines. The job must have no probes, which would slow its launches.
pub fn check(report: &mut Report, session: &mut Session, options: &Options, policy: &BurstPolicy) {
    let before = match pace(session) {
        Ok(before) => before,
        Err(error) => return report.line(Verdict::Broken, "launch speed", error),
    };
    match take(session, options, policy) {
        Err(error) if matches!(error.downcast_ref(), Some(BurstError::NoCupti(_))) => {
            return report.line(Verdict::Limited, "burst", error);
        }
        taken => _ = report.outcome("burst", taken.and_then(|burst| compare(&burst))),
    }
    match pace(session) {
        Err(error) => report.line(Verdict::Broken, "launch speed", error),
        Ok(_) if warpwatch_agent::is_cupti_attached(session.pid()) => {
            report.line(Verdict::Broken, "launch speed", "CUPTI is still attached after the burst");
        }
        Ok(after) => {
            let finding =
                format!("{before:.2?} a launch before the burst, and {after:.2?} after it");
            if after <= before.mul_f64(MOST_SLOWING) {
                report.line(Verdict::Works, "launch speed", finding);
            } else {
                let advice = "run this again on an idle node, and take no bursts if it stays so";
                report.line(Verdict::Limited, "launch speed", format!("{finding}; {advice}"));
            }
        }
    }
}
