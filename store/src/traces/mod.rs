//! Uploaded traces, each with its files and its `gpu_time` profile.

mod files;

use std::collections::BTreeMap;

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::AsyncRead;
use warpwatch_profile::time::Time;
use warpwatch_profile::{Batch, Labels, Profile, ProfileType, Selector};

pub use self::files::TraceFile;
use crate::claims::{damaged, fingerprint};
use crate::connection::within;
use crate::secret::random;
use crate::write::tag;
use crate::{ImportClaim, Store, StoreError};

/// A trace to store.
pub struct NewTrace<'a> {
    /// The request's idempotency key.
    pub key: Option<&'a [u8]>,
    /// A hash of the original.
    pub content: &'a [u8],
    /// What its sender calls it.
    pub name: String,
    /// The labels of its profile.
    pub labels: Labels,
    /// The time to store it under.
    pub time: Time,
    /// That time as the sender wrote it. Unlike `now` once resolved, it is the same in a retry.
    pub written_time: &'a str,
    /// JSON: what a list shows of its report.
    pub headline: String,
    /// Each rank's kernel times, under `labels` and its own.
    pub profiles: Vec<(Labels, Profile)>,
    /// The length of time that they come from.
    pub duration_nanos: u64,
    /// Its files.
    pub files: Vec<(TraceFile, Box<dyn AsyncRead + Send + Sync + Unpin>)>,
}

/// A trace that is stored whole.
#[derive(Clone, Debug, Default, Row, Serialize, Deserialize)]
pub struct StoredTrace {
    /// 32 hexadecimal digits.
    pub id: String,
    generation: u32,
    deleted: bool,
    /// What its sender called it.
    pub name: String,
    labels: Vec<(String, String)>,
    time: i64,
    uploaded: i64,
    /// JSON: what a list shows of its report.
    pub headline: String,
    upload: u64,
    sizes: Vec<(String, u64)>,
}

const TRACES: &str = "SELECT id, generation, deleted, name, labels, time, uploaded, headline, \
                      upload, sizes FROM traces FINAL";

const BATCH: &str = "type = {type:UInt8} AND service = {service:String} \
    AND time = fromUnixTimestamp64Milli({time:Int64}, 'UTC') AND batch = {batch:UInt64}";

const MINUTE: &str = "service = {service:String} \
    AND minute = toDateTime(intDiv({time:Int64}, 60000) * 60)";

impl StoredTrace {
    /// The labels of its profile.
    pub fn labels(&self) -> BTreeMap<String, String> {
        self.labels.iter().cloned().collect()
    }

    /// The time of its profile.
    pub fn time(&self) -> Time {
        Time::saturating(self.time)
    }

    /// When it was stored.
    pub fn uploaded(&self) -> Time {
        Time::saturating(self.uploaded)
    }

    fn batch(&self) -> ImportClaim {
        let hash = Sha256::digest(format!("trace/{}/{}", self.id, self.generation));
        ImportClaim::new(std::array::from_fn(|at| hash[at]), self.time())
    }
}

impl Store {
    /// Stores a trace, unless the same one is there, and gives what is stored.
    ///
    /// Returns `None` if the key is already tied to other content or labels.
    pub async fn add_trace(&self, new: NewTrace<'_>) -> Result<Option<StoredTrace>, StoreError> {
        let Some(id) = self.trace_id(&new).await? else { return Ok(None) };
        let generation = match self.trace_row(&id).await? {
            Some(stored) if !stored.deleted => return Ok(Some(stored)),
            earlier => earlier.map_or(0, |deleted| deleted.generation + 1),
        };
        // Uploads that race, and the retry of one that was cut off, must write the same batch.
        let key = format!("trace/{id}/{generation}");
        let time = self.claim(&key, &new.time.unix_millis().to_string()).await?;
        let mut trace = StoredTrace {
            id,
            generation,
            name: new.name,
            labels: new.labels.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            time: time.parse().map_err(|_| damaged(&key))?,
            uploaded: Time::now().unix_millis(),
            headline: new.headline,
            upload: u64::from_le_bytes(random()),
            ..StoredTrace::default()
        };
        for (file, bytes) in new.files {
            self.write_trace_file(&mut trace, file, bytes).await?;
        }
        self.write(&batch(trace.batch(), new.profiles, new.duration_nanos)).await?;
        self.insert("traces", [trace.clone()]).await?;
        Ok(Some(trace))
    }

