//! Memory as people read it.

use super::{DeviceMemory, Fragmentation, Level, Live, Memory, OutOfMemory, share, size};
use crate::document::{Axis, Block, Cell, Chart, Section, Series, Table};

impl Memory {
    /// Its part of the document.
    pub fn sections(&self) -> Vec<Section> {
        let mut sections: Vec<_> = self.devices.iter().map(DeviceMemory::section).collect();
        if let Some(last) = sections.last_mut().filter(|_| self.omitted_devices > 0) {
            let text = format!("{} more devices are left out.", self.omitted_devices);
            last.blocks.push(Block::Text(text));
        }
        sections
    }
}

fn figures<const N: usize>(figures: [(&str, Cell); N]) -> Block {
    let known = figures.into_iter().filter(|(_, cell)| *cell != Cell::Missing);
    Block::Figures(known.map(|(label, cell)| (label.to_owned(), cell)).collect())
}

fn bytes(bytes: Option<u64>) -> Cell {
    Cell::maybe(bytes, Cell::bytes)
}

impl DeviceMemory {
    fn section(&self) -> Section {
        let mut blocks: Vec<_> = self.notes.iter().cloned().map(Block::Text).collect();
        if let (Some(peak), [first, .., last]) = (self.peak, &self.curve[..]) {
            let unused = peak.most_reserved_bytes.zip(peak.level.allocated_bytes);
            let unused = unused.map(|(most, used)| share(most.saturating_sub(used), most));
            blocks.push(figures([
                ("Peak allocated", bytes(peak.level.allocated_bytes)),
                ("Peak above the start", Cell::Bytes(peak.level.growth_bytes)),
                ("Peak at", Cell::maybe(peak.level.time, Cell::Time)),
                ("Most reserved", bytes(peak.most_reserved_bytes)),
                ("Reserved beyond the peak", Cell::maybe(unused, Cell::Share)),
                ("Allocated at the start", bytes(first.allocated_bytes)),
                ("Change by the end", Cell::Bytes(last.growth_bytes)),
                ("Events", Cell::count(self.events)),
            ]));
            blocks.push(Block::Chart(chart(&self.curve)));
        }
        blocks.extend(self.out_of_memory.iter().flat_map(out_of_memory));
        for (live, when) in [(&self.live_at_peak, "peak"), (&self.live_at_end, "end")] {
            let name = format!("Live at the {when} (device {})", self.device);
            blocks.extend(live.iter().flat_map(|live| holders(live, &name)));
        }
        blocks.extend(self.fragmentation.iter().flat_map(fragmentation));
        Section::new(format!("Memory on device {}", self.device), blocks)
    }
}

#[allow(clippy::cast_precision_loss, reason = "a chart needs few digits")]
fn chart(curve: &[Level]) -> Chart {
    let line = |name: &str, value: fn(&Level) -> Option<f64>| {
        let values = curve.iter().map(value).collect::<Option<_>>()?;
        Some(Series { name: name.to_owned(), values })
    };
    let allocated = line("allocated", |level| Some(level.allocated_bytes? as f64))
        .or_else(|| line("allocated, from the start", |level| Some(level.growth_bytes as f64)));
    let reserved = line("reserved", |level| Some(level.reserved_bytes? as f64));
    let times: Option<Vec<_>> = curve.iter().map(|level| Some(level.time?.micros())).collect();
    let (title, x, at) = match times.filter(|times| times.is_sorted()) {
        Some(times) => ("Memory over time", Axis::Micros, times),
        None => {
            ("Memory by event", Axis::Count, curve.iter().map(|level| level.event as f64).collect())
        }
    };
    let series = allocated.into_iter().chain(reserved).collect();
    Chart::Lines { title: title.to_owned(), x, at, y: Axis::Bytes, series }
}

fn out_of_memory(failure: &OutOfMemory) -> [Block; 2] {
    [
        Block::Text("The first request that failed:".to_owned()),
        figures([
            ("Asked for", bytes(failure.requested_bytes)),
            ("By", Cell::maybe(failure.site.describe(), Cell::Code)),
            ("At", Cell::maybe(failure.level.time, Cell::Time)),
            ("Allocated", bytes(failure.level.allocated_bytes)),
            ("Cached but unused", bytes(failure.level.cached_bytes())),
            ("Largest free block", bytes(failure.largest_free_block_bytes)),
            ("Free on the device", bytes(failure.device_free_bytes)),
            ("Failed requests", Cell::count(failure.failures)),
        ]),
    ]
}

fn holders(live: &Live, name: &str) -> Vec<Block> {
    let mut rows: Vec<_> = (live.holders.iter())
        .map(|holder| {
            [
                Cell::maybe(holder.site.location.clone(), Cell::Code),
                Cell::maybe(holder.site.operator.clone(), Cell::Code),
                Cell::bytes(holder.size_bytes),
                Cell::Share(holder.share),
                Cell::count(holder.blocks),
            ]
        })
        .collect();
    for (label, rest) in
        [("[smaller holders]", live.omitted_bytes), ("[no stack]", live.unattributed_bytes)]
    {
        if rest > 0 {
            let place = live.holders.partition_point(|holder| holder.size_bytes >= rest);
            let share = Cell::Share(share(rest, live.total_bytes));
            let row = [Cell::code(label), Cell::Missing, Cell::bytes(rest), share, Cell::Missing];
            rows.insert(place, row);
        }
    }
    let mut blocks = Vec::new();
    if let Some(older) = live.before_history_bytes.filter(|older| *older > 0) {
        let hint = " To see who holds it, start recording before the model is built.";
        blocks.push(Block::Text(format!(
            "Of the {} at the peak, {} was allocated before the history begins.{}",
            size(live.total_bytes),
            size(older),
            if live.unattributed_bytes > 0 { hint } else { "" }
        )));
    }
    if !live.holders.is_empty() {
        let columns = ["Location", "Operator", "Size", "Share", "Blocks"];
        blocks.push(Block::Table(Table::new(name, columns, rows)));
        blocks.push(Block::Flame(Box::new(live.flame.clone())));
    }
    blocks
}

fn fragmentation(state: &Fragmentation) -> [Block; 2] {
    let if_any = |size| bytes(Some(size).filter(|size| *size > 0));
    [
        Block::Text("When the snapshot was taken:".to_owned()),
        figures([
            ("Reserved", Cell::bytes(state.reserved_bytes)),
            ("Segments", Cell::count(state.segments)),
            ("Allocated", Cell::bytes(state.allocated_bytes)),
            ("Lost to rounding", bytes(state.allocated_bytes.checked_sub(state.requested_bytes))),
            ("Waiting for another stream", if_any(state.pending_bytes)),
            ("Free", Cell::bytes(state.free_bytes)),
            ("Free in private pools", if_any(state.private_free_bytes)),
            ("Largest free block", Cell::bytes(state.largest_free_block_bytes)),
            ("Inactive splits", Cell::bytes(state.inactive_split_bytes)),
            ("Inactive split blocks", Cell::count(state.inactive_split_blocks)),
        ]),
    ]
}
