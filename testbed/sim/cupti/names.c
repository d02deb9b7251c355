// The names of results and calls, and the copies of kernels' names that records point to.
#include <string.h>
#include <sys/mman.h>

#include "state.h"

enum { ARENA_BYTES = 64 << 20, BUCKETS = 1021 };

struct name {
    struct name *next;
    const char *original;
    char text[];
};

// Unmapped at cuptiFinalize. A later attachment may put other names at the same addresses.
static struct arena {
    struct name *buckets[BUCKETS];
    size_t used;
    char bytes[ARENA_BYTES];
} *arena;

const char *name_copy(const char *original) {
    if (!arena) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        arena = mmap(NULL, sizeof *arena, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (arena == MAP_FAILED) abort_because("out of address space");
    }
    struct name **bucket = &arena->buckets[(uintptr_t)original % BUCKETS], *name = *bucket;
    while (name && name->original != original) name = name->next;
    if (name) return name->text;

    size_t size = (sizeof *name + strlen(original) + 8) & ~7UL;
    if (size > ARENA_BYTES - arena->used) abort_because("too many kernel names");
    name = (struct name *)(arena->bytes + arena->used);
    arena->used += size;
    *name = (struct name){*bucket, original};
    *bucket = name;
    return strcpy(name->text, original);
}

void names_reset(void) {
    if (arena) munmap(arena, sizeof *arena);
    arena = NULL;
}

#if CUPTI_MAJOR >= 13
#define KNOWN_DRIVER_CALLS(X) DRIVER_CALLS(X) DRIVER_CALLS_SINCE_13(X)
#else
#define KNOWN_DRIVER_CALLS DRIVER_CALLS
#endif

#ifdef NVIDIA_HEADERS
#define CHECK_DRIVER(function, id) _Static_assert(CUPTI_DRIVER_TRACE_CBID_##function == id, "");
#define CHECK_RUNTIME(function, id, since)                                                         \
    _Static_assert(CUPTI_RUNTIME_TRACE_CBID_##function##since == id, "");
KNOWN_DRIVER_CALLS(CHECK_DRIVER)
RUNTIME_CALLS(CHECK_RUNTIME)
#endif

#define CALL_NAME(function, id, ...) [id] = #function #__VA_ARGS__,
static const char *const driver_calls[] = {"INVALID", KNOWN_DRIVER_CALLS(CALL_NAME)};
static const char *const runtime_calls[] = {"INVALID", RUNTIME_CALLS(CALL_NAME)};

#define LOOK_UP(calls) (id < sizeof calls / sizeof *calls ? calls[id] ?: "notSimulated" : NULL)

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    ENTER();
    if (!name) return CUPTI_ERROR_INVALID_PARAMETER;
    *name = domain == CUPTI_CB_DOMAIN_DRIVER_API    ? LOOK_UP(driver_calls)
            : domain == CUPTI_CB_DOMAIN_RUNTIME_API ? LOOK_UP(runtime_calls)
                                                    : NULL;
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

#define RESULT_NAME(name, value)                                                                   \
    case name: *text = #name; return CUPTI_SUCCESS;

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    ENTER();
    if (!text) return CUPTI_ERROR_INVALID_PARAMETER;
    switch (result) {
        RESULTS(RESULT_NAME)
    default: *text = "<unknown>"; return CUPTI_ERROR_INVALID_PARAMETER;
    }
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    ENTER();
    if (!version) return CUPTI_ERROR_INVALID_PARAMETER;
    *version = API_VERSION;
    return CUPTI_SUCCESS;
}
