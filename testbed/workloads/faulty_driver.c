// Stands in front of the simulated driver, and goes wrong in the way that $FAULT names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static int has_fault(const char *name) {
    const char *fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
    while (has_fault("hang")) pause();
    if (has_fault("die")) raise(SIGKILL);
    return NEXT(cuStreamBeginCapture_v2)(stream, mode);
}

int cuMemAlloc_v2(void *address, size_t size) {
    return NEXT(cuMemAlloc_v2)(address, size + has_fault("extra_byte"));
}

int cuLaunchKernelEx(void *config, void *function, void *params, void *extra) {
    return has_fault("lost_launch") ? 0 : NEXT(cuLaunchKernelEx)(config, function, params, extra);
}
