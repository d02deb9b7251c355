-- What a language model has said of each regression. The latest row holds.

CREATE TABLE IF NOT EXISTS explanations (
    regression String,
    attempts UInt32,
    -- When the next attempt may begin.
    due DateTime64(3, 'UTC'),
    error String,
    -- JSON, or empty until an attempt succeeds.
    body String CODEC(ZSTD(1)),
    -- An explanation outranks any failure, whichever is written last.
    revision UInt64 DEFAULT toUInt64(toUnixTimestamp64Micro(now64(6))) + if(body = '', 0, bitShiftLeft(toUInt64(1), 62))
) ENGINE = ReplacingMergeTree(revision)
ORDER BY regression
SETTINGS $DURABLE;

-- One row for each request to a model.

CREATE TABLE IF NOT EXISTS model_calls (
    time DateTime('UTC')
) ENGINE = MergeTree
ORDER BY time
TTL time + INTERVAL 30 DAY
SETTINGS $DURABLE;
