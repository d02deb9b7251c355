//! Where the traces of a burst are saved.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::read::GzDecoder;

use crate::analyze::destination::Destination;
use crate::output::usage;

/// A rank's tag goes before the first of these that a file's name has.
const ENDINGS: [&str; 4] = [".pt.trace.json", ".trace.json", ".json", ".gz"];

/// Where traces are saved.
pub enum Files<'a> {
    Folder(&'a Path),
    /// The name for one rank's, from which those for several are made.
    Named(&'a Path, Destination),
}

fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    GzDecoder::new(bytes).read_to_end(&mut plain)?;
    Ok(plain)
}

impl<'a> Files<'a> {
    /// Finds out before the burst whether files can go there.
    pub fn new(path: &'a Path) -> Result<Self> {
        if path == "-" || path == "/dev/stdout" {
            return Err(usage("standard output has the summary; give --output a file or a folder"));
        }
        if !path.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Ok(Self::Named(path, Destination::new(Some(path), [].iter())?));
        }
        let usable = std::fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path));
        usable.with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(Self::Folder(path))
    }

    fn path(&self, tag: &str) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.join(format!("{tag}.json.gz")),
            Self::Named(path, _) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let at = ENDINGS.iter().find_map(|ending| name.rfind(ending));
                let (stem, ending) = name.split_at(at.unwrap_or(name.len()));
                path.with_file_name(format!("{stem}-{tag}{ending}"))
            }
        }
    }

    /// Saves a gzipped trace, and returns its path. The tag tells it from the others, if there are any.
    pub fn write(&self, tag: &str, is_alone: bool, trace: &[u8]) -> Result<PathBuf> {
        let (path, destination) = match self {
            Self::Named(path, only) if is_alone => (path.to_path_buf(), only),
            Self::Named(path, Destination::Stream(_)) => {
                bail!("{} takes only one; give --output a folder", path.display())
            }
            _ => (self.path(tag), &Destination::File(self.path(tag))),
        };
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
            destination.write(&decompress(trace)?)?;
        } else {
            destination.write(trace)?;
        }
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranks_tag_goes_between_the_name_and_its_ending() {
        for (name, tagged) in [
            ("out/v1.2.json", "out/v1.2-rank3.json"),
            (".a.pt.trace.json.gz", ".a-rank3.pt.trace.json.gz"),
            ("burst", "burst-rank3"),
        ] {
            let files = Files::Named(Path::new(name), Destination::Stdout);
            assert_eq!(files.path("rank3"), Path::new(tagged));
        }
    }
}
