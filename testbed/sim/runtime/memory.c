// Allocation, copies, replays and waits, each passed on to the driver.
#include "traced.h"

// Calls the driver's function, with a context current.
#define FORWARD(base, suffix, ...)                                                                 \
    (cudaError_t)(ensure_context() ?: DRIVER(base, suffix)(__VA_ARGS__))

cudaError_t cudaDeviceSynchronize(void) {
    return TRACED(cudaDeviceSynchronize, FORWARD(cuCtxSynchronize, _v2, NULL));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return TRACED(cudaStreamSynchronize, FORWARD(cuStreamSynchronize, , stream));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    return TRACED(cudaGraphLaunch, FORWARD(cuGraphLaunch, , graph, stream));
}

static cudaError_t allocate(void **address, size_t size) {
    CUdeviceptr allocated = 0;
    if (size) TRY(FORWARD(cuMemAlloc, _v2, &allocated, size));
    *address = (void *)allocated;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t size) {
    return TRACED(cudaMalloc, allocate(address, size));
}

cudaError_t cudaFree(void *address) {
    return TRACED(cudaFree, address ? FORWARD(cuMemFree, _v2, (CUdeviceptr)address)
                                    : (cudaError_t)ensure_context());
}

// Picks the driver's copy for `kind`. `async` ends its name, and the rest are its last arguments.
#define PICK_COPY(async, ...)                                                                      \
    switch (kind) {                                                                                \
    case cudaMemcpyHostToDevice:                                                                   \
        return FORWARD(cuMemcpyHtoD##async, _v2, (CUdeviceptr)to, from, __VA_ARGS__);              \
    case cudaMemcpyDeviceToHost:                                                                   \
        return FORWARD(cuMemcpyDtoH##async, _v2, to, (CUdeviceptr)from, __VA_ARGS__);              \
    case cudaMemcpyDeviceToDevice:                                                                 \
        return FORWARD(cuMemcpyDtoD##async, _v2, (CUdeviceptr)to, (CUdeviceptr)from, __VA_ARGS__); \
    case cudaMemcpyHostToHost:                                                                     \
    case cudaMemcpyDefault:                                                                        \
        return FORWARD(cuMemcpy##async, , (CUdeviceptr)to, (CUdeviceptr)from, __VA_ARGS__);        \
    }                                                                                              \
    return cudaErrorInvalidMemcpyDirection

static cudaError_t copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    PICK_COPY(, size);
}

static cudaError_t copy_async(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    PICK_COPY(Async, size, stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    return TRACED(cudaMemcpy, copy(to, from, size, kind));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return TRACED(cudaMemcpyAsync, copy_async(to, from, size, kind, stream));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return TRACED(cudaMemsetAsync,
                  FORWARD(cuMemsetD8Async, , (CUdeviceptr)to, (unsigned char)value, size, stream));
}
