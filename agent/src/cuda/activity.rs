//! Joins a process's counts of CUDA and NCCL calls with its sampled stacks.
//!
//! The probes count by kernel, graph or operation, and take a stack for a few calls. Each count is
//! shared among its stacks by their weights, so under budget totals are exact and only the split is
//! an estimate. What was counted in windows is then scaled to the governor's estimate.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use warpwatch_ebpf::call::{Count, CountKey, class};
use warpwatch_ebpf::record::{Operation, Report};
use warpwatch_profile::{Frame, Node, ProfileType, Weight};

use super::apportion::apportion;
use super::functions::{Meaning, OPERATIONS, function, profile_type};
use super::graphs::{Contents, Graphs, set};
use super::kernels::{Kernels, Sources};
use crate::failure::{Failure, Failures};
use crate::governor::{Governor, Scaled};
use crate::process::Named;
use crate::symbol::{Stack, StackTable, Symbol};

/// Stands for the caller of calls that were counted while no stack could be taken.
const NO_STACK: &str = "[no stack]";
/// Stands for an operation for which the probes' map had no room.
const UNKNOWN_OPERATION: &str = "[unknown operation]";

/// The calls of one kernel, graph or operation.
#[derive(Default)]
struct Tally {
    /// What has been given to stacks so far, or was only captured.
    settled: Count,
    callers: BTreeMap<Node, Weight>,
    /// For an interval in which it ran but was not sampled.
    last_caller: Option<Stack>,
}

/// One stack's part of a count.
struct Share {
    node: Node,
    weight: Weight,
    /// What it runs, if it is a replay.
    contents: Option<Rc<Contents>>,
}

/// One profile type's interval.
#[derive(Default)]
pub struct Counted {
    pub weights: BTreeMap<Node, Weight>,
    pub calls: u64,
    pub variance: f64,
    pub blind_nanos: f64,
}

/// What a tally needs to be settled.
pub struct Context<'a> {
    pub sources: Sources<'a>,
    pub table: &'a mut StackTable,
    pub failures: &'a Failures,
}

#[derive(Default)]
pub struct Activity {
    kernels: Kernels,
    graphs: Graphs,
    tallies: FxHashMap<(u8, u64), Tally>,
    /// By class: what was counted exactly, and what in windows.
    shares: [[Vec<Share>; 2]; class::COUNT],
    calls: [u64; class::COUNT],
    /// By class: an estimate that came before the counts that it belongs to.
    carried: [f64; class::COUNT],
    /// Whether it has launched, after which CUDA does not work in a forked child.
    pub has_launched: bool,
}

fn leaf(class: u8, subject: u64, kernel: Option<Rc<Symbol>>) -> Rc<Symbol> {
    match class {
        class::LAUNCH => kernel.unwrap_or_else(|| Symbol::marker(Frame::UNNAMED_KERNEL)),
        class::REPLAY => Symbol::marker(Frame::GRAPH_REPLAY),
        _ => Symbol::marker(
            OPERATIONS.get(usize::from(subject.to_le_bytes()[0])).unwrap_or(&UNKNOWN_OPERATION),
        ),
    }
}

impl Activity {
    /// Takes in a call that gave out a handle, or began or ended a capture.
    pub fn reported(
        &mut self,
        report: &Report,
        name: Option<&str>,
        governor: &Governor,
        context: &mut Context<'_>,
    ) {
        let Report { call, thread, time, arguments: [first, second], handle, amounts, .. } =
            *report;
        match function(call).map(|function| function.meaning) {
            Some(meaning @ (Meaning::NamesKernel | Meaning::AliasesKernel)) => {
                let mangled = if meaning == Meaning::NamesKernel {
                    name.map(Rc::from)
                } else {
                    self.kernels.mangled(second)
                };
                if mangled.is_none() || mangled != self.kernels.mangled(handle) {
                    self.hand_over(
                        (class::LAUNCH, handle),
                        amounts,
                        self.kernels.known_name(handle),
                        context,
                    );
                    self.kernels.handed_out(handle, mangled);
                }
            }
            Some(Meaning::BeginsCapture) => {
                self.graphs.begin(call, first, thread, time);
                governor.capture_began();
            }
            Some(Meaning::EndsCapture) => {
                let whole = self
                    .graphs
                    .end(call, first, thread)
                    .filter(|captured| governor.saw_all_since(captured.began));
                let contents =
                    whole.map(|captured| self.name_contents(captured.amounts, &context.sources));
                set(&mut self.graphs.templates, handle, contents.filter(|_| handle != 0));
            }
            Some(Meaning::InstantiatesGraph) => {
                self.hand_over((class::REPLAY, handle), amounts, None, context);
                set(
                    &mut self.graphs.executables,
                    handle,
                    self.graphs.templates.get(&second).cloned(),
                );
            }
            Some(Meaning::DestroysGraph) => set(&mut self.graphs.templates, first, None),
            _ => {}
        }
    }

