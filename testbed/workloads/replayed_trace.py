"""Replays a Kineto trace's launches on the simulated GPU, from the trace's own Python frames.

It prints "ready", then takes commands, one a line, until standard input closes. It answers each
with the driver's ground truth, plus the number of `replays` so far, and then "done".

    truth        calls nothing in CUDA
    sync         waits for the device, which is one API call
    other lines  replay the trace and wait for the device; with --endless, until the next line

The innermost Python frame of a launch is the trace's innermost. This program's frames lie outside
the trace's. All launches are made on the main thread.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import mmap
import select
import sys
import time
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from operator import methodcaller
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from cuda_driver import CudaError, Driver, Handle, LaunchConfig
from kineto_launches import Frame, Launch, Work, read_launches

# A sleep overshoots by about this much, so the rest of a wait spins.
SLEEP_SLACK_NANOS = 200_000
INFER_DIRECTION = 4  # cudaMemcpyDefault

# A function and its one argument, which may be another link.
Link = tuple[Any, Any]


class Dim3(ctypes.Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))


class RuntimeLaunchConfig(ctypes.Structure):
    """cudaLaunchConfig_t."""

    _fields_ = (
        ("grid", Dim3),
        ("block", Dim3),
        ("shared_bytes", c_size_t),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class Step(NamedTuple):
    at_nanos: int
    # The arguments of simulatedGpuScriptNext. A graph's nodes got theirs when they were captured.
    script: tuple[object, ...] | None
    link: Link


@cache
def function_at(frame: Frame) -> FunctionType:
    """A function that follows a link, and looks like `frame` to whoever reads the stack."""
    code = (lambda link: link[0](link[1])).__code__.replace(
        co_filename=frame.file, co_firstlineno=frame.line, co_name=frame.function
    )
    if sys.version_info >= (3, 11):
        code = code.replace(co_qualname=frame.function)
    return FunctionType(code, {})


def call(function: Any, *arguments: object) -> Link:
    """A link that calls a C function with no Python frame between."""
    return methodcaller("__call__", *arguments), function


def follow(link: Link) -> None:
    if result := link[0](link[1]):
        raise CudaError(f"a replayed call returned {result}")


def static_share(work: Work) -> int:
    """A trace has only the sum of static and dynamic shared memory. A reader must add them too."""
    return work.shared_memory // 4


def script(work: Work) -> tuple[object, ...]:
    pinned = "Pinned" in work.name
    return c_uint64(work.nanos), work.stream, work.registers, static_share(work), pinned


class Replayer:
    """Makes each launch through the call that the trace names, or the nearest simulated one."""

    def __init__(self, cuda: Driver, runtime: ctypes.CDLL | None, launches: list[Launch]) -> None:
        self.cuda, self.driver, self.runtime = cuda, cuda.library, runtime
        work = [each for launch in launches for each in launch.work]
        self.streams = {stream: cuda.create_stream() for stream in {each.stream for each in work}}
        size = max((each.size for each in work), default=1)
        self.device_memory = cuda.allocate(size)
        self.host_memory = (ctypes.c_char * size).from_buffer(mmap.mmap(-1, size))
        self.functions: dict[str, Handle] = {}
        self.stubs: dict[str, ctypes.Array[ctypes.c_char]] = {}
        self.steps = [step for launch in launches for step in self.plan(launch)]

    def function(self, name: str) -> Handle:
        if name not in self.functions:
            image = b".entry #%d:%b() { ret; }" % (len(name.encode()), name.encode())
            module = self.cuda.handle("cuModuleLoadData", image)
            self.functions[name] = self.cuda.module_function(module, name)
        return self.functions[name]

    def stub(self, runtime: ctypes.CDLL, name: str) -> object:
        """The runtime knows a kernel by a host address. That of its name serves."""
        if name not in self.stubs:
            stub = self.stubs[name] = ctypes.create_string_buffer(name.encode())
            runtime["__cudaRegisterFunction"](None, stub, stub, stub, -1, *[None] * 5)
        return self.stubs[name]

    def kernel(self, work: Work, entry: str, stream: Handle, runtime: ctypes.CDLL | None) -> Link:
        shared = work.shared_memory - static_share(work)
        extended = entry.endswith(("KernelEx", "KernelExC"))
        if runtime:
            stub, grid, block = self.stub(runtime, work.name), Dim3(*work.grid), Dim3(*work.block)
            if extended:
                shape = RuntimeLaunchConfig(grid, block, shared, stream)
                return call(runtime.cudaLaunchKernelExC, byref(shape), stub, None)
            return call(runtime.cudaLaunchKernel, stub, grid, block, None, c_size_t(shared), stream)
        function = self.function(work.name)
        if extended:
            config = LaunchConfig(tuple(work.grid), tuple(work.block), shared, stream)
            return call(self.driver.cuLaunchKernelEx, byref(config), function, None, None)
        sizes = [*work.grid, *work.block, shared]
        return call(self.driver.cuLaunchKernel, function, *sizes, stream, None, None)

    def submit(self, work: Work, entry: str, stream: Handle, runtime: ctypes.CDLL | None) -> Link:
        if work.kind == "kernel":
            return self.kernel(work, entry, stream, runtime)
        size = c_size_t(work.size)
        if work.kind == "memset":
            memset = runtime.cudaMemsetAsync if runtime else self.driver.cuMemsetD8Async
            return call(memset, self.device_memory, 0, size, stream)
        to = self.host_memory if "toH" in work.name else self.device_memory
        source = self.host_memory if "Hto" in work.name else self.device_memory
        if runtime:
            return call(runtime.cudaMemcpyAsync, to, source, size, INFER_DIRECTION, stream)
        return call(self.driver.cuMemcpyAsync, to, source, size, stream)

    def graph(self, nodes: list[Work], runtime: ctypes.CDLL | None) -> Link:
        stream = self.streams[nodes[0].stream]
        self.cuda.begin_capture(stream)
        for node in nodes:
            self.driver.simulatedGpuScriptNext(*script(node))
            follow(self.submit(node, "", stream, None))
        launch = runtime.cudaGraphLaunch if runtime else self.driver.cuGraphLaunch
        return call(launch, self.cuda.end_capture(stream), stream)

    def plan(self, launch: Launch) -> list[Step]:
        def inside_frames(link: Link) -> Link:
            for frame in reversed(launch.stack):
                link = function_at(frame), link
            return link

        runtime = self.runtime if launch.call.startswith(("cuda", "hip")) else None
        if "GraphLaunch" in launch.call:
            return [Step(launch.at_nanos, None, inside_frames(self.graph(launch.work, runtime)))]
        steps = []
        for work in launch.work:
            link = self.submit(work, launch.call, self.streams[work.stream], runtime)
            steps.append(Step(launch.at_nanos, script(work), inside_frames(link)))
        return steps

    def replay(self) -> None:
        """No launch comes sooner after the start than it came after the trace's first."""
        offset = time.monotonic_ns() - (self.steps[0].at_nanos if self.steps else 0)
        for step in self.steps:
            while (left := step.at_nanos + offset - time.monotonic_ns()) > 0:
                if left > SLEEP_SLACK_NANOS:
                    time.sleep((left - SLEEP_SLACK_NANOS) / 1e9)
            if step.script:
                self.driver.simulatedGpuScriptNext(*step.script)
            follow(step.link)
        self.cuda.call("cuCtxSynchronize")


