//! Gathers what the files of one profile hold, and joins it into one timeline.

use std::collections::BTreeMap;
use std::io::Read;

use rustc_hash::FxHashMap;

use super::kernels::Rows;
use super::sheet::{Kind, Sheet};
use super::task::{CollectiveName, Core, Task, drop_repeats};
use super::{Extras, memory, totals, view};
use crate::intervals::Span;
use crate::timeline::{Builder, Collective, Detail, DeviceMark, Format, Name, Work, WorkKind};
use crate::{Nanos, Problem, Timeline};

/// How far the table's start of a task can be from the view's, when both have been floats.
const SAME_START: Nanos = Nanos::from_micros(1);
/// The profiler's own number for "none". Collectives, which have no stream, count down from it.
const NO_STREAM: u64 = u32::MAX as u64;
/// How many kernels after the table's last one a view may have, however short the table is.
const MOST_UNLISTED: usize = 4;

/// A profile that is being read.
#[derive(Default)]
pub(super) struct Profile {
    pub builder: Builder,
    pub extras: Extras,
    rows: Rows,
    viewed: Vec<Task>,
}

impl Profile {
    pub fn add_sheet(&mut self, sheet: &mut Sheet) -> Result<(), Problem> {
        let (timeline, extras) = (&mut self.builder.timeline, &mut self.extras);
        match sheet.layout.kind {
            Kind::Kernels => self.rows.read(sheet, timeline)?,
            Kind::Steps => extras.steps.extend(totals::steps(sheet, &mut timeline.source)?),
            Kind::Statistics => {
                extras.statistics.extend(totals::statistics(sheet, &mut timeline.source)?);
            }
            Kind::Modules => extras.modules.extend(memory::read(sheet, &mut timeline.source)?.0),
            Kind::Allocators => {
                let (peaks, curve) = memory::read(sheet, &mut timeline.source)?;
                extras.allocators.extend(peaks);
                timeline.memory.extend(curve);
            }
            Kind::Unused(file) => {
                return Err(Problem::NotATrace(format!(
                    "it is an Ascend profile's {file}; pass the profile's folder, or its \
                     kernel_details.csv"
                )));
            }
        }
        if sheet.cut_off {
            timeline.source.cut_off = true;
            timeline.source.skipped_events += 1;
            self.note(format!("The table is cut off in line {}, so it may lack rows.", sheet.line));
        }
        Ok(())
    }

    pub fn add_view(&mut self, bytes: &mut dyn Read) -> Result<(), Problem> {
        self.viewed.extend(view::read(bytes, &mut self.builder)?);
        Ok(())
    }

    pub fn note(&mut self, note: String) {
        self.builder.timeline.source.notes.push(note);
    }

    pub fn finish(mut self) -> Result<Timeline, Problem> {
        let mut tasks = self.join();
        if tasks.is_empty() && self.extras.is_empty() {
            let notes = &self.builder.timeline.source.notes;
            return Err(if notes.is_empty() {
                let cause = "this Ascend profile is empty; record with ProfilerActivity.NPU";
                Problem::NoGpuEvents(cause.into())
            } else {
                let causes = notes.join(" ");
                Problem::Malformed(format!("nothing in this Ascend profile can be read. {causes}"))
            });
        }
        let timed = self.rows.loss.is_none();
        drop_repeats(&mut tasks, &self.builder.timeline.names, timed);
        if let Some(loss) = self.rows.loss.take().filter(|_| !tasks.is_empty()) {
            self.drop_starts(&mut tasks, &loss);
        } else if tasks.is_empty() {
            self.note(
                "This input has no kernels, so the report has only the profiler's own totals. For \
                 the rest, pass a rank's whole folder, with its kernel_details.csv."
                    .into(),
            );
        }
        self.extras.untimed = !timed || tasks.is_empty();
        tasks.sort_by_key(|task| (task.span, task.place, task.name));
        self.add_work(&tasks);

        let mut timeline = self.builder.finish();
        timeline.work.sort_by_key(|work| (work.span, work.place, work.name));
        self.extras.facts = tasks.into_iter().map(|task| task.facts).collect();
        for issued in self.extras.facts.iter_mut().filter_map(|facts| facts.issued.as_mut()) {
            *issued -= timeline.source.origin;
        }
        let origin = timeline.source.origin;
        // Recent versions count from the Unix epoch, and older ones from the host's start.
        timeline.source.unix_origin = (origin.0 > 10_i64.pow(18)).then_some(origin);
        timeline.source.format = Format::Ascend;
        timeline.ascend = Some(self.extras);
        Ok(timeline)
    }

