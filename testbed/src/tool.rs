//! Finds outside programs where `scripts/install` puts them, by the table that it reads.

use std::path::{Path, PathBuf};
use std::{env, fs};

const TABLE: &str = include_str!("../../scripts/tools.txt");

/// Something from outside the repository that a test runs or reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// conda-forge's CPython of a version such as `"3.12"` or `"3.13t"`.
    Python(&'static str),
    /// `/usr/bin/python3`, which is stripped and has no `libpython`.
    DebianPython,
    /// A Python that has PyTorch and transformers.
    Torch,
    /// NVIDIA's `libcuda.so.1` of a driver branch: 575 or 595.
    Libcuda(u32),
    /// NVIDIA's `libcudart.so.12`.
    Cudart12,
    /// NVIDIA's `libcudart.so.13`.
    Cudart13,
    /// NVIDIA's `libcupti.so.12`. Its headers are in `../include` from its folder.
    Cupti12,
    /// NVIDIA's `libcupti.so.13`. Its headers are in `../include` from its folder.
    Cupti13,
    /// The folder that holds CUDA 13's `cuda.h`.
    CudaHeaders,
    /// CUDA 13's compiler.
    Nvcc,
    /// NVIDIA's `nvml.h`.
    NvmlHeader,
    /// The loader of glibc 2.28, which lies beside its libraries.
    Sysroot,
    /// The folder that holds Perfetto's trace processor, for
    /// [`perfetto_summary`](crate::perfetto_summary).
    Perfetto,
    /// The `py-spy` program.
    PySpy,
    /// The `chromium` program.
    Chromium,
    /// Prometheus's Alertmanager.
    Alertmanager,
    /// The `bpftrace` program.
    Bpftrace,
    /// llama.cpp's `llama-server`.
    LlamaServer,
    /// A very small chat model, as a GGUF file.
    ChatModel,
    /// The folder of traces from real accelerators that `WARPWATCH_CORPUS` names.
    Corpus,
}

impl Tool {
    /// The tool's path, if it is wholly installed.
    pub fn find(self) -> Option<PathBuf> {
        let Some(name) = self.name() else {
            return env::var_os("WARPWATCH_CORPUS").map(PathBuf::from).filter(|dir| dir.is_dir());
        };
        let file = Row::named(&name).locate(&tools_dir())?;
        // The table names the toolkit's `bin/nvcc`.
        let in_toolkit = |path| Some(file.ancestors().nth(2)?.join(path));
        match self {
            Self::Cudart13 => in_toolkit("lib/libcudart.so.13"),
            Self::CudaHeaders => in_toolkit("include"),
            Self::Perfetto => file.ancestors().nth(2).map(Path::to_owned),
            _ => Some(file),
        }
    }

    /// What is lacking when [`find`](Self::find) fails, and how to get it.
    pub fn how_to_get(self) -> String {
        match self.name() {
            Some(name) => format!("needs {name}; run `scripts/install {name}`"),
            None => "needs the trace corpus; set WARPWATCH_CORPUS to its folder".to_owned(),
        }
    }

    /// The name in the table. The corpus has none, because no registry serves it.
    fn name(self) -> Option<String> {
        let name = match self {
            Self::Python(version) => &format!("python-{version}"),
            Self::DebianPython => "debian-python",
            Self::Torch => "torch",
            Self::Libcuda(branch) => &format!("libcuda-{branch}"),
            Self::Cudart12 => "cudart-12",
            Self::Cudart13 | Self::CudaHeaders | Self::Nvcc => "cuda-13",
            Self::Cupti12 => "cupti-12",
            Self::Cupti13 => "cupti-13",
            Self::NvmlHeader => "nvml-headers",
            Self::Sysroot => "sysroot",
            Self::Perfetto => "perfetto",
            Self::PySpy => "py-spy",
            Self::Chromium => "chromium",
            Self::Alertmanager => "alertmanager",
            Self::Bpftrace => "bpftrace",
            Self::LlamaServer => "llama.cpp",
            Self::ChatModel => "chat-model",
            Self::Corpus => return None,
        };
        Some(name.to_owned())
    }
}

struct Row {
    name: &'static str,
    source: &'static str,
    file: &'static str,
    packages: Vec<&'static str>,
}

impl Row {
    fn named(name: &str) -> Self {
        let row = TABLE.lines().filter_map(Self::parse).find(|row| row.name == name);
        row.unwrap_or_else(|| panic!("scripts/tools.txt has no tool named {name}"))
    }

    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let (name, source, file) = (words.next()?, words.next()?, words.next()?);
        Some(Self { name, source, file, packages: words.collect() })
    }

    fn locate(&self, tools_dir: &Path) -> Option<PathBuf> {
        if self.source == "apt" {
            // Joining an absolute path yields that path.
            return env::split_paths(&env::var_os("PATH")?)
                .map(|dir| dir.join(self.file))
                .find(|path| path.is_file());
        }
        let dir = tools_dir.join(self.name);
        let stamp = fs::read_to_string(dir.join(".installed")).ok()?;
        let file = dir.join(self.file);
        (stamp.split_whitespace().eq(self.packages.iter().copied()) && file.exists())
            .then_some(file)
    }
}

fn tools_dir() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("WARPWATCH_TOOLS").unwrap_or_else(|| {
        let cache = variable("XDG_CACHE_HOME")
            .unwrap_or_else(|| variable("HOME").unwrap_or_default().join(".cache"));
        cache.join("warpwatch-dev")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_finished_or_outdated_install_is_not_found() {
        let tools = tempfile::tempdir().unwrap();
        let row = Row::parse("spy  pip  spy.bin  spy==2 extra==1").unwrap();
        let dir = tools.path().join("spy");
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("spy.bin"), "").unwrap();
        assert_eq!(row.locate(tools.path()), None);

        fs::write(dir.join(".installed"), "spy==1 extra==1\n").unwrap();
        assert_eq!(row.locate(tools.path()), None);

        fs::write(dir.join(".installed"), "spy==2 extra==1\n").unwrap();
        assert_eq!(row.locate(tools.path()), Some(dir.join("spy.bin")));
    }
}
