"""Reads what a Kineto trace's program asked of its GPU, and from which Python frames."""

from __future__ import annotations

import gzip
import json
import re
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

# Categories have had two spellings.
WORK_KINDS = {
    "kernel": "kernel",
    "gpu_memcpy": "copy",
    "memcpy": "copy",
    "gpu_memset": "memset",
    "memset": "memset",
}
CALL_CATEGORIES = {"cuda_runtime", "cuda_driver", "runtime"}
# Other Python events are calls into C, and modules. Neither has a frame.
FRAME_NAME = re.compile(r"(.*)\((\d+)\): (.*)", re.DOTALL)


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Work(NamedTuple):
    """A kernel, a copy or a memset. What the trace leaves out is 1 in a size, and otherwise 0."""

    kind: str
    name: str
    nanos: int
    stream: int
    grid: list[int]
    block: list[int]
    registers: int
    shared_memory: int
    size: int


class Launch(NamedTuple):
    """One API call. Its name is empty if the trace has only the work."""

    call: str
    at_nanos: int
    work: list[Work]
    # Outermost first.
    stack: list[Frame]


def nanos(micros: Decimal | int | str) -> int:
    return round(Decimal(micros) * 1000)


def read_events(path: Path) -> list[Any]:
    """The trace's slices in order of start, with each before those inside it."""
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    # A float cannot hold a timestamp to the nanosecond.
    trace = json.loads(data, parse_float=Decimal)
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    slices = [event for event in events if event.get("ph") == "X"]
    return sorted(slices, key=lambda event: (nanos(event["ts"]), -nanos(event.get("dur", 0))))


def read_work(kind: str, event: Any) -> Work:
    args = event.get("args", {})
    return Work(
        kind=kind,
        name=event["name"],
        nanos=nanos(event["dur"]),
        stream=args.get("stream", 0),
        grid=args.get("grid", [1, 1, 1]),
        block=args.get("block", [1, 1, 1]),
        registers=args.get("registers per thread", 0),
        shared_memory=args.get("shared memory", 0),
        size=args.get("bytes") or 1,
    )


def read_launches(path: Path) -> list[Launch]:
    """The calls that gave the device work, in order."""
    calls: dict[int, Launch] = {}
    device_events = []
    open_frames: dict[str, list[tuple[int, Frame]]] = defaultdict(list)
    for event in read_events(path):
        category, start = str(event.get("cat")).lower(), nanos(event["ts"])
        frames = open_frames[str(event.get("tid"))]
        while frames and frames[-1][0] <= start:
            frames.pop()
        if category in WORK_KINDS:
            device_events.append((start, WORK_KINDS[category], event))
        elif category in CALL_CATEGORIES and "correlation" in event.get("args", {}):
            launch = Launch(event["name"], start, [], [frame for _, frame in frames])
            calls.setdefault(event["args"]["correlation"], launch)
        elif category == "python_function" and (name := FRAME_NAME.fullmatch(event["name"])):
            frames.append((start + nanos(event["dur"]), Frame(name[1], int(name[2]), name[3])))

    without_call = []
    for start, kind, event in device_events:
        call = calls.get(event.get("args", {}).get("correlation"))
        if call:
            call.work.append(read_work(kind, event))
        else:
            without_call.append(Launch("", start, [read_work(kind, event)], []))
    launches = [launch for launch in calls.values() if launch.work] + without_call
    return sorted(launches, key=lambda launch: launch.at_nanos)
