"""Threads that wait for different things, beside a pool that has nothing to do.

`hog` keeps the GIL from `victim`. Before that, `collect_garbage` can run for a while.
"""

import argparse
import gc
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import protocol

IDLE_THREADS = 24


def hog(end: float) -> None:
    while time.monotonic() < end:
        sum(range(1_000_000))


def victim(end: float) -> None:
    while time.monotonic() < end:
        time.sleep(0.0001)


def read_pipe(descriptor: int) -> None:
    os.read(descriptor, 1)


def take_lock(lock: threading.Lock) -> None:
    lock.acquire()


def poll_for_work(tasks: "queue.Queue[int]") -> None:
    while True:
        try:
            tasks.get(timeout=0.2)
        except queue.Empty:
            continue


def collect_garbage(seconds: float) -> None:
    kept: list[list[int]] = [[] for _ in range(300_000)]
    end = time.process_time() + seconds
    while time.process_time() < end:
        gc.collect()  # line: collect
    kept.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--gc-seconds", type=float, default=0)
    options = parser.parse_args()

    pool = ThreadPoolExecutor(IDLE_THREADS)
    list(pool.map(time.sleep, [0.2] * IDLE_THREADS))
    lock, (never_written, _) = threading.Lock(), os.pipe()
    lock.acquire()
    threading.Thread(target=read_pipe, args=(never_written,), daemon=True).start()
    threading.Thread(target=take_lock, args=(lock,), daemon=True).start()
    for _ in range(IDLE_THREADS):
        threading.Thread(target=poll_for_work, args=(queue.Queue(),), daemon=True).start()

    with protocol.driven():
        if options.gc_seconds:
            collect_garbage(options.gc_seconds)
        end = time.monotonic() + options.seconds
        threading.Thread(target=hog, args=(end,)).start()
        victim(end)


if __name__ == "__main__":
    main()
