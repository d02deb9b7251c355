//! One process's dump, and what in it says where the process is.
//!
//! Ranks that are in the same place differ in much else: how many idle threads they have, the
//! addresses in libraries with no symbols, and where a spinning wait happened to be caught.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use warpwatch_profile::{Frame, FrameKind};

use crate::diagnose::causes::culprit;
use crate::diagnose::wording;
use crate::roles::{Role, is_own_code};

/// How much of a process's dump is kept.
const MOST_STACKS: usize = 64;
const LONGEST_FRAME: usize = 500;
const MOST_FRAMES: usize = 400;

/// The files in which a Python thread waits for something to do.
const IDLE_FILES: [&str; 8] = [
    "/threading.py",
    "/queue.py",
    "/selectors.py",
    "/socket.py",
    "/ssl.py",
    "/concurrent/futures/thread.py",
    "/multiprocessing/connection.py",
    "/multiprocessing/queues.py",
];
/// The files of the processes that a job runs beside its ranks, and that inherit their labels.
const HELPER_FILES: [&str; 5] = [
    "torch/utils/data/_utils/worker.py",
    "torch/distributed/launcher/api.py",
    "torch/_inductor/compile_worker/subproc_pool.py",
    "multiprocessing/resource_tracker.py",
    "deepspeed/launcher/launch.py",
];
/// How the names begin of the libraries in which a wait spins or sleeps.
const PLUMBING: [&str; 6] =
    ["libc.so", "libc-", "libpthread", "libcuda.so", "[vdso]", "linux-vdso"];

/// What `warpwatch dump --pid P --format json` prints, for one process.
#[derive(Deserialize)]
pub struct Dump {
    threads: Vec<Thread>,
}

#[derive(Deserialize)]
struct Thread {
    pid: u32,
    tid: u32,
    name: String,
    state: String,
    holds_gil: bool,
    frames: Vec<String>,
}

/// The threads of one process that have the same stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = DumpThreads)]
pub struct Threads {
    /// The first one's name.
    pub name: String,
    /// How many there are.
    pub count: usize,
    /// Such as `running` or `waiting for a lock`.
    pub state: String,
    /// Whether it holds the GIL.
    pub holds_gil: bool,
    /// Whether it is the main thread or at work, and so counts in the grouping.
    pub working: bool,
    /// In their folded form, root first.
    pub frames: Vec<String>,
}

/// Where a process is.
pub(super) struct Whereabouts {
    /// The same for processes that are in the same place.
    pub id: String,
    /// In words.
    pub place: String,
    /// Whether it waits for the device or for other ranks.
    pub waits: bool,
    /// Whether it is a launcher, a loader's worker or the like.
    pub is_helper: bool,
    /// Whether any working thread's stack was read.
    pub is_known: bool,
    /// The working ones first.
    pub threads: Vec<Threads>,
}

fn is_python(frame: &Frame) -> bool {
    frame.kind == FrameKind::Python
}

/// A call that waits for the device or for other ranks.
fn is_wait(frame: &Frame) -> bool {
    let is_collective = || {
        (frame.name.starts_with("nccl") && frame.file.starts_with("libnccl"))
            || (frame.name.starts_with("c10d::") && frame.name.ends_with("::wait"))
    };
    frame.is_waiting_call() || (frame.kind == FrameKind::Native && is_collective())
}

/// The frames that say where a thread is: its Python, and then the outermost call that waits.
/// With no Python, the program's named functions stand in for it.
fn landmarks(stack: &[Frame]) -> Vec<&Frame> {
    let native = stack.iter().rposition(is_python).map_or(0, |last| last + 1);
    let wait = stack[native..].iter().position(is_wait).map(|at| native + at);
    let counts = |frame: &&Frame| match frame.kind {
        FrameKind::Native if native == 0 => {
            !frame.name.starts_with("0x") && !PLUMBING.iter().any(|it| frame.file.starts_with(it))
        }
        kind => kind == FrameKind::Python,
    };
    let outer = stack[..wait.unwrap_or(stack.len())].iter().filter(counts);
    outer.chain(wait.map(|at| &stack[at])).collect()
}

fn is_idle(stack: &[Frame]) -> bool {
    let innermost = stack.iter().rfind(|frame| is_python(frame));
    Role::of_stack(stack) == Some(Role::Idle)
        || innermost.is_some_and(|frame| IDLE_FILES.iter().any(|file| frame.file.ends_with(file)))
}

