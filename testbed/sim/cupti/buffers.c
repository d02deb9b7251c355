// The client's buffers. One is asked for on whichever thread has a record to write. It goes back
// from CUPTI's own thread once it is full and its work has ended, or from the thread that flushes.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "state.h"

enum { MICROS_BETWEEN_LOOKS = 1000 };

struct buffer {
    struct buffer *next;
    uint8_t *bytes;
    size_t size, used, records, max_records;
    uint64_t finished_at;
};

// A second client silently replaces the first, and gets its buffers.
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
// Oldest first. The one that is being filled is the last.
static struct buffer *held, *filling;
static size_t dropped;

static pthread_t thread;
static bool running;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
// Makes a flush wait for a buffer that is on its way back. Taken before `lock`.
static pthread_mutex_t delivering = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

static bool has_room(const struct buffer *buffer, size_t size) {
    if (!buffer || (buffer->max_records && buffer->records == buffer->max_records)) return false;
    return size <= buffer->size - buffer->used;
}

static struct buffer *ask_for_buffer(void) {
    struct buffer given = {0};
    if (request) request(&given.bytes, &given.size, &given.max_records);
    if (!given.bytes) return NULL;
    if ((uintptr_t)given.bytes % 8) abort_because("a buffer is not aligned to 8 bytes");
    struct buffer **end = &held;
    while (*end) end = &(*end)->next;
    if (!(*end = malloc(sizeof given))) abort_because("out of memory");
    **end = given;
    return *end;
}

void *buffer_reserve(size_t size, uint64_t end) {
    if (!has_room(filling, size)) {
        filling = ask_for_buffer();
        pthread_cond_signal(&changed);
    }
    if (!has_room(filling, size)) {
        dropped++;
        driver->dropped++;
        return NULL;
    }
    void *record = memset(filling->bytes + filling->used, 0, size);
    filling->used += size;
    filling->records++;
    if (filling->finished_at < end) filling->finished_at = end;
    return record;
}

static struct buffer *take(enum delivery which) {
    struct buffer *taken = NULL, **end = &taken;
    uint64_t present = now();
    for (struct buffer **link = &held, *buffer; (buffer = *link);) {
        bool finished = buffer->finished_at <= present;
        if ((!finished && which != ALL_BUFFERS) || (buffer == filling && which == FULL_BUFFERS)) {
            link = &buffer->next;
            continue;
        }
        if (!finished) blank_unfinished(buffer->bytes, buffer->used);
        if (buffer == filling) filling = NULL;
        *link = buffer->next;
        buffer->next = NULL;
        *end = buffer;
        end = &buffer->next;
    }
    return taken;
}

void buffers_deliver(enum delivery which) {
    if (pthread_mutex_lock(&delivering) != 0) abort_because("a buffer's callback flushed");
    pthread_mutex_lock(&lock);
    struct buffer *buffer = take(which);
    CUpti_BuffersCallbackCompleteFunc give_back = complete;
    pthread_mutex_unlock(&lock);
    for (struct buffer *next; buffer; buffer = next) {
        give_back(NULL, 0, buffer->bytes, buffer->size, buffer->used);
        next = buffer->next;
        free(buffer);
    }
    pthread_mutex_unlock(&delivering);
}

static bool wait_for_full_buffer(void) {
    LOCK();
    while (running && held == filling) pthread_cond_wait(&changed, &lock);
    return running;
}

static void *deliver_full_buffers(void *unused) {
    on_own_thread = true;
    while (wait_for_full_buffer()) {
        buffers_deliver(FULL_BUFFERS);
        usleep(MICROS_BETWEEN_LOOKS);
    }
    return unused;
}

void buffers_start(void) {
    running = true;
    if (pthread_create(&thread, NULL, deliver_full_buffers, NULL)) abort_because("out of threads");
}

void buffers_stop(void) {
    {
        LOCK();
        if (!running) return;
        running = false;
        pthread_cond_signal(&changed);
    }
    pthread_join(thread, NULL);
}

void buffers_reset(void) {
    request = NULL;
    complete = NULL;
    dropped = 0;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc new_request,
                                           CUpti_BuffersCallbackCompleteFunc new_complete) {
    ENTER();
    if (!new_request || !new_complete) return CUPTI_ERROR_INVALID_PARAMETER;
    LOCK();
    TRY(attach());
    request = new_request;
    complete = new_complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    ENTER();
    {
        LOCK();
        TRY(attach());
        if (!complete) return CUPTI_ERROR_INVALID_OPERATION;
    }
    buffers_deliver(flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? ALL_BUFFERS : FINISHED_BUFFERS);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    ENTER();
    if (context || stream || !count) return CUPTI_ERROR_INVALID_PARAMETER;
    LOCK();
    TRY(attach());
    *count = dropped;
    dropped = 0;
    return CUPTI_SUCCESS;
}
