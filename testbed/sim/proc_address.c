// cuGetProcAddress, which like NVIDIA's returns the exported functions themselves.
#include <string.h>

#include "driver.h"

// Base name, first CUDA version, stream variant and function. Of the rows that suit a request, the
// last wins.
#define ENTRY_POINTS(X)                                                                            \
    X(cuInit, 2000, , cuInit)                                                                      \
    X(cuDriverGetVersion, 2020, , cuDriverGetVersion)                                              \
    X(cuDeviceGetCount, 2000, , cuDeviceGetCount)                                                  \
    X(cuDeviceGet, 2000, , cuDeviceGet)                                                            \
    X(cuDeviceGetName, 2000, , cuDeviceGetName)                                                    \
    X(cuDevicePrimaryCtxRetain, 7000, , cuDevicePrimaryCtxRetain)                                  \
    X(cuDevicePrimaryCtxRelease, 11000, , cuDevicePrimaryCtxRelease_v2)                            \
    X(cuCtxSetCurrent, 4000, , cuCtxSetCurrent)                                                    \
    X(cuCtxGetCurrent, 4000, , cuCtxGetCurrent)                                                    \
    X(cuModuleLoadData, 2000, , cuModuleLoadData)                                                  \
    X(cuModuleUnload, 2000, , cuModuleUnload)                                                      \
    X(cuModuleGetFunction, 2000, , cuModuleGetFunction)                                            \
    X(cuLibraryLoadData, 12000, , cuLibraryLoadData)                                               \
    X(cuLibraryUnload, 12000, , cuLibraryUnload)                                                   \
    X(cuLibraryGetKernel, 12000, , cuLibraryGetKernel)                                             \
    X(cuKernelGetFunction, 12000, , cuKernelGetFunction)                                           \
    X(cuLaunchKernel, 4000, , cuLaunchKernel)                                                      \
    X(cuLaunchKernel, 7000, _ptsz, cuLaunchKernel_ptsz)                                            \
    X(cuLaunchCooperativeKernel, 9000, , cuLaunchCooperativeKernel)                                \
    X(cuLaunchCooperativeKernel, 9000, _ptsz, cuLaunchCooperativeKernel_ptsz)                      \
    X(cuLaunchKernelEx, 11060, , cuLaunchKernelEx)                                                 \
    X(cuLaunchKernelEx, 11060, _ptsz, cuLaunchKernelEx_ptsz)                                       \
    X(cuStreamSynchronize, 2000, , cuStreamSynchronize)                                            \
    X(cuStreamSynchronize, 7000, _ptsz, cuStreamSynchronize_ptsz)                                  \
    X(cuCtxSynchronize, 2000, , cuCtxSynchronize)                                                  \
    X(cuCtxSynchronize, 13000, , cuCtxSynchronize_v2)                                              \
    X(cuDevicePrimaryCtxSetFlags, 11000, , cuDevicePrimaryCtxSetFlags_v2)                          \
    X(cuStreamCreate, 2000, , cuStreamCreate)                                                      \
    X(cuStreamDestroy, 4000, , cuStreamDestroy_v2)                                                 \
    X(cuStreamWaitEvent, 3020, , cuStreamWaitEvent)                                                \
    X(cuStreamWaitEvent, 7000, _ptsz, cuStreamWaitEvent_ptsz)                                      \
    X(cuEventCreate, 2000, , cuEventCreate)                                                        \
    X(cuEventDestroy, 4000, , cuEventDestroy_v2)                                                   \
    X(cuEventRecord, 2000, , cuEventRecord)                                                        \
    X(cuEventRecord, 7000, _ptsz, cuEventRecord_ptsz)                                              \
    X(cuEventSynchronize, 2000, , cuEventSynchronize)                                              \
    X(cuStreamBeginCapture, 10000, , cuStreamBeginCapture)                                         \
    X(cuStreamBeginCapture, 10000, _ptsz, cuStreamBeginCapture_ptsz)                               \
    X(cuStreamBeginCapture, 10010, , cuStreamBeginCapture_v2)                                      \
    X(cuStreamBeginCapture, 10010, _ptsz, cuStreamBeginCapture_v2_ptsz)                            \
    X(cuStreamEndCapture, 10000, , cuStreamEndCapture)                                             \
    X(cuStreamEndCapture, 10000, _ptsz, cuStreamEndCapture_ptsz)                                   \
    X(cuStreamIsCapturing, 10000, , cuStreamIsCapturing)                                           \
    X(cuStreamIsCapturing, 10000, _ptsz, cuStreamIsCapturing_ptsz)                                 \
    X(cuGraphInstantiate, 11000, , cuGraphInstantiate_v2)                                          \
    X(cuGraphInstantiateWithFlags, 11040, , cuGraphInstantiateWithFlags)                           \
    X(cuGraphInstantiateWithParams, 12000, , cuGraphInstantiateWithParams)                         \
    X(cuGraphInstantiateWithParams, 12000, _ptsz, cuGraphInstantiateWithParams_ptsz)               \
    X(cuGraphLaunch, 10000, , cuGraphLaunch)                                                       \
    X(cuGraphLaunch, 10000, _ptsz, cuGraphLaunch_ptsz)                                             \
    X(cuGraphDestroy, 10000, , cuGraphDestroy)                                                     \
    X(cuGraphExecDestroy, 10000, , cuGraphExecDestroy)                                             \
    X(cuMemcpy, 4000, , cuMemcpy)                                                                  \
    X(cuMemcpy, 7000, _ptds, cuMemcpy_ptds)                                                        \
    X(cuMemcpyAsync, 4000, , cuMemcpyAsync)                                                        \
    X(cuMemcpyAsync, 7000, _ptsz, cuMemcpyAsync_ptsz)                                              \
    X(cuMemcpyHtoD, 3020, , cuMemcpyHtoD_v2)                                                       \
    X(cuMemcpyHtoD, 7000, _ptds, cuMemcpyHtoD_v2_ptds)                                             \
    X(cuMemcpyHtoDAsync, 3020, , cuMemcpyHtoDAsync_v2)                                             \
    X(cuMemcpyHtoDAsync, 7000, _ptsz, cuMemcpyHtoDAsync_v2_ptsz)                                   \
    X(cuMemcpyDtoH, 3020, , cuMemcpyDtoH_v2)                                                       \
    X(cuMemcpyDtoH, 7000, _ptds, cuMemcpyDtoH_v2_ptds)                                             \
    X(cuMemcpyDtoHAsync, 3020, , cuMemcpyDtoHAsync_v2)                                             \
    X(cuMemcpyDtoHAsync, 7000, _ptsz, cuMemcpyDtoHAsync_v2_ptsz)                                   \
    X(cuMemcpyDtoD, 3020, , cuMemcpyDtoD_v2)                                                       \
    X(cuMemcpyDtoD, 7000, _ptds, cuMemcpyDtoD_v2_ptds)                                             \
    X(cuMemcpyDtoDAsync, 3020, , cuMemcpyDtoDAsync_v2)                                             \
    X(cuMemcpyDtoDAsync, 7000, _ptsz, cuMemcpyDtoDAsync_v2_ptsz)                                   \
    X(cuMemcpyPeerAsync, 4000, , cuMemcpyPeerAsync)                                                \
    X(cuMemcpyPeerAsync, 7000, _ptsz, cuMemcpyPeerAsync_ptsz)                                      \
    X(cuMemcpy2DAsync, 3020, , cuMemcpy2DAsync_v2)                                                 \
    X(cuMemcpy2DAsync, 7000, _ptsz, cuMemcpy2DAsync_v2_ptsz)                                       \
    X(cuMemsetD8Async, 3020, , cuMemsetD8Async)                                                    \
    X(cuMemsetD8Async, 7000, _ptsz, cuMemsetD8Async_ptsz)                                          \
    X(cuMemsetD32Async, 3020, , cuMemsetD32Async)                                                  \
    X(cuMemsetD32Async, 7000, _ptsz, cuMemsetD32Async_ptsz)                                        \
    X(cuMemAlloc, 3020, , cuMemAlloc_v2)                                                           \
    X(cuMemAllocManaged, 6000, , cuMemAllocManaged)                                                \
    X(cuMemFree, 3020, , cuMemFree_v2)                                                             \
    X(cuMemAllocAsync, 11020, , cuMemAllocAsync)                                                   \
    X(cuMemAllocAsync, 11020, _ptsz, cuMemAllocAsync_ptsz)                                         \
    X(cuMemAllocFromPoolAsync, 11020, , cuMemAllocFromPoolAsync)                                   \
    X(cuMemAllocFromPoolAsync, 11020, _ptsz, cuMemAllocFromPoolAsync_ptsz)                         \
    X(cuMemFreeAsync, 11020, , cuMemFreeAsync)                                                     \
    X(cuMemFreeAsync, 11020, _ptsz, cuMemFreeAsync_ptsz)                                           \
    X(cuDeviceGetDefaultMemPool, 11020, , cuDeviceGetDefaultMemPool)                               \
    X(cuMemCreate, 10020, , cuMemCreate)                                                           \
    X(cuMemRelease, 10020, , cuMemRelease)                                                         \
    X(cuGetExportTable, 3000, , cuGetExportTable)                                                  \
    X(cuGetProcAddress, 11030, , cuGetProcAddress)                                                 \
    X(cuGetProcAddress, 12000, , cuGetProcAddress_v2)

