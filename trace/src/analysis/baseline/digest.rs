//! What a comparison needs of one trace: each figure's mean per step, and how much it varies.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::noise::Sample;
use crate::Nanos;
use crate::analysis::time::{Breakdown, CauseKind, Ledger, Part, StepTime};
use crate::intervals::Span;
use crate::study::{Class, Stage, Study};
use crate::timeline::WorkKind;

/// A long trace's steps are averaged in this many batches. Neighbouring steps resemble each other,
/// so thousands of them would promise more precision than they have.
const MOST_BATCHES: usize = 16;

/// Something that is measured in each step. It is the same in every run of a program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Step,
    KernelTime,
    /// A position in [`PARTS`].
    Part(usize),
    Class(Class),
    Idle(CauseKind, String),
    Kernel(String),
    Copy(String),
}

pub(super) const PARTS: [Part; 4] = [Part::Compute, Part::Communication, Part::Copies, Part::Idle];

/// What was measured of one [`Key`].
#[derive(Clone, Debug, Default)]
pub(super) struct Measure {
    /// Nanoseconds a step.
    pub time: Sample,
    /// Launches a step.
    pub launches: f64,
    pub short_name: Option<String>,
    pub class: Option<Class>,
    /// The line of model code with the most of its time.
    pub line: Option<String>,
}

/// The steps of one stage, or a whole trace as one step.
#[derive(Clone, Debug, Default)]
pub(super) struct Sheet {
    pub steps: f64,
    /// How many values each sample has.
    pub batches: f64,
    pub requests: Option<f64>,
    pub tokens: Option<f64>,
    pub measures: BTreeMap<Key, Measure>,
}

/// What is kept of one trace.
#[derive(Debug)]
pub(crate) struct Digest {
    pub(super) stages: BTreeMap<Option<Stage>, Sheet>,
    pub(super) whole: Sheet,
}

impl Digest {
    pub fn new(study: &Study) -> Self {
        let ledger = Ledger::new(study);
        let mut by_stage = BTreeMap::<_, Vec<_>>::new();
        for step in &ledger.steps {
            by_stage.entry(step.stage).or_default().push(step);
        }
        let stages = by_stage.into_iter().map(|(stage, mut steps)| {
            drop_partial(&mut steps, ledger.steps.len());
            (stage, of_steps(study, &ledger, &steps))
        });
        Self { stages: stages.collect(), whole: of_whole(study, &ledger) }
    }
}

/// Leaves out the steps that the trace holds only a part of, if the stage has others.
fn drop_partial(steps: &mut Vec<&StepTime>, all: usize) {
    // The wait before the first step's work is not in the trace.
    if steps.len() > 1 && steps[0].index == 0 {
        steps.remove(0);
    }
    if let [others @ .., last] = &steps[..] {
        let fewest = others.iter().map(|step| step.kernel_count).min().unwrap_or(0);
        if last.index + 1 == all && last.kernel_count * 10 < fewest * 9 {
            steps.pop();
        }
    }
}

#[allow(clippy::cast_precision_loss, reason = "counts of events")]
fn float(count: usize) -> f64 {
    count as f64
}

fn of_steps(study: &Study, ledger: &Ledger, steps: &[&StepTime]) -> Sheet {
    let count = steps.len().min(MOST_BATCHES);
    let mut batch_of = vec![None; ledger.steps.len()];
    let mut totals = Totals::new(count);
    for batch in 0..count {
        let own = &steps[batch * steps.len() / count..(batch + 1) * steps.len() / count];
        for step in own {
            batch_of[step.index] = Some(batch);
        }
        totals.sizes[batch] = float(own.len());
        totals.add_breakdown(batch, own.iter().map(|step| step.breakdown).sum(), 1);
        totals.add_idle(batch, ledger, own.iter().map(|step| step.span()));
    }
    totals.add_work(study, |work| batch_of[study.steps.of(work)?]);
    #[allow(clippy::cast_precision_loss, reason = "a mean needs only its leading digits")]
    let mean = |figure: fn(&StepTime) -> Option<u64>| {
        let sum: Option<f64> = steps.iter().map(|step| Some(figure(step)? as f64)).sum();
        sum.map(|sum| sum / float(steps.len()))
    };
    Sheet {
        requests: mean(|step| step.requests),
        tokens: mean(|step| step.tokens),
        ..totals.sheet()
    }
}

fn of_whole(study: &Study, ledger: &Ledger) -> Sheet {
    let mut totals = Totals::new(1);
    totals.sizes[0] = 1.0;
    totals.add_breakdown(0, ledger.devices.iter().copied().sum(), ledger.devices.len());
    let span = study.timeline.work.iter().map(|work| work.span).reduce(Span::hull);
    totals.add_idle(0, ledger, span.into_iter());
    totals.add_work(study, |_| Some(0));
    totals.sheet()
}

/// Each figure's sum in each batch.
struct Totals {
    /// How many steps each batch has.
    sizes: Vec<f64>,
    figures: BTreeMap<Key, (Vec<Nanos>, Measure)>,
}

