//! Each refusal names its cause, and leaves the job as it was.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use warpwatch_burst::LIBRARY;
use warpwatch_testbed::{Driven, compile_c, require, workload};

use super::{copies_running, end, signal, wait_until, waiting, waiting_with_allocator};
use crate::inject::job::Job;
use crate::inject::load;
use crate::inject::safe_point::check_rseq;
use crate::inject::tracee::Tracee;

fn assert_refused(job: &Driven, words: &str) {
    let error = load(job.pid(), LIBRARY).expect_err(words).to_string();
    assert!(error.contains(words), "{error}");
    assert_eq!(copies_running(job.pid()), 0);
}

fn wait_for_state(job: &Driven, state: &str) {
    let status = format!("/proc/{}/status", job.pid());
    wait_until(state, || fs::read_to_string(&status).unwrap().contains(state));
}

#[test]
fn a_thread_that_is_never_at_a_safe_point_is_not_borrowed() {
    require!(root);
    thread::scope(|scope| {
        for (way, words) in [
            ("handler", "in a signal handler"),
            ("loader", "inside \"libc"),
            ("allocator", "inside \"one_wait\""),
            ("coroutine", "a stack of the job's own making"),
            ("write", "a call that a stop could disturb"),
        ] {
            scope.spawn(move || {
                let job = waiting_with_allocator(way);
                wait_for_state(&job, "(sleeping)");
                assert_refused(&job, words);
                end(job);
            });
        }
    });
}

#[test]
fn a_thread_inside_a_restartable_sequence_is_not_borrowed() {
    require!(root);
    // As in the kernel's `struct rseq_cs` and `struct rseq`.
    let sequence = std::hint::black_box([0_u64, 0x5000, 0x20, 0x6000]);
    let area = std::hint::black_box([0, sequence.as_ptr().expose_provenance() as u64]);
    let own = Job::open(std::process::id()).unwrap();
    let is_safe = |ip| check_rseq(&own, area.as_ptr().expose_provenance() as u64, ip).is_ok();
    assert_eq!([0x4fff, 0x5000, 0x501f, 0x5020].map(is_safe), [true, false, false, true]);
}

#[test]
fn a_filter_that_would_kill_the_job_or_fail_the_load_is_refused() {
    require!(root);
    let harmless = format!("{} {}", libc::SYS_bpf, libc::SECCOMP_RET_ERRNO | 1);
    for (call, action, words) in [
        (
            libc::SYS_memfd_create,
            libc::SECCOMP_RET_KILL_PROCESS,
            "kill it for calling memfd_create",
        ),
        (libc::SYS_clone3, libc::SECCOMP_RET_TRAP, "kill it for calling clone3"),
        (libc::SYS_prctl, libc::SECCOMP_RET_KILL_THREAD, "kill it for calling prctl"),
        (libc::SYS_memfd_create, libc::SECCOMP_RET_ERRNO | 1, "denies memfd_create"),
    ] {
        let job = waiting(&format!("filtered {harmless} {call} {action}"));
        assert_refused(&job, words);
        end(job);
    }
    let job = waiting("strict");
    assert_refused(&job, "strict mode");
    end(job);
}

#[test]
fn a_stopped_job_is_refused_and_stays_stopped() {
    require!(root);
    let job = waiting("read");
    signal(job.pid(), libc::SIGSTOP);
    wait_for_state(&job, "(stopped)");
    assert_refused(&job, "kill -CONT");
    wait_for_state(&job, "(stopped)");
    signal(job.pid(), libc::SIGCONT);
    end(job);
}

#[test]
fn a_frozen_job_is_refused() {
    require!(root);
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new);
    let mount = mounts.into_iter().find(|mount| mount.exists()).unwrap();
    let job = waiting("read");
    let cgroup = mount.join(own).join(format!("warpwatch-test-frozen-{}", job.pid()));
    fs::create_dir(&cgroup).unwrap();
    fs::write(cgroup.join("cgroup.procs"), job.pid().to_string()).unwrap();
    fs::write(cgroup.join("cgroup.freeze"), "1").unwrap();
    let result = load(job.pid(), LIBRARY);
    fs::write(cgroup.join("cgroup.freeze"), "0").unwrap();
    end(job);
    fs::remove_dir(cgroup).unwrap();
    assert!(result.unwrap_err().to_string().contains("frozen"));
}

#[test]
fn a_job_under_a_debugger_is_refused() {
    require!(root);
    let job = waiting("read");
    let debugged = Tracee::stop(job.pid(), || true).unwrap().unwrap();
    assert_refused(&job, &format!("process {}, such as a debugger", rustix::thread::gettid()));
    drop(debugged);
    end(job);
}

#[test]
fn a_static_program_is_refused() {
    require!(root);
    let program = compile_c(&workload("one_wait.c"), &["-static", "-pthread", "-ldl"]);
    let job = Driven::start(Command::new(program).arg("read"));
    assert_refused(&job, "does not use a shared glibc");
    end(job);
}

#[test]
fn an_agent_without_the_right_to_trace_is_told_so() {
    require!(root);
    let job = waiting("read");
    for lacking in [CapabilitySet::SYS_PTRACE, CapabilitySet::SYS_ADMIN] {
        // Capabilities belong to a thread, and pass to those that it starts.
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut own = capabilities(None).unwrap();
                own.effective.remove(lacking);
                set_capabilities(None, own).unwrap();
                assert_refused(&job, "run as root with CAP_SYS_PTRACE and CAP_SYS_ADMIN");
            });
        });
    }
    end(job);
}

#[test]
fn a_job_that_has_ended_is_reported_as_gone() {
    require!(root);
    let job = waiting("read");
    signal(job.pid(), libc::SIGKILL);
    wait_for_state(&job, "(zombie)");
    assert_refused(&job, "has ended");
}

#[test]
fn a_library_that_is_cut_short_is_refused() {
    require!(root);
    let job = waiting("read");
    for length in [0, 64, LIBRARY.len() / 2] {
        let error = load(job.pid(), &LIBRARY[..length]).unwrap_err().to_string();
        assert!(error.contains("not a valid x86-64 shared library"), "{error}");
    }
    end(job);
}
