//! Kills the loading process at every stage of a load.
//!
//! It touches the job only through system calls. So the test traces it, and kills it a random
//! number of them after a stage has begun, as it enters or leaves one.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use warpwatch_burst::LIBRARY;
use warpwatch_testbed::{Driven, require};

use super::{end, load_and_see_it_run, program, signal};
use crate::inject::load;

/// Makes the test below the process that loads, into the job with this id.
const JOB_VARIABLE: &str = "WARPWATCH_TEST_LOAD_INTO";
const TEST: &str = "inject::tests::killed::killing_the_agent_at_any_stage_does_not_harm_the_job";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Searching,
    Seized,
    Interrupted,
    WritingStub,
    RegistersSet,
    Detached,
    WritingImage,
    Finished,
}

const AIMS: [Stage; 7] = [
    Stage::Searching,
    Stage::Seized,
    Stage::Interrupted,
    Stage::WritingStub,
    Stage::RegistersSet,
    Stage::Detached,
    Stage::WritingImage,
];

fn ptrace(request: libc::c_uint, thread: i32, data: usize) -> libc::c_long {
    // SAFETY: the one request here that takes a pointer is given one to what it fills.
    unsafe { libc::ptrace(request, thread, 0_usize, data) }
}

/// The stage that a thread's system call begins, once it has returned.
fn stage_after(thread: i32, now: Stage) -> Stage {
    // SAFETY: zeros are valid registers.
    let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    ptrace(libc::PTRACE_GETREGS, thread, (&raw mut registers).expose_provenance());
    let request = u32::try_from(registers.rdi).unwrap_or(0);
    match (registers.orig_rax.cast_signed(), request) {
        _ if registers.rax.cast_signed() < 0 => now,
        (libc::SYS_ptrace, libc::PTRACE_SEIZE) => Stage::Seized,
        (libc::SYS_ptrace, libc::PTRACE_INTERRUPT) => Stage::Interrupted,
        (libc::SYS_ptrace, libc::PTRACE_POKEDATA) => Stage::WritingStub,
        (libc::SYS_ptrace, libc::PTRACE_SETREGS) => Stage::RegistersSet,
        (libc::SYS_ptrace, libc::PTRACE_DETACH) => Stage::Detached,
        (libc::SYS_pwrite64, _) if now == Stage::Detached => Stage::WritingImage,
        _ => now,
    }
}

/// Returns the stage at which the loading process died.
fn load_and_kill(job: u32, aim: Stage, mut stops_after: u32) -> Stage {
    #[expect(clippy::zombie_processes, reason = "the loop below waits for all its threads")]
    let loader = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", TEST])
        .env(JOB_VARIABLE, job.to_string())
        .process_group(0)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let (pid, mut status) = (loader.id().cast_signed(), 0);
    let (mut stage, mut has_reached, mut is_killed) = (Stage::Searching, false, false);
    loop {
        // SAFETY: `status` is writable.
        let thread = unsafe { libc::waitpid(-pid, &raw mut status, libc::__WALL) };
        assert!(thread > 0);
        if !libc::WIFSTOPPED(status) {
            if thread == pid {
                assert!(is_killed || status == 0, "the load failed");
                return if is_killed { stage } else { Stage::Finished };
            }
            continue;
        }
        if is_killed {
            continue;
        }
        if libc::WSTOPSIG(status) == libc::SIGTRAP | 0x80 {
            stage = stage_after(thread, stage);
            has_reached |= stage == aim;
            is_killed = has_reached && stops_after == 0;
            stops_after -= u32::from(has_reached && !is_killed);
        } else {
            let options =
                libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_EXITKILL;
            ptrace(libc::PTRACE_SETOPTIONS, thread, options.try_into().unwrap());
        }
        if is_killed {
            signal(loader.id(), libc::SIGKILL);
        } else {
            ptrace(libc::PTRACE_SYSCALL, thread, 0);
        }
    }
}

#[test]
fn killing_the_agent_at_any_stage_does_not_harm_the_job() {
    require!(root);
    if let Ok(job) = std::env::var(JOB_VARIABLE) {
        assert_eq!(ptrace(libc::PTRACE_TRACEME, 0, 0), 0);
        // SAFETY: it takes no pointer. The tracer takes the signal.
        unsafe { libc::raise(libc::SIGUSR1) };
        return load(job.parse().unwrap(), LIBRARY).unwrap();
    }
    let times = std::env::var("WARPWATCH_STRESS").map_or(1, |times| times.parse().unwrap());
    let (mut deaths, mut disturbed) = (BTreeMap::<Stage, usize>::new(), 0);
    for variant in ["parked", "busy", "spinning", "single"].repeat(times) {
        let job = Driven::start(program("busy_threads.c").args([variant, "lenient"]));
        let mut unrepaired = 0;
        // The stub is written only once, so that stage comes before any load has passed it.
        for aim in AIMS {
            let spread = if aim == Stage::Searching { 400 } else { 24 };
            for stops_after in [0, fastrand::u32(1..spread)] {
                let stage = load_and_kill(job.pid(), aim, stops_after);
                *deaths.entry(stage).or_default() += 1;
                unrepaired += usize::from((Stage::Seized..=Stage::WritingStub).contains(&stage));
            }
        }
        load_and_see_it_run(job.pid());
        let seen: usize = end(job).trim().strip_prefix("disturbed ").unwrap().parse().unwrap();
        // Only a stop that the agent did not live to repair can show, as SIGSTOP's would.
        assert!(seen <= unrepaired, "{seen} calls were disturbed");
        disturbed += seen;
    }
    println!("killed at {deaths:?}; {disturbed} calls disturbed");
    assert!(AIMS.iter().all(|aim| deaths.contains_key(aim)), "{deaths:?}");
}
