//! Picks the functions that account for a change, out of all the frames on the stacks that grew.

use rustc_hash::FxHashMap;
use warpwatch_profile::{Frame, FrameIndex, FrameKind};

use super::contrast::{Contrast, Totals};
use super::functions::Part;
use super::view::least_share;
use crate::Cause;
use crate::roles::is_own_code;

const MOST_CAUSES: usize = 5;
/// Functions whose scores are this close cannot be told apart.
const TIED: f64 = 0.9;

/// A function that grew. Values are the [`Contrast`]'s.
#[derive(Clone, Debug)]
pub struct Culprit {
    pub part: Part,
    /// Its frame, with the line that grew most.
    pub frame: Frame,
    pub is_new: bool,
    pub before: f64,
    pub credit: f64,
    /// The line of the job's own code under which most of that lies, and whether that line is
    /// itself to blame: most of its cost is new.
    pub caller: Option<(Frame, bool)>,
}

/// How well "this function alone grew" fits. A caller has the same excess on a larger base, and a
/// callee only a part of it, so the function that changed scores highest.
pub fn score(credit: f64, before: f64) -> f64 {
    credit.max(0.0).powi(2) / (before + credit.max(0.0) / 2.0).max(f64::MIN_POSITIVE)
}

impl Contrast<'_> {
    /// Whether a part's credit matters, and is beyond sampling error.
    pub fn is_real(&self, totals: &Totals, credits: &[f64], part: Part) -> bool {
        let credit = credits[part.0];
        let before = totals.before[part.0];
        // Work that is judged by a vote is a little off, and cannot judge a function that is most of it.
        let doubt =
            if self.is_by_pace { 0.0 } else { before * (0.015 + 0.3 * before.min(1.0).powi(2)) };
        credit >= least_share(self.profile_type).max(doubt)
            && credit >= 4.0 * self.error(totals, part)
            // What is left over from a rename is that function's noise.
            && credit >= 0.15 * totals.excess(part)
    }

    /// The function that best accounts for a suspect's growth, or with none for all growth.
    pub fn culprit(
        &self,
        suspect: Option<Part>,
        is_believable: impl Fn(Part) -> bool,
    ) -> Option<Culprit> {
        let totals = self.totals(None);
        let (credits, within) = (self.credits(&totals), self.totals(suspect));
        // The series of a function that cost has moved to says nothing of any cost that it has added.
        let is_sound = |part| {
            self.is_real(&totals, &credits, part) && credits[part.0] >= 0.8 * totals.excess(part)
        };
        if !suspect.is_none_or(is_sound) {
            return None;
        }
        let needed = suspect.map_or(0.0, |part| 0.4 * credits[part.0]);
        let mut ranked: Vec<_> = (0..credits.len())
            .map(Part)
            .filter(|part| {
                credits[part.0] > 0.0
                    && within.excess(*part) >= needed
                    && self.is_real(&totals, &credits, *part)
            })
            .map(|part| (score(credits[part.0], totals.before[part.0]), part))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        let (best, first) = ranked
            .iter()
            .take(20)
            .copied()
            .find(|(_, part)| Some(*part) == suspect || is_believable(*part))
            .or_else(|| ranked.iter().copied().find(|(_, part)| Some(*part) == suspect))?;

        let shared = self.totals(Some(first));
        let tied = ranked.iter().filter(|(score, part)| {
            (TIED * best..=best).contains(score)
                && shared.excess(*part) >= TIED * totals.excess(first)
        });
        let part = tied.map(|(_, part)| *part).max_by_key(|part| self.preference(*part))?;
        (!self.has_moved_to(&totals, part)).then_some(())?;
        Some(Culprit {
            part,
            frame: self.line_of(part),
            is_new: !self.existed[part.whole().0],
            before: totals.before[part.0],
            credit: credits[part.0],
            caller: self.caller_of(part),
        })
    }

    /// Of a chain of functions that grew alike, the job's own code is named first. Then, of new
    /// functions the outermost, since it brought the rest; and of old ones the innermost.
    fn preference(&self, part: Part) -> (bool, bool, bool, isize, bool) {
        let frame = self.functions.frame(part);
        let heaviest = self.through(part).max_by(|a, b| a.excess.total_cmp(&b.excess));
        let below = heaviest.and_then(|stack| {
            self.functions.ancestry(stack.call).position(|call| call.part == part)
        });
        let below = below.unwrap_or(0).cast_signed();
        let is_new = !self.existed[part.whole().0];
        let is_code = matches!(frame.kind, FrameKind::Python | FrameKind::Gpu);
        (
            is_own_code(frame),
            is_code,
            is_new,
            if is_new { below } else { -below },
            !part.is_own_time(),
        )
    }

    /// The frame with the most excess, among those that `pick` takes from the stacks through a part.
    fn heaviest(
        &self,
        part: Part,
        pick: impl Fn(Vec<FrameIndex>) -> Option<FrameIndex>,
    ) -> Option<(FrameIndex, f64)> {
        let mut excesses = FxHashMap::<_, f64>::default();
        for stack in self.through(part) {
            if let Some(frame) = pick(self.functions.lines.ancestry(stack.node).collect()) {
                *excesses.entry(frame).or_default() += stack.excess;
            }
        }
        excesses.into_iter().max_by(|a, b| a.1.total_cmp(&b.1).then(b.0.cmp(&a.0)))
    }

    pub fn line_of(&self, part: Part) -> Frame {
        let functions = self.functions;
        let line = self.heaviest(part, |frames| {
            frames.into_iter().find(|frame| functions.of_frame(frame.index()) == part.whole())
        });
        line.map_or(functions.frame(part), |(frame, _)| functions.lines.frame(frame)).clone()
    }

    pub fn caller_of(&self, part: Part) -> Option<(Frame, bool)> {
        let functions = self.functions;
        let is_own = is_own_code(functions.frame(part));
        (!is_own || !self.existed[part.whole().0]).then_some(())?;
        let (line, excess) = self.heaviest(part, |frames| {
            frames
                .into_iter()
                .skip_while(|frame| functions.of_frame(frame.index()) != part.whole())
                .skip(1)
                .find(|frame| is_own_code(functions.lines.frame(*frame)))
        })?;
        (excess >= 0.6 * self.through(part).map(|stack| stack.excess).sum::<f64>()).then_some(())?;
        let on_line = self
            .stacks
            .iter()
            .filter(|stack| functions.lines.ancestry(stack.node).any(|frame| frame == line));
        let is_to_blame = !is_own
            && excess >= on_line.map(|stack| stack.after).sum::<f64>() / 2.0
            && self.share_of_gain(part, |stack| stack.is_new) >= 0.5;
        Some((functions.lines.frame(line).clone(), is_to_blame))
    }

    /// The first culprit and those that account for what it leaves, the largest first.
    pub fn culprits(
        mut self,
        first: Culprit,
        is_believable: impl Fn(Part) -> bool,
    ) -> Vec<Culprit> {
        let mut all = vec![first];
        while all.len() < MOST_CAUSES {
            self.explain(&[all[all.len() - 1].part]);
            match self.culprit(None, &is_believable) {
                Some(next) if next.credit >= 0.1 * all[0].credit => all.push(next),
                _ => break,
            }
        }
        all.sort_by(|a, b| b.credit.total_cmp(&a.credit));
        all
    }
}

/// Culprits as they are reported. A library's function comes after the line that newly calls it.
pub fn causes(culprits: &[Culprit]) -> Vec<Cause> {
    let total: f64 = culprits.iter().map(|culprit| culprit.credit).sum();
    let mut causes = Vec::new();
    for Culprit { frame, before, credit, caller, .. } in culprits {
        let cause = |frame: &Frame, before| Cause {
            frame: frame.to_string(),
            before,
            after: before.unwrap_or(0.0) + credit,
            explains: credit / total,
        };
        causes.extend(
            caller
                .iter()
                .filter(|(_, is_to_blame)| *is_to_blame)
                .map(|(line, _)| cause(line, Some(*before))),
        );
        causes.push(cause(frame, Some(*before)));
    }
    causes
}
