//! Remembers how each process was started, since a process can erase that.
//!
//! Python's `setproctitle`, which vLLM, SGLang and Ray all call, zeroes the whole of the command
//! line and the environment that `/proc` shows. What was read before then is kept. What was not is
//! taken from the parent, when that runs the same interpreter.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::command::{self, Program, is_interpreter};
use super::environment::{self, Environment};
use super::facts::Sites;
use super::procfs::{Folder, Stat};

/// A process that is not asked about for twice this long is forgotten.
const GENERATION: Duration = Duration::from_secs(30);
const MAX_PER_GENERATION: usize = 16_384;
const MAX_ANCESTORS: usize = 8;

/// What stays the same from a process's exec to its end.
#[derive(Debug)]
pub struct Origin {
    started: u64,
    addresses: Option<(u64, u64)>,
    executable: String,
    /// The script's name, or else the executable's.
    pub name: String,
    pub environment: Environment,
    pub sites: Sites,
}

/// The origins of the processes that were described lately.
pub struct Origins {
    recent: HashMap<u32, Arc<Origin>>,
    older: HashMap<u32, Arc<Origin>>,
    turned: Instant,
}

impl Origins {
    pub fn new() -> Self {
        Self { recent: HashMap::new(), older: HashMap::new(), turned: Instant::now() }
    }

    /// None if the process has ended. An ancestor is read only if it is known or `may_read` it.
    pub fn of(
        &mut self,
        pid: u32,
        folder: &Folder,
        may_read: &dyn Fn(u32) -> bool,
    ) -> Option<Arc<Origin>> {
        if self.turned.elapsed() > GENERATION || self.recent.len() >= MAX_PER_GENERATION {
            self.older = mem::take(&mut self.recent);
            self.turned = Instant::now();
        }
        self.find(pid, folder, may_read, MAX_ANCESTORS)
    }

    fn known(&self, pid: u32) -> Option<&Arc<Origin>> {
        self.recent.get(&pid).or_else(|| self.older.get(&pid))
    }

    fn find(
        &mut self,
        pid: u32,
        folder: &Folder,
        may_read: &dyn Fn(u32) -> bool,
        ancestors: usize,
    ) -> Option<Arc<Origin>> {
        let (stat, executable) = (folder.stat()?, folder.executable());
        // A process that is on its way out has lost its executable and its addresses.
        let known = self.known(pid).filter(|known| {
            known.started == stat.started
                && executable.as_ref().is_none_or(|name| *name == known.executable)
                && (stat.environment.is_none() || stat.environment == known.addresses)
        });
        let origin = known.cloned().unwrap_or_else(|| {
            Arc::new(Origin::read(folder, &stat, executable, || {
                let (pid, ancestors) = (stat.parent, ancestors.checked_sub(1)?);
                if may_read(pid) {
                    self.find(pid, &Folder::open(pid)?, may_read, ancestors)
                } else {
                    self.known(pid).filter(|parent| parent.started <= stat.started).cloned()
                }
            }))
        });
        self.recent.insert(pid, Arc::clone(&origin));
        Some(origin)
    }
}

impl Origin {
    fn read(
        folder: &Folder,
        stat: &Stat,
        executable: Option<String>,
        parent: impl FnOnce() -> Option<Arc<Self>>,
    ) -> Self {
        let executable = executable.unwrap_or_else(|| {
            if stat.is_kernel_thread { "kernel".to_owned() } else { stat.short_name.clone() }
        });
        let mut environment = Environment::parse(&folder.read("environ", environment::MAX_BYTES));
        let program = program(folder, &executable);
        let is_nameless = matches!(program, Some(Program::Worker | Program::Titled { .. }));
        let parent = (is_nameless || environment.is_overwritten).then(parent).flatten();
        let parent = parent.filter(|parent| parent.executable == executable);
        if let Some(parent) = parent.as_ref().filter(|_| environment.is_overwritten) {
            environment.inherit(&parent.environment);
        }
        let name = match (program, parent) {
            (None, _) => executable.clone(),
            (Some(Program::Worker | Program::Titled { .. }), Some(parent)) => parent.name.clone(),
            (Some(Program::Named(name) | Program::Titled { family: Some(name), .. }), _) => name,
            _ => "python".to_owned(),
        };
        let (started, addresses, sites) = (stat.started, stat.environment, Sites::default());
        Self { started, addresses, executable, name, environment, sites }
    }

    /// The rank in the process's title, which is set some time after it starts.
    pub fn rank_in_title(&self, folder: &Folder) -> Option<String> {
        match program(folder, &self.executable)? {
            Program::Titled { rank, .. } => rank,
            _ => None,
        }
    }
}

fn program(folder: &Folder, executable: &str) -> Option<Program> {
    is_interpreter(executable).then(|| Program::parse(&folder.read("cmdline", command::MAX_BYTES)))
}
