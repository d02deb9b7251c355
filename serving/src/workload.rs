//! The two workloads, and prompts that no prefix cache holds.

use std::ops::Range;

use serde::Serialize;

use crate::Error;

/// Engines keep a few tokens of the context for themselves.
const SPARE_TOKENS: u32 = 8;
/// Ordinary tokens in every common vocabulary: above the control tokens, and below its end.
const TOKEN_IDS: Range<u32> = 1000..30_000;

/// What a workload is to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Reading a prompt.
    Prefill,
    /// Writing the answer, token by token.
    Decode,
}

impl Stage {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
        }
    }

    /// What marks a file as this stage's, for SGLang and for the analysis.
    pub(crate) fn tag(self) -> &'static str {
        match self {
            Self::Prefill => "-EXTEND",
            Self::Decode => "-DECODE",
        }
    }

    /// The usual tokens in and out.
    fn usual(self) -> (u32, u32) {
        match self {
            Self::Prefill => (4090, 1),
            Self::Decode => (1, 2048),
        }
    }
}

/// A workload as it was asked for. A length that was not given is the usual one, or what fits.
#[derive(Clone, Copy, Debug)]
pub struct Lengths {
    /// What it is to show.
    pub stage: Stage,
    /// The tokens of each prompt.
    pub input: Option<u32>,
    /// The tokens of each answer.
    pub output: Option<u32>,
}

/// A workload as it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Workload {
    /// What it is to show.
    pub stage: Stage,
    /// The tokens of each prompt.
    pub input_tokens: u32,
    /// The tokens of each answer.
    pub output_tokens: u32,
}

impl Lengths {
    /// Settles the lengths, and adds a note if the usual one had to be cut.
    pub(crate) fn fit(
        self,
        context: Option<u32>,
        notes: &mut Vec<String>,
    ) -> Result<Workload, Error> {
        let (stage, name) = (self.stage, self.stage.name());
        let mut input_tokens = self.input.unwrap_or(stage.usual().0);
        let mut output_tokens = self.output.unwrap_or(stage.usual().1);
        let total = input_tokens.saturating_add(output_tokens);
        if let Some(context) = context.filter(|context| total > *context) {
            let refusal = Error::Workload(format!(
                "the {name} workload has {input_tokens} tokens in and {output_tokens} out, and the \
                 model's context holds {context}; lower --{name}-input or --{name}-output"
            ));
            let (long, given, what) = match stage {
                Stage::Prefill => (&mut input_tokens, self.input, "prompts"),
                Stage::Decode => (&mut output_tokens, self.output, "answers"),
            };
            let room = context.saturating_sub(SPARE_TOKENS).saturating_sub(total - *long);
            if given.is_some() || room < 2 {
                return Err(refusal);
            }
            notes.push(format!(
                "The model's context holds {context} tokens, so the {name} workload's {what} have \
                 {room} tokens, and not the usual {long}."
            ));
            *long = room;
        }
        Ok(Workload { stage, input_tokens, output_tokens })
    }
}

/// Makes prompts of token ids, whose length needs no tokenizer.
pub(crate) struct Prompts {
    /// A cache matches from the start, so no two prompts begin alike.
    first: u32,
}

impl Prompts {
    pub fn new() -> Self {
        Self { first: fastrand::u32(TOKEN_IDS) }
    }

    pub fn next(&mut self, tokens: u32) -> Vec<u32> {
        self.first = if self.first + 1 < TOKEN_IDS.end { self.first + 1 } else { TOKEN_IDS.start };
        std::iter::once(self.first).chain((1..tokens).map(|_| fastrand::u32(TOKEN_IDS))).collect()
    }
}
