"""The tools that count a process's cuLaunchKernel calls.

Each function attaches its tool to that one process, and returns another that reads the count.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 300  # `warpwatch up` may have to download its database engine.
SHIPPING_SECONDS = 30  # The agent ships a batch every 10 s.

# Takes the number of calls made, which tells a tool that reports late how long to wait.
ReadCount = Callable[[int], int]


@dataclass(frozen=True)
class Target:
    """The process to attach to, and what a tool needs to do so."""

    pid: int
    libcuda: Path
    warpwatch: str
    folder: Path
    cleanup: ExitStack


class Tool:
    """A tool's process. Its output goes to a file, so that it never blocks on a pipe."""

    def __init__(self, target: Target, *command: object, env: dict[str, str] | None = None):
        self.name = str(command[0])
        self.log = target.folder / "log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env
            )
        target.cleanup.callback(self.stop)

    def wait_for(self, pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            ended = self.process.poll() is not None
            output = self.log.read_text()
            if match := re.search(pattern, output):
                return match
            if ended or time.monotonic() > deadline:
                raise SystemExit(f"{self.name} never printed {pattern!r}. It printed:\n{output}")
            time.sleep(0.05)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(SHIPPING_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def folded_total(folded: str) -> int:
    return sum(int(line.rpartition(" ")[2]) for line in folded.splitlines() if line)


def bpftrace(target: Target) -> ReadCount:
    # bpftrace says "Attaching" before it attaches, but prints events only afterwards.
    program = f"""
        uprobe:{target.libcuda}:cuLaunchKernel {{ @calls = count(); }}
        interval:s:1 {{ printf("attached\\n"); }}
    """
    tool = Tool(target, "bpftrace", "-B", "line", "-p", target.pid, "-e", program)
    tool.wait_for("(?m)^attached$")

    def read_count(_made: int) -> int:
        tool.stop()
        return int(tool.wait_for(r"@calls: (\d+)")[1])

    return read_count


def warpwatch_record(target: Target) -> ReadCount:
    output = target.folder / "launches.folded"
    flags = ["--pid", target.pid, "--type", "gpu_launches", "-o", output]
    tool = Tool(target, target.warpwatch, "record", *flags)
    tool.wait_for("Recording")

    def read_count(_made: int) -> int:
        tool.stop()
        if not output.exists():
            raise SystemExit(f"warpwatch record wrote nothing. It printed:\n{tool.log.read_text()}")
        return folded_total(output.read_text())

    return read_count


def warpwatch_up(target: Target) -> ReadCount:
    flags = ["--pid", target.pid, "--listen", "127.0.0.1:0", "--data-dir", target.folder / "data"]
    # Within a budget most calls would pass unprobed, and the cost of a counted one would not show.
    flags += ["--overhead-budget", "100%"]
    env = {name: value for name, value in os.environ.items() if name != "WARPWATCH_TOKEN"}
    tool = Tool(target, target.warpwatch, "up", *flags, env=env)
    server, token = tool.wait_for(r"(http://127\.0\.0\.1:\d+)\S*token=([^\s&]+)\S*\n").groups()
    time.sleep(1)  # The agent probes a process within a second.

    def read_count(made: int) -> int:
        query = [target.warpwatch, "query", "{}", "--server", server, "--type", "gpu_launches"]
        query += ["--from", "now-1d", "--format", "folded"]
        deadline = time.monotonic() + SHIPPING_SECONDS
        while True:
            folded = subprocess.check_output(
                query, env={**env, "WARPWATCH_TOKEN": token}, text=True
            )
            count = folded_total(folded)
            if count >= made or time.monotonic() > deadline:
                return count
            time.sleep(1)

    return read_count


COUNTERS: dict[str, Callable[[Target], ReadCount]] = {
    "bpftrace": bpftrace,
    "record": warpwatch_record,
    "up": warpwatch_up,
}
