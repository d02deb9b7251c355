//! A simulated NVML whose answers a test sets while it runs, and NVIDIA's real one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::testbed_dir;

const LIBRARY: &str = "libnvidia-ml.so.1";

/// A `libnvidia-ml.so.1`, and the files through which it is driven.
pub struct SimulatedNvml {
    folder: PathBuf,
    fields: BTreeMap<String, String>,
}

fn compile(output: &Path, flags: &[&str]) {
    let mut build = Command::new(testbed_dir().join("nvml/build"));
    let status = build.arg("-o").arg(output).args(flags).status();
    assert!(status.is_ok_and(|status| status.success()), "{build:?} failed");
}

impl SimulatedNvml {
    /// Builds it in an empty folder. Every field is unsupported until it is set.
    pub fn new(folder: &Path) -> Self {
        compile(&folder.join(LIBRARY), &[]);
        File::create(folder.join("holders")).expect("the folder is writable");
        Self { folder: folder.to_owned(), fields: BTreeMap::new() }
    }

    /// The variables under which a process loads it.
    pub fn environment(&self) -> [(&'static str, &Path); 2] {
        ["LD_LIBRARY_PATH", "SIMULATED_NVML"].map(|name| (name, self.folder.as_path()))
    }

    /// Sets fields, all at one moment, from lines such as `devices: 2` and `0 power: 300000`.
    pub fn set(&mut self, lines: &str) {
        let fields = lines.lines().filter_map(|line| line.trim().split_once(':'));
        self.fields.extend(fields.map(|(key, values)| (key.to_owned(), values.to_owned())));
        let lines = self.fields.iter().flat_map(|(key, values)| [key, ":", values, "\n"]);
        let next = self.folder.join("next");
        fs::write(&next, lines.collect::<String>())
            .and_then(|()| fs::rename(next, self.folder.join("state")))
            .expect("the folder is writable");
    }

    /// Whether any process holds NVML now, which would block a GPU reset.
    pub fn is_held(&self) -> bool {
        File::open(self.folder.join("holders")).expect("`new` made it").try_lock().is_err()
    }

    /// The processes that have started NVML so far, in order.
    pub fn holders(&self) -> Vec<u32> {
        let list = fs::read_to_string(self.folder.join("holders")).expect("`new` made it");
        list.lines().map(|pid| pid.parse().expect("each line is a pid")).collect()
    }

    /// Whether a call has begun to hang since this was last asked.
    pub fn has_hung(&self) -> bool {
        fs::remove_file(self.folder.join("hung")).is_ok()
    }
}

/// Puts NVIDIA's own library in a folder unless it is there, and says whether it could be had.
pub fn fetch_real_nvml(folder: &Path) -> bool {
    let fetched = Command::new(testbed_dir().join("nvml/fetch-real")).arg(folder).status();
    fetched.is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Tool, require};

    #[test]
    fn the_simulated_nvml_comes_out_the_same_against_nvidias_header() {
        let header = require!(Tool::NvmlHeader);
        let folder = tempfile::tempdir().unwrap();
        let [own, real] = ["own", "real"].map(|name| folder.path().join(name));
        compile(&own, &[]);
        compile(
            &real,
            &["-DNVIDIA_HEADER", "-isystem", header.parent().unwrap().to_str().unwrap()],
        );
        assert!(fs::read(own).unwrap() == fs::read(real).unwrap());
    }
}
