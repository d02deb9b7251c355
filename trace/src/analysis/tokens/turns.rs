//! Each token's share of the work, from either kind of trace.

use std::collections::BTreeMap;

use super::Token;
use crate::Nanos;
use crate::intervals::{Intervals, Span};
use crate::study::{Kernel, Stage, Study};

/// The work behind one token.
pub(super) struct Turn {
    pub token: Token,
    /// The summed time of each kernel that ran, by its position in [`Turns::kernels`].
    pub times: Vec<(usize, Nanos)>,
}

pub(super) struct Turns<'a> {
    pub list: Vec<Turn>,
    pub kernels: &'a [Kernel],
}

impl<'a> Turns<'a> {
    pub fn new(study: &'a Study) -> Self {
        let (timeline, steps) = (study.timeline, &study.steps);
        let generation = timeline.tokens.as_ref();
        // A mixed step also gives each running request a token, so it counts for the interval.
        let gives_tokens =
            |step: &usize| matches!(steps.list[*step].stage, Some(Stage::Decode | Stage::Mixed));
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        for (at, work) in timeline.work.iter().enumerate() {
            let group = match generation {
                Some(generation) => generation.token_at_place.get(work.place as usize).copied(),
                None => steps.of(at).filter(gives_tokens),
            };
            if let Some(group) = group {
                groups.entry(group).or_default().push(at);
            }
        }

        let shared_clock = generation.is_none_or(|generation| generation.shared_clock);
        let (mut list, mut last_end) = (Vec::new(), None);
        for (group, members) in groups {
            let spans = || members.iter().map(|at| timeline.work[*at].span);
            let span = steps.after_backlog(spans().reduce(Span::hull).unwrap_or_default());
            let busy: Nanos = spans().collect::<Intervals>().within(span).map(Span::length).sum();
            let before = last_end.replace(span.end).filter(|end| shared_clock && *end <= span.end);
            let listed = generation.map(|generation| &generation.tokens[group]);
            let step = generation.is_none().then(|| &steps.list[group]);
            if step.is_some_and(|step| step.stage != Some(Stage::Decode)) {
                continue;
            }
            let mut times = BTreeMap::<usize, Nanos>::new();
            for (at, span) in members.iter().zip(spans()) {
                *times.entry(study.classes.id(*at)).or_default() += span.length();
            }
            let token = Token {
                position: list.len(),
                id: listed.and_then(|token| token.id.clone()),
                text: listed.and_then(|token| token.text.clone()),
                requests: step.and_then(|step| step.requests),
                start: span.start,
                latency: span.length(),
                idle: span.length() - busy,
                interval: before.map(|end| span.end - end),
            };
            list.push(Turn { token, times: times.into_iter().collect() });
        }
        Self { list, kernels: study.classes.kernels() }
    }

    /// Each kernel's median time in a token, where a token that does not run it counts as zero.
    pub fn medians(&self) -> Vec<Nanos> {
        let mut times = vec![Vec::new(); self.kernels.len()];
        for (kernel, time) in self.list.iter().flat_map(|turn| &turn.times) {
            times[*kernel].push(*time);
        }
        let from_top = self.list.len() / 2;
        let median = |mut times: Vec<Nanos>| {
            times.sort_unstable();
            times.iter().rev().nth(from_top).copied().unwrap_or_default()
        };
        times.into_iter().map(median).collect()
    }
}
