"""What a rank leaves on disk, written as slowly and as late as real ones can be."""

from __future__ import annotations

import gzip
import json
import time
from dataclasses import dataclass
from pathlib import Path

# Each stage's kernel, its operator, its line of Python and its microseconds.
KERNELS = {
    "prefill": ("flash_fwd_kernel", "aten::attention", "/app/model.py(41): read_prompt", 700),
    "decode": ("gemv_decode_kernel", "aten::mm", "/app/model.py(57): next_token", 90),
}
STEP_MICROS = 1000
EPOCH_MICROS = 1_767_225_600_000_000


@dataclass(frozen=True)
class Step:
    """One forward pass."""

    stage: str
    tokens: int


def kineto(steps: list[Step], marks: list[str], rank: int, ranks: int, gpu: bool) -> bytes:
    """A trace of torch.profiler, in which each step launches one kernel."""
    events: list[dict[str, object]] = []

    def add(category: str, name: str, start: int, length: int, **args: int) -> None:
        pid, tid = (0, 7) if category == "kernel" else (4242, 4242)
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        events.append({**event, "ts": EPOCH_MICROS + start, "dur": length, "args": args})

    for number, step in enumerate(steps):
        kernel, operator, frame, micros = KERNELS[step.stage]
        start = number * STEP_MICROS
        if marks:
            add("user_annotation", marks[number], start, 900)
        add("python_function", frame, start + 5, 60)
        add("cpu_op", operator, start + 10, 40)
        if gpu:
            add("cuda_runtime", "cudaLaunchKernel", start + 20, 10, correlation=number + 1)
            add("kernel", kernel, start + 40, micros, correlation=number + 1, device=0, stream=7)
    info = {"backend": "nccl", "rank": rank, "world_size": ranks}
    trace = {"schemaVersion": 1, "distributedInfo": info, "traceEvents": events}
    return json.dumps(trace, indent=1).encode()


def write_growing(path: Path, trace: bytes, pause: float) -> None:
    """Writes under the final name, as torch.profiler's gzip step does, with a halt half way."""
    data = gzip.compress(trace) if path.suffix == ".gz" else trace
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        time.sleep(pause)
        file.write(data[len(data) // 2 :])


def write_raw_ascend(folder: Path, steps: list[Step], rank: int) -> None:
    """What torch_npu leaves when it stops in a daemon process: raw data, and no tables."""
    raw = folder / "PROF_000001_20260101000000000_STANDIN" / "device_0" / "data"
    raw.mkdir(parents=True)
    tasks = [(KERNELS[step.stage][0], KERNELS[step.stage][3]) for step in steps]
    (raw / "stars_soc.data.0.slice_0").write_text(json.dumps(tasks))
    (raw / "stars_soc.data.0.slice_0.done").touch()
    (folder / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
