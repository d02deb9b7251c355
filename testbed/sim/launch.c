// Launches and waits. The device runs one kernel at a time, for longer the more blocks it has.
#include <time.h>

#include "driver.h"

enum {
    HOST_NANOS_PER_LAUNCH = 2000,
    DEVICE_NANOS_PER_LAUNCH = 1000,
    DEVICE_NANOS_PER_BLOCK = 10,
    MAX_THREADS_PER_BLOCK = 1024,
};

static _Atomic uint64_t device_idle_at;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

// CUDA waits by spinning, so a wait shows as CPU time.
static __attribute__((noinline)) void spin_until(uint64_t deadline) {
    while (now() < deadline) {}
}

static void enqueue(uint64_t duration) {
    uint64_t submitted = now(), idle_at = device_idle_at, end;
    do {
        end = (idle_at > submitted ? idle_at : submitted) + duration;
    } while (!atomic_compare_exchange_weak(&device_idle_at, &idle_at, end));
    spin_until(submitted + HOST_NANOS_PER_LAUNCH);
}

static CUresult check_stream(CUstream stream) {
    TRY(check_current_context());
    int is_default = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    return is_default ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult launch(const CUlaunchConfig *config, CUfunction function, void **params,
                       void **extra) {
    TRY(check_initialized());
    if (!config || (params && extra)) return CUDA_ERROR_INVALID_VALUE;
    if (config->numAttrs && !config->attrs) return CUDA_ERROR_INVALID_VALUE;
    TRY(check_stream(config->hStream));
    // A CUkernel may be launched in place of its CUfunction.
    if (check_handle(function, KERNEL) != CUDA_SUCCESS) TRY(check_handle(function, FUNCTION));

    uint64_t blocks = (uint64_t)config->gridDimX * config->gridDimY * config->gridDimZ;
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    if (!blocks || !threads || threads > MAX_THREADS_PER_BLOCK) return CUDA_ERROR_INVALID_VALUE;

    ((struct handle *)function)->counter->launches++;
    enqueue(DEVICE_NANOS_PER_LAUNCH + blocks * DEVICE_NANOS_PER_BLOCK);
    return CUDA_SUCCESS;
}

static CUresult synchronize(CUstream stream) {
    TRY(check_stream(stream));
    spin_until(device_idle_at);
    return CUDA_SUCCESS;
}

#define SHAPE                                                                                      \
    &(CUlaunchConfig) {                                                                            \
        .gridDimX = grid_x, .gridDimY = grid_y, .gridDimZ = grid_z, .blockDimX = block_x,          \
        .blockDimY = block_y, .blockDimZ = block_z, .sharedMemBytes = shared_bytes,                \
        .hStream = stream                                                                          \
    }

// Keeps an entry point from ending in a tail call, which would take it off the stack.
static inline CUresult in_own_frame(CUresult result) {
    __asm__ volatile("" : "+r"(result));
    return result;
}

// Each form is its own function, and none calls another: a probe on one sees only its own callers.
#define DEFINE_ENTRY_POINTS(suffix)                                                                \
    CUresult cuLaunchKernel##suffix(CUfunction function, SHAPE_PARAMETERS, void **params,          \
                                    void **extra) {                                                \
        return in_own_frame(launch(SHAPE, function, params, extra));                               \
    }                                                                                              \
    CUresult cuLaunchCooperativeKernel##suffix(CUfunction function, SHAPE_PARAMETERS,              \
                                               void **params) {                                    \
        return in_own_frame(launch(SHAPE, function, params, NULL));                                \
    }                                                                                              \
    CUresult cuLaunchKernelEx##suffix(const CUlaunchConfig *config, CUfunction function,           \
                                      void **params, void **extra) {                               \
        return in_own_frame(launch(config, function, params, extra));                              \
    }                                                                                              \
    CUresult cuStreamSynchronize##suffix(CUstream stream) { return in_own_frame(synchronize(stream)); }

DEFINE_ENTRY_POINTS()
DEFINE_ENTRY_POINTS(_ptsz)

CUresult cuCtxSynchronize(void) { return in_own_frame(synchronize(NULL)); }

CUresult cuCtxSynchronize_v2(CUcontext context) {
    TRY(context ? check_context(context) : check_current_context());
    spin_until(device_idle_at);
    return CUDA_SUCCESS;
}
