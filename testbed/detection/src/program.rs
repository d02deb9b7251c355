//! The simulated service's code: stacks recorded from real PyTorch, and ways to change them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use warpwatch_profile::{Frame, FrameIndex, FrameKind, Node, ProfileType, Stacks, folded};

/// The 2,000 commonest stacks of `gpt2_training.py --workers 2`, and 100 of its start.
const RECORDING: &[u8] = include_bytes!("../gpt2.folded.zst");

/// When a stack runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Work,
    Start,
    Evaluation,
    Checkpoint,
    /// At the same cost whatever the traffic.
    Background,
    /// In the time that work leaves.
    Polling,
}

#[derive(Clone)]
pub struct Stack {
    pub frames: Vec<FrameIndex>,
    pub activity: Activity,
    /// Its share of its activity's cost, at first.
    pub cost: f64,
    /// The numbers of the two sources of noise that move it.
    pub noises: [usize; 2],
}

/// A function, whatever its line.
pub type Function = (String, String);

pub fn function(frame: &Frame) -> Function {
    (frame.name.clone(), frame.file.clone())
}

#[derive(Clone)]
pub struct Program {
    pub tree: Stacks,
    pub stacks: Vec<Stack>,
    /// Each stack's node, which serves as its id.
    pub ids: Arc<Vec<u64>>,
    pub nodes: BTreeMap<u64, Node>,
    pub noise_count: usize,
}

impl Program {
    /// Without `usual_names`, evaluations, checkpoints and polling have names that nothing knows.
    pub fn new(usual_names: bool) -> Self {
        let text = zstd::decode_all(RECORDING).expect("the recording is zstd");
        let recorded =
            folded::read(&text, ProfileType::Cpu).expect("the recording is folded stacks");
        let mut program = Self {
            tree: Stacks::default(),
            stacks: Vec::new(),
            ids: Arc::default(),
            nodes: BTreeMap::new(),
            noise_count: 0,
        };
        let names = if usual_names {
            ["evaluate", "save_checkpoint", "recv_requests"]
        } else {
            ["score_holdout", "persist", "spin"]
        };
        let mut noises = BTreeMap::new();
        let mut add = |frames: Vec<Frame>, activity, cost| {
            let python = frames.iter().rfind(|frame| frame.kind == FrameKind::Python);
            let sources = [(0, frames.last()), (1, python)].map(|(which, frame)| {
                let next = noises.len();
                *noises.entry((which, frame.map(function))).or_insert(next)
            });
            let frames = frames.iter().map(|frame| program.tree.intern(frame)).collect();
            program.stacks.push(Stack { frames, activity, cost, noises: sources });
        };
        let mut caller = Vec::new();
        for (node, weight) in &recorded.weights {
            let mut frames: Vec<_> = recorded.stacks.path(*node).into_iter().cloned().collect();
            let has = |name: &str| frames.iter().any(|frame| frame.name == name);
            let (is_start, is_forward) = (has("_find_and_load"), has("GPT2LMHeadModel.forward"));
            add(
                frames.clone(),
                if is_start { Activity::Start } else { Activity::Work },
                weight.value as f64,
            );
            if let Some(at) = frames
                .iter()
                .position(|frame| frame.name == "train_step" && is_forward && weight.value > 3)
            {
                frames[at] = Frame::python(names[0], "/app/gpt2_training.py", 40);
                caller = frames[..at].to_vec();
                add(frames, Activity::Evaluation, weight.value as f64);
            }
        }
        for (name, file, activity) in [
            (names[1], "io", Activity::Checkpoint),
            ("report_health", "health", Activity::Background),
            (names[2], "scheduler", Activity::Polling),
        ] {
            for (leaf, cost) in
                [("__memmove_avx_unaligned_erms", 3.0), ("write", 2.0), ("clock_gettime", 1.0)]
            {
                let own = [
                    Frame::python(name, format!("/app/{file}.py"), 10),
                    Frame::native(leaf, "libc.so.6"),
                ];
                add([&caller[..], &own].concat(), activity, cost);
            }
        }
        program.noise_count = noises.len();
        let stacks = program.stacks.clone();
        for stack in &mut program.stacks {
            stack.cost /= stacks
                .iter()
                .filter(|other| other.activity == stack.activity)
                .map(|other| other.cost)
                .sum::<f64>();
        }
        program.rebuild();
        program
    }

    fn rebuild(&mut self) {
        let tree = &mut self.tree;
        let nodes = self.stacks.iter().map(|stack| {
            stack.frames.iter().fold(Node::ROOT, |node, frame| tree.child(node, *frame))
        });
        let nodes: Vec<_> = nodes.collect();
        self.ids = Arc::new(nodes.iter().map(|node| node.index() as u64).collect());
        self.nodes.extend(self.ids.iter().copied().zip(nodes));
    }

