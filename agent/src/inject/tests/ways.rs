//! The kinds of process and of wait that can be loaded into, and what becomes of the wait.

use std::fs;
use std::process::Command;

use warpwatch_burst::LIBRARY;
use warpwatch_testbed::{Driven, Tool, require};

use super::{end, load_and_see_it_run, wait_for_call, wait_until, waiting, waiting_with_allocator};
use crate::failure::Failures;
use crate::inject::borrow::{Borrower, Outcome};
use crate::inject::glibc::Glibc;
use crate::inject::job::Job;
use crate::inject::{InjectError, load};
use crate::process::{AddressSpace, Libraries, children};

#[test]
fn python_is_loaded_into_while_busy_or_sleeping_or_reading() {
    require!(root);
    let scripts = [
        "while not select.select([0], [], [], 0)[0]:\n \
         for n in range(9999): assert libc.abs(-n) == n",
        "while not select.select([0], [], [], 0)[0]: time.sleep(0.05)",
        "sys.stdin.readline()",
    ];
    for python in [require!(Tool::DebianPython), require!(Tool::Python("3.12"))] {
        for script in scripts {
            let script = format!(
                "import ctypes, select, sys, time\nlibc = ctypes.CDLL(None)\n\
                 print('ready', flush=True)\n{script}\nprint('done')"
            );
            let job = Driven::start(Command::new(&python).args(["-c", &script]));
            load_and_see_it_run(job.pid());
            end(job);
        }
    }
}

#[test]
fn a_job_in_its_own_namespaces_with_an_empty_read_only_root_is_loaded_into() {
    require!(root);
    let launcher = waiting("contained");
    let pid = children(launcher.pid())[0];
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(status.contains("Uid:\t100000") && status.contains(&format!("NSpid:\t{pid}\t1\n")));
    assert_eq!(fs::read_dir(format!("/proc/{pid}/root")).unwrap().count(), 0);
    load_and_see_it_run(pid);
    end(launcher);
}

#[test]
fn a_job_whose_first_thread_has_exited_is_loaded_into() {
    require!(root);
    let job = waiting("orphaned");
    let status = format!("/proc/{}/status", job.pid());
    wait_until("a zombie", || fs::read_to_string(&status).unwrap().contains("State:\tZ"));
    load_and_see_it_run(job.pid());
    end(job);
}

#[test]
fn a_job_that_locks_its_future_memory_is_loaded_into() {
    require!(root);
    let job = waiting("locked");
    load_and_see_it_run(job.pid());
    end(job);
}

#[test]
fn a_filter_that_only_fails_calls_or_kills_for_others_is_no_obstacle() {
    require!(root);
    let (fails, kills) =
        (libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned(), libc::SECCOMP_RET_KILL_PROCESS);
    let job = waiting(&format!("filtered {} {fails} {} {kills}", libc::SYS_clone3, libc::SYS_bpf));
    load_and_see_it_run(job.pid());
    end(job);
}

#[test]
fn a_timed_wait_goes_on_to_its_old_deadline() {
    require!(root);
    let job = waiting("poll");
    wait_for_call(job.pid(), libc::SYS_poll);
    for _ in 0..2 {
        load_and_see_it_run(job.pid());
        wait_for_call(job.pid(), libc::SYS_restart_syscall);
    }
    end(job);
}

#[test]
fn epoll_wait_does_not_see_the_stop() {
    require!(root);
    let job = waiting("epoll");
    wait_for_call(job.pid(), libc::SYS_epoll_wait);
    load_and_see_it_run(job.pid());
    wait_for_call(job.pid(), libc::SYS_epoll_wait);
    end(job);
}

#[test]
fn a_signal_that_comes_to_a_borrowed_thread_ends_its_call_as_it_would_have() {
    require!(root);
    for (way, printed) in
        [("signalled", "handled\ninterrupted\n"), ("signalled-restarting", "handled\n")]
    {
        let job = waiting_with_allocator(way);
        wait_for_call(job.pid(), libc::SYS_read);
        load_and_see_it_run(job.pid());
        assert_eq!(end(job), printed);
    }
}

/// The search never picks a thread that it sees in a write, but one can enter it just after.
#[test]
fn a_write_that_a_stop_cuts_short_is_finished() {
    require!(root);
    let writer = waiting("write");
    let job = Job::open(writer.pid()).unwrap();
    let space = AddressSpace::default();
    let space = space.reread(job.pid, &mut Libraries::default(), &Failures::default()).unwrap();
    let glibc = Glibc::find(&space).unwrap();
    let (stub, ticket) = (glibc.stub(&job, &space).unwrap(), bytemuck::Zeroable::zeroed());
    let borrower = Borrower { job: &job, space: &space, glibc: &glibc, stub: &stub, ticket };
    for _ in 0..2 {
        wait_for_call(job.pid, libc::SYS_write);
        assert!(matches!(borrower.try_thread(job.pid), Ok(Outcome::Unsafe(_))));
    }
    // Some of these find the write just wound back to restart, with its number in place of a count.
    for _ in 0..3000 {
        assert!(matches!(borrower.try_thread(job.pid), Ok(Outcome::Unsafe(_))));
    }
    end(writer);
}

#[test]
fn a_job_that_cannot_open_a_file_goes_on_and_the_load_fails() {
    require!(root);
    let job = waiting("no-files");
    let result = load(job.pid(), LIBRARY);
    assert!(matches!(result, Err(InjectError::NotStarted)), "{result:?}");
    end(job);
}
