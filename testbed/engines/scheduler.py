"""The part behind an engine's routes: it takes steps, and records them while it is told to."""

from __future__ import annotations

import argparse
import json
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from traces import Step, kineto, write_growing, write_raw_ascend


@dataclass
class Recording:
    folder: Path
    limit: int | None
    steps: list[Step] = field(default_factory=list)


class Scheduler:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.lock = threading.RLock()
        self.recording: Recording | None = None

    def note(self, event: str, **facts: object) -> None:
        """Adds to the journal, which is a test's ground truth."""
        with self.lock, Path(self.options.journal).open("a") as journal:
            journal.write(json.dumps({"event": event, **facts}) + "\n")

    def start(self, folder: str, limit: int | None) -> bool:
        with self.lock:
            if self.recording:
                self.note("start refused")
                return False
            self.recording = Recording(Path(folder), limit)
            self.note("start", folder=folder)
            return True

    def stop(self, event: str = "stop") -> bool:
        with self.lock:
            recording, self.recording = self.recording, None
            if not recording:
                self.note("stop refused")
                return False
            stages = [step.stage for step in recording.steps]
            self.note(event, prefill=stages.count("prefill"), decode=stages.count("decode"))
            self.export(recording)
            return True

    def step(self, step: Step) -> None:
        time.sleep(0.002)
        with self.lock:
            if not (recording := self.recording):
                return
            recording.steps.append(step)
            if self.options.busy and recording.limit:
                # Other clients' requests take the rest of the steps, and one then starts its own.
                recording.steps += [step] * (recording.limit - len(recording.steps))
            if recording.limit and len(recording.steps) >= recording.limit:
                self.stop("stopped itself")
                if self.options.busy:
                    self.recording = Recording(recording.folder.parent / "other", None)

    def mark(self, step: Step) -> str:
        is_prefill = step.stage == "prefill"
        if self.options.engine == "vllm":
            context, generation = (f"1({step.tokens})", "0(0)") if is_prefill else ("0(0)", "1(1)")
            return f"execute_context_{context}_generation_{generation}"
        return f"step[EXTEND bs=1 toks={step.tokens}]" if is_prefill else "step[DECODE bs=1]"

    def export(self, recording: Recording) -> None:
        """Only the first rank's trace is on disk when this returns."""
        options, now, key = self.options, time.time_ns(), uuid.uuid4().hex[:8]
        has_marks = options.engine != "tokenspeed"
        marks = [self.mark(step) for step in recording.steps if has_marks]

        def write(rank: int) -> None:
            worker = f"dp0_pp0_tp{rank}_dcp0_ep{rank}_rank{rank}"
            name = {
                "sglang": f"{now / 1e9}-TP-{rank}.trace.json.gz",
                "tokenspeed": f"{now / 1e9}-TP{rank}.trace.json.gz",
                "tensorrt-llm": f"trtllm-trace-{now // 10**9}-{key}-rank-{rank}.json",
                "vllm": f"{worker}.{now}.pt.trace.json.gz",
            }[options.engine]
            trace = kineto(recording.steps, marks, rank, options.ranks, options.device == "cuda")
            time.sleep(rank * options.lag)
            write_growing(recording.folder / name, trace, rank * options.lag)

        if options.device == "npu":
            for rank in range(options.ranks):
                folder = recording.folder / f"rank{rank}_4242_{now // 10**6}_ascend_pt"
                write_raw_ascend(folder, recording.steps, rank)
            return
        write(0)
        for rank in range(1, options.ranks - options.remote_ranks):
            threading.Thread(target=write, args=[rank], daemon=True).start()
        if options.engine == "vllm":
            front_end = recording.folder / f"node_4241.async_llm.{now}.pt.trace.json.gz"
            write_growing(front_end, kineto(recording.steps, [], 0, 1, gpu=False), 0)
