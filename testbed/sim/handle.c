// Opaque handles on the heap. A destroyed handle's address goes to the next object of its kind, so
// whoever remembers handles has to notice that one has changed its meaning.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// Never given back to malloc, so that a use after destruction can be caught.
static struct handle *destroyed[KINDS];

void abort_because(const char *reason) {
    fprintf(stderr, "simulated libcuda: %s\n", reason);
    abort();
}

void *resize(void *memory, size_t size) {
    memory = realloc(memory, size);
    if (!memory) abort_because("out of memory");
    return memory;
}

void *handle_create(enum kind kind, size_t size) {
    pthread_mutex_lock(&lock);
    struct handle *handle = destroyed[kind];
    if (handle) destroyed[kind] = handle->next_destroyed;
    pthread_mutex_unlock(&lock);

    if (!handle) handle = resize(NULL, size);
    memset(handle, 0, size);
    handle->kind = kind;
    return handle;
}

void handle_destroy(void *object) {
    struct handle *handle = object, **list = &destroyed[handle->kind];
    pthread_mutex_lock(&lock);
    *handle = (struct handle){.kind = DESTROYED, .next_destroyed = *list};
    *list = handle;
    pthread_mutex_unlock(&lock);
}

CUresult check_handle(const void *object, enum kind kind) {
    const struct handle *handle = object;
    if (!handle) return CUDA_ERROR_INVALID_HANDLE;
    if (handle->kind == DESTROYED) abort_because("a handle was used after it was destroyed");
    return handle->kind == kind ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
