//! The record of who asked for something that reaches into a node.

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use warpwatch_profile::time::Time;

use crate::connection::within;
use crate::{Store, StoreError};

/// In characters. A refused request can hold any text.
const LONGEST_TEXT: usize = 2000;

/// Who asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Actor {
    /// The role of the request's token, or `server` for what a server does by itself.
    pub name: String,
    /// The peer of the request's connection. Empty for a server.
    pub address: String,
}

impl Actor {
    /// A server that acts by itself.
    pub fn server() -> Self {
        Self { name: "server".into(), address: String::new() }
    }
}

/// One request, and what came of it.
#[derive(Clone, Debug, PartialEq, Eq, Row, Serialize, Deserialize)]
pub struct AuditRecord {
    /// The [`Actor`]'s name.
    pub actor: String,
    /// Its address.
    pub address: String,
    /// What was asked for, such as `burst`.
    pub action: String,
    /// Of what, such as a selector.
    pub target: String,
    /// `accepted` or `refused`.
    pub outcome: String,
    /// What was begun, or why not.
    pub detail: String,
}

impl Store {
    /// Records a request as accepted (`Ok`, with what is begun) or refused (`Err`, with the cause).
    ///
    /// Call it before acting, so that nothing is done that has no record.
    pub async fn audit(
        &self,
        actor: &Actor,
        action: &str,
        target: &str,
        outcome: Result<&str, &str>,
    ) -> Result<(), StoreError> {
        let cut = |text: &str| text.chars().take(LONGEST_TEXT).collect();
        let (Ok(detail) | Err(detail)) = outcome;
        let record = AuditRecord {
            actor: actor.name.clone(),
            address: actor.address.clone(),
            action: action.into(),
            target: cut(target),
            outcome: if outcome.is_ok() { "accepted" } else { "refused" }.into(),
            detail: cut(detail),
        };
        self.insert("audit", [record]).await
    }

    /// A page of the records, each with its time. The latest is first.
    pub async fn audit_records(
        &self,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<(Time, AuditRecord)>, StoreError> {
        let query = self.query(
            "SELECT toUnixTimestamp64Milli(time), actor, address, action, target, outcome, detail \
             FROM audit ORDER BY time DESC LIMIT {limit:UInt64} OFFSET {offset:UInt64}",
        );
        let rows = (query.param("limit", limit).param("offset", offset)).fetch_all::<(
            i64,
            String,
            String,
            String,
            String,
            String,
            String,
        )>();
        let read = |(time, actor, address, action, target, outcome, detail)| {
            (
                Time::saturating(time),
                AuditRecord { actor, address, action, target, outcome, detail },
            )
        };
        Ok(within(Self::PATIENCE, rows).await?.into_iter().map(read).collect())
    }
}
