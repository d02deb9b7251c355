//! The two probes on context switches, which can be taken away and put back.

use std::thread::JoinHandle;

use aya::programs::kprobe::KProbeLink;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{KProbe, ProgramError, RawTracePoint};

use super::{Probes, program, symbols};
use crate::Error;

/// A program and its tracepoint.
type Traced = (&'static str, &'static str);

const LEAVING: Traced = ("on_switch", "sched_switch");
const RESUMING: Traced = ("on_resume", "sched_exit_tp");
const RESUMING_KPROBE: &str = "on_resume_kprobe";

/// What it costs to enter and leave a probe, which the probe cannot time itself. The first is from
/// `scripts/bench shared-cost`, and the second is a guess.
const TRACEPOINT_NANOS: f64 = 180.0;
const KPROBE_NANOS: f64 = 400.0;

/// Where a thread is seen to get a CPU back.
enum Resume {
    Tracepoint,
    Function(String),
}

#[derive(Default)]
pub(super) struct SwitchProbes {
    resume: Option<Resume>,
    tracepoints: Vec<RawTracePointLink>,
    kprobe: Option<KProbeLink>,
    /// Closes the last kprobe, which takes tens of milliseconds.
    closing: Option<JoinHandle<()>>,
}

impl Drop for SwitchProbes {
    fn drop(&mut self) {
        self.closing.take().map(JoinHandle::join);
    }
}

impl Probes {
    fn place_tracepoint(&mut self, (name, tracepoint): Traced) -> Result<(), Error> {
        let link = program::<RawTracePoint>(&mut self.ebpf, name).and_then(|probe| {
            if probe.fd().is_err() {
                probe.load()?;
            }
            let link = probe.attach(tracepoint)?;
            probe.take_link(link)
        });
        let link =
            link.map_err(|error| Error::refused(format!("place a probe on {tracepoint}"), &error))?;
        self.switches.tracepoints.push(link);
        Ok(())
    }

    fn place_kprobe(&mut self, function: &str) -> Result<(), Error> {
        self.switches.closing.take().map(JoinHandle::join);
        let link: Result<_, ProgramError> = program::<KProbe>(&mut self.ebpf, RESUMING_KPROBE)
            .and_then(|probe| {
                if probe.fd().is_err() {
                    probe.load()?;
                }
                let link = probe.attach(function, 0)?;
                probe.take_link(link)
            });
        let link =
            link.map_err(|error| Error::refused(format!("place a kprobe on {function}"), &error))?;
        self.switches.kprobe = Some(link);
        Ok(())
    }

    /// Starts sampling waits as they end.
    pub fn sample_waits(&mut self) -> Result<(), Error> {
        let resume = match self.place_tracepoint(RESUMING) {
            Ok(()) => Resume::Tracepoint,
            Err(no_tracepoint) => {
                // The compiler may have renamed it, as in `finish_task_switch.isra.0`.
                let function = symbols::find_function("finish_task_switch").ok_or(no_tracepoint)?;
                self.place_kprobe(&function)?;
                Resume::Function(function)
            }
        };
        self.switches.resume = Some(resume);
        Ok(())
    }

    /// The tracepoint or kernel function at which waits are sampled, if they are.
    pub fn wait_hook(&self) -> Option<&str> {
        self.switches.resume.as_ref().map(|resume| match resume {
            Resume::Tracepoint => RESUMING.1,
            Resume::Function(function) => function,
        })
    }

    /// What entering and leaving one of these probes costs, on average.
    pub fn switch_entry_nanos(&self) -> f64 {
        match self.switches.resume {
            Some(Resume::Function(_)) => f64::midpoint(TRACEPOINT_NANOS, KPROBE_NANOS),
            _ => TRACEPOINT_NANOS,
        }
    }

    /// Places the probes on context switches.
    pub fn follow_switches(&mut self) -> Result<(), Error> {
        self.place_tracepoint(LEAVING)?;
        match &self.switches.resume {
            None => Ok(()),
            Some(Resume::Tracepoint) => self.place_tracepoint(RESUMING),
            Some(Resume::Function(function)) => self.place_kprobe(&function.clone()),
        }
    }

    /// Removes them.
    pub fn ignore_switches(&mut self) {
        self.switches.tracepoints.clear();
        if let Some(link) = self.switches.kprobe.take() {
            // If no thread can be had, the link is dropped here with its closure.
            self.switches.closing = std::thread::Builder::new().spawn(move || drop(link)).ok();
        }
    }
}
