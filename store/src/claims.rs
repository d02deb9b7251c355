//! Values on which all servers must agree, settled by whichever server writes first.

use sha2::{Digest, Sha256};
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::BatchId;

use crate::connection::within;
use crate::secret::random;
use crate::{Store, StoreError};

/// The identity and start under which an imported profile is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImportClaim {
    /// The same for every request with one key.
    pub id: BatchId,
    /// The start that the first request gave, even if that was `now`.
    pub start: Time,
}

impl ImportClaim {
    /// The claim of an import that has no key, and so repeats nothing.
    pub fn unique(start: Time) -> Self {
        Self::new(random(), start)
    }

    pub(crate) fn new(epoch: [u8; 8], start: Time) -> Self {
        Self { id: BatchId { agent: 0, epoch: u64::from_le_bytes(epoch), sequence: 0 }, start }
    }
}

/// A hash of several pieces, as 32 hexadecimal digits.
pub(crate) fn fingerprint(pieces: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for piece in pieces {
        hasher.update((piece.len() as u64).to_le_bytes());
        hasher.update(piece);
    }
    hex::encode(&hasher.finalize()[..16])
}

pub(crate) fn damaged(key: &str) -> StoreError {
    StoreError::Database(format!("the claim {key} is damaged"))
}

impl Store {
    /// The seed from which all agents draw their probe windows.
    pub async fn window_seed(&self) -> Result<u64, StoreError> {
        let proposed = u64::from_le_bytes(random()).to_string();
        self.claim("window_seed", &proposed).await?.parse().map_err(|_| damaged("window_seed"))
    }

    /// Ties an idempotency key to the content and start of its first request.
    ///
    /// Returns `None` if the key is already tied to other content.
    pub async fn claim_import(
        &self,
        key: &[u8],
        content: &[&[u8]],
        start: Time,
    ) -> Result<Option<ImportClaim>, StoreError> {
        let content = fingerprint(content);
        let hash = Sha256::digest(key);
        let key = format!("import/{}", hex::encode(&hash[..16]));
        let value = self.claim(&key, &format!("{content} {}", start.unix_millis())).await?;
        let Some(millis) = value.strip_prefix(&content) else { return Ok(None) };
        let start = Time::saturating(millis.trim().parse().map_err(|_| damaged(&key))?);
        Ok(Some(ImportClaim::new(std::array::from_fn(|at| hash[at]), start)))
    }

    pub(crate) async fn claim(&self, key: &str, proposed: &str) -> Result<String, StoreError> {
        let first = || {
            let sql = "SELECT value FROM claims WHERE key = {key:String} ORDER BY written LIMIT 1";
            self.query(sql).param("key", key).fetch_optional::<String>()
        };
        within(Self::PATIENCE, async {
            if let Some(value) = first().await? {
                return Ok(value);
            }
            // Of inserts that race with one token, ClickHouse keeps one.
            let mut insert = self
                .client()
                .insert::<Claim>("claims")
                .await?
                .with_setting("insert_deduplication_token", key);
            insert.write(&Claim { key: key.into(), value: proposed.into() }).await?;
            insert.end().await?;
            first().await?.ok_or_else(|| damaged(key))
        })
        .await
    }
}

#[derive(clickhouse::Row, serde::Serialize)]
struct Claim {
    key: String,
    value: String,
}
