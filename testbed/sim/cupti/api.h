// The part of CUPTI that is simulated, as of API_VERSION. -DNVIDIA_HEADERS works as for the driver.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CUPTI_MAJOR (API_VERSION < 130000 ? 12 : API_VERSION / 10000)

#define RESULTS(X)                                                                                 \
    X(CUPTI_SUCCESS, 0)                                                                            \
    X(CUPTI_ERROR_INVALID_PARAMETER, 1)                                                            \
    X(CUPTI_ERROR_INVALID_OPERATION, 7)                                                            \
    X(CUPTI_ERROR_MAX_LIMIT_REACHED, 12)                                                           \
    X(CUPTI_ERROR_NOT_INITIALIZED, 15)                                                             \
    X(CUPTI_ERROR_INVALID_KIND, 21)                                                                \
    X(CUPTI_ERROR_NOT_SUPPORTED, 27)                                                               \
    X(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, 39)                                          \
    X(CUPTI_ERROR_UNKNOWN, 999)

#pragma GCC visibility push(default)

#ifdef NVIDIA_HEADERS

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>

_Static_assert(API_VERSION == CUPTI_API_VERSION, "these headers are of another version");

#else

#define RESULT_VALUE(name, value) name = value,
typedef enum { RESULTS(RESULT_VALUE) } CUptiResult;

typedef enum {
    CUPTI_ACTIVITY_KIND_MEMCPY = 1,
    CUPTI_ACTIVITY_KIND_MEMSET = 2,
    CUPTI_ACTIVITY_KIND_DRIVER = 4,
    CUPTI_ACTIVITY_KIND_RUNTIME = 5,
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10,
    CUPTI_ACTIVITY_KIND_MEMCPY2 = 22,
} CUpti_ActivityKind;

typedef enum {
    CUPTI_CB_DOMAIN_DRIVER_API = 1,
    CUPTI_CB_DOMAIN_RUNTIME_API = 2,
} CUpti_CallbackDomain;

typedef enum { CUPTI_API_ENTER = 0, CUPTI_API_EXIT = 1 } CUpti_ApiCallbackSite;

typedef enum {
    CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT = 0,
    CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM = 1,
} CUpti_ActivityThreadIdType;

enum {
    CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1,
    CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC = 1,
    CUPTI_ACTIVITY_FLAG_MEMSET_ASYNC = 1,
    CUPTI_ACTIVITY_MEMCPY_KIND_HTOD = 1,
    CUPTI_ACTIVITY_MEMCPY_KIND_DTOH = 2,
    CUPTI_ACTIVITY_MEMCPY_KIND_DTOD = 8,
    CUPTI_ACTIVITY_MEMCPY_KIND_HTOH = 9,
    CUPTI_ACTIVITY_MEMCPY_KIND_PTOP = 10,
    CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE = 1,
    CUPTI_ACTIVITY_MEMORY_KIND_PINNED = 2,
    CUPTI_ACTIVITY_MEMORY_KIND_DEVICE = 3,
};

typedef struct CUctx_st *CUcontext;
typedef struct CUpti_Subscriber_st *CUpti_SubscriberHandle;

typedef struct __attribute__((packed, aligned(8))) {
    CUpti_ActivityKind kind;
} CUpti_Activity;

typedef struct {
    CUpti_ApiCallbackSite callbackSite;
    const char *functionName;
    const void *functionParams;
    void *functionReturnValue;
    const char *symbolName;
    CUcontext context;
    uint32_t contextUid;
    uint64_t *correlationData;
    uint32_t correlationId;
} CUpti_CallbackData;

typedef void (*CUpti_CallbackFunc)(void *user, CUpti_CallbackDomain, uint32_t id, const void *data);
typedef void (*CUpti_BuffersCallbackRequestFunc)(uint8_t **buffer, size_t *size, size_t *records);
typedef void (*CUpti_BuffersCallbackCompleteFunc)(CUcontext, uint32_t stream, uint8_t *buffer,
                                                  size_t size, size_t used);

#endif

CUptiResult cuptiGetVersion(uint32_t *version);
CUptiResult cuptiGetResultString(CUptiResult result, const char **text);
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name);
CUptiResult cuptiGetTimestamp(uint64_t *timestamp);
CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type);
CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type);

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *user);
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle);
CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle,
                              CUpti_CallbackDomain domain);

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete);
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind);
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind);
CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record);
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped);
CUptiResult cuptiActivityFlushAll(uint32_t flag);

CUptiResult cuptiFinalize(void);

#pragma GCC visibility pop
