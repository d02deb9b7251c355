// The API calls that a tool sees, with CUPTI's callback id for each.
#pragma once

#define DRIVER_CALLS(X)                                                                            \
    X(cuLaunchKernel, 307) X(cuLaunchKernel_ptsz, 442)                                             \
    X(cuLaunchCooperativeKernel, 477) X(cuLaunchCooperativeKernel_ptsz, 478)                       \
    X(cuLaunchKernelEx, 652) X(cuLaunchKernelEx_ptsz, 653)                                         \
    X(cuGraphLaunch, 514) X(cuGraphLaunch_ptsz, 515)                                               \
    X(cuStreamSynchronize, 126) X(cuStreamSynchronize_ptsz, 440)                                   \
    X(cuStreamWaitEvent, 295) X(cuStreamWaitEvent_ptsz, 436)                                       \
    X(cuEventRecord, 119) X(cuEventRecord_ptsz, 441)                                               \
    X(cuStreamBeginCapture, 495) X(cuStreamBeginCapture_ptsz, 496)                                 \
    X(cuStreamBeginCapture_v2, 539) X(cuStreamBeginCapture_v2_ptsz, 540)                           \
    X(cuStreamEndCapture, 497) X(cuStreamEndCapture_ptsz, 498)                                     \
    X(cuStreamIsCapturing, 499) X(cuStreamIsCapturing_ptsz, 500)                                   \
    X(cuMemcpyAsync, 306) X(cuMemcpyAsync_ptsz, 418)                                               \
    X(cuMemcpyHtoDAsync_v2, 277) X(cuMemcpyHtoDAsync_v2_ptsz, 421)                                 \
    X(cuMemcpyDtoHAsync_v2, 279) X(cuMemcpyDtoHAsync_v2_ptsz, 422)                                 \
    X(cuMemcpyDtoDAsync_v2, 281) X(cuMemcpyDtoDAsync_v2_ptsz, 423)                                 \
    X(cuMemcpyPeerAsync, 319) X(cuMemcpyPeerAsync_ptsz, 426)                                       \
    X(cuMemcpy2DAsync_v2, 289) X(cuMemcpy2DAsync_v2_ptsz, 424)                                     \
    X(cuMemsetD8Async, 216) X(cuMemsetD8Async_ptsz, 428)                                           \
    X(cuMemsetD32Async, 220) X(cuMemsetD32Async_ptsz, 430)                                         \
    X(cuMemcpy, 305) X(cuMemcpy_ptds, 408)                                                         \
    X(cuMemcpyHtoD_v2, 276) X(cuMemcpyHtoD_v2_ptds, 397)                                           \
    X(cuMemcpyDtoH_v2, 278) X(cuMemcpyDtoH_v2_ptds, 398)                                           \
    X(cuMemcpyDtoD_v2, 280) X(cuMemcpyDtoD_v2_ptds, 399)                                           \
    X(cuCtxGetCurrent, 304)                                                                        \
    X(cuCtxSynchronize, 17)                                                                        \
    X(cuEventSynchronize, 121)

// CUPTI 12 has no name for these.
#define DRIVER_CALLS_SINCE_13(X) X(cuCtxSynchronize_v2, 800)

// CUPTI's name for a runtime call ends in the CUDA version that brought it.
#define RUNTIME_CALLS(X)                                                                           \
    X(cudaMalloc, 20, _v3020)                                                                      \
    X(cudaFree, 22, _v3020)                                                                        \
    X(cudaMemcpy, 31, _v3020)                                                                      \
    X(cudaMemcpyAsync, 41, _v3020)                                                                 \
    X(cudaMemsetAsync, 51, _v3020)                                                                 \
    X(cudaStreamSynchronize, 131, _v3020)                                                          \
    X(cudaDeviceSynchronize, 165, _v3020)                                                          \
    X(cudaLaunchKernel, 211, _v7000)                                                               \
    X(cudaGraphLaunch, 311, _v10000)                                                               \
    X(cudaLaunchKernelExC, 430, _v11060)

#define CALL_ID(function, id, ...) ID_##function = id,
enum { DRIVER_CALLS(CALL_ID) DRIVER_CALLS_SINCE_13(CALL_ID) RUNTIME_CALLS(CALL_ID) };
