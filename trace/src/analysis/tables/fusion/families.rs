//! The sequences of kernels for which a fused form is known.

use crate::study::Class::{
    self, Activation, Attention, Communication, Elementwise, Gemm, KvCache, Memory, Moe, Norm,
    Quantization, Reduction, Rope, Sampling, Softmax, Sort,
};
use crate::study::Kernel;

/// A kind of kernel, by its class and by [terms](crate::study::Words::has) of its name.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    classes: &'static [Class],
    /// Empty for any name.
    with: &'static str,
    without: &'static str,
}

impl Kind {
    const fn of(classes: &'static [Class]) -> Self {
        Self { classes, with: "", without: "" }
    }

    const fn with(self, with: &'static str) -> Self {
        Self { with, ..self }
    }

    const fn without(self, without: &'static str) -> Self {
        Self { without, ..self }
    }

    const fn times(self, least: usize, most: usize) -> Member {
        Member { kind: self, least, most }
    }

    const fn once(self) -> Member {
        self.times(1, 1)
    }

    pub fn fits(&self, kernel: &Kernel) -> bool {
        self.classes.contains(&kernel.class)
            && (self.with.is_empty() || kernel.words.has(self.with))
            && !kernel.words.has(self.without)
    }
}

/// A place in a sequence.
pub(super) struct Member {
    pub kind: Kind,
    pub least: usize,
    pub most: usize,
}

pub(super) struct Family {
    /// The name that scripts match.
    pub key: &'static str,
    pub label: &'static str,
    /// The first that matches at a kernel counts.
    pub sequences: &'static [&'static [Member]],
    /// The kernels that do it all in one.
    pub fused: &'static [Kind],
    /// A kernel that the trace must have somewhere, where the sequence alone is ambiguous.
    pub needs: Option<Kind>,
    pub fix: &'static str,
    /// False where no common library has the fused form, so that it is no finding.
    pub is_available: bool,
}

const NOT_FORWARD: &str = "backward bwd grad";
const ADD: Kind = Kind::of(&[Elementwise]).with("add.").without("onself onother foreach");
const MULTIPLY: Kind = Kind::of(&[Elementwise]).with("mul.");
const DIVIDE: Kind = Kind::of(&[Elementwise]).with("div. temperature");
const COPY: Kind = Kind::of(&[Memory]).without("fill. memset zeroslike oneslike");
const NORM: Kind =
    Kind::of(&[Norm]).with("rms layernorm ln. mean.+rsqrt qknorm").without(NOT_FORWARD);
const PLAIN_NORM: Kind = NORM.without("add. backward bwd grad");
const RMS_NORM: Kind = PLAIN_NORM.with("rms mean.+rsqrt");
const LAYER_NORM: Kind = PLAIN_NORM.with("layernorm ln.");
const GATE: Kind =
    Kind::of(&[Activation]).with("silu *gelu swish sigmoid relu").without("mul. backward bwd grad");
const ROPE: Kind = Kind::of(&[Rope]).without(NOT_FORWARD);
const KV_WRITE: Kind = Kind::of(&[KvCache]).without("indices table mapping req blocks gather");
const QUANTIZE: Kind = Kind::of(&[Quantization]).without("dequant");
const GEMM: Kind = Kind::of(&[Gemm]);
const ALL_REDUCE: Kind = Kind::of(&[Communication])
    .with("allreduce crossdevicereduce quickreduce")
    .without("*norm fusion");
const TOP_K: Kind = Kind::of(&[Sampling]).with("topk").without("topp.");
const TOP_P: Kind = Kind::of(&[Sampling]).with("topp.").without("topk");
/// An all-reduce over symmetric memory copies its data in and out.
const STAGING: Member = COPY.with("memcpy").times(0, 1);
const ROUTING: Kind = Kind::of(&[Moe]).without("finalize moesum");
const MOE_SUM: Kind = Kind::of(&[Moe]).with("finalize moesum");

const FAMILY: Family = Family {
    key: "",
    label: "",
    sequences: &[],
    fused: &[],
    needs: None,
    fix: "",
    is_available: true,
};

