//! Shows a simulated service to the detector as a database would.

use std::collections::HashMap;
use std::future::ready;

use warpwatch_alerts::detect::{Answer, Source};
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{Node, ProfileType, Selector, Stacks};
use warpwatch_store::{Costs, Run, Scope, StackSum, Watched};

use crate::service::{Minute, Service};

/// Midnight on the first day, in Unix milliseconds.
const EPOCH: i64 = 20_000 * 86_400_000;
pub const SAMPLE_NANOS: f64 = 1e9 / 19.0;

pub fn time(minute: usize) -> Time {
    Time::saturating(EPOCH + 60_000 * minute as i64)
}

pub fn minute(time: Time) -> usize {
    ((time.unix_millis() - EPOCH).max(0) / 60_000) as usize
}

impl Service {
    /// The minutes of a range in which anything was recorded, with the start of each.
    fn within(&self, range: Range) -> impl Iterator<Item = (i64, &Minute)> {
        let first = self.now - self.minutes.len();
        let minutes = minute(range.from()).max(first)..minute(range.to()).min(self.now);
        minutes
            .map(move |at| (time(at).unix_millis(), &*self.minutes[at - first]))
            .filter(|(_, minute)| minute.nodes > 0)
    }
}

impl Source for Service {
    fn watched(&self, scope: &Scope, _: i64) -> impl Answer<Vec<Watched>> {
        let watched = self.within(scope.range).map(|(start, minute)| {
            let observations: f64 = minute.samples.iter().copied().map(f64::from).sum();
            Watched {
                start,
                profile_type: ProfileType::Cpu,
                version: minute.version.to_string(),
                seconds: 60.0 * minute.nodes as f64,
                is_observed: true,
                total: observations * SAMPLE_NANOS,
                observations,
                variance: observations * SAMPLE_NANOS.powi(2),
            }
        });
        ready(Ok(watched.collect()))
    }

    fn costs(&self, scope: &Scope, _: i64) -> impl Answer<Vec<Costs>> {
        let costs = self.within(scope.range).map(|(start, minute)| {
            let seen = minute.ids.iter().zip(&minute.samples).filter(|(_, count)| **count > 0.0);
            let stacks = seen.map(|(id, count)| (*id, count * SAMPLE_NANOS as f32)).collect();
            Costs { start, profile_type: ProfileType::Cpu, stacks }
        });
        ready(Ok(costs.collect()))
    }

    fn stacks(&self, ids: &[u64], tree: &mut Stacks) -> impl Answer<Vec<Node>> {
        let (own, mut frames) = (&self.program.tree, HashMap::new());
        let nodes = ids.iter().map(|id| {
            let path: Vec<_> = own.ancestry(self.program.nodes[id]).collect();
            path.into_iter().rev().fold(Node::ROOT, |node, frame| {
                let frame = *frames.entry(frame).or_insert_with(|| tree.intern(own.frame(frame)));
                tree.child(node, frame)
            })
        });
        ready(Ok(nodes.collect()))
    }

    fn stack_sums(&self, _: &Selector, ranges: &[Range]) -> impl Answer<Vec<StackSum>> {
        let mut counts = vec![0.0; self.program.tree.node_count()];
        for (_, minute) in ranges.iter().flat_map(|range| self.within(*range)) {
            minute
                .ids
                .iter()
                .zip(&minute.samples)
                .for_each(|(id, count)| counts[*id as usize] += f64::from(*count));
        }
        let sums =
            (0..).zip(counts).filter(|(_, count)| *count > 0.0).map(|(stack, observations)| {
                StackSum {
                    profile_type: ProfileType::Cpu,
                    stack,
                    value: observations * SAMPLE_NANOS,
                    observations,
                }
            });
        ready(Ok(sums.collect()))
    }

    /// Nodes are simulated only as their sum, so there is no telling them apart.
    fn series_sums(&self, _: ProfileType, _: &Scope, _: &[u64]) -> impl Answer<HashMap<u64, f64>> {
        ready(Ok(HashMap::new()))
    }

    fn runs(&self, scope: &Scope) -> impl Answer<Vec<Run>> {
        let runs = self.within(scope.range).map(|(_, minute)| Run {
            labels: [("version".to_owned(), minute.version.to_string())].into(),
            seconds: 60.0 * minute.nodes as f64,
            ..Run::default()
        });
        ready(Ok(runs.collect()))
    }

    fn gpu_utilization(&self, _: &Scope) -> impl Answer<Option<f64>> {
        ready(Ok(None))
    }
}
