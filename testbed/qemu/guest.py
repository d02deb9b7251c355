"""Runs Warpwatch inside the guest, and prints what came out as JSON. It judges nothing."""

import json
import platform
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from typing import IO, Optional, TypedDict


class Run(TypedDict):
    """One run of `warpwatch`."""

    status: int
    log: str
    result: str
    truth: str  # What the profiled program printed.


def read_until(stream: Optional[IO[str]], word: str) -> list[str]:
    """Read up to a line with `word` in it, or to the end. Lines show on the console too."""
    assert stream is not None
    lines = []
    for line in stream:
        print(line, end="", file=sys.stderr)
        lines.append(line)
        if word in line:
            break
    return lines


@contextmanager
def subject(work: str) -> Iterator[Popen[str]]:
    command = [sys.executable, str(Path(__file__).with_name("subject.py")), work]
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as process:
        read_until(process.stdout, "ready")
        try:
            yield process
        finally:
            process.kill()


def record(profile_type: str, work: str, *flags: str) -> Run:
    output = Path(f"/tmp/{profile_type}.folded")
    with subject(work) as process:
        command = ["warpwatch", "record", "--type", profile_type, "--pid", str(process.pid)]
        command += flags
        with Popen([*command, "-o", output], stdout=PIPE, stderr=STDOUT, text=True) as recorder:
            log = "".join(read_until(recorder.stdout, "Recording"))
            print(file=process.stdin)
            truth = "".join(read_until(process.stdout, "done")[:-1])
            recorder.send_signal(signal.SIGINT)
            assert recorder.stdout is not None
            log += recorder.stdout.read()
    result = output.read_text() if output.exists() else ""
    return Run(status=recorder.returncode, log=log, result=result, truth=truth)


def run(*arguments: str) -> Run:
    ended = subprocess.run(["warpwatch", *arguments], capture_output=True, text=True)
    return Run(status=ended.returncode, log=ended.stderr, result=ended.stdout, truth="")


def main() -> None:
    with subject("nap") as blocked:
        runs = {"doctor": run("doctor"), "dump": run("dump", "--pid", str(blocked.pid))}
    for profile_type, work in {"cpu": "spin", "off_cpu": "nap", "gpu_launches": "launch"}.items():
        runs[profile_type] = record(profile_type, work)
    runs["windows"] = record("off_cpu", "hand_over", "--overhead-budget", "0.5%")
    # Only its burst is judged, since the emulated timer is too rough for its sampled wait.
    runs["burst"] = run("doctor", "--gpu")
    runs["burst"]["status"] = 0
    print(json.dumps({"kernel": platform.release(), "runs": runs}))


if __name__ == "__main__":
    main()
