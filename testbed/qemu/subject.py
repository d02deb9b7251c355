"""Usage: subject.py spin|nap|hand_over|launch

The programs that are profiled in the guest. `check.py` finds the lines that matter by their
comments.
"""

import json
import sys
import threading
import time

from cuda_driver import Driver
from protocol import driven

SECONDS = 3
SAXPY, GEMM = "_Z5saxpyIfEviT_PS0_S1_", "ampere_sgemm_128x64_tn"


def spin() -> None:
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        sum(range(100_000))  # computes


def nap() -> None:
    for _ in range(SECONDS * 10):
        time.sleep(0.1)  # waits


def hand_over() -> None:
    """Switch threads too often for the budget. The first is blocked nearly all the time."""

    def sleep_briefly(deadline: float) -> None:
        while time.monotonic() < deadline:
            time.sleep(1e-6)

    thread = threading.Thread(target=sleep_briefly, args=(time.monotonic() + 4 * SECONDS,))
    thread.start()
    thread.join()  # joins


def launch(driver: Driver) -> None:
    module = driver.load_module([SAXPY, GEMM])
    saxpy, gemm = (driver.module_function(module, name) for name in (SAXPY, GEMM))
    for _ in range(300):
        driver.launch(saxpy)  # launches saxpy
    for _ in range(100):
        driver.launch(gemm, entry="cuLaunchKernelEx")  # launches gemm
    counts = driver.launch_counts()
    print(json.dumps({"saxpy": counts[SAXPY], "gemm": counts[GEMM]}))


def main() -> None:
    if sys.argv[1] == "launch":
        driver = Driver()
        driver.initialize()
        with driven():
            launch(driver)
    else:
        with driven():  # blocks
            {"spin": spin, "nap": nap, "hand_over": hand_over}[sys.argv[1]]()


if __name__ == "__main__":
    main()
