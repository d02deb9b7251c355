//! Takes an uploaded file to disk, within the limits.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::time::{Instant, timeout_at};

use super::internal;
use crate::problem::Problem;

/// Both are lower than the command's, since a server has other work for its disk and memory.
const MAX_BYTES: u64 = 1 << 30;
const MAX_DECOMPRESSED_BYTES: u64 = 4 << 30;
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_UPLOAD: Duration = Duration::from_mins(30);

/// A request's body in a file, which goes when this is dropped.
pub(super) struct Spool {
    /// Alone in a private folder, under the sender's name for it, which may tell its rank.
    pub path: PathBuf,
    pub sha256: [u8; 32],
    _folder: TempDir,
}

fn too_large(what: &str, limit: u64) -> Problem {
    let detail = format!(
        "{what} more than {} GiB; record fewer steps, or use `warpwatch analyze`",
        limit >> 30
    );
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
}

fn within_limit(bytes: u64) -> Result<(), Problem> {
    if bytes > MAX_BYTES { Err(too_large("the body is", MAX_BYTES)) } else { Ok(()) }
}

/// Refuses a body by its `Content-Length`, before any of it is read.
pub(super) fn check_length(body: &Body) -> Result<(), Problem> {
    within_limit(body.size_hint().lower())
}

#[expect(clippy::needless_pass_by_value, reason = "it is handed to `map_err`")]
pub(super) fn no_room(error: io::Error) -> Problem {
    internal(format!("cannot keep the upload in a temporary file: {error}; check TMPDIR"))
}

impl Spool {
    pub async fn fill(mut body: Body, name: &str) -> Result<Self, Problem> {
        let folder = TempDir::with_prefix("warpwatch-trace-").map_err(no_room)?;
        let path = folder.path().join(Path::new(name).file_name().unwrap_or("trace".as_ref()));
        let file = tokio::fs::File::create(&path).await.map_err(no_room)?;
        let mut file = BufWriter::with_capacity(1 << 20, file);
        let (mut hasher, mut length) = (Sha256::new(), 0);
        let deadline = Instant::now() + LONGEST_UPLOAD;
        loop {
            let next = timeout_at(deadline.min(Instant::now() + LONGEST_PAUSE), body.frame()).await;
            let next = next.map_err(|_| {
                let detail = "the body took too long to arrive; send it gzipped";
                Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
            })?;
            let next = (next.transpose())
                .map_err(|error| Problem::bad_request(format!("cannot read the body: {error}")))?;
            let Some(frame) = next else { break };
            let bytes = frame.into_data().unwrap_or_default();
            length += bytes.len() as u64;
            within_limit(length)?;
            hasher.update(&bytes);
            file.write_all(&bytes).await.map_err(no_room)?;
        }
        if length == 0 {
            return Err(Problem::bad_request("the body is empty; send one trace file"));
        }
        file.flush().await.map_err(no_room)?;
        Ok(Self { path, sha256: hasher.finalize().into(), _folder: folder })
    }

    /// Decompresses it once, keeping nothing. Any other fault is left for its reader to word.
    pub fn check_decompressed_length(&self) -> Result<(), Problem> {
        let Ok(bytes) = warpwatch_trace::read::open(&self.path, &|_| ()) else { return Ok(()) };
        match io::copy(&mut bytes.take(MAX_DECOMPRESSED_BYTES + 1), &mut io::sink()) {
            Ok(length) if length > MAX_DECOMPRESSED_BYTES => {
                Err(too_large("the body decompresses to", MAX_DECOMPRESSED_BYTES))
            }
            _ => Ok(()),
        }
    }
}
