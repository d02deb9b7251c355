-- Regressions and their events are only ever added to, so racing writers lose nothing.

-- If a regression is stored twice, the first record holds.

CREATE TABLE IF NOT EXISTS regressions (
    id String,
    service String,
    -- JSON, so that a new field needs no migration.
    record String CODEC(ZSTD(3)),
    written DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = MergeTree
ORDER BY (service, id)
SETTINGS $DURABLE;

CREATE TABLE IF NOT EXISTS regression_events (
    regression String,
    -- What a user did (acknowledge, mute, resolve, reopen), or `end` from a review.
    event String,
    time DateTime64(3, 'UTC'),
    reason String,
    written DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = MergeTree
ORDER BY (regression, written)
SETTINGS $DURABLE;

-- How far each destination has been told of each regression. A destination is a hash.

CREATE TABLE IF NOT EXISTS deliveries (
    destination String,
    regression String,
    sent UInt32,
    failures UInt32,
    due DateTime64(3, 'UTC'),
    holds_others Bool,
    error String,
    revision UInt64 DEFAULT bitShiftLeft(toUInt64(sent), 32) + failures,
    written DateTime64(3, 'UTC') DEFAULT now64(3)
) ENGINE = ReplacingMergeTree(revision)
ORDER BY (destination, regression)
SETTINGS $DURABLE;

-- Taking, renewing and releasing a lease each write its next term. The first row of a term holds.

CREATE TABLE IF NOT EXISTS leases (
    name String,
    term UInt64,
    holder String,
    lifetime_ms UInt32,
    written DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = MergeTree
ORDER BY (name, term)
TTL toDateTime(written) + INTERVAL 2 HOUR
SETTINGS $DURABLE, non_replicated_deduplication_window = 1000;
