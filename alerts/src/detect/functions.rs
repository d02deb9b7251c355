//! A service's stacks as a tree of functions, which stays the same when lines or folders change.

use rustc_hash::FxHashMap;
use warpwatch_profile::{Frame, FrameKind, Node, Stacks};
use warpwatch_store::StoreError;

use super::Source;
use crate::roles::Role;

/// A function with its callees, or by itself. Each has a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Part(pub usize);

impl Part {
    pub fn is_own_time(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn whole(self) -> Self {
        Self(self.0 & !1)
    }
}

/// A path of calls. Every stack ends in the own time of its last function.
#[derive(Clone, Copy)]
pub struct Call {
    /// Always less than its own number. Call 0 is the root.
    pub parent: usize,
    pub part: Part,
    /// Its function is not among its callers, so recursion counts once.
    pub is_outermost: bool,
    pub role: Option<Role>,
    /// What its function alone says.
    own_role: Option<Role>,
}

const OWN_TIME: &str = " [self]";

/// What stays the same of a frame from one build to the next.
fn identity(frame: &Frame) -> Frame {
    let file = frame.file.rsplit('/').next().unwrap_or_default();
    match frame.kind {
        FrameKind::Python => Frame::python(&frame.name, file, 0),
        FrameKind::Native => {
            let library = file.find(".so").map_or(file, |at| &file[..at + 3]);
            Frame::native(
                if frame.name.starts_with("0x") { "[unnamed]" } else { &frame.name },
                library,
            )
        }
        _ => frame.clone(),
    }
}

#[derive(Clone)]
pub struct Functions {
    /// The stacks as they were recorded.
    pub lines: Stacks,
    pub calls: Vec<Call>,
    /// By a stack's id: its node in `lines`, and its call.
    stacks: FxHashMap<u64, (Node, usize)>,
    /// By the index of a frame, and of a node, in `lines`.
    of_frame: Vec<(Part, Option<Role>)>,
    of_node: Vec<usize>,
    children: FxHashMap<(usize, Part), usize>,
    by_identity: FxHashMap<String, Part>,
    /// The latest frame of each function.
    frames: Vec<Frame>,
    /// Functions that are named like a phase, but are what this service does.
    main_work: Vec<Part>,
}

impl Functions {
    pub fn new() -> Self {
        Self {
            lines: Stacks::default(),
            calls: vec![Call {
                parent: 0,
                part: Part(0),
                is_outermost: false,
                role: None,
                own_role: None,
            }],
            stacks: FxHashMap::default(),
            of_frame: Vec::new(),
            of_node: vec![0],
            children: FxHashMap::default(),
            by_identity: FxHashMap::default(),
            main_work: Vec::new(),
            frames: vec![Frame::marker("[no stack]")],
        }
    }

    /// One more than the highest part.
    pub fn part_count(&self) -> usize {
        2 * self.frames.len()
    }

    pub fn frame(&self, part: Part) -> &Frame {
        &self.frames[part.0 / 2]
    }

    /// The function of a frame in `lines`, by the frame's index.
    pub fn of_frame(&self, index: usize) -> Part {
        self.of_frame[index].0
    }

    /// The node and the call of a stack that has been learned.
    pub fn stack(&self, id: u64) -> (Node, usize) {
        self.stacks[&id]
    }

    /// A part's name, which [`Self::find`] reads back in any later process.
    pub fn name(&self, part: Part) -> String {
        format!("{}{}", identity(self.frame(part)), if part.is_own_time() { OWN_TIME } else { "" })
    }

    /// The part with a name, or the function of a frame in its folded form.
    pub fn find(&self, name: &str) -> Option<Part> {
        let (frame, own) = name.strip_suffix(OWN_TIME).map_or((name, 0), |frame| (frame, 1));
        let by_frame = || self.by_identity.get(&identity(&Frame::parse(frame)).to_string());
        self.by_identity.get(frame).or_else(by_frame).map(|part| Part(part.0 + own))
    }

