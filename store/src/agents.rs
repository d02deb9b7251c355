//! Which agents there are, and when each was last heard from.

use std::collections::HashMap;

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::Hello;

use crate::connection::within;
use crate::write::pairs;
use crate::{Store, StoreError};

/// An agent that has attached at some time.
#[derive(Clone, Debug)]
pub struct Agent {
    /// What it said of itself when it last attached.
    pub hello: Hello,
    /// When that was.
    pub attached: Time,
    /// When its stream last began or ended, or a batch or report from the past day arrived.
    pub last_seen: Time,
    /// False once a server has recorded the end of its stream.
    is_open: bool,
}

impl Agent {
    /// Whether its stream is open, and it has been seen since two minutes before a time. A server
    /// that is killed cannot record that its streams ended.
    pub fn is_connected(&self, as_of: Time) -> bool {
        self.is_open && self.last_seen.unix_millis() > as_of.unix_millis() - 120_000
    }
}

#[derive(Row, Serialize, Deserialize)]
struct AgentRow {
    id: u64,
    host: String,
    version: String,
    protocol: u32,
    capabilities: Vec<String>,
    labels: Vec<(String, String)>,
    kernel_release: String,
    architecture: String,
    attached: i64,
    /// Zero while the stream is open.
    detached: i64,
}

impl Store {
    /// Records that an agent's stream began, or with `detached` that it has ended.
    pub async fn record_agent(
        &self,
        hello: &Hello,
        attached: Time,
        detached: Option<Time>,
    ) -> Result<(), StoreError> {
        let row = AgentRow {
            id: hello.agent,
            host: hello.host.clone(),
            version: hello.agent_version.clone(),
            protocol: hello.protocol,
            capabilities: hello.capabilities.clone(),
            labels: pairs(&hello.labels),
            kernel_release: hello.kernel_release.clone(),
            architecture: hello.architecture.clone(),
            attached: attached.unix_millis(),
            detached: detached.map_or(0, |time| time.max(attached).unix_millis()),
        };
        self.insert("agents", [row]).await
    }

    /// Every agent, in the order of their hosts.
    pub async fn agents(&self) -> Result<Vec<Agent>, StoreError> {
        let agents = self.query(
            "SELECT id, host, version, protocol, capabilities, labels, kernel_release, \
             architecture, attached, detached FROM agents FINAL ORDER BY host, id",
        );
        let pushes = self.query(
            "SELECT agent, max(seconds) * 1000 FROM ( \
             SELECT agent, toInt64(written) AS seconds FROM agent_health \
             WHERE time > now() - INTERVAL 1 DAY UNION ALL \
             SELECT agent, toInt64(written) AS seconds FROM command_reports \
             WHERE written > now() - INTERVAL 1 DAY) GROUP BY agent",
        );
        let both = async {
            tokio::try_join!(agents.fetch_all::<AgentRow>(), pushes.fetch_all::<(u64, i64)>())
        };
        let (agents, pushes) = within(Self::PATIENCE, both).await?;
        let pushes: HashMap<_, _> = pushes.into_iter().collect();
        let describe = |row: AgentRow| {
            let last_seen = row.attached.max(row.detached).max(*pushes.get(&row.id).unwrap_or(&0));
            Agent {
                attached: Time::saturating(row.attached),
                last_seen: Time::saturating(last_seen),
                is_open: row.detached == 0,
                hello: Hello {
                    protocol: row.protocol,
                    agent: row.id,
                    agent_version: row.version,
                    host: row.host,
                    capabilities: row.capabilities,
                    labels: row.labels.into_iter().collect(),
                    kernel_release: row.kernel_release,
                    architecture: row.architecture,
                },
            }
        };
        Ok(agents.into_iter().map(describe).collect())
    }
}
