"""How a test steps a workload through its work. `testbed/src/driven.rs` is the other side."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def driven(wait: bool = True) -> Iterator[None]:
    """Print "ready" before the block and "done" after it.

    With `wait`, start only after a line on standard input, and then stay alive until it closes.
    """
    print("ready", flush=True)
    if wait:
        sys.stdin.readline()
    yield
    print("done", flush=True)
    if wait:
        sys.stdin.read()
