//! The simulated CUPTI against NVIDIA's headers, NVIDIA's library and its documentation.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use warpwatch_testbed::{
    DRIVER_VERSION_VARIABLE, SILENT_CUPTI_VARIABLE, Tool, compile_c, require, simulated_libcuda,
    simulated_libcudart, simulated_libcupti, workload,
};

use crate::simulated_gpu::exports;
use crate::{repo, stderr, stdout};

const CUPTI_13: u32 = 130_001;

const PRELUDE: &str = r#"
import os, resource, sys, threading, time
from ctypes import *
from cuda_driver import *
from cupti_client import *
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cuda, cupti = Driver(sys.argv[1]), Cupti(sys.argv[2])
cuda.initialize()
runtime = CDLL(sys.argv[3])
a = cuda.module_function(cuda.load_module(["a"]), "a")
def of(kind, records):
    return [record for record in records if record["kind"] == kind]
"#;

/// Runs `code` with `cuda` running, `cupti` loaded, and a kernel `a`.
fn script(python: &Path, libcupti: &Path, code: &str) -> Command {
    let mut command = Command::new(python);
    command.env("PYTHONPATH", workload("")).arg("-c").arg(format!("{PRELUDE}{code}"));
    command.arg(simulated_libcuda()).arg(libcupti).arg(simulated_libcudart());
    command
}

#[track_caller]
fn printed(python: &Path, code: &str) -> String {
    stdout(&script(python, &simulated_libcupti(CUPTI_13), code).output().unwrap())
}

#[test]
fn building_with_nvidias_headers_gives_the_same_bytes() {
    let cuda_headers = require!(Tool::CudaHeaders);
    let dir = tempfile::tempdir().unwrap();
    let checked = dir.path().join("checked");
    for (version, real) in [(28, require!(Tool::Cupti12)), (CUPTI_13, require!(Tool::Cupti13))] {
        let mut build = Command::new(repo().join("testbed/sim/build"));
        build.args(["cupti", &version.to_string(), "-DNVIDIA_HEADERS", "-o"]).arg(&checked);
        build.arg("-isystem").arg(real.with_file_name("../include"));
        stdout(&build.arg("-isystem").arg(&cuda_headers).output().unwrap());
        let same = fs::read(&checked).unwrap() == fs::read(simulated_libcupti(version)).unwrap();
        assert!(same, "a value or an offset in version {version} differs from NVIDIA's");
    }
}

#[test]
fn its_exports_version_and_names_are_those_of_nvidias_library() {
    let python = require!(Tool::DebianPython);
    let code = r"
import sys
from ctypes import *
from cupti_client import Cupti
cupti, version, text = Cupti(sys.argv[1]), c_uint32(), c_char_p()
print(cupti.library.cuptiGetVersion(byref(version)), version)
for result in [0, 1, 7, 12, 15, 21, 27, 39, 555, 999]:
    print(cupti.library.cuptiGetResultString(result, byref(text)), text.value)
for call in [(1, 0), (1, 276), (1, 307), (1, 442), (1, 800), (1, 9999), (2, 41), (2, 211), (3, 1)]:
    print(call, cupti.call_name(*call))
";
    let answers = |library: &Path| {
        let mut command = Command::new(&python);
        command.env("PYTHONPATH", workload("")).args(["-c", code]).arg(library);
        stdout(&command.output().unwrap())
    };
    for (version, real) in [(28, require!(Tool::Cupti12)), (CUPTI_13, require!(Tool::Cupti13))] {
        let simulated = simulated_libcupti(version);
        assert_eq!(simulated.file_name(), real.file_name());
        assert!(exports(&simulated).is_subset(&exports(&real)), "{:?}", exports(&simulated));
        assert_eq!(answers(&simulated), answers(&real));
    }
}

#[test]
fn records_have_the_sizes_of_their_version() {
    let python = require!(Tool::DebianPython);
    let code = r#"
memory, context = cuda.allocate(8), cuda.handle("cuCtxGetCurrent")
cupti.record()
cuda.launch(a)
cuda.copy("cuMemcpyAsync", memory, memory, 8)
cuda.call("cuMemcpyPeerAsync", memory, context, memory, context, c_size_t(8), None)
cuda.call("cuMemsetD8Async", memory, 0, c_size_t(8), None)
cuda.synchronize()
addresses = [record["address"] for record in cupti.flush()]
print(*[after - work for work, after in zip(addresses[::2], addresses[1::2])])
"#;
    // `sizeof` a kernel, a copy, a peer copy and a memset, by the headers of 12.4, 12.8 and 13.5.
    for (version, sizes) in
        [(22, "208 88 96 88\n"), (26, "208 96 96 88\n"), (130_501, "248 112 112 104\n")]
    {
        let output = script(&python, &simulated_libcupti(version), code).output().unwrap();
        assert_eq!(stdout(&output), sizes, "version {version}");
    }
}

