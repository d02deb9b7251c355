-- Uploaded traces. A row is written last, so a trace that is listed is whole.

CREATE TABLE IF NOT EXISTS traces (
    id String,
    -- How often this trace was deleted before it was uploaded.
    generation UInt32,
    deleted Bool,
    name String,
    labels Map(String, String),
    -- The start of its batch in `samples` and `coverage`.
    time DateTime64(3, 'UTC'),
    uploaded DateTime64(3, 'UTC'),
    -- JSON: what a list shows of its report.
    headline String CODEC(ZSTD(1)),
    -- Which rows of `trace_files` are its own. Uploads that race each write theirs.
    upload UInt64,
    -- The length of each of its files.
    sizes Map(String, UInt64),
    revision UInt64 DEFAULT 2 * toUInt64(generation) + toUInt64(deleted)
) ENGINE = ReplacingMergeTree(revision)
ORDER BY id
SETTINGS $DURABLE;

-- Each trace's original, report and document, in pieces of 4 MiB.

CREATE TABLE IF NOT EXISTS trace_files (
    trace String,
    upload UInt64,
    file LowCardinality(String),
    piece UInt32,
    bytes String CODEC(ZSTD(1))
) ENGINE = MergeTree
PARTITION BY left(trace, 1)
ORDER BY (trace, upload, file, piece)
-- Deleting a trace rewrites the parts that hold it, so they are kept small.
SETTINGS $DURABLE, index_granularity = 1, merge_max_block_size = 1,
    max_bytes_to_merge_at_max_space_in_pool = 268435456;
