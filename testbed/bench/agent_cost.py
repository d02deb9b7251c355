"""The agent's own CPU time and memory while real PyTorch trains a small GPT-2.

The exit status is 1 on a miss.
"""

from __future__ import annotations

import argparse
import os
import re
import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from counters import folded_total
from rig import Agent, Server, Workload, scratch, verdict

TRAINING = Path(__file__).parent.parent / "workloads/gpt2_training.py"
CORES = os.cpu_count() or 1
INTERVAL_SECONDS = 10
CPU_PERCENT, PEER_RATIO, MEMORY_MB, GROWTH_MB = 0.5, 0.1, 128, 4
LARGE_NODE_RATE, LARGE_NODE_CORES = 192 * 19, 0.5


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def map_bytes(pid: int) -> int:
    """What the kernel says that a process's BPF maps hold, each counted once."""
    sizes = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            fields = dict(re.findall(r"(?m)^(\w+):\s*(\d+)$", path.read_text()))
        except OSError:
            continue
        if "map_id" in fields:
            sizes[fields["map_id"]] = int(fields["memlock"])
    return sum(sizes.values())


class Bench:
    def __init__(self, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.options = options
        self.server = Server(cleanup, options.warpwatch)
        flags = ["--wait", "--seconds", "inf", "--threads", options.threads]
        self.job = Workload(cleanup, options.python, TRAINING, *flags)
        self.job.go()

    def settled(self, agent: Agent, intervals: int) -> dict[str, float]:
        """The agent's metrics just after some more intervals have ended."""
        sent = agent.metrics()["sent_batches_total"]
        time.sleep(intervals * INTERVAL_SECONDS - time.time() % INTERVAL_SECONDS + 0.3)
        while agent.metrics()["sent_batches_total"] < sent + intervals:
            time.sleep(0.5)
        return {**agent.metrics(), "job": cpu_seconds(self.job.pid), "time": time.monotonic()}

    def growth(self, intervals: int, *flags: str) -> dict[str, float]:
        """How each metric grows once the agent has opened PyTorch's libraries."""
        with ExitStack() as cleanup:
            agent = Agent(cleanup, self.server, self.job.pid, *flags)
            before, after = self.settled(agent, 2), self.settled(agent, intervals)
        return {name: after[name] - before[name] for name in after}

    def cpu(self) -> bool:
        grown = self.growth(3)
        percent = 100 * grown["cpu_seconds_total"] / grown["job"]
        busy, is_met = grown["job"] / grown["time"], percent <= CPU_PERCENT
        print(f"Agent CPU: {percent:.3f}% of a job on {busy:.2f} cores: {verdict(is_met)}")
        taken = 100 * grown["probe_seconds_total"] / grown["job"]
        print(f"Probes and samples took {taken:.3f}% of the job's time, by their own account")
        print(f"Sent: {grown['sent_bytes_total'] / grown['time']:.0f} bytes a second")

        each = grown["cpu_seconds_total"] / grown["stacks_total"]
        # The difference of two runs, which leaves out its start as the agent's is left out.
        (short_cpu, short_stacks), (long_cpu, long_stacks) = self.py_spy(2), self.py_spy(12)
        peer = (long_cpu - short_cpu) / (long_stacks - short_stacks)
        print(
            f"CPU for each stack at 19 Hz, all work included: {1e6 * each:.0f} µs; py-spy --native:"
            f" {1e6 * peer:.0f} µs; ratio {each / peer:.3f}: {verdict(each / peer <= PEER_RATIO)}"
        )
        return is_met and each / peer <= PEER_RATIO

    def py_spy(self, seconds: int) -> tuple[float, int]:
        with ExitStack() as cleanup:
            output = scratch(cleanup).folder / "stacks"
            command = [self.options.py_spy, "record", "--native", "--format", "raw", "--rate", "19"]
            command += ["--duration", str(seconds), "--pid", str(self.job.pid), "-o", str(output)]
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            return used, folded_total(output.read_text())

    def large_node(self) -> bool:
        # A quarter more, since the job does not get all of the time.
        grown = self.growth(1, "--hz", str(LARGE_NODE_RATE * 5 // 4 // CORES))
        rate, cores = (
            grown[name] / grown["time"] for name in ("stacks_total", "cpu_seconds_total")
        )
        lost = grown['failures_total{reason="sample_lost"}']
        is_met = rate >= LARGE_NODE_RATE and lost == 0 and cores <= LARGE_NODE_CORES
        print(
            f"{rate:.0f} stacks a second (192 cores give {LARGE_NODE_RATE}): {lost:.0f} lost, on"
            f" {cores:.2f} cores, or {1e6 * cores / rate:.0f} µs each: {verdict(is_met)}"
        )
        return is_met

    def memory(self) -> bool:
        with ExitStack() as cleanup:
            agent = Agent(cleanup, self.server, self.job.pid)
            sizes = []
            for _ in range(self.options.minutes):
                anonymous = self.settled(agent, 6)["memory_bytes"]
                sizes.append((anonymous + map_bytes(agent.pid)) / 1e6)
                print(f"{sizes[-1]:.1f}", end=" ", flush=True)
            maps = map_bytes(agent.pid) / 1e6
        grown = sizes[-1] - sizes[len(sizes) // 3]
        is_met = max(sizes) <= MEMORY_MB and grown <= GROWTH_MB
        print(
            f"MB, each minute.\nMemory: at most {max(sizes):.1f} MB, of which {maps:.1f} in maps;"
            f" {grown:+.1f} over the last two thirds: {verdict(is_met)}"
        )
        return is_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench agent-cost", description=__doc__)
    for flag in ("--warpwatch", "--python", "--py-spy"):
        parser.add_argument(flag, required=True, help=argparse.SUPPRESS)
    parts = ["cpu", "large-node", "memory"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--minutes", type=int, default=30, help="of the memory run")
    parser.add_argument("--threads", type=int, default=CORES, help="PyTorch's compute threads")
    options = parser.parse_args()
    with ExitStack() as cleanup:
        bench = Bench(options, cleanup)
        results = [getattr(bench, part.replace("-", "_"))() for part in options.parts]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
