"""Forks and execs. Each process spins in a function that says which one it is.

Usage: family.py fork OTHER_PYTHON | family.py reuse OTHER_PYTHON | family.py ROLE
`reuse` needs a PID namespace of its own, in which it gives every child the same pid.
"""

import os
import subprocess
import sys
import time
from pathlib import Path


def spin(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(10_000))


def in_parent() -> None:
    spin(0.5)


def in_forked_child() -> None:
    spin(0.5)


def in_executed() -> None:
    spin(0.5)


def in_first() -> None:
    spin(0.3)


def in_second() -> None:
    spin(0.3)


def fork_and_exec(other_python: str) -> None:
    child = os.fork()
    if child == 0:
        in_forked_child()
        os.execv(other_python, [other_python, __file__, "executed"])
    os.waitpid(child, 0)
    in_parent()


def reuse_pid(other_python: str) -> None:
    for python, role in [(sys.executable, "first"), (other_python, "second")] * 2:
        Path("/proc/sys/kernel/ns_last_pid").write_text("4999")
        with subprocess.Popen([python, __file__, role]) as child:
            print(child.pid, flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        {"fork": fork_and_exec, "reuse": reuse_pid}[sys.argv[1]](sys.argv[2])
    else:
        {"executed": in_executed, "first": in_first, "second": in_second}[sys.argv[1]]()
