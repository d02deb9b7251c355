// Usage: launch_timer LIBCUDA
//
// Times cuLaunchKernel from inside its caller. After "ready", it answers each number on standard
// input by making that many calls and printing the nanoseconds that they took.
//
// cuInit is never called, so each call returns an error at once, with or without a GPU. What is left
// to measure is the probe.
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

typedef int launch_kernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, void *stream, void **params, void **extra);

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: launch_timer LIBCUDA\n", stderr);
        return 2;
    }
    void *library = dlopen(argv[1], RTLD_NOW);
    launch_kernel *launch = library ? (launch_kernel *)dlsym(library, "cuLaunchKernel") : NULL;
    if (!launch) {
        fprintf(stderr, "launch_timer: %s\n", dlerror());
        return 1;
    }

    static char handle[256];
    setlinebuf(stdout);
    puts("ready");
    for (long calls; scanf("%ld", &calls) == 1;) {
        long long start = now();
        for (long i = 0; i < calls; i++) launch(handle, 1, 1, 1, 256, 1, 1, 0, NULL, NULL, NULL);
        printf("%lld\n", now() - start);
    }
}
