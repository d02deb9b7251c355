//! Reads a profile from a file in any known format, within limits that hold for all of them.

use std::borrow::Cow;
use std::io::Read;
use std::time::Duration;

use flate2::bufread::MultiGzDecoder;

use crate::folded::{self, FoldedError};
use crate::pprof::{self, PprofError};
use crate::{Batch, Profile, ProfileType};

/// The largest file, once decompressed.
pub const MAX_BYTES: usize = Batch::MAX_BYTES;
/// The most nodes in a file's tree of stacks.
pub const MAX_NODES: usize = 4_000_000;

/// What a file held.
#[derive(Clone, Debug)]
pub struct Imported {
    /// Its stacks and values.
    pub profile: Profile,
    /// How long it was recorded for, where it says.
    pub duration: Option<Duration>,
}

/// Why a file cannot be decompressed.
#[derive(Debug, thiserror::Error)]
pub enum InflateError {
    /// The gzip stream is damaged or cut short.
    #[error("the file is not valid gzip: {0}")]
    Damaged(#[from] std::io::Error),
    /// The file grows past the limit.
    #[error("the file is larger than {} MiB once decompressed; split it", MAX_BYTES >> 20)]
    TooLarge,
}

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// It cannot be decompressed.
    #[error(transparent)]
    Inflate(#[from] InflateError),
    /// It is text, but not folded stacks.
    #[error(transparent)]
    Folded(#[from] FoldedError),
    /// It is not text, and not pprof.
    #[error(transparent)]
    Pprof(#[from] PprofError),
}

/// Reads folded stacks or pprof, gzipped or not. `sample_type` is as for [`pprof::read`].
pub fn read(
    bytes: &[u8],
    profile_type: ProfileType,
    sample_type: Option<&str>,
) -> Result<Imported, ImportError> {
    let bytes = inflate(bytes)?;
    // Every pprof file has a zero byte, in its empty first string. Of text, only UTF-16 has.
    if bytes.contains(&0) && !matches!(*bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Ok(pprof::read(&bytes, profile_type, sample_type)?);
    }
    Ok(Imported { profile: folded::read(&bytes, profile_type)?, duration: None })
}

/// Undoes gzip, if there is any.
pub(crate) fn inflate(bytes: &[u8]) -> Result<Cow<'_, [u8]>, InflateError> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes.into());
    }
    let mut inflated = Vec::new();
    MultiGzDecoder::new(bytes).take(MAX_BYTES as u64 + 1).read_to_end(&mut inflated)?;
    if inflated.len() > MAX_BYTES { Err(InflateError::TooLarge) } else { Ok(inflated.into()) }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;
    use warpwatch_testbed::{Tool, require};

    use super::*;
    use crate::ProfileType::{Cpu, GpuAlloc, GpuLaunches, OffCpu};

    fn gzip(plain: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        GzEncoder::new(plain, Compression::fast()).read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn gzipped_text_is_read_unless_it_is_cut_short_or_too_large() {
        let bytes = gzip(&b"a;b 7\n"[..]);
        assert_eq!(read(&bytes, Cpu, None).unwrap().profile.total().value, 7);
        assert!(matches!(inflate(&bytes[..bytes.len() - 4]), Err(InflateError::Damaged(_))));
        let bomb = gzip(std::io::repeat(b'\n').take(1 << 20)).repeat(65);
        assert!(matches!(inflate(&bomb), Err(InflateError::TooLarge)));
    }

    /// The totals were summed from the files by a separate reader, written in Python.
    #[test]
    fn other_profilers_files_go_in_and_come_out_with_their_totals() {
        let corpus = require!(Tool::Corpus);
        for (file, profile_type, sample_type, total) in [
            ("folded/pyspy_flameshow.folded", Cpu, None, 334),
            ("folded/recursive.folded", Cpu, None, 190),
            ("pprof/go_alloc_objects.pb.gz", GpuAlloc, None, 116_044_559_690),
            ("pprof/go_cpu.pb.gz", Cpu, None, 690_000_000),
            ("pprof/go_fgprof.pb.gz", OffCpu, None, 2_104_393_918_350),
            ("pprof/go_goroutine.pb.gz", GpuLaunches, None, 37),
            ("pprof/go_heap.pb.gz", GpuAlloc, None, 13_434_904),
            ("pprof/go_heap.pb.gz", GpuAlloc, Some("alloc_space"), 62_242_195_537_069),
            ("pprof/go_labels.pb.gz", GpuLaunches, None, 462),
            ("pprof/sample_cpu.pb.gz", Cpu, None, 1_760_000_000),
        ] {
            let bytes = std::fs::read(corpus.join(file)).unwrap();
            let profile = read(&bytes, profile_type, sample_type).unwrap().profile;
            assert_eq!(profile.total().value, total, "{file}");
            for written in [pprof::write(&profile, None), folded::write(&profile).into_bytes()] {
                let again = read(&written, profile_type, None).unwrap().profile;
                assert_eq!(folded::write(&again), folded::write(&profile), "{file}");
            }
        }
    }
}
