//! Turns a batch into rows, and writes them in an order that is safe to cut off at any point.

use std::collections::BTreeMap;

use clickhouse::Row;
use serde::Serialize;
use warpwatch_profile::time::Time;
use warpwatch_profile::wire::BatchId;
use warpwatch_profile::{Batch, FrameId, StackId, Weight};

use crate::dictionary::service;
use crate::{Store, StoreError};

#[derive(Row, Serialize)]
struct SampleRow {
    r#type: u8,
    service: String,
    stack: u64,
    series: u64,
    time: i64,
    batch: u64,
    value: u64,
    observations: u64,
}

#[derive(Row, Serialize)]
struct CoverageRow {
    r#type: u8,
    service: String,
    series: u64,
    time: i64,
    batch: u64,
    duration_ns: u64,
    observed_ns: u64,
    elapsed_ns: u64,
    events: u64,
    variance: f64,
    total: u64,
    observations: u64,
}

#[derive(Row, Serialize)]
struct MetricRow {
    name: String,
    service: String,
    series: u64,
    time: i64,
    batch: u64,
    duration_ns: u64,
    kind: i32,
    value: f64,
}

#[derive(Row, Serialize)]
struct FactsRow {
    service: String,
    series: u64,
    time: i64,
    batch: u64,
    facts: Vec<(String, String)>,
}

#[derive(Row, Serialize)]
struct HealthRow {
    agent: u64,
    time: i64,
    epoch: u64,
    sequence: u64,
    duration_ns: u64,
    host: String,
    version: String,
    cpu_ns: u64,
    memory_bytes: u64,
    processes: u32,
    stacks: u64,
    failures: Vec<(String, u64)>,
    probe_ns: Option<u64>,
}

#[derive(Row, Serialize)]
struct LostRow {
    agent: u64,
    time: i64,
    epoch: u64,
    sequence: u64,
    duration_ns: u64,
    reason: String,
    totals: Vec<(String, u64)>,
}

#[derive(Default)]
struct Rows {
    samples: Vec<SampleRow>,
    coverage: Vec<CoverageRow>,
    metrics: Vec<MetricRow>,
    facts: Vec<FactsRow>,
    health: Option<HealthRow>,
    lost: Vec<LostRow>,
}

/// A map as ClickHouse's wire format has it.
pub(crate) fn pairs<V: Clone>(map: &BTreeMap<String, V>) -> Vec<(String, V)> {
    map.clone().into_iter().collect()
}

/// Together with the start, this tells a batch from every other. It can never change.
///
/// The sequence and the count of 10 s intervals rise together, so a running agent's tag stays the
/// same and its column compresses to almost nothing.
pub(crate) fn tag(id: BatchId, start: Time) -> u64 {
    let spool = StackId(id.agent).push(FrameId(id.epoch)).0;
    spool.wrapping_add(id.sequence).wrapping_sub(start.unix_millis().unsigned_abs() / 10_000)
}

impl Rows {
    fn new(source: &Batch, start: Time, stack_ids: &[StackId]) -> Self {
        let (time, batch, duration_ns) =
            (start.unix_millis(), tag(source.id, start), source.duration_nanos);
        let mut rows = Self::default();
        for (labels, recorded) in &source.series {
            let (series, service) = (labels.id().0, || service(labels));
            for (profile_type, samples) in &recorded.samples {
                let r#type = *profile_type as u8;
                let seen =
                    samples.weights.iter().filter(|(_, weight)| **weight != Weight::default());
                rows.samples.extend(seen.map(|(node, &Weight { value, observations })| {
                    let stack = stack_ids[node.index()].0;
                    SampleRow {
                        r#type,
                        service: service(),
                        stack,
                        series,
                        time,
                        batch,
                        value,
                        observations,
                    }
                }));
                let sum: Weight = samples.weights.values().copied().sum();
                rows.coverage.push(CoverageRow {
                    r#type,
                    service: service(),
                    series,
                    time,
                    batch,
                    duration_ns,
                    observed_ns: samples.coverage.observed_nanos,
                    elapsed_ns: samples.coverage.elapsed_nanos,
                    events: samples.coverage.events,
                    variance: samples.coverage.variance,
                    total: sum.value,
                    observations: sum.observations,
                });
            }
            rows.metrics.extend(recorded.metrics.iter().map(|metric| {
                let (name, kind, value) = (metric.name.clone(), metric.kind, metric.value);
                MetricRow {
                    name,
                    service: service(),
                    series,
                    time,
                    batch,
                    duration_ns,
                    kind,
                    value,
                }
            }));
            if !recorded.facts.is_empty() {
                let facts = pairs(&recorded.facts);
                rows.facts.push(FactsRow { service: service(), series, time, batch, facts });
            }
        }
        rows.add_health(source, time);
        rows
    }

    fn add_health(&mut self, batch: &Batch, time: i64) {
        let Some(health) = &batch.health else { return };
        let BatchId { agent, epoch, sequence } = batch.id;
        self.health = Some(HealthRow {
            agent,
            time,
            epoch,
            sequence,
            duration_ns: batch.duration_nanos,
            host: health.host.clone(),
            version: health.agent_version.clone(),
            cpu_ns: health.cpu_nanos,
            memory_bytes: health.memory_bytes,
            processes: health.processes,
            stacks: health.stacks,
            failures: pairs(&health.failures),
            probe_ns: health.probe_nanos,
        });
        self.lost.extend(health.lost_batches.iter().map(|lost| {
            let BatchId { epoch, sequence, .. } = lost.id.unwrap_or_default();
            LostRow {
                agent,
                time: Time::saturating(lost.start_unix_nanos / 1_000_000).unix_millis(),
                epoch,
                sequence,
                duration_ns: lost.duration_nanos,
                reason: lost.reason.clone(),
                totals: pairs(&lost.totals),
            }
        }));
    }
}

impl Store {
    /// Stores a batch durably. Writing it again, in whole or after a failure, changes no total.
    pub async fn write(&self, batch: &Batch) -> Result<(), StoreError> {
        let start = Time::from_unix_millis(batch.start_unix_nanos.div_euclid(1_000_000));
        let start = start.ok_or_else(|| {
            StoreError::Invalid(
                "the batch starts outside the years 1970 to 2099; set the clock".into(),
            )
        })?;
        let ids = batch.stacks.ids();
        self.write_dictionaries(batch, start, &ids).await?;
        let rows = Rows::new(batch, start, &ids.1);
        tokio::try_join!(
            self.insert("samples", rows.samples),
            self.insert("metrics", rows.metrics),
            self.insert("facts", rows.facts),
            self.insert("agent_health", rows.health),
            self.insert("lost_batches", rows.lost),
        )?;
        // Last, so that an interval never reads as watched before its samples are there.
        self.insert("coverage", rows.coverage).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_agent_keeps_its_tag_and_two_batches_of_one_moment_do_not_share_one() {
        let at = |agent, epoch, sequence, seconds: i64| {
            tag(BatchId { agent, epoch, sequence }, Time::saturating(seconds * 1000))
        };
        assert_eq!(at(1, 2, 7, 1000), at(1, 2, 8, 1010));
        for other in [at(1, 2, 8, 1000), at(1, 3, 7, 1000), at(2, 1, 7, 1000)] {
            assert_ne!(at(1, 2, 7, 1000), other);
        }
    }
}
