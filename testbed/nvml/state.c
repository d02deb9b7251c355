// Starting and stopping, and the files in the folder $SIMULATED_NVML.

#include "state.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

// Locked while NVML is held, so that the kernel records a process's death too.
static int holders = -1;

static int open_file(const char *name, int flags) {
    char path[PATH_MAX];
    const char *folder = getenv("SIMULATED_NVML");
    if (!folder) return -1;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, flags | O_CLOEXEC, 0666);
}

static nvmlReturn_t parse(char *text, struct values *values) {
    if (strstr(text, "hang")) {
        close(open_file("hung", O_WRONLY | O_CREAT));
        for (;;) pause();
    }
    if (strstr(text, "crash")) abort();
    if (strstr(text, "lost")) return NVML_ERROR_GPU_IS_LOST;
    for (char *end; values->count < MOST_VALUES; text = end) {
        unsigned long long value = strtoull(text, &end, 0);
        if (end == text) break;
        values->at[values->count++] = value;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t read_field(nvmlDevice_t device, const char *name, struct values *values) {
    char key[64], line[1024];
    memset(values, 0, sizeof *values);
    if (holders < 0) return NVML_ERROR_UNINITIALIZED;
    int length = device ? snprintf(key, sizeof key, "%u %s:", device->index, name)
                        : snprintf(key, sizeof key, "%s:", name);
    FILE *state = fdopen(open_file("state", O_RDONLY), "r");
    if (!state) return NVML_ERROR_NOT_SUPPORTED;
    nvmlReturn_t result = NVML_ERROR_NOT_SUPPORTED;
    while (result == NVML_ERROR_NOT_SUPPORTED && fgets(line, sizeof line, state)) {
        if (strncmp(line, key, length) == 0) result = parse(line + length, values);
    }
    fclose(state);
    return result;
}

nvmlReturn_t nvmlInit_v2(void) {
    if (holders < 0) holders = open_file("holders", O_WRONLY | O_CREAT | O_APPEND);
    if (holders < 0) return NVML_ERROR_DRIVER_NOT_LOADED;
    flock(holders, LOCK_SH);
    dprintf(holders, "%d\n", getpid());
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    if (holders < 0) return NVML_ERROR_UNINITIALIZED;
    close(holders);
    holders = -1;
    return NVML_SUCCESS;
}
