//! An engine's traces, read through the server and the agent on the engine's node.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use warpwatch_profile::engine_files::EngineFile;
use warpwatch_query_api::EngineFilesReply;
use warpwatch_serving::{Address, Error, Place, Source};

use crate::client;

/// A file's time is coarse, and its node's clock is not quite the server's.
const BEGINNING: &str = "now-10s";

#[derive(Deserialize)]
struct Agents {
    agents: Vec<Agent>,
}

#[derive(Deserialize)]
struct Agent {
    id: String,
    host: String,
    connected: bool,
}

pub struct ThroughAgent<'a> {
    client: &'a client::Args,
    id: String,
    pub port: Option<u16>,
    pub selector: String,
    /// The first reply fixes it, so that every list covers the same files.
    since: RefCell<String>,
}

impl<'a> ThroughAgent<'a> {
    /// Picks the agent that is named, else the one on the URL's host, else the only one.
    pub fn find(client: &'a client::Args, named: Option<&str>, url: &Address) -> Result<Self> {
        let Agents { mut agents } = serde_json::from_slice(&client.get("agents", &[])?)?;
        agents.retain(|agent| agent.connected);
        let own_host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let name = named.unwrap_or(if url.is_local() { own_host.trim() } else { url.host() });
        let short = |host: &'_ str| host.split('.').next().unwrap_or_default().to_ascii_lowercase();
        let is_named = |agent: &&Agent| {
            let is_short = !name.contains('.') || !agent.host.contains('.');
            agent.id == name
                || agent.host == name
                || (is_short && short(&agent.host) == short(name))
        };
        let id = match (&agents.iter().filter(is_named).collect::<Vec<_>>()[..], &agents[..]) {
            ([agent], _) => agent.id.clone(),
            ([], [only]) if named.is_none() => only.id.clone(),
            ([], _) => {
                bail!("no connected agent is named {name:?}; give a host or an id with --agent")
            }
            _ => bail!("several agents are named {name:?}; give the id of one with --agent"),
        };
        Ok(Self {
            client,
            id,
            port: None,
            selector: String::new(),
            since: BEGINNING.to_owned().into(),
        })
    }

    fn ask(&self, place: &Place, more: &[(&str, &str)]) -> Result<Vec<u8>> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("port", &self.port.unwrap_or(place.port).to_string())
            .append_pair("folder", &place.path().unwrap_or_default())
            .append_pair("since", &self.since.borrow())
            .append_pair("query", &self.selector)
            .extend_pairs(more)
            .finish();
        self.client.post(&format!("agents/{}/engine-files?{query}", self.id))
    }

    fn try_list(&self, place: &Place) -> Result<Vec<EngineFile>> {
        let EngineFilesReply { since, files } = serde_json::from_slice(&self.ask(place, &[])?)?;
        self.since.replace(since);
        Ok(files)
    }

    fn try_copy(&self, place: &Place, file: &EngineFile, to: &mut File) -> Result<()> {
        let mut offset = 0;
        while offset < file.bytes {
            let range =
                self.ask(place, &[("file", &file.name), ("offset", &offset.to_string())])?;
            // It has shrunk, which the next list shows.
            if range.is_empty() {
                break;
            }
            to.write_all(&range).context("cannot write its copy")?;
            offset += range.len() as u64;
        }
        Ok(())
    }
}

fn failure(error: &anyhow::Error) -> Error {
    Error::Files(format!("cannot get the traces through the agent: {error:#}; or use --trace-dir"))
}

impl Source for ThroughAgent<'_> {
    fn list(&self, place: &Place) -> Result<Vec<EngineFile>, Error> {
        self.try_list(place).map_err(|error| failure(&error))
    }

    fn copy(&self, place: &Place, file: &EngineFile, to: &mut File) -> Result<(), Error> {
        self.try_copy(place, file, to).map_err(|error| failure(&error))
    }
}
