// The activity records of API_VERSION. Each version so far has only added to a record's end.
#pragma once

#include "api.h"

#if API_VERSION >= 130400
#define KERNEL_EDITION(pick) pick(CUpti_ActivityKernel13, 248)
#elif API_VERSION >= 130300
#define KERNEL_EDITION(pick) pick(CUpti_ActivityKernel12, 232)
#elif API_VERSION >= 130100
#define KERNEL_EDITION(pick) pick(CUpti_ActivityKernel11, 224)
#elif API_VERSION >= 130000
#define KERNEL_EDITION(pick) pick(CUpti_ActivityKernel10, 216)
#else
#define KERNEL_EDITION(pick) pick(CUpti_ActivityKernel9, 208)
#endif

#if API_VERSION >= 130400
#define COPY_EDITION(pick) pick(CUpti_ActivityMemcpy7, 112)
#elif API_VERSION >= 26
#define COPY_EDITION(pick) pick(CUpti_ActivityMemcpy6, 96)
#else
#define COPY_EDITION(pick) pick(CUpti_ActivityMemcpy5, 88)
#endif

#if API_VERSION >= 130500
#define PEER_EDITION(pick) pick(CUpti_ActivityMemcpyPtoP5, 112)
#else
#define PEER_EDITION(pick) pick(CUpti_ActivityMemcpyPtoP4, 96)
#endif

#if API_VERSION >= 130400
#define FILL_EDITION(pick) pick(CUpti_ActivityMemset5, 104)
#else
#define FILL_EDITION(pick) pick(CUpti_ActivityMemset4, 88)
#endif

#ifdef NVIDIA_HEADERS

#define TYPE_OF(type, size) type
typedef KERNEL_EDITION(TYPE_OF) kernel_record;
typedef COPY_EDITION(TYPE_OF) copy_record;
typedef PEER_EDITION(TYPE_OF) peer_record;
typedef FILL_EDITION(TYPE_OF) fill_record;
typedef CUpti_ActivityAPI api_record;

#else

#define SIZE_OF(type, size) size
#define RECORD struct __attribute__((packed, aligned(8)))

typedef RECORD {
    CUpti_ActivityKind kind;
    uint8_t cache[2];
    uint16_t registersPerThread;
    uint32_t partitioning[2];
    uint64_t start, end, completed;
    uint32_t deviceId, contextId, streamId;
    int32_t gridX, gridY, gridZ, blockX, blockY, blockZ, staticSharedMemory, dynamicSharedMemory;
    uint32_t local_memory[2], correlationId;
    int64_t gridId;
    const char *name;
    uint8_t launch[32];
    uint64_t graphNodeId;
    uint32_t shared_limit, graphId;
    uint8_t rest[KERNEL_EDITION(SIZE_OF) - 160];
} kernel_record;

typedef RECORD {
    CUpti_ActivityKind kind;
    uint8_t copyKind, srcKind, dstKind, flags;
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, correlationId, runtimeCorrelationId, reserved[3];
    uint64_t graphNodeId;
    uint32_t graphId, channel[3];
#if API_VERSION >= 26
    uint64_t copyCount;
    uint8_t rest[COPY_EDITION(SIZE_OF) - 96];
#endif
} copy_record;

typedef RECORD {
    CUpti_ActivityKind kind;
    uint8_t copyKind, srcKind, dstKind, flags;
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, srcDeviceId, srcContextId, dstDeviceId, dstContextId;
    uint32_t correlationId, reserved[2];
    uint64_t graphNodeId;
    uint32_t graphId;
    uint8_t rest[PEER_EDITION(SIZE_OF) - 84];
} peer_record;

typedef RECORD {
    CUpti_ActivityKind kind;
    uint32_t value;
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, correlationId;
    uint16_t flags, memoryKind;
    uint32_t reserved[3];
    uint64_t graphNodeId;
    uint32_t graphId;
    uint8_t rest[FILL_EDITION(SIZE_OF) - 76];
} fill_record;

typedef RECORD {
    CUpti_ActivityKind kind;
    uint32_t cbid;
    uint64_t start, end;
    uint32_t processId, threadId, correlationId, returnValue;
} api_record;

#endif
