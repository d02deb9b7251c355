// Usage: launcher LIBCUDA steady|bound|bursty RATE SECONDS [BARRIER_FILE RANKS]
//
// Calls cuLaunchKernel about RATE times a second, and measures from the inside what that costs it.
//   steady  keeps to a timetable, as a job that is paced by its GPU does.
//   bound   does a fixed amount of work between calls, so it slows down when they do.
//   bursty  is bound for 90 ms of every 310 ms, and otherwise makes no calls.
// With a barrier file, RANKS such processes wait for each other every 100 calls.
//
// It prints "ready", starts on a line of input, prints a line of JSON and "done", and exits when its
// input closes. cuInit is never called, so each call returns an error at once, with or without a GPU.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

typedef int launch_kernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, void *stream, void **params, void **extra);
typedef long long nanos;

enum {
    // A call that takes this long was probed, and a gap this long between two readings of the clock
    // was taken by an interrupt or another thread.
    SLOW = 500,
    // This many slow calls in a row begin a probed span, and as many quick ones end it.
    RUN = 8,
    MOST_SPANS = 4096,
};

static nanos latest, interrupted, spans[MOST_SPANS][2];
static int span_count;

static nanos now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void tick(void) {
    nanos before = latest;
    latest = now();
    if (latest - before > SLOW) interrupted += latest - before;
}

static void note_call(nanos start, nanos length) {
    static int is_probed, run;
    static nanos run_start;
    if ((length > SLOW) == is_probed || span_count == MOST_SPANS) {
        run = 0;
        return;
    }
    if (run++ == 0) run_start = start;
    if (run < RUN) return;
    spans[span_count][is_probed] = run_start;
    span_count += is_probed;
    is_probed = !is_probed;
    run = 0;
}

struct barrier {
    atomic_long arrivals;
    atomic_int has_ended;
};

static struct barrier *open_barrier(const char *path) {
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof(struct barrier)) != 0) return MAP_FAILED;
    return mmap(NULL, sizeof(struct barrier), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static void read_until(int end) {
    for (int c = getchar(); c != end && c != EOF; c = getchar()) {}
}

int main(int argc, char **argv) {
    void *library = argc == 5 || argc == 7 ? dlopen(argv[1], RTLD_NOW) : NULL;
    launch_kernel *launch = library ? (launch_kernel *)dlsym(library, "cuLaunchKernel") : NULL;
    struct barrier *barrier = argc == 7 ? open_barrier(argv[5]) : NULL;
    if (!launch || barrier == MAP_FAILED) {
        fputs("usage: launcher LIBCUDA steady|bound|bursty RATE SECONDS [BARRIER_FILE RANKS]\n", stderr);
        return 2;
    }
    int is_steady = strcmp(argv[2], "steady") == 0, is_bursty = strcmp(argv[2], "bursty") == 0;
    double gap = 1e9 / atof(argv[3]);
    long calls = 0, ranks = barrier ? atol(argv[6]) : 0;
    static char handle[256];
    setlinebuf(stdout);
    puts("ready");
    read_until('\n');

    nanos start = latest = now(), end = start + (nanos)(atof(argv[4]) * 1e9), in_calls = 0;
    while (latest < end && !(barrier && barrier->has_ended)) {
        nanos before = latest;
        launch(handle, 1, 1, 1, 256, 1, 1, 0, NULL, NULL, NULL);
        latest = now();
        in_calls += latest - before;
        note_call(before, latest - before);
        calls++;
        nanos next = is_steady ? start + (nanos)(gap * (double)calls) : latest + (nanos)gap;
        do tick();
        while (latest < next || (is_bursty && (latest - start) % 310000000 >= 90000000));
        if (!barrier || calls % 100 != 0) continue;
        barrier->arrivals++;
        while (barrier->arrivals < calls / 100 * ranks && !barrier->has_ended) tick();
    }
    if (barrier) barrier->has_ended = 1;

    printf("{\"calls\": %ld, \"nanos\": %lld, \"in_calls\": %lld, \"interrupted\": %lld, \"spans\": [",
           calls, latest - start, in_calls, interrupted);
    for (int i = 0; i < span_count; i++) printf("%s[%lld, %lld]", i ? ", " : "", spans[i][0], spans[i][1]);
    puts("]}\ndone");
    read_until(EOF);
}
