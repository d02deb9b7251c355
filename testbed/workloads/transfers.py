"""Copies, allocations, collectives and waits on the simulated GPU, each kind from its own method.

Before "done" it prints the ground truth, with what each method added to it under "by_function" and
the truth at "ready" under "before_ready".
"""

import argparse
import ctypes
import json
import time
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

from cuda_driver import Communicator, DataType, Driver, Handle
from protocol import driven

BUFFER_BYTES = 1 << 20
BLOCKS_PER_SECOND = 100_000_000
SUM, RANK = 0, 1
HOST_MEMORY, DEVICE_MEMORY = 1, 2
SCHEDULE_AUTO, SCHEDULE_BLOCKING_SYNC = 0, 4

Step = Callable[[], None]


class Corner(ctypes.Structure):
    """The fields that CUDA_MEMCPY2D has for its source, and again for its destination."""

    _fields_ = (
        ("x", c_size_t),
        ("y", c_size_t),
        ("memory_type", c_int),
        ("host", c_void_p),
        ("device", c_void_p),
        ("array", c_void_p),
        ("pitch", c_size_t),
    )


class Rectangle(ctypes.Structure):
    """CUDA_MEMCPY2D."""

    _fields_ = (("source", Corner), ("to", Corner), ("width", c_size_t), ("height", c_size_t))


