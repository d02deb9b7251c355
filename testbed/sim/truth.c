// The ground truth that tests compare a profile with. Calls that were refused are not in it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static const char *const keys[SUBJECTS][FATES] = {
    [LAUNCHES] = {"launches", "captured_launches", "replayed_launches"},
    [COPIES] = {"copy_bytes", "captured_copy_bytes", "replayed_copy_bytes"},
    [MEMSETS] = {"memset_bytes", "captured_memset_bytes", "replayed_memset_bytes"},
    // A replay runs NCCL's kernel, and the driver cannot tell how much that moves.
    [COLLECTIVES] = {"collective_bytes", "captured_collective_bytes"},
};

atomic_ulong graph_replays, allocated_bytes, spinning_nanos, sleeping_nanos;

static pthread_mutex_t insertion = PTHREAD_MUTEX_INITIALIZER;
// Each only ever grows at its head, so reading needs no lock.
static struct counter *_Atomic counters[SUBJECTS];

struct counter *counter_named(enum subject subject, const char *name, size_t length) {
    pthread_mutex_lock(&insertion);
    struct counter *counter = counters[subject];
    while (counter && (strncmp(counter->name, name, length) != 0 || counter->name[length])) {
        counter = counter->next;
    }
    if (!counter) {
        counter = calloc(1, sizeof *counter + length + 1);
        if (!counter) abort_because("out of memory");
        memcpy(counter->name, name, length);
        counter->next = counters[subject];
        counters[subject] = counter;
    }
    pthread_mutex_unlock(&insertion);
    return counter;
}

void simulatedGpuCountCollective(const char *call, size_t bytes, int captured) {
    counter_named(COLLECTIVES, call, strlen(call))->totals[captured ? CAPTURED : RAN] += bytes;
}

static void write_string(FILE *out, const char *text) {
    fputc('"', out);
    for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
        fprintf(out, *next < ' ' || *next == '"' || *next == '\\' ? "\\u%04x" : "%c", *next);
    }
    fputc('"', out);
}

static void write_totals(FILE *out, enum subject subject, enum fate fate) {
    const char *separator = "";
    fprintf(out, "\"%s\": {", keys[subject][fate]);
    for (struct counter *counter = counters[subject]; counter; counter = counter->next) {
        unsigned long total = counter->totals[fate];
        if (!total) continue;
        fputs(separator, out);
        write_string(out, counter->name);
        fprintf(out, ": %lu", total);
        separator = ", ";
    }
    fputs("}, ", out);
}

static void write_and_close(FILE *out) {
    if (!out) abort_because("cannot write the ground truth");
    fputs("{", out);
    for (enum subject subject = 0; subject < SUBJECTS; subject++) {
        for (enum fate fate = 0; fate < FATES && keys[subject][fate]; fate++) {
            write_totals(out, subject, fate);
        }
    }
    fprintf(out, "\"graph_replays\": %lu, \"allocated_bytes\": %lu, ", graph_replays,
            allocated_bytes);
    fprintf(out, "\"cupti\": {\"attaches\": %lu, \"finalizes\": %lu, ", tool_table.attaches,
            tool_table.finalizes);
    fprintf(out, "\"attached\": %s, \"dropped\": %lu}, ", tool_table.tool ? "true" : "false",
            tool_table.dropped);
    fprintf(out, "\"wait_nanos\": {\"spinning\": %lu, \"sleeping\": %lu}}\n", spinning_nanos,
            sleeping_nanos);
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