#ifdef NVIDIA_HEADERS
#define CHECK_SIGNATURE(base, since, variant, function)                                            \
    _Static_assert(_Generic(&function, PFN_##base##_v##since##variant: 1, default: 0), #function);
ENTRY_POINTS(CHECK_SIGNATURE)
#endif

#define ROW(base, since, variant, function) {#base, since, sizeof #variant > 1, function},
static const struct entry_point {
    const char *base;
    int since;
    _Bool per_thread;
    void *function;
} entry_points[] = {ENTRY_POINTS(ROW)};

static CUresult find(const char *symbol, void **function, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult *status) {
    if (!symbol || !function || version > DRIVER_VERSION) return CUDA_ERROR_INVALID_VALUE;
    _Bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    _Bool known = 0;
    *function = NULL;
    for (size_t i = 0; i < sizeof entry_points / sizeof *entry_points; i++) {
        const struct entry_point *row = &entry_points[i];
        if (strcmp(row->base, symbol) != 0) continue;
        known = 1;
        if (row->since <= version && (per_thread || !row->per_thread)) *function = row->function;
    }
    if (status) {
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS
                  : known   ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                            : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags) {
    TRY(find(symbol, function, version, flags, NULL));
    // With no status to set, the first version reports a miss as an error.
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    return find(symbol, function, version, flags, status);
}
