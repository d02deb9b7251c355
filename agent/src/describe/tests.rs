//! Describes real processes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use warpwatch_testbed::{Driven, Tool, require, workload};

use super::*;

impl Describer {
    /// Describes a process, and reads no other.
    pub(super) fn describe(&mut self, pid: u32) -> Option<Description> {
        self.describe_with_ancestors(pid, &|_| false)
    }
}

/// A describer for the host `n1` that asks no Kubernetes API, wherever the tests run.
pub fn describer() -> Describer {
    Describer::configured(Labels::default(), |name| (name == "NODE_NAME").then(|| "n1".into()))
}

/// A shell with an empty environment that waits, runs `work`, and waits again.
pub fn shell(work: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.env_clear().arg("-c").arg(format!("echo ready; read _\n{work}\necho done; read _"));
    command
}

/// Waits for something that another thread or process will bring about.
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(1);
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Starts a server that titles its worker, and returns it with its worker's pid.
fn inference_server(python: &Path, start_method: &str) -> (Driven, u32) {
    let mut command = Command::new(python);
    command.arg("-B").arg(workload("titled_workers.py")).arg(start_method).env_clear();
    command.envs([("WARPWATCH_VERSION", "v7"), ("SLURM_PROCID", "0")]);
    let mut server = Driven::start(command.env("CUDA_VISIBLE_DEVICES", "2"));
    let worker = server.run().trim().parse().unwrap();
    (server, worker)
}

#[test]
fn a_torchrun_worker_is_labelled_and_nothing_unlisted_is_kept() {
    let process = Driven::start(shell(": secret").envs([
        ("WARPWATCH_SERVICE", "train"),
        ("WARPWATCH_LABELS", "team=speech,zone=theirs"),
        ("TORCHELASTIC_RUN_ID", "run-9"),
        ("RANK", "5"),
        ("LOCAL_RANK", "1"),
        ("LOCAL_WORLD_SIZE", "2"),
        ("CUDA_VISIBLE_DEVICES", "6,7"),
        ("HF_TOKEN", "secret"),
        ("NCCL_PLUGIN_KEY", "secret"),
    ]));
    let own = Labels::from_pairs([("zone", "ours"), ("host", "mine")]).unwrap();
    let description = Describer::configured(own, |_| None).describe(process.pid()).unwrap();
    let found = ["service", "team", "zone", "host", "job", "rank", "gpu"]
        .map(|name| description.labels.get(name).unwrap_or(name));
    assert_eq!(found, ["train", "speech", "ours", "mine", "run-9", "5", "7"]);
    assert!(!format!("{description:?}").contains("secret"));
}

