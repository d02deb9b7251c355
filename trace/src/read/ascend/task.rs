//! Work on an NPU, as both the kernel table and the trace view describe it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Nanos;
use crate::intervals::{Intervals, Span};
use crate::timeline::{Name, Names, WorkKind};

/// The part of the chip that ran a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Core {
    /// An AI Core.
    AiCore,
    /// A vector core.
    Vector,
    /// Cube and vector cores together.
    Mix,
    /// The chip's Arm cores, which run what has no AI Core kernel.
    AiCpu,
    /// HCCL.
    Communication,
    /// Another unit, such as the random-number engine.
    Other,
}

/// Each core, by part of an `Accelerator Core` or `Task Type` with no underscores.
const CORES: [(&str, Core); 10] = [
    ("hccl", Core::Communication),
    ("communication", Core::Communication),
    ("aicpu", Core::AiCpu),
    ("mix", Core::Mix),
    ("aiv", Core::Vector),
    ("aicore", Core::AiCore),
    ("dsa", Core::Other),
    ("dvpp", Core::Other),
    ("ffts", Core::Other),
    ("simt", Core::Other),
];

impl Core {
    /// The core that the profiler's word stands for, unless the word is not for a computing unit.
    pub(super) fn named(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase().replace(['_', ' '], "");
        CORES.iter().find(|(part, _)| word.contains(part)).map(|(_, core)| *core)
    }

    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::AiCore => "AI Core",
            Self::Vector => "vector core",
            Self::Mix => "mix",
            Self::AiCpu => "AI CPU",
            Self::Communication => "HCCL",
            Self::Other => "other",
        }
    }
}

/// The time that each kind of pipeline was busy. They run at once, so the times do not add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Pipelines {
    /// Matrix multiplication.
    #[serde(rename = "cube_us")]
    pub cube: Nanos,
    /// Vector arithmetic.
    #[serde(rename = "vector_us")]
    pub vector: Nanos,
    /// The busiest of the pipelines that move data.
    #[serde(rename = "memory_us")]
    pub memory: Nanos,
    /// Addresses, loops and the issue of instructions.
    #[serde(rename = "scalar_us")]
    pub scalar: Nanos,
}

/// What an Ascend profile adds to a piece of work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// Where it ran.
    pub core: Option<Core>,
    /// Its `Step Id`.
    pub step: Option<u64>,
    /// Its `Wait Time`: the time from the end of the task before it to its own start.
    pub wait: Option<Nanos>,
    /// Its hardware counters.
    pub pipelines: Option<Pipelines>,
    /// When CANN handed it to the device, which can be long after the operator queued it.
    pub issued: Option<Nanos>,
}

/// A row of the kernel table, or an event of the trace view.
#[derive(Clone, Copy, Debug)]
pub(super) struct Task {
    pub span: Span,
    /// As the file has it. A collective's holds its serial number.
    pub name: Name,
    pub kind: WorkKind,
    pub operator: Option<Name>,
    pub device: Option<u32>,
    pub stream: Option<u64>,
    pub place: u32,
    pub bytes: Option<u64>,
    pub group_size: Option<u32>,
    /// Shared with the host event that launched it.
    pub correlation: Option<u64>,
    pub facts: Facts,
}

impl Task {
    pub fn kernel(name: Name, span: Span, place: u32) -> Self {
        Self {
            span,
            name,
            kind: WorkKind::Kernel,
            operator: None,
            device: None,
            stream: None,
            place,
            bytes: None,
            group_size: None,
            correlation: None,
            facts: Facts::default(),
        }
    }
}

/// The parts of a name such as `hcom_allReduce__271_0_1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CollectiveName<'a> {
    /// `allReduce`.
    pub operation: &'a str,
    /// `271`: the end of the group's hash, which all its ranks share.
    pub group: Option<&'a str>,
}

impl<'a> CollectiveName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (prefix, rest) = name.split_once('_')?;
        if !prefix.eq_ignore_ascii_case("hcom") {
            return None;
        }
        let (operation, rest) = rest.split_once('_').unwrap_or((rest, ""));
        let group = rest.trim_start_matches('_').split_once('_').map(|(group, _)| group);
        Some(Self {
            operation,
            group: group.filter(|group| group.bytes().all(|byte| byte.is_ascii_digit())),
        })
    }

    /// The operation as PyTorch names it.
    pub fn torch_operation(self) -> String {
        self.operation.to_ascii_lowercase().replace("receive", "recv")
    }
}

/// Marks HCCL's tasks as communication, and drops the kernels that carry out a collective which
/// has a task of its own.
pub(super) fn drop_repeats(tasks: &mut Vec<Task>, names: &Names, timed: bool) {
    let (whole, carrier): (Vec<_>, Vec<_>) = (names.iter())
        .map(|(_, name)| {
            let collective = CollectiveName::parse(name);
            let carries = name.ends_with("AivKernel") || name.ends_with("AicpuKernel");
            (collective.is_some_and(|parts| parts.group.is_some()), carries || collective.is_some())
        })
        .unzip();
    let mut spans = BTreeMap::<_, Vec<_>>::new();
    for task in tasks.iter_mut().filter(|task| carrier[task.name.index()]) {
        task.facts.core = Some(Core::Communication);
        if whole[task.name.index()] {
            spans.entry(task.device).or_default().push(task.span);
        }
    }
    let covered: BTreeMap<_, Intervals> =
        spans.into_iter().map(|(device, spans)| (device, spans.into_iter().collect())).collect();
    tasks.retain(|task| {
        let may_repeat = task.facts.core == Some(Core::Communication) && !whole[task.name.index()];
        let Some(covered) = covered.get(&task.device).filter(|_| may_repeat) else { return true };
        let middle = task.span.start + task.span.length().per(2);
        timed && covered.within(Span::lasting(middle, Nanos(1))).next().is_none()
    });
}
