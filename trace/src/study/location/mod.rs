//! The line of model code, and the operator, behind each kernel.

mod backward;
mod code;
mod mapping;

use std::num::NonZeroU32;

use code::Role;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use warpwatch_profile::{Frame, Stacks};

use super::Steps;
use crate::Timeline;
use crate::timeline::{HostId, HostKind};

/// A position in [`Texts`], from 1. There is one for each host event, so it is kept small.
type Id = NonZeroU32;

/// Where something was called from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Site {
    line: Option<Id>,
    module: Option<Id>,
    operator: Option<Id>,
}

/// Lines, modules and operators, each held once.
#[derive(Debug, Default)]
struct Texts(IndexSet<Frame, FxBuildHasher>);

impl Texts {
    fn add(&mut self, frame: Frame) -> Option<Id> {
        Id::new(u32::try_from(self.0.insert_full(frame).0 + 1).ok()?)
    }

    fn get(&self, id: Option<Id>) -> Option<&Frame> {
        self.0.get_index(id?.get() as usize - 1)
    }

    /// Takes in a site of another trace.
    fn adopt(&mut self, other: &Self, site: Site) -> Site {
        let [line, module, operator] =
            [site.line, site.module, site.operator].map(|id| self.add(other.get(id)?.clone()));
        Site { line, module, operator }
    }
}

/// What a host event adds to the site of those within it.
#[derive(Clone, Copy)]
enum Effect {
    Nothing,
    Line(Option<Id>, Role),
    Module(Option<Id>),
    Operator(Option<Id>),
}

impl Effect {
    fn new(kind: HostKind, name: &str, texts: &mut Texts) -> Self {
        match (kind, code::module_class(name)) {
            (HostKind::Python, Some(class)) => Self::Module(texts.add(Frame::other(class))),
            (HostKind::Python, None) => code::frame(kind, name)
                .filter(|frame| !frame.file.is_empty())
                .map(|frame| (Role::of(&frame), frame))
                .filter(|(role, _)| *role != Role::Plumbing)
                .map_or(Self::Nothing, |(role, frame)| Self::Line(texts.add(frame), role)),
            (HostKind::Operator, _) if !code::is_marker(name) => {
                Self::Operator(texts.add(Frame::other(name)))
            }
            _ => Self::Nothing,
        }
    }
}

/// Where each piece of work was launched from.
#[derive(Debug, Default)]
pub struct Locations {
    texts: Texts,
    of_event: Vec<Site>,
    of_work: Vec<Site>,
    backward_callers: FxHashMap<HostId, HostId>,
    replayed: Vec<bool>,
    /// None without an eager trace.
    mapped: Option<Vec<bool>>,
}

impl Locations {
    pub(super) fn new(timeline: &Timeline, steps: &Steps, mapping: Option<&Timeline>) -> Self {
        let mut locations =
            Self { backward_callers: backward::callers(timeline), ..Self::default() };
        locations.place_events(timeline);
        locations.place_work(timeline);
        if let Some(eager) = mapping {
            mapping::apply(&mut locations, timeline, steps, eager);
        }
        locations
    }

    fn place_events(&mut self, timeline: &Timeline) {
        let mut effects = FxHashMap::default();
        let mut in_model = vec![false; timeline.host.len()];
        self.of_event = vec![Site::default(); timeline.host.len()];
        // An autograd thread may be listed before the thread that it works for.
        for _ in 0..=usize::from(!self.backward_callers.is_empty()) {
            for ((at, event), id) in timeline.host.iter().enumerate().zip((0..).map(HostId)) {
                let caller = self.caller(timeline, id).map(|caller| caller.0 as usize);
                let (mut site, mut is_model) = caller
                    .map(|caller| (self.of_event[caller], in_model[caller]))
                    .unwrap_or_default();
                match *effects.entry((event.name, event.kind)).or_insert_with(|| {
                    Effect::new(event.kind, &timeline.names[event.name], &mut self.texts)
                }) {
                    Effect::Nothing => {}
                    Effect::Line(_, Role::Framework) if is_model => {}
                    Effect::Line(line, role) => {
                        site.line = line;
                        is_model |= role == Role::Model;
                    }
                    Effect::Module(module) => site.module = module,
                    Effect::Operator(operator) => site.operator = operator,
                }
                (self.of_event[at], in_model[at]) = (site, is_model);
            }
        }
    }

