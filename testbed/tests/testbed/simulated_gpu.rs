//! The simulated driver against NVIDIA's headers, NVIDIA's library and its own promises.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use warpwatch_testbed::{
    TRUTH_FILE_VARIABLE, Tool, require, simulated_libcuda, simulated_libcuda_with_name_at,
    simulated_libcudart, simulated_libnccl, workload,
};

use crate::{repo, stderr, stdout};

/// Runs `code` with `cuda` bound to the loaded driver.
fn script(python: &Path, libcuda: &Path, code: &str) -> Command {
    let prelude = "import sys; from ctypes import *; from cuda_driver import *\n\
                   cuda = Driver(sys.argv[1])";
    let mut command = Command::new(python);
    command.env("PYTHONPATH", workload("")).arg("-c").arg(format!("{prelude}{code}")).arg(libcuda);
    command
}

pub(crate) fn simulate(python: &Path, code: &str) -> Output {
    script(python, &simulated_libcuda(), code).output().unwrap()
}

#[test]
fn building_with_nvidias_headers_gives_the_same_bytes() {
    let headers = require!(Tool::CudaHeaders);
    let dir = tempfile::tempdir().unwrap();
    let checked = dir.path().join("checked");
    for (part, plain) in [(None, simulated_libcuda()), (Some("runtime"), simulated_libcudart())] {
        let mut build = Command::new(repo().join("testbed/sim/build"));
        build.args(part).arg("-o").arg(&checked).arg("-DNVIDIA_HEADERS");
        stdout(&build.arg("-isystem").arg(&headers).output().unwrap());
        let same = fs::read(&checked).unwrap() == fs::read(&plain).unwrap();
        assert!(same, "a value or an offset in {} differs from NVIDIA's", plain.display());
    }
}

#[test]
fn before_cu_init_it_answers_as_nvidias_driver_does() {
    let python = require!(Tool::DebianPython);
    let real = require!(Tool::Libcuda(595));
    let code = r#"
lib, out = cuda.library, c_void_p()
print(lib.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, None, None), lib.cuCtxSynchronize())
print(lib.cuDeviceGetCount(byref(out)), lib.cuModuleLoadData(byref(out), ptx(["a"])))
print(lib.cuDriverGetVersion(byref(out)), lib.cuStreamSynchronize(None))
for name in ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "cuCtxSynchronize",
             "cuStreamSynchronize", "cuGetProcAddress", "cuLibraryGetKernel", "cuNothing",
             "cuStreamBeginCapture", "cuStreamEndCapture", "cuStreamWaitEvent", "cuEventRecord",
             "cuGraphInstantiate", "cuGraphInstantiateWithFlags", "cuGraphInstantiateWithParams",
             "cuGraphLaunch", "cuMemcpy", "cuMemcpyAsync", "cuMemcpyHtoD", "cuMemcpyDtoHAsync",
             "cuMemcpyPeerAsync", "cuMemcpy2DAsync", "cuMemAlloc", "cuMemAllocAsync"]:
    forms = [name + edition + form for edition in ["", "_v2"] for form in ["", "_ptsz", "_ptds"]]
    variants = [form for form in forms if hasattr(lib, form)]
    exported = {cast(getattr(lib, variant), c_void_p).value: variant for variant in variants}
    for version in [11030, 12000, 13000, 99000]:
        for flags in map(c_uint64, [0, 1, 2]):
            out, status = c_void_p(), c_int(-1)
            first = lib.cuGetProcAddress(name.encode(), byref(out), version, flags)
            second = lib.cuGetProcAddress_v2(name.encode(), byref(out), version, flags, byref(status))
            print(name, version, flags, first, second, status, exported.get(out.value))
"#;
    let expected = stdout(&script(&python, &real, code).output().unwrap());
    assert!(expected.contains("cuLaunchKernel_ptsz"), "{expected}");
    let simulated = stdout(&simulate(&python, code));
    assert_eq!(simulated.lines().count(), expected.lines().count());
    for (simulated, expected) in simulated.lines().zip(expected.lines()) {
        assert_eq!(simulated, expected);
    }
}

