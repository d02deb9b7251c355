"""How long `warpwatch detect` takes over one day of a 16-node service.

Its stacks are those recorded from real PyTorch, and its samples are drawn inside ClickHouse. One
function grows by 5% of the cost at 18:00. The exit status is 1 unless just that is found in time.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from rig import ENVIRONMENT, HTTP, TOKEN, Server, verdict

RECORDING = Path(__file__).parent.parent / "detection/gpt2.folded.zst"
SAMPLES_EACH_BATCH, SAMPLE_NANOS = 32 * 19 * 10, 1_000_000_000 // 19
PLANTED, PLANTED_HOUR, SHIFT = "GPT2MLP.forward", 18, 0.05
MOST_SECONDS = 30

SHAPES = f"""
CREATE TABLE shapes ENGINE = Memory AS
SELECT stack, value / sum(value) OVER () AS share,
    stack IN (SELECT id FROM stacks WHERE hasAny(frames,
        (SELECT groupArray(id) FROM frames WHERE name = '{PLANTED}'))) AS is_planted
FROM (SELECT stack, sum(value) AS value FROM samples GROUP BY stack)"""

SAMPLES = f"""
INSERT INTO samples
SELECT 1, 'big', stack, series, toDateTime64({{start}} + 10 * tick, 3, 'UTC'), 1,
    seen * {SAMPLE_NANOS}, seen
FROM (
    SELECT stack, series, tick, toUInt64(mean * (0.9 + 0.2 * randCanonical(1)) + randCanonical(2))
        AS seen
    FROM (
        SELECT stack, id AS series, {SAMPLES_EACH_BATCH} * share * if(is_planted,
            1 + {{shift}} / (SELECT sumIf(share, is_planted) FROM shapes), 1) AS mean
        FROM shapes CROSS JOIN (SELECT DISTINCT id FROM series) AS nodes ORDER BY stack, series
    ) ARRAY JOIN range(360) AS tick
) WHERE seen > 0 SETTINGS max_block_size = 512"""

COVERAGE = f"""
INSERT INTO coverage (type, service, series, time, batch, duration_ns, observed_ns, elapsed_ns,
    events, variance, total, observations)
SELECT 1, 'big', series, time, 1, 1e10, 1e10, 1e10, sum(observations),
    sum(value) * toFloat64({SAMPLE_NANOS}), sum(value), sum(observations)
FROM samples WHERE batch = 1 GROUP BY series, time"""


def post(url: str, body: bytes, headers: dict[str, str]) -> str:
    with HTTP.open(urllib.request.Request(url, body, headers)) as reply:
        return str(reply.read().decode())


def fill(server: Server, start: int, nodes: int) -> str:
    """Store the day, and return how many rows of samples it has."""
    database = urllib.parse.urlsplit((server.data_dir / "clickhouse-url").read_text().strip())
    user = {"X-ClickHouse-User": database.username, "X-ClickHouse-Key": database.password}

    def sql(statement: str) -> str:
        url = f"http://{database.hostname}:{database.port}/?database={database.path[1:]}"
        return post(url, statement.encode(), {key: value or "" for key, value in user.items()})

    lines = subprocess.run(["zstd", "-dc", RECORDING], capture_output=True, check=True).stdout
    stacks = b"\n".join(line for line in lines.splitlines() if b"_find_and_load" not in line)
    for node in range(nodes):
        # Long before the day, only to have the server store the stacks and the series.
        query = {"labels": f'{{service="big",host="n{node}"}}', "time": start - 5 * 86_400}
        url = f"{server.url}/api/v1/ingest?{urllib.parse.urlencode(query)}"
        post(url, stacks, {"Authorization": f"Bearer {TOKEN}"})
    sql(SHAPES)
    for hour in range(24):
        sql(SAMPLES.format(start=start + 3600 * hour, shift=SHIFT * (hour >= PLANTED_HOUR)))
    sql(COVERAGE)
    while sql("SELECT count() FROM system.merges").strip() != "0":
        time.sleep(1)
    return sql("SELECT count() FROM samples").strip()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench replay", description=__doc__)
    parser.add_argument("--warpwatch", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--nodes", type=int, default=16)
    options = parser.parse_args()
    start = (int(time.time()) // 86_400 - 2) * 86_400
    with ExitStack() as cleanup:
        server = Server(cleanup, options.warpwatch)
        print(f"{fill(server, start, options.nodes)} rows of samples", flush=True)
        command = [options.warpwatch, "detect", '{service="big"}', "--server", server.url]
        command += ["--from", str(start), "--to", str(start + 86_400), "--format", "json"]
        for run in ("First replay, which sums the minutes", "With the minutes summed"):
            began = time.monotonic()
            output = subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, check=True)
            seconds = time.monotonic() - began
            print(f"{run}: {seconds:.1f} s", flush=True)
    found = [one["summary"] for one in json.loads(output.stdout)["regressions"]]
    is_met = seconds <= MOST_SECONDS and len(found) == 1 and PLANTED in found[0]
    print(*found, verdict(is_met), sep="\n")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
