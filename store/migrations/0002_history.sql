-- Each service's stacks by the minute, for regression detection. Both tables are only a cache of
-- `samples`: a minute is summed when it is first read, and again once more batches have come for it.

CREATE TABLE IF NOT EXISTS history (
    service LowCardinality(String) CODEC(ZSTD(1)),
    minute DateTime('UTC') CODEC(Delta, ZSTD(1)),
    type UInt8 CODEC(ZSTD(1)),
    stack UInt64 CODEC(ZSTD(1)),
    value UInt64 CODEC(ZSTD(1)),
    observations UInt64 CODEC(T64, ZSTD(1)),
    written DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1))
-- Late batches only add, so the largest sum is the latest.
) ENGINE = ReplacingMergeTree(value)
PARTITION BY toDate(minute)
ORDER BY (service, minute, type, stack)
TTL written + INTERVAL 8 DAY
SETTINGS $DURABLE, min_compress_block_size = 524288;

CREATE TABLE IF NOT EXISTS history_minutes (
    service LowCardinality(String) CODEC(ZSTD(1)),
    minute DateTime('UTC') CODEC(Delta, ZSTD(1)),
    -- How many rows of `coverage` the minute had before it was summed.
    covered UInt64 CODEC(ZSTD(1)),
    written DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1))
) ENGINE = ReplacingMergeTree(written)
ORDER BY (service, minute)
TTL written + INTERVAL 7 DAY
SETTINGS $DURABLE;
