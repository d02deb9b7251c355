// Writes and walks activity records.
#include <stdlib.h>
#include <unistd.h>

#include "records.h"
#include "state.h"

enum { CONTEXT_ID = 1 };

static uint32_t enabled_kinds;
static CUpti_ActivityThreadIdType thread_id_type;

void activity_reset(void) {
    enabled_kinds = 0;
    thread_id_type = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
}

// Zero for a kind that is not simulated.
static size_t size_of(CUpti_ActivityKind kind) {
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(kernel_record);
    case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(copy_record);
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return sizeof(peer_record);
    case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(fill_record);
    case CUPTI_ACTIVITY_KIND_DRIVER:
    case CUPTI_ACTIVITY_KIND_RUNTIME: return sizeof(api_record);
    default: return 0;
    }
}

static void *begin_record(CUpti_ActivityKind kind, uint64_t end) {
    if (!(enabled_kinds >> kind & 1)) return NULL;
    CUpti_Activity *record = buffer_reserve(size_of(kind), end);
    if (record) record->kind = kind;
    return record;
}

void record_call(const struct api_call *call) {
    uint64_t end = now();
    bool is_driver = call->domain == DRIVER_DOMAIN;
    api_record *record =
        begin_record(is_driver ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME, end);
    if (!record) return;
    record->cbid = call->id;
    record->start = timestamp_of(call->start);
    record->end = timestamp_of(end);
    record->processId = (uint32_t)getpid();
    bool system_ids = thread_id_type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
    record->threadId = system_ids ? (uint32_t)gettid() : (uint32_t)pthread_self();
    record->correlationId = call->correlation;
    record->returnValue = (uint32_t)call->result;
}

static void describe_kernel(kernel_record *record, const struct activity *activity) {
    static int64_t last_grid;
    record->gridId = ++last_grid;
    record->registersPerThread = (uint16_t)activity->kernel.registers;
    record->gridX = (int32_t)activity->kernel.grid[0];
    record->gridY = (int32_t)activity->kernel.grid[1];
    record->gridZ = (int32_t)activity->kernel.grid[2];
    record->blockX = (int32_t)activity->kernel.block[0];
    record->blockY = (int32_t)activity->kernel.block[1];
    record->blockZ = (int32_t)activity->kernel.block[2];
    record->staticSharedMemory = (int32_t)activity->kernel.static_shared;
    record->dynamicSharedMemory = (int32_t)activity->kernel.dynamic_shared;
}

static void describe_copy(copy_record *record, const struct activity *activity) {
    static const uint8_t directions[2][2] = {
        {CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD},
        {CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD},
    };
    uint8_t host = activity->copy.pinned ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED
                                         : CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    record->copyKind = directions[activity->copy.from_device][activity->copy.to_device];
    record->srcKind = activity->copy.from_device ? CUPTI_ACTIVITY_MEMORY_KIND_DEVICE : host;
    record->dstKind = activity->copy.to_device ? CUPTI_ACTIVITY_MEMORY_KIND_DEVICE : host;
    record->flags = activity->copy.async ? CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC : 0;
#if API_VERSION >= 26
    record->copyCount = 1;
#endif
}

// Declares `record`, with the fields that all device work has, or returns if there is to be none.
#define BEGIN_WORK(type, kind)                                                                     \
    type *record = begin_record(kind, end);                                                        \
    if (!record) return;                                                                           \
    record->start = timestamp_of(start);                                                           \
    record->end = timestamp_of(end);                                                               \
    record->contextId = CONTEXT_ID;                                                                \
    record->streamId = activity->stream;                                                           \
    record->correlationId = call->correlation;                                                     \
    record->graphId = activity->graph;                                                             \
    record->graphNodeId = (uint64_t)activity->graph << 32 | activity->node

void record_work(const struct api_call *call, const struct activity *activity, const char *name,
                 uint64_t bytes, uint64_t start, uint64_t end) {
    if (activity->kind == KERNEL_RUN) {
        BEGIN_WORK(kernel_record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
        record->name = name_copy(name);
        describe_kernel(record, activity);
    } else if (activity->kind == COPY) {
        BEGIN_WORK(copy_record, CUPTI_ACTIVITY_KIND_MEMCPY);
        record->bytes = bytes;
        record->runtimeCorrelationId = call->domain == RUNTIME_DOMAIN ? call->correlation : 0;
        describe_copy(record, activity);
    } else if (activity->kind == PEER_COPY) {
        BEGIN_WORK(peer_record, CUPTI_ACTIVITY_KIND_MEMCPY2);
        record->bytes = bytes;
        record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
        record->srcKind = record->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
        record->srcContextId = record->dstContextId = CONTEXT_ID;
        record->flags = CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC;
    } else {
        BEGIN_WORK(fill_record, CUPTI_ACTIVITY_KIND_MEMSET);
        record->bytes = bytes;
        record->value = activity->fill_value;
        record->memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
        record->flags = CUPTI_ACTIVITY_FLAG_MEMSET_ASYNC;
    }
}

void blank_unfinished(uint8_t *buffer, size_t used) {
    uint64_t present = timestamp_of(now());
    for (size_t at = 0; at < used;) {
        // All device work has its times where a memset has.
        fill_record *record = (fill_record *)(buffer + at);
        CUpti_ActivityKind kind = record->kind;
        at += size_of(kind);
        if (kind == CUPTI_ACTIVITY_KIND_DRIVER || kind == CUPTI_ACTIVITY_KIND_RUNTIME) continue;
        if (record->end > present) record->start = record->end = 0;
    }
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    ENTER();
    if (!buffer || !record) return CUPTI_ERROR_INVALID_PARAMETER;
    uint8_t *next = *record ? (uint8_t *)*record + size_of((*record)->kind) : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    size_t size = size_of(((CUpti_Activity *)next)->kind);
    if (!size || next + size > buffer + used) return CUPTI_ERROR_INVALID_KIND;
    if (next + size == buffer + used && getenv("SIMULATED_CUPTI_INCOMPLETE_RECORD")) {
        return CUPTI_ERROR_INVALID_KIND;
    }
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

static CUptiResult set_enabled(CUpti_ActivityKind kind, bool enabled) {
    LOCK();
    TRY(attach());
    if (!size_of(kind)) return CUPTI_ERROR_INVALID_KIND;
    enabled_kinds = (enabled_kinds & ~(1U << kind)) | (uint32_t)enabled << kind;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    ENTER();
    return set_enabled(kind, !getenv("SIMULATED_CUPTI_RECORDS_NOTHING"));
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    ENTER();
    return set_enabled(kind, false);
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type) {
    ENTER();
    if (!type) return CUPTI_ERROR_INVALID_PARAMETER;
    LOCK();
    *type = thread_id_type;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
    ENTER();
    if (type > CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM) return CUPTI_ERROR_NOT_SUPPORTED;
    LOCK();
    thread_id_type = type;
    return CUPTI_SUCCESS;
}
