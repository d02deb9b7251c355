//! The fleet's kill switch, and what each agent has said of it.

use std::collections::HashMap;

use warpwatch_profile::time::Time;
use warpwatch_profile::wire::command::Action;
use warpwatch_profile::wire::command_report::State;
use warpwatch_profile::wire::{Command, CommandReport, SetRecording};

use crate::connection::within;
use crate::{Agent, Store, StoreError};

/// Whether agents are to record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recording {
    /// When it was made, in Unix microseconds; 0 before the first setting.
    pub revision: u64,
    /// False stops every agent.
    pub enabled: bool,
}

impl Default for Recording {
    fn default() -> Self {
        Self { revision: 0, enabled: true }
    }
}

impl Recording {
    fn id_prefix(self) -> String {
        format!("recording/{}/", self.revision)
    }

    /// The command for the stream that began at `attached`. Each stream's has its own id, so what
    /// an agent said before a restart is not taken for its state after it.
    pub fn command(self, attached: Time) -> Command {
        Command {
            id: format!("{}{}", self.id_prefix(), attached.unix_millis()),
            // A node whose clock is wrong must still stop.
            expires_unix_nanos: i64::MAX,
            selector: String::new(),
            action: Some(Action::SetRecording(SetRecording { enabled: self.enabled })),
        }
    }
}

impl Store {
    /// The current setting.
    pub async fn recording(&self) -> Result<Recording, StoreError> {
        let query =
            self.query("SELECT revision, enabled FROM recording ORDER BY revision DESC LIMIT 1");
        let row = within(Self::PATIENCE, query.fetch_optional::<(u64, bool)>()).await?;
        Ok(row.map(|(revision, enabled)| Recording { revision, enabled }).unwrap_or_default())
    }

    /// Stores a setting. Every agent is asked again, even if the value is the same.
    pub async fn set_recording(&self, enabled: bool) -> Result<(), StoreError> {
        // The database's clock orders racing servers, and the last revision guards against that
        // clock's being set back.
        let query = self.query(
            "INSERT INTO recording (revision, enabled) \
             SELECT greatest(toUInt64(toUnixTimestamp64Micro(now64(6))), max(revision) + 1), \
             {enabled:Bool} FROM recording",
        );
        within(Self::PATIENCE, query.param("enabled", enabled).execute()).await?;
        self.command_issued.notify_one();
        Ok(())
    }

    /// Each connected agent, with its last word on a setting if it has finished with it. One that
    /// fell silent after it was told to stop stays listed, since it may be stuck half-way.
    pub async fn recording_reports(
        &self,
        setting: Recording,
    ) -> Result<Vec<(Agent, Option<CommandReport>)>, StoreError> {
        let query = self.query(
            "SELECT command, agent, state, message FROM command_reports \
             WHERE startsWith(command, {prefix:String}) AND subject = 0 AND state > {running:Int32} \
             ORDER BY written",
        );
        let query =
            query.param("prefix", setting.id_prefix()).param("running", State::Running as i32);
        let rows = within(Self::PATIENCE, query.fetch_all::<(String, u64, i32, String)>());
        let (agents, rows) = tokio::try_join!(self.agents(), rows)?;
        let reports = rows.into_iter().map(|(id, agent, state, message)| {
            ((id.clone(), agent), CommandReport { id, state, message, ..CommandReport::default() })
        });
        let mut reports: HashMap<_, _> = reports.collect();
        let with_report = |agent: Agent| {
            let report = reports.remove(&(setting.command(agent.attached).id, agent.hello.agent));
            (agent, report)
        };
        let made = Time::saturating(setting.revision.cast_signed() / 1000);
        let as_of = if setting.enabled { Time::now() } else { made };
        Ok(agents.into_iter().filter(|agent| agent.is_connected(as_of)).map(with_report).collect())
    }
}