class Copies:
    """Each method calls both forms of its entry point once."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.host = ctypes.create_string_buffer(BUFFER_BYTES)
        self.first, self.second = driver.allocate(BUFFER_BYTES), driver.allocate(BUFFER_BYTES)

    def both_forms(self, entry: str, *arguments: object) -> None:
        for suffix in ("", "_ptsz" if "Async" in entry else "_ptds"):
            self.driver.call(entry + suffix, *arguments, None)

    def upload(self) -> None:
        self.both_forms("cuMemcpyHtoD_v2", self.first, self.host, c_size_t(1000))

    def upload_async(self) -> None:
        self.both_forms("cuMemcpyHtoDAsync_v2", self.first, self.host, c_size_t(2000))

    def download(self) -> None:
        self.both_forms("cuMemcpyDtoH_v2", self.host, self.first, c_size_t(3000))

    def download_async(self) -> None:
        self.both_forms("cuMemcpyDtoHAsync_v2", self.host, self.first, c_size_t(4000))

    def clone(self) -> None:
        self.both_forms("cuMemcpyDtoD_v2", self.second, self.first, c_size_t(5000))

    def clone_async(self) -> None:
        self.both_forms("cuMemcpyDtoDAsync_v2", self.second, self.first, c_size_t(6000))

    def unified_upload(self) -> None:
        self.both_forms("cuMemcpy", self.first, self.host, c_size_t(7000))

    def unified_download_async(self) -> None:
        self.both_forms("cuMemcpyAsync", self.host, self.first, c_size_t(8000))

    def to_peer(self) -> None:
        context, size = self.driver.handle("cuCtxGetCurrent"), c_size_t(9000)
        self.both_forms("cuMemcpyPeerAsync", self.second, context, self.first, context, size)

    def upload_rectangle(self) -> None:
        source = Corner(memory_type=HOST_MEMORY, host=ctypes.addressof(self.host), pitch=512)
        to = Corner(memory_type=DEVICE_MEMORY, device=self.first, pitch=1024)
        self.both_forms("cuMemcpy2DAsync_v2", ctypes.byref(Rectangle(source, to, 500, 20)))

    def steps(self) -> list[Step]:
        blocking = [self.upload, self.download, self.clone, self.unified_upload]
        queued = [self.upload_async, self.download_async, self.clone_async]
        return [
            *blocking,
            *queued,
            self.unified_download_async,
            self.to_peer,
            self.upload_rectangle,
        ]


class Allocations:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def allocate_plain(self) -> None:
        """More than 4 GiB, so that the size needs all of its 64 bits."""
        self.driver.call("cuMemFree_v2", self.driver.allocate(5 << 30))

    def allocate_managed(self) -> None:
        address = self.driver.handle("cuMemAllocManaged", c_size_t(1 << 20), 1)
        self.driver.call("cuMemFree_v2", address)

    def allocate_async(self) -> None:
        for suffix in ("", "_ptsz"):
            address = self.driver.handle("cuMemAllocAsync" + suffix, c_size_t(3 << 20), None)
            self.driver.call("cuMemFreeAsync" + suffix, address, None)

    def allocate_from_pool(self) -> None:
        pool, size = self.driver.handle("cuDeviceGetDefaultMemPool", 0), c_size_t(5 << 20)
        for suffix in ("", "_ptsz"):
            address = self.driver.handle("cuMemAllocFromPoolAsync" + suffix, size, pool, None)
            self.driver.call("cuMemFreeAsync" + suffix, address, None)

    def allocate_physical(self) -> None:
        pinned_on_device_0 = (c_int * 8)(1, 0, 1, 0)
        slab = self.driver.handle("cuMemCreate", c_size_t(8 << 20), pinned_on_device_0, None)
        self.driver.call("cuMemRelease", slab)

    def steps(self) -> list[Step]:
        queued = [self.allocate_async, self.allocate_from_pool]
        return [self.allocate_plain, self.allocate_managed, *queued, self.allocate_physical]


class Collectives:
    def __init__(self, driver: Driver, libnccl: str) -> None:
        self.call = Communicator(libnccl).call
        self.buffer = driver.allocate(BUFFER_BYTES)
        self.in_place = (self.buffer, self.buffer)

    def all_reduce(self) -> None:
        self.call("ncclAllReduce", *self.in_place, c_size_t(1000), DataType.FLOAT32, SUM)

    def all_gather(self) -> None:
        self.call("ncclAllGather", *self.in_place, c_size_t(1100), DataType.BFLOAT16)

    def reduce_scatter(self) -> None:
        self.call("ncclReduceScatter", *self.in_place, c_size_t(1200), DataType.FLOAT16, SUM)

    def broadcast(self) -> None:
        self.call("ncclBroadcast", *self.in_place, c_size_t(1300), DataType.UINT8, RANK)

    def reduce(self) -> None:
        self.call("ncclReduce", *self.in_place, c_size_t(1400), DataType.FLOAT64, SUM, RANK)

    def send(self) -> None:
        self.call("ncclSend", self.buffer, c_size_t(1500), DataType.INT32, RANK)

    def receive(self) -> None:
        self.call("ncclRecv", self.buffer, c_size_t(1600), DataType.INT64, RANK)

    def steps(self) -> list[Step]:
        everyone = [self.all_reduce, self.all_gather, self.reduce_scatter]
        return [*everyone, self.broadcast, self.reduce, self.send, self.receive]


class Waits:
    """Each method takes `seconds`."""

    def __init__(self, driver: Driver, seconds: float) -> None:
        self.driver, self.seconds = driver, seconds
        self.buffer = driver.allocate(4)
        self.function = Handle()

    def keep_device_busy(self) -> None:
        if not self.function:
            self.function = self.driver.module_function(self.driver.load_module(["slow"]), "slow")
        self.driver.launch(self.function, blocks=max(1, round(self.seconds * BLOCKS_PER_SECOND)))

    def spin_on_stream(self) -> None:
        self.keep_device_busy()
        self.driver.synchronize()

    def spin_on_context(self) -> None:
        self.keep_device_busy()
        self.driver.call("cuCtxSynchronize_v2", None)

    def spin_on_event(self) -> None:
        event = self.driver.handle("cuEventCreate", 0)
        self.keep_device_busy()
        self.driver.call("cuEventRecord", event, None)
        self.driver.call("cuEventSynchronize", event)
        self.driver.call("cuEventDestroy_v2", event)

    def spin_in_copy(self) -> None:
        self.keep_device_busy()
        self.driver.copy("cuMemcpyDtoH_v2", ctypes.create_string_buffer(4), self.buffer, 4)

    def sleep_on_stream(self) -> None:
        self.driver.call("cuDevicePrimaryCtxSetFlags_v2", 0, SCHEDULE_BLOCKING_SYNC)
        self.keep_device_busy()
        self.driver.synchronize()
        self.driver.call("cuDevicePrimaryCtxSetFlags_v2", 0, SCHEDULE_AUTO)

    def burn_cpu(self) -> None:
        deadline = time.monotonic() + self.seconds
        while time.monotonic() < deadline:
            pass

    def steps(self) -> list[Step]:
        spins = [self.spin_on_stream, self.spin_on_context, self.spin_on_event, self.spin_in_copy]
        return [*spins, self.sleep_on_stream, self.burn_cpu]


def growth(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The parts of a ground truth that have grown, and by how much."""
    return {
        key: growth(before[key], value) if isinstance(value, dict) else value - before.get(key, 0)
        for key, value in after.items()
        if value != before.get(key)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libcuda", required=True, help="the simulated driver")
    parser.add_argument("--libnccl", required=True, help="the simulated NCCL")
    parser.add_argument("--times", type=int, default=10, help="calls of each method but the waits")
    parser.add_argument("--seconds", type=float, default=0, help="the length of each wait")
    options = parser.parse_args()

    driver = Driver(options.libcuda)
    driver.initialize()
    groups = (Copies(driver), Allocations(driver), Collectives(driver, options.libnccl))
    steps = [(step, options.times) for group in groups for step in group.steps()]
    if options.seconds:
        steps += [(step, 1) for step in Waits(driver, options.seconds).steps()]
    at_ready, by_function = driver.truth(), {}
    with driven():
        for step, times in steps:
            before = driver.truth()
            for _ in range(times):
                step()
            by_function[step.__qualname__] = growth(before, driver.truth())
        print(json.dumps({**driver.truth(), "by_function": by_function, "before_ready": at_ready}))


if __name__ == "__main__":
    main()
