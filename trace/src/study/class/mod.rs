//! What a kernel does, by its name.

mod table;
mod words;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
pub use words::Words;

use super::name::Signature;
use crate::Timeline;
use crate::timeline::{Format, WorkKind};

/// A kind of kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Talks to other devices.
    Communication,
    /// Attention, with its split-and-merge passes.
    Attention,
    /// Multiplies matrices, those of experts included.
    Gemm,
    /// A convolution, or a transform for one.
    Convolution,
    /// Routes tokens to experts, or gathers their results.
    Moe,
    /// Normalises.
    Norm,
    /// An activation function, gated or not.
    Activation,
    /// Rotary position embedding.
    Rope,
    /// Writes or indexes the KV cache.
    KvCache,
    /// Converts to or from a narrow type with a scale.
    Quantization,
    /// A softmax outside attention.
    Softmax,
    /// Picks tokens: top-k, top-p and the draw.
    Sampling,
    /// Looks up or updates embedding tables.
    Embedding,
    /// A fused optimizer step.
    Optimizer,
    /// Pools or resamples.
    Pooling,
    /// A loss function.
    Loss,
    /// Random numbers and dropout.
    Random,
    /// Sorts, scans or compacts.
    Sort,
    /// Gathers, scatters or computes indices.
    Indexing,
    /// Copies, casts, fills or changes a layout.
    Memory,
    /// Any other reduction.
    Reduction,
    /// Any other arithmetic on each element.
    Elementwise,
    /// None of the others.
    Other,
}

impl Class {
    /// Its name in a report.
    pub fn label(self) -> &'static str {
        match self {
            Self::Communication => "communication",
            Self::Attention => "attention",
            Self::Gemm => "GEMM",
            Self::Convolution => "convolution",
            Self::Moe => "MoE routing",
            Self::Norm => "norm",
            Self::Activation => "activation",
            Self::Rope => "RoPE",
            Self::KvCache => "KV cache",
            Self::Quantization => "quantization",
            Self::Softmax => "softmax",
            Self::Sampling => "sampling",
            Self::Embedding => "embedding",
            Self::Optimizer => "optimizer",
            Self::Pooling => "pooling",
            Self::Loss => "loss",
            Self::Random => "random",
            Self::Sort => "sort and scan",
            Self::Indexing => "indexing",
            Self::Memory => "memory",
            Self::Reduction => "reduction",
            Self::Elementwise => "elementwise",
            Self::Other => "other",
        }
    }

    /// The class of a kernel's name, or of an Ascend operator's name or type.
    pub fn of(name: &str) -> Self {
        classify(&Signature::new(name)).0
    }
}

fn look_up(table: &table::Table, words: &Words) -> Option<Class> {
    table.iter().find(|(_, terms)| words.has(terms)).map(|(class, _)| *class)
}

/// A kernel's class, and the words that say what it does.
fn classify(signature: &Signature) -> (Class, Words) {
    let function = signature.function.as_str();
    if let Some(wrapped) = signature.wrapped() {
        let words = Words::new(wrapped.functor);
        let own = look_up(table::FUNCTIONS, &words);
        let class = match wrapped.looped_by {
            Some("reduce_kernel") => Some(Class::Reduction),
            Some(looped_by) => own
                .or_else(|| look_up(table::FUNCTIONS, &Words::new(looped_by)))
                .or(Some(Class::Elementwise)),
            None => own.or_else(|| look_up(table::NAMESPACES, &Words::new(wrapped.path))),
        };
        let class = class.or_else(|| look_up(table::NAMESPACES, &Words::new(&signature.namespace)));
        return (class.unwrap_or(Class::Other), words);
    }
    let generated = match function.get(..11) {
        Some("triton_poi_" | "triton_for_") => Some(Class::Elementwise),
        Some("triton_red_" | "triton_per_" | "triton_spl_") => Some(Class::Reduction),
        _ => None,
    };
    if let Some(plain) = generated {
        let words = Words::new(function);
        return (look_up(table::GENERATED, &words).unwrap_or(plain), words);
    }
    // An Ascend kernel is named `aclnnInterface_Implementation_Type`, and the task that clears a
    // node's output is `Node_MemSet`.
    let typed = function.starts_with("aclnn") || function.ends_with("_MemSet");
    let own = function.rsplit('_').next().filter(|_| typed);
    let mut own = own.unwrap_or(function).to_owned();
    for (switched, position, part) in table::SWITCHES {
        if function == switched && signature.argument(position) == Some("false") {
            own = own.replace(part, "");
        }
    }
    let (words, namespace) = (Words::new(&own), Words::new(&signature.namespace));
    let class = look_up(table::LIBRARIES, &namespace)
        .or_else(|| look_up(table::FUNCTIONS, &words))
        .or_else(|| look_up(table::NAMESPACES, &namespace));
    (class.unwrap_or(Class::Other), words)
}

