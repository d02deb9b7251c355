// Usage: saxpy [N [warm]]
//
// Launches saxpy<float> N times and blas::scale 3N times through NVIDIA's real runtime, in the
// steps of protocol.py. Without a device each launch fails, but only inside the call that is probed.
// With `warm` it launches each once before it is ready, so that the runtime has its handles by then.
#include <cstdio>
#include <cstdlib>

template <typename T> __global__ void saxpy(int size, T a, const T *x, T *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) y[i] += a * x[i];
}

namespace blas {
__global__ void scale(int size, float a, float *x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) x[i] *= a;
}
} // namespace blas

// The vectors are empty, so that the kernels touch no memory where there is a device.
__attribute__((noinline)) void launch_saxpy(long count) {
    for (long i = 0; i < count; i++) saxpy<float><<<1, 256>>>(0, 2.0f, nullptr, nullptr);
}

__attribute__((noinline)) void launch_scale(long count) {
    for (long i = 0; i < count; i++) blas::scale<<<1, 256>>>(0, 0.5f, nullptr);
}

static void announce(const char *word) {
    std::puts(word);
    std::fflush(stdout);
}

static void read_until(int end) {
    for (int c = std::getchar(); c != end && c != EOF; c = std::getchar()) {}
}

int main(int argc, char **argv) {
    long count = argc > 1 ? std::atol(argv[1]) : 1000;
    if (argc > 2) {
        launch_saxpy(1);
        launch_scale(1);
    }
    announce("ready");
    read_until('\n');
    launch_saxpy(count);
    launch_scale(3 * count);
    cudaDeviceSynchronize();
    announce("done");
    read_until(EOF);
}
