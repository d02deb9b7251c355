//! Turns what was copied from a thread into one named stack.

use std::rc::Rc;

use bytemuck::Zeroable;
use warpwatch_ebpf::PAGE_BYTES;
use warpwatch_ebpf::python::{self, MAX_FRAME_STEPS, MAX_THREAD_STEPS, Outcome, Step, Walk};
use warpwatch_ebpf::record::{MAX_PYTHON_FRAMES, MAX_STACK_PAGES, Moment};
use warpwatch_profile::Frame;

use super::Process;
use crate::failure::{Failure, Failures};
use crate::native::{End, NativeFrame, Place, StackCopy, unwind};
use crate::python::{MergeInput, Native, Python, Role, merge};
use crate::symbol::{Stack, Symbol};

/// Stands for a thread with no user space: it is exiting, or between two programs.
const NO_USER_STACK: &str = "[no user stack]";
/// Stands for an address in nothing that is known to be mapped.
const UNKNOWN_CODE: &str = "[unknown]";
/// Stands for code in memory with no file, such as a JIT's.
const GENERATED_CODE: &str = "[generated code]";
/// Stands for Python frames whose names could not be read.
const UNKNOWN_PYTHON: &str = "[unknown Python]";

/// What was copied from a thread.
#[derive(Clone, Copy)]
pub struct Copied<'a> {
    pub moment: &'a Moment,
    /// The native stack, from [`warpwatch_ebpf::Registers::stack_start`].
    pub pages: &'a [u8],
    pub outcome: Outcome,
    pub python: &'a [python::Frame],
}

/// A named stack.
pub struct Named {
    pub stack: Stack,
    /// Where its native frames were, leaf first.
    pub addresses: Vec<u64>,
}

impl Process {
    pub fn name_stack(&mut self, copied: Copied<'_>, failures: &Failures) -> Named {
        let Moment { registers, thread_pointer, first_stack, .. } = copied.moment;
        if *first_stack == 0 || registers.sp == 0 {
            return Named { stack: vec![Symbol::marker(NO_USER_STACK)], addresses: Vec::new() };
        }
        let copy = StackCopy {
            start: registers.stack_start(),
            bytes: copied.pages,
            end: registers.stack_end(*thread_pointer, *first_stack),
            is_cut: copied.pages.len() >= MAX_STACK_PAGES * PAGE_BYTES,
        };
        let (frames, end) = unwind(registers, &copy, |address| self.space.locate(address));
        let missing_root = match end {
            End::Root => None,
            End::Lost(failure) => {
                failures.note(failure);
                Some(if failure == Failure::StackTooDeep { Frame::TRUNCATED } else { Frame::GAP })
            }
        };
        let mut native = self.name_native(&frames, failures);
        let python = self.name_python(copied, &mut native, failures);
        let interpreter = self.interpreter().map(|(interpreter, _)| interpreter);
        let stack = merge(&MergeInput {
            native: &native,
            missing_root,
            python: &python,
            outcome: copied.outcome,
            call_per_frame: self.settings.python.minor < 11,
            is_stripped: interpreter.is_some_and(|interpreter| interpreter.is_stripped),
        });
        Named { stack, addresses: frames.iter().map(|frame| frame.address).collect() }
    }

    fn name_native(&self, frames: &[NativeFrame], failures: &Failures) -> Vec<Native> {
        let interpreter =
            self.interpreter().filter(|(interpreter, _)| interpreter.layout.is_some());
        let mut native: Vec<Native> = Vec::with_capacity(frames.len() + 1);
        let mut all_named = true;
        for &NativeFrame { address, stack_pointer, after_gap } in frames {
            if after_gap {
                failures.note(Failure::UnwindGap);
                let stack_pointer = native.last().map_or(0, |callee| callee.stack_pointer);
                native.push(Native {
                    symbol: Symbol::marker(Frame::GAP),
                    stack_pointer,
                    role: Role::Other,
                });
            }
            let (symbol, role) = match self.space.locate(address) {
                Place::File(module, in_file) => {
                    let function = module.function(in_file);
                    let role = match interpreter.filter(|(_, own)| std::ptr::eq(*own, module)) {
                        Some((interpreter, _)) if interpreter.is_evaluator(module, in_file) => {
                            Role::Evaluator
                        }
                        Some(_) if !function.is_named => Role::Anonymous,
                        // CPython is C, so this belongs to a program that embeds it.
                        Some(_) if !function.symbol.frame.name.contains("::") => Role::Interpreter,
                        _ => Role::Other,
                    };
                    all_named &= function.is_named || role != Role::Other;
                    (function.symbol, role)
                }
                Place::Generated => (self.name_generated(address), Role::Other),
                Place::Unmapped => (Symbol::marker(UNKNOWN_CODE), Role::Other),
            };
            native.push(Native { symbol, stack_pointer, role });
        }
        failures.add(Failure::NoSymbol, (!all_named).into());
        native
    }

