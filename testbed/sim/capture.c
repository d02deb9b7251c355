// Stream capture: work goes into a graph and does not run. A stream joins a capture by waiting for
// an event that was recorded in it. A forbidden call fails and invalidates the capture.
#include <pthread.h>
#include <stdlib.h>

#include "driver.h"

struct capture {
    struct capture *next;
    uint64_t id;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
    struct stream *origin, *streams;
    struct graph *graph;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture *_Atomic captures;

static void release(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

// Holds the lock until the function returns.
#define LOCK()                                                                                     \
    pthread_mutex_t *held __attribute__((cleanup(release))) = &lock;                               \
    pthread_mutex_lock(held)

static CUresult invalidate(struct capture *capture, CUresult reason) {
    capture->invalidated = true;
    return reason;
}

static CUresult check_valid(const struct capture *capture) {
    if (!capture) abort_because("a capture ended while another thread was adding to it");
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static struct capture *capture_of(const struct event *event) {
    struct capture *capture = captures;
    while (capture && capture->id != event->capture_id) capture = capture->next;
    return capture;
}

static void enlist(struct capture *capture, struct stream *stream) {
    stream->steps = stream->steps_joined = 0;
    stream->next_capturing = capture->streams;
    capture->streams = stream;
    stream->capture = capture;
}

CUresult capture_work(struct stream *stream, const struct work *work) {
    LOCK();
    TRY(check_valid(stream->capture));
    work->counter->totals[CAPTURED] += work->amount;
    graph_append(stream->capture->graph, work);
    stream->steps++;
    return CUDA_SUCCESS;
}

CUresult capture_record(struct event *event, struct stream *stream) {
    LOCK();
    TRY(check_valid(stream->capture));
    event->capture_id = stream->capture->id;
    event->stream = stream;
    event->step = stream->steps;
    return CUDA_SUCCESS;
}

CUresult capture_wait(struct stream *stream, const struct event *event) {
    LOCK();
    struct capture *source = capture_of(event), *own = stream->capture;
    if (!source && own) return invalidate(own, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (!source) return CUDA_ERROR_INVALID_VALUE;
    TRY(check_valid(source));
    if (stream == &legacy_stream) return invalidate(source, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (own && own != source) return invalidate(own, CUDA_ERROR_STREAM_CAPTURE_MERGE);

    if (!own) enlist(source, stream);
    if (event->stream != stream && event->step > event->stream->steps_joined) {
        event->stream->steps_joined = event->step;
        // The origin must now wait for this stream, to reach what this one has waited for.
        if (event->stream != source->origin) stream->steps++;
    }
    return CUDA_SUCCESS;
}

CUresult check_not_capturing(struct stream *stream) {
    if (!stream->capture) return CUDA_SUCCESS;
    LOCK();
    TRY(check_valid(stream->capture));
    return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult check_not_captured(const struct event *event) {
    if (!event->capture_id) return CUDA_SUCCESS;
    LOCK();
    struct capture *capture = capture_of(event);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

static bool forbids(const struct capture *capture, enum hazard hazard) {
    if (hazard == DEVICE_WAIT) return true;
    if (hazard == UNSAFE_CALL) {
        if (capture->mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) {
            return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        }
        return pthread_equal(capture->thread, pthread_self());
    }
    for (const struct stream *stream = capture->streams; stream; stream = stream->next_capturing) {
        if (!stream->non_blocking) return true;
    }
    return false;
}

CUresult check_captures_allow(enum hazard hazard) {
    if (!captures) return CUDA_SUCCESS;
    LOCK();
    CUresult result = CUDA_SUCCESS;
    CUresult reason = hazard == LEGACY_STREAM ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
                                              : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        if (forbids(capture, hazard)) result = invalidate(capture, reason);
    }
    return result;
}

static CUresult begin(CUstream handle, CUstreamCaptureMode mode) {
    static uint64_t last_id;
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
    if (stream == &legacy_stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    LOCK();
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;

    struct capture *capture = resize(NULL, sizeof *capture);
    *capture = (struct capture){
        .next = captures,
        .id = ++last_id,
        .mode = mode,
        .thread = pthread_self(),
        .origin = stream,
        .graph = handle_create(GRAPH, sizeof *capture->graph),
    };
    captures = capture;
    enlist(capture, stream);
    return CUDA_SUCCESS;
}

static void forget(struct capture *ended) {
    if (captures == ended) captures = ended->next;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        if (capture->next == ended) capture->next = ended->next;
    }
    free(ended);
}

static CUresult end(CUstream handle, CUgraph *graph) {
    struct stream *origin;
    TRY(stream_resolve(handle, &origin));
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    *graph = NULL;
    LOCK();
    struct capture *capture = origin->capture;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != origin) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self())) {
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    }

    CUresult result = check_valid(capture);
    for (struct stream *stream = capture->streams; stream; stream = stream->next_capturing) {
        bool joined = stream == origin || stream->steps_joined == stream->steps;
        if (!joined && result == CUDA_SUCCESS) result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
        stream->capture = NULL;
    }
    if (result == CUDA_SUCCESS) {
        *graph = (CUgraph)capture->graph;
    } else {
        graph_destroy(capture->graph);
    }
    forget(capture);
    return result;
}

static CUresult report(CUstream handle, CUstreamCaptureStatus *status) {
    struct stream *stream;
    TRY(stream_resolve(handle, &stream));
    if (!status) return CUDA_ERROR_INVALID_VALUE;
    LOCK();
    *status = !stream->capture              ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

#define DEFINE(ptsz, ptds, null_stream)                                                            \
    CUresult cuStreamBeginCapture##ptsz(CUstream stream) {                                         \
        return TRACED(cuStreamBeginCapture##ptsz,                                                  \
                      begin(stream ?: null_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));                \
    }                                                                                              \
    CUresult cuStreamBeginCapture_v2##ptsz(CUstream stream, CUstreamCaptureMode mode) {            \
        return TRACED(cuStreamBeginCapture_v2##ptsz, begin(stream ?: null_stream, mode));          \
    }                                                                                              \
    CUresult cuStreamEndCapture##ptsz(CUstream stream, CUgraph *graph) {                           \
        return TRACED(cuStreamEndCapture##ptsz, end(stream ?: null_stream, graph));                \
    }                                                                                              \
    CUresult cuStreamIsCapturing##ptsz(CUstream stream, CUstreamCaptureStatus *status) {           \
        return TRACED(cuStreamIsCapturing##ptsz, report(stream ?: null_stream, status));           \
    }
FOR_EACH_DEFAULT_STREAM(DEFINE)
