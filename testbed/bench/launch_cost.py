"""What counting a cuLaunchKernel call adds to it, under Warpwatch and under bpftrace.

Each arm is a timer process of its own. The arms take turns in shuffled rounds, so that a change in
the machine's speed falls on all alike. The exit status is 1 on a wrong count or a missed target.
"""

import argparse
import os
import platform
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from counters import COUNTERS, Target

TARGET_RATIO = 0.45
BASELINE, PEER = "none", "bpftrace"


class Arm:
    """A timer process, under one tool or none."""

    def __init__(self, name: str, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.name = name
        self.calls = 0
        self.nanos_per_call: list[float] = []
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        # The kernel keeps uprobes by inode, so a copy keeps other arms' handlers out of this one.
        libcuda = Path(shutil.copy(options.libcuda, folder))
        self.timer = cleanup.enter_context(
            subprocess.Popen(
                [options.timer, libcuda], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        )
        self._read_line()
        target = Target(self.timer.pid, libcuda, options.warpwatch, folder, cleanup)
        self.read_count = None if name == BASELINE else COUNTERS[name](target)

    def time_calls(self, calls: int) -> float:
        print(calls, file=self.timer.stdin, flush=True)
        self.calls += calls
        return int(self._read_line()) / calls

    def _read_line(self) -> str:
        line = self.timer.stdout.readline() if self.timer.stdout else ""
        if not line:
            raise SystemExit(f"the timer of arm {self.name} ended with {self.timer.wait()}")
        return line


def measure(arms: list[Arm], rounds: int, calls: int) -> None:
    for arm in arms:
        arm.time_calls(calls)  # Warms up caches and the probe's first-hit work.
    order = random.Random(0)
    for _ in range(rounds):
        for arm in order.sample(arms, len(arms)):
            arm.nanos_per_call.append(arm.time_calls(calls))


def describe_machine(libcuda: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    peer = subprocess.check_output([PEER, "--version"], text=True).strip()
    kernel = f"Linux {platform.release()}"
    return f"{processor}, {os.cpu_count()} cores, {kernel}, {libcuda.resolve().name}, {peer}"


def report(arms: list[Arm]) -> bool:
    """Print the results, and return whether every count is exact and the target is met."""
    medians = {arm.name: statistics.median(arm.nanos_per_call) for arm in arms}
    added = {name: median - medians[BASELINE] for name, median in medians.items()}
    passed = True
    print(f"{'arm':<10}{'ns/call':>9}{'quartiles':>15}{'added':>8}  calls counted")
    for arm in arms:
        low, _, high = statistics.quantiles(arm.nanos_per_call, n=4)
        spread, counted = f"{low:.0f}-{high:.0f}", "-"
        if arm.read_count:
            count = arm.read_count(arm.calls)
            counted = f"{count} of {arm.calls}" + ("" if count == arm.calls else "  WRONG")
            passed &= count == arm.calls
        print(
            f"{arm.name:<10}{medians[arm.name]:9.0f}{spread:>15}{added[arm.name]:8.0f}  {counted}"
        )
    for name in added:
        if name not in (BASELINE, PEER):
            ratio = added[name] / added[PEER]
            verdict = "met" if ratio <= TARGET_RATIO else "MISSED"
            print(f"{name}: {ratio:.2f} of {PEER}'s added cost; target {TARGET_RATIO}: {verdict}")
            passed &= ratio <= TARGET_RATIO
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench launch-cost", description=__doc__)
    for flag in ("--warpwatch", "--timer", "--libcuda"):
        parser.add_argument(flag, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--arms", default="record,up", help="besides none and bpftrace")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--calls", type=int, default=50_000, help="in each arm's turn of a round")
    options = parser.parse_args()
    names = list(dict.fromkeys([BASELINE, PEER, *options.arms.split(",")]))
    if unknown := set(names) - {BASELINE, *COUNTERS}:
        parser.error(f"unknown arms {sorted(unknown)}; choose from {', '.join(COUNTERS)}")
    if options.rounds < 2 or options.calls < 1:
        parser.error("quartiles need at least 2 rounds of at least 1 call")

    print(describe_machine(Path(options.libcuda)))
    print(f"Medians of {options.rounds} interleaved rounds of {options.calls} calls\n", flush=True)
    with ExitStack() as cleanup:
        arms = [Arm(name, options, cleanup) for name in names]
        measure(arms, options.rounds, options.calls)
        return 0 if report(arms) else 1


if __name__ == "__main__":
    sys.exit(main())