    /// The table's rows with what the view knows of each, and the view's copies.
    fn join(&mut self) -> Vec<Task> {
        let (mut rows, mut viewed) =
            (std::mem::take(&mut self.rows.tasks), std::mem::take(&mut self.viewed));
        if rows.is_empty() {
            self.rows.loss = None;
            return viewed;
        }
        viewed.sort_by_key(|task| task.span);
        let mut events = FxHashMap::<Name, Vec<&Task>>::default();
        for event in &viewed {
            events.entry(event.name).or_default().push(event);
        }
        if self.rows.loss.is_some() && restore_starts(&mut rows, &events) {
            let loss = self.rows.loss.take().unwrap_or_default();
            self.note(format!("The kernel table's start times {loss}; the trace view's are used."));
        }
        if self.rows.loss.is_some() {
            return rows;
        }
        let mut shares_clock = false;
        for row in &mut rows {
            let events = events.get(&row.name).map_or(&[][..], Vec::as_slice);
            let first =
                events.partition_point(|event| event.span.start < row.span.start - SAME_START);
            let distance = |event: &&&Task| event.span.start.0.abs_diff(row.span.start.0);
            let nearest = events[first..].iter().take(4).min_by_key(distance);
            if let Some(event) =
                nearest.filter(|event| event.span.start <= row.span.start + SAME_START)
            {
                shares_clock = true;
                row.correlation = event.correlation;
                row.facts.issued = event.facts.issued;
                (row.bytes, row.group_size) = (event.bytes, event.group_size);
                row.device = row.device.or(event.device);
                row.stream = row.stream.or(event.stream);
            }
        }
        if shares_clock {
            self.check_end(&rows, &viewed);
        }
        rows.extend(viewed.iter().filter(|task| task.kind == WorkKind::Copy));
        rows
    }

    /// Notes a table that stops before the view does, as one does at a spreadsheet's last row.
    fn check_end(&mut self, rows: &[Task], viewed: &[Task]) {
        let Some(last) = rows.iter().map(|row| row.span.start).max() else { return };
        let is_late =
            |task: &&Task| task.kind == WorkKind::Kernel && task.span.start > last + SAME_START;
        let late = viewed.iter().filter(is_late).count();
        // The view may list a few tasks that the table never does.
        if late > MOST_UNLISTED.max(rows.len() / 100) {
            self.builder.timeline.source.cut_off = true;
            self.note(format!(
                "The kernel table stops early: the trace view has {late} kernels after its last \
                 one, which are left out. Export the table again, or pass the view alone."
            ));
        }
    }

    /// Puts the tasks end to end in the file's order, and drops whatever else has a time.
    fn drop_starts(&mut self, tasks: &mut [Task], loss: &str) {
        let mut end = Nanos::ZERO;
        for task in tasks {
            task.span = Span::lasting(end, task.span.length());
            end = task.span.end;
        }
        let mut timeline = std::mem::take(&mut self.builder).timeline;
        timeline.memory.clear();
        self.builder.timeline = timeline;
        self.note(format!(
            "The start times {loss}. Durations and waits still hold. The span, busy time, gaps, \
             overlap and order of kernels are left out; for those, pass the file that the \
             profiler wrote."
        ));
    }

    fn add_work(&mut self, tasks: &[Task]) {
        let mut peaks = self.extras.modules.iter().chain(&self.extras.allocators);
        let named = tasks.iter().find_map(|task| task.device);
        let usual = named.or_else(|| peaks.find_map(|peak| peak.device)).unwrap_or(0);
        let mut steps = BTreeMap::<_, Span>::new();
        let mut groups = indexmap::IndexSet::new();
        let mut plain = FxHashMap::default();
        let builder = &mut self.builder;
        for task in tasks {
            let device = task.device.unwrap_or(usual);
            if let Some(step) = task.facts.step {
                let span = steps.entry((step, device)).or_insert(task.span);
                *span = span.hull(task.span);
            }
            let (operator, mut stream) = (task.operator, task.stream);
            let detail = if task.facts.core == Some(Core::Communication) {
                let collective = collective(task, builder);
                let turn = groups.insert_full(collective.group).0 as u64;
                stream = stream.or(Some(NO_STREAM.saturating_sub(turn)));
                let collective = Some(Box::new(collective));
                builder.detail(Detail { operator, collective, ..Detail::default() })
            } else {
                let detail = || Detail { operator, bytes: task.bytes, ..Detail::default() };
                *plain.entry((operator, task.bytes)).or_insert_with(|| builder.detail(detail()))
            };
            let Task { span, name, kind, place, .. } = *task;
            let stream = stream.unwrap_or(0);
            let work = Work { span, name, kind, device, stream, launch: None, place, detail };
            builder.work(work, task.correlation);
        }
        for ((step, device), span) in steps {
            let name = builder.name(&format!("ProfilerStep#{step}"));
            builder.timeline.device_marks.push(DeviceMark { span, name, device });
        }
    }
}

fn collective(task: &Task, builder: &mut Builder) -> Collective {
    let name = builder.timeline.names[task.name].to_owned();
    let parts = CollectiveName::parse(&name);
    Collective {
        operation: parts.map(|parts| builder.name(&parts.torch_operation())),
        group: parts.and_then(|parts| parts.group).map(|group| builder.name(group)),
        group_size: task.group_size,
        bytes: task.bytes,
        ..Collective::default()
    }
}

/// Gives each row the start of the event that has its name and its turn, if all the durations agree.
fn restore_starts(rows: &mut [Task], events: &FxHashMap<Name, Vec<&Task>>) -> bool {
    let mut turns = FxHashMap::default();
    let start_of = |row: &Task| {
        let event = turns.entry(row.name).or_insert(events.get(&row.name)?.iter()).next()?;
        let difference = event.span.length().0.abs_diff(row.span.length().0);
        (difference <= SAME_START.0.unsigned_abs()).then_some(event.span.start)
    };
    let Some(starts) = rows.iter().map(start_of).collect::<Option<Vec<_>>>() else { return false };
    for (row, start) in rows.iter_mut().zip(starts) {
        row.span = Span::lasting(start, row.span.length());
    }
    true
}
