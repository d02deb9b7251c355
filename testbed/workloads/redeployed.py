"""Usage: redeployed.py LIBCUDA

Runs training jobs on the simulated GPU, and deploys a version for each line of its input:
"SERVICE VERSION PLANT", where PLANT is none, slow or sync. All end when the input closes.
"""

import os
import subprocess
import sys
import threading
import time

from cuda_driver import Driver
from simulated_kernels import ADAM, ATTENTION, GEMM, Device

LAYERS = 2
# A step's four take 16 ms on the device, so that it is busy for a good part of each step.
MATMUL = GEMM._replace(blocks=400_000)


def compute(millis: float) -> int:
    """Works by the clock, since a shared machine's speed drifts by more than a plant costs."""
    total, end = 0, time.perf_counter() + millis / 1000
    while time.perf_counter() < end:
        for number in range(1000):
            total += number * number
    return total


def augment() -> None:
    compute(4)


def schedule() -> None:
    compute(3)


def clip_gradients() -> None:
    compute(3)


def read_shard() -> None:
    time.sleep(0.025)


def histogram() -> None:
    compute(15)  # line: slow


def log_metrics(driver: Driver, plant: str) -> None:
    compute(0.5)
    if plant == "sync":
        # Straight into native code, as `loss.item()` goes.
        driver.library.cuStreamSynchronize(None)  # line: sync
    if plant == "slow":
        histogram()


def train(libcuda: str, plant: str) -> None:
    driver = Driver(libcuda)
    driver.initialize()
    device = Device(driver)
    while True:
        read_shard()
        augment()
        schedule()
        clip_gradients()
        for _ in range(LAYERS):
            for kernel in (MATMUL, ATTENTION, MATMUL):
                device.launch(kernel)
        device.launch(ADAM)
        log_metrics(driver, plant)


def deploy(libcuda: str) -> None:
    running: dict[str, subprocess.Popen[bytes]] = {}
    print("ready", flush=True)
    for line in sys.stdin:
        service, version, plant = line.split()
        if service in running:
            running[service].communicate()
        labels = {"WARPWATCH_SERVICE": service, "WARPWATCH_VERSION": version}
        command = [sys.executable, __file__, libcuda, plant]
        running[service] = subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | labels)


def exit_when_input_closes() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        deploy(sys.argv[1])
    else:
        threading.Thread(target=exit_when_input_closes).start()
        train(sys.argv[1], sys.argv[2])
