// The file through which a test says what NVML answers. docs/gpu-metrics.md gives its form.
#pragma once

#include "api.h"

enum { MOST_DEVICES = 16, MOST_VALUES = 64 };

struct nvmlDevice_st {
    unsigned index;
};

struct values {
    unsigned count;
    unsigned long long at[MOST_VALUES];
};

// Reads a field of a device, or of the system if that is null. It may hang or crash, as told.
__attribute__((visibility("hidden")))
nvmlReturn_t read_field(nvmlDevice_t device, const char *name, struct values *values);
