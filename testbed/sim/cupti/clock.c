// Records are on CLOCK_REALTIME, and the device is on CLOCK_MONOTONIC. One offset serves a whole
// attachment, so that durations are exact.
#include <time.h>

#include "state.h"

static uint64_t offset;

static uint64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

uint64_t now(void) { return read_clock(CLOCK_MONOTONIC); }

// The thread may be preempted between two readings, so the closest of several pairs is kept.
void clock_synchronize(void) {
    uint64_t closest = UINT64_MAX;
    for (int pair = 0; pair < 8; pair++) {
        uint64_t before = now(), real = read_clock(CLOCK_REALTIME), gap = now() - before;
        if (gap >= closest) continue;
        closest = gap;
        offset = real - before - gap / 2;
    }
}

uint64_t timestamp_of(uint64_t time) { return time + offset; }

CUptiResult cuptiGetTimestamp(uint64_t *timestamp) {
    ENTER();
    if (!timestamp) return CUPTI_ERROR_INVALID_PARAMETER;
    *timestamp = read_clock(CLOCK_REALTIME);
    return CUPTI_SUCCESS;
}
