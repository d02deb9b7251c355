//! What is wrong with a device's memory. None of it has a cost in time.

use super::{DeviceMemory, Holder, share, size};
use crate::{Evidence, Finding};

/// Inactive splits are reported from this share of reserved memory, and from this size.
const SPLIT_SHARE: f64 = 0.1;
const SPLIT_BYTES: u64 = 256 << 20;
/// One line is named from this share of what is allocated.
const HOLDER_SHARE: f64 = 0.1;

const EXPAND: &str = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that free pages \
                      can serve a request of any size.";
const SHRINK: &str = "Lower the batch size or the sequence length, checkpoint activations, use a \
                      narrower type, or drop references to tensors that are no longer needed.";

fn said(text: String) -> Evidence {
    Evidence { text, ..Evidence::default() }
}

fn finding(
    kind: &'static str,
    title: String,
    fix: &str,
    evidence: impl IntoIterator<Item = Evidence>,
) -> Finding {
    let evidence = evidence.into_iter().take(Finding::MOST_EVIDENCE).collect();
    Finding { kind, title, cost: None, cost_is_upper_bound: false, fix: fix.to_owned(), evidence }
}

fn holders<'a>(holders: &'a [Holder], when: &'a str) -> impl Iterator<Item = Evidence> {
    holders.iter().filter_map(move |holder| {
        let (site, bytes) = (holder.site.describe()?, size(holder.size_bytes));
        let plural = if holder.blocks == 1 { "" } else { "s" };
        Some(said(format!("{site} holds {bytes} in {} block{plural} {when}", holder.blocks)))
    })
}

pub(super) fn out_of_memory(memory: &DeviceMemory) -> Option<Finding> {
    let failure = memory.out_of_memory.as_ref()?;
    let who = failure.site.describe().unwrap_or_else(|| "the program".to_owned());
    let what = failure.requested_bytes.map_or("more".to_owned(), size);
    let title = format!("Device {} ran out of memory when {who} asked for {what}", memory.device);
    let cached = failure.level.cached_bytes();
    let figures = [
        (failure.level.allocated_bytes, "allocated"),
        (cached, "cached but unused"),
        (failure.largest_free_block_bytes, "in the largest free block"),
        (failure.device_free_bytes, "free on the device"),
    ];
    let mut parts = vec!["the failed request".to_owned()];
    parts.extend(
        figures.iter().filter_map(|(bytes, what)| Some(format!("{} {what}", size((*bytes)?)))),
    );
    let event =
        Evidence { place: failure.place, start: failure.level.time, ..said(parts.join(", ")) };
    let unused = cached.map(|cached| cached.saturating_add(failure.device_free_bytes.unwrap_or(0)));
    let fix = match unused.zip(failure.requested_bytes) {
        Some((_, wanted)) if failure.largest_free_block_bytes >= Some(wanted) => {
            "A free block was large enough, but it belongs to another stream or pool, or \
             max_split_size_mb keeps it whole. Allocate on one stream, or share the pool."
                .to_owned()
        }
        Some((unused, wanted)) if unused >= wanted && failure.device_free_bytes < Some(wanted) => {
            format!("Enough memory was unused, but not in one piece. {EXPAND}")
        }
        _ => SHRINK.to_owned(),
    };
    let live = memory.live_at_peak.iter().flat_map(|live| holders(&live.holders, "at the peak"));
    Some(finding("out_of_memory", title, &fix, [event].into_iter().chain(live)))
}

pub(super) fn fragmentation(memory: &DeviceMemory) -> Option<Finding> {
    let state = memory.fragmentation?;
    // Free blocks that the peak needed are no waste.
    let needed = memory.peak.and_then(|peak| peak.level.allocated_bytes).unwrap_or(0);
    let wasted = state.inactive_split_bytes.min(state.reserved_bytes.saturating_sub(needed));
    if wasted < SPLIT_BYTES || share(wasted, state.reserved_bytes) < SPLIT_SHARE {
        return None;
    }
    let title = format!(
        "{} of the {} reserved on device {} is free but split up between blocks in use",
        size(state.inactive_split_bytes),
        size(state.reserved_bytes),
        memory.device
    );
    let evidence = said(format!(
        "inactive split blocks: {}; the largest free block has {}",
        state.inactive_split_blocks,
        size(state.largest_free_block_bytes)
    ));
    Some(finding("memory_fragmentation", title, EXPAND, [evidence]))
}

pub(super) fn largest_holder(memory: &DeviceMemory) -> Option<Finding> {
    let at_peak = memory.live_at_peak.as_ref().map(|live| (live, "at the peak"));
    let (live, when) = at_peak.or(memory.live_at_end.as_ref().map(|live| (live, "at the end")))?;
    let largest = live.holders.first().filter(|holder| holder.share >= HOLDER_SHARE)?;
    let title = format!(
        "{} holds {} of the {} allocated on device {} {when}",
        largest.site.describe()?,
        size(largest.size_bytes),
        size(live.total_bytes),
        memory.device
    );
    let fix = "To need less memory, start here. Checkpoint activations or lower the batch size; \
               shard weights, gradients and optimizer state, or keep them in a narrower type.";
    Some(finding("memory_holder", title, fix, holders(&live.holders, when)))
}
