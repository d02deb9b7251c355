//! `kernel_details.csv` and `op_summary_*.csv`, which are one table under two sets of headings.

use super::clock::Clock;
use super::sheet::{Column, PLAIN, Sheet, Skipped, TIME};
use super::task::{Core, Facts, Pipelines, Task};
use crate::intervals::Span;
use crate::timeline::{Source, Timeline};
use crate::{Nanos, Problem};

/// The counters of each kind of pipeline. Chips with separate vector cores prefix theirs.
const CUBE: &[&str] = &["mactime", "aicmactime", "aiccubetime"];
const VECTOR: &[&str] = &["vectime", "aivvectime", "aicvectime"];
const SCALAR: &[&str] = &["scalartime", "aicscalartime", "aivscalartime"];
const MEMORY: &[&str] = &[
    "mte1time",
    "mte2time",
    "mte3time",
    "fixpipetime",
    "aicmte1time",
    "aicmte2time",
    "aicmte3time",
    "aicfixpipetime",
    "aivmte2time",
    "aivmte3time",
];

/// The rows of one or more kernel tables.
#[derive(Debug, Default)]
pub(super) struct Rows {
    pub tasks: Vec<Task>,
    /// What happened to the start times, if they cannot be used.
    pub loss: Option<String>,
}

struct Columns {
    name: Column,
    duration: Column,
    operator: Option<Column>,
    core: Option<Column>,
    wait: Option<Column>,
    step: Option<Column>,
    device: Option<Column>,
    stream: Option<Column>,
    pipelines: [Vec<Column>; 4],
}

impl Columns {
    fn of(sheet: &Sheet) -> Result<Self, Problem> {
        let counters = |names: &[&str]| {
            names.iter().filter_map(|name| sheet.column(&[name], TIME)).collect::<Vec<_>>()
        };
        Ok(Self {
            name: sheet.needed(&["name", "opname"], PLAIN, "Name")?,
            duration: sheet.needed(&["duration", "taskduration"], TIME, "Duration(us)")?,
            operator: sheet.column(&["type", "optype"], PLAIN),
            core: sheet.column(&["acceleratorcore", "tasktype"], PLAIN),
            wait: sheet.column(&["waittime", "taskwaittime"], TIME),
            step: sheet.column(&["stepid"], PLAIN),
            device: sheet.column(&["deviceid"], PLAIN),
            stream: sheet.column(&["streamid"], PLAIN),
            pipelines: [CUBE, VECTOR, MEMORY, SCALAR].map(counters),
        })
    }

    fn facts(&self, sheet: &Sheet) -> Result<Facts, Problem> {
        let mut busiest = [Nanos::ZERO; 4];
        for (busiest, columns) in busiest.iter_mut().zip(&self.pipelines) {
            for column in columns {
                *busiest = sheet.time(*column)?.unwrap_or_default().max(*busiest);
            }
        }
        let [cube, vector, memory, scalar] = busiest;
        let pipelines = Pipelines { cube, vector, memory, scalar };
        Ok(Facts {
            core: sheet.text(self.core).map(|word| Core::named(&word).unwrap_or(Core::Other)),
            step: sheet.whole(self.step),
            wait: sheet.time(self.wait)?,
            pipelines: (pipelines != Pipelines::default()).then_some(pipelines),
            issued: None,
        })
    }
}

impl Rows {
    /// Adds the rows of a table.
    pub fn read(&mut self, sheet: &mut Sheet, timeline: &mut Timeline) -> Result<(), Problem> {
        let columns = Columns::of(sheet)?;
        let starts = sheet.column(&["starttime", "taskstarttime"], TIME);
        let mut clock = Clock::new(starts);
        let mut skipped = Skipped::default();
        let (mut startless, mut first_startless) = (Vec::new(), Skipped::default());
        while sheet.advance()? {
            if starts.into_iter().chain([columns.duration]).any(|column| sheet.is_torn(column)) {
                skipped.add(sheet);
                continue;
            }
            let (Some(name), Some(length)) =
                (sheet.text(columns.name), sheet.time(columns.duration)?)
            else {
                skipped.add(sheet);
                continue;
            };
            let start = clock.read(sheet)?;
            let span = Span::lasting(start.unwrap_or_default(), length);
            let task = Task {
                operator: sheet.text(columns.operator).map(|text| timeline.names.intern(&text)),
                device: sheet.whole(columns.device),
                stream: sheet.whole(columns.stream),
                facts: columns.facts(sheet)?,
                ..Task::kernel(timeline.names.intern(&name), span, sheet.line)
            };
            if start.is_some() {
                self.tasks.push(task);
            } else {
                first_startless.add(sheet);
                startless.push(task);
            }
        }
        let source = &mut timeline.source;
        report(source, &skipped, "name or duration");
        if clock.is_empty() {
            self.tasks.append(&mut startless);
        } else {
            report(source, &first_startless, "start time");
        }
        self.loss = self.loss.take().or_else(|| clock.loss());
        if let Some(grain) = clock.rounding().filter(|_| self.loss.is_none()) {
            source.notes.push(format!(
                "Start times are rounded to {grain}, so each gap and overlap is only that exact."
            ));
        }
        Ok(())
    }
}

fn report(source: &mut Source, skipped: &Skipped, wanted: &str) {
    source.skipped_events += skipped.count;
    source.notes.extend(skipped.note(wanted));
}
