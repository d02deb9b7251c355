//! Loads the real burst library into real processes, each of which the test itself starts.

mod killed;
mod refusals;
mod stress;
mod ways;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use warpwatch_burst::LIBRARY;
use warpwatch_testbed::{Driven, compile_c, workload};

use super::load;

/// Only a test that is going to fail waits this long.
const HUNG: Duration = Duration::from_mins(1);

fn program(name: &str) -> Command {
    Command::new(compile_c(&workload(name), &["-pthread", "-ldl"]))
}

/// The program, built against the glibc to which this loader belongs, and running on it.
fn program_on(loader: &Path, name: &str) -> Command {
    let libraries = loader.parent().unwrap().display();
    let root = loader.ancestors().nth(2).unwrap().display();
    let flags = format!(
        "--sysroot={root}\n-B{root}/usr/lib64\n-Wl,-rpath={libraries},--dynamic-linker={}\n\
         -pthread\n-ldl",
        loader.display()
    );
    Command::new(compile_c(&workload(name), &flags.lines().collect::<Vec<_>>()))
}

fn waiting(way: &str) -> Driven {
    Driven::start(program("one_wait.c").args(way.split(' ')))
}

fn waiting_with_allocator(way: &str) -> Driven {
    let allocator = compile_c(&workload("one_wait.c"), &["-DALLOCATOR", "-shared", "-fPIC"]);
    Driven::start(program("one_wait.c").arg(way).env("LD_PRELOAD", allocator))
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < HUNG, "never {what}");
        thread::sleep(Duration::from_micros(500));
    }
}

fn wait_for_call(pid: u32, call: i64) {
    wait_until(&format!("in call {call}"), || {
        fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap().starts_with(&format!("{call} "))
    });
}

/// Each copy of the library that has run has started one thread, and named it.
fn copies_running(pid: u32) -> usize {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let names = threads.filter_map(|thread| fs::read(thread.path().join("comm")).ok());
    names.filter(|name| name == b"warpwatch-burst\n").count()
}

fn load_and_see_it_run(pid: u32) {
    let before = copies_running(pid);
    load(pid, LIBRARY).unwrap_or_else(|error| panic!("load {}: {error}", before + 1));
    wait_until("ran", || copies_running(pid) > before);
}

/// Has the job check its results, and returns what it printed.
fn end(mut job: Driven) -> String {
    let pid = job.pid();
    let (ended, heard) = std::sync::mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            if heard.recv_timeout(HUNG) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                signal(pid, libc::SIGKILL);
            }
        });
        let _ended = ended;
        let printed = job.run();
        job.finish();
        printed
    })
}

fn signal(child: u32, signal: i32) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::kill(child.cast_signed(), signal) }, 0);
}
