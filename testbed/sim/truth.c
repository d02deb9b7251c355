// The ground truth that tests compare a profile with: launches that ran, by kernel name.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static pthread_mutex_t insertion = PTHREAD_MUTEX_INITIALIZER;
// Only ever grows at its head, so reading needs no lock.
static struct counter *_Atomic counters;

struct counter *counter_named(const char *name, size_t length) {
    pthread_mutex_lock(&insertion);
    struct counter *counter = counters;
    while (counter && (strncmp(counter->name, name, length) != 0 || counter->name[length])) {
        counter = counter->next;
    }
    if (!counter) {
        counter = calloc(1, sizeof *counter + length + 1);
        if (!counter) abort_because("out of memory");
        memcpy(counter->name, name, length);
        counter->next = counters;
        counters = counter;
    }
    pthread_mutex_unlock(&insertion);
    return counter;
}

static void write_and_close(FILE *out) {
    if (!out) abort_because("cannot write the ground truth");
    const char *separator = "";
    fputs("{\"launches\": {", out);
    for (struct counter *counter = counters; counter; counter = counter->next) {
        unsigned long launches = counter->launches;
        if (!launches) continue;
        fprintf(out, "%s\"%s\": %lu", separator, counter->name, launches);
        separator = ", ";
    }
    fputs("}}\n", out);
    if (fclose(out) != 0) abort_because("cannot write the ground truth");
}

char *simulatedGpuTruth(void) {
    char *json;
    size_t size;
    write_and_close(open_memstream(&json, &size));
    return json;
}

static __attribute__((destructor)) void write_truth_file(void) {
    const char *path = getenv("SIMULATED_GPU_TRUTH");
    // A forked child counts as uninitialized, so it leaves its parent's file alone.
    if (path && check_initialized() == CUDA_SUCCESS) write_and_close(fopen(path, "w"));
}
