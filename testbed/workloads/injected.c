// A library for CUDA_INJECTION64_PATH that says when the driver initializes it.
#include <stdio.h>

int InitializeInjection(void) {
    puts("injected");
    fflush(stdout);
    return 1;
}
