//! Kernel launches, on NVIDIA's real libraries and on the simulated driver.

use std::collections::BTreeMap;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use warpwatch_testbed::{
    Driven, Runtime, Tool, compile_cuda, require, simulated_libcuda, workload,
};

use super::recorder::{Recorder, record_work};
use super::stacks::Stacks;
use super::{frame_at, script, up};
use crate::harness::{eventually, private_folder, signal, succeeds};

const N: u64 = 10_000;

fn two_launchers(python: &std::path::Path, libcuda: &std::path::Path) -> Command {
    let mut command = script(python, "two_launchers.py");
    command.arg(libcuda).arg(N.to_string());
    command
}

#[track_caller]
fn assert_one_to_three(stacks: &Stacks, within_points: f64) {
    assert_eq!(stacks.total(), 4 * N, "{stacks:?}");
    let [few, many] = ["few", "many"].map(|tag| {
        let caller = frame_at(&format!("launch_{tag}"), "two_launchers.py", tag);
        stacks.with(&[&caller, "cuLaunchKernel (libcuda.so.", "[unnamed kernel]"])
    });
    println!("{} and {} launches", few.total(), many.total());
    assert_eq!(few.total() + many.total(), 4 * N, "{stacks:?}");
    assert!((stacks.percent(&few) - 25.0).abs() <= within_points, "{stacks:?}");
}

#[test]
fn launches_in_the_real_driver_are_counted_exactly_and_split_by_caller() {
    require!(root);
    let (python, libcuda) = (require!(Tool::Python("3.11")), require!(Tool::Libcuda(595)));
    let mut job = Driven::start(&mut two_launchers(&python, &libcuda));
    let folder = private_folder();
    let server = up(job.pid(), folder.path(), &["--overhead-budget", "100%"]);
    job.run();
    job.finish();
    let all = || {
        Some(Stacks::parse(&server.folded("gpu_launches", "{}")))
            .filter(|stacks| stacks.total() >= 4 * N)
    };
    assert_one_to_three(&eventually("the launches have been shipped", all), 1.0);
}

#[test]
fn so_they_are_with_either_driver_either_kind_of_link_and_two_threads_at_once() {
    require!(root);
    let python = require!(Tool::Python("3.12"));
    for (version, flags) in [(595, &["--uprobe-links", "perf-event"][..]), (575, &[])] {
        let mut command = two_launchers(&python, &require!(Tool::Libcuda(version)));
        assert_one_to_three(&record_work(command.arg("--threads"), "gpu_launches", flags).0, 3.0);
    }
}

#[test]
fn a_burst_while_the_agent_is_held_up_is_not_all_given_to_its_first_caller() {
    require!(root);
    let (python, libcuda) = (require!(Tool::Python("3.12")), require!(Tool::Libcuda(595)));
    let mut job = Driven::start(&mut two_launchers(&python, &libcuda));
    let recorder = Recorder::start(job.pid(), "gpu_launches", &[]);
    signal(recorder.pid(), Signal::SIGSTOP);
    job.run();
    signal(recorder.pid(), Signal::SIGCONT);
    assert_one_to_three(&recorder.stop().0, 5.0);
}

#[test]
fn a_driver_that_is_loaded_later_is_probed_within_a_second() {
    require!(root);
    let mut command = two_launchers(&require!(Tool::Python("3.12")), &require!(Tool::Libcuda(595)));
    assert_one_to_three(&record_work(command.arg("--late"), "gpu_launches", &[]).0, 1.0);
}

/// The simulated driver's own counts, by the names that binutils gives the kernels.
fn ground_truth(printed: &str) -> BTreeMap<String, u64> {
    let truth: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    let launches = truth["launches"].as_object().unwrap().iter();
    let name = |mangled: &String| {
        String::from_utf8(succeeds(Command::new("c++filt").args(["-p", mangled]))).unwrap()
    };
    launches
        .map(|(mangled, count)| {
            (format!("{} (gpu)", name(mangled).trim()), count.as_u64().unwrap())
        })
        .collect()
}

#[test]
fn kernel_names_and_counts_match_the_simulated_drivers_own() {
    require!(root);
    let mut command = script(&require!(Tool::Python("3.12")), "simulated_training.py");
    command.args(["--wait", "--steps", "40", "--libcuda"]).arg(simulated_libcuda());
    let (stacks, printed) = record_work(&mut command, "gpu_launches", &[]);
    assert_eq!(stacks.by_leaf(), ground_truth(&printed));
}

#[test]
fn a_handle_that_is_reused_takes_its_new_kernels_name() {
    require!(root);
    let mut command = script(&require!(Tool::Python("3.12")), "reloaded_modules.py");
    let (stacks, printed) = record_work(command.arg(simulated_libcuda()), "gpu_launches", &[]);
    assert!(serde_json::from_str::<Value>(&printed).unwrap()["handles"].as_u64().unwrap() < 5);
    assert_eq!(stacks.by_leaf(), ground_truth(&printed));
}

#[test]
fn a_program_from_nvcc_shows_its_kernels_names_on_the_real_runtime() {
    require!(root);
    for runtime in [Runtime::Static, Runtime::Shared] {
        let program = compile_cuda(&require!(Tool::Nvcc), &workload("saxpy.cu"), runtime);
        let (stacks, _) = record_work(Command::new(program).arg("500"), "gpu_launches", &[]);
        let totals =
            [["launch_saxpy (", "saxpy<float> (gpu)"], ["launch_scale (", "blas::scale (gpu)"]]
                .map(|texts| stacks.with(&texts).total());
        assert_eq!((totals, stacks.total()), ([500, 1500], 2000), "{runtime:?}: {stacks:?}");
    }
}

/// The first bytes of `cuLaunchKernel` as a process has them, where a probe shows as a breakpoint.
pub fn launch_code(pid: u32, libcuda: &std::path::Path) -> [u8; 16] {
    use std::os::unix::fs::FileExt;
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let symbols = String::from_utf8(succeeds(Command::new("nm").arg("-D").arg(libcuda))).unwrap();
    let offset = symbols.lines().find_map(|line| line.strip_suffix(" T cuLaunchKernel")).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let base =
        maps.lines().find(|line| line.contains("libcuda.so")).unwrap().split('-').next().unwrap();
    let mut code = [0; 16];
    std::fs::File::open(format!("/proc/{pid}/mem"))
        .unwrap()
        .read_exact_at(&mut code, hex(base) + hex(offset))
        .unwrap();
    code
}

#[test]
fn only_the_watched_process_is_probed_and_a_killed_agent_leaves_no_probe_behind() {
    require!(root);
    let (python, libcuda) = (require!(Tool::Python("3.12")), require!(Tool::Libcuda(595)));
    let [mut watched, bystander] =
        [(); 2].map(|()| Driven::start(&mut two_launchers(&python, &libcuda)));
    let untouched = launch_code(watched.pid(), &libcuda);
    let recorder = Recorder::start(watched.pid(), "gpu_launches", &[]);
    let mut probed = untouched;
    probed[12] = 0xcc;
    assert_eq!(
        (launch_code(watched.pid(), &libcuda), launch_code(bystander.pid(), &libcuda)),
        (probed, untouched)
    );

    watched.go();
    signal(recorder.pid(), Signal::SIGKILL);
    watched.wait_until_done();
    eventually("the probe is gone", || {
        (launch_code(watched.pid(), &libcuda) == untouched).then_some(())
    });
    watched.finish();
}