#[test]
fn a_running_driver_is_recorded_with_each_piece_of_work_linked_to_its_call() {
    let python = require!(Tool::DebianPython);
    let code = r#"
memory, host = cuda.allocate(8), create_string_buffer(8)
cuda.launch(a)
cupti.record()
before = time.time_ns()
cuda.launch(a, blocks=300)
cuda.call("cuMemsetD32Async", memory, 0x64636261, c_size_t(2), None)
check(runtime, "cudaMemcpyAsync", host, memory, c_size_t(8), 2, None)
cuda.library.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, None, None)
records = cupti.flush()
calls = {call["correlation"]: call for call in of(DRIVER, records) + of(RUNTIME, records)}
[kernel], [memset], [copy] = of(KERNEL, records), of(MEMSET, records), of(MEMCPY, records)
print(*[calls.pop(work["correlation"])["name"] for work in (kernel, memset, copy)])
print([(call["name"], call["result"]) for call in calls.values()])
print(kernel["name"], kernel["end"] - kernel["start"], kernel["gx"], kernel["bx"], kernel["stream"])
print(host.raw, hex(memset["value"]), memset["bytes"], copy["bytes"], copy["direction"])
# CLOCK_MONOTONIC is decades from here.
assert abs(kernel["start"] - before) < 3600e9
"#;
    let expected = "cuLaunchKernel cuMemsetD32Async cudaMemcpyAsync_v3020\n\
                    [('cuLaunchKernel', 400)]\na 4000 300 256 7\nb'abcdabcd' 0x64636261 8 8 2\n";
    assert_eq!(printed(&python, code), expected);
}

#[test]
fn a_replay_has_a_record_for_each_node_and_a_capture_has_none() {
    let python = require!(Tool::DebianPython);
    let code = r#"
cupti.record()
stream = cuda.create_stream()
cuda.begin_capture(stream)
for _ in range(3):
    cuda.launch(a, stream=stream)
graph = cuda.end_capture(stream)
print(of(KERNEL, cupti.flush()))
cuda.replay(graph)
cuda.replay(graph)
cuda.synchronize()
kernels = of(KERNEL, cupti.flush())
print(len(kernels), *[len({k[key] for k in kernels} - {0}) for key in ("graph", "node", "correlation")])
"#;
    assert_eq!(printed(&python, code), "[]\n6 1 3 2\n");
}

#[test]
fn thread_ids_are_truncated_pthread_ids_until_system_ids_are_asked_for() {
    let python = require!(Tool::DebianPython);
    let code = r#"
cupti.record()
cuda.synchronize()
cupti.call("cuptiSetThreadIdType", 1)
cuda.synchronize()
print([call["thread"] for call in cupti.flush()] == [threading.get_ident() % 2**32, os.getpid()])
"#;
    assert_eq!(printed(&python, code), "True\n");
}

#[test]
fn a_full_buffer_comes_from_another_thread_and_a_declined_one_drops_records() {
    let python = require!(Tool::DebianPython);
    let code = r#"
cupti.buffer_size = 80  # Two API records.
cupti.record()
for _ in range(3):
    cuda.synchronize()
cupti.delivered.wait()
print(len(cupti.records), threading.get_ident() in cupti.delivering_threads, len(cupti.flush()))
cupti.buffer_size = 0
for _ in range(5):
    cuda.launch(a)
print(cupti.flush(), cupti.dropped(), cupti.dropped(), cuda.truth()["cupti"]["dropped"])
"#;
    assert_eq!(printed(&python, code), "2 False 3\n[] 10 0 10\n");
}

#[test]
fn only_a_forced_flush_delivers_unfinished_work_and_that_has_no_times() {
    let python = require!(Tool::DebianPython);
    let code = r#"
cupti.record()
cuda.launch(a)
cuda.synchronize()
cuda.library.simulatedGpuScriptNext(c_uint64(3600 * 10**9), 7, 0, 0, 0)
cuda.launch(a)
print(cupti.flush(), [(k["start"] > 0, k["end"] > 0) for k in of(KERNEL, cupti.flush(FORCED))])
"#;
    assert_eq!(printed(&python, code), "[] [(True, True), (False, False)]\n");
}