    /// A call and its callers, leaf first.
    pub fn ancestry(&self, call: usize) -> impl Iterator<Item = &Call> {
        std::iter::successors(Some(call), |call| Some(self.calls[*call].parent))
            .take_while(|call| *call != 0)
            .map(|call| &self.calls[call])
    }

    /// For each call, whether it or a caller is one of some parts.
    pub fn under(&self, parts: &[Part]) -> Vec<bool> {
        let mut is_under = vec![false; self.calls.len()];
        for (at, call) in self.calls.iter().enumerate().skip(1) {
            is_under[at] = is_under[call.parent] || parts.contains(&call.part);
        }
        is_under
    }

    fn child(&mut self, parent: usize, part: Part, own_role: Option<Role>) -> usize {
        if let Some(known) = self.children.get(&(parent, part)) {
            return *known;
        }
        let is_outermost = self.ancestry(parent).all(|call| call.part != part);
        let own_role = own_role.filter(|_| !self.main_work.contains(&part));
        let role = Role::nested(self.calls[parent].role, own_role);
        self.calls.push(Call { parent, part, is_outermost, role, own_role });
        self.children.insert((parent, part), self.calls.len() - 1);
        self.calls.len() - 1
    }

    /// Takes the role of a phase from the functions that `is_main_work` picks.
    pub fn adopt_phases(&mut self, is_main_work: impl Fn(Part) -> bool) {
        for at in 1..self.calls.len() {
            let Call { parent, part, own_role, .. } = self.calls[at];
            if own_role == Some(Role::Phase) && is_main_work(part) {
                self.main_work.push(part);
                self.calls[at].own_role = None;
            }
            self.calls[at].role = Role::nested(self.calls[parent].role, self.calls[at].own_role);
        }
    }

    /// Reads the stacks that are new.
    pub async fn learn(
        &mut self,
        source: &impl Source,
        mut ids: Vec<u64>,
    ) -> Result<(), StoreError> {
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() {
            return Ok(());
        }
        let nodes = source.stacks(&ids, &mut self.lines).await?;
        for frame in self.lines.frames().skip(self.of_frame.len()) {
            let next = Part(self.part_count());
            let part = *self.by_identity.entry(identity(frame).to_string()).or_insert(next);
            match self.frames.get_mut(part.0 / 2) {
                Some(latest) => latest.clone_from(frame),
                None => self.frames.push(frame.clone()),
            }
            self.of_frame.push((part, Role::of(frame)));
        }
        let new_nodes: Vec<_> = self.lines.nodes().skip(self.of_node.len() - 1).collect();
        for (_, parent, frame) in new_nodes {
            let (part, role) = self.of_frame[frame.index()];
            let call = self.child(self.of_node[parent.index()], part, role);
            self.of_node.push(call);
        }
        for (id, node) in ids.into_iter().zip(nodes) {
            let last = self.of_node[node.index()];
            let own_time = self.child(last, Part(self.calls[last].part.0 + 1), None);
            self.stacks.insert(id, (node, own_time));
        }
        Ok(())
    }

    /// Those of some stacks that have not been learned.
    pub fn unknown(&self, ids: impl Iterator<Item = u64>) -> Vec<u64> {
        ids.filter(|id| !self.stacks.contains_key(id)).collect()
    }

    /// Turns each call's own value into its total with its callees.
    pub fn add_up(&self, values: &mut [f64]) {
        for at in (1..values.len()).rev() {
            values[self.calls[at].parent] += values[at];
        }
    }

    /// Each part's total, from each call's.
    pub fn by_part(&self, totals: &[f64]) -> Vec<f64> {
        let mut parts = vec![0.0; self.part_count()];
        for (call, total) in self.calls.iter().zip(totals).filter(|(call, _)| call.is_outermost) {
            parts[call.part.0] += total;
        }
        parts
    }
}
