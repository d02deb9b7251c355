// How the simulated runtime and NCCL reach the driver. Like NVIDIA's, they load it at their first
// use and get its functions from cuGetProcAddress, so they import none by name.
#pragma once

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

static inline void *driver_export(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;
    if (!function) {
        fprintf(stderr, "the simulated libcuda.so.1 is needed: %s\n", dlerror());
        abort();
    }
    return function;
}

static inline void *driver_function(const char *base) {
    void *function = NULL;
    __typeof__(cuGetProcAddress_v2) *look_up = driver_export("cuGetProcAddress_v2");
    look_up(base, &function, 13000, 0, NULL);
    return function;
}

// The driver's function `base`, whose version for CUDA 13 ends in `suffix`. Looked up once.
#define DRIVER(base, suffix)                                                                       \
    ({                                                                                             \
        static __typeof__(base##suffix) *_Atomic function_;                                        \
        if (!function_) function_ = driver_function(#base);                                        \
        function_;                                                                                 \
    })

// Loads an image with one kernel, and returns that kernel's function.
static inline CUresult load_kernel(const char *name, CUfunction *function) {
    char *ptx;
    int length = asprintf(&ptx, ".entry #%zu:%s() { ret; }", strlen(name), name);
    if (length < 0) return CUDA_ERROR_OUT_OF_MEMORY;
    CUlibrary library;
    CUkernel kernel;
    CUresult result = DRIVER(cuLibraryLoadData, )(&library, ptx, NULL, NULL, 0, NULL, NULL, 0);
    free(ptx);
    if (result == CUDA_SUCCESS) result = DRIVER(cuLibraryGetKernel, )(&kernel, library, name);
    return result == CUDA_SUCCESS ? DRIVER(cuKernelGetFunction, )(function, kernel) : result;
}

// Initializes the driver, and makes the primary context current unless the thread has one.
static inline CUresult ensure_context(void) {
    CUcontext context = NULL;
    if (DRIVER(cuCtxGetCurrent, )(&context) == CUDA_SUCCESS && context) return CUDA_SUCCESS;
    CUresult result = DRIVER(cuInit, )(0);
    if (result == CUDA_SUCCESS) result = DRIVER(cuDevicePrimaryCtxRetain, )(&context, 0);
    return result == CUDA_SUCCESS ? DRIVER(cuCtxSetCurrent, )(context) : result;
}
