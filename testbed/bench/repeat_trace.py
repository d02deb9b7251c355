"""Usage: repeat_trace.py TRACE COPIES OUTPUT

Writes a gzipped Kineto trace that holds another's events several times over, each copy later than
the last and with ids of its own, and prints its uncompressed size.
"""

from __future__ import annotations

import gzip
import json
import re
import sys
from pathlib import Path

# Only the whole microseconds of a time are shifted, so its decimals stay as they are.
SHIFTED = re.compile(
    r'("ts": |"(?:correlation|id|External id|Python id|Python parent id)": |ProfilerStep#)(\d+)'
)


def main() -> None:
    source, copies, output = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    header = json.loads(gzip.decompress(source.read_bytes()))
    events = header.pop("traceEvents")
    length = max(e["ts"] + e.get("dur", 0) for e in events) - min(e["ts"] for e in events)
    pieces = SHIFTED.split(json.dumps(events)[1:-1])
    keys, numbers = pieces[1::3], [int(number) for number in pieces[2::3]]
    steps = {'"ts": ': int(length) + 1, "ProfilerStep#": 1000}
    strides = [steps.get(key, 10_000_000) for key in keys]
    with gzip.open(output, "wb", compresslevel=6) as trace:
        trace.write(f'{json.dumps(header)[:-1]}, "traceEvents": ['.encode())
        for copy in range(copies):
            pieces[2::3] = [str(number + copy * stride) for number, stride in zip(numbers, strides)]
            trace.write(((", " if copy else "") + "".join(pieces)).encode())
        trace.write(b"]}")
        print(trace.tell())


if __name__ == "__main__":
    main()