    /// For each stack, whether it is of the work and passes through a function.
    pub fn through(&self, wanted: &Function) -> Vec<bool> {
        let is_it: Vec<_> = self
            .tree
            .frames()
            .map(|frame| frame.name == wanted.0 && frame.file == wanted.1)
            .collect();
        let passes = |stack: &Stack| {
            stack.activity == Activity::Work
                && stack.frames.iter().any(|frame| is_it[frame.index()])
        };
        self.stacks.iter().map(passes).collect()
    }

    /// The share of the work that some stacks have.
    pub fn share(&self, picked: impl Fn(usize) -> bool) -> f64 {
        let work =
            || self.stacks.iter().enumerate().filter(|(_, stack)| stack.activity == Activity::Work);
        work().filter(|(at, _)| picked(*at)).map(|(_, stack)| stack.cost).sum::<f64>()
            / work().map(|(_, stack)| stack.cost).sum::<f64>()
    }

    /// A function whose share is in a range: a Python one if it is asked for and there is one.
    pub fn pick(&self, random: &mut Rng, shares: std::ops::Range<f64>, python: bool) -> Function {
        let mut numbers = BTreeMap::new();
        let number = |frame| {
            let next = numbers.len();
            *numbers.entry(function(frame)).or_insert(next)
        };
        let of_frame: Vec<_> = self.tree.frames().map(number).collect();
        let (mut costs, mut last_stack, mut total) =
            (vec![0.0; numbers.len()], vec![usize::MAX; numbers.len()], 0.0);
        for (at, stack) in
            self.stacks.iter().enumerate().filter(|(_, stack)| stack.activity == Activity::Work)
        {
            total += stack.cost;
            for number in stack.frames.iter().map(|frame| of_frame[frame.index()]) {
                costs[number] += if std::mem::replace(&mut last_stack[number], at) == at {
                    0.0
                } else {
                    stack.cost
                };
            }
        }
        // A marker or a bare address is no function that someone could have changed.
        let is_named = |(name, file): &Function| !file.is_empty() && !name.starts_with("0x");
        let all = numbers
            .into_iter()
            .filter(|(one, number)| is_named(one) && shares.contains(&(costs[*number] / total)));
        let all: Vec<_> = all.map(|(one, _)| one).collect();
        let of_python: Vec<_> =
            all.iter().filter(|(_, file)| file.contains(".py")).cloned().collect();
        random
            .choice(if python && !of_python.is_empty() { of_python } else { all })
            .expect("a function has such a share")
    }

    pub fn scale(&mut self, picked: &[bool], factor: f64) {
        self.stacks
            .iter_mut()
            .zip(picked)
            .filter(|(_, is_picked)| **is_picked)
            .for_each(|(stack, _)| stack.cost *= factor);
    }

    /// Replaces each frame by some others.
    pub fn rewrite(&mut self, change: impl Fn(&Frame) -> Vec<Frame>) {
        let changed: Vec<_> = self.tree.frames().map(change).collect();
        let changed: Vec<Vec<_>> = changed
            .iter()
            .map(|frames| frames.iter().map(|frame| self.tree.intern(frame)).collect())
            .collect();
        for stack in &mut self.stacks {
            stack.frames = stack
                .frames
                .iter()
                .flat_map(|frame| changed[frame.index()].iter().copied())
                .collect();
        }
        self.rebuild();
    }

    /// Has a Python function call a new one, which takes a share of the work and uses its leaves.
    pub fn add_callee(&mut self, random: &mut Rng, caller: &Function, share: f64) -> Function {
        let (through, new) = (self.through(caller), Frame::python("planted", "/app/planted.py", 7));
        let total: f64 = self
            .stacks
            .iter()
            .filter(|stack| stack.activity == Activity::Work)
            .map(|stack| stack.cost)
            .sum();
        let model = self.stacks[through.iter().position(|is| *is).expect("it has a stack")].clone();
        let end = model
            .frames
            .iter()
            .position(|frame| function(self.tree.frame(*frame)) == *caller)
            .expect("it is on it");
        for _ in 0..4 {
            let other = self.stacks[random.usize(..self.stacks.len())].clone();
            let frames = [
                &model.frames[..=end],
                &[self.tree.intern(&new), other.frames[other.frames.len() - 1]],
            ]
            .concat();
            self.stacks.push(Stack {
                frames,
                activity: Activity::Work,
                cost: share * total / 4.0,
                noises: other.noises,
            });
        }
        self.rebuild();
        function(&new)
    }
}
