// The private interface by which the simulated CUPTI watches the driver and the runtime. Like
// NVIDIA's, it is reached through cuGetExportTable, so a tool can attach to a running driver.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "traced_calls.h"

// The 16 bytes that cuGetExportTable takes.
#define TOOL_TABLE_ID "simulated tools"

enum domain { DRIVER_DOMAIN = 1, RUNTIME_DOMAIN = 2 };

struct api_call {
    enum domain domain;
    uint32_t id;
    const char *name;
    int result;
    // The rest belongs to the tool.
    uint32_t attachment, correlation;
    uint64_t start, shared_word;
};

enum activity_kind { KERNEL_RUN, COPY, PEER_COPY, FILL };

// What a tool can learn of a piece of device work.
struct activity {
    enum activity_kind kind;
    uint32_t stream;
    union {
        struct {
            uint32_t grid[3], block[3], registers, static_shared, dynamic_shared;
        } kernel;
        struct {
            bool from_device, to_device, pinned, async;
        } copy;
        uint32_t fill_value;
    };
    // Zero outside a graph.
    uint32_t graph, node;
};

struct tool {
    void (*enter)(struct api_call *call);
    void (*leave)(struct api_call *call);
    // A kernel's `name` lasts as long as the process. Times are on CLOCK_MONOTONIC, and may lie
    // in the future.
    void (*submitted)(const struct activity *activity, const char *name, uint64_t bytes,
                      uint64_t start, uint64_t end);
};

struct tool_table {
    const struct tool *_Atomic tool;
    // Whether this process was forked from one that had called cuInit.
    atomic_bool forked;
    // Part of the ground truth.
    atomic_ulong attaches, finalizes, dropped;
};

// The value of `body`, which the attached tool, if there is one, sees as the API call `function`.
#define TRACED_IN(table, api, function, body)                                                      \
    ({                                                                                             \
        const struct tool *tool_ = (table)->tool;                                                  \
        struct api_call call_;                                                                     \
        if (tool_) {                                                                               \
            call_ = (struct api_call){.domain = api, .id = ID_##function, .name = #function};      \
            tool_->enter(&call_);                                                                  \
        }                                                                                          \
        __auto_type returned_ = (body);                                                            \
        if (tool_) {                                                                               \
            call_.result = (int)returned_;                                                         \
            tool_->leave(&call_);                                                                  \
        }                                                                                          \
        returned_;                                                                                 \
    })