/// Whether a thread other than the main one says anything of where the process is.
fn is_working(thread: &Thread, stack: &[Frame], main_is_idle: bool) -> bool {
    // Monitors and loggers sleep between their rounds, and rank 0 has more of them than the others.
    let is_resting = ["sleeping", "waiting for I/O readiness"].contains(&thread.state.as_str());
    stack.iter().any(Frame::is_waiting_call)
        || (stack.iter().any(is_own_code) && !is_idle(stack) && (main_is_idle || !is_resting))
}

fn place(thread: &Thread, marks: &[&Frame]) -> String {
    let Some(blamed) = culprit(marks) else { return "its stack could not be read".into() };
    let [outer, inner] = [blamed, marks[marks.len() - 1]].map(|it| wording::frame(&it.to_string()));
    match marks[marks.len() - 1] {
        last if is_wait(last) && last != blamed => format!("{outer}, waiting in {inner}"),
        last if last != blamed => format!("{outer}, {} in {inner}", thread.state),
        _ => format!("{outer}, {}", thread.state),
    }
}

fn cut(text: &str) -> String {
    text.chars().take(LONGEST_FRAME).collect()
}

impl Dump {
    /// `None` if it has no thread.
    pub(super) fn whereabouts(&self) -> Option<Whereabouts> {
        let main = self.threads.iter().position(|thread| thread.tid == thread.pid).unwrap_or(0);
        let parse = |thread: &Thread| thread.frames.iter().map(|it| Frame::parse(it)).collect();
        let stacks: Vec<Vec<_>> = self.threads.iter().map(parse).collect();
        let main_is_idle = is_idle(stacks.get(main)?);
        let others = (0..stacks.len())
            .filter(|at| *at != main && is_working(&self.threads[*at], &stacks[*at], main_is_idle));
        let mut working: Vec<_> = [main].into_iter().chain(others).collect();
        // A main thread that only joins another says less than that one.
        if main_is_idle || stacks[main].is_empty() {
            working.rotate_left(1);
        }
        let marks: Vec<_> = working.iter().map(|at| landmarks(&stacks[*at])).collect();

        // Nodes may hold the same code in different folders.
        let key = |frame: &&Frame| {
            format!("{} {} {}", frame.name, frame.file.rsplit('/').next().unwrap_or(""), frame.line)
        };
        let places: BTreeSet<Vec<_>> =
            marks.iter().map(|marks| marks.iter().map(key).collect()).collect();
        let waits = |frame: &&Frame| is_wait(frame) || frame.file.ends_with("distributed_c10d.py");
        let is_helper = |frame: &Frame| HELPER_FILES.iter().any(|file| frame.file.ends_with(file));
        Some(Whereabouts {
            id: hex::encode(&Sha256::digest(serde_json::json!(places).to_string())[..8]),
            place: cut(&place(&self.threads[working[0]], &marks[0])),
            waits: marks.iter().flatten().any(waits),
            is_helper: stacks[main].iter().any(is_helper),
            is_known: marks.iter().any(|marks| !marks.is_empty()),
            threads: self.merged(&working),
        })
    }

    fn merged(&self, working: &[usize]) -> Vec<Threads> {
        let is_working: BTreeSet<_> = working.iter().collect();
        let rest = (0..self.threads.len()).filter(|at| !is_working.contains(at));
        let (mut merged, mut seen) = (Vec::<Threads>::new(), HashMap::new());
        for at in working.iter().copied().chain(rest) {
            let Thread { name, state, holds_gil, frames, .. } = &self.threads[at];
            let index = *seen.entry((state, holds_gil, frames)).or_insert(merged.len());
            if let Some(same) = merged.get_mut(index) {
                same.count += 1;
            } else if index < MOST_STACKS {
                let dropped = frames.len().saturating_sub(MOST_FRAMES);
                let marker = (dropped > 0).then(|| Frame::TRUNCATED.to_owned());
                merged.push(Threads {
                    name: cut(name),
                    count: 1,
                    state: cut(state),
                    holds_gil: *holds_gil,
                    working: is_working.contains(&at),
                    frames: marker
                        .into_iter()
                        .chain(frames[dropped..].iter().map(|it| cut(it)))
                        .collect(),
                });
            }
        }
        merged
    }
}
