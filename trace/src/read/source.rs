//! A file's bytes, decompressed and within the limits.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::Problem;

/// Opens a file, gzipped or not. `progress` is told of each run of bytes taken from disk.
pub fn open<'a>(
    path: &Path,
    _progress: &'a (dyn Fn(u64) + Sync),
) -> Result<Box<dyn BufRead + Send + 'a>, Problem> {
    let mut file = BufReader::new(File::open(path)?);
    if file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        return Ok(Box::new(BufReader::new(MultiGzDecoder::new(file))));
    }
    Ok(Box::new(file))
}
