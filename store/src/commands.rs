//! Commands for agents and their reports. They are rows, so any server can reach any agent.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use clickhouse::Row;
use prost::Message;
use serde::{Deserialize, Serialize};
use warpwatch_profile::Labels;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::{Command, CommandReport};

use crate::connection::within;
use crate::secret::random;
use crate::write::pairs;
use crate::{Store, StoreError};

#[derive(Row, Serialize, Deserialize)]
struct CommandRow {
    id: String,
    agent: u64,
    expires: i64,
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
}

#[derive(Row, Serialize, Deserialize)]
struct ReportRow {
    command: String,
    agent: u64,
    subject: u64,
    state: i32,
    output_offset: u64,
    labels: Vec<(String, String)>,
    message: String,
    #[serde(with = "serde_bytes")]
    output: Vec<u8>,
}

impl Store {
    /// Stores a command for these agents, and returns its id.
    pub async fn issue_command(
        &self,
        agents: &[u64],
        action: Action,
        selector: String,
        lifetime: Duration,
    ) -> Result<String, StoreError> {
        let lifetime = i64::try_from(lifetime.as_millis()).unwrap_or(i64::MAX);
        let expires = Time::saturating(Time::now().unix_millis().saturating_add(lifetime));
        let id = hex::encode(random::<12>());
        let command = Command {
            id: id.clone(),
            expires_unix_nanos: expires.unix_nanos(),
            selector,
            action: Some(action),
        };
        self.issue(agents, &command).await?;
        Ok(id)
    }

    /// The same for a command that has its id and its expiry.
    pub async fn issue(&self, agents: &[u64], command: &Command) -> Result<(), StoreError> {
        let (expires, body) = (command.expires_unix_nanos / 1_000_000, command.encode_to_vec());
        let row = |agent: &u64| CommandRow {
            id: command.id.clone(),
            agent: *agent,
            expires,
            body: body.clone(),
        };
        self.insert("commands", agents.iter().map(row).collect::<Vec<_>>()).await?;
        self.command_issued.notify_one();
        Ok(())
    }

    /// Waits until this server issues a command. Only polling finds those of other servers.
    pub async fn command_issued(&self) {
        self.command_issued.notified().await;
    }

    /// Each command that has not expired, with an agent that has not finished it, oldest first.
    pub async fn pending_commands(&self) -> Result<Vec<(u64, Command)>, StoreError> {
        let live = self.query(
            "SELECT id, agent, expires, body FROM commands \
             WHERE expires > fromUnixTimestamp64Milli({now:Int64}, 'UTC') ORDER BY issued",
        );
        let live = live.param("now", Time::now().unix_millis()).fetch_all::<CommandRow>();
        let mut live = within(Self::PATIENCE, live).await?;
        if !live.is_empty() {
            let ids: BTreeSet<_> = live.iter().map(|row| &row.id).collect();
            let finished = self.query(
                "SELECT command, agent FROM command_reports \
                 WHERE command IN {ids:Array(String)} AND subject = 0 AND state > {running:Int32}",
            );
            let finished = finished.param("ids", ids).param("running", State::Running as i32);
            let finished = within(Self::PATIENCE, finished.fetch_all::<(String, u64)>()).await?;
            let finished: HashSet<_> = finished.into_iter().collect();
            live.retain(|row| !finished.contains(&(row.id.clone(), row.agent)));
        }
        Ok(live
            .iter()
            .filter_map(|row| Some((row.agent, Command::decode(&*row.body).ok()?)))
            .collect())
    }

    /// Stores what an agent says about a command. A repeated report replaces the first.
    pub async fn record_report(&self, agent: u64, report: CommandReport) -> Result<(), StoreError> {
        let labels = Labels::from_pairs(report.labels.clone())
            .map_err(|error| StoreError::Invalid(format!("the report has a bad label: {error}")))?;
        let row = ReportRow {
            command: report.id,
            agent,
            subject: if labels == Labels::default() { 0 } else { labels.id().0 },
            state: report.state,
            output_offset: report.output_offset,
            labels: pairs(&report.labels),
            message: report.message,
            output: report.output,
        };
        self.insert("command_reports", [row]).await
    }

    /// One agent's reports on a command, by process, state and offset.
    pub async fn reports(
        &self,
        command: &str,
        agent: u64,
    ) -> Result<Vec<CommandReport>, StoreError> {
        let query = self.query(
            "SELECT command, agent, subject, state, output_offset, labels, message, output \
             FROM command_reports FINAL WHERE command = {command:String} AND agent = {agent:UInt64} \
             ORDER BY subject, state, output_offset",
        );
        let rows = query.param("command", command).param("agent", agent).fetch_all::<ReportRow>();
        let reports = within(Self::PATIENCE, rows).await?.into_iter().map(|row| CommandReport {
            id: row.command,
            state: row.state,
            message: row.message,
            labels: row.labels.into_iter().collect(),
            output: row.output,
            output_offset: row.output_offset,
        });
        Ok(reports.collect())
    }
}
