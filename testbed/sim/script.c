// Lets a workload dictate what the device makes of a piece of work, so as to replay a real trace.
#include "driver.h"

static _Thread_local struct script {
    bool pending, pinned;
    uint64_t nanos;
    uint32_t stream, registers, static_shared;
} next;

void simulatedGpuScriptNext(uint64_t nanos, unsigned stream_id, unsigned registers,
                            unsigned static_shared, int pinned) {
    next = (struct script){true, pinned, nanos, stream_id, registers, static_shared};
}

void script_apply(struct work *work) {
    if (!next.pending) return;
    next.pending = false;
    work->nanos = next.nanos;
    work->copy.rows = 0;
    work->activity.stream = next.stream;
    if (work->activity.kind == COPY) work->activity.copy.pinned = next.pinned;
    if (work->activity.kind == KERNEL_RUN) {
        work->activity.kernel.registers = next.registers;
        work->activity.kernel.static_shared = next.static_shared;
    }
}
