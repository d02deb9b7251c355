//! Xid errors. They are waited for, not polled: one often ends the job, and the child with it.

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet};

use super::child::PERIOD;
use super::message::Reading;

const ERRORS: &str = "gpu_xid_errors";

/// Each device has a set of its own, because a failed registration frees the whole set.
pub fn subscribe<'nvml>(device: &Device<'nvml>) -> Result<EventSet<'nvml>, NvmlError> {
    let set = device.nvml().create_event_set()?;
    device.register_events(EventTypes::CRITICAL_XID_ERROR, set).map_err(|failed| failed.error)
}

/// The next error, or a count of zero if none comes for a while.
pub fn wait(gpu: u32, events: &EventSet) -> Reading {
    let mut reading = Reading::of(gpu);
    match events.wait(PERIOD.as_millis().try_into().unwrap_or(u32::MAX)) {
        Ok(event) => {
            reading.deltas.insert(ERRORS.to_owned(), 1.0);
            if let Some(XidError::Value(code)) = event.event_data {
                reading.deltas.insert(format!("gpu_xid_{code}_errors"), 1.0);
            }
        }
        Err(NvmlError::Timeout) => {
            reading.deltas.insert(ERRORS.to_owned(), 0.0);
        }
        // A device that has fallen off the bus fails at once, every time.
        Err(_) => std::thread::sleep(PERIOD),
    }
    // Bounds the cost of a storm of errors, and of a wait that keeps returning early.
    std::thread::sleep(PERIOD / 100);
    reading
}
