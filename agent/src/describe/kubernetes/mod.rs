//! Keeps a copy of this node's pods, on a thread of its own.

mod api;
mod pod;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

pub use api::Api;
use api::{ApiError, Event};
pub use pod::Pod;

use super::cgroup::Placement;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// The pods of this node, by uid. They stay as they were while the API cannot be reached.
#[derive(Default)]
pub struct Pods(Mutex<HashMap<String, Arc<Pod>>>);

impl Pods {
    /// Starts to follow the API. That ends some time after the result is dropped.
    pub fn follow(api: Api) -> Arc<Self> {
        let pods = Arc::new(Self::default());
        let mut follower = Follower { api, pods: Arc::clone(&pods), version: None };
        let thread = thread::Builder::new().name("pods".to_owned()).spawn(move || follower.run());
        if let Err(error) = thread {
            tracing::warn!("cannot start a thread, so pods will not be named: {error}");
        }
        pods
    }

    /// The pod that a process runs in.
    pub fn find(&self, placement: &Placement) -> Option<Arc<Pod>> {
        let pods = self.lock();
        // A static pod's cgroup has another uid than the API gives it.
        let by_container = || {
            let id = placement.container.as_ref()?;
            pods.values().find(|pod| pod.container(id).is_some())
        };
        placement.pod_uid.as_ref().and_then(|uid| pods.get(uid)).or_else(by_container).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Pod>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Follower {
    api: Api,
    pods: Arc<Pods>,
    /// What the copy is up to date with. None when it must be listed afresh.
    version: Option<String>,
}

impl Follower {
    fn run(&mut self) {
        let (mut pause, mut has_warned) = (SHORTEST_PAUSE, false);
        while Arc::strong_count(&self.pods) > 1 {
            let outcome = self.watch_once();
            if let Err(error) = &outcome
                && !has_warned
            {
                let url = &self.api.url;
                tracing::warn!("cannot get this node's pods from {url}, and will retry: {error}");
            }
            has_warned = outcome.is_err();
            let is_healthy = self.version.is_some();
            pause = if is_healthy { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
            // At random, so that a fleet does not come back to a restarted server all at once.
            thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        }
    }

    fn watch_once(&mut self) -> Result<(), ApiError> {
        let mut version = self.version.take().map_or_else(|| self.list(), Ok)?;
        for event in self.api.watch(&version)? {
            match event? {
                Event::Added(pod) | Event::Modified(pod) => {
                    version.clone_from(&pod.resource_version);
                    self.pods.lock().insert(pod.uid.clone(), Arc::new(pod));
                }
                Event::Deleted(pod) => {
                    self.pods.lock().remove(&pod.uid);
                    version = pod.resource_version;
                }
                Event::Bookmark(mark) => version = mark.resource_version,
                Event::Error(_) => return Ok(()),
            }
        }
        self.version = Some(version);
        Ok(())
    }

    fn list(&self) -> Result<String, ApiError> {
        let list = self.api.list()?;
        let pods = list.items.into_iter().map(|pod| (pod.uid.clone(), Arc::new(pod))).collect();
        *self.pods.lock() = pods;
        Ok(list.metadata.resource_version)
    }
}
