//! An hour of services, each with one known fault or one look-alike, in batches of a minute.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the figures are small and positive"
)]

use warpwatch_profile::ProfileType::{
    self, Collectives, Cpu, GpuAlloc, GpuLaunches, GpuWait, OffCpu,
};
use warpwatch_profile::wire::metric::Kind;
use warpwatch_profile::wire::{BatchId, Coverage, Metric};
use warpwatch_profile::{Batch, Frame, Labels, Series, Unit, Weight};

/// 2023-11-14T22:00:00Z.
pub const START: i64 = 1_699_999_200;
const GIB: f64 = 1_073_741_824.0;

const STEP: &str = "main (/app/train.py:9);step (/app/train.py:30)";
const SYNC: &str =
    "main (/app/train.py:9);step (/app/train.py:35);cuStreamSynchronize (libcuda.so.1)";
const DECODE: &str =
    "main (/app/train.py:8);Dataset.decode (/app/data.py:51);jpeg_read (libjpeg.so)";
const READ: &str = "main (/app/train.py:8);read_shard (/app/data.py:17);[waiting for I/O]";
const SAVE: &str = "main (/app/train.py:12);save (/env/site-packages/torch/serialization.py:9)";
const SELECT: &str = "main (/app/serve.py:3);select (/usr/lib/python3.12/selectors.py:4)";

/// One series of a batch.
pub struct Process<'a>(&'a mut Batch, Labels);

pub fn process<'a>(batch: &'a mut Batch, labels: &str) -> Process<'a> {
    Process(batch, labels.parse().unwrap())
}

impl Process<'_> {
    fn series(&mut self) -> &mut Series {
        self.0.series.entry(self.1.clone()).or_default()
    }

    /// Adds so much for each second; for time, that is in seconds. Time is sampled at 19 Hz.
    pub fn spends(&mut self, profile_type: ProfileType, stack: &str, rate: f64) -> &mut Self {
        let node = self.0.stacks.insert(&stack.split(';').map(Frame::parse).collect::<Vec<_>>());
        let is_time = profile_type.unit() == Unit::Nanoseconds;
        let value = rate * if is_time { 60e9 } else { 60.0 };
        let observations = (rate * 60.0 * if is_time { 19.0 } else { 0.0 }) as u64;
        let samples = self.series().samples.entry(profile_type).or_default();
        *samples.weights.entry(node).or_default() += Weight { value: value as u64, observations };
        samples.coverage = Coverage {
            observed_nanos: 60_000_000_000,
            elapsed_nanos: 60_000_000_000,
            events: samples.coverage.events + observations,
            variance: samples.coverage.variance + if is_time { value * 1e9 / 19.0 } else { 0.0 },
        };
        self
    }

    /// A name that ends in `_seconds` is a delta, given for each second.
    pub fn metric(&mut self, name: &str, value: f64) -> &mut Self {
        let (kind, value) = if name.ends_with("_seconds") {
            (Kind::Delta, value * 60.0)
        } else {
            (Kind::Gauge, value)
        };
        self.series().metrics.push(Metric { name: name.into(), kind: kind.into(), value });
        self
    }

    fn fact(&mut self, name: &str, value: &str) -> &mut Self {
        self.series().facts.insert(name.into(), value.into());
        self
    }

    fn waits(&mut self, share: f64) -> &mut Self {
        self.spends(Cpu, SYNC, share).spends(GpuWait, SYNC, share)
    }

    fn launches(&mut self, rate: f64) -> &mut Self {
        self.spends(GpuLaunches, &format!("{STEP};gemm (gpu)"), rate)
    }

    /// Trains, and decodes for some of the time in which it would wait.
    fn trains(&mut self, decoding: f64) -> &mut Self {
        self.launches(1000.0)
            .spends(Cpu, STEP, 0.5)
            .spends(Cpu, DECODE, decoding)
            .waits(0.5 - decoding)
    }

    fn talks(&mut self, operation: &str) -> &mut Self {
        self.spends(Collectives, &format!("{STEP};{operation}"), 1e9)
    }
}

pub fn empty(minute: i64) -> Batch {
    Batch {
        id: BatchId { agent: 1, epoch: 1, sequence: minute as u64 },
        start_unix_nanos: (START + 60 * minute) * 1_000_000_000,
        duration_nanos: 60_000_000_000,
        ..Batch::default()
    }
}

/// Four ranks on two hosts, each of which has only that service.
fn each_rank(batch: &mut Batch, service: &str, job: &str, fill: impl Fn(&mut Process, u32)) {
    for rank in 0..4 {
        let (host, gpu) = (rank / 2, rank % 2);
        let labels = format!(
            "service='{service}',job='{job}',rank='{rank}',host='{service}-{host}',gpu='{gpu}'"
        );
        fill(&mut process(batch, &labels), rank);
    }
}

