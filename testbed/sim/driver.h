// What the simulated driver's files share.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "api.h"
#include "tool.h"

enum { DRIVER_VERSION = 13000 };

// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS) return result_;                                               \
    } while (0)

// Defines each entry point twice: where the null stream is the legacy stream, and where it is the
// thread's own. No entry point calls another, so a probe on one sees only its own callers.
#define FOR_EACH_DEFAULT_STREAM(define)                                                            \
    define(, , CU_STREAM_LEGACY) define(_ptsz, _ptds, CU_STREAM_PER_THREAD)

// tool.c
extern struct tool_table tool_table;
#define TRACED(function, body) TRACED_IN(&tool_table, DRIVER_DOMAIN, function, body)
void load_injected_library(void);

// context.c
CUresult check_initialized(void);
CUresult check_device(CUdevice device);
CUresult check_context(CUcontext context);
CUresult check_current_context(void);
bool context_sleeps(void);

// truth.c: a counter for each kernel, copy direction and collective, for the life of the process.
enum fate { RAN, CAPTURED, REPLAYED, FATES };
enum subject { LAUNCHES, COPIES, MEMSETS, COLLECTIVES, SUBJECTS };
struct counter {
    struct counter *next;
    atomic_ulong totals[FATES];
    char name[];
};
struct counter *counter_named(enum subject subject, const char *name, size_t length);
extern atomic_ulong graph_replays, allocated_bytes, spinning_nanos, sleeping_nanos;

// handle.c: every object that is handed out begins with a `struct handle`.
enum kind { DESTROYED, MODULE, FUNCTION, LIBRARY, KERNEL, STREAM, EVENT, GRAPH, EXEC, SLAB, KINDS };
enum { EXPOSED_WORDS = 4 };
struct handle {
    enum kind kind;
    // What a tool finds when it reads the object's memory. The driver never reads it back.
    const void *exposed[EXPOSED_WORDS];
    struct handle *next_destroyed;
};
// Returns a zeroed object. Every object of one kind must have the same size.
void *handle_create(enum kind kind, size_t size);
void handle_destroy(void *object);
CUresult check_handle(const void *object, enum kind kind);
void *resize(void *memory, size_t size);
// Ends the process, for what NVIDIA's documentation leaves undefined.
_Noreturn void abort_because(const char *reason);

// module.c
struct code {
    struct handle handle;
    // A module's functions, a library's kernels, or a kernel's one function.
    struct code *children, *sibling;
    struct counter *counter;
    // Null for a kernel that only returns.
    const struct program *program;
};

// device.c
enum { MAX_PARAMETERS = 4 };
struct work {
    struct counter *counter;
    // What the counter gains: one launch, or the bytes of a copy or a memset.
    uint64_t amount;
    uint64_t nanos;
    struct activity activity;
    const struct program *program;
    uint64_t threads, arguments[MAX_PARAMETERS];
    // A launch copies no rows. A memset has a row for each element.
    struct {
        char *to;
        const char *from;
        size_t width, rows, to_pitch, from_pitch;
    } copy;
};
uint64_t now(void);
void spin_until(uint64_t deadline);
void wait_until(uint64_t deadline, bool sleep);
uint64_t device_idle_at(void);
// Counts the work, gives it its effect at once, and returns when the device will have ended it.
uint64_t device_run(const struct work *work, enum fate fate, uint64_t submitted);

// script.c: applies what simulatedGpuScriptNext last asked for on this thread, once.
void script_apply(struct work *work);

// ptx.c
const struct program *program_parse(const char *entry);
CUresult program_bind(const struct program *program, void **params, struct work *work);
// Returns the device time that the kernel spent reading the clock.
uint64_t program_run(const struct work *work);

// stream.c
struct stream {
    struct handle handle;
    bool non_blocking;
    uint32_t id;
    _Atomic uint64_t done_at;
    // The rest belongs to capture.c.
    struct capture *_Atomic capture;
    struct stream *next_capturing;
    // How many steps the capture has on this stream, and how many another stream has waited for.
    uint64_t steps, steps_joined;
};
struct event {
    struct handle handle;
    bool sleeps;
    uint64_t done_at;
    // Where it was last recorded, if that was in a capture.
    uint64_t capture_id, step;
    struct stream *stream;
};
extern struct stream legacy_stream;
// Finds a stream that is about to be used.
CUresult stream_resolve(CUstream handle, struct stream **stream);
CUresult stream_submit(struct stream *stream, struct work *work, uint64_t submitted);
void stream_wait(struct stream *stream);

// graph.c: a CUgraph or a CUgraphExec.
struct graph {
    struct handle handle;
    struct work *nodes;
    size_t count;
};
void graph_append(struct graph *graph, const struct work *work);
void graph_destroy(struct graph *graph);

// capture.c. Each check that fails invalidates the captures that forbid the call.
CUresult capture_work(struct stream *stream, const struct work *work);
CUresult capture_record(struct event *event, struct stream *stream);
CUresult capture_wait(struct stream *stream, const struct event *event);
CUresult check_not_capturing(struct stream *stream);
CUresult check_not_captured(const struct event *event);
enum hazard { LEGACY_STREAM, UNSAFE_CALL, DEVICE_WAIT };
CUresult check_captures_allow(enum hazard hazard);

// memory.c
bool is_device_address(CUdeviceptr address);
// Where the host keeps `size` bytes of device memory. Null unless they lie in one allocation.
char *device_memory(CUdeviceptr address, size_t size);
