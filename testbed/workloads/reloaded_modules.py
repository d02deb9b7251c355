"""Unloads modules and loads others, so that one handle stands for several kernels in turn.

It prints the simulated driver's ground truth.
"""

import json
import sys

import protocol
from cuda_driver import Driver

ENTRIES = ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"]


def main() -> None:
    driver = Driver(sys.argv[1])
    driver.initialize()
    handles = set()
    with protocol.driven():
        for index in range(30):
            name = f"kernel_{index}" + "_long" * 20 * index
            module = driver.load_module([name])
            function = driver.module_function(module, name)
            handles.add(function.value)
            for _ in range(100 + index):
                driver.launch(function, entry=ENTRIES[index % 3] + "_ptsz" * (index % 2))
            driver.unload_module(module)
        print(json.dumps({"handles": len(handles), "launches": driver.launch_counts()}))


if __name__ == "__main__":
    main()
