"""Holds a thread still in each kind of Python frame, and prints what the interpreter says of them.

Each place has one thread that spins in Python, one that spins in C with the GIL released, and one
that is blocked. The output maps each thread's name to its frames in folded form, root first.
"""

from __future__ import annotations

import asyncio
import ctypes
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

import protocol

Stay = Callable[[], None]

libc = ctypes.CDLL(None)
held_spin_lock = ctypes.c_int()
held_lock = threading.Lock()
forever = [True]


def in_python() -> None:
    while forever: pass  # noqa: E701  # fmt: skip


def in_native() -> None:
    libc.pthread_spin_lock(ctypes.byref(held_spin_lock))


def blocked() -> None:
    held_lock.acquire()


def plain(stay: Stay) -> None:
    stay()


def generator(stay: Stay) -> None:
    def inner() -> Iterator[int]:
        yield 1
        stay()

    def outer() -> Iterator[int]:
        yield from inner()

    sum(outer())


def coroutine(stay: Stay) -> None:
    async def inner() -> None:
        await asyncio.sleep(0)
        stay()

    async def outer() -> None:
        await inner()

    asyncio.run(outer())


class Constructed:
    def __init__(self, stay: Stay) -> None:
        stay()


def constructor(stay: Stay) -> None:
    # From 3.13 a call that is warm goes through a hidden frame.
    for action in [*[lambda: None] * 100, stay]:
        Constructed(action)


def run_source(source: str, file: str, stay: Stay) -> None:
    exec(compile(source, file, "exec"), {"stay": stay})


def names(stay: Stay) -> None:
    """Strings of one, two and four bytes a character."""
    source = "def größe():\n 训练()\ndef 训练():\n 𠮷()\ndef 𠮷():\n stay()\ngröße()"
    run_source(source, "/données/模型/🚀.py", stay)


def long_function(stay: Stay) -> None:
    """A line table longer than what the probe copies, with long jumps between lines."""
    body = "".join(f" x = len(str({line}))\n" + "\n" * (line % 300) for line in range(2000))
    run_source(f"def long():\n{body} stay()\nlong()", "long.py", stay)


def descend(depth: int, stay: Stay) -> None:
    if depth == 0:
        stay()
    descend(depth - 1, stay)


def deep(stay: Stay) -> None:
    descend(500, stay)


def too_deep(stay: Stay) -> None:
    descend(1500, stay)


def through_c(stay: Stay, depth: int = 40) -> None:
    if depth == 0:
        stay()
    list(map(through_c, [stay], [depth - 1]))


def folded(frame: FrameType | None) -> list[str]:
    frames = []
    while frame is not None:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append(f"{name} ({code.co_filename}:{frame.f_lineno})")
        frame = frame.f_back
    return frames[::-1]


def settled(threads: list[threading.Thread]) -> dict[str, list[str]]:
    """The threads' frames, once each has reached its place and stopped moving."""
    before: dict[str, list[str]] = {}
    while True:
        current = sys._current_frames()
        now = {thread.name: folded(current[thread.ident or 0]) for thread in threads}
        if now == before and all(now[name][-1].startswith(name.split()[1]) for name in now):
            return now
        before = now
        time.sleep(0.2)


def main() -> None:
    sys.setrecursionlimit(5000)
    sys.setswitchinterval(0.001)
    threading.stack_size(32 << 20)
    libc.pthread_spin_init(ctypes.byref(held_spin_lock), 0)
    libc.pthread_spin_lock(ctypes.byref(held_spin_lock))
    held_lock.acquire()
    places = [plain, generator, coroutine, constructor, names, long_function, deep, too_deep]
    start = threading.Event()

    def when_started(place: Callable[[Stay], None], stay: Stay) -> None:
        start.wait()
        place(stay)

    threads = [
        threading.Thread(
            target=when_started,
            args=(place, stay),
            name=f"{place.__name__} {stay.__name__}",
            daemon=True,
        )
        for place in [*places, through_c]
        for stay in (blocked, in_native, in_python)
    ]
    for thread in threads:
        thread.start()
    start.set()
    truth = settled(threads)
    with protocol.driven():
        print(json.dumps(truth))


if __name__ == "__main__":
    main()
