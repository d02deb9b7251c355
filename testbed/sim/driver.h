// What the simulated driver's files share.
#pragma once

#include <stdatomic.h>

#include "api.h"

enum { DRIVER_VERSION = 13000 };

// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult result_ = (call);                                                                 \
        if (result_ != CUDA_SUCCESS) return result_;                                               \
    } while (0)

// context.c
CUresult check_initialized(void);
CUresult check_context(CUcontext context);
CUresult check_current_context(void);

// truth.c: one per kernel name, for the life of the process.
struct counter {
    struct counter *next;
    atomic_ulong launches;
    char name[];
};
struct counter *counter_named(const char *name, size_t length);

// handle.c
enum kind { DESTROYED, MODULE, FUNCTION, LIBRARY, KERNEL };
struct handle {
    enum kind kind;
    // A module's functions, a library's kernels, or a kernel's one function.
    struct handle *children;
    struct handle *next;
    struct counter *counter;
};
struct handle *handle_create(enum kind kind, struct handle *parent, struct counter *counter);
void handle_destroy(struct handle *handle);
CUresult check_handle(const void *handle, enum kind kind);

// Ends the process, for what NVIDIA's documentation leaves undefined.
_Noreturn void abort_because(const char *reason);
