//! Gives the kernels that a graph replays the lines that they have in an eager trace, or in a
//! trace of the graph's capture.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Locations, Site};
use crate::Timeline;
use crate::study::{Stage, Steps};
use crate::timeline::{HostKind, Name, WorkKind};

/// How many different steps of the eager trace are kept for one kernel in one stage.
const MOST_ORDERS: usize = 8;

/// The sites that launch one kernel in one step, in order.
#[derive(PartialEq)]
struct Order {
    stage: Option<Stage>,
    launches: usize,
    /// The shortest list whose repeats give all the launches: as a rule, those of one layer.
    cycle: Vec<Site>,
}

/// The runs of each kernel in each step on each device, in order.
fn runs(timeline: &Timeline, steps: &Steps) -> impl Iterator<Item = (Name, Vec<usize>)> {
    let mut runs = IndexMap::<_, Vec<usize>, FxBuildHasher>::default();
    for (at, work) in timeline.work.iter().enumerate() {
        if work.kind == WorkKind::Kernel {
            runs.entry((work.name, steps.of(at), work.device)).or_default().push(at);
        }
    }
    runs.into_iter().map(|((name, ..), runs)| (name, runs))
}

/// The calls that launch each kernel in each capture of a graph, in order. Captured launches run
/// nothing, so they are known only where the call names its kernel.
fn captured(timeline: &Timeline) -> impl Iterator<Item = (Name, Vec<usize>)> {
    let mut launches = IndexMap::<_, Vec<usize>, FxBuildHasher>::default();
    let mut open = None;
    let calls = timeline.host.iter().enumerate().filter(|(_, event)| event.kind == HostKind::Call);
    for (at, call) in calls {
        open = open.filter(|(_, thread)| *thread == call.thread);
        match (timeline.named_launches.get(&call.place), &timeline.names[call.name]) {
            (Some(kernel), _) if open.is_some() => {
                launches.entry((*kernel, open)).or_default().push(at);
            }
            (_, name) if name.contains("StreamBeginCapture") => open = Some((at, call.thread)),
            (_, name) if name.contains("StreamEndCapture") => open = None,
            _ => {}
        }
    }
    launches.into_iter().map(|((name, _), calls)| (name, calls))
}

fn shortest_cycle(mut sites: Vec<Site>) -> Vec<Site> {
    let count = sites.len();
    let repeats = |length: &usize| {
        count.is_multiple_of(*length) && sites[*length..] == sites[..count - length]
    };
    let length = (1..count).find(repeats).unwrap_or(count);
    sites.truncate(length);
    sites
}

/// Fills in the kernels that have no line. A kernel whose launches cannot be paired with the eager
/// trace's, one for one or cycle for cycle, stays without.
pub(super) fn apply(
    locations: &mut Locations,
    timeline: &Timeline,
    steps: &Steps,
    eager: &Timeline,
) {
    let eager_steps = Steps::new(eager);
    let known = Locations::new(eager, &eager_steps, None);
    let mut adopted = FxHashMap::default();
    let mut orders = FxHashMap::<&str, Vec<Order>>::default();
    let ran = runs(eager, &eager_steps)
        .map(|(name, runs)| (name, eager_steps.stage_of(runs[0]), runs, &known.of_work));
    let captured = captured(eager).map(|(name, calls)| (name, None, calls, &known.of_event));
    for (name, stage, runs, sites) in captured.chain(ran) {
        let sites = runs.iter().map(|at| {
            let site = sites[*at];
            *adopted.entry(site).or_insert_with(|| locations.texts.adopt(&known.texts, site))
        });
        let cycle = shortest_cycle(sites.collect());
        let order = Order { stage, launches: runs.len(), cycle };
        let kept = orders.entry(&eager.names[name]).or_default();
        if order.cycle != [Site::default()]
            && !kept.contains(&order)
            && kept.iter().filter(|other| other.stage == order.stage).count() < MOST_ORDERS
        {
            kept.push(order);
        }
    }
    let by_name: Vec<_> = timeline.names.iter().map(|(_, name)| orders.get(name)).collect();
    let mut mapped = vec![false; timeline.work.len()];
    for (name, runs) in runs(timeline, steps) {
        let stage = steps.stage_of(runs[0]);
        let all = || by_name[name.index()].into_iter().flatten();
        // Another stage has other shapes, so the same kernel may serve other layers there.
        let has_stage = all().any(|order| order.stage == stage);
        let best = all()
            .filter(|order| order.stage == stage || !has_stage)
            .filter(|order| runs.len().is_multiple_of(order.cycle.len()))
            .min_by_key(|order| order.launches.abs_diff(runs.len()));
        let Some(best) = best else { continue };
        for (at, site) in runs.iter().zip(best.cycle.iter().cycle()) {
            let own = &mut locations.of_work[*at];
            let adds = site.line.is_some() || (own.operator.is_none() && site.operator.is_some());
            if own.line.is_none() && adds {
                *own = Site { operator: own.operator.or(site.operator), ..*site };
                mapped[*at] = true;
            }
        }
    }
    locations.mapped = Some(mapped);
}
