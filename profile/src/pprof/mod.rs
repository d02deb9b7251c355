//! The pprof format: gzipped protobuf, as `go tool pprof` reads it.
//!
//! pprof has no kinds of frame, so a frame's mapping carries its kind.

mod read;
mod write;

#[allow(clippy::pedantic, clippy::allow_attributes_without_reason, reason = "generated code")]
mod schema {
    include!(concat!(env!("OUT_DIR"), "/pprof.rs"));
}

pub use read::{PprofError, read};
pub use write::write;
pub(crate) use write::write_diff;

const PYTHON_MAPPING: &str = "[python]";
const GPU_MAPPING: &str = "[gpu]";
/// The name that perf gives to the kernel's mapping.
const LINUX_MAPPING: &str = "[kernel.kallsyms]";
/// The sample type that counts observations.
const SAMPLES: &str = "samples";

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use prost::Message;

    use super::*;
    use crate::time::{Range, Time};
    use crate::{Frame, Profile, ProfileType, Weight, import};

    fn example(profile_type: ProfileType) -> Profile {
        let mut profile = Profile::new(profile_type);
        let frames = [
            Frame::other("thread 1"),
            Frame::python("<module>", "<string>", 3),
            Frame::native("at::mm", "libtorch.so"),
            Frame::unnamed_native(0x40, "libcuda.so", "ab12"),
            Frame::marker(Frame::GAP),
            Frame::linux("do_syscall_64"),
            Frame::gpu("saxpy<float>"),
        ];
        profile.add(&frames, Weight { value: 700, observations: 7 });
        profile.add(&frames[..2], Weight { value: 20, observations: 1 });
        profile.add([], Weight { value: 1, observations: 1 });
        profile
    }

    fn by_path(profile: &Profile) -> BTreeMap<Vec<&Frame>, Weight> {
        profile.weights.iter().map(|(node, weight)| (profile.stacks.path(*node), *weight)).collect()
    }

    fn encoded() -> Vec<u8> {
        import::inflate(&write(&example(ProfileType::Cpu), None)).unwrap().into_owned()
    }

    #[test]
    fn every_kind_of_frame_and_every_type_comes_back() {
        let range = Range::parse("now-1m", "now", Time::now()).unwrap();
        for profile_type in ProfileType::ALL {
            let written = example(profile_type);
            let found = read(&write(&written, Some(range)), profile_type, None).unwrap();
            assert_eq!(by_path(&found.profile), by_path(&written));
            assert_eq!(found.duration, Some(Duration::from_mins(1)));
        }
    }

    #[test]
    fn values_in_another_unit_are_refused_with_what_the_file_holds() {
        let error = read(&encoded(), ProfileType::GpuCopy, None).unwrap_err().to_string();
        assert!(error.contains(r#""samples/count", "cpu/nanoseconds""#), "{error}");
    }

    #[test]
    fn counted_samples_become_time_through_the_period() {
        let mut file = schema::Profile::decode(encoded().as_slice()).unwrap();
        file.period_type = file.sample_types.pop();
        file.period = 1000;
        file.samples.iter_mut().for_each(|sample| sample.values.truncate(1));
        let found = read(&file.encode_to_vec(), ProfileType::Cpu, None).unwrap();
        assert_eq!(found.profile.total(), Weight { value: 9000, observations: 9 });
    }

    #[test]
    fn a_difference_of_profiles_is_refused() {
        let mut file = schema::Profile::decode(encoded().as_slice()).unwrap();
        file.samples[0].values[1] = -5;
        let error = read(&file.encode_to_vec(), ProfileType::Cpu, None).unwrap_err();
        assert!(matches!(error, PprofError::Negative), "{error}");
    }

    #[test]
    fn a_baseline_is_written_negative_and_labelled() {
        let profile = example(ProfileType::Cpu);
        let baseline = profile.weights.iter().take(1).map(|(node, weight)| (*node, *weight));
        let written = write_diff(&profile, &baseline.collect(), None);
        let file = schema::Profile::decode(&*import::inflate(&written).unwrap()).unwrap();
        let text = |at: u64| file.strings[usize::try_from(at).unwrap()].as_slice();
        let (baseline, current) = file.samples.split_last().unwrap();
        assert_eq!(baseline.values, [-1, -1]);
        assert_eq!(text(baseline.labels[0].key), b"pprof::base");
        assert_eq!(text(baseline.labels[0].text), b"true");
        assert!(current.iter().all(|sample| sample.labels.is_empty() && sample.values[1] > 0));
    }

    #[test]
    fn a_damaged_file_never_panics() {
        let (encoded, mut random) = (encoded(), fastrand::Rng::with_seed(4));
        let refused = (0..3000).filter(|_| {
            let mut damaged = encoded.clone();
            damaged[random.usize(..encoded.len())] = random.u8(..);
            read(&damaged, ProfileType::Cpu, None).is_err()
        });
        assert!(refused.count() > 500);
    }
}
