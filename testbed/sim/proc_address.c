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
