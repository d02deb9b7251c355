//! A pprof file as a profile.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use prost::Message;

use super::{GPU_MAPPING, LINUX_MAPPING, PYTHON_MAPPING, SAMPLES, schema};
use crate::import::{self, Imported, InflateError, MAX_BYTES, MAX_NODES};
use crate::time::excerpt;
use crate::{Frame, FrameIndex, Node, Profile, ProfileType, Stacks, Unit, Weight};

/// Why a pprof file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum PprofError {
    /// The file cannot be decompressed.
    #[error(transparent)]
    Inflate(#[from] InflateError),
    /// The bytes are not a protobuf `Profile`.
    #[error("the file is not pprof: {0}")]
    Encoding(#[from] prost::DecodeError),
    /// The file's tables contradict each other.
    #[error("the pprof file is damaged: {0}")]
    Inconsistent(&'static str),
    /// No sample type that was asked for is in the unit of the profile type.
    #[error(
        "the pprof file holds {held}, and nothing asked for is in the unit of {wanted}; choose another type or sample type"
    )]
    NoSuchValues {
        /// The profile type to be filled.
        wanted: ProfileType,
        /// The file's sample types and units.
        held: String,
    },
    /// A value is below zero.
    #[error(
        "the pprof file has negative values, as a difference does; send the profiles themselves"
    )]
    Negative,
    /// A stack is deeper than the limit.
    #[error("the pprof file has a stack of more than {} frames", Stacks::MAX_DEPTH)]
    TooDeep,
    /// The frames, stacks or values grow past their limits.
    #[error("the pprof file is too large once expanded; split it")]
    TooLarge,
}

/// Reads pprof, gzipped or not. The labels of its samples are left out.
///
/// The values are those of `sample_type`. Without one, they are those of the file's default
/// sample type if it is in the unit of `profile_type`, and otherwise of the last one that is.
pub fn read(
    bytes: &[u8],
    profile_type: ProfileType,
    sample_type: Option<&str>,
) -> Result<Imported, PprofError> {
    let file = schema::Profile::decode(&*import::inflate(bytes)?)?;
    let columns = Columns::choose(&file, profile_type, sample_type)?;
    let mut profile = Profile::new(profile_type);
    let locations = read_locations(&file, &mut profile.stacks)?;
    // One byte can name a location with many inlined frames, so the work needs its own bound.
    let (mut room, mut total) = (MAX_BYTES, 0_u64);
    for sample in &file.samples {
        let weight = columns.weight(sample)?;
        total = total.checked_add(weight.value).ok_or(PprofError::TooLarge)?;
        if weight == Weight::default() {
            continue;
        }
        let (mut node, mut depth) = (Node::ROOT, 0);
        for id in sample.location_ids.iter().rev() {
            let frames =
                locations.get(id).ok_or(PprofError::Inconsistent("a location is missing"))?;
            depth += frames.len();
            if depth > Stacks::MAX_DEPTH {
                return Err(PprofError::TooDeep);
            }
            node = frames.iter().fold(node, |parent, frame| profile.stacks.child(parent, *frame));
        }
        room = (room.checked_sub(depth))
            .filter(|_| profile.stacks.node_count() <= MAX_NODES)
            .ok_or(PprofError::TooLarge)?;
        *profile.weights.entry(node).or_default() += weight;
    }
    let nanos = u64::try_from(file.duration_nanos).ok().filter(|nanos| *nanos > 0);
    Ok(Imported { profile, duration: nanos.map(Duration::from_nanos) })
}

fn text(file: &schema::Profile, index: u64) -> Result<Cow<'_, str>, PprofError> {
    let bytes = usize::try_from(index).ok().and_then(|index| file.strings.get(index));
    Ok(String::from_utf8_lossy(bytes.ok_or(PprofError::Inconsistent("a string is missing"))?))
}

/// How many of `unit` make one of pprof's unit.
fn scale(pprof_unit: &str, unit: Unit) -> Option<u64> {
    match (unit, pprof_unit) {
        (Unit::Nanoseconds, "nanoseconds" | "ns")
        | (Unit::Count, "count")
        | (Unit::Bytes, "bytes") => Some(1),
        (Unit::Nanoseconds, "microseconds" | "us") => Some(1_000),
        (Unit::Nanoseconds, "milliseconds" | "ms") => Some(1_000_000),
        (Unit::Nanoseconds, "seconds" | "s") => Some(1_000_000_000),
        _ => None,
    }
}

/// Where a sample's weight is among its values.
struct Columns {
    value: usize,
    scale: u64,
    observations: Option<usize>,
}

impl Columns {
    const MAX_COUNT: usize = 64;

