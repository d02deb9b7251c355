//! Tells a finished trace from one that is still being written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const WORLD_SIZE: &[u8] = b"\"world_size\"";
/// How much of each part of the header is kept.
const HEADER_BYTES: usize = 1 << 20;

/// A trace whose last bracket has been written.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Whole {
    /// How many ranks its header says that there are.
    pub world_size: Option<usize>,
}

/// Follows brackets, and parses nothing: real traces are not always valid JSON.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a state of its own")]
struct Brackets {
    depth: i64,
    has_opened: bool,
    in_string: bool,
    is_escaped: bool,
    in_list: bool,
    /// What lies outside the top object's lists, which hold the events.
    header: Vec<u8>,
}

impl io::Write for Brackets {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            match byte {
                // No string holds a raw line break, so a stray quote misleads only until then.
                b'\n' => (self.in_string, self.is_escaped) = (false, false),
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => {
                    self.in_list |= byte == b'[' && self.depth <= 1;
                    (self.depth, self.has_opened) = (self.depth + 1, true);
                }
                b'}' | b']' => {
                    self.depth -= 1;
                    self.in_list &= !(byte == b']' && self.depth <= 1);
                }
                _ => {}
            }
            if !self.in_list && self.header.len() < HEADER_BYTES {
                self.header.push(byte);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn world_size(header: &[u8]) -> Option<usize> {
    let at = header.windows(WORLD_SIZE.len()).position(|window| window == WORLD_SIZE)?;
    let value = header[at + WORLD_SIZE.len()..].trim_ascii_start().strip_prefix(b":")?;
    let digits = value.trim_ascii_start().split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// None if the file stops short.
pub(super) fn check(path: &Path) -> Option<Whole> {
    let mut file = BufReader::new(File::open(path).ok()?);
    let is_gzip = file.fill_buf().ok()?.starts_with(&GZIP);
    let mut text: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut brackets = Brackets::default();
    io::copy(&mut text, &mut brackets).ok()?;
    // A gzip stream has its own end, and a checksum.
    (brackets.has_opened && (is_gzip || brackets.depth <= 0))
        .then(|| Whole { world_size: world_size(&brackets.header) })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_trace_is_whole_only_with_its_last_byte() {
        let plain = br#"{"traceEvents": [
            {"name": "a \"}]}\" b", "args": {"world_size": 7}},
            {"name": "one " quote",
             "ts": 1}
        ], "distributedInfo": {"rank": 0, "world_size": 4}}"#;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(plain).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [plain.to_vec(), gzip.finish().unwrap()] {
            for length in 0..=bytes.len() {
                std::fs::write(&file, &bytes[..length]).unwrap();
                let whole = (length == bytes.len()).then_some(Whole { world_size: Some(4) });
                assert_eq!(check(file.path()), whole, "{length} of {} bytes", bytes.len());
            }
        }
    }
}
