//! A frame that many stacks share.

use std::cell::Cell;
use std::rc::Rc;

use warpwatch_profile::{Frame, FrameIndex, Node, Stacks};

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
}

impl StackTable {
    pub fn insert(&mut self, stack: &[Rc<Symbol>]) -> Node {
        stack.iter().fold(Node::ROOT, |parent, symbol| self.push(parent, symbol))
    }

    pub fn push(&mut self, parent: Node, symbol: &Symbol) -> Node {
        let frame = match symbol.place.get() {
            Some((generation, frame)) if generation == self.generation => frame,
            _ => self.stacks.intern(&symbol.frame),
        };
        symbol.place.set(Some((self.generation, frame)));
        self.stacks.child(parent, frame)
    }

    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// Starts a new interval, in which no earlier node means anything.
    pub fn take(&mut self) -> Stacks {
        self.generation += 1;
        std::mem::take(&mut self.stacks)
    }
}
