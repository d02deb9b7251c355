// The part of the CUDA driver API that is simulated.
//
// With -DNVIDIA_HEADERS the types come from NVIDIA's headers instead, and the compiler checks each
// signature against them. A test requires both builds to be the same bytes, which checks each value
// and offset too.
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)

#ifdef NVIDIA_HEADERS

// Declares every exported version of a call, where cuda.h would rename the call to its newest.
#define __CUDA_API_VERSION_INTERNAL
#include <cudaTypedefs.h>

#else

typedef enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_IMAGE = 200,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_ILLEGAL_STATE = 401,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,
    CUDA_ERROR_STREAM_CAPTURE_MERGE = 902,
    CUDA_ERROR_STREAM_CAPTURE_UNMATCHED = 903,
    CUDA_ERROR_STREAM_CAPTURE_UNJOINED = 904,
    CUDA_ERROR_STREAM_CAPTURE_ISOLATION = 905,
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    CUDA_ERROR_CAPTURED_EVENT = 907,
    CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD = 908,
} CUresult;

typedef enum {
    CU_GET_PROC_ADDRESS_SUCCESS = 0,
    CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND = 1,
    CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT = 2,
} CUdriverProcAddressQueryResult;

typedef enum {
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
} CUstreamCaptureMode;

typedef enum {
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
    CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2,
} CUstreamCaptureStatus;

typedef enum {
    CU_MEMORYTYPE_HOST = 1,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEMORYTYPE_UNIFIED = 4,
} CUmemorytype;

enum {
    CU_CTX_SCHED_BLOCKING_SYNC = 4,
    CU_CTX_SCHED_MASK = 7,
    CU_EVENT_BLOCKING_SYNC = 1,
    CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2,
    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_ATTACH_GLOBAL = 1,
    CU_MEM_ATTACH_HOST = 2,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_STREAM_NON_BLOCKING = 1,
    CUDA_GRAPH_INSTANTIATE_SUCCESS = 0,
    CUDA_GRAPH_INSTANTIATE_ERROR = 1,
};

typedef int CUdevice;
typedef uint64_t cuuint64_t;
typedef unsigned CUjit_option, CUlibraryOption;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUlib_st *CUlibrary;
typedef struct CUkern_st *CUkernel;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUmemPoolHandle_st *CUmemoryPool;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;

typedef struct {
    char bytes[16];
} CUuuid;

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct {
    unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    void *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

typedef struct {
    size_t srcXInBytes, srcY;
    CUmemorytype srcMemoryType;
    const void *srcHost;
    CUdeviceptr srcDevice;
    void *srcArray;
    size_t srcPitch, dstXInBytes, dstY;
    CUmemorytype dstMemoryType;
    void *dstHost;
    CUdeviceptr dstDevice;
    void *dstArray;
    size_t dstPitch, WidthInBytes, Height;
} CUDA_MEMCPY2D;

typedef struct {
    cuuint64_t flags;
    CUstream hUploadStream;
    CUgraphNode hErrNode_out;
    unsigned result_out;
} CUDA_GRAPH_INSTANTIATE_PARAMS;

typedef struct {
    unsigned type, requestedHandleTypes;
    struct {
        unsigned type;
        int id;
    } location;
    void *win32HandleMetaData;
    unsigned char allocFlags[8];
} CUmemAllocationProp;

#endif

#define SHAPE_PARAMETERS                                                                           \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,         \
        unsigned block_z, unsigned shared_bytes, CUstream stream

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetName(char *name, int size, CUdevice device);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device);
CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxGetCurrent(CUcontext *context);

CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleUnload(CUmodule module);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options,
                           void **values, unsigned count);
CUresult cuLibraryUnload(CUlibrary library);
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name);
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel);

