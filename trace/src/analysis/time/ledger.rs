//! Every step, and the causes of idle time in any stretches, for a comparison of two runs.

use super::blame::Host;
use super::breakdown::Track;
use super::gaps::{self, Gap};
use super::{Breakdown, Cause, DeviceTime, StepTime, steps};
use crate::intervals::Intervals;
use crate::study::Study;

/// A trace's time, with nothing left out for length.
pub(crate) struct Ledger<'a> {
    pub steps: Vec<StepTime>,
    /// The breakdown of each device that ran anything.
    pub devices: Vec<Breakdown>,
    host: Host<'a>,
    gaps: Vec<Gap>,
}

impl<'a> Ledger<'a> {
    pub fn new(study: &'a Study<'a>) -> Self {
        let tracks = Track::all(study);
        Self {
            steps: steps::measure(study, &tracks),
            devices: tracks.iter().map(|track| DeviceTime::new(track).breakdown).collect(),
            host: Host::new(study),
            gaps: gaps::find(study.timeline, &tracks),
        }
    }

    /// The causes of the idle time in some stretches, summed over the devices. Each call walks the
    /// whole trace.
    pub fn causes(&self, stretches: &Intervals) -> Vec<Cause> {
        let parts = |gap: &Gap| {
            let gap = *gap;
            stretches.within(gap.span).map(move |span| Gap { span, ..gap })
        };
        self.host.causes(self.gaps.iter().flat_map(parts))
    }
}
