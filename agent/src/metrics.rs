//! The agent's own figures, in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::clock;
use crate::profiler::{Status, own_memory};

#[derive(Default)]
pub struct Figures {
    pub status: Status,
    /// Batches and bytes that are waiting.
    pub spool: (usize, u64),
    /// Batches and bytes that a server has acknowledged.
    pub sent: (u64, u64),
    pub lost_batches: u64,
    pub is_connected: bool,
    pub is_recording: bool,
    /// Processes that have yet to finalize CUPTI after a burst.
    pub cupti_attached: usize,
}

/// Figures that the sampling and shipping threads both write.
#[derive(Default)]
pub struct Metrics(Mutex<Figures>);

struct Page(String);

impl Page {
    fn family<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl IntoIterator<Item = (String, V)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(
            self.0,
            "# HELP warpwatch_agent_{name} {help}\n# TYPE warpwatch_agent_{name} {kind}"
        );
        for (labels, value) in rows {
            let _ = writeln!(self.0, "warpwatch_agent_{name}{labels} {value}");
        }
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(String::new(), value)]);
    }
}

impl Metrics {
    pub fn update<T>(&self, change: impl FnOnce(&mut Figures) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn render(&self) -> String {
        let mut page = Page(String::new());
        page.one(
            "cpu_seconds_total",
            "CPU time that the agent has used.",
            Duration::from_nanos(clock::own_cpu()).as_secs_f64(),
        );
        page.one("memory_bytes", "The agent's resident memory that no file backs.", own_memory());
        self.update(
            |Figures {
                 status,
                 spool,
                 sent,
                 lost_batches,
                 is_connected,
                 is_recording,
                 cupti_attached,
             }| {
                page.one("stacks_total", "Stacks that were named.", status.totals.stacks);
                page.one("recording", "Whether probes are in place.", u8::from(*is_recording));
                page.one(
                    "launches_total",
                    "Kernel launches, those in graph replays too.",
                    status.totals.launches,
                );
                page.one(
                    "named_launches_total",
                    "Kernel launches that have a name.",
                    status.totals.named_launches,
                );
                page.one(
                    "probe_seconds_total",
                    "Time that probes and samples took from the node.",
                    Duration::from_nanos(status.totals.probe_nanos).as_secs_f64(),
                );
                let failures = status
                    .failures
                    .iter()
                    .map(|(failure, count)| (format!("{{reason=\"{}\"}}", failure.name()), count));
                page.family("failures_total", "What was lost or could not be named.", failures);
                page.one("processes", "Processes under watch.", status.processes);
                page.one(
                    "cupti_attached",
                    "Processes that a burst has left CUPTI in.",
                    cupti_attached,
                );
                page.one("libraries", "Programs and libraries held open.", status.libraries);
                let entries = status
                    .map_entries
                    .iter()
                    .map(|(map, entries)| (format!("{{map=\"{map}\"}}"), entries));
                page.family("map_entries", "Entries in use in the probes' maps.", entries);
                page.one("connected", "Whether the server is answering.", u8::from(*is_connected));
                page.one("spool_batches", "Batches that are waiting to be sent.", spool.0);
                page.one("spool_bytes", "The size of the batches that are waiting.", spool.1);
                page.one("sent_batches_total", "Batches that a server has stored.", sent.0);
                page.one(
                    "sent_bytes_total",
                    "The size of the batches that a server has stored.",
                    sent.1,
                );
                page.one("lost_batches_total", "Batches that were dropped.", lost_batches);
            },
        );
        page.0
    }

    /// Answers `GET /metrics` until it is dropped.
    pub async fn serve(self: Arc<Self>, listener: std::net::TcpListener) -> std::io::Result<()> {
        listener.set_nonblocking(true)?;
        let page =
            get(async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], self.render()));
        axum::serve(
            tokio::net::TcpListener::from_std(listener)?,
            Router::new().route("/metrics", page),
        )
        .await
    }
}
