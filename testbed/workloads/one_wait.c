// A job whose one thread waits for a line in the way that its argument names, then prints `done`.
// It exits 1 if the wait ends in any other way. `main` lists the ways.
//
// With -DALLOCATOR this is a library to preload, whose `calloc` raises SIGUSR1 once it is armed.
// `pthread_create` calls `calloc`, so the signal comes while the thread is borrowed.

#define _GNU_SOURCE
#include <signal.h>
#include <stddef.h>

#ifdef ALLOCATOR

void *__libc_calloc(size_t, size_t);
volatile int is_armed;

void *calloc(size_t count, size_t size) {
    if (is_armed) is_armed = 0, raise(SIGUSR1);
    return __libc_calloc(count, size);
}

void call_inside(void (*function)(void)) {
    function();
    is_armed = 0;  // So that the call above leaves a frame.
}

#else

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))
#define SAY(line) CHECK(write(STDOUT_FILENO, line "\n", sizeof line) == sizeof line)

static void fail(const char *condition) {
    dprintf(STDOUT_FILENO, "not %s (errno %d)\n", condition, errno);
    _exit(1);
}

__attribute__((noreturn)) static void wait_for_line(void) {
    char byte;
    SAY("ready");
    CHECK(read(STDIN_FILENO, &byte, 1) == 1);
    SAY("done");
    exit(0);
}

static void in_handler(int signal) { (void)signal, wait_for_line(); }
static void *in_thread(void *nothing) { (void)nothing, wait_for_line(); }
static int in_loader(struct dl_phdr_info *file, size_t size, void *nothing) {
    (void)file, (void)size, (void)nothing, wait_for_line();
}

static void in_coroutine(void) {
    static char stack[1 << 20];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&context, wait_for_line, 0);
    setcontext(&context);
}

// The reader says `ready` once part is written, and reads the rest when it gets the line.
static void in_write(void) {
    static char block[1 << 20];
    int ends[2], status;
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        close(ends[1]);
        CHECK(read(ends[0], block, 1) == 1);
        SAY("ready");
        CHECK(read(STDIN_FILENO, block, 1) == 1);
        for (size_t at = 1; at < sizeof block; at++) {
            CHECK(read(ends[0], block, 1) == 1 && block[0] == (char)(at % 127));
        }
        _exit(0);
    }
    for (size_t at = 0; at < sizeof block; at++) block[at] = at % 127;
    CHECK(write(ends[1], block, sizeof block) == sizeof block);
    CHECK(wait(&status) > 0 && status == 0);
}

static void in_epoll(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int epoll = epoll_create1(0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &event) == 0);
    SAY("ready");
    CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
}

static void note_signal(int signal) { (void)signal, SAY("handled"); }

static void signalled(int flags) {
    char byte;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal, .sa_flags = flags}, NULL);
    *(volatile int *)dlsym(RTLD_DEFAULT, "is_armed") = 1;
    SAY("ready");
    if (read(STDIN_FILENO, &byte, 1) == 1) return;
    CHECK(errno == EINTR);
    SAY("interrupted");
    CHECK(read(STDIN_FILENO, &byte, 1) == 1);
}

static void filter(unsigned call, unsigned action) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) == 0);
}

static void map_ids(pid_t pid, const char *file) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    CHECK(dprintf(open(path, O_WRONLY), "1000 100000 1") > 0);
}

// Goes on as a child, in its own namespaces, as another user, with an empty and read-only root.
static void contain(void) {
    int unshared[2], status;
    CHECK(pipe(unshared) == 0);
    if (fork() == 0) {
        CHECK(read(unshared[0], &status, 1) == 1);
        map_ids(getppid(), "uid_map"), map_ids(getppid(), "gid_map");
        _exit(0);
    }
    CHECK(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID) == 0);
    CHECK(write(unshared[1], "", 1) == 1 && wait(&status) > 0 && status == 0);
    if (fork() != 0) _exit(wait(&status) > 0 && status == 0 ? 0 : 1);
    CHECK(setgid(1000) == 0 && setuid(1000) == 0);
    CHECK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount("empty", "/tmp", "tmpfs", MS_RDONLY, NULL) == 0);
    CHECK(chroot("/tmp") == 0 && chdir("/") == 0);
}

int main(int count, char **arguments) {
    CHECK(count >= 2);
    pthread_t thread;
#define WAY(name) else if (strcmp(arguments[1], name) == 0)
    if (strcmp(arguments[1], "read") == 0) wait_for_line();
    WAY("poll") SAY("ready"), CHECK(poll(&(struct pollfd){0, POLLIN, 0}, 1, 3600 * 1000) == 1);
    WAY("epoll") in_epoll();
    WAY("write") in_write();
    WAY("handler") signal(SIGUSR1, in_handler), raise(SIGUSR1);
    WAY("loader") dl_iterate_phdr(in_loader, NULL);
    WAY("allocator") ((void (*)(void (*)(void)))dlsym(RTLD_DEFAULT, "call_inside"))(wait_for_line);
    WAY("coroutine") in_coroutine();
    WAY("orphaned") pthread_create(&thread, NULL, in_thread, NULL), pthread_exit(NULL);
    WAY("locked") CHECK(mlockall(MCL_FUTURE) == 0), wait_for_line();
    WAY("no-files") setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}), wait_for_line();
    WAY("contained") contain(), wait_for_line();
    WAY("signalled") signalled(0);
    WAY("signalled-restarting") signalled(SA_RESTART);
    WAY("filtered") {
        // Each pair of arguments is one filter: a call's number, and what is done to it.
        for (int at = 2; at + 1 < count; at += 2) filter(atoi(arguments[at]), atoll(arguments[at + 1]));
        wait_for_line();
    }
    WAY("strict") {
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
        SAY("ready");
        CHECK(read(STDIN_FILENO, &count, 1) == 1);
        SAY("done");
        syscall(SYS_exit, 0);
    }
    else fail("a known way");
    SAY("done");
    return 0;
}

#endif
