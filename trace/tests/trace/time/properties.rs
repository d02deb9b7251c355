//! What holds for any trace, on seeded random ones.

use fastrand::Rng;

use super::{copy, micros, parts, rows, set, times};
use crate::made::Made;

const IDLE_FINDINGS: [&str; 5] =
    ["data_loader", "host_bound", "launch_bound", "synchronization", "device_wait"];
const HOST_EVENTS: [(&str, &str); 7] = [
    ("cpu_op", "aten::add"),
    ("cpu_op", "Custom"),
    ("python_function", "model.py(3): forward"),
    ("user_annotation", "enumerate(DataLoader)#Iter.__next__"),
    ("user_annotation", "ProfilerStep#1"),
    ("user_annotation", "step[DECODE bs=1]"),
    ("cuda_runtime", "cudaStreamSynchronize"),
];
const LENGTH: usize = 4000;

/// A trace whose events overlap in any way, and for each microsecond of each device the first part
/// of the breakdown that runs in it.
fn random_trace(random: &mut Rng) -> (Made, [Vec<usize>; 2]) {
    let (mut made, mut ticks) = (Made::default(), [vec![3; LENGTH], vec![3; LENGTH]]);
    for _ in 0..random.u8(..25) {
        let (category, name) = HOST_EVENTS[random.usize(..HOST_EVENTS.len())];
        made.host(category, name, random.i64(0..3500), random.i64(0..600));
        set(&mut made, "tid", random.u8(100..102));
    }
    for at in 0..random.usize(2..50) {
        let (start, length) = (random.u16(..3800), random.u16(1..120));
        let (device, part) = (at % 2, random.usize(..3));
        match part {
            0 => made.kernel("gemm", 7, start.into(), length.into()),
            1 => made.kernel("ncclDevKernel_AllGather", 8, start.into(), length.into()),
            _ => copy(&mut made, "Memcpy DtoH (Device -> Pageable)", start.into(), length.into()),
        };
        made.with("device", device);
        if random.u8(..8) > 0 {
            made.launched_at(i64::from(start) - random.i64(-5..150));
            set(&mut made, "tid", random.u8(100..102));
        }
        for tick in &mut ticks[device][start.into()..(start + length).into()] {
            *tick = part.min(*tick);
        }
    }
    (made, ticks)
}

#[test]
fn the_parts_sum_to_the_span_and_the_causes_to_the_idle_time() {
    for seed in 0..300 {
        let (made, ticks) = random_trace(&mut Rng::with_seed(seed));
        let report = made.report();
        for (device, ticks) in rows(&report["devices"]).iter().zip(ticks) {
            let first = ticks.iter().position(|part| *part < 3).unwrap();
            let last = ticks.iter().rposition(|part| *part < 3).unwrap();
            let mut expected = [0; 4];
            for part in &ticks[first..=last] {
                expected[*part] += 1;
            }
            assert_eq!(parts(device), expected, "seed {seed}");
            assert_eq!(micros(&device["span_us"]), expected.iter().sum::<i64>(), "seed {seed}");
        }
        let [_, _, copies, idle] = parts(&report["breakdown"]);
        let sum = |list, key| times(list, key).iter().sum::<i64>();
        assert_eq!(sum(&report["idle"]["causes"], "time_us"), idle, "seed {seed}");
        assert_eq!(sum(&report["copies"], "exposed_us"), copies, "seed {seed}");
        let claimed = (rows(&report["findings"]).iter())
            .filter(|finding| IDLE_FINDINGS.iter().any(|kind| finding["kind"] == *kind))
            .map(|finding| micros(&finding["cost_us"]));
        let known = idle - micros(&report["idle"]["unknown_us"]);
        assert!(claimed.sum::<i64>() <= known, "seed {seed}");
        for step in report.get("steps").map_or(&[][..], rows) {
            assert!(parts(step).iter().all(|part| *part >= 0), "seed {seed}");
            assert_eq!(
                parts(step).iter().sum::<i64>(),
                micros(&step["duration_us"]),
                "seed {seed}"
            );
        }
    }
}
