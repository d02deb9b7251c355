// Opaque handles on the heap. A destroyed handle's address is soon handed out again, so whoever
// remembers handles has to notice that one has changed its meaning.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// Never given back to malloc, so that a use after destruction can be caught.
static struct handle *destroyed;

void abort_because(const char *reason) {
    fprintf(stderr, "simulated libcuda: %s\n", reason);
    abort();
}

struct handle *handle_create(enum kind kind, struct handle *parent, struct counter *counter) {
    pthread_mutex_lock(&lock);
    struct handle *handle = destroyed;
    if (handle) destroyed = handle->next;
    pthread_mutex_unlock(&lock);

    if (!handle) handle = malloc(sizeof *handle);
    if (!handle) abort_because("out of memory");
    *handle = (struct handle){.kind = kind, .counter = counter};
    if (parent) {
        handle->next = parent->children;
        parent->children = handle;
    }
    return handle;
}

void handle_destroy(struct handle *handle) {
    while (handle->children) {
        struct handle *child = handle->children;
        handle->children = child->next;
        handle_destroy(child);
    }
    pthread_mutex_lock(&lock);
    *handle = (struct handle){.kind = DESTROYED, .next = destroyed};
    destroyed = handle;
    pthread_mutex_unlock(&lock);
}

CUresult check_handle(const void *opaque, enum kind kind) {
    const struct handle *handle = opaque;
    if (!handle) return CUDA_ERROR_INVALID_HANDLE;
    if (handle->kind == DESTROYED) abort_because("a handle was used after it was unloaded");
    return handle->kind == kind ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
