// One rank of a communicator whose other ranks are imagined. Each call launches a kernel that takes
// longer the more bytes it has, and moves no data.
#include <stdbool.h>
#include <sys/random.h>

#include "../client.h"
#include "api.h"

enum { BYTES_PER_BLOCK = 1024, THREADS_PER_BLOCK = 512 };

enum kernel { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, REDUCE, SEND_RECEIVE, KERNELS };

static const char *const kernel_names[KERNELS] = {
    [ALL_REDUCE] = "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
    [ALL_GATHER] = "ncclDevKernel_AllGather_RING_LL",
    [REDUCE_SCATTER] = "ncclDevKernel_ReduceScatter_Sum_f32_RING_LL",
    [BROADCAST] = "ncclDevKernel_Broadcast_RING_LL",
    [REDUCE] = "ncclDevKernel_Reduce_Sum_f32_RING_LL",
    [SEND_RECEIVE] = "ncclDevKernel_SendRecv",
};

static const size_t element_sizes[ncclNumTypes] = {
    [ncclInt8] = 1,    [ncclUint8] = 1,    [ncclInt32] = 4,      [ncclUint32] = 4,
    [ncclInt64] = 8,   [ncclUint64] = 8,   [ncclFloat16] = 2,    [ncclFloat32] = 4,
    [ncclFloat64] = 8, [ncclBfloat16] = 2, [ncclFloat8e4m3] = 1, [ncclFloat8e5m2] = 1,
};

struct ncclComm {
    int ranks;
    CUfunction functions[KERNELS];
    __typeof__(simulatedGpuCountCollective) *count;
};

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    if (!id) return ncclInvalidArgument;
    return getrandom(id, sizeof *id, 0) == sizeof *id ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    (void)id;
    if (!comm || rank < 0 || rank >= ranks) return ncclInvalidArgument;
    if (ensure_context() != CUDA_SUCCESS) return ncclUnhandledCudaError;
    if (!(*comm = calloc(1, sizeof **comm))) return ncclSystemError;
    (*comm)->ranks = ranks;
    (*comm)->count = driver_export("simulatedGpuCountCollective");
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    free(comm);
    return ncclSuccess;
}

static ncclResult_t enqueue(const char *call, enum kernel kernel, bool has_buffers, size_t count,
                            ncclDataType_t type, ncclRedOp_t op, int rank, ncclComm_t comm,
                            CUstream stream) {
    if (!comm || rank < 0 || rank >= comm->ranks) return ncclInvalidArgument;
    if (type >= ncclNumTypes || op >= ncclNumOps) return ncclInvalidArgument;
    if (!count) return ncclSuccess;
    if (!has_buffers) return ncclInvalidArgument;

    size_t bytes = count * element_sizes[type];
    CUlaunchConfig shape = {1 + bytes / BYTES_PER_BLOCK, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, stream,
                            NULL, 0};
    CUfunction *function = &comm->functions[kernel];
    CUstreamCaptureStatus status;
    if ((!*function && load_kernel(kernel_names[kernel], function) != CUDA_SUCCESS) ||
        DRIVER(cuStreamIsCapturing, )(stream, &status) != CUDA_SUCCESS ||
        DRIVER(cuLaunchKernelEx, )(&shape, *function, NULL, NULL) != CUDA_SUCCESS) {
        return ncclUnhandledCudaError;
    }
    comm->count(call, bytes, status != CU_STREAM_CAPTURE_STATUS_NONE);
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, CUstream stream) {
    return enqueue(__func__, ALL_REDUCE, from && to, count, type, op, 0, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, CUstream stream) {
    return enqueue(__func__, ALL_GATHER, from && to, count, type, 0, 0, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, CUstream stream) {
    return enqueue(__func__, REDUCE_SCATTER, from && to, count, type, op, 0, comm, stream);
}

// Only the root needs both buffers of a broadcast or a reduction.
ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, CUstream stream) {
    return enqueue(__func__, BROADCAST, from || to, count, type, 0, root, comm, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, CUstream stream) {
    return enqueue(__func__, REDUCE, from || to, count, type, op, root, comm, stream);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, CUstream stream) {
    return enqueue(__func__, SEND_RECEIVE, from, count, type, 0, peer, comm, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      CUstream stream) {
    return enqueue(__func__, SEND_RECEIVE, to, count, type, 0, peer, comm, stream);
}
