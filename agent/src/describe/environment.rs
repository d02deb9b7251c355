//! The few environment variables that are kept. The rest may be secrets, and are dropped unread.

use std::collections::BTreeMap;

use super::launcher::LAUNCHERS;

/// The most that is read of one environment. Kubernetes adds variables for every service.
pub const MAX_BYTES: u64 = 1 << 20;
const MAX_VALUE_BYTES: usize = 4096;

/// Read for labels, along with the launchers' variables.
const FOR_LABELS: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "OTEL_SERVICE_NAME",
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "TORCHELASTIC_RUN_ID",
    "WARPWATCH_LABELS",
    "WARPWATCH_SERVICE",
    "WARPWATCH_VERSION",
];

/// Stored as facts. Each is named in full, since a plugin's `NCCL_*` variable could hold anything.
pub const SETTINGS: &[&str] = &[
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_COLLNET_ENABLE",
    "NCCL_CROSS_NIC",
    "NCCL_CUMEM_ENABLE",
    "NCCL_DEBUG",
    "NCCL_IB_DISABLE",
    "NCCL_IB_GID_INDEX",
    "NCCL_IB_HCA",
    "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_IB_TC",
    "NCCL_IB_TIMEOUT",
    "NCCL_IGNORE_CPU_AFFINITY",
    "NCCL_MAX_CTAS",
    "NCCL_MAX_NCHANNELS",
    "NCCL_MIN_CTAS",
    "NCCL_MIN_NCHANNELS",
    "NCCL_NET",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_NET_PLUGIN",
    "NCCL_NSOCKS_PERTHREAD",
    "NCCL_NTHREADS",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_PROTO",
    "NCCL_PXN_DISABLE",
    "NCCL_SHM_DISABLE",
    "NCCL_SOCKET_IFNAME",
    "NCCL_SOCKET_NTHREADS",
    "OMP_DYNAMIC",
    "OMP_NUM_THREADS",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OMP_SCHEDULE",
    "OMP_THREAD_LIMIT",
    "OMP_WAIT_POLICY",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_LAUNCH_BLOCKING",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTORCH_CUDA_ALLOC_CONF",
];

/// The listed variables that a process started with.
#[derive(Debug, Default)]
pub struct Environment {
    values: BTreeMap<&'static str, String>,
    /// The process has written over some or all of them, as setting its title does.
    pub is_overwritten: bool,
}

impl Environment {
    /// Reads the content of `/proc/PID/environ`.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut environment = Self::default();
        let mut after_damage = false;
        // An entry with no terminator was cut short by the limit.
        let entries = bytes.split_inclusive(|byte| *byte == 0).filter_map(|e| e.strip_suffix(&[0]));
        for entry in entries {
            let Some(equals) = entry.iter().position(|byte| *byte == b'=') else {
                (environment.is_overwritten, after_damage) = (true, true);
                continue;
            };
            // What a title left of `LOCAL_RANK=1` may read as `RANK=1`.
            if std::mem::take(&mut after_damage) {
                continue;
            }
            let (name, value) = (&entry[..equals], &entry[equals + 1..]);
            if let Some(name) = listed().find(|listed| listed.as_bytes() == name)
                && (1..=MAX_VALUE_BYTES).contains(&value.len())
            {
                // Of two with one name, getenv finds the first.
                let value = || String::from_utf8_lossy(value).into_owned();
                environment.values.entry(name).or_insert_with(value);
            }
        }
        environment
    }

    /// Fills in what was overwritten from the parent's.
    pub fn inherit(&mut self, parent: &Self) {
        for (name, value) in &parent.values {
            // A parent often narrows this one for each child.
            if *name != "CUDA_VISIBLE_DEVICES" {
                self.values.entry(name).or_insert_with(|| value.clone());
            }
        }
    }

    /// The value of a listed variable, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(listed().any(|listed| listed == name), "{name} is never read");
        self.values.get(name).map(String::as_str)
    }

    /// The variables in `NAME=value NAME=value`.
    #[cfg(test)]
    pub fn of(variables: &str) -> Self {
        Self::parse((variables.replace(' ', "\0") + "\0").as_bytes())
    }
}

fn listed() -> impl Iterator<Item = &'static str> {
    let launchers = LAUNCHERS.iter().flat_map(|l| [Some(l.rank), l.local_rank, l.local_size]);
    FOR_LABELS.iter().chain(SETTINGS).copied().chain(launchers.flatten())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_entry_is_not_taken_for_a_variable() {
        let read = Environment::parse(b"title\0RANK=1\0OMP_NUM_THREADS=4\0SLURM_JOB_ID=12");
        assert!(read.is_overwritten);
        assert_eq!(read.values, [("OMP_NUM_THREADS", "4".to_owned())].into());
    }

    #[test]
    fn the_manual_lists_every_variable_that_is_read() {
        let manual = include_str!("../../../docs/labels.md");
        for name in listed() {
            assert!(manual.contains(&format!("`{name}`")), "docs/labels.md lacks {name}");
        }
    }
}
