// Kernels: registered by name when a program starts, and loaded at their first launch.
#include <pthread.h>

#include "traced.h"

// What a cudaKernel_t points to.
struct kernel {
    struct kernel *next;
    void **binary;
    // Null once the binary is unregistered.
    const void *_Atomic stub;
    const char *name;
    _Atomic CUfunction function;
};

// Only ever grows at its head, so reading needs no lock.
static struct kernel *_Atomic kernels;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// A launch's arguments may themselves launch, so configurations nest.
enum { MAX_NESTING = 8 };
static _Thread_local cudaLaunchConfig_t configurations[MAX_NESTING];
static _Thread_local int depth;

void **__cudaRegisterFatBinary(void *image) {
    void **binary = malloc(sizeof *binary);
    if (!binary) abort();
    *binary = image;
    return binary;
}

void __cudaRegisterFatBinaryEnd(void **binary) { (void)binary; }

char __cudaInitModule(void **binary) { return binary && ensure_context() == CUDA_SUCCESS; }

void __cudaUnregisterFatBinary(void **binary) {
    for (struct kernel *kernel = kernels; kernel; kernel = kernel->next) {
        if (kernel->binary == binary) kernel->stub = NULL;
    }
    free(binary);
}

void __cudaRegisterFunction(void **binary, const char *stub, char *device_function,
                            const char *name, int thread_limit, uint3 *thread, uint3 *block,
                            dim3 *block_size, dim3 *grid_size, int *warp_size) {
    (void)device_function, (void)thread_limit, (void)thread, (void)block;
    (void)block_size, (void)grid_size, (void)warp_size;
    struct kernel *kernel = malloc(sizeof *kernel);
    if (!kernel) abort();
    pthread_mutex_lock(&lock);
    *kernel = (struct kernel){.next = kernels, .binary = binary, .stub = stub, .name = name};
    kernels = kernel;
    pthread_mutex_unlock(&lock);
}

static struct kernel *find(const void *stub) {
    struct kernel *kernel = stub ? kernels : NULL;
    while (kernel && kernel->stub != stub) kernel = kernel->next;
    return kernel;
}

cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *stub) {
    *kernel = (cudaKernel_t)find(stub);
    return *kernel ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    if (depth == MAX_NESTING) return 1;
    configurations[depth++] = (cudaLaunchConfig_t){grid, block, shared, stream, NULL, 0};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void *stream) {
    if (depth == 0) return cudaErrorMissingConfiguration;
    const cudaLaunchConfig_t *top = &configurations[--depth];
    *grid = top->gridDim;
    *block = top->blockDim;
    *shared = top->dynamicSmemBytes;
    *(cudaStream_t *)stream = top->stream;
    return cudaSuccess;
}

static cudaError_t prepare(struct kernel *kernel) {
    if (!kernel || !kernel->stub) return cudaErrorInvalidDeviceFunction;
    TRY(ensure_context());
    if (kernel->function) return cudaSuccess;
    CUfunction function;
    TRY(load_kernel(kernel->name, &function));
    kernel->function = function;
    return cudaSuccess;
}

static cudaError_t launch(struct kernel *kernel, dim3 grid, dim3 block, void **arguments,
                          size_t shared, cudaStream_t stream) {
    TRY(prepare(kernel));
    return (cudaError_t)DRIVER(cuLaunchKernel, )(kernel->function, grid.x, grid.y, grid.z, block.x,
                                                 block.y, block.z, shared, stream, arguments, NULL);
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream) {
    // NVIDIA's only jumps to cudaLaunchKernel.
    return TRACED(cudaLaunchKernel,
                  launch((struct kernel *)kernel, grid, block, arguments, shared, stream));
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
    return TRACED(cudaLaunchKernel,                                                                \
                      launch(find(stub), grid, block, arguments, shared, stream));
}

static cudaError_t launch_configured(const cudaLaunchConfig_t *config, struct kernel *kernel,
                                     void **arguments) {
    TRY(prepare(kernel));
    dim3 grid = config->gridDim, block = config->blockDim;
    CUlaunchConfig shape = {grid.x,  grid.y,  grid.z, block.x, block.y, block.z,
                            config->dynamicSmemBytes, config->stream, NULL, 0};
    return (cudaError_t)DRIVER(cuLaunchKernelEx, )(&shape, kernel->function, arguments, NULL);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *stub,
                                void **arguments) {
    return TRACED(cudaLaunchKernelExC, launch_configured(config, find(stub), arguments));
}