#[test]
fn each_launch_counts_once_from_any_entry_point_handle_and_thread() {
    let python = require!(Tool::DebianPython);
    let code = r#"
from concurrent.futures import ThreadPoolExecutor
cuda.initialize()
library = cuda.load_library(["kernel", "kernel_function", "never_launched"])
handles = [cuda.module_function(cuda.load_module(["function"]), "function"),
           cuda.library_kernel(library, "kernel"),
           cuda.kernel_function(cuda.library_kernel(library, "kernel_function"))]
def launch_all(entry):
    cuda.initialize()
    for times, handle in enumerate(handles, 1):
        for _ in range(1000 * times):
            cuda.launch(handle, entry=entry)
names = ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"]
list(ThreadPoolExecutor(6).map(launch_all, names + [name + "_ptsz" for name in names]))
"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = script(&python, &simulated_libcuda(), code);
    stdout(&command.env(TRUTH_FILE_VARIABLE, file.path()).output().unwrap());
    let truth: Value = serde_json::from_reader(file).unwrap();
    let launches = json!({"function": 6000, "kernel": 12000, "kernel_function": 18000});
    assert_eq!(truth["launches"], launches);
}

#[test]
fn refused_calls_return_the_documented_errors_and_are_not_counted() {
    let python = require!(Tool::DebianPython);
    let code = r#"
import os
cuda.initialize()
lib, module = cuda.library, cuda.load_module(["a"])
function = cuda.module_function(module, "a")
def launch(handle, grid=1, block=1):
    return lib.cuLaunchKernel(handle, grid, 1, 1, block, 1, 1, 0, None, None, None)
assert lib.cuModuleGetFunction(byref(c_void_p()), module, b"b") == 500
assert lib.cuModuleLoadData(byref(c_void_p()), b"not PTX") == 200
assert launch(None) == launch(module) == 400
assert launch(function, grid=0) == launch(function, block=1025) == 1
if os.fork() == 0:
    os._exit(launch(function))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
lib.cuCtxSetCurrent(None)
assert launch(function) == 201
print(cuda.launch_counts())
"#;
    assert_eq!(stdout(&simulate(&python, code)), "{}\n");
}

#[test]
fn an_unloaded_handle_is_reused_for_another_kernel() {
    let python = require!(Tool::DebianPython);
    let code = r#"
cuda.initialize()
addresses = set()
for name in ["first", "second"]:
    module = cuda.load_module([name])
    function = cuda.module_function(module, name)
    addresses.add(function.value)
    cuda.launch(function)
    cuda.unload_module(module)
print(len(addresses), sorted(cuda.launch_counts().items()))
"#;
    assert_eq!(stdout(&simulate(&python, code)), "1 [('first', 1), ('second', 1)]\n");
}

#[test]
fn launching_an_unloaded_function_aborts() {
    const SIGABRT: i32 = 6;
    let python = require!(Tool::DebianPython);
    let code = r#"
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cuda.initialize()
module = cuda.load_module(["a"])
function = cuda.module_function(module, "a")
cuda.unload_module(module)
cuda.launch(function)
"#;
    let output = simulate(&python, code);
    assert_eq!(output.status.signal(), Some(SIGABRT));
    assert!(stderr(&output).contains("used after it was destroyed"));
}

#[test]
fn it_is_stripped_but_has_unwind_tables() {
    for library in [simulated_libcuda(), simulated_libcudart(), simulated_libnccl()] {
        let sections = stdout(&Command::new("readelf").arg("-SW").arg(library).output().unwrap());
        assert!(sections.contains(".eh_frame") && !sections.contains(".symtab"), "{sections}");
    }
}

pub(crate) fn exports(library: &Path) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    let listing = stdout(&nm.args(["-Dj", "--defined-only"]).arg(library).output().unwrap());
    listing.lines().filter(|name| !name.starts_with("simulatedGpu")).map(str::to_owned).collect()
}

#[test]
fn it_exports_only_nvidias_names_each_with_its_per_thread_form() {
    let real = exports(&require!(Tool::Libcuda(595)));
    let simulated = exports(&simulated_libcuda());
    let forms = |name| ["", "_ptsz", "_ptds"].map(|suffix| format!("{name}{suffix}"));
    let expected = simulated.iter().flat_map(forms).filter(|name| real.contains(name));
    assert_eq!(simulated, expected.collect());

    let real_runtime = exports(&require!(Tool::Cudart13));
    assert_eq!(&exports(&simulated_libcudart()) - &real_runtime, BTreeSet::new());
}

#[test]
fn a_function_points_to_its_name_at_an_offset_that_depends_on_the_build() {
    let python = require!(Tool::DebianPython);
    let code = r#"
cuda.initialize()
kernel = cuda.library_kernel(cuda.load_library(["wanted"]), "wanted")
for handle in [cuda.kernel_function(kernel), kernel]:
    strings = cast(handle, POINTER(c_char_p))
    print([8 * word for word in range(1, 5) if strings[word] == b"wanted"])
"#;
    assert_eq!(stdout(&simulate(&python, code)), "[8]\n[]\n");
    let moved = script(&python, &simulated_libcuda_with_name_at(24), code).output().unwrap();
    assert_eq!(stdout(&moved), "[24]\n[]\n");
}
