"""One rank of a job that trains and then hangs. Usage: hanging_rank.py LIBCUDA LIBCUPTI

After "ready" it launches steadily until a line comes. Then rank 1 is stuck reading its data, and
any other waits for the device, as it would for rank 1's part in a collective.
"""

import ctypes
import os
import select
import sys
import time

from cuda_driver import Driver, Handle

# The simulated device takes 10 ns a block.
BLOCKS_FOR_20_SECONDS = 2_000_000_000


def step(driver: Driver, kernel: Handle) -> None:
    driver.launch(kernel)
    time.sleep(0.005)


def read_shard() -> None:
    os.read(os.pipe()[0], 1)


def all_reduce(driver: Driver, kernel: Handle) -> None:
    for _ in range(30):
        driver.launch(kernel, BLOCKS_FOR_20_SECONDS)
    driver.synchronize()


def main() -> None:
    driver = Driver(sys.argv[1])
    ctypes.CDLL(sys.argv[2])
    driver.initialize()
    kernel = driver.module_function(driver.load_module(["_Z4gemmIfEvPT_"]), "_Z4gemmIfEvPT_")
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        step(driver, kernel)
    if os.environ["RANK"] == "1":
        read_shard()
    all_reduce(driver, kernel)


if __name__ == "__main__":
    main()
