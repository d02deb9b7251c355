-- A released migration never changes. Each statement must be safe to run twice.
-- $DURABLE stands for the settings that sync a part to disk before it is acknowledged.

-- Dictionaries, keyed by content hash. `used` is the last day on which a batch referred to the row.

CREATE TABLE IF NOT EXISTS frames (
    id UInt64 CODEC(NONE),
    kind UInt8 CODEC(ZSTD(1)),
    name String CODEC(ZSTD(3)),
    file String CODEC(ZSTD(3)),
    line UInt32 CODEC(T64, ZSTD(1)),
    build_id String CODEC(ZSTD(1)),
    used Date CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(used)
ORDER BY id
SETTINGS $DURABLE, index_granularity = 1024;

CREATE TABLE IF NOT EXISTS stacks (
    id UInt64 CODEC(NONE),
    frames Array(UInt64) CODEC(ZSTD(3)),
    used Date CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(used)
ORDER BY id
SETTINGS $DURABLE, index_granularity = 1024;

CREATE TABLE IF NOT EXISTS series (
    id UInt64 CODEC(NONE),
    service LowCardinality(String),
    labels Map(LowCardinality(String), String) CODEC(ZSTD(3)),
    used Date CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(used)
ORDER BY (service, id)
SETTINGS $DURABLE;

-- What batches hold. Each sort key ends in (time, batch), so a retry's rows replace the first ones.

CREATE TABLE IF NOT EXISTS samples (
    type UInt8 CODEC(ZSTD(1)),
    service LowCardinality(String) CODEC(ZSTD(1)),
    stack UInt64 CODEC(ZSTD(1)),
    series UInt64 CODEC(ZSTD(3)),
    time DateTime64(3, 'UTC') CODEC(ZSTD(3)),
    batch UInt64 CODEC(ZSTD(3)),
    value UInt64 CODEC(ZSTD(3)),
    observations UInt64 CODEC(T64, ZSTD(1))
) ENGINE = ReplacingMergeTree
PARTITION BY toDate(time)
PRIMARY KEY (type, service, toStartOfHour(time), stack)
ORDER BY (type, service, toStartOfHour(time), stack, series, time, batch)
SETTINGS $DURABLE, min_compress_block_size = 524288;

CREATE TABLE IF NOT EXISTS coverage (
    type UInt8 CODEC(ZSTD(1)),
    service LowCardinality(String) CODEC(ZSTD(1)),
    series UInt64 CODEC(ZSTD(1)),
    time DateTime64(3, 'UTC') CODEC(DoubleDelta, ZSTD(1)),
    batch UInt64 CODEC(ZSTD(1)),
    duration_ns UInt64 CODEC(ZSTD(1)),
    observed_ns UInt64 CODEC(ZSTD(1)),
    elapsed_ns UInt64 CODEC(ZSTD(1)),
    events UInt64 CODEC(T64, ZSTD(1)),
    variance Float64 CODEC(ZSTD(1)),
    total UInt64 CODEC(ZSTD(1)),
    observations UInt64 CODEC(T64, ZSTD(1)),
    written DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1))
) ENGINE = ReplacingMergeTree(written)
PARTITION BY toDate(time)
ORDER BY (type, service, toStartOfHour(time), series, time, batch)
SETTINGS $DURABLE;

CREATE TABLE IF NOT EXISTS metrics (
    name LowCardinality(String) CODEC(ZSTD(1)),
    service LowCardinality(String) CODEC(ZSTD(1)),
    series UInt64 CODEC(ZSTD(1)),
    time DateTime64(3, 'UTC') CODEC(DoubleDelta, ZSTD(1)),
    batch UInt64 CODEC(ZSTD(1)),
    duration_ns UInt64 CODEC(ZSTD(1)),
    kind Int32 CODEC(ZSTD(1)),
    value Float64 CODEC(ZSTD(1)),
    written DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1))
) ENGINE = ReplacingMergeTree(written)
PARTITION BY toDate(time)
ORDER BY (name, service, toStartOfHour(time), series, time, batch)
SETTINGS $DURABLE;