def expected(launches: list[Launch]) -> dict[str, list[dict[str, object]]]:
    """What one replay does, in the order that the device does it."""
    lists: dict[str, list[dict[str, object]]] = {"kernel": [], "copy": [], "memset": []}
    for launch in launches:
        stack = [frame._asdict() for frame in launch.stack]
        for work in launch.work:
            entry = {"name": work.name, "duration_nanos": work.nanos, "stream": work.stream}
            if work.kind == "kernel":
                entry.update(grid=work.grid, block=work.block, registers=work.registers)
                entry.update(shared_memory=work.shared_memory)
            else:
                entry.update(bytes=work.size)
            entry.update(in_graph="GraphLaunch" in launch.call, call=launch.call)
            entry.update(caller=stack[-1] if stack else None, stack=stack)
            lists[work.kind].append(entry)
    return {"kernels": lists["kernel"], "copies": lists["copy"], "memsets": lists["memset"]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trace", type=Path, help="a Kineto trace, plain or gzipped")
    parser.add_argument("--libcuda", default="libcuda.so.1", help="the simulated driver")
    parser.add_argument("--libcudart", help="make runtime calls through this, not the driver")
    parser.add_argument("--libcupti", help="load this and leave it unused, as PyTorch does")
    parser.add_argument("--endless", action="store_true", help="replay until the next line")
    parser.add_argument("--expected", type=Path, help="write what one replay does here, as JSON")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    launches = read_launches(options.trace)
    if options.expected:
        options.expected.write_text(json.dumps(expected(launches)))
    cuda = Driver(options.libcuda)
    if options.libcupti:
        ctypes.CDLL(options.libcupti)
    cuda.initialize()
    runtime = ctypes.CDLL(options.libcudart) if options.libcudart else None
    replayer = Replayer(cuda, runtime, launches)

    replays = 0
    print("ready", flush=True)
    # Unbuffered, so that `select` sees every line that has not been read.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as commands:
        while line := commands.readline():
            if line.strip() == b"sync":
                cuda.call("cuCtxSynchronize")
            elif line.strip() != b"truth":
                replayer.replay()
                replays += 1
                while options.endless and not select.select([commands], [], [], 0)[0]:
                    replayer.replay()
                    replays += 1
                if options.endless:
                    commands.readline()
            print(json.dumps({**cuda.truth(), "replays": replays}), "done", sep="\n", flush=True)


if __name__ == "__main__":
    main()
