-- Bursts and dumps across the fleet. A row outlives the command and the reports that it came from.

CREATE TABLE IF NOT EXISTS captures (
    id String,
    requested DateTime64(3, 'UTC'),
    finished Bool,
    -- JSON: what a list shows.
    headline String CODEC(ZSTD(1)),
    -- JSON: its ranks, agents and stacks.
    details String CODEC(ZSTD(3)),
    -- The end outranks any progress, whichever is written last.
    revision UInt64 DEFAULT toUInt64(toUnixTimestamp64Micro(now64(6))) + if(finished, bitShiftLeft(toUInt64(1), 62), 0)
) ENGINE = ReplacingMergeTree(revision)
ORDER BY (requested, id)
SETTINGS $DURABLE, index_granularity = 64;

-- Who asked for something that reaches into a node. Rows are only ever added.

CREATE TABLE IF NOT EXISTS audit (
    time DateTime64(6, 'UTC') DEFAULT now64(6),
    actor LowCardinality(String),
    address String,
    action LowCardinality(String),
    target String,
    outcome LowCardinality(String),
    detail String
) ENGINE = MergeTree
ORDER BY time
SETTINGS $DURABLE;
