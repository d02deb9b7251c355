//! A thousand loads into jobs that check their own results.

use std::process::Command;

use warpwatch_testbed::{Driven, Tool, require};

use super::{end, load_and_see_it_run, program, program_on};

/// Each leaves a thread behind. A job is new this often, so that some loads are its first.
const LOADS_IN_A_JOB: usize = 10;

/// `WARPWATCH_STRESS` multiplies the number of loads.
fn stress(mut program: Command, variant: &str, loads: usize) {
    let times = std::env::var("WARPWATCH_STRESS").map_or(1, |times| times.parse().unwrap());
    program.arg(variant);
    for _ in 0..times * loads / LOADS_IN_A_JOB {
        let job = Driven::start(&mut program);
        (0..LOADS_IN_A_JOB).for_each(|_| load_and_see_it_run(job.pid()));
        assert_eq!(end(job), "disturbed 0\n");
    }
}

#[test]
fn loads_leave_a_busy_job_with_parked_threads_unharmed() {
    require!(root);
    stress(program("busy_threads.c"), "parked", 300);
}

#[test]
fn loads_leave_a_job_whose_threads_are_all_busy_unharmed() {
    require!(root);
    stress(program("busy_threads.c"), "busy", 400);
}

#[test]
fn loads_leave_a_job_whose_threads_never_wait_unharmed() {
    require!(root);
    stress(program("busy_threads.c"), "spinning", 100);
}

#[test]
fn loads_leave_a_job_with_one_thread_unharmed() {
    require!(root);
    stress(program("busy_threads.c"), "single", 200);
}

#[test]
fn loads_leave_jobs_on_glibc_2_28_unharmed() {
    require!(root);
    let loader = require!(Tool::Sysroot);
    let job = Driven::start(program_on(&loader, "busy_threads.c").arg("single"));
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap();
    assert!(maps.contains("/libc-2.28.so"), "{maps}");
    end(job);
    for variant in ["parked", "busy", "spinning", "single"] {
        stress(program_on(&loader, "busy_threads.c"), variant, 20);
    }
}