/// All the work of one name.
#[derive(Debug)]
pub struct Kernel {
    /// Its whole name. Ascend numbers each node and each collective, so there it may be the type.
    pub name: String,
    /// Its name for display, which no other kernel of the trace has.
    pub short_name: String,
    /// What it does.
    pub class: Class,
    /// The words of its own name, or of its functor's.
    pub words: Words,
}

/// The class of each piece of work.
#[derive(Debug, Default)]
pub struct Classes {
    kernels: Vec<Kernel>,
    of_work: Vec<u32>,
}

impl Classes {
    pub(super) fn new(timeline: &Timeline) -> Self {
        let mut classes = Self::default();
        let (mut by_name, mut by_text) = (FxHashMap::default(), FxHashMap::default());
        let mut namesakes = FxHashMap::<String, usize>::default();
        let is_ascend = timeline.source.format == Format::Ascend;
        for work in &timeline.work {
            let detail = timeline.detail(work);
            let operator = detail.and_then(|detail| detail.operator).filter(|_| is_ascend);
            let stated = match work.kind {
                _ if detail.is_some_and(|detail| detail.collective.is_some()) => {
                    Some(Class::Communication)
                }
                WorkKind::Copy | WorkKind::Memset => Some(Class::Memory),
                WorkKind::Kernel => None,
            };
            let id = *by_name.entry((work.name, operator, stated)).or_insert_with(|| {
                let mut name = &timeline.names[work.name];
                if is_ascend {
                    name = unnumbered(name, operator.map(|operator| &timeline.names[operator]));
                }
                *by_text.entry((name, stated)).or_insert_with(|| {
                    let signature = Signature::new(name);
                    let (class, words) = classify(&signature);
                    let mut short_name = signature.short();
                    let count = namesakes.entry(short_name.clone()).or_default();
                    *count += 1;
                    if *count > 1 {
                        short_name = format!("{short_name} #{count}");
                    }
                    let class = stated.unwrap_or(class);
                    classes.kernels.push(Kernel {
                        name: name.to_owned(),
                        short_name,
                        class,
                        words,
                    });
                    u32::try_from(classes.kernels.len() - 1).unwrap_or(u32::MAX)
                })
            });
            classes.of_work.push(id);
        }
        classes
    }

    /// The class of the work at a position. Copies and memsets are [`Class::Memory`].
    pub fn of(&self, work: usize) -> Class {
        self.kernel(work).class
    }

    /// The kernel that the work at a position is a run of.
    pub fn kernel(&self, work: usize) -> &Kernel {
        &self.kernels[self.id(work)]
    }

    /// The position of that kernel in [`Self::kernels`].
    pub fn id(&self, work: usize) -> usize {
        self.of_work[work] as usize
    }

    /// Every distinct kernel, copy and memset, by its first run.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }
}

/// An Ascend task's name without the number of its node or call, as in `MatMul91`.
fn unnumbered<'a>(name: &'a str, operator_type: Option<&'a str>) -> &'a str {
    if name.starts_with("aclnn") {
        return name;
    }
    let name = operator_type.unwrap_or(name);
    let numbered = |c: char| c == '_' || (operator_type.is_none() && c.is_ascii_digit());
    Some(name.trim_end_matches(numbered)).filter(|bare| !bare.is_empty()).unwrap_or(name)
}
