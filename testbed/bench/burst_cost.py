"""What a burst adds to a launch, and what it leaves behind, beside CUPTI alone.

It runs on the simulated GPU, whose CUPTI costs a made-up 3 µs a call. What Warpwatch adds to that
is real. Each arm is a process of its own, and they take turns in shuffled rounds.
"""

import argparse
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from rig import Workload, scratch, verdict

WORKLOAD = Path(__file__).parent.parent / "workloads/timed_launches.py"
UNTOUCHED, PEER, DURING, AFTER = "untouched", "CUPTI alone", "in a burst", "after a burst"
MOST_LEFT_BEHIND = 1.02


def nanos_per_launch(job: Workload) -> float:
    job.go()
    launches, nanos = job.result()
    return float(nanos / launches)


class Capture:
    """A burst that has begun."""

    def __init__(self, cleanup: ExitStack, warpwatch: str, job: Workload) -> None:
        command = [warpwatch, "capture", "--pid", str(job.pid), "--duration", "30s"]
        self.process = subprocess.Popen(
            [*command, "-o", scratch(cleanup).folder],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        cleanup.callback(self.process.kill)
        if not any("Recording" in line for line in self.process.stdout or ()):
            raise SystemExit("the burst did not begin")

    def stop(self) -> str:
        """End it, and describe what it held and took."""
        self.process.send_signal(signal.SIGINT)
        printed = "".join(self.process.stdout or ())
        usage = os.wait4(self.process.pid, 0)[2]
        found = re.search(r"(\S+): (\d+) kernels .*; (\d+) of", printed)
        if not found:
            raise SystemExit(printed)
        size, seconds = Path(found[1]).stat().st_size, usage.ru_utime + usage.ru_stime
        return (
            f"{found[2]} kernels, {found[3]} with a caller, in {size:,} bytes; "
            f"{seconds:.1f} s of CPU and {usage.ru_maxrss >> 10} MiB at most"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench burst-cost", description=__doc__)
    for flag in ("--warpwatch", "--libcuda", "--libcupti"):
        parser.add_argument(flag, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=101)
    options = parser.parse_args()

    with ExitStack() as cleanup:
        arms = {}
        for name in (UNTOUCHED, PEER, DURING, AFTER):
            # The kernel keeps uprobes by inode, so a copy keeps one arm's out of the others.
            libcuda = shutil.copy(options.libcuda, scratch(cleanup).folder)
            command = [sys.executable, WORKLOAD, libcuda, options.libcupti]
            arms[name] = Workload(cleanup, *command, *["attach"] * (name == PEER))
        earlier = Capture(cleanup, options.warpwatch, arms[AFTER])
        nanos_per_launch(arms[AFTER])
        earlier.stop()

        capture, order = Capture(cleanup, options.warpwatch, arms[DURING]), random.Random(0)
        times: dict[str, list[float]] = {name: [] for name in arms}
        for _ in range(options.rounds):
            for name in order.sample(list(arms), len(arms)):
                times[name].append(nanos_per_launch(arms[name]))
        print(f"The burst: {capture.stop()}\n")

    for name, nanos in times.items():
        low, median, high = statistics.quantiles(nanos, n=4)
        print(f"{name:<15}{median:8.0f} ns a launch (quartiles {low:.0f}-{high:.0f})")
    ratio = statistics.median(times[AFTER]) / statistics.median(times[UNTOUCHED])
    is_met = ratio <= MOST_LEFT_BEHIND
    print(f"After a burst: {ratio:.3f} of untouched; target {MOST_LEFT_BEHIND}: {verdict(is_met)}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
