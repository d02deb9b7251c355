//! NVML, from the library to the API.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use tempfile::TempDir;
use warpwatch_testbed::{
    Driven, SimulatedNvml, Tool, fetch_real_nvml, require, simulated_libcuda, skip,
};

use super::agent::unused_url;
use crate::harness::{Server, eventually, private_folder, succeeds, warpwatch};

/// A job that has CUDA's driver mapped, and does nothing.
fn job(python: &Path) -> Driven {
    let code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print('ready', flush=True); sys.stdin.read()";
    let mut command = Command::new(python);
    command.args(["-c", code]).arg(simulated_libcuda());
    Driven::start(command.envs([("WARPWATCH_SERVICE", "train"), ("RANK", "3")]))
}

/// An agent that watches one job. Dropping it kills it with SIGKILL.
struct Watching {
    agent: Child,
    folder: TempDir,
}

impl Watching {
    fn start(job: &Driven, url: &str, environment: &[(&str, &Path)]) -> Self {
        let folder = private_folder();
        let mut command = warpwatch(&["agent", "--server", url, "--pid", &job.pid().to_string()]);
        command.arg("--data-dir").arg(folder.path()).envs(environment.iter().copied());
        let log = File::create(folder.path().join("log")).unwrap();
        Self { agent: command.stderr(log).spawn().unwrap(), folder }
    }

    fn logs(&self, words: &str) -> String {
        eventually(words, || {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            log.lines().find(|line| line.contains(words)).map(str::to_owned)
        })
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        let _ = self.agent.kill();
        let _ = self.agent.wait();
    }
}

