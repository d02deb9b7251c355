"""What the probes that every process pays for cost a job: CPU samples and context switches.

Either is too small to see in a job's pace, so each is measured where it is large, and scaled to
how often the default agent pays it. The exit status is 1 on a miss.
"""

from __future__ import annotations

import argparse
import random
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from typing import Any

from launch_cost import describe_machine
from overhead import BUDGET_PERCENT, LAST_CORE, OTHER_CORES
from rig import Agent, Server, Workload, on_cores, verdict

ROUNDS = 7
DEFAULT_HZ, FAST_HZ = 19, 4999


def follows_switches(pid: int) -> bool:
    """Whether a process holds a probe on context switches, by the kernel's account."""
    for link in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(OSError):
            if "sched_switch" in link.read_text():
                return True
    return False


class Bench:
    def __init__(self, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.options = options
        self.server = Server(cleanup, options.warpwatch, OTHER_CORES)

    def start(self, cleanup: ExitStack, program: str, *arguments: object) -> Workload:
        return Workload(
            cleanup, *on_cores(str(LAST_CORE)), program, self.options.libcuda, *arguments
        )

    def added(self, command: list[Any], flags: list[str], figure: Callable[[Any], float]) -> float:
        """What an agent with no budget adds to a figure, as the median over pairs of runs."""
        differences = []
        for _ in range(ROUNDS):
            results = {}
            for is_probed in random.sample([False, True], 2):
                with ExitStack() as cleanup:
                    job = self.start(cleanup, *command)
                    if is_probed:
                        unlimited = ["--overhead-budget", "100%", *flags]
                        Agent(cleanup, self.server, job.pid, *unlimited, cores=OTHER_CORES)
                    job.go()
                    results[is_probed] = figure(job.result())
            differences.append(results[True] - results[False])
        return median(differences)

    def samples(self) -> float:
        share = self.added(
            [self.options.launcher, "steady", 10, 1],
            ["--hz", str(FAST_HZ)],
            lambda job: float(job["interrupted"] / job["nanos"]),
        )
        percent = 100 * share * DEFAULT_HZ / FAST_HZ
        print(
            f"A CPU sample takes {1e6 * share / FAST_HZ:.1f} µs: {percent:.3f}% at {DEFAULT_HZ} Hz"
        )
        return percent

    def switches(self, sample_percent: float) -> bool:
        each = self.added([self.options.switcher, 0, 1], [], lambda job: float(job["median"]))
        print(f"The probes add {each:.0f} ns to a context switch", flush=True)
        print("switches/s  if always on  in place  with samples  blocked time off by")
        passed = True
        for rate in self.options.rates:
            with ExitStack() as cleanup:
                job = self.start(cleanup, self.options.switcher, rate, self.options.seconds)
                agent = Agent(cleanup, self.server, job.pid, cores=OTHER_CORES)
                began, looks = time.monotonic(), []
                job.go()
                while time.monotonic() < began + self.options.seconds:
                    looks.append(follows_switches(agent.pid))
                    time.sleep(random.uniform(0.002, 0.006))
                truth = job.result()
                # One thread is blocked at any moment, from before the first handover to the end.
                blocked = agent.finish("off_cpu")["total"] / truth["nanos"]
            always = 100 * each * truth["handovers"] / truth["nanos"]
            in_place = sum(looks) / len(looks)
            percent = always * in_place + sample_percent
            print(
                f"{1e9 * truth['handovers'] / truth['nanos']:10.0f}{always:13.2f}%"
                f"{100 * in_place:9.1f}%{percent:13.3f}%{100 * (blocked - 1):+20.1f}%"
                f"  {verdict(percent <= BUDGET_PERCENT)}",
                flush=True,
            )
            passed &= percent <= BUDGET_PERCENT
        return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench shared-cost", description=__doc__)
    for flag in ("--warpwatch", "--launcher", "--switcher", "--libcuda"):
        parser.add_argument(flag, required=True, help=argparse.SUPPRESS)
    rates = [2000, 20_000, 100_000, 0]
    parser.add_argument("--rates", nargs="+", type=int, default=rates, help="0 is flat out")
    parser.add_argument("--seconds", type=float, default=30, help="of each rate's run")
    options = parser.parse_args()
    print(describe_machine(Path(options.libcuda)), flush=True)
    with ExitStack() as cleanup:
        bench = Bench(options, cleanup)
        return 0 if bench.switches(bench.samples()) else 1


if __name__ == "__main__":
    sys.exit(main())
