//! Kernel run time by stack, in the frames that the agent's profiles use.

use rustc_hash::FxHashMap;
use warpwatch_profile::{Frame, FrameIndex, Node, Profile, ProfileType, Stacks, Weight};

use crate::study::{Locations, Study, function_name};
use crate::timeline::{HostId, HostKind, Name, WorkKind};

/// Leaves room for a gap, a graph replay, a mapped line with its marker, an operator and a kernel.
const MOST_CALLERS: usize = Stacks::MAX_DEPTH - 6;

/// Stands above frames that come from the eager trace.
const MAPPED: &str = "[mapped]";

/// The stacks of host events, each worked out once.
struct Callers<'a> {
    study: &'a Study<'a>,
    stacks: Stacks,
    frames: FxHashMap<(Name, HostKind), Option<FrameIndex>>,
    /// An event's stack, and how many frames it would have if it were not cut.
    nodes: FxHashMap<HostId, (Node, usize)>,
}

impl Callers<'_> {
    fn push(&mut self, node: Node, frame: &Frame) -> Node {
        let frame = self.stacks.intern(frame);
        self.stacks.child(node, frame)
    }

    fn stack(&mut self, event: HostId) -> Node {
        let Study { timeline, locations, .. } = self.study;
        let callers = std::iter::successors(Some(event), |id| locations.caller(timeline, *id));
        let new: Vec<_> = callers.take_while(|id| !self.nodes.contains_key(id)).collect();
        let known = new.last().map_or(Some(event), |id| locations.caller(timeline, *id));
        let (mut node, mut depth) = known.map_or((Node::ROOT, 0), |id| self.nodes[&id]);
        for id in new.into_iter().rev() {
            let event = timeline.event(id);
            let frame = *self.frames.entry((event.name, event.kind)).or_insert_with(|| {
                let frame = Locations::frame(timeline, id).filter(|_| event.kind != HostKind::Call);
                frame.map(|frame| self.stacks.intern(&frame))
            });
            if let Some(frame) = frame {
                if depth < MOST_CALLERS {
                    node = self.stacks.child(node, frame);
                } else if depth == MOST_CALLERS {
                    node = self.push(node, &Frame::marker(Frame::GAP));
                }
                depth += 1;
            }
            self.nodes.insert(id, (node, depth));
        }
        node
    }
}

/// The kernels' run time by Python frames, operators and kernel. Its total is the kernel time.
pub fn gpu_time(study: &Study) -> Profile {
    let Study { timeline, locations, classes, .. } = study;
    let mut profile = Profile::new(ProfileType::GpuTime);
    let mut callers = Callers {
        study,
        stacks: Stacks::default(),
        frames: FxHashMap::default(),
        nodes: FxHashMap::default(),
    };
    let mut leaves = vec![None; classes.kernels().len()];
    let [replay, mapped] = [Frame::GRAPH_REPLAY, MAPPED].map(Frame::marker);
    for (at, work) in timeline.work.iter().enumerate() {
        if work.kind != WorkKind::Kernel {
            continue;
        }
        let mut node = work.launch.map_or(Node::ROOT, |launch| callers.stack(launch));
        if locations.is_replayed(at) {
            node = callers.push(node, &replay);
        }
        if locations.is_mapped(at) {
            node = callers.push(node, &mapped);
            node = locations.line(at).map_or(node, |line| callers.push(node, line));
        }
        if (locations.is_mapped(at) || work.launch.is_none())
            && let Some(operator) =
                locations.operator(at).filter(|name| *name != classes.kernel(at).name)
        {
            node = callers.push(node, &Frame::other(operator));
        }
        let leaf = *leaves[classes.id(at)].get_or_insert_with(|| {
            callers.stacks.intern(&match classes.kernel(at).name.as_str() {
                "" => Frame::marker(Frame::UNNAMED_KERNEL),
                name => Frame::gpu(function_name(name)),
            })
        });
        let value = u64::try_from(work.span.length().0).unwrap_or(0);
        *profile.weights.entry(callers.stacks.child(node, leaf)).or_default() +=
            Weight { value, observations: 1 };
    }
    profile.stacks = callers.stacks;
    profile
}
