//! `scripts/install`, with a stand-in for micromamba so that nothing is downloaded.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::{repo, stderr};

/// Always leaves the wanted file behind, as an install that is interrupted late does.
const MICROMAMBA: &str = r#"#!/bin/sh
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && touch "$2/bin/python"
echo "micromamba ran" >&2
exit "$MICROMAMBA_STATUS"
"#;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let client = dir.path().join("micromamba");
        fs::write(&client, MICROMAMBA).unwrap();
        fs::set_permissions(client, Permissions::from_mode(0o755)).unwrap();
        Self(dir)
    }

    fn install(&self, tool: &str, client_status: u8, ci: bool) -> Output {
        let dir = self.0.path();
        Command::new(repo().join("scripts/install"))
            .arg(tool)
            .env("PATH", format!("{}:/usr/bin:/bin", dir.display()))
            .env("WARPWATCH_TOOLS", dir.join("tools"))
            .env("MICROMAMBA_STATUS", client_status.to_string())
            .env("CI", ci.to_string())
            .output()
            .unwrap()
    }
}

#[test]
fn it_announces_an_install_and_does_not_repeat_it() {
    let machine = Machine::new();
    let first = stderr(&machine.install("python-3.12", 0, true));
    let (before, _) = first.split_once("micromamba ran").unwrap();
    assert!(before.contains("will install") && before.contains("python=3.12"), "{first}");

    let second = machine.install("python-3.12", 0, true);
    assert!(second.status.success());
    assert_eq!(stderr(&second), "");
}

#[test]
fn a_half_finished_install_is_redone() {
    let machine = Machine::new();
    machine.install("python-3.12", 1, false);
    assert!(stderr(&machine.install("python-3.12", 0, false)).contains("micromamba ran"));
}

#[test]
fn a_tool_that_cannot_be_had_fails_only_in_ci() {
    for ci in [false, true] {
        let output = Machine::new().install("python-3.12", 1, ci);
        assert!(stderr(&output).contains("then run: scripts/install python-3.12"));
        assert_eq!(output.status.success(), !ci);
    }
}

#[test]
fn an_unknown_tool_is_wrong_usage() {
    let output = Machine::new().install("python-2", 0, false);
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("no tool named 'python-2'"));
}
