// Kernel launches. An empty kernel, outside a capture, takes no lock and allocates nothing.
#include "driver.h"

enum {
    HOST_NANOS_PER_LAUNCH = 2000,
    DEVICE_NANOS_PER_LAUNCH = 1000,
    DEVICE_NANOS_PER_BLOCK = 10,
    MAX_THREADS_PER_BLOCK = 1024,
    REGISTERS_PER_THREAD = 16,
};

static CUresult launch(const CUlaunchConfig *config, CUstream null_stream, CUfunction function,
                       void **params, void **extra) {
    TRY(check_initialized());
    if (!config || (params && extra)) return CUDA_ERROR_INVALID_VALUE;
    if (config->numAttrs && !config->attrs) return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream;
    TRY(stream_resolve(config->hStream ?: null_stream, &stream));
    // A CUkernel may be launched in place of its CUfunction.
    if (check_handle(function, KERNEL) != CUDA_SUCCESS) TRY(check_handle(function, FUNCTION));
    const struct code *code = (struct code *)function;

    uint64_t blocks = (uint64_t)config->gridDimX * config->gridDimY * config->gridDimZ;
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    if (!blocks || !threads || threads > MAX_THREADS_PER_BLOCK) return CUDA_ERROR_INVALID_VALUE;

    struct work work = {
        .counter = code->counter,
        .amount = 1,
        .nanos = DEVICE_NANOS_PER_LAUNCH + blocks * DEVICE_NANOS_PER_BLOCK,
        .threads = blocks * threads,
        .activity.kernel = {.grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                            .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                            .registers = REGISTERS_PER_THREAD,
                            .dynamic_shared = config->sharedMemBytes},
    };
    if (code->program) TRY(program_bind(code->program, params, &work));
    uint64_t submitted = now();
    TRY(stream_submit(stream, &work, submitted));
    spin_until(submitted + HOST_NANOS_PER_LAUNCH);
    return CUDA_SUCCESS;
}

#define SHAPE                                                                                      \
    &(CUlaunchConfig) {                                                                            \
        .gridDimX = grid_x, .gridDimY = grid_y, .gridDimZ = grid_z, .blockDimX = block_x,          \
        .blockDimY = block_y, .blockDimZ = block_z, .sharedMemBytes = shared_bytes,                \
        .hStream = stream                                                                          \
    }

#define DEFINE(ptsz, ptds, null_stream)                                                            \
    CUresult cuLaunchKernel##ptsz(CUfunction function, SHAPE_PARAMETERS, void **params,            \
                                  void **extra) {                                                  \
        return TRACED(cuLaunchKernel##ptsz, launch(SHAPE, null_stream, function, params, extra));  \
    }                                                                                              \
    CUresult cuLaunchCooperativeKernel##ptsz(CUfunction function, SHAPE_PARAMETERS,                \
                                             void **params) {                                      \
        return TRACED(cuLaunchCooperativeKernel##ptsz,                                             \
                      launch(SHAPE, null_stream, function, params, NULL));                         \
    }                                                                                              \
    CUresult cuLaunchKernelEx##ptsz(const CUlaunchConfig *config, CUfunction function,             \
                                    void **params, void **extra) {                                 \
        return TRACED(cuLaunchKernelEx##ptsz,                                                      \
                      launch(config, null_stream, function, params, extra));                       \
    }
FOR_EACH_DEFAULT_STREAM(DEFINE)
