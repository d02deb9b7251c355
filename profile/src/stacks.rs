//! Many stacks held as one prefix tree, so that a shared caller is held once.

use indexmap::IndexSet;

use crate::{Frame, FrameId, StackId};

/// A frame's place in one [`Stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameIndex(u32);

/// A stack's place in one [`Stacks`]. A node always comes after its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(u32);

impl FrameIndex {
    /// The position in [`Stacks::frames`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Node {
    /// The stack of no frames.
    pub const ROOT: Self = Self(0);

    /// The node's number: 0 for the root, and below [`Stacks::node_count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A set of frames, and a prefix tree of the stacks made from them.
#[derive(Clone, Debug, Default)]
pub struct Stacks {
    frames: IndexSet<Frame>,
    /// Entry `i` is the parent and the leaf of node `i + 1`.
    nodes: IndexSet<(Node, FrameIndex)>,
}

/// Memory runs out long before a table has 2^32 entries.
pub(crate) fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("a table has fewer than 2^32 entries")
}

impl Stacks {
    /// The most frames in a stack that is shipped, imported or stored.
    pub const MAX_DEPTH: usize = 4096;

    /// Adds a frame, unless it is already there.
    pub fn intern(&mut self, frame: &Frame) -> FrameIndex {
        let known = self.frames.get_index_of(frame);
        FrameIndex(narrow(known.unwrap_or_else(|| self.frames.insert_full(frame.clone()).0)))
    }

    /// The stack `parent` with one more frame at its leaf.
    pub fn child(&mut self, parent: Node, frame: FrameIndex) -> Node {
        Node(narrow(self.nodes.insert_full((parent, frame)).0 + 1))
    }

    /// Adds a stack, given root first.
    pub fn insert<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) -> Node {
        frames.into_iter().fold(Node::ROOT, |parent, frame| {
            let frame = self.intern(frame);
            self.child(parent, frame)
        })
    }

    /// Adds all of another tree, and returns this tree's node for each of that one's.
    pub fn absorb(&mut self, other: &Self) -> Vec<Node> {
        let frames: Vec<_> = other.frames().map(|frame| self.intern(frame)).collect();
        let mut nodes = vec![Node::ROOT];
        for (_, parent, frame) in other.nodes() {
            nodes.push(self.child(nodes[parent.index()], frames[frame.index()]));
        }
        nodes
    }

    /// The frame at an index.
    pub fn frame(&self, index: FrameIndex) -> &Frame {
        &self.frames[index.index()]
    }

    /// Every frame, in the order of their indexes.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = &Frame> {
        self.frames.iter()
    }

    /// The number of nodes, the root included.
    pub fn node_count(&self) -> usize {
        self.nodes.len() + 1
    }

    /// Every node but the root, with its parent and its leaf frame. Parents come first.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (Node, Node, FrameIndex)> {
        self.nodes
            .iter()
            .enumerate()
            .map(|(at, &(parent, frame))| (Node(narrow(at + 1)), parent, frame))
    }

    /// A node's parent and leaf frame, or `None` for the root.
    pub fn split(&self, node: Node) -> Option<(Node, FrameIndex)> {
        node.index().checked_sub(1).map(|at| self.nodes[at])
    }

    /// A stack's frames, leaf first.
    pub fn ancestry(&self, node: Node) -> impl Iterator<Item = FrameIndex> {
        std::iter::successors(self.split(node), |(parent, _)| self.split(*parent))
            .map(|(_, frame)| frame)
    }

    /// A stack's frames, root first.
    pub fn path(&self, node: Node) -> Vec<&Frame> {
        let mut frames: Vec<_> = self.ancestry(node).map(|frame| self.frame(frame)).collect();
        frames.reverse();
        frames
    }

    /// The content hash of every frame and of every node, each by its index.
    pub fn ids(&self) -> (Vec<FrameId>, Vec<StackId>) {
        let frames: Vec<_> = self.frames().map(Frame::id).collect();
        let mut stacks = vec![StackId::EMPTY];
        for (_, parent, frame) in self.nodes() {
            stacks.push(stacks[parent.index()].push(frames[frame.index()]));
        }
        (frames, stacks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_has_one_id_whatever_tree_holds_it() {
        let [a, b, c] = ["a", "b", "c"].map(Frame::other);
        let (mut first, mut second) = (Stacks::default(), Stacks::default());
        let in_first = first.insert([&a, &b]);
        let reversed = second.insert([&b, &a]);
        second.insert([&a, &c]);
        let in_second = second.absorb(&first)[in_first.index()];

        assert_eq!(second.path(in_second), [&a, &b]);
        assert_eq!(second.node_count(), 6);
        let (first, second) = (first.ids().1, second.ids().1);
        assert_eq!(first[in_first.index()], second[in_second.index()]);
        assert_ne!(first[in_first.index()], second[reversed.index()]);
    }
}
