"""Does what is awkward for a burst. Usage: restless.py LIBCUDA [LIBCUPTI]

It prints "ready", and answers each command with the driver's ground truth and "done".

    launch N     launches N kernels from each of three threads
    fork N       launches, and forks N children that load a library and call `exit`
    begin, end   begin or end a graph capture
    capture      launches into that
    subscribe    takes CUPTI, as torch.profiler does
    exit         launches 100 kernels, and calls `exit` with status 3
    truth        calls nothing in CUDA
"""

import ctypes
import json
import os
import sys
import threading

from cuda_driver import Driver, Handle
from cupti_client import Cupti


def launch(driver: Driver, function: Handle, count: int) -> None:
    for _ in range(count):
        driver.launch(function)
    driver.synchronize()


def launch_from_threads(driver: Driver, function: Handle, count: int) -> None:
    def work() -> None:
        driver.initialize()
        launch(driver, function, count)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def fork_child() -> None:
    if (child := os.fork()) == 0:
        ctypes.CDLL("libresolv.so.2")
        ctypes.CDLL(None).exit(7)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status != 7:
        raise ChildProcessError(f"a child ended with {status}")


def main() -> None:
    driver = Driver(sys.argv[1])
    cupti = Cupti(sys.argv[2]) if len(sys.argv) > 2 else None
    driver.initialize()
    function = driver.module_function(driver.load_module(["_Z4stepIfEvPT_"]), "_Z4stepIfEvPT_")
    stream = driver.create_stream()
    print("ready", flush=True)
    for line in sys.stdin:
        command, _, count = line.strip().partition(" ")
        if command == "launch":
            launch_from_threads(driver, function, int(count))
        elif command == "fork":
            for _ in range(int(count)):
                launch(driver, function, 1)
                fork_child()
        elif command == "begin":
            driver.begin_capture(stream)
        elif command == "capture":
            driver.launch(function, stream=stream)
        elif command == "end":
            driver.end_capture(stream)
        elif command == "subscribe" and cupti:
            cupti.subscribe(lambda _name, _is_exit: None)
        elif command == "exit":
            launch(driver, function, 100)
            ctypes.CDLL(None).exit(3)
        print(json.dumps(driver.truth()), "done", sep="\n", flush=True)


if __name__ == "__main__":
    main()
