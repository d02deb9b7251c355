"""A stand-in for a serving engine. It prints its ports as JSON once it listens."""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

from routes import Routes
from scheduler import Scheduler

ASCEND_LOG = """\
INFO [model_runner_v1.py:1] Loading model weights took 14.0000 GB
INFO [worker.py:1] Available KV cache memory: 30.00 GiB"""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("engine", choices=["sglang", "vllm", "tensorrt-llm", "tokenspeed"])
    add("--journal", required=True, help="the file of all that happens, one JSON object a line")
    add("--port", type=int, default=0)
    add("--api-key")
    add("--profiler-config", type=json.loads)
    add("--disable-fastapi-docs", action="store_true")
    add("--context", type=int, default=8192)
    add("--device", choices=["cuda", "cpu", "npu"], default="cuda")
    add("--ranks", type=int, default=2)
    add("--remote-ranks", type=int, default=0, help="ranks that write on another node")
    add("--lag", type=float, default=0.5, help="seconds that a later rank's file halts, twice")
    add("--startup", type=float, default=0, help="seconds for which it listens but is not ready")
    add("--worker", action="store_true", help="start a child process, as a real engine does")
    add("--busy", action="store_true", help="serve other clients, one of which also profiles")
    add("--when-recording", choices=["serve", "fail", "hang"], default="serve")
    add("--user", type=int, help="the user id to run as")
    add("--root", type=Path, help="the folder to take as its root, as in a container")
    return parser.parse_args()


def listen(options: argparse.Namespace) -> list[ThreadingHTTPServer]:
    """The serving port, and for TokenSpeed the control port above it."""

    class Control(Routes):
        is_control = True

    while True:
        serving = ThreadingHTTPServer(("127.0.0.1", options.port), Routes)
        if options.engine != "tokenspeed":
            return [serving]
        try:
            return [serving, ThreadingHTTPServer(("127.0.0.1", serving.server_port + 1), Control)]
        except OSError:
            if options.port:
                raise
            serving.server_close()


def main() -> None:
    options = parse()
    servers = listen(options)
    pids = [os.getpid()]
    if options.worker:
        pids.append(subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"]).pid)
    if options.root:
        os.chroot(options.root)
        os.chdir("/")
    if options.user is not None:
        os.setuid(options.user)
    Routes.scheduler, Routes.ready = Scheduler(options), threading.Event()
    Routes.scheduler.note("listening", pids=pids)
    if options.startup:
        threading.Timer(options.startup, Routes.ready.set).start()
    else:
        Routes.ready.set()
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print(json.dumps({"ports": [server.server_port for server in servers]}), flush=True)
    if options.device == "npu":
        print(ASCEND_LOG)
    signal.pause()


if __name__ == "__main__":
    main()
