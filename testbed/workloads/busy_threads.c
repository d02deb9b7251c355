// A job that is busy in everything that loading a library into it could break, and checks its own
// results. It works from before `ready` until it reads a line, and exits 1 at the first wrong one.
//
//   busy_threads parked     four workers, and threads that wait as a driver's do
//   busy_threads busy       the workers alone
//   busy_threads spinning   workers that never wait, so only a running thread can be borrowed
//   busy_threads single     one worker, and no other thread
//
// With `lenient` after that, it counts the two things that any stop can cause, EINTR from a few
// calls and a short write, and prints `disturbed N`. Otherwise they are wrong results too.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <xmmintrin.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

enum { MOST_WORKERS = 4, PARKED = 5, BLOCK_WORDS = 1 << 16, MILLISECOND = 1000000 };

struct worker {
    pthread_t thread;
    unsigned seed;
    int echo, epoll;
    uint64_t block[BLOCK_WORDS];
};

static struct worker workers[MOST_WORKERS];
static int worker_count = MOST_WORKERS;
static bool never_waits, is_lenient;
static atomic_bool is_over;
static atomic_long sent, received, disturbed;
static pthread_barrier_t together;
static sigset_t counted_signal, usual_mask;
static uint64_t right_integers;
static double right_vectors;

static void fail(const char *condition, int line) {
    dprintf(STDOUT_FILENO, "line %d: not %s (errno %d)\n", line, condition, errno);
    _exit(1);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static bool excused(bool was_disturbed) {
    disturbed += was_disturbed;
    return was_disturbed && is_lenient;
}

// Every register and the carry flag feed the result.
__attribute__((noinline)) static uint64_t mix_integers(void) {
    uint64_t result;
    __asm__ volatile(
        "mov $60000, %%ecx; xor %%eax, %%eax\n"
        ".irp r, rbx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "lea 7(%%rax, %%rcx, 4), %%rax; mov %%rax, %%\\r\n"
        ".endr\n"
        "1:\n"
        ".irp r, rbx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "adc %%\\r, %%rax; adc %%rax, %%\\r\n"
        ".endr\n"
        "dec %%ecx; jnz 1b"
        : "=a"(result)
        :
        : "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
          "cc");
    return result;
}

// A leaf function, so its array is in the red zone. The rounding mode feeds the result too.
__attribute__((target_clones("avx512f", "avx2", "default"))) static double mix_vectors(void) {
    typedef double vector __attribute__((vector_size(32)));
    volatile double red_zone[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    vector a = {1, 2, 3, 4}, b = {5, 6, 7, 8}, c = a + b;
    long double x87 = 1;
    for (int step = 0; step < 100000; step++) {
        a += b / 1e6, b += c / 3e6, c -= a / 7e6;
        x87 += 1.0L / 3;
        red_zone[step % 8] += 0.1;
    }
    a += b + c;
    double sum = a[0] + a[1] + a[2] + a[3] + (double)x87;
    for (int at = 0; at < 8; at++) sum += red_zone[at];
    return sum;
}

static void count_signal(int signal) {
    (void)signal;
    for (volatile int spin = 0; spin < 20000; spin++) continue;
    received++;
}

static void compute(struct worker *self) {
    sent += pthread_kill(workers[rand_r(&self->seed) % worker_count].thread, SIGRTMIN) == 0;
    pthread_sigmask(SIG_UNBLOCK, &counted_signal, NULL);
    volatile int *error = &errno;
    *error = EDOM;
    double (*volatile vectors)(void) = mix_vectors;
    CHECK(mix_integers() == right_integers);
    CHECK(vectors() == right_vectors);
    CHECK(*error == EDOM);
    pthread_sigmask(SIG_BLOCK, &counted_signal, NULL);
}

// The blocks are too large for a thread's own cache, so each takes the one arena's lock.
static void allocate(struct worker *self) {
    enum { HELD = 32 };
    unsigned char *blocks[HELD] = {0};
    for (int turn = 0; turn < 4000; turn++) {
        int slot = rand_r(&self->seed) % HELD;
        CHECK(!blocks[slot] || (blocks[slot][0] == slot && blocks[slot][1099] == slot));
        free(blocks[slot]);
        CHECK(blocks[slot] = malloc(1100 + rand_r(&self->seed) % 8000));
        blocks[slot][0] = blocks[slot][1099] = slot;
    }
    for (int slot = 0; slot < HELD; slot++) free(blocks[slot]);
}

static void load_library(struct worker *self) {
    (void)self;
    void *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(library);
    double (*root)(double) = dlsym(library, "sqrt");
    CHECK(root && root(49) == 7);
    CHECK(dlclose(library) == 0);
}

static void fork_child(struct worker *self) {
    int code = rand_r(&self->seed) % 100, status;
    pid_t child = fork();
    if (child == 0) {
        allocate(self);
        _exit(code);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == code);
}

static void *give_back(void *argument) { return argument; }

static void start_thread(struct worker *self) {
    pthread_t thread;
    void *result;
    if (worker_count == 1) return;
    CHECK(pthread_create(&thread, NULL, give_back, self) == 0);
    CHECK(pthread_join(thread, &result) == 0 && result == self);
}

// glibc signals every thread, and holds the lock of its cache of stacks until all have answered.
static void set_group(struct worker *self) {
    if (rand_r(&self->seed) % 8 == 0) CHECK(setgid(getgid()) == 0);
}

static void wait_briefly(struct worker *self) {
    const struct timespec time = {0, MILLISECOND};
    struct epoll_event event;
    sigset_t unsent;
    sigemptyset(&unsent);
    sigaddset(&unsent, SIGUSR2);
    int64_t began = now();
    CHECK(nanosleep(&time, NULL) == 0);
    CHECK(poll(NULL, 0, 1) == 0);
    CHECK(select(0, NULL, NULL, NULL, &(struct timeval){0, 1000}) == 0);
    int result;
    do result = epoll_wait(self->epoll, &event, 1, 1);
    while (excused(result < 0 && errno == EINTR));
    CHECK(result == 0);
    do result = sigtimedwait(&unsent, NULL, &time);
    while (excused(errno == EINTR));
    CHECK(result < 0 && errno == EAGAIN);
    CHECK(now() - began >= 5 * MILLISECOND);
}

static uint64_t checksum(const uint64_t *block) {
    uint64_t sum = 0;
    for (int at = 0; at < BLOCK_WORDS; at++) sum = sum * 31 + block[at];
    return sum;
}

// The block is larger than the socket's buffer, so the write waits with part of it done.
static void write_block(struct worker *self) {
    uint64_t start = rand_r(&self->seed), answer;
    for (int at = 0; at < BLOCK_WORDS; at++) self->block[at] = start + at;
    size_t done = 0;
    do {
        ssize_t written = write(self->echo, (char *)self->block + done, sizeof self->block - done);
        CHECK(written > 0);
        done += written;
    } while (excused(done < sizeof self->block));
    CHECK(done == sizeof self->block);
    CHECK(read(self->echo, &answer, sizeof answer) == sizeof answer);
    CHECK(answer == checksum(self->block));
}

static void start_echo(struct worker *self) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        while (recv(ends[1], self->block, sizeof self->block, MSG_WAITALL) == sizeof self->block) {
            uint64_t sum = checksum(self->block);
            CHECK(write(ends[1], &sum, sizeof sum) == sizeof sum);
        }
        _exit(0);
    }
    close(ends[1]);
    self->echo = ends[0];
}

