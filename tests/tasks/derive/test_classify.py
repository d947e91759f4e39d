import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.derive.classify import CATEGORIES, COLLECTIVES, classifier_for
from fleetprof.tasks.options import KernelPattern

classify = classifier_for().classify

COLLECTIVE_KERNELS = {
    "all_reduce": [
        "ncclDevKernel_AllReduce_Sum_f16_TREE_LL(ncclDevKernelArgsStorage<4096ul>)",
        "ncclDevKernel_AllReduce_PreMulSum_f32_RING_LL",
        "ncclAllReduceRingLLKernel_sum_f32(ncclColl)",
        "ncclSymkDevKernel_AllReduce_AGxLL_R_sum_bf16",
        "_Z37ncclKernel_AllReduce_RING_LL_Sum_halfP11ncclDevCommmP8ncclWork",
        "void vllm::cross_device_reduce_2stage<__half, 8>(vllm::RankData*, int)",
        "_ZN5aiter26cross_device_reduce_1stageIDF16_Li8EEEvPNS_8RankDataE.kd",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(unsigned long)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<(Pattern)1, half, 4>(P)",
        "void tensorrt_llm::kernels::twoShotAllReduceKernel<half, 8>(AllReduceParams)",
        "void userbuffers_fp16_sum_inplace_gpu_mc<8>(int)",
        "void quickreduce::allreduce_prototype_twoshot<Codec, half>(half const*)",
        "void serve::fusedTwoShotNormKernel<half, 4>(Params)",
        "aiter::ar_ring_unroll2",
        "void rdxn_on_stream_kernel<float, 1>(int)",
        "ncclDevKernel_AllRe…",
        "void vllm::cross_device_re...",
        "void flashinfer::trtllm_allreduce_fusion::al\ufffd",
    ],
    "all_gather": ["ncclDevKernel_AllGather_RING_LL", "ncclKernel_AllG…", "userbuffers_fp16_sum_inplace_gpu_rw_ag<4>"],
    "reduce_scatter": ["ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL", "ncclDevKernel_ReduceSc…"],
    "all_to_all": [
        "void deep_ep::intranode::dispatch<8, 768>(int4*)",
        "void deep_ep::internode_ll::combine<false, 7168>(void*)",
        "_ZN7deep_ep9internode15notify_dispatchILb0ELi4EEEvPKi",
        "void deep_ep::intranode::cac…",
        "void tensorrt_llm::kernels::moe_comm::moeA2ADispatchKernel<8>(int)",
        "void (anonymous namespace)::dispatchKernel<10, true, false>(int*)",
        "_ZN12_GLOBAL__N_113combineKernelIfLi32EEEvPT_",
        "void dpsk::ep::internode::dispatch_ll<true, 3>(void*)",
        "EpCombineLowLatencyAsyncRecvTransfer_bf16",
        "a2a_combine_recv_kernel",
        "ncclKernel_AllToAllPivot_RING_SIMPLE_Sum_int8_t",
    ],
    "send_recv": [
        "ncclDevKernel_SendRecv(ncclDevComm*)",
        "ncclDevKernel_Sen…",
        "kuserbuffers_pushrecv",
        "nvshmemi_put_signal_kernel",
    ],
    "broadcast": ["ncclDevKernel_Broadcast_RING_LL", "ncclKernel_Broa..."],
    "reduce": ["ncclDevKernel_Reduce_Sum_f32_RING_LL", "ncclDevKernel_Reduce_Su…"],
    "unknown": [
        "ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)",
        "mscclKernel_Sum_half_Simple_true",
        "rccl_main_kernel(ncclDevComm*)",
        "cross_gpu_barrier_kernel",
        "ncclDevKernel_All…",
        "ncclDevKernel_Reduce…",
        "ncclDevKer…",
    ],
}
COMPUTE_KERNELS = {
    "gemm": [
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_nt_n",
        "nvjet_hsh_256x128_64x4_1x2_h_bz_coopA_NTT",
        "Cijk_Alik_Bjlk_SB_MT64x64x16",
        "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16>(Params)",
        "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float>(Params)",
        "triton_tem_fused_addmm_all_gather_into_tensor_3",
        "fused_all_gather_matmul_kernel",
    ],
    "attention": [
        "void cutlass::device_kernel<flash::enable_sm90<flash::FlashAttnFwdSm90<cutlass::gemm::Shape>>>(Params)",
        "void flashinfer::BatchDecodeWithPagedKVCacheKernel<2, 8>(Params)",
        "_ZN5flash16flash_bwd_kernelI6TraitsEEv6Params",
    ],
    "norm": [
        "void flashinfer::norm::FusedAddRMSNormKernel<8, half>(half*)",
        "void flashinfer::trtllm_mnnvl_allreduce::rmsNormKernel<half>(half*)",
        "triton_red_fused_all_reduce_mean_rsqrt_2",
    ],
    "elementwise": [
        "triton_poi_fused_all_reduce_wait_tensor_7",
        "triton_poi_fused_all_to_a…",
        "void at::native::vectorized_elementwise_kernel<4, AllReduceScale<float>>(int, ncclComm*)",
        "void at::native::distribution_elementwise_grid_stride_kernel<float, normal_kernel>(int)",
    ],
    "memory": [
        "__amd_rocclr_fillBufferAligned",
        "void vllm::reshape_and_cache_flash_kernel<half>(half*)",
        "all_gather_copy_in_kernel",
        "smallGatherKernel",
    ],
    "other": [
        "void at::native::reduce_kernel<512, 1, ReduceOp<float>>(ReduceOp<float>)",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "moeA2APrepareDispatchKernel",
        "void warpAllReduceSum<float>(float*)",
        "block_all_reduce_sum_f32_kernel",
        "void row_broadcast_kernel<float>(ncclComm*)",
        "moe_dispatch_kernel",
        "_combine_kernel",
        "void mylib::combineKernel<float>(float*)",
        "void deep_ep::elastic::combine_prologue_impl<4>(int)",
        "computeAllToAllCounts",
        "_Z6updateI14AllReduceStateEvT_",
        "",
    ],
}


def cases(kernels):
    return [(name, expected) for expected, names in kernels.items() for name in names]


@pytest.mark.parametrize(("kernel", "collective"), cases(COLLECTIVE_KERNELS))
def test_collectives_are_communication(kernel, collective):
    assert classify(kernel) == ("communication", collective)


@pytest.mark.parametrize(("kernel", "category"), cases(COMPUTE_KERNELS))
def test_compute_is_never_communication(kernel, category):
    assert classify(kernel) == (category, None)


@pytest.mark.parametrize(("kernel", "collective"), cases(COLLECTIVE_KERNELS))
def test_no_cut_names_another_collective(kernel, collective):
    if "userbuffers" not in kernel:  # These name their collective last.
        assert {classify(kernel[:end] + "…")[1] for end in range(len(kernel))} <= {collective, "unknown", None}


def test_a_users_pattern_comes_first():
    classifier = classifier_for((KernelPattern("^ring_", "communication"), KernelPattern("Generic", "other")))
    category, collective = classifier.classify_column(pa.array(["ring_sum", "ncclDevKernel_Generic", None]))
    assert category.to_pylist() == ["communication", "other", "other"]
    assert collective.to_pylist() == ["unknown", None, None]


@given(st.lists(st.sampled_from(["_Z", "N", "9", "nccl", "<", ">", "(", "::", "…", "AllReduce", " "]) | st.text()))
def test_any_name_gets_a_known_class(pieces):
    category, collective = classify("".join(pieces))
    assert category in CATEGORIES
    assert collective in (COLLECTIVES if category == "communication" else (None,))
