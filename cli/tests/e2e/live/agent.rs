//! The agent alone: its scope, its spool, its labels and its metrics.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Child;

use nix::sys::signal::Signal;
use warpwatch_testbed::{Driven, Tool, require};

use super::script;
use super::stacks::Stacks;
use crate::harness::{Reply, Server, eventually, fails, http, private_folder, signal, warpwatch};

/// A loopback address that nothing listens on.
pub fn unused_url() -> String {
    format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
}

/// An agent that is watching. Dropping it kills it.
pub struct Agent {
    child: Child,
    log: PathBuf,
}

impl Agent {
    pub fn start(url: &str, folder: &Path, flags: &[&str]) -> Self {
        let log = folder.join("log");
        let mut command =
            warpwatch(&["agent", "--server", url, "--metrics-listen", "127.0.0.1:0", "--data-dir"]);
        let child =
            command.arg(folder).args(flags).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let agent = Self { child, log };
        eventually("the agent is watching", || agent.log().contains("watching").then_some(()));
        agent
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let url = self
            .log()
            .lines()
            .find_map(|line| Some(line.split_once("metrics are at ")?.1.to_owned()))
            .unwrap();
        let page = Reply::new(http().get(url).call()).text();
        let rows =
            page.lines().filter_map(|line| line.strip_prefix("warpwatch_agent_")?.rsplit_once(' '));
        rows.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
    }

    /// The metrics after some more intervals have ended.
    fn metrics_after(&self, intervals: f64) -> BTreeMap<String, f64> {
        let sent = self.metrics()["sent_batches_total"];
        eventually("intervals have ended", || {
            (self.metrics()["sent_batches_total"] >= sent + intervals).then_some(())
        });
        self.metrics()
    }

    pub fn stop(mut self) -> String {
        signal(self.child.id(), Signal::SIGTERM);
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
        self.log()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn an_unreachable_server_gets_one_line_and_loses_nothing() {
    require!(root);
    let mut job = Driven::start(script(&require!(Tool::Python("3.12")), "split.py").args([
        "--wait",
        "--seconds",
        "2",
    ]));
    let (folder, url, pid) = (private_folder(), unused_url(), job.pid().to_string());
    let agent = Agent::start(&url, folder.path(), &["--pid", &pid]);
    fails(
        warpwatch(&["agent", "--server", &url, "--pid", &pid, "--data-dir"]).arg(folder.path()),
        1,
        &["in use", "--data-dir"],
    );
    job.run();
    let log = agent.stop();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("cannot reach")).collect();
    assert!(
        matches!(lines[..], [line] if line.contains(&url) && line.contains("refused") && line.contains("--server")),
        "{log}"
    );

    let server = Server::start();
    let agent =
        Agent::start(&server.url, folder.path(), &["--pid", &pid, "--label", "host=node-7"]);
    let spooled = || {
        Some(Stacks::parse(&server.folded("cpu", "{}")))
            .filter(|stacks| stacks.total() > 1_700_000_000)
    };
    eventually("the spool has been sent", spooled).assert_share(&["sum_of_squares ("], 90.0);
    let listed = || {
        Some(server.get("/api/v1/agents", &[]).text()).filter(|agents| agents.contains("node-7"))
    };
    assert!(eventually("the agent has shaken hands", listed).contains("gpu_launches"));
    agent.stop();
}

/// A cgroup made for one test, below that of the test itself.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
        let mount = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"]
            .map(Path::new)
            .into_iter()
            .find(|path| path.exists())
            .unwrap();
        let path = mount.join(own).join(format!("warpwatch-test-{}", std::process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroup_confines_the_agent_and_a_jobs_environment_labels_it() {
    require!(root);
    let (python, cgroup, server, folder) =
        (require!(Tool::Python("3.12")), Cgroup::new(), Server::start(), private_folder());
    let start = |service: &str| {
        let settings = [
            ("WARPWATCH_SERVICE", service),
            ("RANK", "3"),
            ("NCCL_DEBUG", "WARN"),
            ("HF_TOKEN", "hf_secret"),
        ];
        Driven::start(script(&python, "split.py").args(["--wait", "--seconds", "2"]).envs(settings))
    };
    let agent = Agent::start(&server.url, folder.path(), &["--cgroup", cgroup.0.to_str().unwrap()]);
    let mut jobs = ["inside", "outside"].map(start);
    fs::write(cgroup.0.join("cgroup.procs"), jobs[0].pid().to_string()).unwrap();
    jobs.iter_mut().for_each(Driven::go);
    for job in &mut jobs {
        job.wait_until_done();
    }
    agent.stop();

    Stacks::parse(&server.folded("cpu", r#"{service="inside", rank="3"}"#))
        .assert_share(&["sum_of_squares ("], 90.0);
    assert_eq!(
        server.get("/api/v1/labels", &[]).json()["labels"]["service"],
        serde_json::json!(["inside"])
    );
    let facts = server.sql("SELECT * FROM facts");
    assert!(
        ["NCCL_DEBUG", "WARN", "3.12."].iter().all(|fact| facts.contains(fact))
            && !facts.contains("hf_secret"),
        "{facts}"
    );
    assert!(server.sql("SELECT * FROM metrics").contains("run_queue_seconds"));
}

#[test]
fn memory_and_maps_return_to_where_they_were_after_2000_short_processes() {
    require!(root);
    let (server, folder) = (Server::start(), private_folder());
    let mut job = Driven::start(&mut script(&require!(Tool::Python("3.12")), "churn.py"));
    let agent = Agent::start(&server.url, folder.path(), &["--pid", &job.pid().to_string()]);
    // The first round pays for what is loaded once, such as the kernel's symbols.
    let [before, after] = ["300", "2000"].map(|processes| {
        job.send(processes);
        job.wait_until_done();
        agent.metrics_after(3.0)
    });
    println!("{before:?}\n{after:?}");
    assert!(after["stacks_total"] > before["stacks_total"] + 100.0);
    for held in before.keys().filter(|name| {
        name.starts_with("map_entries") || ["processes", "libraries"].contains(&name.as_str())
    }) {
        assert!(after[held] <= before[held], "{held}");
    }
    assert!(after["memory_bytes"] <= before["memory_bytes"] + 2_000_000.0);
    assert!(after.contains_key("failures_total{reason=\"no_unwind_entry\"}"));
}
