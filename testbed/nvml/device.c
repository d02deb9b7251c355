// Devices, their gauges and their processes.

#include <stdio.h>
#include <time.h>

#include "state.h"

// Declares `values`, and returns from the caller unless the field has them.
#define READ(device, name) \
    struct values values; \
    nvmlReturn_t result = read_field(device, name, &values); \
    if (result != NVML_SUCCESS) return result

static struct nvmlDevice_st devices[MOST_DEVICES];

static nvmlReturn_t number(nvmlDevice_t device, const char *name, unsigned *out) {
    READ(device, name);
    *out = values.at[0];
    return NVML_SUCCESS;
}

static nvmlReturn_t fitted(int needed, unsigned room) {
    return (unsigned)needed < room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room) {
    return fitted(snprintf(version, room, "595.45.04"), room);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return number(NULL, "devices", count); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    READ(NULL, "devices");
    if (index >= values.at[0] || index >= MOST_DEVICES) return NVML_ERROR_INVALID_ARGUMENT;
    devices[index].index = index;
    *device = &devices[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned room) {
    if (!device) return NVML_ERROR_INVALID_ARGUMENT;
    return fitted(snprintf(name, room, "Simulated GPU"), room);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned room) {
    return fitted(snprintf(uuid, room, "GPU-00000000-0000-0000-0000-%012x", device->index), room);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *percent) {
    READ(device, "utilization");
    *percent = (nvmlUtilization_t){.gpu = values.at[0], .memory = values.at[1]};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    READ(device, "memory");
    memory->used = values.at[0];
    memory->total = values.at[1];
    memory->reserved = 0;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    return number(device, "power", milliwatts);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
    return number(device, "power_limit", milliwatts);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius) {
    if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
    return number(device, "temperature", celsius);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type,
                                    unsigned *megahertz) {
    if (type != NVML_CLOCK_SM && type != NVML_CLOCK_MEM) return NVML_ERROR_NOT_SUPPORTED;
    return number(device, type == NVML_CLOCK_SM ? "sm_clock" : "memory_clock", megahertz);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long *bits) {
    READ(device, "throttle");
    *bits = values.at[0];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *total) {
    if (counter != NVML_VOLATILE_ECC) return NVML_ERROR_NOT_SUPPORTED;
    READ(device, "ecc");
    *total = values.at[type != NVML_MEMORY_ERROR_TYPE_CORRECTED];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
    READ(device, "processes");
    unsigned room = *count;
    *count = values.count / 2;
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) {
        processes[i] = (nvmlProcessInfo_t){
            .pid = values.at[2 * i],
            .usedGpuMemory = values.at[2 * i + 1],
            .gpuInstanceId = -1,
            .computeInstanceId = -1,
        };
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long last_seen) {
    READ(device, "process_utilization");
    // A sample is taken on each whole second.
    unsigned long long taken = time(NULL) * 1000000ULL;
    if (values.count == 0 || taken <= last_seen) return NVML_ERROR_NOT_FOUND;
    unsigned room = samples ? *count : 0;
    *count = values.count / 2;
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) {
        samples[i] = (nvmlProcessUtilizationSample_t){
            .pid = values.at[2 * i],
            .timeStamp = taken,
            .smUtil = values.at[2 * i + 1],
        };
    }
    return NVML_SUCCESS;
}
