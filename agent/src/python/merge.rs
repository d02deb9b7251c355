//! Weaves Python frames into a native stack. It is a pure function of the two lists.
//!
//! Each run of Python frames takes the place of the evaluator call that runs it. From 3.11 that
//! call keeps a struct on the native stack, whose address finds it exactly, even in a stripped
//! build or across a gap. Before that there is one call for each frame, so they are paired in order.

use std::rc::Rc;

use warpwatch_ebpf::python::Outcome;
use warpwatch_profile::Frame;

use crate::symbol::{Stack, Symbol};

/// The frame under which time in Python's cycle collector is shown.
const GARBAGE_COLLECTION: &str = "[garbage collection]";

/// The collector's main function in each version.
const COLLECTORS: [&str; 3] = ["collect", "gc_collect_main", "_PyGC_Collect"];

/// How the names begin of the functions that only pass a call on to the evaluator.
const CALL_HELPERS: [&str; 16] = [
    "_PyEval_",
    "PyEval_Eval",
    "_TAIL_CALL_",
    "_PyFunction_",
    "_PyObject_Call",
    "_PyObject_FastCall",
    "_PyObject_MakeTpCall",
    "_PyObject_Vectorcall",
    "_PyVectorcall_",
    "PyObject_Call",
    "PyObject_Vectorcall",
    "PyVectorcall_",
    "cfunction_",
    "function_code_fastcall",
    "method_vectorcall",
    "slot_tp_",
];

/// Whose code a native frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The interpreter's function that runs Python frames.
    Evaluator,
    /// Another of the interpreter's functions.
    Interpreter,
    /// One of the interpreter's functions that has no name.
    Anonymous,
    Other,
}

pub struct Native {
    pub symbol: Rc<Symbol>,
    pub stack_pointer: u64,
    pub role: Role,
}

pub struct Python {
    /// `None` for a frame that is not shown.
    pub symbol: Option<Rc<Symbol>>,
    /// See [`warpwatch_ebpf::python::Frame::anchor`].
    pub anchor: u64,
}

/// Both stacks of one thread, each leaf first.
pub struct MergeInput<'a> {
    pub native: &'a [Native],
    /// What to show at the root if `native` does not reach it.
    pub missing_root: Option<&'static str>,
    pub python: &'a [Python],
    pub outcome: Outcome,
    /// Whether every Python frame has an evaluator call of its own, as before 3.11.
    pub call_per_frame: bool,
    /// Whether the interpreter has no name for its collector.
    pub is_stripped: bool,
}

impl MergeInput<'_> {
    fn next_evaluator(&self, from: usize) -> usize {
        let found = self.native.iter().skip(from).position(|frame| frame.role == Role::Evaluator);
        found.map_or(self.native.len(), |skipped| from + skipped)
    }

    /// For each Python frame, the index of the native frame that runs it, or one past the last.
    fn positions(&self) -> Vec<usize> {
        let mut positions = Vec::with_capacity(self.python.len());
        let evaluators = self.native.iter().filter(|frame| frame.role == Role::Evaluator).count();
        // A call that is just starting or ending has no frame.
        let one_spare = self.call_per_frame
            && self.missing_root.is_none()
            && evaluators == self.python.len() + 1;
        let mut from = if one_spare { self.next_evaluator(0) + 1 } else { 0 };
        for run in self.python.split_inclusive(|frame| self.call_per_frame || frame.anchor != 0) {
            let position = match run.last().map_or(0, |frame| frame.anchor) {
                0 => self.next_evaluator(from),
                anchor => {
                    match self.native.partition_point(|frame| frame.stack_pointer <= anchor) {
                        all if all == self.native.len() && self.missing_root.is_some() => all,
                        below => below.saturating_sub(1),
                    }
                }
            };
            let position = position.max(positions.last().copied().unwrap_or(0));
            positions.extend(run.iter().map(|_| position));
            from = position + 1;
        }
        positions
    }
}

/// Returns the merged stack, root first.
///
/// Above the first Python frame the interpreter's own frames are left out, so that its time counts
/// toward the line that asked for it. Below, only its call helpers are.
pub fn merge(input: &MergeInput<'_>) -> Stack {
    let positions = input.positions();
    let outermost = positions.last().copied();
    let is_truncated = input.outcome.has(Outcome::TRUNCATED);
    let mut stack = Stack::with_capacity(input.native.len() + input.python.len());
    let mut python = input.python.iter().zip(&positions).rev().peekable();

    let root = match input.missing_root {
        _ if is_truncated => Some(Frame::TRUNCATED),
        // With all of its Python frames, such a stack lacks only native ones.
        Some(_) if outermost == Some(input.native.len()) => Some(Frame::GAP),
        missing => missing,
    };
    stack.extend(root.map(Symbol::marker));
    let first = outermost.filter(|_| is_truncated).unwrap_or(input.native.len());
    let (mut in_python, mut in_collector) = (false, false);
    for index in (0..=first).rev() {
        if let Some(Native { symbol, role, .. }) = input.native.get(index).filter(|_| index < first)
        {
            let name = symbol.frame.name.as_str();
            let is_collector = *role == Role::Interpreter && COLLECTORS.contains(&name);
            if is_collector && !std::mem::replace(&mut in_collector, true) {
                stack.push(Symbol::marker(GARBAGE_COLLECTION));
            }
            let shown = match role {
                Role::Other => true,
                Role::Evaluator | Role::Anonymous => false,
                Role::Interpreter if in_python => is_collector,
                Role::Interpreter => !CALL_HELPERS.iter().any(|helper| name.starts_with(helper)),
            };
            stack.extend(shown.then(|| symbol.clone()));
        }
        while let Some((frame, _)) = python.next_if(|(_, position)| **position >= index) {
            if !std::mem::replace(&mut in_python, true)
                && input.outcome.has(Outcome::BROKEN)
                && root.is_none()
            {
                stack.push(Symbol::marker(Frame::GAP));
            }
            stack.extend(frame.symbol.clone());
            let flag_says_so = input.is_stripped && input.outcome.has(Outcome::COLLECTING);
            if python.peek().is_none() && flag_says_so {
                stack.push(Symbol::marker(GARBAGE_COLLECTION));
            }
        }
    }
    stack
}

#[cfg(test)]
mod tests;
