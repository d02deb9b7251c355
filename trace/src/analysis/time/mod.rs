//! Where the devices' time went, and why they stood idle.
//!
//! Each device's span is cut into compute, communication, copies and idle time. The idle time is a
//! list of gaps, which `blame` traces to what the host ran, and which `claims` deals out among the
//! findings so that none is counted twice.

mod blame;
mod breakdown;
mod cause;
mod claims;
mod copies;
mod findings;
mod gaps;
mod idle;
mod launches;
mod layers;
mod ledger;
mod listed;
mod occupancy;
mod outliers;
mod sections;
mod site;
mod steps;
mod syncs;

pub use breakdown::{Breakdown, DeviceTime};
pub use cause::{Cause, CauseKind};
pub use copies::{Copies, Direction, HostMemory};
pub use idle::{Idle, LongGap};
pub use launches::{Launches, Stretch};
pub use layers::{Layers, OddLayer};
pub(crate) use ledger::Ledger;
pub use listed::Listed;
pub use occupancy::{KernelOccupancy, Occupancy};
pub use outliers::{Outlier, Part};
use serde::Serialize;
pub use site::Site;
pub use steps::{StageTime, StepTime, StepTimes};
pub use syncs::Synchronization;

use self::blame::Host;
use self::breakdown::Track;
use self::syncs::Syncs;
use crate::Finding;
use crate::study::Study;

/// Where the devices' time went.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Time {
    /// The sum of the devices' breakdowns.
    pub breakdown: Breakdown,
    /// Each device that ran anything.
    pub devices: Vec<DeviceTime>,
    /// The devices' idle time, by cause.
    pub idle: Idle,
    /// Launch delay and launch-bound stretches, if the trace has launches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launches: Option<Launches>,
    /// The steps, if the trace marks any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<StepTimes>,
    /// The sequences of kernels that repeat.
    pub layers: Vec<Layers>,
    /// Copies and memsets by kind, longest first.
    pub copies: Vec<Copies>,
    /// Where the host waited for a device, if the trace has launches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synchronizations: Option<Listed<Synchronization>>,
    /// How full the kernels kept the device, if the trace records it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occupancy: Option<Occupancy>,
}

impl Time {
    /// Whether it tells of no device, as for an input with no start times.
    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// Works it out, and adds what it finds to `findings`.
    pub fn new(study: &Study, findings: &mut Vec<Finding>) -> Self {
        let tracks = Track::all(study);
        let host = Host::new(study);
        let gaps = gaps::find(study.timeline, &tracks);
        let stretches = launches::stretches(&gaps);
        let syncs = Syncs::new(study, &gaps);
        let devices: Vec<_> = tracks.iter().map(DeviceTime::new).collect();
        let steps = steps::measure(study, &tracks);
        let launches = Launches::new(study, &gaps, &stretches);
        let time = Self {
            breakdown: devices.iter().map(|device| device.breakdown).sum(),
            devices,
            idle: Idle::new(&host, &gaps),
            synchronizations: launches.is_some().then(|| syncs.listed()),
            launches,
            layers: layers::find(study, &steps),
            steps: StepTimes::new(&host, &gaps, steps),
            copies: copies::add_up(study, &tracks),
            occupancy: Occupancy::new(study, &tracks),
        };
        findings::raise(&time, &host, &tracks, &gaps, &stretches, &syncs, findings);
        time
    }
}
