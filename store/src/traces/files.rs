//! A trace's files, written and read a piece at a time so that none is ever whole in memory.

use std::ops::Range;

use clickhouse::Row;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::StoredTrace;
use crate::connection::within;
use crate::{Store, StoreError};

/// Stored files are counted in these, so it can never change.
const PIECE_BYTES: u64 = 4 << 20;
const PIECES_IN_AN_INSERT: usize = 4;

/// What is kept of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceFile {
    /// The bytes that were uploaded.
    Original,
    /// The report, as the JSON that scripts read.
    Report,
    /// The report as the JSON of a document, from which the other formats are made.
    Document,
}

impl TraceFile {
    fn name(self) -> &'static str {
        match self {
            Self::Original => "original",
            Self::Report => "report",
            Self::Document => "document",
        }
    }
}

#[derive(Row, Serialize, Deserialize)]
struct PieceRow {
    trace: String,
    upload: u64,
    file: String,
    piece: u32,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl StoredTrace {
    /// The length of one of its files.
    pub fn size(&self, file: TraceFile) -> u64 {
        self.sizes.iter().find(|(name, _)| name == file.name()).map_or(0, |(_, size)| *size)
    }

    /// The numbers of a file's pieces.
    pub fn pieces(&self, file: TraceFile) -> Range<u32> {
        0..self.size(file).div_ceil(PIECE_BYTES).try_into().unwrap_or(u32::MAX)
    }
}

impl Store {
    pub(super) async fn write_trace_file(
        &self,
        trace: &mut StoredTrace,
        file: TraceFile,
        mut source: impl AsyncRead + Unpin,
    ) -> Result<(), StoreError> {
        let (mut rows, mut size) = (Vec::new(), 0);
        for piece in 0.. {
            let mut bytes = Vec::new();
            let read = (&mut source).take(PIECE_BYTES).read_to_end(&mut bytes).await;
            if read.map_err(StoreError::Source)? == 0 {
                break;
            }
            size += bytes.len() as u64;
            let (upload, file) = (trace.upload, file.name().to_owned());
            rows.push(PieceRow { trace: trace.id.clone(), upload, file, piece, bytes });
            if rows.len() == PIECES_IN_AN_INSERT {
                self.insert("trace_files", std::mem::take(&mut rows)).await?;
            }
        }
        trace.sizes.push((file.name().into(), size));
        self.insert("trace_files", rows).await
    }

    /// One of the [`StoredTrace::pieces`] of a file.
    pub async fn trace_piece(
        &self,
        trace: &StoredTrace,
        file: TraceFile,
        piece: u32,
    ) -> Result<Vec<u8>, StoreError> {
        let sql = "SELECT trace, upload, file, piece, bytes FROM trace_files \
                   WHERE trace = {trace:String} AND upload = {upload:UInt64} \
                   AND file = {file:String} AND piece = {piece:UInt32} LIMIT 1";
        let query = (self.query(sql).param("trace", &trace.id).param("upload", trace.upload))
            .param("file", file.name())
            .param("piece", piece);
        let row = within(Self::PATIENCE, query.fetch_optional::<PieceRow>()).await?;
        row.map(|row| row.bytes).ok_or_else(|| {
            StoreError::Database("the trace is partly deleted; delete it again".into())
        })
    }

    /// The whole of a file.
    pub async fn trace_file(
        &self,
        trace: &StoredTrace,
        file: TraceFile,
    ) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        for piece in trace.pieces(file) {
            bytes.extend(self.trace_piece(trace, file, piece).await?);
        }
        Ok(bytes)
    }
}
