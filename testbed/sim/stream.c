// Streams, events, and the calls that wait for them.
#include "driver.h"

// The ids are those that traces from real devices show.
struct stream legacy_stream = {.id = 7};
static atomic_uint next_id = 13;
static _Thread_local struct stream thread_stream;

CUresult stream_resolve(CUstream handle, struct stream **stream) {
    TRY(check_current_context());
    if (handle == CU_STREAM_LEGACY) {
        *stream = &legacy_stream;
        return check_captures_allow(LEGACY_STREAM);
    }
    if (handle == CU_STREAM_PER_THREAD) {
        if (!thread_stream.id) thread_stream.id = next_id++;
        *stream = &thread_stream;
        return CUDA_SUCCESS;
    }
    *stream = (struct stream *)handle;
    return check_handle(handle, STREAM);
}

CUresult stream_submit(struct stream *stream, struct work *work, uint64_t submitted) {
    work->activity.stream = stream->id;
    script_apply(work);
    if (stream->capture) return capture_work(stream, work);
    stream->done_at = device_run(work, RAN, submitted);
    return CUDA_SUCCESS;
}

// The legacy stream waits for the others.
static uint64_t done_at(const struct stream *stream) {
    return stream == &legacy_stream ? device_idle_at() : stream->done_at;
}

void stream_wait(struct stream *stream) { wait_until(done_at(stream), context_sleeps()); }

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    TRY(check_current_context());
    if (!handle || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream = handle_create(STREAM, sizeof *stream);
    stream->non_blocking = flags;
    stream->id = next_id++;
    *handle = (CUstream)stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    TRY(check_current_context());
    if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    TRY(check_handle(handle, STREAM));
    TRY(check_not_capturing((struct stream *)handle));
    handle_destroy(handle);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    TRY(check_current_context());
    if (!handle) return CUDA_ERROR_INVALID_VALUE;
    struct event *event = handle_create(EVENT, sizeof *event);
    event->sleeps = flags & CU_EVENT_BLOCKING_SYNC;
    *handle = (CUevent)event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    TRY(check_initialized());
    TRY(check_handle(event, EVENT));
    handle_destroy(event);
    return CUDA_SUCCESS;
}

static CUresult record(struct event *event, CUstream handle) {
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    TRY(check_handle(event, EVENT));
    if (stream->capture) return capture_record(event, stream);
    event->capture_id = 0;
    event->done_at = done_at(stream);
    return CUDA_SUCCESS;
}

static CUresult wait_for_event(CUstream handle, const struct event *event, unsigned flags) {
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    TRY(check_handle(event, EVENT));
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    if (stream->capture || event->capture_id) return capture_wait(stream, event);
    if (stream->done_at < event->done_at) stream->done_at = event->done_at;
    return CUDA_SUCCESS;
}

static CUresult synchronize_stream(CUstream handle) {
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    TRY(check_not_capturing(stream));
    stream_wait(stream);
    return CUDA_SUCCESS;
}

static CUresult synchronize_context(CUcontext context) {
    TRY(context ? check_context(context) : check_current_context());
    TRY(check_captures_allow(DEVICE_WAIT));
    stream_wait(&legacy_stream);
    return CUDA_SUCCESS;
}

static CUresult synchronize_event(const struct event *event) {
    TRY(check_initialized());
    TRY(check_handle(event, EVENT));
    TRY(check_not_captured(event));
    wait_until(event->done_at, event->sleeps || context_sleeps());
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    return TRACED(cuEventSynchronize, synchronize_event((struct event *)event));
}

CUresult cuCtxSynchronize(void) { return TRACED(cuCtxSynchronize, synchronize_context(NULL)); }

CUresult cuCtxSynchronize_v2(CUcontext context) {
    return TRACED(cuCtxSynchronize_v2, synchronize_context(context));
}

#define DEFINE(ptsz, ptds, null_stream)                                                            \
    CUresult cuStreamSynchronize##ptsz(CUstream stream) {                                          \
        return TRACED(cuStreamSynchronize##ptsz, synchronize_stream(stream ?: null_stream));       \
    }                                                                                              \
    CUresult cuEventRecord##ptsz(CUevent event, CUstream stream) {                                 \
        return TRACED(cuEventRecord##ptsz, record((struct event *)event, stream ?: null_stream));  \
    }                                                                                              \
    CUresult cuStreamWaitEvent##ptsz(CUstream stream, CUevent event, unsigned flags) {             \
        return TRACED(cuStreamWaitEvent##ptsz,                                                     \
                      wait_for_event(stream ?: null_stream, (struct event *)event, flags));        \
    }
FOR_EACH_DEFAULT_STREAM(DEFINE)
