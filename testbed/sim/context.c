// Initialization, the one device, and its primary context.
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "driver.h"

struct CUctx_st {
    atomic_int references;
    atomic_uint flags;
};

static struct CUctx_st primary;
static _Thread_local CUcontext current;
static atomic_bool initialized;

// A child forked after cuInit cannot use CUDA, and cannot initialize it again.
static void disable_in_child(void) {
    initialized = 0;
    tool_table.forked = true;
}

static void initialize(void) {
    struct timespec left = {.tv_nsec = 300 * 1000 * 1000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {}
    load_injected_library();
    pthread_atfork(NULL, NULL, disable_in_child);
    initialized = 1;
}

CUresult check_initialized(void) { return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

CUresult check_context(CUcontext context) {
    TRY(check_initialized());
    return context == &primary && primary.references > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult check_current_context(void) { return check_context(current); }

bool context_sleeps(void) {
    return (primary.flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
}

CUresult check_device(CUdevice device) {
    TRY(check_initialized());
    return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, initialize);
    return check_initialized();
}

CUresult cuDriverGetVersion(int *version) {
    if (!version) return CUDA_ERROR_INVALID_VALUE;
    const char *claimed = getenv("SIMULATED_GPU_DRIVER_VERSION");
    *version = claimed ? atoi(claimed) : DRIVER_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    TRY(check_initialized());
    if (!count) return CUDA_ERROR_INVALID_VALUE;
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    TRY(check_device(ordinal));
    if (!device) return CUDA_ERROR_INVALID_VALUE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    TRY(check_device(device));
    if (!name || size <= 0) return CUDA_ERROR_INVALID_VALUE;
    snprintf(name, (size_t)size, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    TRY(check_device(device));
    if (!context) return CUDA_ERROR_INVALID_VALUE;
    primary.references++;
    *context = &primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    TRY(check_device(device));
    TRY(check_context(&primary));
    primary.references--;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    TRY(check_device(device));
    primary.flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    TRY(context ? check_context(context) : check_initialized());
    current = context;
    return CUDA_SUCCESS;
}

static CUresult get_current(CUcontext *context) {
    TRY(check_initialized());
    if (!context) return CUDA_ERROR_INVALID_VALUE;
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return TRACED(cuCtxGetCurrent, get_current(context));
}
