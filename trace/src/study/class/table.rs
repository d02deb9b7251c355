//! The words that give a kernel its class. The first row that matches wins, so a fused kernel
//! takes the class of its main work. [`Words::has`](super::Words::has) explains the terms.

use super::Class::{
    self, Activation, Attention, Communication, Convolution, Elementwise, Embedding, Gemm,
    Indexing, KvCache, Loss, Memory, Moe, Norm, Optimizer, Pooling, Quantization, Random,
    Reduction, Rope, Sampling, Softmax, Sort,
};

pub(super) type Table = [(Class, &'static str)];

/// By a kernel's own name, or an Ascend operator's type.
pub(super) const FUNCTIONS: &Table = &[
    (
        Communication,
        "nccl rccl hccl hcom. msccl nvshmem rocshmem multimem allreduce allgather reducescatter \
         alltoall all2all sendrecv crossdevicereduce quickreduce moedistribute moea2a",
    ),
    (
        KvCache,
        "reshapeandcache concatandcache storekv setkv setmlakv appendpagedkv kvindices pageindices \
         copyblocks swapblocks gathercache scatterpakv reqtotoken slotmapping updatekvcache \
         blocktable assignreq",
    ),
    (
        Attention,
        "attention attn *fmha mha. sdpa flashfwd flashbwd flashmla mla+decode mla+fwd mla+paged \
         mla+reduce batchprefill batchdecode singleprefill singledecode mergestate xqa mmha \
         reducesegments pa+fwd fwdkernelstage fwdgroupedkernelstage bwdkerneldk bwdkerneldq \
         bwdpreprocess gateddelta",
    ),
    (Moe, "finalizematmul moe+finalize moesum moesorting moealign moe+topk"),
    (Memory, "nchwtonhwc nhwctonchw"),
    // `AvgPool3dGrad` would read as `dgrad`.
    (Pooling, "avgpool maxpool"),
    (
        Convolution,
        "conv. convol conv1d conv2d conv3d *scudnn *hcudnn fprop dgrad wgrad winograd igemm+gtc \
         implicitgemm im2col im2d2col col2im fft2d depthwise miopensp3 gcgemm",
    ),
    (
        Gemm,
        "*gemm *gemv matmul mm. bmm. addmm. nvjet cijk marlin machete splitkreduce wvsplitk \
         llmm dotkernel reduce1block fusedmoekernel fmoe. linear.",
    ),
    (Moe, "moe. routing router expert topksoftmax topkgating groupedtopk topkforward bitmatrix"),
    (Optimizer, "adam. adamw lamb. sgd. rmsprop applyadagrad adagradfunctor"),
    (Reduction, "lpnorm l2norm normtwoops normoneops"),
    (
        Norm,
        "norm. *rmsnorm *layernorm *batchnorm *groupnorm *instancenorm bn. ln+fwd ln+bwd \
         rowwisemoments gammabeta computefusedparams",
    ),
    (Rope, "rope. mrope rotary"),
    (Sampling, "sampling sample. topk topp. minp. multinomial penalt gumbel"),
    (Softmax, "softmax"),
    (
        Activation,
        "actandmul activation silu *gelu *relu swiglu geglu swish sigmoid tanh threshold mish. \
         elu. glu. softplus",
    ),
    (Quantization, "quant dequant requant fp8+cast cvt+fp4 cvt+fp8"),
    (Embedding, "embedding pooledembs"),
    (Pooling, "pool. pooling maxpool avgpool upsample interpolate"),
    (Loss, "loss. nll crossentropy mse. criterion"),
    (Random, "dropout distribution philox random bernoulli genbitmask uniform"),
    (Sort, "sort. radixsort scan. cumsum unique nonzero deviceselect devicecompact"),
    (Indexing, "index indices gather scatter take. computeposition clampposition tokenids embed."),
    (Elementwise, "maskedfill"),
    (
        Memory,
        "copy memcpy memset fill. cat. concat transpose transdata permute cast. tensormove slice \
         asstrided broadcastto zeroslike oneslike pad. tile. split. pack. subtensorop contiguous",
    ),
    (Reduction, "reduce reduction sum. mean. argmax argmin"),
    (
        Elementwise,
        "elementwise pointwise foreach add. adds. addc sub. mul. muls. div. neg. abs. exp. log. \
         sqrt rsqrt pow. square reciprocal axpy scale. clamp clip. equal less. greater logical \
         select. where. tril triu maximum minimum sin. cos. arange range. optensor",
    ),
];

/// By a kernel's namespace, where its name says nothing or misleads.
pub(super) const LIBRARIES: &Table = &[
    (Communication, "deepep nccl mscclpp pplx mori."),
    (Embedding, "fbgemmgpu"),
    (Moe, "moe+routing moe+finalize"),
];

/// By a kernel's namespace, once its name has matched nothing.
pub(super) const NAMESPACES: &Table = &[
    (Attention, "flash. fmha attention mla."),
    (Gemm, "*gemm *gemv cublas epilogue"),
    (Convolution, "cudnn miopen conv."),
    (Moe, "moe."),
    (Sampling, "sampling"),
    (Sort, "cub. rocprim thrust"),
];

/// Inductor names a generated loop after every operator that it took work from, such as the
/// `addmm` whose bias it adds. Only these classes can be what such a loop does.
pub(super) const GENERATED: &Table = &[
    (Norm, "norm. mean.+rsqrt"),
    (Softmax, "softmax"),
    (Rope, "rope. rotary"),
    (Activation, "silu gelu relu sigmoid tanh"),
    (Quantization, "quant"),
];

/// Template switches that turn off a part of a kernel's name: function, argument, part.
pub(super) const SWITCHES: [(&str, usize, &str); 2] =
    [("add_rmsnorm_quant_kernel", 4, "add_"), ("add_rmsnorm_quant_kernel", 5, "quant_")];
