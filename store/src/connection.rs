//! The handle through which a server uses its database.

use std::sync::Arc;
use std::time::Duration;

use clickhouse::query::Query;
use clickhouse::{Client, RowOwned, RowWrite};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::dictionary::Dictionary;
use crate::engine::Engine;
use crate::{Endpoint, StoreError, migrate};

/// A database with an up-to-date schema. Clones are cheap and share their state.
#[derive(Clone)]
pub struct Store {
    /// The embedded engine comes back on another port when it is restarted.
    client: watch::Receiver<Client>,
    pub(crate) dictionary: Arc<Dictionary>,
    pub(crate) command_issued: Arc<Notify>,
    pub(crate) capture_begun: Arc<Notify>,
}

/// Gives up on a ClickHouse that accepts connections and then says nothing.
pub(crate) async fn within<T, E: Into<StoreError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, StoreError> {
    match timeout(limit, work).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(StoreError::Unreachable(format!("no answer in {} s", limit.as_secs()))),
    }
}

impl Store {
    /// How long any one statement is waited for.
    pub(crate) const PATIENCE: Duration = Duration::from_mins(2);

    /// Uses an outside ClickHouse, creating the database and its tables as needed.
    pub async fn connect(endpoint: Endpoint) -> Result<Self, StoreError> {
        let client = endpoint.client();
        Self::open(&endpoint.database, endpoint.server_client(), watch::channel(client).1).await
    }

    /// Uses the embedded engine, and follows it through restarts.
    pub async fn embedded(engine: &Engine) -> Result<Self, StoreError> {
        let client = engine.client();
        let server = client.borrow().clone().with_database("system");
        Self::open(Endpoint::DEFAULT_DATABASE, server, client).await
    }

    async fn open(
        database: &str,
        server: Client,
        client: watch::Receiver<Client>,
    ) -> Result<Self, StoreError> {
        within(Duration::from_secs(15), migrate::create_database(&server, database)).await?;
        let store = Self {
            client,
            dictionary: Arc::default(),
            command_issued: Arc::default(),
            capture_begun: Arc::default(),
        };
        migrate::run(&store.client()).await?;
        Ok(store)
    }

    /// Checks that the database answers, with a schema that this release knows.
    pub async fn check(&self) -> Result<(), StoreError> {
        within(Duration::from_secs(5), migrate::version(&self.client())).await.map(drop)
    }

    pub(crate) fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// A statement whose values all travel as server-side parameters.
    pub(crate) fn query(&self, sql: &str) -> Query {
        self.client().query_raw(sql)
    }

    /// Returns once the rows are on disk. With no rows it sends nothing.
    pub(crate) async fn insert<T: RowOwned + RowWrite>(
        &self,
        table: &str,
        rows: impl IntoIterator<Item = T, IntoIter: Send>,
    ) -> Result<(), StoreError> {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        within(Self::PATIENCE, async {
            let mut insert = self.client().insert::<T>(table).await?;
            for row in rows {
                insert.write(&row).await?;
            }
            insert.end().await
        })
        .await
    }
}
