"""Makes functions with `exec`, runs each for a moment and frees it, so that addresses are reused.

Function N is `made_N` in `<made-N>`, spins on line 2 + N % 7, and is called by `caller_{N % 3}`.
"""

import time
from collections.abc import Callable

import protocol


def caller_0(function: Callable[[], None]) -> None:
    function()


def caller_1(function: Callable[[], None]) -> None:
    function()


def caller_2(function: Callable[[], None]) -> None:
    function()


def main() -> None:
    with protocol.driven():
        number, end = 1000, time.process_time() + 1.5
        while time.process_time() < end:
            number += 1
            source = f"def made_{number}():" + "\n" * (1 + number % 7) + " for _ in range(60000): 0"
            made: dict[str, Callable[[], None]] = {}
            exec(compile(source, f"<made-{number}>", "exec"), {}, made)
            (caller_0, caller_1, caller_2)[number % 3](made.pop(f"made_{number}"))


if __name__ == "__main__":
    main()
