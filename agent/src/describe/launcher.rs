//! What the programs that start distributed jobs tell each process about its place in the job.

use super::environment::Environment;

/// The variables that one launcher sets.
pub struct Launcher {
    pub rank: &'static str,
    pub local_rank: Option<&'static str>,
    /// The number of ranks on this node.
    pub local_size: Option<&'static str>,
}

/// Innermost first: when `srun` starts `torchrun`, the ranks that matter are `torchrun`'s.
pub const LAUNCHERS: &[Launcher] = &[
    Launcher { rank: "RANK", local_rank: Some("LOCAL_RANK"), local_size: Some("LOCAL_WORLD_SIZE") },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        local_rank: Some("OMPI_COMM_WORLD_LOCAL_RANK"),
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
    },
    Launcher {
        rank: "PMI_RANK",
        local_rank: Some("MPI_LOCALRANKID"),
        local_size: Some("MPI_LOCALNRANKS"),
    },
    Launcher { rank: "PMIX_RANK", local_rank: None, local_size: None },
    Launcher {
        rank: "SLURM_PROCID",
        local_rank: Some("SLURM_LOCALID"),
        local_size: Some("SLURM_NTASKS_PER_NODE"),
    },
];

/// What Slurm calls a job that was given no name: its shell, or how it was submitted.
const UNNAMED_JOBS: &[&str] =
    &["bash", "csh", "dash", "fish", "interactive", "ksh", "sbatch", "sh", "tcsh", "wrap", "zsh"];

/// The process's rank in its job.
pub fn rank(environment: &Environment) -> Option<usize> {
    LAUNCHERS.iter().find_map(|launcher| number(environment, launcher.rank))
}

/// The one GPU that the process sees, or its own when each local rank has exactly one.
pub fn gpu(environment: &Environment) -> Option<&str> {
    let visible: Vec<_> = environment.get("CUDA_VISIBLE_DEVICES")?.split(',').collect();
    let device = if let [only] = visible[..] {
        only
    } else {
        let rank = rank(environment)?;
        // Under `srun --mpi=pmix` the rank is in two variables, and only Slurm gives a local one.
        let (local_rank, local_size) = LAUNCHERS
            .iter()
            .filter(|launcher| number(environment, launcher.rank) == Some(rank))
            .find_map(|l| Some((number(environment, l.local_rank?)?, l.local_size?)))?;
        visible
            .get(local_rank)
            .filter(|_| number(environment, local_size) == Some(visible.len()))?
    };
    let device = device.trim();
    // Any other value, such as -1, hides every device.
    (device.parse::<u16>().is_ok() || device.starts_with("GPU-") || device.starts_with("MIG-"))
        .then_some(device)
}

/// The Slurm job's name, if it says anything about the job.
pub fn slurm_job_name(environment: &Environment) -> Option<&str> {
    let name = environment.get("SLURM_JOB_NAME")?;
    (!UNNAMED_JOBS.contains(&name.rsplit('/').next()?)).then_some(name)
}

/// What `torchrun --rdzv-id` was given.
pub fn torchrun_id(environment: &Environment) -> Option<&str> {
    environment.get("TORCHELASTIC_RUN_ID").filter(|id| *id != "none")
}

fn number(environment: &Environment, name: &str) -> Option<usize> {
    environment.get(name)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        for (variables, expected) in [
            ("SLURM_PROCID=1 RANK=9", Some(9)),
            ("SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=5", Some(5)),
            ("SLURM_PROCID=0 PMI_RANK=3", Some(3)),
            ("RANK=captain SLURM_PROCID=2", Some(2)),
            ("LOCAL_RANK=1", None),
        ] {
            assert_eq!(rank(&Environment::of(variables)), expected, "{variables}");
        }
    }

    #[test]
    fn a_gpu_is_named_only_when_there_is_no_choice() {
        let slurm = "SLURM_PROCID=1 SLURM_LOCALID=1 SLURM_NTASKS_PER_NODE=2";
        for (visible, others, expected) in [
            ("3", "", Some("3")),
            ("GPU-8a1f", "RANK=5 LOCAL_RANK=5", Some("GPU-8a1f")),
            ("4,6", "RANK=3 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", Some("6")),
            ("4,6", &format!("PMIX_RANK=1 {slurm}"), Some("6")),
            ("4,6", &format!("RANK=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 {slurm}"), None),
            ("0,1,2,3", "RANK=1 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2", None),
            ("0,1", "RANK=2 LOCAL_RANK=2 LOCAL_WORLD_SIZE=2", None),
            ("0,1", "", None),
            ("-1", "", None),
            ("", slurm, None),
        ] {
            let variables = format!("CUDA_VISIBLE_DEVICES={visible} {others}");
            assert_eq!(gpu(&Environment::of(&variables)), expected, "{variables}");
        }
    }
}
