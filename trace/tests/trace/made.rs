//! Small Kineto traces with known answers. Times are in microseconds.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use warpwatch_trace::{Report, Request, analyze};

/// Analyses paths with no options.
pub fn report_on(paths: &[&Path]) -> Report {
    let request =
        Request { paths: paths.iter().map(PathBuf::from).collect(), ..Request::default() };
    analyze(&request, &|_| ()).unwrap()
}

/// The JSON that scripts read.
pub fn json_of(path: &Path) -> Value {
    serde_json::to_value(report_on(&[path])).unwrap()
}

/// A trace with one host thread and one device.
#[derive(Clone, Default)]
pub struct Made {
    pub events: Vec<Value>,
    pub rank: Option<u32>,
}

impl Made {
    /// An event of the host, as `cpu_op`, `python_function` or `user_annotation`.
    pub fn host(&mut self, category: &str, name: &str, start: i64, length: i64) -> &mut Self {
        self.events.push(json!({
            "ph": "X", "cat": category, "name": name, "pid": 100, "tid": 100, "ts": start, "dur": length,
        }));
        self
    }

    /// A kernel with no launch.
    pub fn kernel(&mut self, name: &str, stream: u32, start: i64, length: i64) -> &mut Self {
        self.events.push(json!({
            "ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": start, "dur": length,
            "args": {"device": 0, "stream": stream},
        }));
        self
    }

    /// Gives the last event a launch call of one microsecond.
    pub fn launched_at(&mut self, time: i64) -> &mut Self {
        let correlation = self.events.len();
        self.with("correlation", correlation);
        self.host("cuda_runtime", "cudaLaunchKernel", time, 1).with("correlation", correlation)
    }

    /// Sets an argument of the last event.
    pub fn with(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.events.last_mut().unwrap()["args"][key] = value.into();
        self
    }

    pub fn write(&self, path: &Path) {
        let mut trace = json!({"traceEvents": self.events});
        if let Some(rank) = self.rank {
            trace["distributedInfo"] = json!({"rank": rank});
        }
        std::fs::write(path, trace.to_string()).unwrap();
    }

    /// Its entry in the JSON's `traces`.
    pub fn report(&self) -> Value {
        let file = tempfile::NamedTempFile::new().unwrap();
        self.write(file.path());
        json_of(file.path())["traces"][0].take()
    }
}