/// Most faults last from 22:20 to 22:40.
pub fn batch(minute: i64) -> Batch {
    let mut batch = empty(minute);
    let is_faulty = (20..40).contains(&minute);
    add_stragglers(&mut batch, is_faulty);
    add_pauses(&mut batch, minute, is_faulty);
    add_devices(&mut batch, minute, is_faulty);
    each_rank(&mut batch, "quota", "", |one, _| {
        one.trains(0.0).fact("cpu_quota", "4").fact("cpu_affinity", "8-11");
        let throttled = if is_faulty { 0.4 } else { 0.0 };
        one.metric("cpu_throttled_seconds", throttled).metric("run_queue_seconds", 5.0 * throttled);
    });
    // From its start. The pinned ranks also straggle, which is the same trouble.
    if minute < 25 {
        each_rank(&mut batch, "pinned", "", |one, rank| {
            let (affinity, queued) = if rank < 2 { ("0", 0.5) } else { ("0-63", 0.0) };
            one.trains(0.8 * queued).talks("[all-reduce]");
            one.fact("cpu_affinity", affinity).metric("run_queue_seconds", queued);
        });
    }
    batch
}

fn add_stragglers(batch: &mut Batch, is_faulty: bool) {
    let decodes = |is_slow: bool| if is_slow { 0.3 } else { 0.0 };
    each_rank(batch, "straggles", "7", |one, rank| {
        one.trains(decodes(rank == 2 && is_faulty)).talks("[all-reduce]");
    });
    // All of this job's ranks wait less than the other's, which is no fault.
    each_rank(batch, "straggles", "8", |one, _| _ = one.trains(0.4).talks("[all-reduce]"));
    each_rank(batch, "pipeline", "", |one, rank| {
        one.trains(decodes(rank == 3)).talks("[send]");
    });
    each_rank(batch, "independent", "", |one, rank| _ = one.trains(decodes(rank == 3)));
}

fn add_pauses(batch: &mut Batch, minute: i64, is_faulty: bool) {
    for (service, stack) in [("stalls", READ), ("saves", SAVE)] {
        each_rank(batch, service, "", |one, rank| {
            one.talks("[all-reduce]");
            match (is_faulty, rank) {
                (false, _) => one.trains(0.0),
                (true, 1) => one.launches(0.0).waits(0.0).spends(OffCpu, stack, 1.0),
                (true, _) => one.launches(0.0).waits(1.0),
            };
        });
    }
    let mut server = process(batch, "service='idles',host='s'");
    if is_faulty {
        server.launches(0.0).spends(OffCpu, SELECT, 1.0);
    } else {
        server.launches(500.0).spends(Cpu, "main (/app/serve.py:5)", 1.0);
    }
    if minute < 20 {
        each_rank(batch, "finishes", "", |one, _| _ = one.trains(0.0));
    }
    if !is_faulty {
        each_rank(batch, "unheard", "", |one, _| _ = one.trains(0.0));
    }
}

fn add_devices(batch: &mut Batch, minute: i64, is_faulty: bool) {
    each_rank(batch, "hot", "", |one, _| _ = one.trains(0.0).metric("gpu_process_count", 1.0));
    // It has left these GPUs by the time that they overheat.
    if minute < 15 {
        process(batch, "service='moved',host='hot-1',gpu='0'")
            .trains(0.0)
            .metric("gpu_process_count", 1.0);
    }
    each_rank(batch, "leaks", "", |one, _| {
        one.trains(0.0).metric("gpu_process_count", 1.0);
        one.metric("gpu_process_memory_bytes", (20.0 + minute as f64 / 10.0) * GIB);
        one.spends(
            GpuAlloc,
            "main (/app/train.py:9);keep_loss (/app/train.py:77);[device memory]",
            GIB / 600.0,
        );
    });
    for (host, gpu) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let heat = f64::from(host == 1 && is_faulty);
        process(batch, &format!("host='hot-{host}',gpu='{gpu}'"))
            .metric("gpu_throttle_sw_thermal_ratio", heat)
            .metric("gpu_throttle_power_cap_ratio", 0.9)
            .metric("gpu_memory_total_bytes", 80.0 * GIB)
            .metric("gpu_sm_clock_hertz", 1.6e9 - 4e8 * heat)
            .metric("gpu_temperature_celsius", 60.0 + 30.0 * heat);
        process(batch, &format!("host='leaks-{host}',gpu='{gpu}'"))
            .metric("gpu_memory_total_bytes", 80.0 * GIB)
            .metric("gpu_memory_used_bytes", (28.0 + minute as f64 / 10.0) * GIB);
    }
}
