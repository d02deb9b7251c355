// The device's clock. It does one piece of work at a time, in the order of submission.
#include <errno.h>
#include <string.h>
#include <time.h>

#include "driver.h"

enum { NANOS_PER_SECOND = 1000000000 };

static _Atomic uint64_t idle_at;

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * NANOS_PER_SECOND + (uint64_t)time.tv_nsec;
}

__attribute__((noinline)) void spin_until(uint64_t deadline) {
    while (now() < deadline) {}
}

// CUDA spins unless it is told to sleep, so a wait shows as CPU time.
void wait_until(uint64_t deadline, bool sleep) {
    uint64_t start = now();
    if (start >= deadline) return;
    if (sleep) {
        struct timespec end = {deadline / NANOS_PER_SECOND, deadline % NANOS_PER_SECOND};
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {}
        sleeping_nanos += now() - start;
    } else {
        spin_until(deadline);
        spinning_nanos += now() - start;
    }
}

uint64_t device_idle_at(void) { return idle_at; }

static void write_row(const struct work *work, size_t row) {
    const char *from = work->activity.kind == FILL ? (const char *)&work->activity.fill_value
                                                   : work->copy.from + row * work->copy.from_pitch;
    memmove(work->copy.to + row * work->copy.to_pitch, from, work->copy.width);
}

uint64_t device_run(const struct work *work, enum fate fate, uint64_t submitted) {
    work->counter->totals[fate] += work->amount;
    for (size_t row = 0; row < work->copy.rows; row++) write_row(work, row);
    uint64_t nanos = work->nanos + (work->program ? program_run(work) : 0), start = idle_at, end;
    do {
        end = (start > submitted ? start : submitted) + nanos;
    } while (!atomic_compare_exchange_weak(&idle_at, &start, end));
    const struct tool *tool = tool_table.tool;
    if (tool) tool->submitted(&work->activity, work->counter->name, work->amount, end - nanos, end);
    return end;
}
