//! A profile as a pprof file.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

use super::{GPU_MAPPING, LINUX_MAPPING, PYTHON_MAPPING, SAMPLES, schema};
use crate::time::Range;
use crate::{FrameKind, Node, Profile, Unit, Weight};

/// Writes gzipped pprof with two sample types: the observations, then the values.
pub fn write(profile: &Profile, range: Option<Range>) -> Vec<u8> {
    write_diff(profile, &BTreeMap::new(), range)
}

/// The same, less a baseline on the profile's own stacks.
pub(crate) fn write_diff(
    profile: &Profile,
    baseline: &BTreeMap<Node, Weight>,
    range: Option<Range>,
) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let written = encoder.write_all(&build(profile, baseline, range).encode_to_vec());
    written.and_then(|()| encoder.finish()).expect("a Vec accepts every write")
}

fn build(
    profile: &Profile,
    baseline: &BTreeMap<Node, Weight>,
    range: Option<Range>,
) -> schema::Profile {
    let mut file = schema::Profile::default();
    let mut strings = IndexSet::from([""]);
    let mut text = |text| strings.insert_full(text).0 as u64;
    let unit = match profile.profile_type.unit() {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Count => "count",
        Unit::Bytes => "bytes",
    };
    for (name, unit) in [(SAMPLES, "count"), (profile.profile_type.name(), unit)] {
        file.sample_types.push(schema::ValueType { name: text(name), unit: text(unit) });
    }
    file.default_sample_type = text(profile.profile_type.name());

    let (mut mappings, mut functions) = (IndexSet::new(), IndexSet::new());
    for (id, frame) in (1..).zip(profile.stacks.frames()) {
        let (mapping, source) = match frame.kind {
            FrameKind::Python => (PYTHON_MAPPING, frame.file.as_str()),
            FrameKind::Gpu => (GPU_MAPPING, ""),
            FrameKind::Linux => (LINUX_MAPPING, ""),
            FrameKind::Native | FrameKind::Marker | FrameKind::Other => (frame.file.as_str(), ""),
        };
        let mapping = mappings.insert_full((text(mapping), text(&frame.build_id))).0;
        let function = functions.insert_full((text(&frame.name), text(source))).0;
        let lines =
            vec![schema::Line { function_id: function as u64 + 1, line: frame.line.into() }];
        file.locations.push(schema::Location {
            id,
            mapping_id: mapping as u64 + 1,
            address: 0,
            lines,
        });
    }
    file.mappings.extend((1..).zip(mappings).map(|(id, (file, build_id))| schema::Mapping {
        id,
        file,
        build_id,
        has_functions: true,
        ..schema::Mapping::default()
    }));
    // With no system name, pprof shows the name as it is and does not shorten templates.
    file.functions.extend((1..).zip(functions).map(|(id, (name, file))| schema::Function {
        id,
        name,
        system_name: 0,
        file,
    }));
    let sample = |node: Node, weight: Weight, sign: i64, labels| schema::Sample {
        location_ids: profile.stacks.ancestry(node).map(|frame| frame.index() as u64 + 1).collect(),
        values: [weight.observations, weight.value]
            .map(|value| sign * value.try_into().unwrap_or(i64::MAX))
            .into(),
        labels,
    };
    file.samples
        .extend(profile.weights.iter().map(|(node, weight)| sample(*node, *weight, 1, vec![])));
    for (node, weight) in baseline {
        // pprof gives percentages of the samples that have this label.
        let label = schema::Label { key: text("pprof::base"), text: text("true") };
        file.samples.push(sample(*node, *weight, -1, vec![label]));
    }
    file.strings = strings.into_iter().map(Vec::from).collect();
    if let Some(range) = range {
        file.start_unix_nanos = range.from().unix_nanos();
        file.duration_nanos = range.to().unix_nanos() - file.start_unix_nanos;
    }
    file
}
