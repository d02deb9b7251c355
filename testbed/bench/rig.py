"""A server, agents and workloads for the benchmarks. Each ends with the `ExitStack` it is given."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from counters import Target, Tool

TOKEN = "benchmark"
ENVIRONMENT = {**os.environ, "WARPWATCH_TOKEN": TOKEN}
# A proxy that the environment names is not for loopback.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def on_cores(cores: str | None) -> list[str]:
    return ["taskset", "--cpu-list", cores] if cores else []


def scratch(cleanup: ExitStack, pid: int = 0, libcuda: Path = Path()) -> Target:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    return Target(pid, libcuda, "", folder, cleanup)


class Workload:
    """A program that prints "ready", works after a line of input, and prints "done"."""

    def __init__(self, cleanup: ExitStack, *command: object) -> None:
        self.process = cleanup.enter_context(
            subprocess.Popen(
                list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        )
        cleanup.callback(self.process.kill)
        self.pid = self.process.pid
        self._read_until("ready")

    def _read_until(self, word: str) -> str:
        last = ""
        for line in self.process.stdout or ():
            if line.strip() == word:
                return last
            last = line
        raise SystemExit(f"{self.process.args!r} ended before it printed {word!r}")

    def go(self) -> None:
        print(file=self.process.stdin, flush=True)

    def result(self) -> Any:
        return json.loads(self._read_until("done"))


class Server:
    def __init__(self, cleanup: ExitStack, warpwatch: str, cores: str | None = None) -> None:
        self.warpwatch = warpwatch
        target = scratch(cleanup)
        self.data_dir = target.folder / "data"
        # A scheduled review would take a core from whatever is being timed.
        flags = ["--listen", "127.0.0.1:0", "--data-dir", self.data_dir, "--detect-schedule", "off"]
        tool = Tool(target, *on_cores(cores), warpwatch, "server", *flags, env=ENVIRONMENT)
        self.url = tool.wait_for(r"ready: (http://[\d.:]+)/")[1]

    def profile(self, profile_type: str, run: str) -> Any:
        query = urllib.parse.urlencode({"type": profile_type, "query": f'{{run="{run}"}}'})
        request = urllib.request.Request(
            f"{self.url}/api/v1/profile?{query}", headers={"Authorization": f"Bearer {TOKEN}"}
        )
        with HTTP.open(request) as reply:
            return json.load(reply)


class Agent:
    """An agent with its default settings but for `flags`, confined to one process."""

    def __init__(
        self, cleanup: ExitStack, server: Server, pid: int, *flags: str, cores: str | None = None
    ) -> None:
        target = scratch(cleanup)
        self.server, self.run = server, target.folder.name
        command: list[object] = [*on_cores(cores), server.warpwatch, "agent", "--pid", pid, *flags]
        command += [
            "--server",
            server.url,
            "--data-dir",
            target.folder,
            "--label",
            f"run={self.run}",
        ]
        self.tool = Tool(target, *command, "--metrics-listen", "127.0.0.1:0", env=ENVIRONMENT)
        self.pid = self.tool.process.pid
        self.metrics_url = self.tool.wait_for(r"metrics are at (\S+)")[1]

    def metrics(self) -> dict[str, float]:
        with HTTP.open(self.metrics_url) as reply:
            rows = re.findall(r"(?m)^warpwatch_agent_(\S+) (\S+)$", reply.read().decode())
        return {name: float(value) for name, value in rows}

    def finish(self, profile_type: str) -> Any:
        """Stop it, and return all that it recorded of one type."""
        self.tool.stop()
        return self.server.profile(profile_type, self.run)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
