//! Findings about work that holds a device up.

use super::{at_most, measured};
use crate::analysis::ranks::ASK_FOR_RANKS;
use crate::analysis::time::breakdown::{Track, is_communication};
use crate::analysis::time::site::costliest;
use crate::analysis::time::{Copies, Direction, HostMemory, Occupancy, Outlier, Part, Site, Time};
use crate::intervals::Coverage;
use crate::study::{Study, short_name};
use crate::{Evidence, Finding, Nanos};

fn cite(study: &Study, work: &[usize]) -> Vec<Evidence> {
    work.iter().map(|at| Evidence::work(study.timeline, &study.timeline.work[*at])).collect()
}

fn name_and_site(study: &Study, work: usize) -> String {
    let name = short_name(&study.timeline.names[study.timeline.work[work].name]);
    format!("{name}{}", Site::of_work(study, work))
}

/// `idle` is the slow steps' excess of idle time. Their communication and copies are left to the
/// findings about those.
pub(super) fn slow_steps(outliers: &[Outlier], idle: Nanos) -> Option<Finding> {
    let compute = |step: &Outlier| {
        let left = step.duration - step.usual - step.excess.idle.max(Nanos::ZERO);
        step.excess.compute.min(left).max(Nanos::ZERO)
    };
    let worst = outliers.first()?;
    let others = match outliers.len() {
        1 => String::new(),
        count => format!(", the worst of {count} slow steps,"),
    };
    let title = format!(
        "{}{others} takes {} where {} is usual: {}",
        worst.name,
        worst.duration,
        worst.usual,
        worst.why(),
    );
    let fix = match worst.part {
        Part::Idle => {
            "Look for what runs only in some steps: logging, checkpoints, garbage collection, \
             compilation or a busy host. Move it off the loop's thread."
        }
        Part::Compute => {
            "Compare the step's input shapes with the others', and pad or bucket them. If they are \
             equal, look for autotuning or a throttled clock."
        }
        Part::Communication => &format!("It may have waited for another rank. {ASK_FOR_RANKS}"),
        Part::Copies => {
            "Move the step's extra copies to a stream of their own, from pinned memory."
        }
    };
    let evidence = outliers.iter().map(|step| Evidence {
        text: format!("{} (step {}): {}", step.name, step.index, step.why()),
        start: Some(step.start),
        duration: Some(step.duration),
        ..Evidence::default()
    });
    let cost = idle + outliers.iter().map(compute).sum();
    Some(measured("slow_step", title, cost, fix, evidence))
}

pub(super) fn exposed_communication(
    study: &Study,
    time: &Time,
    tracks: &[Track],
) -> Option<Finding> {
    let mut costs = Vec::new();
    for track in tracks {
        let exposed = track.communication.without(&track.compute);
        let exposed: Coverage = exposed.spans().iter().copied().collect();
        let own = track.work.iter().filter(|at| is_communication(study, **at));
        costs.extend(own.map(|at| (*at, exposed.within(study.timeline.work[*at].span))));
    }
    let worst = costliest(study, &costs);
    let all: Nanos = time.devices.iter().map(|device| device.communication).sum();
    let cost = time.breakdown.communication;
    let title = format!(
        "Communication runs with no compute to hide it for {:.0}% of its time, most of all {}",
        cost.share_of(all)? * 100.0,
        name_and_site(study, *worst.first()?),
    );
    let fix = format!(
        "Start the collective earlier and wait for it later (async_op=True, smaller buckets, \
         prefetching), or send fewer bytes. Its time includes waiting for other ranks. \
         {ASK_FOR_RANKS}"
    );
    Some(measured("exposed_communication", title, cost, fix, cite(study, &worst)))
}

pub(super) fn exposed_copies(study: &Study, copies: &Copies) -> Option<Finding> {
    let pageable = copies.memory == Some(HostMemory::Pageable);
    let fix = match copies.direction {
        _ if pageable => {
            "Pin the host's memory (pin_memory=True in the DataLoader, or Tensor.pin_memory()), \
             and copy with non_blocking=True on a stream of its own."
        }
        Direction::DeviceToDevice => {
            "Remove the copy (clone, contiguous, cat), or have the kernel before it write in place."
        }
        Direction::Memset => "Reuse the buffer, or allocate it with empty() if it is overwritten.",
        _ => {
            "Copy ahead of need on a stream of its own, with non_blocking=True and pinned memory, \
             or keep the data on the device."
        }
    };
    let what = match copies.direction {
        Direction::Memset => "Memsets".to_owned(),
        Direction::Other => "Copies".to_owned(),
        direction if pageable => format!("Pageable copies from {}", direction.label()),
        direction => format!("Copies from {}", direction.label()),
    };
    let title = format!(
        "{what} run with no kernel to hide them, most of all {}",
        name_and_site(study, *copies.worst.first()?),
    );
    let kind = if pageable { "pageable_copy" } else { "exposed_copy" };
    Some(measured(kind, title, copies.exposed, fix, cite(study, &copies.worst)))
}

pub(super) fn underfilled(study: &Study, occupancy: &Occupancy) -> Option<Finding> {
    let worst = costliest(study, &occupancy.savings);
    let title = format!(
        "Kernels leave over half of the multiprocessors empty, most of all {}",
        name_and_site(study, *worst.first()?),
    );
    let fix = "Give the kernel more blocks: raise the batch size, batch the small operations \
               together or split the reduction. Or run independent work on a second stream.";
    let evidence = worst.iter().map(|at| {
        let work = &study.timeline.work[*at];
        let cited = Evidence::work(study.timeline, work);
        let blocks = study.timeline.detail(work).and_then(|detail| detail.blocks_per_sm);
        let text =
            format!("{}: {:.2} blocks per multiprocessor", cited.text, blocks.unwrap_or(0.0));
        Evidence { text, ..cited }
    });
    let cost = occupancy.savings.iter().map(|(_, saving)| *saving).sum();
    Some(at_most(measured("underfilled_gpu", title, cost, fix, evidence)))
}
