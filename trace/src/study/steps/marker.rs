//! The names by which profilers and serving engines mark a step.

use super::Stage;

/// What an annotation says of its step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Marker {
    /// Whether a serving engine wrote it, and not the profiler.
    pub serving: bool,
    pub stage: Option<Stage>,
    pub requests: Option<u64>,
    pub tokens: Option<u64>,
}

/// A word of SGLang's forward mode, and its stage. The first that the mode holds counts, since
/// speculative decoding has a mode `DRAFT_EXTEND` that reads no prompt.
const MODES: [(&str, Stage); 6] = [
    ("DRAFT", Stage::Decode),
    ("VERIFY", Stage::Decode),
    ("MIXED", Stage::Mixed),
    ("DECODE", Stage::Decode),
    ("EXTEND", Stage::Prefill),
    ("PREFILL", Stage::Prefill),
];

impl Marker {
    pub fn parse(name: &str) -> Option<Self> {
        if let Some(number) = name.strip_prefix("ProfilerStep#") {
            return number.parse::<i64>().ok().map(|_| Self::default());
        }
        if let Some(fields) = name.strip_prefix("step[") {
            return Self::sglang(fields.strip_suffix(']')?);
        }
        Self::vllm(name.strip_prefix("execute_")?)
    }

    /// `EXTEND bs=2 toks=900`, which TensorRT-LLM writes too.
    fn sglang(fields: &str) -> Option<Self> {
        let mode = fields.split(' ').next()?;
        let field = |key| fields.split(' ').find_map(|field| number(field.strip_prefix(key)?));
        mode.starts_with(|first: char| first.is_ascii_uppercase()).then(|| Self {
            serving: true,
            stage: MODES.iter().find(|(word, _)| mode.contains(word)).map(|(_, stage)| *stage),
            requests: field("bs="),
            tokens: field("toks="),
        })
    }

    /// `context_1(900)_generation_3(3)`, perhaps after the total of tokens and with more figures
    /// in the brackets.
    fn vllm(text: &str) -> Option<Self> {
        let (total, counts) = text.split_once("context_")?;
        let (context, generation) = counts.split_once("_generation_")?;
        let (prompts, decodes) = (number(context)?, number(generation)?);
        let tokens = |part: &str| number(part.split_once('(')?.1.trim_start_matches("sq"));
        Some(Self {
            serving: true,
            stage: match (prompts, decodes) {
                (0, 0) => None,
                (_, 0) => Some(Stage::Prefill),
                (0, _) => Some(Stage::Decode),
                _ => Some(Stage::Mixed),
            },
            requests: prompts.checked_add(decodes),
            tokens: number(total).or_else(|| tokens(context)?.checked_add(tokens(generation)?)),
        })
    }

    /// Fills in what only an annotation inside this one tells.
    pub fn complete(&mut self, inner: Self) {
        self.stage = self.stage.or(inner.stage);
        self.requests = self.requests.or(inner.requests);
        self.tokens = self.tokens.or(inner.tokens);
    }
}

/// The number that a text begins with.
fn number(text: &str) -> Option<u64> {
    text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// The stage in the name that SGLang and `TokenSpeed` give a file when they profile by stage.
pub(super) fn stage_of_file(path: &str) -> Option<Stage> {
    let file = path.rsplit('/').next()?;
    file.rsplit('-').take(file.matches('-').count()).find_map(|part| {
        match part.split('.').next()? {
            "EXTEND" | "PREFILL" => Some(Stage::Prefill),
            "DECODE" => Some(Stage::Decode),
            _ => None,
        }
    })
}