CREATE TABLE IF NOT EXISTS facts (
    service LowCardinality(String) CODEC(ZSTD(1)),
    series UInt64 CODEC(ZSTD(1)),
    time DateTime64(3, 'UTC') CODEC(DoubleDelta, ZSTD(1)),
    batch UInt64 CODEC(ZSTD(1)),
    facts Map(LowCardinality(String), String) CODEC(ZSTD(3))
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (service, series, time, batch)
SETTINGS $DURABLE;

CREATE TABLE IF NOT EXISTS agent_health (
    agent UInt64 CODEC(ZSTD(1)),
    time DateTime64(3, 'UTC') CODEC(DoubleDelta, ZSTD(1)),
    epoch UInt64 CODEC(ZSTD(1)),
    sequence UInt64 CODEC(DoubleDelta, ZSTD(1)),
    duration_ns UInt64 CODEC(ZSTD(1)),
    host LowCardinality(String),
    version LowCardinality(String),
    cpu_ns UInt64 CODEC(T64, ZSTD(1)),
    memory_bytes UInt64 CODEC(Delta, ZSTD(1)),
    processes UInt32 CODEC(ZSTD(1)),
    stacks UInt64 CODEC(T64, ZSTD(1)),
    failures Map(LowCardinality(String), UInt64) CODEC(ZSTD(1)),
    probe_ns Nullable(UInt64) CODEC(ZSTD(1)),
    written DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1))
) ENGINE = ReplacingMergeTree(written)
PARTITION BY toDate(time)
ORDER BY (agent, time, epoch, sequence)
SETTINGS $DURABLE;

CREATE TABLE IF NOT EXISTS lost_batches (
    agent UInt64,
    time DateTime64(3, 'UTC'),
    epoch UInt64,
    sequence UInt64,
    duration_ns UInt64,
    reason LowCardinality(String),
    totals Map(LowCardinality(String), UInt64)
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (agent, time, epoch, sequence)
SETTINGS $DURABLE;

-- Agents and what they are told.

CREATE TABLE IF NOT EXISTS agents (
    id UInt64,
    host String,
    version String,
    protocol UInt32,
    capabilities Array(String),
    labels Map(String, String),
    kernel_release String,
    architecture String,
    attached DateTime64(3, 'UTC'),
    detached DateTime64(3, 'UTC'),
    -- The end of an old stream must not hide the start of a newer one on another server.
    revision UInt64 DEFAULT 2 * toUnixTimestamp64Milli(attached) + (detached >= attached)
) ENGINE = ReplacingMergeTree(revision)
ORDER BY id
SETTINGS $DURABLE;

CREATE TABLE IF NOT EXISTS commands (
    id String,
    agent UInt64,
    expires DateTime64(3, 'UTC'),
    -- A protobuf Command, so that a new action needs no migration.
    body String,
    issued DateTime64(3, 'UTC') DEFAULT now64(3)
) ENGINE = ReplacingMergeTree
ORDER BY (expires, id, agent)
TTL toDateTime(expires) + INTERVAL 7 DAY
SETTINGS $DURABLE;

CREATE TABLE IF NOT EXISTS command_reports (
    command String,
    agent UInt64,
    -- The hash of `labels`, or 0 for the agent as a whole.
    subject UInt64,
    state Int32,
    output_offset UInt64,
    labels Map(String, String),
    message String,
    output String CODEC(ZSTD(1)),
    written DateTime64(3, 'UTC') DEFAULT now64(3)
) ENGINE = ReplacingMergeTree(written)
ORDER BY (command, agent, subject, state, output_offset)
TTL toDateTime(written) + INTERVAL 7 DAY
SETTINGS $DURABLE;

-- Each setting of the kill switch. The highest revision holds.

CREATE TABLE IF NOT EXISTS recording (
    revision UInt64,
    enabled Bool
) ENGINE = MergeTree
ORDER BY revision
SETTINGS $DURABLE;

-- Values on which all servers must agree. The first to be written under a key stays.

CREATE TABLE IF NOT EXISTS claims (
    key String,
    value String,
    written DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = MergeTree
ORDER BY key
SETTINGS $DURABLE, non_replicated_deduplication_window = 1000;
