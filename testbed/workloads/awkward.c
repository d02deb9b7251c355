// A library of native code that is hard to unwind or to name. Each entry spins for about a second.
#include <signal.h>
#include <time.h>

#define SEPARATE __attribute__((noipa))

static volatile unsigned long sink;

static int has_time_left(clock_t start) { return clock() - start < CLOCKS_PER_SEC; }

// Assembly with no unwind entry, which also uses the frame pointer as a counter.
void no_unwind_entry(void);
__asm__(".text\n"
        ".type no_unwind_entry, @function\n"
        "no_unwind_entry:\n"
        "  push %rbx\n"
        "  push %rbp\n"
        "  sub $200, %rsp\n"
        "  mov $20000000, %rbp\n"
        "1:dec %rbp\n"
        "  jnz 1b\n"
        "  add $200, %rsp\n"
        "  pop %rbp\n"
        "  pop %rbx\n"
        "  ret\n"
        ".size no_unwind_entry, . - no_unwind_entry\n");

void through_assembly(void) {
    for (clock_t start = clock(); has_time_left(start);) no_unwind_entry();
}

void through_vdso(void) {
    struct timespec now;
    for (clock_t start = clock(); has_time_left(start);)
        for (int i = 0; i < 100000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

static SEPARATE void private_loop(void) {
    for (int i = 0; i < 5000000; i++) sink += i;
}

void through_private(void) {
    for (clock_t start = clock(); has_time_left(start);) private_loop();
}

static void handler(int number) {
    through_private();
    sink += number;
}

void through_signal(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    sink++;
}
