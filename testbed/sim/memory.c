// Device memory. An allocation is two mappings: the addresses that are handed out, which the host
// cannot touch, and the bytes behind them. For managed memory the two are one.
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "driver.h"

static const size_t DEVICE_BYTES = 80UL << 30, GRANULARITY = 2 << 20;

struct allocation {
    struct allocation *next;
    char *address, *bytes;
    size_t size;
};

// What cuMemCreate makes: memory with no address.
struct slab {
    struct handle handle;
    size_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static atomic_size_t bytes_in_use;
static struct handle default_pool;

static CUresult reserve(size_t size) {
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    size_t in_use = bytes_in_use;
    do {
        if (size > DEVICE_BYTES - in_use) return CUDA_ERROR_OUT_OF_MEMORY;
    } while (!atomic_compare_exchange_weak(&bytes_in_use, &in_use, in_use + size));
    allocated_bytes += size;
    return CUDA_SUCCESS;
}

static char *map(size_t size, int protection) {
    char *start = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) abort_because("out of address space");
    return start;
}

static CUresult allocate(CUdeviceptr *address, size_t size, bool managed) {
    if (!address) return CUDA_ERROR_INVALID_VALUE;
    TRY(reserve(size));
    char *bytes = map(size, PROT_READ | PROT_WRITE), *start = managed ? bytes : map(size, PROT_NONE);
    struct allocation *allocation = resize(NULL, sizeof *allocation);
    pthread_mutex_lock(&lock);
    *allocation = (struct allocation){allocations, start, bytes, size};
    allocations = allocation;
    pthread_mutex_unlock(&lock);
    *address = (CUdeviceptr)start;
    return CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address) {
    pthread_mutex_lock(&lock);
    struct allocation **link = &allocations;
    while (*link && (CUdeviceptr)(*link)->address != address) link = &(*link)->next;
    struct allocation *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&lock);
    if (!found) return CUDA_ERROR_INVALID_VALUE;

    munmap(found->bytes, found->size);
    if (found->address != found->bytes) munmap(found->address, found->size);
    bytes_in_use -= found->size;
    free(found);
    return CUDA_SUCCESS;
}

char *device_memory(CUdeviceptr address, size_t size) {
    char *bytes = NULL;
    pthread_mutex_lock(&lock);
    for (const struct allocation *each = allocations; each && !bytes; each = each->next) {
        size_t offset = address - (CUdeviceptr)each->address;
        if (offset < each->size && size <= each->size - offset) bytes = each->bytes + offset;
    }
    pthread_mutex_unlock(&lock);
    return bytes;
}

bool is_device_address(CUdeviceptr address) { return device_memory(address, 1); }

static CUresult check_synchronous_call(void) {
    TRY(check_current_context());
    return check_captures_allow(UNSAFE_CALL);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    TRY(check_synchronous_call());
    return allocate(address, size, false);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    TRY(check_synchronous_call());
    if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return allocate(address, size, true);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    TRY(check_synchronous_call());
    return release(address);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    TRY(check_device(device));
    if (!pool) return CUDA_ERROR_INVALID_VALUE;
    *pool = (CUmemoryPool)&default_pool;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    TRY(check_initialized());
    if (!handle || !properties || flags || size % GRANULARITY) return CUDA_ERROR_INVALID_VALUE;
    if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) return CUDA_ERROR_INVALID_VALUE;
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_INVALID_VALUE;
    TRY(check_device(properties->location.id));
    TRY(reserve(size));
    struct slab *slab = handle_create(SLAB, sizeof *slab);
    slab->size = size;
    *handle = (CUmemGenericAllocationHandle)slab;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    struct slab *slab = (struct slab *)handle;
    TRY(check_initialized());
    if (check_handle(slab, SLAB) != CUDA_SUCCESS) return CUDA_ERROR_INVALID_VALUE;
    bytes_in_use -= slab->size;
    handle_destroy(slab);
    return CUDA_SUCCESS;
}

static CUresult check_stream(CUstream handle) {
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (stream->capture) abort_because("a graph's memory nodes are not simulated");
    return CUDA_SUCCESS;
}

#define DEFINE(ptsz, ptds, null_stream)                                                            \
    CUresult cuMemAllocAsync##ptsz(CUdeviceptr *address, size_t size, CUstream stream) {           \
        TRY(check_stream(stream ?: null_stream));                                                  \
        return allocate(address, size, false);                                                     \
    }                                                                                              \
    CUresult cuMemAllocFromPoolAsync##ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool,   \
                                           CUstream stream) {                                      \
        TRY(check_stream(stream ?: null_stream));                                                  \
        if (pool != (CUmemoryPool)&default_pool) return CUDA_ERROR_INVALID_VALUE;                  \
        return allocate(address, size, false);                                                     \
    }                                                                                              \
    CUresult cuMemFreeAsync##ptsz(CUdeviceptr address, CUstream stream) {                          \
        TRY(check_stream(stream ?: null_stream));                                                  \
        return release(address);                                                                   \
    }
FOR_EACH_DEFAULT_STREAM(DEFINE)
