//! The only process that loads NVML. It reads every device once a second until it is killed.

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, set_parent_process_death_signal};

use super::device::Gpu;
use super::message::{Message, NvmlFailure, Reading};
use super::xid;
use crate::error::root_cause;

/// The hidden subcommand that must call [`run_nvml_child`].
pub const NVML_SUBCOMMAND: &str = "nvml-reader";

/// NVML itself works out utilization over a sixth of a second to a second.
pub(super) const PERIOD: Duration = Duration::from_secs(1);

/// Reads NVML for the process that started this one. It returns only if NVML does not start, or
/// if standard input is not a socket to that process.
pub fn run_nvml_child() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Not standard output, to which NVIDIA's libraries print warnings.
    let socket = Mutex::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let send = |message: Message| {
        let mut line = serde_json::to_vec(&message)?;
        line.push(b'\n');
        socket.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line)
    };
    // This fails if the agent died before the death signal was set.
    send(Message::Started)?;
    match open() {
        Err(failure) => send(Message::Failed(failure)),
        Ok((nvml, library, count)) => {
            send(Message::Opened { library, driver_version: nvml.sys_driver_version().ok() })?;
            thread::scope(|threads| {
                // The other threads may be inside NVML for good, so they cannot be waited for.
                let Err(_) = read_for_ever(&nvml, count, threads, &send);
                std::process::exit(1)
            })
        }
    }
}

/// The loader's own search, then where the GPU Operator's driver container is mounted.
fn library_paths() -> [String; 3] {
    let operator = "/run/nvidia/driver/usr";
    let debian = format!("{operator}/lib/{}-linux-gnu/", std::env::consts::ARCH);
    [String::new(), debian, format!("{operator}/lib64/")].map(|folder| folder + "libnvidia-ml.so.1")
}

/// The first library that starts, its path, and how many devices it has.
fn open() -> Result<(Nvml, String, u32), NvmlFailure> {
    let (mut refused, mut absent) = (None, None);
    for path in library_paths() {
        let nvml = Nvml::builder().lib_path(path.as_ref()).init();
        match nvml.and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
            Ok((count, nvml)) => return Ok((nvml, path, count)),
            Err(NvmlError::LibloadingError(error)) => absent.get_or_insert(root_cause(&error)),
            Err(error) => refused.get_or_insert(error.to_string()),
        };
    }
    Err(refused.map_or(NvmlFailure::NoLibrary(absent.unwrap_or_default()), NvmlFailure::Refused))
}

fn read_for_ever<'scope>(
    nvml: &'scope Nvml,
    count: u32,
    threads: &'scope thread::Scope<'scope, '_>,
    send: &'scope (impl Fn(Message) -> io::Result<()> + Sync),
) -> io::Result<Infallible> {
    let mut gpus = Vec::new();
    for gpu in 0..count {
        let mut setup = Reading::of(gpu);
        let device = setup.answer("everything", nvml.device_by_index(gpu));
        let name = device.as_ref().and_then(|device| device.name().ok());
        let uuid = device.as_ref().and_then(|device| device.uuid().ok());
        send(Message::Found { gpu, name, uuid })?;
        if let Some(device) = device {
            if let Some(events) = setup.answer("Xid errors", xid::subscribe(&device)) {
                threads
                    .spawn(move || while send(Message::Read(xid::wait(gpu, &events))).is_ok() {});
            }
            gpus.push(Gpu::new(gpu, device));
        }
        send(Message::Read(setup))?;
    }
    loop {
        // Each is sent at once, so a device that hangs does not take the earlier ones with it.
        for gpu in &mut gpus {
            send(Message::Read(gpu.read()))?;
        }
        send(Message::RoundEnded)?;
        thread::sleep(PERIOD);
    }
}
