//! Why a process gave no burst. Each message is one line that names the cause and the fix.

use std::io;

use warpwatch_burst::cupti::Unfit;

/// Why a process gave no burst. It runs on, whichever it is.
#[derive(Debug, thiserror::Error)]
pub enum BurstError {
    /// It lacks the library, which may not be loaded into it.
    #[error(
        "this node does not allow loading into a running process; start its agent with \
         --allow-injection, or the job with CUDA_INJECTION64_PATH"
    )]
    InjectionOff,
    /// The library could not be loaded, for this reason.
    #[error("{0}")]
    Injection(String),
    /// Another burst of it is under way.
    #[error("another burst of this process is under way; try again when it has ended")]
    Busy,
    /// This profiler is at work in it.
    #[error("{0} holds CUPTI in this process, and CUPTI serves one profiler at a time")]
    OtherProfiler(&'static str),
    /// It has these copies of CUPTI.
    #[error("the job has loaded more than one CUPTI ({0}), and using the wrong one could crash it")]
    SeveralCuptis(String),
    /// No CUPTI could be loaded.
    #[error(
        "the job has no CUPTI, and none could be loaded ({0}); install NVIDIA's CUPTI where the job \
         can see it, and name it with --cupti"
    )]
    NoCupti(String),
    /// Its CUPTI must not be used.
    #[error("{}", explain(*.why, *.cupti, *.driver))]
    Unfit {
        /// The reason.
        why: Unfit,
        /// What `cuptiGetVersion` gave.
        cupti: u32,
        /// What `cuDriverGetVersion` gave.
        driver: u32,
    },
    /// Its CUPTI or driver lacks this function.
    #[error("the job's CUPTI or driver has no {0}; use NVIDIA's own libraries")]
    NoFunction(String),
    /// A function of CUPTI failed.
    #[error("{function} failed with {name} ({result}); {}", advice(*.result))]
    Cupti {
        /// Which.
        function: String,
        /// CUPTI's name for the result.
        name: String,
        /// The result.
        result: u32,
    },
    /// Nothing ran on a device, or nothing was seen to.
    #[error("{0}")]
    Empty(String),
    /// It ended or was stopped before recording began.
    #[error("{0} before recording began")]
    NeverBegan(&'static str),
    /// Its library does not follow the protocol, in this way.
    #[error("the library in the job {0}")]
    Library(&'static str),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's error.
        cause: io::Error,
    },
}

impl BurstError {
    /// Whether it was decided not to take the burst, as opposed to its going wrong.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::InjectionOff
                | Self::Busy
                | Self::OtherProfiler(_)
                | Self::SeveralCuptis(_)
                | Self::Unfit { .. }
        )
    }
}

/// A value of `cuptiGetVersion` in words. Before CUDA 13 they were only counted.
pub fn cupti_name(version: u32) -> String {
    match version {
        100_000.. => format!("CUPTI {}.{}", version / 10_000, version / 100 % 100),
        _ => format!("CUPTI with API version {version}"),
    }
}

fn explain(why: Unfit, cupti: u32, driver: u32) -> String {
    let cupti = cupti_name(cupti);
    match why {
        Unfit::UnsafeToDetach => format!(
            "the job's {cupti} is older than CUDA 12.6, and detaching it can crash a job that uses \
             graphs; use a build of the job for CUDA 12.6 or later"
        ),
        Unfit::Unknown => format!(
            "the job's {cupti} is newer than those whose records this Warpwatch can read; upgrade \
             Warpwatch, and restart the job"
        ),
        Unfit::NewerThanDriver => format!(
            "the job's {cupti} is too new for its driver, which is for CUDA {}.{}; upgrade the driver",
            driver / 1000,
            driver % 1000 / 10
        ),
    }
}

/// By `CUptiResult`.
fn advice(result: u32) -> &'static str {
    match result {
        35 | 40 => {
            "the driver keeps profiling to administrators; see NVreg_RestrictProfilingToAdminUsers"
        }
        33 => "turn on profiling for this virtual GPU",
        41 => "CUPTI does not work with confidential computing",
        _ => "check that the job has a working GPU, and that its CUPTI suits the driver",
    }
}
