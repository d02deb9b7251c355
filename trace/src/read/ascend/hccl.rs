//! `communication.json` and `cluster_communication.json`: what each collective spent its time on.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufReader, Read};

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::task::CollectiveName;
use crate::{Nanos, Problem};

/// The key that only these files have.
pub(super) const TIMES: &str = "Communication Time Info";
const LINKS: &str = "Communication Bandwidth Info";

/// One collective, or one send or receive, on one rank.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// Its name, with its serial number.
    pub name: String,
    /// Its operation, as `allreduce`.
    pub operation: String,
    /// Its group, as kernels' names give it.
    pub group: Option<String>,
    /// Its rank, in a cluster's file.
    pub rank: Option<u32>,
    /// From its start to its end.
    pub elapsed: Nanos,
    /// The part in which data moved.
    pub transit: Option<Nanos>,
    /// The part in which it waited for another rank's signal.
    pub wait: Option<Nanos>,
    /// The part in which none of its tasks ran.
    pub idle: Option<Nanos>,
    /// Each kind of link that it used, with the bytes and the time summed over those links.
    pub links: Vec<(String, u64, Nanos)>,
}

#[derive(Deserialize)]
struct Times {
    #[serde(rename = "Elapse Time(ms)")]
    elapsed: Option<f64>,
    #[serde(rename = "Transit Time(ms)")]
    transit: Option<f64>,
    #[serde(rename = "Wait Time(ms)")]
    wait: Option<f64>,
    #[serde(rename = "Idle Time(ms)")]
    idle: Option<f64>,
}

#[derive(Deserialize)]
struct Link {
    #[serde(rename = "Transit Size(MB)")]
    megabytes: Option<f64>,
    #[serde(rename = "Transit Time(ms)")]
    millis: Option<f64>,
}

/// A millisecond has as many nanoseconds as this file's megabyte has bytes.
fn millionths(figure: f64) -> Nanos {
    Nanos::from_f64(figure.max(0.0) * 1e6)
}

impl Transfer {
    /// `path` ends in the operation's key, or in that and a rank.
    fn new(path: &[String], times: &Times, links: BTreeMap<String, Link>) -> Option<Self> {
        let (key, rank) = match path {
            [.., key, rank] if rank.parse::<u32>().is_ok() => (key, rank.parse().ok()),
            _ => (path.last()?, None),
        };
        if key.starts_with("Total") {
            return None;
        }
        let name = key.split_once('@').map_or(key.as_str(), |(name, _)| name);
        let parts = CollectiveName::parse(name);
        let mut links: Vec<_> = (links.into_iter())
            .filter_map(|(kind, link)| {
                let bytes = millionths(link.megabytes?).0.unsigned_abs();
                (bytes > 0).then_some((kind, bytes, millionths(link.millis?)))
            })
            .collect();
        // SDMA is the sum of the links within a server.
        if links.iter().any(|(kind, ..)| ["HCCS", "PCIE", "SIO"].contains(&kind.as_str())) {
            links.retain(|(kind, ..)| kind != "SDMA");
        }
        Some(Self {
            name: name.to_owned(),
            operation: parts.map_or_else(|| name.to_owned(), CollectiveName::torch_operation),
            group: parts.and_then(|parts| parts.group).map(str::to_owned),
            rank,
            elapsed: millionths(times.elapsed?),
            transit: times.transit.map(millionths),
            wait: times.wait.map(millionths),
            idle: times.idle.map(millionths),
            links,
        })
    }
}

/// Walks down through steps, groups and operations without holding the file, which can be large.
#[derive(Default)]
struct Walk {
    path: Vec<String>,
    found: Vec<Transfer>,
}

/// A cluster's file nests group, step, operation and rank.
const DEPTH: usize = 4;

impl<'de> DeserializeSeed<'de> for &mut Walk {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of steps or operations")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (mut times, mut links) = (None, BTreeMap::new());
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                TIMES => times = Some(map.next_value()?),
                LINKS => links = map.next_value()?,
                _ if self.path.len() == DEPTH || times.is_some() => {
                    map.next_value::<IgnoredAny>()?;
                }
                _ => {
                    self.path.push(key);
                    map.next_value_seed(&mut *self)?;
                    self.path.pop();
                }
            }
        }
        self.found.extend(times.and_then(|times| Transfer::new(&self.path, &times, links)));
        Ok(())
    }
}

pub(super) fn read(bytes: impl Read) -> Result<Vec<Transfer>, Problem> {
    let mut walk = Walk::default();
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(bytes));
    match walk.deserialize(&mut json) {
        Ok(()) => Ok(walk.found),
        Err(error) if error.is_io() => Err(std::io::Error::from(error).into()),
        Err(error) => Err(Problem::Malformed(format!("cannot read this record of HCCL: {error}"))),
    }
}