pub(super) const FAMILIES: &[Family] = &[
    Family {
        key: "add_rms_norm",
        label: "residual add + RMSNorm",
        sequences: &[&[ADD.once(), RMS_NORM.once()]],
        fused: &[NORM.with("add.+rms")],
        fix: "Pass the residual to the norm: fused_add_rms_norm in vLLM, fused_add_rmsnorm in FlashInfer and SGLang, npu_add_rms_norm on Ascend.",
        ..FAMILY
    },
    Family {
        key: "add_layer_norm",
        label: "residual add + LayerNorm",
        sequences: &[&[ADD.once(), LAYER_NORM.once()]],
        fused: &[NORM.with("add.+layernorm")],
        fix: "Compile the block with torch.compile, or use a LayerNorm that takes the residual.",
        ..FAMILY
    },
    Family {
        key: "rms_norm_in_pieces",
        label: "RMSNorm as separate operators",
        sequences: &[&[
            ADD.times(0, 1),
            COPY.times(0, 1),
            Kind::of(&[Elementwise]).with("pow. square").once(),
            Kind::of(&[Reduction]).with("mean").once(),
            ADD.without("").once(),
            Kind::of(&[Elementwise]).with("rsqrt").once(),
            MULTIPLY.once(),
            COPY.times(0, 1),
            MULTIPLY.times(0, 1),
        ]],
        fix: "Use torch.nn.functional.rms_norm or another one-kernel RMSNorm, or compile the module with torch.compile.",
        ..FAMILY
    },
    Family {
        key: "all_reduce_add_norm",
        label: "all-reduce + add + norm",
        sequences: &[&[ALL_REDUCE.once(), STAGING, ADD.times(0, 1), NORM.once()]],
        fused: &[Kind::of(&[Communication]).with("allreduce+*norm allreduce+fusion")],
        fix: "Turn on the engine's all-reduce fusion, which adds the residual and normalises inside the collective.",
        ..FAMILY
    },
    Family {
        key: "activation_multiply",
        label: "activation and multiply",
        sequences: &[&[GATE.once(), MULTIPLY.once()]],
        fused: &[Kind::of(&[Activation]).with("mul. swiglu geglu"), GEMM.with("swiglu geglu")],
        fix: "Use one gated kernel (silu_and_mul, gelu_and_mul, npu_swiglu), or compile the MLP with torch.compile.",
        ..FAMILY
    },
    Family {
        key: "qk_norm_rope",
        label: "QK norm + RoPE",
        // Slices of one QKV tensor are often copied to make them contiguous.
        sequences: &[&[
            COPY.times(0, 2),
            PLAIN_NORM.once(),
            COPY.times(0, 1),
            PLAIN_NORM.times(0, 1),
            COPY.times(0, 2),
            ROPE.times(1, 2),
        ]],
        fused: &[Kind::of(&[Norm, Rope]).with("*norm+*rope *norm+rotary").without("mla.")],
        fix: "Use the engine's fused QK norm and RoPE kernel, which also reads Q and K in place.",
        ..FAMILY
    },
    Family {
        key: "rope_kv_write",
        label: "RoPE + KV-cache write",
        sequences: &[&[ROPE.times(1, 2), COPY.times(0, 2), QUANTIZE.times(0, 2), KV_WRITE.once()]],
        fused: &[Kind::of(&[KvCache, Rope, Norm]).with("rope.+*cache rotary+*cache rope.+kvbuffer")],
        fix: "Use a RoPE kernel that writes K and V to the cache itself.",
        ..FAMILY
    },
    Family {
        key: "mla_projection_norm_rope",
        label: "MLA projection + norm + RoPE",
        sequences: &[&[
            GEMM.once(),
            COPY.times(0, 2),
            PLAIN_NORM.once(),
            COPY.times(0, 1),
            PLAIN_NORM.times(0, 1),
            QUANTIZE.times(0, 1),
            GEMM.times(0, 2),
            PLAIN_NORM.times(0, 1),
            COPY.times(0, 2),
            ROPE.once(),
        ]],
        fused: &[
            Kind::of(&[Norm, Rope, Gemm, Class::Other]).with("mla.+*rope mlaprolog mlapreprocess")
        ],
        needs: Some(Kind::of(&[Attention, KvCache]).with("*mla")),
        fix: "Use the engine's fused MLA preparation, which normalises the latent vectors and applies RoPE in one pass.",
        ..FAMILY
    },
    Family {
        key: "norm_quantization",
        label: "norm + quantization",
        sequences: &[&[NORM.once(), QUANTIZE.once()]],
        fused: &[NORM.with("quant")],
        fix: "Use a norm that writes the quantized type, as the engines' norm and quantization fusion passes do.",
        ..FAMILY
    },
    Family {
        key: "activation_quantization",
        label: "activation + quantization",
        sequences: &[&[Kind::of(&[Activation]).once(), MULTIPLY.times(0, 1), QUANTIZE.once()]],
        fused: &[Kind::of(&[Activation]).with("quant")],
        fix: "Use a gated activation that writes the quantized type.",
        ..FAMILY
    },
    Family {
        key: "attention_quantization",
        label: "attention + quantization",
        sequences: &[&[Kind::of(&[Attention]).once(), QUANTIZE.once()]],
        fused: &[Kind::of(&[Attention]).with("quant")],
        fix: "Use an attention backend that takes an output scale and writes the quantized type.",
        ..FAMILY
    },
    Family {
        key: "moe_routing_top_k",
        label: "MoE routing + top-k",
        sequences: &[
            // Scores, top-k and renormalisation as separate operators, before the experts' own kernels.
            &[
                Kind::of(&[Softmax, Activation]).with("softmax sigmoid").times(0, 1),
                ADD.times(0, 1),
                TOP_K.times(1, 3),
                Kind::of(&[Sort, Reduction, Elementwise, Softmax, Memory, Class::Indexing])
                    .times(0, 6),
                ROUTING.times(1, 4),
            ],
            &[
                Kind::of(&[Softmax, Activation]).with("softmax sigmoid").once(),
                ADD.times(0, 1),
                TOP_K.with("gathertopk sbtopk mbtopk topkv").times(1, 3),
            ],
            &[ROUTING.times(2, 6)],
        ],
        fused: &[ROUTING.with("topk+softmax topk+gating topk+sigmoid groupedtopk fusedgate")],
        fix: "Score, select and renormalise in one routing kernel (topk_softmax, or the engine's fused gate).",
        ..FAMILY
    },
    Family {
        key: "moe_sum_all_reduce",
        label: "MoE sum + all-reduce",
        sequences: &[&[
            MOE_SUM.once(),
            Kind::of(&[Elementwise, Memory]).times(0, 2),
            ALL_REDUCE.once(),
        ]],
        fused: &[Kind::of(&[Communication]).with("moe+allreduce")],
        fix: "Sum the experts' outputs inside the collective, as the MoE all-reduce fusion of TensorRT-LLM and FlashInfer does.",
        ..FAMILY
    },
    Family {
        key: "temperature_softmax",
        label: "temperature + softmax",
        sequences: &[&[
            DIVIDE.once(),
            COPY.times(0, 1),
            Kind::of(&[Softmax]).without(NOT_FORWARD).once(),
        ]],
        fused: &[Kind::of(&[Softmax]).with("temperature onlinesoftmax")],
        fix: "Use a softmax that takes the temperature, as FlashInfer's does. If these are attention scores, use scaled_dot_product_attention.",
        ..FAMILY
    },
    Family {
        key: "top_k_top_p",
        label: "top-k + top-p",
        sequences: &[&[TOP_K.times(1, 2), Kind::of(&[Softmax]).times(0, 1), TOP_P.times(1, 2)]],
        fused: &[Kind::of(&[Sampling]).with("topk+topp.")],
        fix: "Filter and draw in one kernel, as FlashInfer's top_k_top_p_sampling_from_probs does in its joint order.",
        ..FAMILY
    },
    Family {
        key: "norm_linear",
        label: "norm + linear",
        sequences: &[&[NORM.once(), GEMM.once()]],
        fused: &[GEMM.with("*rmsnorm *layernorm")],
        fix: "Fold the norm into the GEMM's prologue. This takes a custom kernel, and pays only at small batch sizes.",
        is_available: false,
        ..FAMILY
    },
];

/// Stands for the chains that match no other family.
pub(super) const CHAIN: Family = Family {
    key: "elementwise_chain",
    label: "chain of small elementwise kernels",
    fix: "Compile this code with torch.compile, or write it as one Triton kernel. In an optimizer, pass fused=True.",
    ..FAMILY
};

/// What a chain is made of. The layout passes inside a convolution library are out of a user's reach.
pub(super) const LINK: Kind = Kind::of(&[Elementwise, Activation, Memory])
    .without("memcpy subtensorop batchedtranspose nchwto nhwcto scalepacked transdata");