    async fn trace_id(&self, new: &NewTrace<'_>) -> Result<Option<String>, StoreError> {
        let content = fingerprint(&[new.content, new.labels.to_string().as_bytes()]);
        let id = fingerprint(&[content.as_bytes(), new.written_time.as_bytes()]);
        let Some(key) = new.key else { return Ok(Some(id)) };
        // The time is not compared, since a client may read its clock again for a retry.
        let key = format!("trace-key/{}", fingerprint(&[key]));
        let first = self.claim(&key, &format!("{content}{id}")).await?;
        Ok(first.strip_prefix(&content).map(str::to_owned))
    }

    async fn trace_row(&self, id: &str) -> Result<Option<StoredTrace>, StoreError> {
        if id.len() != 32 {
            return Ok(None);
        }
        let query = self.query(&format!("{TRACES} WHERE id = {{id:String}}")).param("id", id);
        within(Self::PATIENCE, query.fetch_optional()).await
    }

    /// The trace with an id.
    pub async fn trace(&self, id: &str) -> Result<Option<StoredTrace>, StoreError> {
        Ok(self.trace_row(id).await?.filter(|trace| !trace.deleted))
    }

    /// A page of the traces whose labels a selector matches, the latest upload first.
    pub async fn traces(
        &self,
        selector: &Selector,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<StoredTrace>, StoreError> {
        let sql = format!(
            "WITH labels['service'] AS service {TRACES} WHERE NOT deleted AND $SERIES \
             ORDER BY uploaded DESC, id LIMIT {{limit:UInt64}} OFFSET {{offset:UInt64}}"
        );
        let query = self.selected(&sql, selector).param("limit", limit).param("offset", offset);
        let rows = async { query.fetch_all().await.map_err(StoreError::from_query) };
        within(Self::PATIENCE, rows).await
    }

    /// Deletes a trace, its files and its profile. One that is cut off stays listed, to be repeated.
    pub async fn delete_trace(&self, trace: &StoredTrace) -> Result<(), StoreError> {
        let service = trace.labels().remove("service").unwrap_or_default();
        let ImportClaim { id, start } = trace.batch();
        for sql in [
            format!("DELETE FROM coverage WHERE {BATCH}"),
            format!("DELETE FROM samples WHERE {BATCH}"),
            // The cache keeps the largest sum of a minute, so it has to forget this one.
            format!("DELETE FROM history WHERE {MINUTE} AND type = {{type:UInt8}}"),
            format!("DELETE FROM history_minutes WHERE {MINUTE}"),
            // Unlike DELETE FROM, this frees the space now.
            "ALTER TABLE trace_files DELETE WHERE trace = {id:String}".to_owned(),
        ] {
            let query = (self.query(&sql).with_setting("mutations_sync", "1"))
                .param("id", &trace.id)
                .param("type", ProfileType::GpuTime as u8)
                .param("service", &service)
                .param("time", trace.time)
                .param("batch", tag(id, start));
            within(Self::PATIENCE, query.execute()).await?;
        }
        let (id, generation) = (trace.id.clone(), trace.generation);
        self.insert("traces", [StoredTrace { id, generation, deleted: true, ..Default::default() }])
            .await
    }
}

/// Every kernel in a trace was timed, so the batch is exact: full coverage, and no variance.
fn batch(claim: ImportClaim, profiles: Vec<(Labels, Profile)>, nanos: u64) -> Batch {
    let mut batch = Batch {
        id: claim.id,
        start_unix_nanos: claim.start.unix_nanos(),
        duration_nanos: nanos,
        ..Batch::default()
    };
    for (labels, profile) in profiles.into_iter().filter(|(_, one)| !one.weights.is_empty()) {
        let nodes = batch.stacks.absorb(&profile.stacks);
        let series = batch.series.entry(labels).or_default();
        let samples = series.samples.entry(ProfileType::GpuTime).or_default();
        (samples.coverage.observed_nanos, samples.coverage.elapsed_nanos) = (nanos, nanos);
        samples.coverage.events += profile.total().observations;
        for (node, weight) in profile.weights {
            *samples.weights.entry(nodes[node.index()]).or_default() += weight;
        }
    }
    batch
}
