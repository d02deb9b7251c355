// What the simulated CUPTI's files share.
#pragma once

#include <pthread.h>

#include "../tool.h"
#include "api.h"

// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUptiResult result_ = (call);                                                              \
        if (result_ != CUPTI_SUCCESS) return result_;                                              \
    } while (0)

// Begins every exported function. It aborts if the call is forbidden now, and counts the thread as
// inside CUPTI until the function returns.
#define ENTER() __attribute__((cleanup(call_ends))) bool counted_ = call_begins()
// Holds `lock` until the end of the block.
#define LOCK() __attribute__((cleanup(unlock))) int locked_ = pthread_mutex_lock(&lock)

// life.c
// Guards all state. Of the client's callbacks, only the request for a buffer runs under it.
extern pthread_mutex_t lock;
// Set once CUPTI has first attached.
extern struct tool_table *driver;
// Tells one attachment from the next, and is zero between them.
extern uint32_t attachment;
extern _Thread_local bool on_own_thread;
extern atomic_bool finalizing;
// Set when this thread calls cuptiFinalize.
extern _Thread_local bool has_finalized;
bool call_begins(void);
void call_ends(const bool *counted);
void unlock(const int *locked);
// Attaches unless CUPTI is attached. The caller holds `lock`.
CUptiResult attach(void);
_Noreturn void abort_because(const char *reason);

// clock.c
uint64_t now(void);
void clock_synchronize(void);
// Turns a time of `now` into a record's.
uint64_t timestamp_of(uint64_t time);

// callbacks.c
extern const struct tool hooks;
extern _Thread_local bool in_exit_callback;
void callbacks_reset(void);

// activity.c. The caller holds `lock`.
void record_call(const struct api_call *call);
void record_work(const struct api_call *call, const struct activity *activity, const char *name,
                 uint64_t bytes, uint64_t start, uint64_t end);
// Zeroes the times of the work in a buffer that the device has not ended.
void blank_unfinished(uint8_t *buffer, size_t used);
void activity_reset(void);

// names.c. The caller holds `lock`.
const char *name_copy(const char *name);
void names_reset(void);

// buffers.c
// Returns zeroed room for a record that is complete at `end`, or null if the record is dropped.
// The caller holds `lock`.
void *buffer_reserve(size_t size, uint64_t end);
void buffers_start(void);
// Ends CUPTI's thread. The caller does not hold `lock`, here or in `buffers_deliver`.
void buffers_stop(void);
enum delivery { FULL_BUFFERS, FINISHED_BUFFERS, ALL_BUFFERS };
void buffers_deliver(enum delivery which);
void buffers_reset(void);
