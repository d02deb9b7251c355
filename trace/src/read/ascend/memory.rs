//! `memory_record.csv`, the allocators' history, and `npu_module_mem.csv`, that of CANN's modules.

use std::collections::BTreeMap;

use serde::Serialize;

use super::clock::Clock;
use super::sheet::{PLAIN, SIZE, Sheet, Skipped, TIME};
use crate::Problem;
use crate::timeline::{MemorySample, Source};

/// The most that an allocator or a module held.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Peak {
    /// The profiler's name for it.
    pub component: String,
    /// Its device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    /// The most that it had taken from the device.
    pub reserved_bytes: u64,
    /// The most that it had given out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_bytes: Option<u64>,
}

/// The allocators whose history can be the timeline's: PyTorch's, or else the graph engine's.
const CURVES: [&str; 2] = ["PTA", "GE"];

/// Reads either table, and gives each component's peak and the history of the main allocator.
pub(super) fn read(
    sheet: &mut Sheet,
    source: &mut Source,
) -> Result<(Vec<Peak>, Vec<MemorySample>), Problem> {
    let component = sheet.needed(&["component"], PLAIN, "Component")?;
    let reserved = sheet.needed(&["totalreserved"], SIZE, "Total Reserved(MB)")?;
    let allocated = sheet.column(&["totalallocated"], SIZE);
    let device = sheet.column(&["devicetype", "device", "deviceid"], PLAIN);
    let mut clock = Clock::new(sheet.column(&["timestamp"], TIME));
    let mut peaks = BTreeMap::<_, (u64, Option<u64>)>::new();
    let (mut curves, mut skipped) = ([Vec::new(), Vec::new()], Skipped::default());
    while sheet.advance()? {
        let (Some(component), Some(reserved), false) =
            (sheet.text(component), sheet.amount(reserved)?, sheet.is_torn(reserved))
        else {
            skipped.add(sheet);
            continue;
        };
        let (component, allocated) = (component.to_ascii_uppercase(), sheet.amount(allocated)?);
        let device = sheet.text(device).and_then(|text| text.rsplit(':').next()?.parse().ok());
        let curve = CURVES.iter().position(|name| *name == component && allocated.is_some());
        if let Some(curve) = curve
            && let Some(time) = clock.read(sheet)?
        {
            curves[curve].push(MemorySample {
                time,
                device: device.unwrap_or(0),
                thread: None,
                address: None,
                change: None,
                allocated,
                reserved: Some(reserved),
                out_of_memory: false,
            });
        }
        let peak = peaks.entry((device, component)).or_default();
        *peak = (peak.0.max(reserved), peak.1.max(allocated));
    }
    source.notes.extend(skipped.note("component or reserved memory"));
    let mut curve = curves.into_iter().find(|curve| !curve.is_empty()).unwrap_or_default();
    if let Some(loss) = clock.loss().filter(|_| !curve.is_empty()) {
        source
            .notes
            .push(format!("The memory record's times {loss}, so only its peaks are given."));
        curve.clear();
    }
    let peaks =
        peaks.into_iter().map(|((device, component), (reserved_bytes, allocated_bytes))| Peak {
            component,
            device,
            reserved_bytes,
            allocated_bytes,
        });
    Ok((peaks.collect(), curve))
}
