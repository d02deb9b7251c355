//! A simulated service of 16 nodes, with every nuisance each day, a minute at a time.

use std::collections::VecDeque;
use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use warpwatch_profile::{Frame, FrameKind};

use crate::noise::{Noise, normal, poisson};
use crate::program::{Activity, Program, function};

pub const DAY: usize = 1440;
pub const NODES: usize = 16;
const SAMPLES_EACH_NODE_MINUTE: f64 = 32.0 * 19.0 * 60.0;
const BACKGROUND: f64 = 0.03;
const MINUTES_KEPT: usize = 3 * DAY + 60;

/// What was recorded in one minute.
pub struct Minute {
    pub nodes: usize,
    pub version: usize,
    pub ids: Arc<Vec<u64>>,
    pub samples: Vec<f32>,
    /// Whether the service did its usual work throughout.
    pub is_working: bool,
}

#[derive(Clone, Debug)]
enum Nuisance {
    /// One function costs up to four times as much.
    Spike,
    Restart,
    Gap,
    NodesMissing,
    MoreReplicas,
    /// To a share of what it was.
    FallingTraffic(f64),
    Improvement,
    Rename,
    ShiftedLines,
    Wrapper,
}

/// Something that recurs.
#[derive(Clone)]
struct Routine {
    every: usize,
    lasts: usize,
}

#[derive(Clone)]
pub struct Service {
    pub program: Program,
    pub random: Rng,
    noise: Noise,
    /// How many minutes have passed, and the last of them.
    pub now: usize,
    pub minutes: VecDeque<Arc<Minute>>,
    pub version: usize,
    plan: Vec<(Range<usize>, Nuisance)>,
    evaluation: Routine,
    checkpoint: Routine,
    starting_until: usize,
    /// The phases of the daily cycles: of traffic, and of the stacks whose share has its own.
    phases: [f64; 2],
    pub cyclic: Vec<bool>,
    spike: (Vec<bool>, f64),
    /// Functions keep their names and costs, so that what was planted in one can be scored.
    pub is_frozen: bool,
}

