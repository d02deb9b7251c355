//! What a profile measures.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a profile's values measure. The numbers are those of the wire and the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum ProfileType {
    /// Time on a CPU.
    Cpu = 1,
    /// Time blocked: I/O, locks, the GIL, queues.
    OffCpu = 2,
    /// Kernel launches and graph replays.
    GpuLaunches = 3,
    /// Host time inside CUDA calls that wait for the device.
    GpuWait = 4,
    /// Copies by direction.
    GpuCopy = 5,
    /// Device memory allocated.
    GpuAlloc = 6,
    /// NCCL calls by operation.
    Collectives = 7,
    /// Kernel run time, from bursts and imported traces.
    GpuTime = 8,
}

/// The unit of a profile's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Nanoseconds.
    #[serde(rename = "ns")]
    Nanoseconds,
    /// A number of events.
    Count,
    /// Bytes.
    Bytes,
}

impl ProfileType {
    /// Every type, in the order in which menus list them.
    pub const ALL: [Self; 8] = [
        Self::Cpu,
        Self::OffCpu,
        Self::GpuLaunches,
        Self::GpuWait,
        Self::GpuCopy,
        Self::GpuAlloc,
        Self::Collectives,
        Self::GpuTime,
    ];

    /// The name used in flags and URLs.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::OffCpu => "off_cpu",
            Self::GpuLaunches => "gpu_launches",
            Self::GpuWait => "gpu_wait",
            Self::GpuCopy => "gpu_copy",
            Self::GpuAlloc => "gpu_alloc",
            Self::Collectives => "collectives",
            Self::GpuTime => "gpu_time",
        }
    }

    /// The unit of this type's values.
    pub const fn unit(self) -> Unit {
        match self {
            Self::Cpu | Self::OffCpu | Self::GpuWait | Self::GpuTime => Unit::Nanoseconds,
            Self::GpuLaunches => Unit::Count,
            Self::GpuCopy | Self::GpuAlloc | Self::Collectives => Unit::Bytes,
        }
    }

    /// The type with this number, if this build knows it.
    pub fn from_number(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|known| *known as i32 == number)
    }
}

impl fmt::Display for ProfileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no profile type's.
#[derive(Debug, thiserror::Error)]
#[error("unknown profile type {0:?}; use one of {names}", names = ProfileType::ALL.map(ProfileType::name).join(", "))]
pub struct UnknownProfileType(String);

impl FromStr for ProfileType {
    type Err = UnknownProfileType;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|known| known.name() == name);
        known.ok_or_else(|| UnknownProfileType(name.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire;

    #[test]
    fn numbers_are_those_of_the_wire_schema() {
        for known in ProfileType::ALL {
            let on_wire = wire::ProfileType::try_from(known as i32).unwrap();
            assert_eq!(
                on_wire.as_str_name(),
                format!("PROFILE_TYPE_{}", known.name().to_uppercase())
            );
        }
    }

    #[test]
    fn an_unknown_name_is_answered_with_the_known_ones() {
        let message = "wall".parse::<ProfileType>().unwrap_err().to_string();
        assert!(
            message.starts_with("unknown profile type \"wall\"; use one of cpu, off_cpu,"),
            "{message}"
        );
    }
}
