//! The simulated driver's captures, copies and waits, against the rules in NVIDIA's documentation.

use warpwatch_testbed::{Tool, require, simulated_libcudart};

use crate::simulated_gpu::simulate;
use crate::stdout;

const PRELUDE: &str = r#"
cuda.initialize()
lib, main, side = cuda.library, cuda.create_stream(), cuda.create_stream()
function = cuda.module_function(cuda.load_module(["a"]), "a")
def launch(stream, blocks=1):
    return lib.cuLaunchKernel(function, blocks, 1, 1, 1, 1, 1, 0, stream, None, None)
def end(stream):
    return lib.cuStreamEndCapture(stream, byref(c_void_p()))
"#;

/// Runs Python that asserts.
fn check(code: &str) {
    let python = require!(Tool::DebianPython);
    stdout(&simulate(&python, &format!("{PRELUDE}{code}")));
}

#[test]
fn a_forbidden_call_fails_and_invalidates_the_capture() {
    check(
        r#"
event = cuda.handle("cuEventCreate", 0)
for forbidden, error in [
    (lambda: lib.cuStreamSynchronize(main), 900),
    (lambda: lib.cuCtxSynchronize(), 900),
    (lambda: lib.cuMemAlloc_v2(byref(c_void_p()), c_size_t(8)), 900),
    (lambda: lib.cuEventRecord(event, main) or lib.cuEventSynchronize(event), 907),
]:
    cuda.begin_capture(main)
    assert [forbidden(), launch(main), end(main), launch(main)] == [error, 901, 901, 0]
assert lib.cuStreamBeginCapture_v2(None, 0) == 900
assert end(main) == 401
assert cuda.launch_counts() == {"a": 4}
"#,
    );
}

#[test]
fn the_legacy_stream_is_refused_only_while_a_blocking_stream_captures() {
    check(
        r"
for stream, expected in [(main, [0, 0]), (cuda.create_stream(non_blocking=False), [906, 901])]:
    cuda.begin_capture(stream)
    assert [launch(None), end(stream)] == expected
",
    );
}

#[test]
fn a_forked_stream_captures_until_the_end_and_must_be_joined() {
    check(
        r#"
for join, result in [(True, 0), (False, 904)]:
    cuda.begin_capture(main)
    launch(side)
    cuda.order(main, side)
    launch(side)
    if join:
        cuda.order(side, main)
    assert end(main) == result
    launch(side)
truth = cuda.truth()
assert [truth["launches"], truth["captured_launches"]] == [{"a": 4}, {"a": 2}]
"#,
    );
}

#[test]
fn the_null_stream_of_a_ptsz_call_is_the_threads_own() {
    check(
        r#"
cuda.call("cuStreamBeginCapture_ptsz", None)
cuda.launch(function, entry="cuLaunchKernel_ptsz")
cuda.launch(function, stream=c_void_p(2))
cuda.replay(cuda.end_capture(c_void_p(2)))
assert [cuda.launch_counts(), cuda.truth()["replayed_launches"]] == [{}, {"a": 2}]
"#,
    );
}

#[test]
fn a_captured_copy_moves_its_bytes_only_when_replayed() {
    check(
        r#"
first, second, host = cuda.allocate(4), cuda.allocate(4), create_string_buffer(4)
def read():
    cuda.copy("cuMemcpy", host, second, 4)
    return host.value
cuda.copy("cuMemcpyHtoD_v2", first, b"abc", 4)
cuda.begin_capture(main)
cuda.copy("cuMemcpyDtoDAsync_v2", second, first, 4, main)
graph = cuda.end_capture(main)
assert read() == b""
cuda.replay(graph)
assert read() == b"abc"
assert lib.cuMemcpyDtoD_v2(second, first, c_size_t(5)) == 1
"#,
    );
}

#[test]
fn a_kernel_computes_with_the_arguments_that_it_had_when_captured() {
    check(
        r#"
module = cuda.handle("cuModuleLoadData", b""".entry add(.param .u64 total) {
    ld.param.u64 %rd0, [total]; red.global.add.u64 [%rd0], 7; ret; }""")
address, total = cuda.allocate(8), c_uint64()
argument = c_void_p(address.value)
cuda.begin_capture(main)
add = cuda.module_function(module, "add")
cuda.call("cuLaunchKernel", add, 2, 1, 1, 3, 1, 1, 0, main, pointer(pointer(argument)), None)
graph, argument.value = cuda.end_capture(main), 0
for _ in range(5):
    cuda.replay(graph)
cuda.copy("cuMemcpyDtoH_v2", byref(total), address, 8)
assert total.value == 7 * 2 * 3 * 5
"#,
    );
}

#[test]
fn a_wait_lasts_until_its_stream_is_done_and_sleeps_only_when_told_to() {
    check(
        r#"
import time
for flags, sleeps in [(0, False), (4, True)]:
    cuda.call("cuDevicePrimaryCtxSetFlags_v2", 0, flags)
    before, start = cuda.truth()["wait_nanos"], time.monotonic()
    launch(main, blocks=5_000_000)
    cuda.synchronize(side)
    assert cuda.truth()["wait_nanos"] == before
    cuda.order(main, side)
    cuda.synchronize(side)
    assert time.monotonic() - start >= 0.05
    unused = "spinning" if sleeps else "sleeping"
    assert cuda.truth()["wait_nanos"][unused] == before[unused]
"#,
    );
}

#[test]
fn the_runtime_passes_allocations_and_copies_to_the_driver() {
    let runtime = simulated_libcudart();
    check(&format!(
        r#"
runtime, address, host = CDLL("{}"), c_void_p(), create_string_buffer(4)
check(runtime, "cudaMalloc", byref(address), c_size_t(4))
check(runtime, "cudaMemcpyAsync", address, b"abc", c_size_t(4), 1, main)
check(runtime, "cudaMemcpy", host, address, c_size_t(3), 2)
check(runtime, "cudaFree", address)
assert [host.value, cuda.truth()["allocated_bytes"]] == [b"abc", 4]
assert cuda.truth()["copy_bytes"] == dict(host_to_device=4, device_to_host=3)
"#,
        runtime.display()
    ));
}
