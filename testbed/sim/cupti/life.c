// Attaching, finalizing and exit, and the calls that each forbids. What may crash a job with
// NVIDIA's CUPTI always aborts it here.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "state.h"

// Long enough for a thread that races cuptiFinalize to be caught.
enum { MICROS_TO_FINALIZE = 2000 };

pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
struct tool_table *driver;
uint32_t attachment;
_Thread_local bool on_own_thread;
atomic_bool finalizing;
_Thread_local bool has_finalized;

static atomic_bool forked, exited;
static atomic_int threads_inside;
static _Thread_local bool inside;

void abort_because(const char *reason) {
    fprintf(stderr, "simulated libcupti: %s\n", reason);
    abort();
}

void unlock(const int *locked) {
    if (*locked == 0) pthread_mutex_unlock(&lock);
}

bool call_begins(void) {
    if (forked) abort_because("called in a forked child");
    // Whoever tears CUPTI down first waits for its thread.
    if (on_own_thread) return false;
    if (exited) abort_because("called after its exit handler");
    if (inside) return false;
    threads_inside++;
    if (finalizing) abort_because("called while another thread was in cuptiFinalize");
    return inside = true;
}

void call_ends(const bool *counted) {
    if (!*counted) return;
    inside = false;
    threads_inside--;
}

static void unhook(void) {
    const struct tool *own = &hooks;
    atomic_compare_exchange_strong(&driver->tool, &own, NULL);
    LOCK();
    attachment = 0;
}

static void disable_in_child(void) {
    forked = true;
    driver->tool = NULL;
}

// Buffers that CUPTI still holds are lost. The driver keeps its hooks, which now do nothing.
static void tear_down_at_exit(void) {
    if (forked) return;
    {
        LOCK();
        exited = true;
        attachment = 0;
    }
    buffers_stop();
}

static CUptiResult find_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) return CUPTI_ERROR_NOT_INITIALIZED;
    int (*get_table)(struct tool_table **, const char *) = dlsym(library, "cuGetExportTable");
    int (*get_version)(int *) = dlsym(library, "cuDriverGetVersion");
    struct tool_table *table;
    int version;
    if (!get_table || !get_version || get_table(&table, TOOL_TABLE_ID) || get_version(&version)) {
        return CUPTI_ERROR_UNKNOWN;
    }
    if (table->forked) abort_because("called in a forked child");
    if (CUPTI_MAJOR > version / 1000) abort_because("its major version is newer than the driver's");
    driver = table;
    pthread_atfork(NULL, NULL, disable_in_child);
    // So an exit handler that the client registered earlier runs too late to call CUPTI.
    atexit(tear_down_at_exit);
    return CUPTI_SUCCESS;
}

CUptiResult attach(void) {
    if (attachment || finalizing || exited) return CUPTI_SUCCESS;
    if (!driver) TRY(find_driver());
    const struct tool *none = NULL;
    if (!atomic_compare_exchange_strong(&driver->tool, &none, &hooks)) {
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    }
    attachment = (uint32_t)++driver->attaches;
    clock_synchronize();
    buffers_start();
    return CUPTI_SUCCESS;
}

// Threads that come meanwhile wait for the first. Callbacks go on for a moment, to bring them here.
CUptiResult cuptiFinalize(void) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    if (!in_exit_callback) abort_because("cuptiFinalize was called outside an API-exit callback");
    has_finalized = true;
    pthread_mutex_lock(&turn);
    {
        ENTER();
        finalizing = true;
        if (threads_inside > 1) {
            abort_because("cuptiFinalize was called while another thread was in CUPTI");
        }
        if (driver->tool == &hooks) {
            usleep(MICROS_TO_FINALIZE);
            unhook();
            buffers_stop();
            buffers_deliver(ALL_BUFFERS);
            LOCK();
            buffers_reset();
            callbacks_reset();
            activity_reset();
            names_reset();
            driver->finalizes++;
        }
        finalizing = false;
    }
    pthread_mutex_unlock(&turn);
    return CUPTI_SUCCESS;
}