    fn name_contents(
        &mut self,
        amounts: BTreeMap<(u8, u64), u64>,
        sources: &Sources<'_>,
    ) -> Rc<Contents> {
        let named = amounts.into_iter().map(|((class, subject), amount)| {
            let kernel = (class == class::LAUNCH).then(|| self.kernels.name(subject, sources));
            (class, leaf(class, subject, kernel.flatten()), amount)
        });
        Rc::new(named.collect())
    }

    /// Settles what was counted for a handle's last owner, before the handle takes a new meaning.
    fn hand_over(
        &mut self,
        key: (u8, u64),
        amounts: [u64; 2],
        kernel: Option<Rc<Symbol>>,
        context: &mut Context<'_>,
    ) {
        if amounts != [0; 2] {
            self.share_out(key, amounts, kernel, context);
            self.tallies.entry(key).and_modify(|tally| tally.last_caller = None);
        }
    }

    /// Takes in a call that was made while a graph was being captured.
    pub fn enqueued(&mut self, operation: &Operation) {
        if self.graphs.enqueued(operation)
            && let Some(tally) = self.tally((operation.call.class, operation.subject))
        {
            tally.settled.amounts[0] = tally.settled.amounts[0].wrapping_add(operation.amount);
            tally.settled.calls += 1;
        }
    }

    /// The probes' map bounds the keys that they count, but not those that they only report.
    fn tally(&mut self, key: (u8, u64)) -> Option<&mut Tally> {
        (self.tallies.len() < 1 << 16 || self.tallies.contains_key(&key))
            .then(|| self.tallies.entry(key).or_default())
    }

    /// Takes in the stack of a call, which stands for `calls` of its class.
    pub fn sampled(
        &mut self,
        operation: &Operation,
        calls: u64,
        stack: Named,
        context: &mut Context<'_>,
    ) {
        let Operation { call, subject, amount, .. } = *operation;
        if call.class == class::LAUNCH && subject != CountKey::OVERFLOW {
            self.has_launched = true;
            self.kernels.sampled(subject, &stack, &mut context.sources);
        }
        if !self.graphs.is_captured(operation)
            && let Some(tally) = self.tally((call.class, subject))
        {
            let weight = Weight { value: calls.saturating_mul(amount), observations: 1 };
            *tally.callers.entry(context.table.insert(&stack.stack)).or_default() += weight;
            tally.last_caller = Some(stack.stack);
        }
    }

    /// Takes in the names that a burst found for handles.
    pub fn taught(&mut self, names: &[(u64, String)], context: &mut Context<'_>) {
        for (handle, name) in names {
            self.kernels.taught(*handle, name, &mut context.sources);
        }
    }

    /// Gives what has been counted so far to the stacks that were taken of it.
    pub fn settle(&mut self, key: &CountKey, count: &Count, context: &mut Context<'_>) {
        let key = (key.class.to_le_bytes()[0], key.subject);
        let settled = &mut self.tallies.entry(key).or_default().settled;
        let calls = count.calls.saturating_sub(settled.calls);
        settled.calls += calls;
        self.calls[usize::from(key.0) % class::COUNT] += calls;
        let kernel = (key.0 == class::LAUNCH && calls > 0)
            .then(|| self.kernels.name(key.1, &context.sources));
        self.share_out(key, count.amounts, kernel.flatten(), context);
    }

