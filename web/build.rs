//! Bundles the UI into `OUT_DIR`, so that `cargo build` is the only command a user needs.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

/// Everything that the bundles are made from.
const INPUTS: &[&str] =
    &["ui", "bundle", "package.json", "package-lock.json", "tsconfig.json", "vite.config.ts"];

const GET_NODE: &str = "install Node.js 20.19+ or 22.12+ with npm, and build again";

fn main() -> ExitCode {
    for input in INPUTS {
        println!("cargo::rerun-if-changed={input}");
    }
    match bundle() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            println!("cargo::error=cannot build the web UI: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn bundle() -> Result<(), String> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is unset; build with Cargo")?);
    check_node()?;
    if !packages_are_current() {
        run(Command::new("npm").args(["ci", "--include=dev", "--ignore-scripts", "--no-audit"]))?;
    }
    vite("production", &out.join("site"))?;
    vite("report", &out.join("report"))?;
    vite("analysis", &out.join("analysis"))
}

fn check_node() -> Result<(), String> {
    let output = Command::new("node")
        .arg("--version")
        .output()
        .map_err(|error| format!("cannot run `node` ({error}); {GET_NODE}"))?;
    let version = String::from_utf8_lossy(&output.stdout);
    let version = version.trim();
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        // The versions that Vite 8 runs on.
        (Some(Ok(20)), Some(Ok(19..))) | (Some(Ok(22)), Some(Ok(12..))) | (Some(Ok(23..)), _) => {
            Ok(())
        }
        _ => Err(format!("Node.js {version} is too old; {GET_NODE}")),
    }
}

/// npm writes its own record of `node_modules` last, so a newer lock file means a stale install.
fn packages_are_current() -> bool {
    let modified = |path| fs::metadata(path).and_then(|file| file.modified());
    matches!(
        (modified("node_modules/.package-lock.json"), modified("package-lock.json")),
        (Ok(installed), Ok(locked)) if installed >= locked
    )
}

fn vite(mode: &str, out: &Path) -> Result<(), String> {
    run(Command::new("node")
        .args(["node_modules/vite/bin/vite.js", "build", "--mode", mode, "--outDir"])
        .arg(out)
        .env("NODE_ENV", "production"))
}

fn run(command: &mut Command) -> Result<(), String> {
    // Cargo reads a build script's standard output as instructions.
    let status = command.stdout(std::io::stderr()).status();
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed ({status}); its output says why")),
        Err(error) => Err(format!("cannot run {command:?} ({error}); {GET_NODE}")),
    }
}
