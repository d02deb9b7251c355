"""What the agent costs a launching thread under its default budget, and how right its counts are.

The launcher has the last core to itself and times its own calls. The exit status is 1 on a miss.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from counters import bpftrace
from launch_cost import describe_machine
from rig import Agent, Server, Workload, on_cores, scratch, verdict

BUDGET_PERCENT = 0.5
COUNT_ERROR_PERCENT = 5
OVERLAP_PERCENT = 90
# A probe on every call costs the same from the first, and no probe costs nothing.
SHORT_SECONDS = 2
LAST_CORE = (os.cpu_count() or 1) - 1
OTHER_CORES = f"0-{max(LAST_CORE - 1, 0)}"


class Bench:
    def __init__(self, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.options = options
        self.server = Server(cleanup, options.warpwatch, OTHER_CORES)
        # The kernel keeps uprobes by inode, so a copy keeps other programs' probes out of this one.
        self.libcuda = Path(shutil.copy(options.libcuda, scratch(cleanup).folder))

    def launcher(self, cleanup: ExitStack, *arguments: object, core: int = LAST_CORE) -> Workload:
        return Workload(
            cleanup, *on_cores(str(core)), self.options.launcher, self.libcuda, *arguments
        )

    def run(self, arm: str, kind: str, rate: int, seconds: float) -> tuple[Any, Any]:
        """The launcher's own figures, and the agent's profile if it had one."""
        with ExitStack() as cleanup:
            job, agent = self.launcher(cleanup, kind, rate, seconds), None
            if arm == "bpftrace":
                bpftrace(scratch(cleanup, job.pid, self.libcuda))
            elif arm != "none":
                agent = Agent(
                    cleanup, self.server, job.pid, "--uprobe-links", arm, cores=OTHER_CORES
                )
            job.go()
            return job.result(), agent.finish("gpu_launches") if agent else None

    def rates(self) -> bool:
        print("Percent of a steady thread's time added to its calls, and with interruptions too")
        print(" calls/s  arm         in calls  in all  count error  coverage")
        passed = True
        for rate in self.options.rates:
            plain = [self.run("none", "steady", rate, SHORT_SECONDS)[0]]
            for arm in ("bpftrace", *self.options.links):
                seconds = SHORT_SECONDS if arm == "bpftrace" else self.options.seconds
                job, profile = self.run(arm, "steady", rate, seconds)
                plain.append(self.run("none", "steady", rate, SHORT_SECONDS)[0])
                each = min(run["in_calls"] / run["calls"] for run in plain[-2:])
                noise = min(run["interrupted"] / run["nanos"] for run in plain[-2:])
                in_calls = 100 * (job["in_calls"] - each * job["calls"]) / job["nanos"]
                in_all = in_calls + 100 * (job["interrupted"] / job["nanos"] - noise)
                line = f"{rate:8}  {arm:<11}{in_calls:9.3f}{in_all:8.3f}"
                if profile:
                    line += f"{count_error(job, profile):+12.2f}%"
                    line += f"{100 * profile['coverage']['ratio']:9.1f}%"
                    line += f"  {verdict(in_calls <= BUDGET_PERCENT)}"
                    passed &= in_calls <= BUDGET_PERCENT
                print(line, flush=True)
        return passed

    def counts(self) -> bool:
        passed = True
        for kind, rate in (("steady", 100_000), ("bound", 300_000), ("bursty", 200_000)):
            job, profile = self.run("multi", kind, rate, 60)
            error = count_error(job, profile)
            margin = 196 * profile["coverage"]["variance"] ** 0.5 / job["calls"]
            line = f"{kind} for a minute: {error:+.2f}% off, with a 95% interval of ±{margin:.1f}%"
            # One minute says nothing of a rate of 90%: the agent's seeded model tests that.
            if kind != "bursty":
                line += f": {verdict(abs(error) <= COUNT_ERROR_PERCENT)}"
                passed &= abs(error) <= COUNT_ERROR_PERCENT
            print(line, flush=True)
        return passed

    def ranks(self) -> bool:
        with ExitStack() as cleanup:
            arguments = (
                "bound",
                200_000,
                self.options.seconds,
                scratch(cleanup).folder / "barrier",
                2,
            )
            jobs = [self.launcher(cleanup, *arguments, core=core) for core in (0, LAST_CORE)]
            for job in jobs:
                Agent(cleanup, self.server, job.pid)
            for job in jobs:
                job.go()
            # The first span is the time before each agent began its windows.
            first, second = (job.result()["spans"][1:] for job in jobs)
        both = sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a in first for b in second)
        lengths = [sum(end - start for start, end in spans) for spans in (first, second)]
        # Each agent sizes its own windows, and the job pays once if the shorter lie in the longer.
        overlap, of_longer = (100 * both / length for length in sorted(lengths))
        print(
            f"Two ranks under two agents: {len(first)} and {len(second)} windows of"
            f" {lengths[0] / len(first) / 1e6:.1f} ms, which share {overlap:.1f}% of the shorter"
            f" ones' time and {of_longer:.1f}% of the longer ones':"
            f" {verdict(overlap >= OVERLAP_PERCENT)}"
        )
        return bool(overlap >= OVERLAP_PERCENT)


def count_error(job: Any, profile: Any) -> float:
    return float(100 * (profile["total"] / job["calls"] - 1))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench overhead", description=__doc__)
    for flag in ("--warpwatch", "--launcher", "--libcuda"):
        parser.add_argument(flag, required=True, help=argparse.SUPPRESS)
    parts = ["rates", "counts", "ranks"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rates", nargs="+", type=int, default=[1000, 10_000, 100_000, 300_000])
    links = ["multi", "perf-event"]
    parser.add_argument("--links", nargs="+", choices=links, default=links)
    parser.add_argument("--seconds", type=float, default=30, help="of each run under an agent")
    options = parser.parse_args()
    print(describe_machine(Path(options.libcuda)), flush=True)
    with ExitStack() as cleanup:
        bench = Bench(options, cleanup)
        results = [getattr(bench, part)() for part in options.parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