    fn name_generated(&self, address: u64) -> Rc<Symbol> {
        match self.space.name_at(address).map(|name| name.to_string_lossy()) {
            Some(name) if name.starts_with('[') => Symbol::marker(&name),
            Some(name) => Symbol::new(Frame::native(UNKNOWN_CODE, name)),
            None => Symbol::marker(GENERATED_CODE),
        }
    }

    fn name_python(
        &mut self,
        copied: Copied<'_>,
        native: &mut [Native],
        failures: &Failures,
    ) -> Vec<Python> {
        let Some((interpreter, _)) = self.interpreter() else { return Vec::new() };
        if interpreter.layout.is_none() {
            failures.note(Failure::PythonUnsupported);
            return Vec::new();
        }
        let outcome = copied.outcome;
        failures.add(Failure::PythonTooDeep, outcome.has(Outcome::TRUNCATED).into());
        let problem = match (outcome.has(Outcome::WALKED), outcome.has(Outcome::BROKEN)) {
            (false, _) => Some(Failure::PythonNotReady),
            (true, broken) => broken.then_some(Failure::PythonUnreadable),
        };
        // Python was running, and the stack must not look as if it was not.
        if let Some(failure) = problem
            && let Some(evaluator) = native.iter_mut().rfind(|frame| frame.role == Role::Evaluator)
        {
            failures.note(failure);
            if copied.python.is_empty() {
                return vec![Python {
                    symbol: Some(Symbol::marker(UNKNOWN_PYTHON)),
                    anchor: evaluator.stack_pointer,
                }];
            }
        }
        let frames = copied.python.iter().map(|frame| {
            let symbol = self
                .codes
                .symbol(frame, &self.settings.python, &self.memory)
                .unwrap_or_else(|failure| {
                    failures.note(failure);
                    Some(Symbol::marker(UNKNOWN_PYTHON))
                });
            Python { symbol, anchor: frame.anchor }
        });
        let frames = frames.collect();
        self.codes.trim();
        frames
    }

    /// Does what the probes do, for a thread that is not on a CPU and so never meets one.
    ///
    /// The result holds only if the thread has not run meanwhile, which the caller must check.
    pub fn read_stack(&mut self, moment: &Moment, failures: &Failures) -> (Stack, Outcome) {
        let (start, registers) = (moment.registers.stack_start(), &moment.registers);
        let length = match registers.stack_end(moment.thread_pointer, moment.first_stack) {
            0 => usize::MAX,
            end => usize::try_from(end.saturating_sub(start)).unwrap_or(usize::MAX),
        };
        let mut pages = vec![0; length.min(MAX_STACK_PAGES * PAGE_BYTES)];
        let length = self.memory.read_some(start, &mut pages);

        let (mut walk, mut frames) =
            (Walk::zeroed(), bytemuck::zeroed_box::<[python::Frame; MAX_PYTHON_FRAMES]>());
        if self.settings.python_runtime != 0 {
            walk.start(&self.settings.python, self.settings.python_runtime, moment.thread_pointer);
            (0..MAX_THREAD_STEPS).find(|_| !walk.seek_thread(&self.memory));
            (0..MAX_FRAME_STEPS).find(|_| walk.next_frame(&self.memory, &mut frames) == Step::Done);
        }
        let (outcome, python) = (walk.outcome, &frames[..walk.outcome.frames as usize]);
        (
            self.name_stack(Copied { moment, pages: &pages[..length], outcome, python }, failures)
                .stack,
            outcome,
        )
    }
}
