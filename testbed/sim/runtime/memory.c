// Allocation, copies and waits, each passed on to the driver.
#include "../client.h"
#include "api.h"

// Calls the driver's function, with a context current.
#define FORWARD(base, suffix, ...)                                                                 \
    (cudaError_t)(ensure_context() ?: DRIVER(base, suffix)(__VA_ARGS__))

cudaError_t cudaDeviceSynchronize(void) { return FORWARD(cuCtxSynchronize, _v2, NULL); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return FORWARD(cuStreamSynchronize, , stream);
}

cudaError_t cudaMalloc(void **address, size_t size) {
    CUdeviceptr allocated = 0;
    if (size) TRY(FORWARD(cuMemAlloc, _v2, &allocated, size));
    *address = (void *)allocated;
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    return address ? FORWARD(cuMemFree, _v2, (CUdeviceptr)address) : (cudaError_t)ensure_context();
}

// Picks the driver's copy for `kind`. `async` ends its name, and the rest are its last arguments.
#define COPY(async, ...)                                                                           \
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

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    COPY(, size);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    COPY(Async, size, stream);
}
