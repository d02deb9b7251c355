// Copies and memsets. They move real bytes, and wait when NVIDIA's "API synchronization behavior"
// says that a copy with pageable host memory may.
#include <string.h>

#include "driver.h"

enum { DEVICE_NANOS_PER_COPY = 2000, BYTES_PER_NANO = 10 };

enum call { BLOCKING, ASYNC, PEER };

// One end of a copy.
struct end {
    CUmemorytype type;
    CUdeviceptr address;
    size_t pitch;
};

#define HOST(pointer) (struct end){CU_MEMORYTYPE_HOST, (CUdeviceptr)(pointer), 0}
#define DEVICE(address) (struct end){CU_MEMORYTYPE_DEVICE, address, 0}
#define UNIFIED(address) (struct end){CU_MEMORYTYPE_UNIFIED, address, 0}

static bool on_device(struct end end) {
    if (end.type == CU_MEMORYTYPE_UNIFIED) return is_device_address(end.address);
    return end.type == CU_MEMORYTYPE_DEVICE;
}

static char *locate(struct end end, size_t width, size_t rows) {
    if (rows > 1 && end.pitch < width) return NULL;
    if (on_device(end)) return device_memory(end.address, (rows - 1) * end.pitch + width);
    return is_device_address(end.address) ? NULL : (char *)end.address;
}

static CUresult copy(enum call call, struct end to, struct end from, size_t width, size_t rows,
                     CUstream handle) {
    static const char *const directions[2][2] = {{"host_to_host", "host_to_device"},
                                                 {"device_to_host", "device_to_device"}};
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (call == BLOCKING) TRY(check_not_capturing(stream));
    if (!width || !rows) return CUDA_SUCCESS;

    bool to_device = on_device(to), from_device = on_device(from);
    const char *direction = call == PEER ? "peer" : directions[from_device][to_device];
    struct work work = {
        .counter = counter_named(COPIES, direction, strlen(direction)),
        .amount = width * rows,
        .nanos = DEVICE_NANOS_PER_COPY + width * rows / BYTES_PER_NANO,
        .copy = {locate(to, width, rows), locate(from, width, rows), width, rows, to.pitch,
                 from.pitch},
        .activity = {.kind = call == PEER ? PEER_COPY : COPY,
                     .copy = {from_device, to_device, .async = call != BLOCKING}},
    };
    if (!work.copy.to || !work.copy.from) return CUDA_ERROR_INVALID_VALUE;
    TRY(stream_submit(stream, &work, now()));
    if (stream->capture || (call != BLOCKING && work.activity.copy.pinned)) return CUDA_SUCCESS;
    if (!to_device || (call == BLOCKING && !from_device)) stream_wait(stream);
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr address, uint32_t value, size_t width, size_t count,
                     CUstream handle) {
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (!count) return CUDA_SUCCESS;
    struct work work = {
        .counter = counter_named(MEMSETS, "device", strlen("device")),
        .amount = width * count,
        .nanos = DEVICE_NANOS_PER_COPY + width * count / BYTES_PER_NANO,
        .copy = {device_memory(address, width * count), NULL, width, count, width, 0},
        .activity = {.kind = FILL, .fill_value = value},
    };
    if (!work.copy.to || address % width) return CUDA_ERROR_INVALID_VALUE;
    return stream_submit(stream, &work, now());
}

static struct end corner(CUmemorytype type, const void *host, CUdeviceptr device, size_t x,
                         size_t y, size_t pitch) {
    CUdeviceptr start = type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)host : device;
    return (struct end){type, start + y * pitch + x, pitch};
}

static CUresult copy_rectangle(const CUDA_MEMCPY2D *c, CUstream stream) {
    TRY(check_initialized());
    if (!c) return CUDA_ERROR_INVALID_VALUE;
    struct end to =
        corner(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstXInBytes, c->dstY, c->dstPitch);
    struct end from =
        corner(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcXInBytes, c->srcY, c->srcPitch);
    return copy(ASYNC, to, from, c->WidthInBytes, c->Height, stream);
}

// A blocking call and its asynchronous twin.
#define DEFINE_PAIR(blocking, async, To, to_end, From, from_end, null_stream)                      \
    CUresult blocking(To to, From from, size_t size) {                                             \
        return TRACED(blocking, copy(BLOCKING, to_end(to), from_end(from), size, 1, null_stream)); \
    }                                                                                              \
    CUresult async(To to, From from, size_t size, CUstream stream) {                               \
        stream = stream ?: null_stream;                                                            \
        return TRACED(async, copy(ASYNC, to_end(to), from_end(from), size, 1, stream));            \
    }

#define DEFINE(ptsz, ptds, null_stream)                                                            \
    DEFINE_PAIR(cuMemcpy##ptds, cuMemcpyAsync##ptsz, CUdeviceptr, UNIFIED, CUdeviceptr, UNIFIED,   \
                null_stream)                                                                       \
    DEFINE_PAIR(cuMemcpyHtoD_v2##ptds, cuMemcpyHtoDAsync_v2##ptsz, CUdeviceptr, DEVICE,            \
                const void *, HOST, null_stream)                                                   \
    DEFINE_PAIR(cuMemcpyDtoH_v2##ptds, cuMemcpyDtoHAsync_v2##ptsz, void *, HOST, CUdeviceptr,      \
                DEVICE, null_stream)                                                               \
    DEFINE_PAIR(cuMemcpyDtoD_v2##ptds, cuMemcpyDtoDAsync_v2##ptsz, CUdeviceptr, DEVICE,            \
                CUdeviceptr, DEVICE, null_stream)                                                  \
    CUresult cuMemcpyPeerAsync##ptsz(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,       \
                                     CUcontext from_context, size_t size, CUstream stream) {       \
        stream = stream ?: null_stream;                                                            \
        return TRACED(cuMemcpyPeerAsync##ptsz,                                                     \
                      check_context(to_context) ?: check_context(from_context)                     \
                          ?: copy(PEER, DEVICE(to), DEVICE(from), size, 1, stream));               \
    }                                                                                              \
    CUresult cuMemcpy2DAsync_v2##ptsz(const CUDA_MEMCPY2D *rectangle, CUstream stream) {           \
        return TRACED(cuMemcpy2DAsync_v2##ptsz, copy_rectangle(rectangle, stream ?: null_stream)); \
    }                                                                                              \
    CUresult cuMemsetD8Async##ptsz(CUdeviceptr to, unsigned char value, size_t count,              \
                                   CUstream stream) {                                              \
        return TRACED(cuMemsetD8Async##ptsz, fill(to, value, 1, count, stream ?: null_stream));    \
    }                                                                                              \
    CUresult cuMemsetD32Async##ptsz(CUdeviceptr to, unsigned value, size_t count,                  \
                                    CUstream stream) {                                             \
        return TRACED(cuMemsetD32Async##ptsz, fill(to, value, 4, count, stream ?: null_stream));   \
    }
FOR_EACH_DEFAULT_STREAM(DEFINE)
