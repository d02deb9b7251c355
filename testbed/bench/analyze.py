"""The time and memory of a full `warpwatch analyze` report.

It runs on the corpus's largest trace beside HolisticTraceAnalysis, and then on that trace repeated.
The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from rig import verdict

HERE = Path(__file__).parent
LARGEST = "kineto/mi300_sd35_compile.json.gz"
LEAST_SPEEDUP, MOST_MEMORY_SHARE = 10, 1 / 3
# How much longer a copy may take in a repeated trace than alone, for the time to count as linear.
MOST_SLOWDOWN = 1.25


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.3f} s {self.peak_bytes / 1e6:6.0f} MB"


def run(command: list[str], environment: dict[str, str] | None = None) -> tuple[Cost, bytes]:
    """A command's cost and output. Its peak starts at this process's, which must stay small."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began = time.monotonic()
        child = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode(errors='replace')}")
        return Cost(seconds, usage.ru_maxrss * 1024), output.read()


def warpwatch(binary: str, trace: Path, kernels: int) -> Cost:
    cost, report = run([binary, "analyze", str(trace), "--format", "json"])
    found = json.loads(report)["traces"][0]["summary"]["kernel_count"]
    if found != kernels:
        sys.exit(f"the report on {trace} has {found} kernels, not {kernels}")
    return cost


def hta(packages: str, trace: Path) -> Cost:
    command = [sys.executable, str(HERE / "hta_breakdown.py"), str(trace)]
    cost, output = run(command, {**os.environ, "PYTHONPATH": packages})
    return cost._replace(seconds=float(output.split()[-1]))


def median(costs: list[Cost]) -> Cost:
    return Cost(*(statistics.median(column) for column in zip(*costs)))


def against_hta(options: argparse.Namespace, trace: Path, kernels: int) -> bool:
    rounds = [
        (warpwatch(options.warpwatch, trace, kernels), hta(options.hta, trace))
        for _ in range(options.rounds + 1)
    ][1:]
    ours, theirs = median([one for one, _ in rounds]), median([other for _, other in rounds])
    speedup, share = theirs.seconds / ours.seconds, ours.peak_bytes / theirs.peak_bytes
    is_fast, is_small = speedup >= LEAST_SPEEDUP, share <= MOST_MEMORY_SHARE
    print(f"HolisticTraceAnalysis {theirs}\nwarpwatch analyze     {ours}")
    print(f"{speedup:.1f} times the speed (target: {LEAST_SPEEDUP}): {verdict(is_fast)}")
    print(f"{share:.2f} of the memory (target: {MOST_MEMORY_SHARE:.2f}): {verdict(is_small)}")
    return is_fast and is_small


def repeated(options: argparse.Namespace, trace: Path, kernels: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        files = {copies: Path(folder, f"{copies}.json.gz") for copies in (1, *options.copies)}
        repeat = [sys.executable, str(HERE / "repeat_trace.py"), str(trace)]
        sizes = {n: int(run([*repeat, str(n), str(file)])[1]) for n, file in files.items()}
        rounds = [
            {n: warpwatch(options.warpwatch, file, n * kernels) for n, file in files.items()}
            for _ in range(options.rounds)
        ]
    costs = {copies: median([one[copies] for one in rounds]) for copies in files}
    is_met = True
    for copies, cost in costs.items():
        slowdown = cost.seconds / copies / costs[1].seconds
        share = cost.peak_bytes / sizes[copies]
        line = f"{copies:3} copies, {sizes[copies] / 1e6:5.0f} MB: {cost}"
        if copies > 1:
            is_good = slowdown <= MOST_SLOWDOWN and share < 1
            is_met &= is_good
            line += f"; {slowdown:.2f} of linear time (target: {MOST_SLOWDOWN})"
            line += f", {share:.2f} of its size (target: 1): {verdict(is_good)}"
        print(line)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench analyze", description=__doc__)
    parser.add_argument("--warpwatch", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--hta", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--copies", type=int, nargs="*", default=[5, 20])
    options = parser.parse_args()
    corpus = Path(os.environ.get("WARPWATCH_CORPUS", ""))
    if not (corpus / LARGEST).is_file():
        sys.exit(f"this needs {LARGEST} from the trace corpus; set WARPWATCH_CORPUS to its folder")
    kernels = json.loads((corpus / "expected.json").read_text())[LARGEST]["kernel_count"]
    is_met = against_hta(options, corpus / LARGEST, kernels)
    sys.stdout.flush()
    if options.copies:
        is_met &= repeated(options, corpus / LARGEST, kernels)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
