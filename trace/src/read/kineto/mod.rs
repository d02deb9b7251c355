//! Chrome traces from torch.profiler.
#![allow(clippy::pedantic, reason = "a first reader, to be replaced")]

use std::io::BufRead;

use serde_json::Value;

use crate::intervals::Span;
use crate::timeline::*;
use crate::{Nanos, Problem};

pub(super) fn read(bytes: &mut dyn BufRead) -> Result<Timeline, Problem> {
    let mut all = Vec::new();
    bytes.read_to_end(&mut all)?;
    let root: Value =
        serde_json::from_slice(&all).map_err(|e| Problem::NotATrace(e.to_string()))?;
    let events = root.get("traceEvents").unwrap_or(&root).as_array().ok_or(Problem::Empty)?;
    let mut b = Builder::default();
    let small = |v: &Value| v.as_u64().map(|n| n as u32);
    b.timeline.source.rank = small(&root["distributedInfo"]["rank"]);
    b.timeline.source.world_size = small(&root["distributedInfo"]["world_size"]);
    for d in root["deviceProperties"].as_array().into_iter().flatten() {
        b.timeline.devices.push(Device {
            id: small(&d["id"]).unwrap_or(0),
            name: d["name"].as_str().unwrap_or("").into(),
            multiprocessors: small(&d["numSms"]),
            memory_bytes: d["totalGlobalMem"].as_u64(),
        });
    }
    let time = |v: &Value| {
        v.as_i64()
            .map_or_else(|| Nanos::from_f64(v.as_f64().unwrap_or(0.0) * 1000.0), Nanos::from_micros)
    };
    let id = |v: &Value| v.to_string().replace('"', "");
    for (place, e) in (0..).zip(events) {
        let (a, span) = (&e["args"], Span::lasting(time(&e["ts"]), time(&e["dur"])));
        let name = b.name(e["name"].as_str().unwrap_or(""));
        if e["name"] == "[memory]" && a["Device Type"] == 1 {
            let thread = Some(b.thread(&id(&e["pid"]), &id(&e["tid"])));
            b.timeline.memory.push(MemorySample {
                time: span.start,
                device: small(&a["Device Id"]).unwrap_or(0),
                thread,
                address: a["Addr"].as_u64(),
                change: a["Bytes"].as_i64(),
                allocated: a["Total Allocated"].as_u64(),
                reserved: a["Total Reserved"].as_u64(),
                out_of_memory: false,
            });
        }
        if e["ph"] != "X" {
            continue;
        }
        let correlation = a["correlation"].as_u64();
        let device = small(&a["device"]).or(small(&e["pid"])).unwrap_or(0);
        let kind = match e["cat"].as_str().unwrap_or("") {
            "kernel" | "Kernel" => Ok(WorkKind::Kernel),
            "gpu_memcpy" | "Memcpy" => Ok(WorkKind::Copy),
            "gpu_memset" | "Memset" => Ok(WorkKind::Memset),
            "cuda_runtime" | "cuda_driver" | "Runtime" => Err(HostKind::Call),
            "cpu_op" | "Operator" => Err(HostKind::Operator),
            "python_function" => Err(HostKind::Python),
            "user_annotation" => Err(HostKind::Annotation),
            "gpu_user_annotation" => {
                b.timeline.device_marks.push(DeviceMark { span, name, device });
                continue;
            }
            _ => continue,
        };
        match kind {
            Ok(kind) => {
                let dims = |v: &Value| Some([small(&v[0])?, small(&v[1])?, small(&v[2])?]);
                let mut text = |key: &str| a[key].as_str().map(|t| b.name(t));
                let collective = text("Collective name").map(|operation| {
                    Box::new(Collective {
                        operation: Some(operation),
                        group: text("Process Group Name"),
                        group_ranks: text("Process Group Ranks"),
                        group_size: small(&a["Group size"]),
                        bytes: None,
                    })
                });
                let detail = b.detail(Detail {
                    bytes: a["bytes"].as_u64(),
                    grid: dims(&a["grid"]),
                    block: dims(&a["block"]),
                    registers: small(&a["registers per thread"]),
                    shared_bytes: small(&a["shared memory"]),
                    blocks_per_sm: a["blocks per SM"].as_f64().map(|n| n as f32),
                    occupancy_percent: a["est. achieved occupancy %"].as_f64().map(|n| n as f32),
                    operator: None,
                    collective,
                });
                b.work(
                    Work {
                        span,
                        name,
                        kind,
                        device,
                        stream: a["stream"].as_u64().unwrap_or(0),
                        launch: None,
                        place,
                        detail,
                    },
                    correlation,
                );
            }
            Err(kind) => {
                let thread = b.thread(&id(&e["pid"]), &id(&e["tid"]));
                b.host(
                    HostEvent { span, name, kind, thread, parent: None, place },
                    correlation.filter(|_| kind == HostKind::Call),
                );
            }
        }
    }
    Ok(b.finish())
}