impl Service {
    pub fn new(program: &Program, seed: u64, noise: f64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            noise: Noise::new(&mut random, program.noise_count, noise),
            now: 0,
            minutes: VecDeque::new(),
            version: 1,
            plan: Vec::new(),
            evaluation: Routine { every: random.usize(180..360), lasts: random.usize(5..=25) },
            checkpoint: Routine { every: random.usize(60..120), lasts: random.usize(1..=4) },
            starting_until: random.usize(3..=20),
            phases: [(); 2].map(|()| TAU * random.f64()),
            cyclic: program.through(&program.pick(&mut random, 0.02..0.1, true)),
            spike: (Vec::new(), 1.0),
            is_frozen: false,
            program: program.clone(),
            random,
        }
    }

    fn plan_day(&mut self) {
        let fall = Nuisance::FallingTraffic(0.3 + 0.4 * self.random.f64());
        let lengths = [
            (Nuisance::Spike, 1..=10),
            (Nuisance::Spike, 1..=10),
            (Nuisance::Restart, 2..=5),
            (Nuisance::Gap, 5..=60),
            (Nuisance::NodesMissing, 30..=120),
            (Nuisance::MoreReplicas, 60..=300),
            (fall, 60..=240),
            (Nuisance::Improvement, 1..=1),
            (Nuisance::Rename, 1..=1),
            (Nuisance::ShiftedLines, 1..=1),
            (Nuisance::Wrapper, 1..=1),
        ];
        self.plan.retain(|(span, _)| span.end > self.now);
        for (nuisance, length) in lengths {
            let start = self.now + self.random.usize(..DAY);
            self.plan.push((start..start + self.random.usize(length), nuisance));
        }
    }

    fn begin(&mut self, nuisance: &Nuisance, end: usize) {
        let is_python =
            !matches!(nuisance, Nuisance::Spike | Nuisance::Improvement) || self.random.bool();
        let (picked, now) = (self.program.pick(&mut self.random, 0.005..0.6, is_python), self.now);
        let is_picked = |frame: &Frame| function(frame) == picked;
        match nuisance {
            Nuisance::Spike => {
                self.spike = (self.program.through(&picked), 1.5 + 2.5 * self.random.f64());
            }
            Nuisance::Restart => {
                self.noise.restart(&mut self.random);
                self.starting_until = end + self.random.usize(3..=20);
            }
            Nuisance::ShiftedLines => self.program.rewrite(|frame| {
                vec![Frame {
                    line: frame.line + 3 * u32::from(frame.kind == FrameKind::Python),
                    ..frame.clone()
                }]
            }),
            _ if self.is_frozen => {}
            Nuisance::Improvement => {
                self.program.scale(&self.program.through(&picked), 0.5 + 0.4 * self.random.f64());
            }
            Nuisance::Rename => self.program.rewrite(|frame| {
                vec![if is_picked(frame) {
                    Frame { name: format!("{}_{now}", frame.name), ..frame.clone() }
                } else {
                    frame.clone()
                }]
            }),
            Nuisance::Wrapper => self.program.rewrite(|frame| {
                let wrapper = is_picked(frame)
                    .then(|| Frame::python(format!("traced_{now}"), "/app/tracing.py", 5));
                wrapper.into_iter().chain([frame.clone()]).collect()
            }),
            _ => {}
        }
        let is_deploy = matches!(
            nuisance,
            Nuisance::Improvement | Nuisance::Rename | Nuisance::ShiftedLines | Nuisance::Wrapper
        );
        self.version += usize::from(is_deploy);
    }

    /// The nuisances of the last minutes, for whoever looks into a false alert.
    pub fn recent_nuisances(&self, since: usize) -> String {
        let near =
            self.plan.iter().filter(|(span, _)| span.end + 30 > since && span.start <= self.now);
        format!("{:?}", near.collect::<Vec<_>>())
    }

    pub fn run_minute(&mut self) {
        if self.now.is_multiple_of(DAY) {
            self.plan_day();
        }
        let now = self.now;
        let cycle = self.phases.map(|phase| (phase + TAU * now as f64 / DAY as f64).sin());
        let (mut nodes, mut traffic, mut spike) = (NODES, 0.75 + 0.2 * cycle[0], 1.0);
        for (span, nuisance) in
            self.plan.clone().into_iter().filter(|(span, _)| span.contains(&now))
        {
            if span.start == now {
                self.begin(&nuisance, span.end);
            }
            match nuisance {
                Nuisance::Spike => spike = self.spike.1,
                Nuisance::Restart | Nuisance::Gap => nodes = 0,
                Nuisance::NodesMissing => nodes /= 2,
                Nuisance::MoreReplicas => nodes += nodes / 2,
                Nuisance::FallingTraffic(share) => traffic *= share,
                _ => {}
            }
        }
        let is_due = |routine: &Routine| now % routine.every >= routine.every - routine.lasts;
        let activity = match () {
            () if now < self.starting_until => Activity::Start,
            () if is_due(&self.checkpoint) => Activity::Checkpoint,
            () if is_due(&self.evaluation) => Activity::Evaluation,
            () => Activity::Work,
        };
        let factors = self.noise.next(&mut self.random, nodes.max(1) as f64);
        let busy = traffic * (1.0 + 0.02 * normal(&mut self.random)) * (1.0 - BACKGROUND);
        // The cores are as busy whatever the code costs: a slower service does less work.
        let all: f64 = self
            .program
            .stacks
            .iter()
            .filter(|stack| stack.activity == activity)
            .map(|stack| stack.cost)
            .sum();
        let samples = self.program.stacks.iter().enumerate().map(|(at, stack)| {
            let is_in = |picked: &[bool]| picked.get(at) == Some(&true);
            let share = match stack.activity {
                Activity::Background => BACKGROUND,
                Activity::Polling => (1.0 - BACKGROUND - busy).max(0.0),
                _ if stack.activity != activity => return 0.0,
                _ => {
                    busy / all
                        * if is_in(&self.cyclic) { 1.0 + 0.15 * cycle[1] } else { 1.0 }
                        * if is_in(&self.spike.0) { spike } else { 1.0 }
                }
            };
            let mean = share * stack.cost * factors[stack.noises[0]] * factors[stack.noises[1]];
            poisson(&mut self.random, mean * nodes as f64 * SAMPLES_EACH_NODE_MINUTE) as f32
        });
        let (samples, is_working) = (samples.collect(), nodes > 0 && activity == Activity::Work);
        self.minutes.push_back(Arc::new(Minute {
            nodes,
            version: self.version,
            ids: self.program.ids.clone(),
            samples,
            is_working,
        }));
        if self.minutes.len() > MINUTES_KEPT {
            self.minutes.pop_front();
        }
        self.now += 1;
    }
}
