use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use warpwatch_testbed::{Tool, compile_c, require};

use super::*;

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn detect(path: &Path) -> Option<Interpreter> {
    Interpreter::detect(
        &Module::open(std::fs::File::open(path).unwrap(), "renamed".into()).unwrap(),
    )
}

/// Each field of a layout by name, less those that the headers do not give and those that are 0.
fn fields(layout: &Layout) -> BTreeMap<String, u64> {
    let text = format!("{layout:?}");
    let pairs = text.trim_start_matches("Layout {").trim_end_matches('}').split(',');
    let pairs = pairs.map(|pair| pair.trim().split_once(": ").unwrap());
    let pairs = pairs.filter(|(name, value)| {
        !["minor", "frame_bytes", "code_bytes"].contains(name) && *value != "0"
    });
    pairs.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

fn check_against_headers(python: &Path) {
    let ask = |expression: &str| {
        run(Command::new(python)
            .args(["-c", &format!("import platform, sysconfig; print({expression})")]))
    };
    let include = ask("sysconfig.get_path('include')");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testbed/python/layout.c");
    let printed = run(&mut Command::new(compile_c(&source, &["-isystem", &include])));
    let truth = printed
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .filter(|(_, value)| *value != "0");
    let mut truth: BTreeMap<_, u64> =
        truth.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect();
    // A free-threaded build has one more word at the start.
    assert!(
        (layouts::GIL_BYTES..=layouts::GIL_BYTES + 8).contains(&truth.remove("gil_size").unwrap())
    );

    let interpreter = detect(python).unwrap();
    assert_eq!(fields(&interpreter.layout.unwrap()), truth, "{}", python.display());
    let suffix = ask("'t' * bool(sysconfig.get_config_var('Py_GIL_DISABLED'))");
    assert_eq!(interpreter.version, ask("platform.python_version()") + &suffix);
}

#[test]
fn layouts_and_versions_are_those_of_each_builds_own_headers() {
    for version in ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"] {
        check_against_headers(&require!(Tool::Python(version)));
    }
    check_against_headers(&require!(Tool::DebianPython));
}

#[test]
fn another_program_is_not_python() {
    assert!(detect(Path::new("/bin/sh")).is_none());
}

#[test]
fn a_later_version_or_a_table_of_another_shape_has_no_layout() {
    let python = require!(Tool::Python("3.13"));
    let module = Module::open(std::fs::File::open(python).unwrap(), String::new()).unwrap();
    let runtime = module.elf.bytes_of(module.elf.exported("_PyRuntime").unwrap(), 4096).unwrap();
    assert!(layouts::layout(13, runtime).is_some());
    assert_eq!(
        (layouts::layout(14, runtime), layouts::layout(16, runtime), layouts::layout(8, runtime)),
        (None, None, None)
    );
}
