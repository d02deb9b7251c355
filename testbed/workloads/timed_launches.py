"""Times launches from a deep Python stack. Usage: timed_launches.py LIBCUDA LIBCUPTI [attach]

After "ready", it answers each line by launching for a moment, and prints the count and the
nanoseconds, then "done". With `attach` it first subscribes to CUPTI, as any profiler must.
"""

import ctypes
import json
import sys
import time

from cuda_driver import Driver, Handle

DEPTH = 40
LAUNCHES = 2000


def launch(driver: Driver, function: Handle, depth: int) -> int:
    if depth:
        return launch(driver, function, depth - 1)
    start = time.monotonic_ns()
    for _ in range(LAUNCHES):
        driver.launch(function)
    return time.monotonic_ns() - start


def main() -> None:
    driver, cupti = Driver(sys.argv[1]), ctypes.CDLL(sys.argv[2])
    driver.initialize()
    function = driver.module_function(driver.load_module(["step"]), "step")
    unused = ctypes.CFUNCTYPE(None)(lambda: None)
    if sys.argv[3:] and cupti.cuptiSubscribe(ctypes.byref(Handle()), unused, None):
        raise SystemExit("cannot subscribe to CUPTI")
    print("ready", flush=True)
    for _ in sys.stdin:
        print(json.dumps([LAUNCHES, launch(driver, function, DEPTH)]), "done", sep="\n", flush=True)


if __name__ == "__main__":
    main()