// A `_ptsz` or `_ptds` form takes the null stream to mean the calling thread's own.
#define DECLARE_STREAM_CALLS(ptsz, ptds)                                                           \
    CUresult cuLaunchKernel##ptsz(CUfunction, SHAPE_PARAMETERS, void **params, void **extra);      \
    CUresult cuLaunchCooperativeKernel##ptsz(CUfunction, SHAPE_PARAMETERS, void **params);         \
    CUresult cuLaunchKernelEx##ptsz(const CUlaunchConfig *, CUfunction, void **, void **);         \
    CUresult cuStreamSynchronize##ptsz(CUstream);                                                  \
    CUresult cuStreamWaitEvent##ptsz(CUstream, CUevent, unsigned flags);                           \
    CUresult cuEventRecord##ptsz(CUevent, CUstream);                                               \
    CUresult cuStreamBeginCapture##ptsz(CUstream);                                                 \
    CUresult cuStreamBeginCapture_v2##ptsz(CUstream, CUstreamCaptureMode);                         \
    CUresult cuStreamEndCapture##ptsz(CUstream, CUgraph *);                                        \
    CUresult cuStreamIsCapturing##ptsz(CUstream, CUstreamCaptureStatus *);                         \
    CUresult cuGraphInstantiateWithParams##ptsz(CUgraphExec *, CUgraph,                            \
                                                CUDA_GRAPH_INSTANTIATE_PARAMS *);                  \
    CUresult cuGraphLaunch##ptsz(CUgraphExec, CUstream);                                           \
    CUresult cuMemcpy##ptds(CUdeviceptr to, CUdeviceptr from, size_t);                             \
    CUresult cuMemcpyHtoD_v2##ptds(CUdeviceptr to, const void *from, size_t);                      \
    CUresult cuMemcpyDtoH_v2##ptds(void *to, CUdeviceptr from, size_t);                            \
    CUresult cuMemcpyDtoD_v2##ptds(CUdeviceptr to, CUdeviceptr from, size_t);                      \
    CUresult cuMemcpyAsync##ptsz(CUdeviceptr to, CUdeviceptr from, size_t, CUstream);              \
    CUresult cuMemcpyHtoDAsync_v2##ptsz(CUdeviceptr to, const void *from, size_t, CUstream);       \
    CUresult cuMemcpyDtoHAsync_v2##ptsz(void *to, CUdeviceptr from, size_t, CUstream);             \
    CUresult cuMemcpyDtoDAsync_v2##ptsz(CUdeviceptr to, CUdeviceptr from, size_t, CUstream);       \
    CUresult cuMemcpyPeerAsync##ptsz(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext,       \
                                     size_t, CUstream);                                            \
    CUresult cuMemcpy2DAsync_v2##ptsz(const CUDA_MEMCPY2D *, CUstream);                            \
    CUresult cuMemsetD8Async##ptsz(CUdeviceptr, unsigned char, size_t count, CUstream);            \
    CUresult cuMemsetD32Async##ptsz(CUdeviceptr, unsigned, size_t count, CUstream);                \
    CUresult cuMemAllocAsync##ptsz(CUdeviceptr *, size_t, CUstream);                               \
    CUresult cuMemAllocFromPoolAsync##ptsz(CUdeviceptr *, size_t, CUmemoryPool, CUstream);         \
    CUresult cuMemFreeAsync##ptsz(CUdeviceptr, CUstream);
DECLARE_STREAM_CALLS(, )
DECLARE_STREAM_CALLS(_ptsz, _ptds)

CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamDestroy_v2(CUstream stream);
CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventDestroy_v2(CUevent event);
CUresult cuEventSynchronize(CUevent event);
CUresult cuCtxSynchronize(void);
CUresult cuCtxSynchronize_v2(CUcontext context);

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                               size_t log_size);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags);
CUresult cuGraphDestroy(CUgraph graph);
CUresult cuGraphExecDestroy(CUgraphExec exec);

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size);
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device);
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags);
CUresult cuMemRelease(CUmemGenericAllocationHandle handle);

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags);
CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status);
CUresult cuGetExportTable(const void **table, const CUuuid *id);

// Not NVIDIA's. Returns the ground truth as JSON, which the caller frees.
char *simulatedGpuTruth(void);
// Not NVIDIA's. How the simulated NCCL adds a call to the ground truth.
void simulatedGpuCountCollective(const char *call, size_t bytes, int captured);
// Not NVIDIA's. Dictates what the device makes of this thread's next launch, copy or memset, which
// then moves no bytes. `pinned` is about a copy's host memory.
void simulatedGpuScriptNext(uint64_t nanos, unsigned stream_id, unsigned registers,
                            unsigned static_shared, int pinned);

#pragma GCC visibility pop
