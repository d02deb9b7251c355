//! One watched process: its code, its interpreter, its probes and what it has done this interval.

mod address_space;
pub mod files;
mod gpu;
mod libraries;
mod memory;
mod rereading;
mod scope;
mod stack;

use std::collections::BTreeMap;
use std::rc::Rc;

use bytemuck::Zeroable;
use warpwatch_ebpf::python::Memory;
use warpwatch_ebpf::state::{Image, Settings};
use warpwatch_profile::{Node, Weight};

pub use self::address_space::AddressSpace;
pub use self::gpu::Gpu;
pub use self::libraries::{Libraries, Library};
pub use self::memory::ProcessMemory;
use self::rereading::Rereading;
pub use self::scope::{Scope, children, is_running, parent, thread_id_inside, threads};
pub use self::stack::{Copied, Named};

use crate::describe::{Describer, Description};
use crate::kernel::Maps;
use crate::native::Module;
use crate::python::{CodeCache, Interpreter};
use crate::wait::Waits;

/// One program in one process, from its fork or exec to its exec or exit.
pub struct Process {
    pub pid: u32,
    pub image: Image,
    pub memory: ProcessMemory,
    /// A thread that was alive lately, to read through if the first one has exited.
    pub last_thread: u32,
    /// Shared with forked children until either maps something new.
    pub space: Rc<AddressSpace>,
    /// The library that holds its interpreter, and what is added to that file's addresses.
    python: Option<(Rc<Library>, u64)>,
    pub codes: CodeCache,
    /// As the probes have them.
    pub settings: Settings,
    pub gpu: Option<Gpu>,
    /// It was forked from a process that had launched, so the driver refuses all its calls.
    pub cannot_use_cuda: bool,
    pub description: Option<Description>,
    pub facts: BTreeMap<String, String>,
    /// How many more times to gather its facts soon, since it has loaded a library.
    pub facts_due: u8,
    pub rereading: Rereading,

    pub cpu: BTreeMap<Node, Weight>,
    pub waits: Waits,

    /// Since when it has been watched in this interval.
    pub since: u64,

    /// Whether it has ever been sampled. A node has hundreds of processes that never are.
    pub has_run: bool,
}

impl Process {
    pub fn new(pid: u32, image: Image, since: u64) -> Self {
        Self {
            pid,
            image,
            memory: ProcessMemory(pid),
            last_thread: pid,
            space: Rc::default(),
            python: None,
            codes: CodeCache::default(),
            settings: Settings::zeroed(),
            gpu: None,
            cannot_use_cuda: false,
            description: None,
            facts: BTreeMap::new(),
            facts_due: 0,
            rereading: Rereading::default(),
            cpu: BTreeMap::new(),
            waits: Waits::default(),

            since,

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
            cannot_use_cuda: self.cannot_use_cuda
                || self.gpu.as_ref().is_some_and(|gpu| gpu.activity.has_launched),
            waits: Waits::timed_since(self.waits.since.map(|_| since)),
            ..Self::new(pid, image, since)
        }
    }

    pub fn interpreter(&self) -> Option<(&Interpreter, &Module)> {
        let (library, _) = self.python.as_ref()?;
        Some((library.python.as_ref()?, &library.module))
    }

    /// Whether it is one of the processes that Warpwatch is for, whose waits and facts are recorded.
    pub fn is_job(&self) -> bool {
        self.python.is_some() || self.gpu.is_some()
    }

    /// Brings its labels and facts up to date: a title can change, and a pod be learned of late.
    pub fn describe_again(&mut self, describer: &mut Describer, maps: &Maps) {
        let is_watched = |pid| maps.image(pid).is_some();
        let Some(description) = describer.describe_with_ancestors(self.pid, &is_watched) else {
            return;
        };
        let facts =
            self.is_job().then(|| describer.facts(self.pid, &description, &self.space.paths()));
        if maps.image(self.pid) == Some(self.image) {
            (self.description, self.facts) = (Some(description), facts.unwrap_or_default());
        }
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
