//! Builds native code the first time that a test asks for it.
//!
//! Each output has a folder named by a hash of its inputs. So it is built once however many test
//! processes ask, and is never replaced under a process that has it mapped.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, slice};

use crate::testbed_dir;

/// How a CUDA program links NVIDIA's runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Runtime {
    /// Into the program, as nvcc does by default.
    #[default]
    Static,
    /// As `libcudart.so.13`.
    Shared,
}

/// The simulated driver: a `libcuda.so.1` whose folder can go in `LD_LIBRARY_PATH`.
pub fn simulated_libcuda() -> PathBuf {
    build_simulated("libcuda.so.1", &[])
}

/// Another build of the simulated driver, with its own build id. Its `CUfunction` points to the
/// kernel's name `offset` bytes in (16, 24 or 32), and to a string that is no name 8 bytes in.
pub fn simulated_libcuda_with_name_at(offset: usize) -> PathBuf {
    build_simulated("libcuda.so.1", &[&format!("-DNAME_OFFSET={offset}")])
}

/// The simulated runtime: a `libcudart.so.13` that loads `libcuda.so.1` at its first use.
pub fn simulated_libcudart() -> PathBuf {
    build_simulated("libcudart.so.13", &["runtime"])
}

/// The simulated NCCL: a `libnccl.so.2` that loads `libcuda.so.1` at its first use.
pub fn simulated_libnccl() -> PathBuf {
    build_simulated("libnccl.so.2", &["nccl"])
}

/// The simulated CUPTI that reports `api_version` and has that version's records: 22 to 28 give a
/// `libcupti.so.12`, and 130000 and up a `libcupti.so.13`. It is alone in its folder.
pub fn simulated_libcupti(api_version: u32) -> PathBuf {
    let major = (api_version / 10_000).max(12);
    build_simulated(&format!("libcupti.so.{major}"), &["cupti", &api_version.to_string()])
}

/// An `LD_LIBRARY_PATH` under which a program gets the simulated driver, runtime and NCCL.
pub fn simulated_library_path() -> OsString {
    let libraries = [simulated_libcuda(), simulated_libcudart(), simulated_libnccl()];
    env::join_paths(libraries.iter().filter_map(|library| library.parent()))
        .expect("the target folder's path has no colon")
}

fn build_simulated(name: &str, arguments: &[&str]) -> PathBuf {
    let sim = testbed_dir().join("sim");
    build(name, &files_under(&sim), Command::new(sim.join("build")).args(arguments))
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let mut entries: Vec<PathBuf> = fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .expect("the testbed is readable");
    entries.sort();
    entries.iter().flat_map(|entry| files_under(entry)).collect()
}

/// Compiles one C file with warnings denied. `flags` come last, so they may name libraries, or
/// ask for a library with `-shared -fPIC`. The output is named as the source, less `.c`.
pub fn compile_c(source: &Path, flags: &[&str]) -> PathBuf {
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-Wextra", "-Werror"]).arg(source).args(flags);
    build_one(source, &mut cc)
}

/// Compiles one `.cu` file with the `nvcc` that [`Tool::Nvcc`](crate::Tool::Nvcc) found.
pub fn compile_cuda(nvcc: &Path, source: &Path, runtime: Runtime) -> PathBuf {
    // NVIDIA's wheels have `lib` where nvcc expects `lib64`, and no `libcudart.so` link.
    let libraries = nvcc.ancestors().nth(2).expect("nvcc lies in a toolkit's bin").join("lib");
    let mut command = Command::new(nvcc);
    command.args(["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]);
    command.arg(source).arg("-L").arg(&libraries);
    if runtime == Runtime::Shared {
        command.args(["-cudart=none", "-l:libcudart.so.13"]);
        command.arg(format!("-Xlinker=-rpath={}", libraries.display()));
    }
    build_one(source, &mut command)
}

fn build_one(source: &Path, compiler: &mut Command) -> PathBuf {
    let name = source.file_stem().expect("a source file has a name").to_string_lossy();
    build(&name, slice::from_ref(&source.to_owned()), compiler)
}

fn build(name: &str, sources: &[PathBuf], compiler: &mut Command) -> PathBuf {
    let mut inputs = DefaultHasher::new();
    format!("{compiler:?}").hash(&mut inputs);
    for source in sources {
        fs::read(source)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", source.display()))
            .hash(&mut inputs);
    }
    let dir = target_dir().join(format!("testbed/{:016x}", inputs.finish()));
    let output = dir.join(name);

    fs::create_dir_all(&dir).expect("the target folder is writable");
    let lock = File::open(&dir).expect("the build's folder opens");
    lock.lock().expect("the build's folder locks");
    if !output.exists() {
        let partial = dir.join("partial");
        let result = compiler.arg("-o").arg(&partial).output();
        let result = result.unwrap_or_else(|error| panic!("cannot run {compiler:?}: {error}"));
        let errors = String::from_utf8_lossy(&result.stderr);
        assert!(result.status.success(), "{compiler:?} failed:\n{errors}");
        fs::rename(partial, &output).expect("the compiler wrote its output");
    }
    output
}

fn target_dir() -> PathBuf {
    let repo = testbed_dir().parent().expect("the testbed lies in the repository");
    repo.join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}
