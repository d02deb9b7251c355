//! Why a library was not loaded.

use std::io;

/// The way in that needs none of this.
const AT_START: &str = "start the job with CUDA_INJECTION64_PATH set to Warpwatch's burst library";

/// Why a library was not loaded. In every case the job goes on as before.
#[derive(Debug, thiserror::Error)]
pub enum InjectError {
    #[error("the process has ended, or has started another program; look up its id and try again")]
    Gone,
    #[error(
        "not allowed to trace the process; run as root with CAP_SYS_PTRACE and CAP_SYS_ADMIN, and \
         check that kernel.yama.ptrace_scope is below 3 and that no security module forbids it"
    )]
    NotPermitted,
    #[error("the process is stopped; continue it with `kill -CONT` and try again")]
    Stopped,
    #[error("the process's cgroup is frozen; thaw it, or unpause its container, and try again")]
    Frozen,
    #[error("process {0}, such as a debugger, is tracing it; detach that and try again")]
    Traced(u32),
    #[error("the process has a shadow stack, so none of its threads can be borrowed; {AT_START}")]
    ShadowStack,
    #[error("the process is not a 64-bit x86 program, and a burst needs one")]
    Not64Bit,
    #[error("this processor lacks XSAVE, which saves a borrowed thread's registers; {AT_START}")]
    NoXsave,
    #[error("the process does not use a shared glibc; a burst needs glibc 2.28 or later")]
    NotGlibc,
    #[error("the process's glibc is older than 2.28; run the job on a newer one")]
    OldGlibc,
    #[error("the process has loaded glibc twice, as dlmopen and LD_AUDIT do; {AT_START}")]
    SeveralGlibcs,
    #[error("no part of glibc that the process has loaded defines {0}; {AT_START}")]
    MissingFunction(String),
    #[error("the process's libraries have no unused room for the loader's code; {AT_START}")]
    NoRoom,
    #[error("the process is in seccomp's strict mode, in which it cannot start a thread")]
    SeccompStrict,
    #[error(
        "the process has a seccomp filter, and reading it takes an agent with CAP_SYS_ADMIN and no \
         filter of its own, on a kernel with CONFIG_CHECKPOINT_RESTORE; run it so, or {AT_START}"
    )]
    SeccompUnreadable,
    #[error("the process's seccomp filter could kill it for calling {0}; allow that call")]
    SeccompKills(&'static str),
    #[error("the process's seccomp filter denies {0}, which loading needs; allow that call")]
    SeccompDenies(&'static str),
    #[error("no thread could safely be borrowed: {0}; try again, or {AT_START}")]
    NoSafePoint(Hazard),
    #[error(
        "the process did not start a thread and map the library; check its limits on threads, open \
         files and memory, and that it may map a memfd as code"
    )]
    NotStarted,
    #[error("the process's memory or files did not answer; check for a hung file system")]
    Unresponsive,
    #[error("the burst library cannot be loaded, since {0}; this is a bug in Warpwatch's build")]
    BadLibrary(&'static str),
    #[error("cannot {action}: {source}")]
    System { action: &'static str, source: io::Error },
}

impl InjectError {
    /// Names the cause of a failed system call.
    pub(super) fn during(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| match source.raw_os_error() {
            Some(libc::ESRCH | libc::ENOENT) => Self::Gone,
            Some(libc::EPERM | libc::EACCES) => Self::NotPermitted,
            _ => Self::System { action, source },
        }
    }
}

/// Why a thread cannot be borrowed at some moment.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Hazard {
    #[error("each was blocked in a call that a stop could disturb")]
    Undisturbable,
    #[error("most did not stop when asked")]
    Elusive,
    #[error("most were inside {0:?}, and may hold a lock that starting a thread needs")]
    Inside(String),
    #[error("most were in a signal handler")]
    SignalHandler,
    #[error("most had a stack that cannot be unwound exactly, so their locks are unknown")]
    UnknownStack,
    #[error("most were on a stack of the job's own making, or one with too little room")]
    NoStackRoom,
    #[error("most were in a restartable sequence")]
    RestartableSequence,
}
