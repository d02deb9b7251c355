// Usage: switcher LIBCUDA RATE SECONDS
//
// Two threads on one core hand a turn back and forth about RATE times a second, or as fast as they
// can for 0, and work while they hold it. So one of them is always blocked.
//
// It loads LIBCUDA only to be taken for a CUDA job. It prints "ready", starts on a line of input,
// prints a line of JSON and "done", and exits when its input closes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef long long nanos;

enum { LONGEST = 1 << 16 };

static sem_t turns[2];
static nanos gap, start, end, handed;
// How many handovers took each number of nanoseconds.
static long handovers, lengths[LONGEST + 1];

static nanos now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int median_length(void) {
    int length = 0;
    for (long seen = lengths[0]; seen < handovers / 2;) seen += lengths[++length];
    return length;
}

__attribute__((noinline)) void *take_turns(void *own) {
    sem_t *other = own == turns ? turns + 1 : turns;
    for (nanos time = 0; time < end;) {
        while (sem_wait(own) != 0) {}
        time = now();
        lengths[time - handed < LONGEST ? time - handed : LONGEST]++;
        handovers++;
        while ((handed = now()) < time + gap) {}
        sem_post(other);
    }
    return NULL;
}

static void read_until(int last) {
    for (int c = getchar(); c != last && c != EOF; c = getchar()) {}
}

int main(int argc, char **argv) {
    if (argc != 4 || !dlopen(argv[1], RTLD_NOW)) {
        fputs("usage: switcher LIBCUDA RATE SECONDS\n", stderr);
        return 2;
    }
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET((size_t)sched_getcpu(), &core);
    sched_setaffinity(0, sizeof core, &core);
    // A thread that is woken then waits until the other blocks, so each handover is one switch.
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    gap = atof(argv[2]) > 0 ? (nanos)(1e9 / atof(argv[2])) : 0;
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    setlinebuf(stdout);
    puts("ready");
    read_until('\n');

    handed = start = now();
    end = start + (nanos)(atof(argv[3]) * 1e9);
    pthread_t second;
    pthread_create(&second, NULL, take_turns, turns + 1);
    take_turns(turns);
    pthread_join(second, NULL);

    printf("{\"handovers\": %ld, \"nanos\": %lld, \"median\": %d}\ndone\n", handovers, now() - start,
           median_length());
    read_until(EOF);
    return 0;
}
