//! Regressions' states and alerts, and the fixtures for them.

mod delivery;
mod options;
pub mod receiver;
mod schedule;
mod states;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use warpwatch_profile::time::Time;

use crate::harness::{Reply, Server, eventually, http, private_folder, warpwatch};

/// A real Alertmanager on loopback, which notifies nobody. It is killed when dropped.
pub struct Alertmanager {
    /// What `--alertmanager-url` takes.
    pub url: String,
    child: Child,
    _folder: TempDir,
}

impl Alertmanager {
    /// Starts the program that `require!(Tool::Alertmanager)` gives, on a free port.
    pub fn start(program: &Path) -> Self {
        Self::start_at(program, "127.0.0.1:0")
    }

    fn start_at(program: &Path, address: &str) -> Self {
        let folder = private_folder();
        let config = folder.path().join("alertmanager.yml");
        fs::write(&config, "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n").unwrap();
        let mut command = Command::new(program);
        command.arg("--config.file").arg(config).arg("--storage.path").arg(folder.path());
        command.args(["--web.listen-address", address, "--cluster.listen-address="]);
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut started = Self { url: String::new(), child, _folder: folder };
        let address = log.find_map(|line| {
            let after = line.split_once("Listening on")?.1.split_once("address=")?.1;
            after.split_whitespace().next().map(str::to_owned)
        });
        started.url = format!("http://{}", address.expect("Alertmanager ended before it listened"));
        std::thread::spawn(move || log.for_each(drop));
        started
    }

    /// The alerts that are firing, each with its `labels`, `annotations` and `generatorURL`.
    pub fn alerts(&self) -> Vec<Value> {
        let alerts = Reply::new(http().get(format!("{}/api/v2/alerts", self.url)).call()).json();
        serde_json::from_value(alerts).unwrap()
    }

    /// Waits until exactly so many are firing.
    pub fn wait_for(&self, count: usize) -> Vec<Value> {
        eventually(&format!("Alertmanager has {count} alerts"), || {
            Some(self.alerts()).filter(|alerts| alerts.len() == count)
        })
    }
}

impl Drop for Alertmanager {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A host's database, and the servers that share it.
struct Fleet {
    host: Server,
}

impl Fleet {
    fn start() -> Self {
        Self { host: Server::start_with(&["--detect-schedule", "off"]) }
    }

    /// Another server, which reviews nothing unless `arguments` has a schedule.
    fn server(&self, arguments: &[&str]) -> Command {
        let mut command = warpwatch(&["server", "--listen", "127.0.0.1:0"]);
        command.args(["--clickhouse-url", &self.host.clickhouse_url()]).args(arguments);
        command.env("WARPWATCH_DETECT_SCHEDULE", "off");
        command
    }

    /// Stores regressions at one stroke, as reviews would have.
    fn seed(&self, records: &[Value]) {
        let row = |record: &Value| {
            json!({"id": record["id"], "service": record["service"], "record": record.to_string()})
                .to_string()
        };
        let rows: Vec<_> = records.iter().map(row).collect();
        self.host.sql(&format!(
            "INSERT INTO regressions (id, service, record) FORMAT JSONEachRow {}",
            rows.join("\n")
        ));
    }

    /// Ends a regression some days ago, as a review would have.
    fn end(&self, id: &str, days_ago: u32) {
        self.host.sql(&format!(
            "INSERT INTO regression_events SELECT '{id}', 'end', \
             now64(3) - INTERVAL {days_ago} DAY AS time, 'the cost has returned', time"
        ));
    }

    fn act(&self, id: &str, action: &str) -> Reply {
        self.host.post(&format!("/api/v1/regressions/{id}/{action}"), &[], "", b"")
    }
}

pub fn record(id: &str, service: &str, gpu_hours: f64) -> Value {
    let ago = |minutes: i64| Time::now().plus_millis(-60_000 * minutes);
    let side = |from, to| json!({"query": "{}", "from": ago(from), "to": ago(to)});
    json!({
        "id": id,
        "service": service,
        "type": "gpu_wait",
        "kind": "new_sync",
        "subject": "log_metrics",
        "started_at": ago(20),
        "detected_at": ago(0),
        "summary": format!("{service} has been 18% slower."),
        "slowdown": 0.18,
        "cost": 0.25,
        "gpu_hours_per_day": gpu_hours,
        "causes": [
            {"frame": "log_metrics (trainer.py:212)", "before": 0.0, "after": 0.2, "explains": 0.8},
            {"frame": "<module> (trainer.py:9)", "before": 0.1, "after": 0.15, "explains": 0.2},
        ],
        "separators": [{"name": "version", "before": "40", "after": "41"}],
        "evidence": ["It waits in cuStreamSynchronize once a step."],
        "before": side(60, 20),
        "after": side(20, 0),
    })
}
