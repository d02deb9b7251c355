//! Brings the schema up to date.
//!
//! ClickHouse has no transactions and no locks to lend. So every statement can be run twice, and
//! a version is recorded only after all of its statements. Servers that start together, or after
//! a crash half-way, simply repeat some of them.

use clickhouse::Client;

use crate::StoreError;

/// Entry `i` makes version `i + 1`.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_first_schema.sql"),
    include_str!("../migrations/0002_history.sql"),
    include_str!("../migrations/0003_regressions.sql"),
    include_str!("../migrations/0004_explanations.sql"),
    include_str!("../migrations/0005_traces.sql"),
    include_str!("../migrations/0006_captures.sql"),
];

/// ClickHouse syncs nothing by default. Merged parts need it too, since their sources are deleted.
const DURABLE: &str = "fsync_after_insert = 1, fsync_part_directory = 1, \
                       min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60";

const VERSIONS: &str = "CREATE TABLE IF NOT EXISTS schema_versions \
                        (version UInt32, applied DateTime('UTC') DEFAULT now()) \
                        ENGINE = ReplacingMergeTree ORDER BY version SETTINGS $DURABLE";

pub(crate) async fn create_database(server: &Client, name: &str) -> Result<(), StoreError> {
    // Asking first lets a user without the right to create databases use one made for it.
    let count = "SELECT count() FROM system.databases WHERE name = {name:String}";
    if server.query_raw(count).param("name", name).fetch_one::<u64>().await? == 0 {
        let create = "CREATE DATABASE IF NOT EXISTS {name:Identifier}";
        server.query_raw(create).param("name", name).execute().await?;
    }
    Ok(())
}

/// The database's version, unless it is newer than this release.
pub(crate) async fn version(client: &Client) -> Result<u32, StoreError> {
    let found = client.query_raw("SELECT max(version) FROM schema_versions").fetch_one().await?;
    let known = MIGRATIONS.len().try_into().unwrap_or(u32::MAX);
    if found > known { Err(StoreError::SchemaTooNew { found, known }) } else { Ok(found) }
}

pub(crate) async fn run(client: &Client) -> Result<(), StoreError> {
    execute(client, VERSIONS).await?;
    let current = version(client).await?;
    for (version, script) in (1_u32..).zip(MIGRATIONS).skip(current as usize) {
        execute(client, script).await?;
        let record = "INSERT INTO schema_versions (version) SELECT {version:UInt32}";
        client.query_raw(record).param("version", version).execute().await?;
        tracing::debug!("migrated the schema to version {version}");
    }
    Ok(())
}

async fn execute(client: &Client, script: &str) -> Result<(), StoreError> {
    let code: Vec<_> = script.lines().filter(|line| !line.trim_start().starts_with("--")).collect();
    let code = code.join("\n").replace("$DURABLE", DURABLE);
    for statement in code.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
        client.query_raw(statement).execute().await?;
    }
    Ok(())
}