impl Totals {
    fn new(batches: usize) -> Self {
        Self { sizes: vec![0.0; batches], figures: BTreeMap::new() }
    }

    fn of(&mut self, key: Key) -> &mut (Vec<Nanos>, Measure) {
        let new = || (vec![Nanos::ZERO; self.sizes.len()], Measure::default());
        self.figures.entry(key).or_insert_with(new)
    }

    fn add_breakdown(&mut self, batch: usize, breakdown: Breakdown, devices: usize) {
        self.of(Key::Step).0[batch] = breakdown.total().per(devices);
        for (at, part) in PARTS.into_iter().enumerate() {
            self.of(Key::Part(at)).0[batch] = part.of(breakdown).per(devices);
        }
    }

    fn add_idle(&mut self, batch: usize, ledger: &Ledger, spans: impl Iterator<Item = Span>) {
        // Lines move when code is edited, so a cause is known by its kind and name alone.
        for cause in ledger.causes(&spans.collect()) {
            let (times, measure) = self.of(Key::Idle(cause.kind, cause.name));
            times[batch] += cause.time.per(ledger.devices.len());
            measure.line = measure.line.take().or(cause.line);
        }
    }

    fn add_work(&mut self, study: &Study, batch_of: impl Fn(usize) -> Option<usize>) {
        let mut by_kernel = FxHashMap::<_, (Vec<Nanos>, usize)>::default();
        let mut by_line = FxHashMap::<_, (Nanos, usize)>::default();
        for (at, work) in study.timeline.work.iter().enumerate() {
            let Some(batch) = batch_of(at) else { continue };
            let key = (study.classes.id(at), work.kind == WorkKind::Kernel);
            let new = || (vec![Nanos::ZERO; self.sizes.len()], 0);
            let (times, launches) = by_kernel.entry(key).or_insert_with(new);
            times[batch] += work.span.length();
            *launches += 1;
            if let Some(line) = study.locations.line_id(at) {
                by_line.entry((key.0, line)).or_insert((Nanos::ZERO, at)).0 += work.span.length();
            }
        }
        let mut lines = vec![None; study.classes.kernels().len()];
        for ((kernel, _), found) in by_line {
            lines[kernel] = lines[kernel].max(Some(found));
        }
        let mut by_kernel: Vec<_> = by_kernel.into_iter().collect();
        by_kernel.sort_unstable_by_key(|(key, _)| *key);
        for ((id, is_kernel), (times, launches)) in by_kernel {
            let kernel = &study.classes.kernels()[id];
            let own = if is_kernel { Key::Kernel } else { Key::Copy }(kernel.name.clone());
            let measure = &mut self.of(own.clone()).1;
            measure.short_name = Some(kernel.short_name.clone());
            measure.class = is_kernel.then_some(kernel.class);
            measure.line =
                lines[id].and_then(|(_, at)| Some(study.locations.line(at)?.to_string()));
            let sums =
                [Key::KernelTime, Key::Class(kernel.class)].into_iter().filter(|_| is_kernel);
            for key in sums.chain([own]) {
                let (totals, measure) = self.of(key);
                totals.iter_mut().zip(&times).for_each(|(total, time)| *total += *time);
                measure.launches += float(launches);
            }
        }
    }

    fn sheet(self) -> Sheet {
        let steps: f64 = self.sizes.iter().sum();
        let measures = self.figures.into_iter().map(|(key, (times, measure))| {
            let time = Sample::of_batches(&times, &self.sizes);
            (key, Measure { time, launches: measure.launches / steps, ..measure })
        });
        let batches = float(self.sizes.len());
        Sheet { steps, batches, requests: None, tokens: None, measures: measures.collect() }
    }
}

impl Sheet {
    /// The mean of several traces' sheets, which are from so many different ranks.
    ///
    /// Ranks move in step, so more ranks are no more evidence. More recordings are.
    pub fn pool(sheets: &[&Self], ranks: usize) -> Self {
        let steps: f64 = sheets.iter().map(|sheet| sheet.steps).sum();
        let mean = |figure: fn(&Self) -> Option<f64>| {
            sheets.iter().map(|sheet| Some(figure(sheet)? * sheet.steps / steps)).sum()
        };
        let mut measures = BTreeMap::<Key, Measure>::new();
        for sheet in sheets {
            let weight = sheet.steps / steps;
            for (key, own) in &sheet.measures {
                let new = || Measure { time: Sample::default(), launches: 0.0, ..own.clone() };
                let pooled = measures.entry(key.clone()).or_insert_with(new);
                pooled.time.mean += weight * own.time.mean;
                pooled.time.variance += weight * own.time.variance;
                pooled.launches += weight * own.launches;
            }
        }
        let batches = sheets.iter().map(|sheet| sheet.batches).sum::<f64>() / float(ranks);
        Self {
            steps: steps / float(ranks),
            // Recordings of one step each have measured no variation.
            batches: if sheets.iter().any(|sheet| sheet.batches > 1.0) { batches } else { 1.0 },
            requests: mean(|sheet| sheet.requests),
            tokens: mean(|sheet| sheet.tokens),
            measures,
        }
    }
}
