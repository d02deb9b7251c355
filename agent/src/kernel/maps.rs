//! The maps that the agent shares with the probes.

use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray};
use bytemuck::{Pod, Zeroable};
use warpwatch_ebpf::call::{Count, CountKey, class};
use warpwatch_ebpf::sampling::WaitWindow;
use warpwatch_ebpf::state::{Image, Loss, Process, Settings, Spent, Thread};

const ONLY_IF_ABSENT: u64 = 1;

/// Lets aya copy a type of the shared crate, which knows nothing of aya.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: both traits promise the same: no padding, and any bytes are valid.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

pub fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M, MapError> {
    ebpf.take_map(name).ok_or_else(|| MapError::InvalidName { name: name.to_owned() })?.try_into()
}

pub struct Maps {
    processes: HashMap<MapData, u32, Plain<Process>>,
    settings: HashMap<MapData, Plain<Image>, Plain<Settings>>,
    threads: HashMap<MapData, u64, Plain<Thread>>,
    counts: HashMap<MapData, Plain<CountKey>, Plain<Count>>,
    losses: PerCpuArray<MapData, u64>,
    wait_window: Array<MapData, Plain<WaitWindow>>,
    spent: PerCpuArray<MapData, Plain<Spent>>,
    last_image: u64,
}

impl Maps {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self, MapError> {
        let mut wait_window: Array<_, _> = take(ebpf, "WAIT_WINDOW")?;
        wait_window.set(0, Plain(WaitWindow::since(0)), 0)?;
        Ok(Self {
            wait_window,
            spent: take(ebpf, "SPENT")?,
            processes: take(ebpf, "PROCESSES")?,
            settings: take(ebpf, "SETTINGS")?,
            threads: take(ebpf, "THREADS")?,
            counts: take(ebpf, "COUNTS")?,
            losses: take(ebpf, "LOSSES")?,
            last_image: Image::FIRST_OF_AGENT,
        })
    }

    /// Starts watching a process. Returns `None` if it is watched already, or there is no room.
    pub fn watch(&mut self, pid: u32) -> Option<Image> {
        self.last_image += 1;
        let process = Process { image: Image(self.last_image), ..Process::zeroed() };
        self.processes.insert(pid, Plain(process), ONLY_IF_ABSENT).ok().map(|()| process.image)
    }

    pub fn unwatch(&mut self, pid: u32) {
        self.processes.remove(&pid).ok();
    }

    /// What a watched process is running now, which may be newer than the records read so far.
    pub fn image(&self, pid: u32) -> Option<Image> {
        self.processes.get(&pid, 0).ok().map(|process| process.0.image)
    }

    /// Every watched process. One that is added or removed meanwhile may be missed or repeated.
    pub fn watched(&self) -> Vec<(u32, Image)> {
        self.processes.iter().flatten().map(|(pid, process)| (pid, process.0.image)).collect()
    }

    /// Says whether there was room.
    pub fn configure(&mut self, image: Image, settings: Settings) -> bool {
        self.settings.insert(Plain(image), Plain(settings), 0).is_ok()
    }

    pub fn unconfigure(&mut self, image: Image) {
        self.settings.remove(&Plain(image)).ok();
    }

    /// Makes sure that an image's calls are counted even when the map is full.
    pub fn reserve_overflow(&mut self, image: Image) {
        for class in 0..=class::COLLECTIVE {
            let key = CountKey { image, class: class.into(), subject: CountKey::OVERFLOW };
            self.counts.insert(Plain(key), Plain(Count::default()), ONLY_IF_ABSENT).ok();
        }
    }

    /// What has been counted since each process was first probed.
    pub fn counts(&self) -> Vec<(CountKey, Count)> {
        self.counts.iter().flatten().map(|(key, count)| (key.0, count.0)).collect()
    }

    pub fn forget_count(&mut self, key: CountKey) {
        self.counts.remove(&Plain(key)).ok();
    }

    pub fn set_wait_window(&mut self, window: WaitWindow) {
        self.wait_window.set(0, Plain(window), 0).ok();
    }

    /// What samples and the probes on context switches have taken from each CPU so far.
    pub fn spent(&self) -> Vec<Spent> {
        self.spent.get(&0, 0).map_or(Vec::new(), |cpus| cpus.iter().map(|spent| spent.0).collect())
    }

    /// The entries in use in each map.
    pub fn entries(&self) -> Vec<(&'static str, usize)> {
        vec![
            ("processes", self.processes.keys().count()),
            ("settings", self.settings.keys().count()),
            ("threads", self.threads.keys().count()),
            ("counts", self.counts.keys().count()),
        ]
    }

    /// How often the probes have lost something since they were loaded.
    pub fn losses(&self, loss: Loss) -> u64 {
        self.losses.get(&(loss as u32), 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }
}
