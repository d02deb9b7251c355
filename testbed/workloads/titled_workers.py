"""Usage: titled_workers.py fork|spawn|forkserver|self

Starts a worker that titles itself as vLLM's do, and prints its pid. `self` titles this process.
"""

import ctypes
import multiprocessing
import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from protocol import driven


def set_title() -> None:
    """Do to memory what the setproctitle package does: zero the arguments and the environment."""
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start, end = int(fields[48 - 3]), int(fields[51 - 3])  # Numbered as in proc_pid_stat(5).
    ctypes.memmove(start, b"VLLM::Worker_TP1".ljust(end - start, b"\0"), end - start)


def work(server: Connection) -> None:
    set_title()
    server.send(os.getpid())
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()


def main() -> None:
    with driven():
        if sys.argv[1] == "self":
            set_title()
            return
        multiprocessing.set_start_method(sys.argv[1])
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=work, args=(theirs,), daemon=True).start()
        print(ours.recv())


if __name__ == "__main__":
    main()
