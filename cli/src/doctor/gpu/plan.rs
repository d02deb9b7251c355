//! What the self-test's job does, which the job and its checker both read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One of the job's kernels. All have the body in `kernel.ptx`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kernel {
    pub symbol: &'static str,
    /// The name that a profile should show.
    pub name: &'static str,
}

impl Kernel {
    const fn unmangled(name: &'static str) -> Self {
        Self { symbol: name, name }
    }
}

pub const PLAIN: Kernel = Kernel::unmangled("warpwatch_plain");
pub const EXTENDED: Kernel =
    Kernel { symbol: "_ZN9warpwatch8extendedEPyy", name: "warpwatch::extended" };
pub const SLOW: Kernel = Kernel::unmangled("warpwatch_slow");
/// The graph's kernels, and how many times it has each.
pub const GRAPH: [(Kernel, u64); 2] =
    [(Kernel::unmangled("warpwatch_first"), 3), (Kernel::unmangled("warpwatch_second"), 2)];
pub const KERNELS: [Kernel; 5] = [PLAIN, EXTENDED, SLOW, GRAPH[0].0, GRAPH[1].0];

pub const PLAIN_LAUNCHES: u64 = 1000;
pub const EXTENDED_LAUNCHES: u64 = 700;
pub const REPLAYS: u64 = 50;
pub const ALLOCATED_BYTES: usize = 3 << 20;
/// To the device, within it, and back. Each is a part of the one before.
pub const COPIED_BYTES: [usize; 3] = [600_000, 50_000, 4000];
/// Well under the seconds after which a GPU that drives a display ends a kernel.
pub const WAIT: Duration = Duration::from_millis(500);

/// What the job can be asked to do once it has loaded the driver. Each needs those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    OpenDevice,
    LoadKernels,
    Allocate,
    Copy,
    Launch,
    LaunchEx,
    Capture,
    Replay,
    Wait,
    /// Times its launches.
    Pace,
    /// The work of `Launch`, `Replay` and `Wait` again.
    Burst,
}

/// What the job says of a step that worked.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Done {
    /// What it found, for a step that only finds something.
    pub found: String,
    pub elapsed: Duration,
    /// How much of that the job spent on a CPU.
    pub on_cpu: Duration,
    /// What a launch takes, for [`Step::Pace`].
    pub launch: Option<Duration>,
}

/// The job's answer to a step: one line of JSON.
pub type Reply = Result<Done, String>;

/// The PTX of every kernel. Drivers compile it for any GPU from Maxwell on.
pub fn ptx() -> String {
    let entries = KERNELS.map(|kernel| include_str!("kernel.ptx").replace("NAME", kernel.symbol));
    format!(".version 6.0\n.target sm_50\n.address_size 64\n{}", entries.concat())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use warpwatch_testbed::{Tool, require};

    #[test]
    fn nvidias_assembler_accepts_the_ptx_for_old_and_new_gpus() {
        let ptxas = require!(Tool::Nvcc).with_file_name("ptxas");
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("all.ptx"), super::ptx()).unwrap();
        for gpu in ["sm_75", "sm_90", "sm_120"] {
            let mut command = Command::new(&ptxas);
            command.current_dir(&dir).args(["--warning-as-error", "--gpu-name", gpu, "all.ptx"]);
            let output = command.output().unwrap();
            assert!(output.status.success(), "{gpu}: {output:?}");
        }
    }
}
