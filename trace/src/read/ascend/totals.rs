//! The profiler's own totals: `step_trace_time.csv`, its cluster form, and `op_statistic.csv`.

use serde::Serialize;

use super::sheet::{PLAIN, Sheet, Skipped, TIME};
use super::task::Core;
use crate::timeline::Source;
use crate::{Nanos, Problem};

/// Where one step's time went, in the profiler's terms.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StepTime {
    /// The step's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
    /// The rank, in a cluster's table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The device, where the profile has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    /// Time in which a computing kernel ran.
    #[serde(rename = "computing_us")]
    pub computing: Nanos,
    /// Time in which a collective ran.
    #[serde(rename = "communication_us")]
    pub communication: Nanos,
    /// Time in which both ran.
    #[serde(rename = "overlapped_us")]
    pub overlapped: Nanos,
    /// Time in which only collectives ran.
    #[serde(rename = "communication_not_overlapped_us")]
    pub not_overlapped: Nanos,
    /// Time between the first kernel and the last in which none ran. Copies count as free.
    #[serde(rename = "free_us")]
    pub free: Nanos,
    /// From the step's start on the host to its first kernel.
    #[serde(rename = "preparing_us", skip_serializing_if = "Option::is_none")]
    pub preparing: Option<Nanos>,
}

/// The profiler's total for one type of operator.
#[derive(Clone, Debug)]
pub struct Statistic {
    /// The type.
    pub operator: String,
    /// Where it ran.
    pub core: Option<Core>,
    /// How often it ran.
    pub launches: u64,
    /// The sum of its durations.
    pub time: Nanos,
}

pub(super) fn steps(sheet: &mut Sheet, source: &mut Source) -> Result<Vec<StepTime>, Problem> {
    let times = [
        sheet.needed(&["computing"], TIME, "Computing")?,
        sheet.needed(&["communication"], TIME, "Communication")?,
        sheet.needed(&["overlapped"], TIME, "Overlapped")?,
        sheet.needed(&["free"], TIME, "Free")?,
    ];
    let [step, kind, index, device] =
        ["step", "type", "index", "deviceid"].map(|name| sheet.column(&[name], PLAIN));
    let preparing = sheet.column(&["preparing"], TIME);
    let (mut steps, mut skipped) = (Vec::new(), Skipped::default());
    while sheet.advance()? {
        // A cluster's `stage` rows repeat the largest figure among some ranks.
        if sheet.text(kind).is_some_and(|kind| kind.eq_ignore_ascii_case("stage")) {
            continue;
        }
        let [computing, communication, overlapped, free] = times.map(|column| sheet.time(column));
        let (Some(computing), Some(communication), Some(overlapped), Some(free), false) =
            (computing?, communication?, overlapped?, free?, sheet.is_torn(times[3]))
        else {
            skipped.add(sheet);
            continue;
        };
        steps.push(StepTime {
            step: sheet.whole(step),
            rank: sheet.whole(index),
            device: sheet.whole(device),
            computing,
            communication,
            overlapped,
            not_overlapped: communication - overlapped,
            free,
            preparing: sheet.time(preparing)?,
        });
    }
    source.notes.extend(skipped.note("step times"));
    Ok(steps)
}

pub(super) fn statistics(
    sheet: &mut Sheet,
    source: &mut Source,
) -> Result<Vec<Statistic>, Problem> {
    let operator = sheet.needed(&["optype"], PLAIN, "OP Type")?;
    let count = sheet.needed(&["count"], PLAIN, "Count")?;
    let total = sheet.needed(&["totaltime"], TIME, "Total Time(us)")?;
    let core = sheet.column(&["coretype"], PLAIN);
    let (mut rows, mut skipped) = (Vec::new(), Skipped::default());
    while sheet.advance()? {
        match (sheet.text(operator), sheet.whole(Some(count)), sheet.time(total)?) {
            (Some(operator), Some(launches), Some(time)) if !sheet.is_torn(total) => {
                let core = sheet.text(core).map(|word| Core::named(&word).unwrap_or(Core::Other));
                rows.push(Statistic { operator: operator.into_owned(), core, launches, time });
            }
            _ => skipped.add(sheet),
        }
    }
    source.notes.extend(skipped.note("operator, count or time"));
    Ok(rows)
}
