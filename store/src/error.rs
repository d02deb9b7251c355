//! Failures of the database, sorted by what the caller can do about them.

use std::error::Error;

/// Why the store could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// ClickHouse did not answer. A retry may succeed.
    #[error("cannot reach ClickHouse ({0}); check that it is running")]
    Unreachable(String),
    /// ClickHouse answered with an error. A retry may succeed.
    #[error("ClickHouse answered: {0}")]
    Database(String),
    /// A later release has migrated the database.
    #[error(
        "the database has schema version {found}, and this release knows only {known}; upgrade Warpwatch"
    )]
    SchemaTooNew {
        /// The database's version.
        found: u32,
        /// The newest version that this release has a migration for.
        known: u32,
    },
    /// The batch or query can never succeed as it is.
    #[error("{0}")]
    Invalid(String),
    /// A file that was to be stored could not be read.
    #[error("cannot read the file to store: {0}")]
    Source(std::io::Error),
    /// The query would take too much time or memory.
    #[error("the query {0}; narrow the selector or the range")]
    TooBroad(String),
}

impl From<clickhouse::error::Error> for StoreError {
    fn from(error: clickhouse::error::Error) -> Self {
        match error {
            clickhouse::error::Error::Network(cause) => {
                let chain = std::iter::successors(Some(&*cause as &dyn Error), |&one| one.source());
                Self::Unreachable(chain.last().map(ToString::to_string).unwrap_or_default())
            }
            clickhouse::error::Error::BadResponse(text) => Self::Database(one_line(&text)),
            other => Self::Database(one_line(&other.to_string())),
        }
    }
}

impl StoreError {
    /// Picks out the errors that are the fault of a user's query.
    pub(crate) fn from_query(error: clickhouse::error::Error) -> Self {
        let text = error.to_string();
        if text.contains("Code: 427.") {
            Self::Invalid(
                "a regular expression in the selector is not valid; use RE2 syntax".into(),
            )
        } else if text.contains("Code: 159.") {
            Self::TooBroad("took too long".into())
        } else if text.contains("Code: 241.") {
            Self::TooBroad("needs more memory than there is".into())
        } else {
            error.into()
        }
    }
}

/// The start of a message from ClickHouse, which can run to a stack trace or echo users' text.
pub(crate) fn one_line(text: &str) -> String {
    text.trim_start().chars().take_while(|c| !c.is_control()).take(400).collect()
}
