"""Calls cuLaunchKernel N times from `launch_few`, and 3N times from `launch_many`.

NVIDIA's real driver fails each call where there is no device, but only inside the probed function.
"""

import argparse
import ctypes
import threading
import time

import protocol

HANDLE = ctypes.c_void_p(0x1000)


def launch_few(driver: ctypes.CDLL, count: int) -> None:
    for _ in range(count):
        driver.cuLaunchKernel(HANDLE, 1, 1, 1, 1, 1, 1, 0, None, None, None)  # line: few


def launch_many(driver: ctypes.CDLL, count: int) -> None:
    for _ in range(3 * count):
        driver.cuLaunchKernel(HANDLE, 1, 1, 1, 1, 1, 1, 0, None, None, None)  # line: many


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libcuda")
    parser.add_argument("count", type=int)
    parser.add_argument("--late", action="store_true", help="load the driver a second before use")
    parser.add_argument("--threads", action="store_true", help="run both functions at once")
    options = parser.parse_args()
    driver = None if options.late else ctypes.CDLL(options.libcuda)
    with protocol.driven():
        if driver is None:
            driver = ctypes.CDLL(options.libcuda)
            time.sleep(1)
        for function in (launch_few, launch_many):
            thread = threading.Thread(target=function, args=(driver, options.count))
            thread.start()
            if not options.threads:
                thread.join()
        for thread in threading.enumerate()[1:]:
            thread.join()


if __name__ == "__main__":
    main()