    fn choose(
        file: &schema::Profile,
        wanted: ProfileType,
        named: Option<&str>,
    ) -> Result<Self, PprofError> {
        if !(1..=Self::MAX_COUNT).contains(&file.sample_types.len()) {
            return Err(PprofError::Inconsistent("it has no sample types, or too many"));
        }
        let short = |index| text(file, index).map(|text| excerpt(&text));
        let types = (file.sample_types.iter())
            .map(|one| Ok((short(one.name)?, short(one.unit)?)))
            .collect::<Result<Vec<_>, PprofError>>()?;
        let default = short(file.default_sample_type)?;
        let observations = types.iter().position(|(name, unit)| name == SAMPLES && unit == "count");
        let direct = (types.iter().enumerate())
            .filter(|(_, (name, _))| named.is_none_or(|named| named == name))
            .filter_map(|(at, (name, unit))| {
                Some((*name == default, at, scale(unit, wanted.unit())?))
            })
            .max()
            .map(|(_, at, scale)| (at, scale));
        let by_period = || {
            let unit = scale(&short(file.period_type?.unit).ok()?, wanted.unit())?;
            let period = u64::try_from(file.period).ok().filter(|period| *period > 0)?;
            let at = observations.filter(|_| named.is_none_or(|named| named == SAMPLES))?;
            Some((at, period.checked_mul(unit)?))
        };
        let (value, scale) = direct.or_else(by_period).ok_or_else(|| {
            let held: Vec<_> = types
                .iter()
                .map(|(name, unit)| format!("{:?}", format!("{name}/{unit}")))
                .collect();
            PprofError::NoSuchValues { wanted, held: held.join(", ") }
        })?;
        Ok(Self { value, scale, observations })
    }

    fn weight(&self, sample: &schema::Sample) -> Result<Weight, PprofError> {
        let column = |at: usize| {
            let value =
                sample.values.get(at).ok_or(PprofError::Inconsistent("a value is missing"))?;
            u64::try_from(*value).map_err(|_| PprofError::Negative)
        };
        Ok(Weight {
            value: column(self.value)?.checked_mul(self.scale).ok_or(PprofError::TooLarge)?,
            observations: self.observations.map_or(Ok(0), column)?,
        })
    }
}

/// Each location's frames, root first.
fn read_locations(
    file: &schema::Profile,
    stacks: &mut Stacks,
) -> Result<HashMap<u64, Vec<FrameIndex>>, PprofError> {
    let mappings: HashMap<_, _> = file.mappings.iter().map(|one| (one.id, *one)).collect();
    let functions: HashMap<_, _> = file.functions.iter().map(|one| (one.id, one)).collect();
    // Many locations can name one long string.
    let mut room = 4 * MAX_BYTES;
    let mut text = |index| {
        let text = text(file, index)?;
        room = room.checked_sub(text.len() + size_of::<String>()).ok_or(PprofError::TooLarge)?;
        Ok::<_, PprofError>(text)
    };
    let mut locations = HashMap::new();
    for location in &file.locations {
        let mapping = mappings.get(&location.mapping_id).copied().unwrap_or_default();
        let (path, build_id) = (text(mapping.file)?, text(mapping.build_id)?);
        let name = path.rsplit('/').next().unwrap_or_default();
        // Each inlined frame copies this, and no real file name is longer.
        let library = &name[..name.floor_char_boundary(255)];
        let mut frames = Vec::new();
        for line in location.lines.iter().rev() {
            let function = (functions.get(&line.function_id))
                .ok_or(PprofError::Inconsistent("a function is missing"))?;
            let name = text(if function.name == 0 { function.system_name } else { function.name })?;
            if !name.is_empty() {
                let (source, line) = (text(function.file)?, line.line.try_into().unwrap_or(0));
                frames.push(stacks.intern(&named_frame(&name, &source, line, library, &build_id)));
            }
        }
        if frames.is_empty() {
            let offset = location
                .address
                .wrapping_sub(mapping.memory_start)
                .wrapping_add(mapping.file_offset);
            frames.push(stacks.intern(&Frame::unnamed_native(offset, library, &*build_id)));
        }
        locations.insert(location.id, frames);
    }
    Ok(locations)
}

fn named_frame(name: &str, source: &str, line: u32, library: &str, build_id: &str) -> Frame {
    match library {
        _ if library == PYTHON_MAPPING || source.as_bytes().ends_with(b".py") => {
            Frame::python(name, source, line)
        }
        GPU_MAPPING => Frame::gpu(name),
        LINUX_MAPPING => Frame::linux(name),
        "" => Frame::parse(name),
        _ if name.starts_with("0x") => {
            Frame { build_id: excerpt(build_id), ..Frame::native(name, library) }
        }
        _ => Frame::native(name, library),
    }
}
