//! What a burst lacks is said, and never left out in silence.

use std::path::Path;
use std::process::Command;

use warpwatch_testbed::{Driven, Tool, require, simulated_libcuda, simulated_libcupti, workload};

use super::{CUPTI_13, Capture, events, restless, tell};

const PRELUDE: &str = "
import ctypes, json, os, subprocess, sys, time, cuda_driver
driver, _ = cuda_driver.Driver(sys.argv[1]), ctypes.CDLL(sys.argv[2])
def start():
    driver.initialize()
    return driver.module_function(driver.load_module(['step']), 'step')
";

/// Queues launches behind a kernel that takes hours, so that CUPTI can give no buffer back.
const BLOCKED: &str = "
step = start()
print('ready', flush=True)
input()
driver.launch(step)
driver.synchronize()
driver.call('cuLaunchKernel', step, 2**31 - 1, 1000, 1, 1, 1, 1, 0, None, None, None)
for _ in range(150_000):
    driver.launch(step)
print(json.dumps(driver.truth()), 'done', sep='\\n', flush=True)
sys.stdin.read()
";

/// Rank 0 is busy and has a helper beside it, and rank 1 waits. All end with the launcher.
const LAUNCHER: &str = "
if len(sys.argv) == 3:
    def spawn(rank, role):
        child = subprocess.Popen([*sys.orig_argv, role], env={'RANK': rank}, stdout=subprocess.PIPE)
        child.stdout.readline()
        return child.pid
    pids = [spawn('0', 'busy'), spawn('1', 'idle'), spawn('0', 'idle')]
    print('ready', flush=True)
    input()
    print(pids, 'done', sep='\\n', flush=True)
    sys.exit(sys.stdin.read() != '')
step, launcher = start(), os.getppid()
print(flush=True)
while os.getppid() == launcher:
    if sys.argv[3] == 'busy':
        driver.launch(step)
    time.sleep(0.005)
";

fn start(python: &Path, program: &str) -> Driven {
    let mut command = Command::new(python);
    command.current_dir(workload("")).args(["-c", &[PRELUDE, program].concat()]);
    Driven::start(command.args([simulated_libcuda(), simulated_libcupti(CUPTI_13)]))
}

#[test]
fn records_that_find_no_buffer_are_counted() {
    require!(root);
    let mut job = start(&require!(Tool::DebianPython), BLOCKED);
    let capture = Capture::start(job.pid());
    let by_cupti = tell(&mut job, "go")["cupti"]["dropped"].as_u64().unwrap();
    let captured = capture.stop();
    let trace = captured.trace();
    let counted = trace["warpwatch"]["dropped_records"].as_u64().unwrap();
    assert_eq!(events(&trace, "kernel").len(), 1);
    assert!(counted >= by_cupti, "{counted} of {by_cupti}");
    // On a very slow machine the burst's time is up before the buffers are full.
    if captured.log.contains("since it was stopped") {
        assert!(by_cupti > 0);
        assert!(captured.log.contains(&format!("totals are too low: {counted}.")));
    }
    job.finish();
}

#[test]
fn a_record_that_cupti_calls_incomplete_is_counted() {
    require!(root);
    let mut command = restless(&require!(Tool::DebianPython), Some(CUPTI_13));
    let mut job = Driven::start(command.env("SIMULATED_CUPTI_INCOMPLETE_RECORD", "1"));
    let capture = Capture::start(job.pid());
    tell(&mut job, "launch 50");
    let captured = capture.stop();
    assert!(captured.trace()["warpwatch"]["dropped_records"].as_u64() >= Some(1));
    assert!(captured.log.contains("totals are too low"), "{}", captured.log);
    job.finish();
}

#[test]
fn a_rank_that_is_waiting_is_taken_with_its_busy_peer_and_a_helper_is_not() {
    require!(root);
    let mut job = start(&require!(Tool::DebianPython), LAUNCHER);
    let pids = tell(&mut job, "pids");
    let log = Capture::spawn(job.pid(), &["--duration", "100ms"]).wait().log;
    let is_taken = |pid: String| log.contains(&format!("Attaching to process {pid}."));
    let taken = [0, 1, 2].map(|child| is_taken(pids[child].to_string()));
    assert_eq!(taken, [true, true, false], "{log}");
    assert!(log.contains(&format!("process {}: the job ran no kernel", pids[1])), "{log}");
    job.finish();
}
