//! A file's bytes: decompressed, without a byte-order mark, and within the limits.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::{Problem, limits};

const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A download or an upload can compress a file that already was.
const GZIP_LAYERS: usize = 2;

type Bytes<'a> = Box<dyn BufRead + Send + 'a>;

/// Opens a file or a pipe, gzipped or not. `progress` is told of each run of bytes taken from disk.
pub fn open<'a>(path: &Path, progress: &'a (dyn Fn(u64) + Sync)) -> Result<Bytes<'a>, Problem> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limits::FILE_BYTES {
        return Err(file_too_large());
    }
    decode(file, progress)
}

/// The same for bytes from anywhere. Text in UTF-16 comes out as UTF-8.
pub(super) fn decode<'a>(
    raw: impl Read + Send + 'a,
    progress: &'a (dyn Fn(u64) + Sync),
) -> Result<Bytes<'a>, Problem> {
    let taken = Arc::new(AtomicU64::new(0));
    let mut bytes = buffered(Counted { raw, progress, taken: Arc::clone(&taken) });
    for _ in 0..GZIP_LAYERS {
        let magic;
        (magic, bytes) = peek(bytes, GZIP_MAGIC.len())?;
        if magic != GZIP_MAGIC {
            break;
        }
        let (decoder, taken) = (MultiGzDecoder::new(bytes), Arc::clone(&taken));
        bytes = buffered(Inflated { decoder, taken, given: 0, cut_off: false });
    }
    Ok(buffered(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// Up to `length` bytes from the start, and a reader that still begins with them.
pub(super) fn peek(mut bytes: Bytes<'_>, length: usize) -> Result<(Vec<u8>, Bytes<'_>), Problem> {
    let mut head = Vec::new();
    match bytes.by_ref().take(length as u64).read_to_end(&mut head) {
        // What came before the cut may be of use, and the error comes again after it.
        Err(error) if error.kind() != ErrorKind::UnexpectedEof || head.is_empty() => {
            Err(error.into())
        }
        _ => Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes)))),
    }
}

fn buffered<'a>(bytes: impl Read + Send + 'a) -> Bytes<'a> {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, bytes))
}

fn file_too_large() -> Problem {
    Problem::TooLarge(format!("it is larger than the limit of {} GiB", limits::FILE_BYTES >> 30))
}

/// The bytes as they lie on disk.
struct Counted<'a, R> {
    raw: R,
    progress: &'a (dyn Fn(u64) + Sync),
    taken: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.raw.read(buffer)?;
        let count = length as u64;
        if self.taken.fetch_add(count, Ordering::Relaxed) + count > limits::FILE_BYTES {
            return Err(io::Error::other(file_too_large()));
        }
        (self.progress)(count);
        Ok(length)
    }
}

/// The bytes of a gzip stream.
struct Inflated<'a> {
    decoder: MultiGzDecoder<Bytes<'a>>,
    taken: Arc<AtomicU64>,
    given: u64,
    cut_off: bool,
}

impl Inflated<'_> {
    fn check_limits(&self) -> Result<(), Problem> {
        let allowed = self.taken.load(Ordering::Relaxed) * limits::EXPANSION;
        let limit = if self.given > limits::DECOMPRESSED_BYTES {
            format!("{} GiB", limits::DECOMPRESSED_BYTES >> 30)
        } else if self.given > allowed.max(limits::FREE_EXPANSION_BYTES) {
            format!("{} times its size, which no real trace does", limits::EXPANSION)
        } else {
            return Ok(());
        };
        Err(Problem::TooLarge(format!("it decompresses to more than the limit of {limit}")))
    }
}

impl Read for Inflated<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = if self.cut_off {
            Err(ErrorKind::UnexpectedEof.into())
        } else {
            self.decoder.read(buffer)
        };
        match outcome {
            Ok(length) => {
                self.given += length as u64;
                self.check_limits().map_err(io::Error::other)?;
                Ok(length)
            }
            Err(error) => match error.kind() {
                ErrorKind::UnexpectedEof => {
                    self.cut_off = true;
                    Err(io::Error::new(error.kind(), "the gzip stream is cut off"))
                }
                // Padding after the last member, which gzip itself also passes over.
                ErrorKind::InvalidInput if self.given > 0 && self.decoder.header().is_none() => {
                    Ok(0)
                }
                ErrorKind::InvalidInput | ErrorKind::InvalidData => Err(io::Error::other(
                    Problem::Malformed(format!("the gzip stream is damaged: {error}")),
                )),
                _ => Err(error),
            },
        }
    }
}
