//! One watched process: its code, its interpreter, its probes and what it has done this interval.

mod address_space;
mod libraries;
mod memory;
mod scope;
mod stack;

use std::collections::BTreeMap;
use std::rc::Rc;

use bytemuck::Zeroable;
use warpwatch_ebpf::python::Memory;
use warpwatch_ebpf::state::{Image, Settings};
use warpwatch_profile::{Node, Weight};

pub use self::address_space::AddressSpace;
pub use self::libraries::{Libraries, Library};
pub use self::memory::ProcessMemory;
pub use self::scope::{Scope, children, is_running};
pub use self::stack::{Copied, Named};
use crate::cuda::{Launches, Probed};
use crate::describe::Description;
use crate::native::Module;
use crate::python::{CodeCache, Interpreter};
use crate::wait::Waits;

/// One program in one process, from its fork or exec to its exec or exit.
pub struct Process {
    pub pid: u32,
    pub image: Image,
    pub memory: ProcessMemory,
    /// Shared with forked children until either maps something new.
    pub space: Rc<AddressSpace>,
    /// The library that holds its interpreter, and what is added to that file's addresses.
    python: Option<(Rc<Library>, u64)>,
    pub codes: CodeCache,
    /// As the probes have them.
    pub settings: Settings,
    pub probed: Probed,
    pub description: Option<Description>,
    pub facts: BTreeMap<String, String>,
    pub rereading: Rereading,

    pub cpu: BTreeMap<Node, Weight>,
    pub waits: Waits,
    pub launches: Launches,
    /// Since when it has been watched in this interval.
    pub since: u64,
    /// Since when it has had CUDA's launch calls in this interval.
    pub cuda_since: Option<u64>,
    /// Whether it has ever been sampled. A node has hundreds of processes that never are.
    pub has_run: bool,
}

/// When a process's mappings are to be read again. Each limit is a multiple of what the last
/// reading cost, which bounds the share of time that a process can make the agent spend on it.
#[derive(Clone, Copy, Default)]
pub struct Rereading {
    /// The probes have seen a change.
    pub is_needed: bool,
    pub last: u64,
    pub cost: u64,
    /// CPU time sampled since the last reading.
    pub sampled: u64,
}

impl Rereading {
    /// When to follow up a change, if no sample asks sooner.
    pub fn due(&self) -> u64 {
        self.last + 50 * self.cost
    }

    /// Whether to read before naming a sample. One library can replace another of the same size
    /// with no change that the probes see, so a busy process is also read now and then.
    pub fn is_due_for_sample(&self, now: u64) -> bool {
        self.is_needed && now >= self.last + 4 * self.cost || self.sampled > 2000 * self.cost
    }
}

impl Process {
    pub fn new(pid: u32, image: Image, since: u64) -> Self {
        Self {
            pid,
            image,
            memory: ProcessMemory(pid),
            space: Rc::default(),
            python: None,
            codes: CodeCache::default(),
            settings: Settings::zeroed(),
            probed: Probed::default(),
            description: None,
            facts: BTreeMap::new(),
            rereading: Rereading::default(),
            cpu: BTreeMap::new(),
            waits: Waits::default(),
            launches: Launches::default(),
            since,
            cuda_since: None,
            has_run: false,
        }
    }

    /// The child of a fork, which has the same code at the same addresses.
    pub fn fork(&self, pid: u32, image: Image, since: u64) -> Self {
        Self {
            space: self.space.clone(),
            python: self.python.clone(),
            settings: self.settings,
            description: self.description.clone(),
            facts: self.facts.clone(),
            rereading: self.rereading,
            ..Self::new(pid, image, since)
        }
    }

    pub fn interpreter(&self) -> Option<(&Interpreter, &Module)> {
        let (library, _) = self.python.as_ref()?;
        Some((library.python.as_ref()?, &library.module))
    }

    /// Whether it is one of the processes that Warpwatch is for, whose waits and facts are recorded.
    pub fn is_job(&self) -> bool {
        self.python.is_some() || self.probed.has_cuda()
    }

    /// Picks the interpreter among the mapped files, and returns the settings with which to walk it.
    pub fn find_interpreter(&mut self) -> Settings {
        let runtime = |(library, bias): &(Rc<Library>, u64)| {
            let interpreter = library.python.as_ref()?;
            Some((interpreter.runtime.wrapping_add(*bias), interpreter.layout?))
        };
        // An extension can pull a second libpython into a static Python, where it never starts.
        let has_started = |loaded: &&(Rc<Library>, u64)| {
            let mut first = [0; 8];
            let list = runtime(loaded)
                .map(|(address, layout)| address.wrapping_add(layout.runtime_interpreters.into()));
            list.is_some_and(|list| self.memory.read(list, &mut first)) && first != [0; 8]
        };
        let candidates = || self.space.loaded().filter(|(library, _)| library.python.is_some());
        self.python = candidates().find(has_started).or_else(|| candidates().next()).cloned();
        let (python_runtime, python) =
            self.python.as_ref().and_then(runtime).unwrap_or((0, Zeroable::zeroed()));
        Settings { python_runtime, python, ..self.settings }
    }
}