static void *work(void *argument) {
    typedef void step(struct worker *);
    static step *const all[] = {compute,      allocate,     load_library, fork_child,
                                start_thread, wait_briefly, write_block};
    static step *const running[] = {compute, allocate,     load_library, allocate,
                                    compute, load_library, set_group};
    struct worker *self = argument;
    pthread_barrier_wait(&together);
    while (!is_over) {
        (never_waits ? running : all)[rand_r(&self->seed) % 7](self);
        sigset_t mask;
        pthread_sigmask(SIG_BLOCK, NULL, &mask);
        CHECK(memcmp(&mask, &usual_mask, sizeof(uint64_t)) == 0);
        if (self == workers && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0) {
            is_over = true;
        }
    }
    pthread_barrier_wait(&together);
    pthread_sigmask(SIG_UNBLOCK, &counted_signal, NULL);
    return NULL;
}

static int release[2];
static sem_t released;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;

static void *park(void *kind) {
    struct pollfd readable = {release[0], POLLIN, 0};
    char byte;
    switch ((intptr_t)kind) {
    case 0: CHECK(poll(&readable, 1, -1) == 1); break;
    case 1: CHECK(poll(&readable, 1, 3600 * 1000) == 1); break;
    case 2: CHECK(read(release[0], &byte, 1) == 0); break;
    case 3: CHECK(sem_wait(&released) == 0); break;
    default:
        pthread_mutex_lock(&lock);
        while (!is_over) CHECK(pthread_cond_wait(&ended, &lock) == 0);
        pthread_mutex_unlock(&lock);
    }
    CHECK(is_over);
    return NULL;
}

int main(int count, char **arguments) {
    CHECK(count >= 2);
    int parked_count = strcmp(arguments[1], "parked") == 0 ? PARKED : 0;
    if (strcmp(arguments[1], "single") == 0) worker_count = 1;
    never_waits = strcmp(arguments[1], "spinning") == 0;
    is_lenient = count > 2;

    mallopt(M_ARENA_MAX, 1);
    _MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
    right_integers = mix_integers(), right_vectors = mix_vectors();
    sigaddset(&counted_signal, SIGRTMIN);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count_signal}, NULL);
    // An ignored SIGCHLD can end another thread's epoll_wait whenever glibc starts a thread.
    usual_mask = counted_signal;
    sigaddset(&usual_mask, SIGCHLD);
    pthread_sigmask(SIG_SETMASK, &usual_mask, NULL);

    for (int index = 0; index < worker_count; index++) {
        workers[index].seed = getpid() + index;
        workers[index].epoll = epoll_create1(0);
        start_echo(&workers[index]);
    }
    pthread_t parked[PARKED];
    CHECK(pipe(release) == 0 && sem_init(&released, 0, 0) == 0);
    for (intptr_t kind = 0; kind < parked_count; kind++) {
        CHECK(pthread_create(&parked[kind], NULL, park, (void *)kind) == 0);
    }
    pthread_barrier_init(&together, NULL, worker_count);
    workers[0].thread = pthread_self();
    for (int index = 1; index < worker_count; index++) {
        CHECK(pthread_create(&workers[index].thread, NULL, work, &workers[index]) == 0);
    }
    dprintf(STDOUT_FILENO, "ready\n");
    work(workers);

    close(release[1]);
    sem_post(&released);
    pthread_mutex_lock(&lock);
    pthread_cond_signal(&ended);
    pthread_mutex_unlock(&lock);
    for (int index = 1; index < worker_count; index++) pthread_join(workers[index].thread, NULL);
    for (int kind = 0; kind < parked_count; kind++) pthread_join(parked[kind], NULL);
    CHECK(received == sent);
    dprintf(STDOUT_FILENO, "disturbed %ld\ndone\n", (long)disturbed);
    return 0;
}
