//! `trace_view.json` and `msprof_*.json`: Chrome traces in which a process's name, which comes late
//! in the file, tells what its events are.

use std::collections::BTreeMap;
use std::io::Read;

use rustc_hash::FxHashMap;

use super::host::{Host, Moment, Track};
use super::task::{CollectiveName, Core, Task};
use crate::Problem;
use crate::intervals::Span;
use crate::read::chrome::{self, Event, Field};
use crate::timeline::{Builder, Name, Names, WorkKind};

/// The bytes of an element, by the end of HCCL's name for its type.
const ELEMENTS: [(&str, u64); 5] = [("128", 16), ("64", 8), ("32", 4), ("16", 2), ("8", 1)];
/// A copy's direction as the profiler writes it, and as other traces do.
const DIRECTIONS: [(&str, &str); 3] =
    [("host to device", "HtoD"), ("device to host", "DtoH"), ("device to device", "DtoD")];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Flow {
    /// From a PyTorch operator to its task.
    Torch,
    /// From CANN's launch to the task.
    Cann,
}

#[derive(Default)]
struct Process {
    name: String,
    device: Option<u32>,
}

#[derive(Default)]
struct View {
    /// The texts of pids and tids.
    ids: Names,
    processes: BTreeMap<Name, Process>,
    /// Events that are work, if their process turns out to be a device's.
    tasks: Vec<(Track, Task)>,
    starts: FxHashMap<(Flow, u128), Moment>,
    ends: FxHashMap<(Flow, Moment), u128>,
    host: Host,
    unreadable: u64,
}

/// Adds the host's events to `builder`, and gives the devices' work.
pub(super) fn read(bytes: &mut dyn Read, builder: &mut Builder) -> Result<Vec<Task>, Problem> {
    let mut view = View::default();
    let names = &mut builder.timeline.names;
    let scanned = chrome::scan(bytes, |event| view.take(event, names))?;
    scanned.record_in(&mut builder.timeline.source);
    builder.timeline.source.skipped_events += view.unreadable;
    Ok(view.finish(builder))
}

impl View {
    fn track(&mut self, event: &Event) -> Track {
        Track { pid: self.ids.intern(event.pid.plain()), tid: self.ids.intern(event.tid.plain()) }
    }

    fn take(&mut self, event: &Event, names: &mut Names) {
        match event.phase.plain() {
            "M" => self.describe(event),
            "s" | "f" => _ = self.flow(event),
            "X" => {
                let Some((start, length)) = event.time.micros().zip(event.duration.micros()) else {
                    self.unreadable += 1;
                    return;
                };
                let (track, span) = (self.track(event), Span::lasting(start, length));
                if !self.host.take(event, track, span, names) {
                    self.tasks.extend(task(event, span, names).map(|task| (track, task)));
                }
            }
            _ => {}
        }
    }

    fn describe(&mut self, event: &Event) {
        let pid = self.track(event).pid;
        let process = self.processes.entry(pid).or_default();
        let [name, labels] = event.args.pick(["name", "labels"]);
        match event.name.plain() {
            "process_name" => process.name = name.text().into_owned(),
            "process_labels" => {
                let number = labels.plain().strip_prefix("NPU");
                process.device = number.and_then(|number| number.trim().parse().ok());
            }
            _ => {}
        }
    }

    fn flow(&mut self, event: &Event) -> Option<()> {
        let flow = match (event.category.plain(), event.name.plain()) {
            ("async_npu", _) | (_, "torch_to_npu") => Flow::Torch,
            ("HostToDevice", _) => Flow::Cann,
            _ => return None,
        };
        let id = event.id.plain();
        let id = id.parse().unwrap_or_else(|_| xxhash_rust::xxh3::xxh3_128(id.as_bytes()));
        let moment = (self.track(event), event.time.micros()?);
        if event.phase.plain() == "s" {
            self.starts.insert((flow, id), moment);
        } else {
            self.ends.insert((flow, moment), id);
        }
        Some(())
    }

    fn finish(mut self, builder: &mut Builder) -> Vec<Task> {
        let mut tasks = Vec::new();
        for (track, mut task) in self.tasks {
            let Some(process) = self.processes.get(&track.pid) else { continue };
            match process.name.as_str() {
                "Ascend Hardware" => task.stream = self.ids[track.tid].parse().ok(),
                // The other events there are the parts of a collective.
                "HCCL" | "Communication" if task.facts.core == Some(Core::Communication) => {}
                _ => continue,
            }
            let [torch, cann] = [Flow::Torch, Flow::Cann].map(|flow| {
                let id = self.ends.get(&(flow, (track, task.span.start)))?;
                self.starts.get(&(flow, *id)).copied()
            });
            task.device = process.device;
            task.correlation = torch.or(cann).map(|moment| self.host.launch_at(moment));
            task.facts.issued = torch.and(cann).map(|(_, time)| time);
            tasks.push(task);
        }
        self.host.finish(&self.ids, builder);
        tasks
    }
}

/// An event as work, unless it only orders work, as an event's record or a notification does.
fn task(event: &Event, span: Span, names: &mut Names) -> Option<Task> {
    let name = event.name.text();
    let [kind, size, direction, count, element, ranks] = event.args.pick([
        "Task Type",
        "data size(Byte)",
        "memcpy direction",
        "count",
        "data_type",
        "rank_size",
    ]);
    let mut task = Task::kernel(names.intern(&name), span, event.place);
    if let Some(collective) = CollectiveName::parse(&name) {
        task.facts.core = Some(Core::Communication);
        task.group_size = ranks.integer();
        task.bytes = collective_bytes(collective.operation, count, element, task.group_size);
    } else if name.starts_with("MEMCPY") {
        let known = DIRECTIONS.iter().find(|(words, _)| direction.plain().starts_with(words));
        task.name = known.map_or(task.name, |(_, way)| names.intern(&format!("Memcpy {way}")));
        task.kind = WorkKind::Copy;
        task.bytes = size.integer();
    } else {
        task.facts.core = Core::named(kind.plain());
        // At the lowest level of profiling, a kernel's type is not recorded.
        let is_untyped = ["Other", "N/A", "UNKNOWN"].contains(&kind.plain());
        let is_control =
            !name.contains(char::is_lowercase) || name.contains(' ') || name.starts_with("Notify_");
        let is_work = match task.facts.core {
            None => is_untyped && !is_control,
            Some(core) => core != Core::Other || !is_control,
        };
        if !is_work {
            return None;
        }
        task.operator = operator_in(&name).map(|operator| names.intern(operator));
    }
    Some(task)
}

/// The type in `aclnnMm_MatMulCommon_MatMulV2` or `trans_Cast_7`.
fn operator_in(name: &str) -> Option<&str> {
    match name.split('_').collect::<Vec<_>>()[..] {
        [interface, _, .., operator] if interface.starts_with("aclnn") => Some(operator),
        ["trans", operator, _] => Some(operator),
        _ => None,
    }
}

/// HCCL counts the elements of one rank's share, so the size of a gather needs that of its group.
fn collective_bytes(
    operation: &str,
    count: Field,
    element: Field,
    ranks: Option<u32>,
) -> Option<u64> {
    let (_, size) = ELEMENTS.iter().find(|(bits, _)| element.plain().ends_with(bits))?;
    let shares = match operation {
        "allReduce" | "broadcast" | "reduce" | "send" | "receive" => 1,
        "allGather" | "reduceScatter" => ranks?,
        _ => return None,
    };
    count.integer::<u64>()?.checked_mul(*size)?.checked_mul(shares.into())
}