    fn place_work(&mut self, timeline: &Timeline) {
        let (mut replays, mut stated) = (FxHashMap::default(), FxHashMap::default());
        for work in &timeline.work {
            let replayed = work.launch.map(|id| timeline.event(id).name).is_some_and(|call| {
                *replays.entry(call).or_insert_with(|| timeline.names[call].contains("GraphLaunch"))
            });
            // The line that replays a graph is not the line of any kernel in it.
            let launch = work.launch.filter(|_| !replayed);
            let mut site = launch.map(|id| self.of_event[id.0 as usize]).unwrap_or_default();
            if site.operator.is_none()
                && let Some(name) = timeline.detail(work).and_then(|detail| detail.operator)
            {
                site.operator = *(stated.entry(name))
                    .or_insert_with(|| self.texts.add(Frame::other(&timeline.names[name])));
            }
            self.of_work.push(site);
            self.replayed.push(replayed);
        }
    }

    /// The innermost frame of model code behind the work at a position.
    pub fn line(&self, work: usize) -> Option<&Frame> {
        self.texts.get(self.of_work[work].line)
    }

    /// A number that two pieces of work share when they have the same line.
    pub fn line_id(&self, work: usize) -> Option<NonZeroU32> {
        self.of_work[work].line
    }

    /// The innermost operator that launched the work at a position.
    pub fn operator(&self, work: usize) -> Option<&str> {
        Some(&self.texts.get(self.of_work[work].operator)?.name)
    }

    /// The class of the innermost `nn.Module` behind the work at a position.
    pub fn module(&self, work: usize) -> Option<&str> {
        Some(&self.texts.get(self.of_work[work].module)?.name)
    }

    /// Whether a graph replayed the work at a position.
    pub fn is_replayed(&self, work: usize) -> bool {
        self.replayed[work]
    }

    /// Whether an eager trace was given.
    pub fn has_mapping(&self) -> bool {
        self.mapped.is_some()
    }

    /// Whether the work at a position has its line or operator from the eager trace.
    pub fn is_mapped(&self, work: usize) -> bool {
        self.mapped.as_ref().is_some_and(|mapped| mapped[work])
    }

    /// The innermost frame of model code that is, or encloses, a host event.
    pub fn line_of_event(&self, event: HostId) -> Option<&Frame> {
        self.texts.get(self.of_event[event.0 as usize].line)
    }

    /// The position of the innermost frame of model code among Python frames, given root first.
    pub fn line_among<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Option<usize> {
        let (mut line, mut is_model) = (None, false);
        for (at, role) in frames.into_iter().map(Role::of).enumerate() {
            if role != Role::Plumbing && !(role == Role::Framework && is_model) {
                line = Some(at);
                is_model |= role == Role::Model;
            }
        }
        line
    }

    /// The event that encloses one, or on an autograd thread the `backward` that waits for it.
    pub fn caller(&self, timeline: &Timeline, event: HostId) -> Option<HostId> {
        timeline.event(event).parent.or_else(|| self.backward_callers.get(&event).copied())
    }

    /// A host event as a frame. Built-ins and steps have none.
    pub fn frame(timeline: &Timeline, event: HostId) -> Option<Frame> {
        let event = timeline.event(event);
        code::frame(event.kind, &timeline.names[event.name])
    }

    /// A host event and its callers as frames, root first: the innermost [`Stacks::MAX_DEPTH`].
    pub fn stack(&self, timeline: &Timeline, event: HostId) -> Vec<Frame> {
        let events = std::iter::successors(Some(event), |id| self.caller(timeline, *id));
        let mut frames: Vec<_> =
            events.take(Stacks::MAX_DEPTH).filter_map(|id| Self::frame(timeline, id)).collect();
        frames.reverse();
        frames
    }
}
