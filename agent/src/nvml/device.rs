//! Reads one device's fields, in base units.

#![expect(clippy::cast_precision_loss, reason = "bytes and error counts stay below 2^53")]

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;

use super::message::{Reading, UTILIZATION};

type Call = fn(&Device) -> Result<u32, NvmlError>;

/// The fields that are one call each: what NVML is asked for, the metric, and how to convert.
type Gauge = (&'static str, Call, &'static str, fn(f64) -> f64);

const GAUGES: [Gauge; 5] = [
    ("power", |gpu| gpu.power_usage(), "gpu_power_watts", |milli| milli / 1e3),
    ("power limit", |gpu| gpu.enforced_power_limit(), "gpu_power_limit_watts", |milli| milli / 1e3),
    (
        "temperature",
        |gpu| gpu.temperature(TemperatureSensor::Gpu),
        "gpu_temperature_celsius",
        |c| c,
    ),
    ("SM clock", |gpu| gpu.clock_info(Clock::SM), "gpu_sm_clock_hertz", |mega| mega * 1e6),
    ("memory clock", |gpu| gpu.clock_info(Clock::Memory), "gpu_memory_clock_hertz", |m| m * 1e6),
];

/// Being idle and driving a display also lower the clocks, but cost a job nothing.
const THROTTLES: [(ThrottleReasons, &str); 7] = [
    (ThrottleReasons::SW_POWER_CAP, "gpu_throttle_power_cap_ratio"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "gpu_throttle_sw_thermal_ratio"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "gpu_throttle_hw_thermal_ratio"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "gpu_throttle_power_brake_ratio"),
    (ThrottleReasons::HW_SLOWDOWN, "gpu_throttle_hw_slowdown_ratio"),
    (ThrottleReasons::SYNC_BOOST, "gpu_throttle_sync_boost_ratio"),
    (ThrottleReasons::APPLICATIONS_CLOCKS_SETTING, "gpu_throttle_clock_setting_ratio"),
];

const ECC: [(MemoryError, &str); 2] = [
    (MemoryError::Corrected, "gpu_ecc_corrected_errors"),
    (MemoryError::Uncorrected, "gpu_ecc_uncorrected_errors"),
];

/// A device, and what its last reading left to compare with.
pub struct Gpu<'nvml> {
    index: u32,
    device: Device<'nvml>,
    ecc_totals: BTreeMap<&'static str, u64>,
    /// The time of the newest sample of a process's utilization. `None` before the first reading.
    newest_sample: Option<u64>,
}

fn ratio(percent: u32) -> f64 {
    f64::from(percent) / 100.0
}

impl<'nvml> Gpu<'nvml> {
    pub fn new(index: u32, device: Device<'nvml>) -> Self {
        Self { index, device, ecc_totals: BTreeMap::new(), newest_sample: None }
    }

    pub fn read(&mut self) -> Reading {
        let mut reading = Reading::of(self.index);
        self.add_gauges(&mut reading);
        self.add_ecc_errors(&mut reading);
        self.add_processes(&mut reading);
        self.add_process_utilization(&mut reading);
        reading
    }

    fn add_gauges(&self, reading: &mut Reading) {
        let mut gauges = Vec::new();
        if let Some(busy) = reading.answer("utilization", self.device.utilization_rates()) {
            gauges.push((UTILIZATION, ratio(busy.gpu)));
            gauges.push(("gpu_memory_utilization_ratio", ratio(busy.memory)));
        }
        if let Some(memory) = reading.answer("memory", self.device.memory_info()) {
            gauges.push(("gpu_memory_used_bytes", memory.used as f64));
            gauges.push(("gpu_memory_total_bytes", memory.total as f64));
        }
        for (field, call, name, convert) in GAUGES {
            let value = reading.answer(field, call(&self.device));
            gauges.extend(value.map(|value| (name, convert(value.into()))));
        }
        if let Some(now) =
            reading.answer("throttle reasons", self.device.current_throttle_reasons())
        {
            gauges.extend(THROTTLES.map(|(reason, name)| (name, now.contains(reason).into())));
        }
        reading.gauges.extend(gauges.into_iter().map(|(name, value)| (name.to_owned(), value)));
    }

    /// Errors from before the first reading have no known time, so they are not counted.
    fn add_ecc_errors(&mut self, reading: &mut Reading) {
        for (kind, name) in ECC {
            let total = self.device.total_ecc_errors(kind, EccCounter::Volatile);
            if let Some(total) = reading.answer("ECC errors", total)
                && let Some(before) = self.ecc_totals.insert(name, total)
            {
                // A total that fell was cleared, and has counted from zero since.
                let new = total.checked_sub(before).unwrap_or(total);
                reading.deltas.insert(name.to_owned(), new as f64);
            }
        }
    }

    fn add_processes(&self, reading: &mut Reading) {
        let listed = reading.answer("processes", self.device.running_compute_processes());
        for process in listed.unwrap_or_default() {
            // Under MIG a process is listed once for each instance that it uses.
            let gauges = reading.processes.entry(process.pid).or_default();
            gauges.insert("gpu_process_count".to_owned(), 1.0);
            if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
                *gauges.entry("gpu_process_memory_bytes".to_owned()).or_default() += bytes as f64;
            }
        }
    }

    fn add_process_utilization(&mut self, reading: &mut Reading) {
        let samples = match self.device.process_utilization_stats(self.newest_sample) {
            Err(NvmlError::NotFound) => Ok(Vec::new()),
            answer => answer,
        };
        let Some(samples) = reading.answer("utilization by process", samples) else { return };
        let newest = samples.iter().map(|sample| sample.timestamp).max().max(self.newest_sample);
        // The first answer is all that the driver has kept, however old.
        let is_first = self.newest_sample.replace(newest.unwrap_or(0)).is_none();
        // NVML leaves out a process that did nothing. But no samples at all from a busy device
        // only means that none has been taken since the last reading.
        if is_first || (samples.is_empty() && reading.gauges.get(UTILIZATION) != Some(&0.0)) {
            return;
        }
        for (pid, gauges) in &mut reading.processes {
            let own = samples.iter().filter(|sample| sample.pid == *pid);
            let (sum, count) =
                own.fold((0.0, 0), |(sum, count), sample| (sum + ratio(sample.sm_util), count + 1));
            let mean = sum / f64::from(count.max(1));
            if mean <= 1.0 {
                gauges.insert("gpu_process_utilization_ratio".to_owned(), mean);
            }
        }
    }
}