fn until(what: &str, condition: impl Fn() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// Each GPU metric as `NAME@GPU`: a delta's sum, or a gauge's newest value.
fn figures(server: &Server, selector: &str) -> BTreeMap<String, f64> {
    let reply = server.get("/api/v1/gpu-metrics", &[("query", selector)]).json();
    let figure = |series: &serde_json::Value| {
        let name = series["name"].as_str()?.strip_prefix("gpu_")?;
        let mut values = series["values"].as_array()?.iter().filter_map(serde_json::Value::as_f64);
        let value = if series["kind"] == "delta" { values.sum() } else { values.next_back()? };
        Some((format!("{name}@{}", series["labels"]["gpu"].as_str()?), value))
    };
    reply["series"].as_array().unwrap().iter().filter_map(figure).collect()
}

#[test]
fn a_services_selector_finds_its_own_figures_and_its_gpus_errors() {
    require!(root);
    let (job, server, folder) =
        (job(&require!(Tool::Python("3.12"))), Server::start(), private_folder());
    let (mut nvml, pid, unwatched) =
        (SimulatedNvml::new(folder.path()), job.pid(), std::process::id());
    nvml.set(&format!(
        "devices: 2
         0 temperature: 31
         0 power: lost
         1 utilization: 75 25
         1 memory: 6000 8000
         1 power: 312500
         1 power_limit: 700000
         1 temperature: 64
         1 sm_clock: 1980
         1 memory_clock: 2619
         1 throttle: 0x44
         1 ecc: 100 7
         1 xids: 13
         1 processes: {pid} 4096 {unwatched} 1000
         1 process_utilization: {pid} 50 {unwatched} 25"
    ));
    let _agent = Watching::start(&job, &server.url, &nvml.environment());
    let selected = || figures(&server, r#"{service="train", rank="3"}"#);
    until("figures have arrived", || selected().contains_key("process_utilization_ratio@1"));
    nvml.set("1 ecc: 103 8\n1 xids: 13 48 79 48");
    until("the errors have arrived", || {
        let now = selected();
        now["xid_errors@1"] >= 3.0 && now["ecc_uncorrected_errors@1"] > 0.0
    });

    let expected = [
        ("utilization_ratio", 0.75),
        ("memory_utilization_ratio", 0.25),
        ("memory_used_bytes", 6000.0),
        ("memory_total_bytes", 8000.0),
        ("power_watts", 312.5),
        ("power_limit_watts", 700.0),
        ("temperature_celsius", 64.0),
        ("sm_clock_hertz", 1.98e9),
        ("memory_clock_hertz", 2.619e9),
        // In nvml.h, 0x04 is the power cap and 0x40 is the hardware's thermal slowdown.
        ("throttle_power_cap_ratio", 1.0),
        ("throttle_hw_thermal_ratio", 1.0),
        ("throttle_sw_thermal_ratio", 0.0),
        ("throttle_power_brake_ratio", 0.0),
        ("throttle_hw_slowdown_ratio", 0.0),
        ("throttle_sync_boost_ratio", 0.0),
        ("throttle_clock_setting_ratio", 0.0),
        ("ecc_corrected_errors", 3.0),
        ("ecc_uncorrected_errors", 1.0),
        ("xid_errors", 3.0),
        ("xid_48_errors", 2.0),
        ("xid_79_errors", 1.0),
        ("process_count", 1.0),
        ("process_memory_bytes", 4096.0),
        ("process_utilization_ratio", 0.5),
    ];
    let printed = |(name, value): (String, f64)| (name, format!("{value:.3}"));
    let all_printed = |all: BTreeMap<_, _>| all.into_iter().map(printed).collect::<Vec<_>>();
    let expected = expected.map(|(name, value)| (format!("{name}@1"), value));
    assert_eq!(all_printed(selected()), all_printed(expected.into()));
    let unused = all_printed(figures(&server, r#"{gpu="0"}"#));
    assert_eq!(unused, [printed(("temperature_celsius@0".into(), 31.0))]);

    assert_eq!(nvml.holders().len(), 1);
    job.finish();
    until("NVML is let go", || !nvml.is_held());
}

#[test]
fn a_reader_that_crashes_or_hangs_is_replaced_and_never_outlives_the_agent() {
    require!(root);
    let (job, server, folder) =
        (job(&require!(Tool::Python("3.12"))), Server::start(), private_folder());
    let mut nvml = SimulatedNvml::new(folder.path());
    nvml.set(&format!("devices: 1\n0 processes: {} 1\n0 power: crash", job.pid()));
    let agent = Watching::start(&job, &server.url, &nvml.environment());
    agent.logs("SIGABRT");

    let crashed = nvml.holders().len();
    nvml.set("0 power: 1\n0 xids:");
    until("figures have arrived", || figures(&server, "{}").contains_key("power_watts@0"));
    nvml.set("0 power: hang");
    until("that child hangs", || nvml.has_hung());
    agent.logs("NVML gave no answer in 10 s");
    until("the one after it hangs", || nvml.has_hung());
    let holders = nvml.holders();
    let (last, earlier) = holders.split_last().unwrap();
    assert!(earlier.len() > crashed && *last != agent.agent.id());
    assert!(earlier.iter().all(|pid| !Path::new(&format!("/proc/{pid}")).exists()), "{holders:?}");

    assert!(nvml.is_held());
    drop(agent);
    until("NVML is let go", || !nvml.is_held());
}

#[test]
fn a_job_with_no_context_does_not_keep_nvml_held_but_is_looked_at_again() {
    require!(root);
    let (job, server, folder) =
        (job(&require!(Tool::Python("3.12"))), Server::start(), private_folder());
    let mut nvml = SimulatedNvml::new(folder.path());
    nvml.set("devices: 1\n0 utilization: 0 0\n0 processes:\n0 process_utilization:");
    let _agent = Watching::start(&job, &server.url, &nvml.environment());
    until("NVML has been started", || !nvml.holders().is_empty());
    until("NVML is let go", || !nvml.is_held());

    // The largest number is NVML's "not available".
    nvml.set(&format!("0 processes: {} {}", job.pid(), u64::MAX));
    let own = || figures(&server, r#"{service="train"}"#);
    until("the job is found", || own().get("process_utilization_ratio@0") == Some(&0.0));
    assert!(nvml.is_held() && !own().contains_key("process_memory_bytes@0"));
}

#[test]
fn the_kill_switch_returns_only_once_even_a_hung_nvml_is_let_go() {
    require!(root);
    let (job, server, folder) =
        (job(&require!(Tool::Python("3.12"))), Server::start(), private_folder());
    let mut nvml = SimulatedNvml::new(folder.path());
    nvml.set("devices: 1\n0 power: hang");
    let _agent = Watching::start(&job, &server.url, &nvml.environment());
    let connected = || server.get("/api/v1/recording", &[]).json()["agents"][0]["state"].clone();
    until("the agent records", || connected() == "recording");
    until("NVML hangs", || nvml.has_hung());

    succeeds(&mut warpwatch(&["recording", "off", "--timeout", "2m", "--server", &server.url]));
    assert!(!nvml.is_held() && connected() == "stopped");
    succeeds(&mut warpwatch(&["recording", "on", "--timeout", "2m", "--server", &server.url]));
    until("NVML is held again", || nvml.is_held());
}

#[test]
fn an_agent_in_another_pid_namespace_reports_devices_and_joins_no_process() {
    require!(root);
    let (python, server, folder) =
        (require!(Tool::Python("3.12")), Server::start(), private_folder());
    let mut nvml = SimulatedNvml::new(folder.path());
    // In the new namespace the job is process 2. On the host, that is some other process.
    nvml.set("devices: 1\n0 power: 1\n0 processes: 2 4096");
    let script = r#""$0" -c "import ctypes, signal; ctypes.CDLL('$1'); signal.pause()" &
                    test $! = 2 && shift && exec "$@" --pid 2"#;
    let agent =
        warpwatch(&["agent", "--server", &server.url, "--token", &server.token, "--data-dir"]);
    let mut command = Command::new("unshare");
    command.args(["--pid", "--mount-proc", "--kill-child", "sh", "-c", script]);
    command.arg(python).arg(simulated_libcuda()).arg(agent.get_program()).args(agent.get_args());
    let agent = command.arg(folder.path()).envs(nvml.environment()).spawn().unwrap();
    let _agent = Watching { agent, folder };

    until("figures have arrived", || !figures(&server, "{}").is_empty());
    assert_eq!(figures(&server, "{}").into_keys().collect::<Vec<_>>(), ["power_watts@0"]);
}

#[test]
fn nvidias_own_library_loads_and_says_why_it_cannot_start() {
    require!(root);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("real-nvml");
    if !fetch_real_nvml(&folder) {
        return skip("needs libnvidia-ml1 from a Debian mirror; see testbed/nvml/fetch-real");
    }
    let job = job(&require!(Tool::Python("3.12")));
    let mut agent = Watching::start(&job, &unused_url(), &[("LD_LIBRARY_PATH", &folder)]);
    let line = agent.logs("no GPU metrics");
    assert!(line.contains("INFO") && line.contains("NVML did not start"), "{line}");
    assert_eq!(agent.agent.try_wait().unwrap(), None);
}
