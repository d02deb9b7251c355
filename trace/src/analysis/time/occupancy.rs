//! How full the kernels keep a device, by the profiler's own figures.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::Listed;
use super::breakdown::{Track, is_compute};
use crate::Nanos;
use crate::intervals::Coverage;
use crate::study::{Study, short_name};
use crate::timeline::{Detail, WorkKind};

const MOST_KERNELS: usize = 20;
/// With fewer blocks than this for each multiprocessor, a kernel leaves most of them empty.
const FEW_BLOCKS: f64 = 0.5;
/// A kernel takes about this long however many blocks share its work.
const LEAST_KERNEL: Nanos = Nanos::from_micros(10);

/// The occupancy of the compute kernels.
#[derive(Clone, Debug, Serialize)]
pub struct Occupancy {
    /// The profiler's estimate, weighted by time, over the kernels that have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_share: Option<f64>,
    /// The share of the compute kernels' time that has an estimate.
    pub recorded_share: f64,
    /// The time of kernels that ran alone with blocks for under half of the multiprocessors.
    #[serde(rename = "underfilled_us", skip_serializing_if = "Option::is_none")]
    pub underfilled: Option<Nanos>,
    /// The kernels, longest first.
    pub kernels: Listed<KernelOccupancy>,
    /// For each under-filled run, the most that filling the device could save.
    #[serde(skip)]
    pub(super) savings: Vec<(usize, Nanos)>,
}

/// The runs of one kernel. Means are weighted by time.
#[derive(Clone, Debug, Serialize)]
pub struct KernelOccupancy {
    /// Its name.
    pub kernel: String,
    /// The sum of its durations.
    #[serde(rename = "time_us")]
    pub time: Nanos,
    /// The profiler's estimate of its occupancy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occupancy_share: Option<f64>,
    /// Its blocks for each multiprocessor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks_per_sm: Option<f64>,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    time: Nanos,
}

impl Mean {
    fn add(&mut self, value: Option<f64>, time: Nanos) {
        if let Some(value) = value {
            self.sum += value * time.as_f64();
            self.time += time;
        }
    }

    fn value(self) -> Option<f64> {
        (self.time > Nanos::ZERO).then(|| self.sum / self.time.as_f64())
    }
}

/// Kineto writes 0 where it cannot work a figure out, as for kernels with much shared memory.
fn known(figure: Option<f32>) -> Option<f64> {
    figure.map(f64::from).filter(|figure| figure.is_finite() && *figure > 0.0)
}

fn occupancy(detail: &Detail) -> Option<f64> {
    known(detail.occupancy_percent)
        .filter(|percent| *percent <= 100.0)
        .map(|percent| percent / 100.0)
}

impl Occupancy {
    pub(super) fn new(study: &Study, tracks: &[Track]) -> Option<Self> {
        let timeline = study.timeline;
        let mut kernels = IndexMap::<_, (Nanos, Mean, Mean), FxBuildHasher>::default();
        let (mut all, mut total, mut has_blocks) = (Mean::default(), Nanos::ZERO, false);
        let (mut underfilled, mut savings) = (Nanos::ZERO, Vec::new());
        for track in tracks {
            let mut running: Option<Coverage> = None;
            for &at in track.work.iter().filter(|at| is_compute(study, **at)) {
                let (work, time) = (&timeline.work[at], timeline.work[at].span.length());
                let detail = timeline.detail(work);
                let blocks = detail.and_then(|detail| known(detail.blocks_per_sm));
                let kernel = kernels.entry(work.name).or_default();
                kernel.0 += time;
                kernel.1.add(detail.and_then(occupancy), time);
                kernel.2.add(blocks, time);
                all.add(detail.and_then(occupancy), time);
                total += time;
                has_blocks |= blocks.is_some();
                let Some(blocks) = blocks.filter(|blocks| *blocks < FEW_BLOCKS) else { continue };
                let running = running.get_or_insert_with(|| {
                    let work = track.work.iter().map(|at| &timeline.work[*at]);
                    work.filter(|work| work.kind == WorkKind::Kernel)
                        .map(|work| work.span)
                        .collect()
                });
                let alone = (time - (running.within(work.span) - time)).max(Nanos::ZERO);
                underfilled += alone;
                let saving = Nanos::from_f64(alone.as_f64() * (1.0 - blocks));
                if time > LEAST_KERNEL && alone > Nanos::ZERO {
                    savings.push((at, saving.min(time - LEAST_KERNEL)));
                }
            }
        }
        if all.value().is_none() && !has_blocks {
            return None;
        }
        kernels.sort_by_cached_key(|_, (time, ..)| Reverse(*time));
        let rows = kernels.into_iter().map(|(name, (time, occupancy, blocks))| KernelOccupancy {
            kernel: short_name(&timeline.names[name]),
            time,
            occupancy_share: occupancy.value(),
            blocks_per_sm: blocks.value(),
        });
        Some(Self {
            mean_share: all.value(),
            recorded_share: all.time.share_of(total)?,
            underfilled: has_blocks.then_some(underfilled),
            kernels: Listed::first(MOST_KERNELS, rows),
            savings,
        })
    }
}
