//! Drops each sentence that holds a name or a figure which is not in the evidence.
//!
//! The tools write figures as a person would, with their units, so one reader serves for the
//! evidence and for the claims.

mod figure;
#[cfg(test)]
mod tests;
mod words;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use self::figure::Figure;
use self::words::Word;
use super::excerpt;

const MAX_SENTENCES: usize = 12;
const MAX_SENTENCE_CHARS: usize = 600;

/// Ordinary words that are spelt like code. Case does not matter.
const PROSE: &str = "e.g i.e a.m p.m PyTorch NumPy TensorFlow DeepSpeed vLLM cuDNN cuBLAS \
    InfiniBand DataLoader GitHub H2D D2H";

/// Settings and calls that a fix may name, though no stack shows them.
const REMEDIES: &str = "num_workers pin_memory prefetch_factor persistent_workers non_blocking \
    batch_size item cpu tolist detach torch.compile torch.no_grad no_grad torch.inference_mode \
    torch.cuda.synchronize torch.cuda.empty_cache empty_cache torch.set_num_threads gc.freeze \
    gc.disable gc.collect gc.set_threshold OMP_NUM_THREADS taskset nvidia-smi fp16 bf16 true false";

/// A part of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ExplanationPart)]
pub enum Part {
    Summary,
    Cause,
    Fix,
}

/// A sentence that was taken out of an answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dropped {
    /// Where it stood.
    pub part: Part,
    /// The model's words, which are not to be trusted.
    pub claim: String,
    /// What in it the evidence lacks.
    pub reason: String,
}

/// All that a model has been shown.
#[derive(Default)]
pub(super) struct Evidence {
    /// Each string and key, on a line of its own.
    text: String,
    figures: Vec<Figure>,
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Whether `name` is in `text` as a whole: `log` is not in `log_metrics`, but is in `Trainer.log`.
fn holds(text: &str, name: &str) -> bool {
    let is_inner = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name).any(|(start, _)| {
        let (before, after) = (&text[..start], &text[start + name.len()..]);
        !before.ends_with(is_inner) && !after.starts_with(is_inner)
    })
}

impl Evidence {
    pub fn add(&mut self, shown: &Value) {
        match shown {
            Value::String(text) => self.add_text(text),
            Value::Number(number) => self.add_text(&number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.add_text(key);
                    self.add(value);
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add_text(&mut self, text: &str) {
        self.text.extend([text, "\n"]);
        let words = words::split(text);
        for (at, word) in words.iter().enumerate() {
            let line = || Figure::read(&[Word::plain(word.text.split_once(".py:")?.1)]);
            self.figures.extend(Figure::read(&words[at..]).or_else(line).map(|read| read.0));
        }
    }

    /// The sentences of `text` that stand, if any. The rest go to `dropped`.
    pub fn keep(&self, part: Part, text: &str, dropped: &mut Vec<Dropped>) -> Option<String> {
        let (mut sentences, mut kept) = (words::sentences(text), Vec::new());
        let excess = sentences.split_off(sentences.len().min(MAX_SENTENCES));
        let mut reject = |claim: &str, reason| {
            dropped.push(Dropped { part, claim: excerpt(claim, MAX_SENTENCE_CHARS), reason });
        };
        for sentence in sentences {
            match self.objection(part, &sentence) {
                Some(reason) => reject(&sentence, reason),
                None => kept.push(sentence),
            }
        }
        if !excess.is_empty() {
            reject(&excess.join(" "), format!("it comes after {MAX_SENTENCES} sentences"));
        }
        (!kept.is_empty()).then(|| kept.join(" "))
    }

    fn objection(&self, part: Part, sentence: &str) -> Option<String> {
        if sentence.chars().count() > MAX_SENTENCE_CHARS {
            return Some(format!("it is longer than {MAX_SENTENCE_CHARS} characters"));
        }
        let (words, mut at) = (words::split(sentence), 0);
        while let Some(word) = words.get(at) {
            let Some((figure, length)) = Figure::read(&words[at..]) else {
                if let Some(missing) = self.missing_name(part, word, words.get(at + 1)) {
                    return Some(format!("{missing} is not in the evidence"));
                }
                at += 1;
                continue;
            };
            // In "from 5 to 18%", the first has the second's unit.
            let joined = words.get(at + 1).filter(|next| is_listed("to and or", next.text));
            let next = joined.and_then(|_| Figure::read(&words[at + 2..]));
            let mut forms = next.and_then(|next| figure.in_unit_of(next.0)).into_iter();
            let is_shown = |claim: Figure| self.figures.iter().any(|shown| claim.states(*shown));
            // Such as 2.13, of the version 2.13.0.
            let is_version = length == 1 && self.text.contains(&format!("\n{}.", word.text));
            if !(is_shown(figure) || forms.any(is_shown) || is_version && word.text.contains('.')) {
                let quoted: Vec<_> = words[at..at + length].iter().map(|word| word.text).collect();
                return Some(format!("the figure {} is not in the evidence", quoted.join(" ")));
            }
            at += length;
        }
        None
    }

    fn missing_name(&self, part: Part, word: &Word, next: Option<&Word>) -> Option<String> {
        let name = word.text;
        if word.is_time() {
            let time = name.trim_end_matches('Z');
            let is_shown = self.text.match_indices(time).any(|(start, _)| {
                !self.text[..start].ends_with(|c: char| c.is_ascii_digit() || c == ':')
            });
            return (!is_shown).then(|| format!("the time {name}"));
        }
        if !word.is_name() || is_listed(PROSE, name) {
            return None;
        }
        if !holds(&self.text, name) {
            if let Some(stem) = word.stem() {
                return self.missing_name(part, &Word::plain(stem), None);
            }
            // Such as v41 and rank-3.
            let number = name.strip_prefix('v').or_else(|| name.strip_prefix("rank-"));
            let number = number.and_then(|number| Figure::read(&[Word::plain(number)]));
            let is_label = number
                .is_some_and(|(claim, _)| self.figures.iter().any(|shown| claim.states(*shown)));
            let is_remedy = part == Part::Fix && is_listed(REMEDIES, name);
            return (!is_label && !is_remedy).then(|| format!("the name {name}"));
        }
        // A real function, and a real line of another one.
        let place = next.filter(|next| next.in_brackets && next.text.contains(".py"))?.text;
        let together = self.text.lines().any(|line| holds(line, name) && holds(line, place));
        (!together).then(|| format!("the frame {name} ({place})"))
    }
}
