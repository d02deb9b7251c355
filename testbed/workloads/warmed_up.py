"""Loads a kernel before profiling begins. Usage: warmed_up.py LIBCUDA NEW_KERNELS

Once it has begun, it loads and launches that many more, and then launches the first 100 times.
"""

import sys

import protocol
from cuda_driver import Driver, Handle


def load(driver: Driver, name: str) -> Handle:
    return driver.module_function(driver.load_module([name]), name)


def launch_early(driver: Driver, function: Handle) -> None:
    for _ in range(100):
        driver.launch(function)


def main() -> None:
    driver = Driver(sys.argv[1])
    driver.initialize()
    early = load(driver, "_Z5earlyIfEvPT_")
    with protocol.driven():
        for index in range(int(sys.argv[2])):
            driver.launch(load(driver, f"later_{index}"))
        launch_early(driver, early)


if __name__ == "__main__":
    main()
