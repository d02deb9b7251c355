//! One look at NVML, for a person.

use std::collections::BTreeMap;
use std::time::Duration;

use super::link::{Link, START_LIMIT};
use super::message::{Message, NvmlFailure};

/// What NVML gives on this node.
#[derive(Clone, Debug, Default)]
pub struct NvmlReport {
    /// The name or path by which the library was loaded.
    pub library: String,
    /// Such as `595.45.04`.
    pub driver_version: Option<String>,
    /// The devices, by NVML's index.
    pub devices: BTreeMap<u32, NvmlDevice>,
    /// False in a PID namespace other than the host's, where no figure is joined to a process.
    pub joins_processes: bool,
}

/// What NVML gives for one device.
#[derive(Clone, Debug, Default)]
pub struct NvmlDevice {
    /// The model.
    pub name: Option<String>,
    /// Such as `GPU-8a1f…`.
    pub uuid: Option<String>,
    /// The gauges that it gave, by metric name.
    pub gauges: BTreeMap<String, f64>,
    /// The host's pids of the processes that have a context on it.
    pub processes: Vec<u32>,
    /// The fields that it did not give, each with NVML's reason.
    pub unsupported: BTreeMap<String, String>,
}

/// Reads every device once, in a child process, and gives up after a minute.
pub fn probe_nvml() -> Result<NvmlReport, NvmlFailure> {
    let mut link = Link::start(START_LIMIT)?;
    let report = first_round(&mut link);
    link.kill_within(Duration::from_secs(2));
    report
}

fn first_round(link: &mut Link) -> Result<NvmlReport, NvmlFailure> {
    let mut report =
        NvmlReport { joins_processes: crate::kernel::has_host_pids(), ..Default::default() };
    loop {
        match link.next()? {
            Some(Message::Opened { library, driver_version }) => {
                (report.library, report.driver_version) = (library, driver_version);
            }
            Some(Message::Found { gpu, name, uuid }) => {
                report.devices.insert(gpu, NvmlDevice { name, uuid, ..NvmlDevice::default() });
            }
            Some(Message::Read(reading)) => {
                let device = report.devices.entry(reading.gpu).or_default();
                device.gauges.extend(reading.gauges);
                device.processes.extend(reading.processes.into_keys());
                device.unsupported.extend(reading.missing);
            }
            Some(Message::RoundEnded) => return Ok(report),
            _ => {}
        }
    }
}