#[test]
fn the_one_subscriber_sees_the_drivers_calls_inside_the_runtimes() {
    let python = require!(Tool::DebianPython);
    let code = r#"
cupti.subscribe(lambda name, is_exit: "Sync" in name and print(name, is_exit))
runtime.cudaStreamSynchronize(None)
print(cupti.library.cuptiSubscribe(byref(c_void_p()), None, None))
cupti.call("cuptiUnsubscribe", cupti.subscriber)
cuda.synchronize()
print(cupti.library.cuptiSubscribe(byref(c_void_p()), None, None))
"#;
    let expected = "cudaStreamSynchronize_v3020 False\ncuStreamSynchronize False\n\
                    cuStreamSynchronize True\ncudaStreamSynchronize_v3020 True\n39\n0\n";
    assert_eq!(printed(&python, code), expected);
}

#[test]
fn finalizing_frees_its_names_and_its_thread_and_it_attaches_again() {
    let python = require!(Tool::DebianPython);
    let code = r#"
def is_readable(address):
    return CDLL(None).write(os.pipe()[1], c_void_p(address), 1) == 1
for _ in range(2):
    cupti.record()
    cuda.launch(a)
    cuda.synchronize()
    [kernel] = of(KERNEL, cupti.flush())
    cupti.finalize_at_next_exit()
    print(is_readable(kernel["name_address"]), *cuda.truth()["cupti"].values())
    runtime.cudaDeviceSynchronize()
    print(is_readable(kernel["name_address"]), *cuda.truth()["cupti"].values())
    cuda.launch(a)
    while len(os.listdir("/proc/self/task")) > 1:
        time.sleep(0.001)
"#;
    let expected = "True 1 0 True 0\nFalse 1 1 False 0\nTrue 2 1 True 0\nFalse 2 2 False 0\n";
    assert_eq!(printed(&python, code), expected);
}

#[test]
fn what_may_crash_a_job_aborts() {
    const SIGABRT: i32 = 6;
    // The finalizing thread is handed a buffer, and holds still there while another thread calls.
    const RACE: &str = "
cupti.record()
def race(*_):
    thread = threading.Thread(target=cupti.dropped)
    thread.start()
    thread.join()
cupti.decode = race
cupti.finalize_at_next_exit()
cuda.synchronize()";
    const ONE_OF_TWO: &str = "
def finalize(name, is_exit):
    if is_exit and threading.current_thread() is threading.main_thread():
        cupti.library.cuptiFinalize()
cupti.call_name = lambda *_: None
def keep_calling():
    while True:
        cuda.library.cuCtxSynchronize()
threading.Thread(target=keep_calling, daemon=True).start()
for _ in range(2000):
    cupti.subscribe(finalize)
    cuda.synchronize()";
    const LATE: &str = "
CDLL(None).__cxa_atexit(cupti.library.cuptiGetVersion, None, None)
cupti.record()";
    const CHILD: &str = "
if os.fork():
    os.kill(os.getpid(), os.WTERMSIG(os.wait()[1]))
cupti.record()";
    let python = require!(Tool::DebianPython);
    let at_entry = "cupti.subscribe(lambda *_: cupti.library.cuptiFinalize()); cuda.launch(a)";
    for (code, driver, reason) in [
        ("cupti.record(); cupti.library.cuptiFinalize()", "13000", "outside an API-exit callback"),
        (at_entry, "13000", "outside an API-exit callback"),
        (RACE, "13000", "while another thread was in cuptiFinalize"),
        (ONE_OF_TWO, "13000", "without calling it"),
        (LATE, "13000", "after its exit handler"),
        (CHILD, "13000", "in a forked child"),
        ("cupti.record()", "12080", "newer than the driver's"),
    ] {
        let mut command = script(&python, &simulated_libcupti(CUPTI_13), code);
        let output = command.env(DRIVER_VERSION_VARIABLE, driver).output().unwrap();
        assert!(stderr(&output).contains(reason), "{code}\n{}", stderr(&output));
        assert_eq!(output.status.signal(), Some(SIGABRT), "{code}");
    }
}

#[test]
fn one_that_is_too_new_succeeds_and_records_nothing() {
    let python = require!(Tool::DebianPython);
    let code = "cupti.record(); cuda.launch(a); print(cupti.flush(FORCED), cupti.dropped())";
    let mut command = script(&python, &simulated_libcupti(CUPTI_13), code);
    assert_eq!(stdout(&command.env(SILENT_CUPTI_VARIABLE, "1").output().unwrap()), "[] 0\n");
}

#[test]
fn cu_init_initializes_the_injected_library_once() {
    let python = require!(Tool::DebianPython);
    let library = compile_c(&workload("injected.c"), &["-shared", "-fPIC"]);
    let mut command = script(&python, &simulated_libcupti(CUPTI_13), "cuda.initialize()");
    let output = command.env("CUDA_INJECTION64_PATH", library).output().unwrap();
    assert_eq!(stdout(&output), "injected\n");
}