    fn share_out(
        &mut self,
        key: (u8, u64),
        amounts: [u64; 2],
        kernel: Option<Rc<Symbol>>,
        context: &mut Context<'_>,
    ) {
        let ((class, subject), tally) = (key, self.tallies.entry(key).or_default());
        // What was captured since the counts were read has been settled already.
        let new = [0, 1].map(|kind| {
            u64::try_from(amounts[kind].wrapping_sub(tally.settled.amounts[kind]).cast_signed())
                .unwrap_or(0)
        });
        tally.settled.amounts =
            [0, 1].map(|kind| tally.settled.amounts[kind].wrapping_add(new[kind]));
        let mut callers = std::mem::take(&mut tally.callers);
        if new == [0; 2] {
            return;
        }
        if callers.is_empty() {
            context.failures.add(Failure::CallWithoutStack, tally.last_caller.is_none().into());
            let caller =
                tally.last_caller.clone().unwrap_or_else(|| vec![Symbol::marker(NO_STACK)]);
            callers.insert(context.table.insert(&caller), Weight { value: 1, observations: 0 });
        }
        let contents = self.graphs.executables.get(&subject).filter(|_| class == class::REPLAY);
        let unknown = match class {
            class::LAUNCH => kernel.is_none().then_some(Failure::KernelUnnamed),
            class::REPLAY => contents.is_none().then_some(Failure::GraphUnknown),
            _ => None,
        };
        if let Some(failure) = unknown {
            context.failures.add(failure, new[0] + new[1]);
        }
        let leaf = leaf(class, subject, kernel);
        for (kind, total) in new.into_iter().enumerate() {
            for ((caller, weight), value) in callers
                .iter()
                .zip(apportion(total, callers.values().copied()))
                .filter(|(_, value)| *value > 0)
            {
                let observations = if kind == 1 && new[0] > 0 { 0 } else { weight.observations };
                let (node, weight) =
                    (context.table.push(*caller, &leaf), Weight { value, observations });
                self.shares[usize::from(class) % class::COUNT][kind].push(Share {
                    node,
                    weight,
                    contents: contents.cloned(),
                });
            }
        }
    }

    /// Scales what was counted in windows up to the estimate, and returns that estimate.
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_precision_loss,
        clippy::cast_sign_loss,
        reason = "an estimate"
    )]
    fn scale(&mut self, class: usize, unseen: f64) -> f64 {
        let shares = &mut self.shares[class][1];
        self.carried[class] += unseen;
        if shares.is_empty() {
            return 0.0;
        }
        let counted: Vec<_> = shares.iter().map(|share| share.weight).collect();
        let seen = counted.iter().copied().sum::<Weight>().value;
        let total = seen.saturating_add(std::mem::take(&mut self.carried[class]).round() as u64);
        shares
            .iter_mut()
            .zip(apportion(total, counted.into_iter()))
            .for_each(|(share, value)| share.weight.value = value);
        total as f64
    }

    /// Ends the interval, once every count has been settled.
    #[allow(clippy::cast_precision_loss, reason = "a variance needs few digits")]
    pub fn take(
        &mut self,
        scaled: &[Scaled; class::COUNT],
        table: &mut StackTable,
    ) -> BTreeMap<ProfileType, Counted> {
        // A stack whose count could not be read belongs to a table that is about to go.
        self.tallies.values_mut().for_each(|tally| tally.callers.clear());
        let mut by_type = BTreeMap::<_, Counted>::new();
        for class in
            [class::LAUNCH, class::REPLAY, class::COPY, class::ALLOCATION, class::COLLECTIVE]
        {
            let at = usize::from(class);
            let estimate = self.scale(at, scaled[at].unseen);
            // A replay's error carries over to all that it runs, in whatever type that is.
            let mut estimated = BTreeMap::from([(profile_type(class), 0.0)]);
            for (kind, shares) in std::mem::take(&mut self.shares[at]).into_iter().enumerate() {
                for Share { node, weight, contents } in shares {
                    let inside = contents.iter().flat_map(|contents| contents.iter()).map(
                        |(class, leaf, amount)| {
                            (
                                *class,
                                table.push(node, leaf),
                                Weight { value: weight.value.saturating_mul(*amount), ..weight },
                            )
                        },
                    );
                    for (class, node, weight) in inside.chain([(class, node, weight)]) {
                        *by_type
                            .entry(profile_type(class))
                            .or_default()
                            .weights
                            .entry(node)
                            .or_default() += weight;
                        if kind == 1 {
                            *estimated.entry(profile_type(class)).or_default() +=
                                weight.value as f64;
                        }
                    }
                }
            }
            for (profile_type, value) in estimated {
                let counted = by_type.entry(profile_type).or_default();
                counted.variance += scaled[at].variance
                    * if estimate > 0.0 { (value / estimate).powi(2) } else { 0.0 };
                counted.blind_nanos = counted.blind_nanos.max(scaled[at].blind_nanos);
            }
            by_type.entry(profile_type(class)).or_default().calls +=
                std::mem::take(&mut self.calls[at]);
        }
        by_type
    }
}