#[test]
fn the_host_is_the_node_name_or_else_the_machines() {
    assert_eq!(describer().node_labels().to_string(), r#"{host="n1"}"#);
    let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(
        Describer::configured(Labels::default(), |_| None).node_labels().get("host").unwrap(),
        machine.trim()
    );
}

#[test]
fn a_bad_value_costs_no_other_label() {
    let mut command = shell("");
    command.env("A_FIRST", "x".repeat(100_000)).env("WARPWATCH_SERVICE", "x".repeat(2000));
    command.env("OTEL_SERVICE_NAME", OsStr::from_bytes(b"caf\xe9\n")).env("RANK", "3");
    let process = Driven::start(&mut command);
    let labels = describer().describe(process.pid()).unwrap().labels;
    assert_eq!((labels.get("service"), labels.get("rank")), (Some("caf\u{fffd}"), Some("3")));
}

#[test]
fn an_exec_is_noticed_and_a_zombie_is_not_described() {
    let mut describer = describer();
    let again = "RANK=2 exec /bin/sh -c 'echo done; read _'";
    let mut process = Driven::start(shell(again).env("RANK", "1"));
    let pid = process.pid();
    assert_eq!(describer.describe(pid).unwrap().labels.get("rank"), Some("1"));
    process.run();
    assert_eq!(describer.describe(pid).unwrap().labels.get("rank"), Some("2"));

    process.go();
    let status = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    eventually(|| status().contains("(zombie)").then_some(()));
    assert!(describer.describe(pid).is_none());
}

#[test]
fn a_titled_worker_takes_what_it_erased_from_its_ancestors() {
    let python = require!(Tool::DebianPython);
    for start_method in ["fork", "spawn", "forkserver"] {
        let (_server, worker) = inference_server(&python, start_method);
        let may_read = |pid| pid != std::process::id();
        let Description { labels, origin, .. } =
            describer().describe_with_ancestors(worker, &may_read).unwrap();
        assert_eq!(origin.name, "titled_workers", "{start_method}");
        let found = ["version", "rank", "gpu"].map(|name| labels.get(name));
        assert_eq!(found, [Some("v7"), Some("1"), None], "{start_method}");
    }
}

#[test]
fn a_parent_is_not_read_unless_it_was_described() {
    let (server, worker) = inference_server(&require!(Tool::DebianPython), "spawn");
    let alone = describer().describe(worker).unwrap();
    assert_eq!(
        (alone.origin.name.as_str(), alone.origin.environment.get("WARPWATCH_VERSION")),
        ("vllm", None)
    );

    let mut describer = describer();
    describer.describe(server.pid());
    assert_eq!(describer.describe(worker).unwrap().labels.get("version"), Some("v7"));
}

#[test]
fn what_was_read_before_a_title_is_set_is_kept() {
    let mut command = Command::new(require!(Tool::DebianPython));
    command.arg("-B").arg(workload("titled_workers.py")).arg("self");
    let mut process = Driven::start(command.env_clear().env("CUDA_VISIBLE_DEVICES", "2"));
    let mut describer = describer();
    assert_eq!(describer.describe(process.pid()).unwrap().labels.get("rank"), None);
    process.run();
    let labels = describer.describe(process.pid()).unwrap().labels;
    assert_eq!((labels.get("rank"), labels.get("gpu")), (Some("1"), Some("2")));
}

#[test]
fn facts_give_the_versions_in_use_and_the_listed_settings() {
    let top = tempfile::tempdir().unwrap();
    let site = top.path().join("site-packages");
    let installed = "torch-2.9.1+cu128 torchvision-0.24.1 numpy-2.3.0 nvidia_nccl_cu12-2.27.5 \
                     nvidia_cublas_cu12-12.8.4.1 transformers-5.1.0 vllm-0.11.0 vllm-0.12.0";
    for name in installed.split(' ') {
        fs::create_dir_all(site.join(format!("{name}.dist-info"))).unwrap();
    }
    let libraries = [
        site.join("torch/lib/libtorch_cuda.so"),
        site.join("nvidia/nccl/lib/libnccl.so.2"),
        PathBuf::from("/usr/local/cuda/lib64/libcublas.so.12.4.5.8"),
        PathBuf::from("/usr/lib/libcuda.so.575.57.08 (deleted)"),
    ];
    let libraries = libraries.each_ref().map(PathBuf::as_path);
    let cpu = rustix::thread::sched_getcpu();
    let mut command = shell(&format!("taskset -pc {cpu} $$"));
    let mut process = Driven::start(command.envs([("NCCL_P2P_DISABLE", "1"), ("NCCL_KEY", "x")]));
    process.run();

    let mut describer = describer();
    let description = describer.describe(process.pid()).unwrap();
    let mut facts = eventually(|| {
        let facts = describer.facts(process.pid(), &description, &libraries);
        assert_ne!(facts.get("nccl").map(String::as_str), Some("2"));
        (facts.contains_key("nccl") && facts.contains_key("torch")).then_some(facts)
    });
    facts.remove("cpu_quota");
    let expected = [
        ("NCCL_P2P_DISABLE", "1"),
        ("cpu_affinity", &cpu.to_string()),
        ("cublas", "12.4.5.8"),
        ("driver", "575.57.08"),
        ("nccl", "2.27.5"),
        ("torch", "2.9.1+cu128"),
        ("transformers", "5.1.0"),
    ];
    assert_eq!(facts, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
}
