//! What NVML gives on this node.

use warpwatch_agent::{NvmlDevice, NvmlFailure};

use super::report::{Report, Verdict};

/// Reports each device. `job` is a process that is using one, so NVML must work and should list it.
pub fn check(report: &mut Report, job: Option<u32>) {
    report.section("NVML");
    let nvml = match warpwatch_agent::probe_nvml() {
        Ok(nvml) => nvml,
        Err(failure) => {
            let is_absent = matches!(failure, NvmlFailure::NoLibrary(_));
            let verdict =
                if is_absent || job.is_none() { Verdict::Limited } else { Verdict::Broken };
            return report.line(verdict, "no GPU metrics", failure);
        }
    };
    let version = nvml.driver_version.as_deref().unwrap_or("of unknown version");
    report.line(Verdict::Works, &nvml.library, format!("driver {version}"));
    if nvml.devices.is_empty() {
        report.line(Verdict::Limited, "devices", "it lists none; check nvidia-smi");
    }
    for (index, device) in &nvml.devices {
        check_device(report, *index, device);
    }
    if !nvml.joins_processes {
        let fix = "their figures need the host's PID namespace; run the agent in it";
        report.line(Verdict::Limited, "processes", fix);
    } else if let Some(pid) = job {
        let used = nvml.devices.iter().find(|(_, device)| device.processes.contains(&pid));
        if let Some((index, _)) = used {
            report.line(Verdict::Works, "processes", format!("the job is on GPU {index}"));
        } else {
            let finding = "the job is not listed, so jobs will have no figures of their own";
            report.line(Verdict::Limited, "processes", finding);
        }
    }
}

fn check_device(report: &mut Report, index: u32, device: &NvmlDevice) {
    let subject = format!("GPU {index} ({})", device.name.as_deref().unwrap_or("unknown model"));
    if !device.gauges.is_empty() {
        report.line(Verdict::Works, &subject, format!("{} gauges", device.gauges.len()));
    }
    if !device.unsupported.is_empty() {
        let fields = device.unsupported.iter().map(|(field, reason)| format!("{field} ({reason})"));
        let fields = fields.collect::<Vec<_>>().join(", ");
        report.line(Verdict::Limited, &subject, format!("lacks {fields}"));
    }
}
