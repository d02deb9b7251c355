//! A frame that many stacks share.

use std::cell::Cell;
use std::rc::Rc;

use warpwatch_profile::{Frame, FrameIndex, Node, Stacks};

/// These keep a batch well within what a server accepts, however varied a process's stacks are.
const MOST_NODES: usize = 1 << 20;
const MOST_FRAME_BYTES: usize = 16 << 20;
/// Stands for the stacks that came after that, whose values still count.
const TABLE_FULL: &str = "[too many stacks]";

/// A named frame. It remembers its place in the current interval's table, which saves hashing a
/// hundred long names for each sample.
#[derive(Debug)]
pub struct Symbol {
    pub frame: Frame,
    place: Cell<Option<(u64, FrameIndex)>>,
}

/// A stack, root first.
pub type Stack = Vec<Rc<Symbol>>;

impl Symbol {
    pub fn new(frame: Frame) -> Rc<Self> {
        Rc::new(Self { frame, place: Cell::new(None) })
    }

    pub fn marker(text: &str) -> Rc<Self> {
        Self::new(Frame::marker(text))
    }
}

/// The stacks of one interval.
#[derive(Default)]
pub struct StackTable {
    stacks: Stacks,
    generation: u64,
    frame_bytes: usize,
}

impl StackTable {
    pub fn insert(&mut self, stack: &[Rc<Symbol>]) -> Node {
        if self.stacks.node_count() >= MOST_NODES || self.frame_bytes >= MOST_FRAME_BYTES {
            return self.push(Node::ROOT, &Symbol::marker(TABLE_FULL));
        }
        stack.iter().fold(Node::ROOT, |parent, symbol| self.push(parent, symbol))
    }

    pub fn push(&mut self, parent: Node, symbol: &Symbol) -> Node {
        let frame = match symbol.place.get() {
            Some((generation, frame)) if generation == self.generation => frame,
            _ => {
                let known = self.stacks.frames().len();
                let index = self.stacks.intern(&symbol.frame);
                let Frame { name, file, .. } = &symbol.frame;
                self.frame_bytes += (self.stacks.frames().len() - known)
                    * (size_of::<Frame>() + name.len() + file.len());
                index
            }
        };
        symbol.place.set(Some((self.generation, frame)));
        self.stacks.child(parent, frame)
    }

    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// Starts a new interval, in which no earlier node means anything.
    pub fn take(&mut self) -> Stacks {
        (self.generation, self.frame_bytes) = (self.generation + 1, 0);
        std::mem::take(&mut self.stacks)
    }
}
