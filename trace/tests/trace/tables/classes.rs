//! Kernels of each vendor's libraries, by what they do.

use warpwatch_trace::study::{Class, function_name, short_name};

const KERNELS: &[(Class, &[&str])] = &[
    (
        Class::Attention,
        &[
            "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<flash::CollectiveMainloopFwdSm90<2, cutlass::gemm::GemmShape<1> > > > >(Params)",
            "void cutlass::device_kernel<cutlass::fmha::kernel::Sm100FmhaFwdKernelTmaWarpspecialized<int> >(Params)",
            "void flash::flash_fwd_splitkv_kernel<Traits<cutlass::half_t> >(Params)",
            "void flashinfer::BatchDecodeWithPagedKVCacheKernel<1>(Params)",
            "fmha_cutlassF_f16_aligned_64x64_rf_sm80(Params)",
            "_ZN7ck_tile6kentryILi2ENS_13FmhaFwdKernelIQQ",
            "triton_tem_fused_flex_attention_0",
            "aclnnFlashAttentionScore_FlashAttentionScore_FlashAttentionScore",
        ],
    ),
    (
        Class::Gemm,
        &[
            "void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<AttentionShape> >(Params)",
            "void deep_gemm::sm90_fp8_gemm_1d2d_impl<1>(float*)",
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params)",
            "nvjet_tst_64x8_TNT",
            "Cijk_Ailk_Bljk_HHS_BH_MT64x64x32",
            "fused_moe_kernel",
            "triton_tem_fused_mm_3",
            "GroupedMatmul",
            "BatchMatMulV2",
        ],
    ),
    (
        Class::Communication,
        &[
            "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)",
            "void vllm::cross_device_reduce_1stage<half, 8>(int)",
            "void deep_ep::internode_ll::dispatch<true>(void*)",
            "ncclDevKernel_Generic(ncclDevComm*)",
            "hcom_broadcast_",
        ],
    ),
    (Class::Convolution, &["sm80_xmma_fprop_implicit_gemm_tf32", "Conv2DBackpropInput"]),
    (Class::Moe, &["void vllm::moe::topkGatingSoftmax<8>(float*)", "MoeGatingTopK"]),
    (
        Class::Norm,
        &[
            "void flashinfer::norm::RMSNormKernel<8>(half*)",
            "AddRmsNorm",
            "triton_per_fused_addmm_mean_pow_rsqrt_1",
        ],
    ),
    (Class::KvCache, &["void vllm::reshape_and_cache_flash_kernel<half>(half*)"]),
    (Class::Rope, &["void flashinfer::BatchQKApplyRotaryKernel<1>(half*)", "ApplyRotaryPosEmb"]),
    (Class::Sampling, &["void flashinfer::sampling::TopPSamplingFromProbKernel<1>(float*)"]),
    (Class::Embedding, &["void fbgemm_gpu::permute_2D_data_kernel<int>(int)"]),
    (Class::Activation, &["triton_poi_fused_addmm_gelu_3", "SwiGlu"]),
    (Class::Elementwise, &["triton_poi_fused__scaled_dot_product_flash_attention_view_1"]),
    (Class::Memory, &["aclnnAddmm_CastAiCore_Cast", "Conv2DBackpropFilter6_MemSet", "TransData"]),
    (Class::Other, &["void my_solver<cutlass::gemm::GemmShape<1> >(Attention*)", "property", ""]),
];

#[test]
fn a_kernel_is_classed_by_its_own_name_and_not_by_its_arguments() {
    for (class, names) in KERNELS {
        for name in *names {
            assert_eq!(Class::of(name), *class, "{name}");
        }
    }
}

#[test]
fn a_damaged_name_still_gives_a_short_one() {
    let names: Vec<_> = KERNELS.iter().flat_map(|(_, names)| *names).collect();
    let pieces = ["<", ">", "(", ")", "::", " ", ",", "é", "_Z", "N", "9", "{lambda(", "S_"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut name = (*names[random.usize(..names.len())]).to_owned();
        for _ in 0..random.u8(1..5) {
            let at = name.floor_char_boundary(random.usize(..=name.len()));
            let end = name.floor_char_boundary(at + random.usize(..8));
            name.replace_range(at..end, pieces[random.usize(..pieces.len())]);
        }
        assert!(short_name(&name).chars().count() <= 80, "{name}");
        assert!(!function_name(&name).is_empty(), "{name}");
        Class::of(&name);
    }
}
