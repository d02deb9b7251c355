// Xid events. A set takes one device, and gets what is added to its list after it is registered.

#include <stdlib.h>
#include <unistd.h>

#include "state.h"

struct nvmlEventSet_st {
    nvmlDevice_t device;
    unsigned delivered;
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    *set = calloc(1, sizeof **set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
    struct values xids;
    if (types != nvmlEventTypeXidCriticalError || set->device) return NVML_ERROR_NOT_SUPPORTED;
    nvmlReturn_t result = read_field(device, "xids", &xids);
    if (result == NVML_SUCCESS) *set = (struct nvmlEventSet_st){device, xids.count};
    return result;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event,
                                 unsigned milliseconds) {
    enum { STEP = 20 };
    for (unsigned waited = 0;; waited += STEP) {
        struct values xids;
        nvmlReturn_t result = read_field(set->device, "xids", &xids);
        if (result != NVML_SUCCESS) return result;
        if (xids.count > set->delivered) {
            *event = (nvmlEventData_t){
                .device = set->device,
                .eventType = nvmlEventTypeXidCriticalError,
                .eventData = xids.at[set->delivered++],
                .gpuInstanceId = -1,
                .computeInstanceId = -1,
            };
            return NVML_SUCCESS;
        }
        if (waited >= milliseconds) return NVML_ERROR_TIMEOUT;
        usleep(STEP * 1000);
    }
}
