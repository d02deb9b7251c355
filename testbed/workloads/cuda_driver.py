"""A small ctypes binding to the CUDA driver and NCCL, simulated or real."""

import ctypes
import json
from collections.abc import Iterable
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from enum import IntEnum
from typing import Any

Handle = c_void_p
DEFAULT_STREAM = Handle()


class CudaError(Exception):
    """A call did not succeed."""


class LaunchConfig(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class UniqueId(ctypes.Structure):
    """ncclUniqueId."""

    _fields_ = (("internal", ctypes.c_char * 128),)


class DataType(IntEnum):
    """Part of ncclDataType_t."""

    UINT8 = 1
    INT32 = 2
    INT64 = 4
    FLOAT16 = 6
    FLOAT32 = 7
    FLOAT64 = 8
    BFLOAT16 = 9


def check(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    result = getattr(library, function)(*arguments)
    if result != 0:
        raise CudaError(f"{function} returned {result}")


def ptx(kernels: Iterable[str]) -> bytes:
    """An image that defines an empty kernel for each name."""
    entries = "".join(f".visible .entry {name}() {{ ret; }}\n" for name in kernels)
    return f".version 7.0\n.target sm_75\n.address_size 64\n{entries}".encode()


class Driver:
    """A loaded libcuda. Methods raise CudaError; `library` makes unchecked calls."""

    def __init__(self, path: str = "libcuda.so.1") -> None:
        self.library = ctypes.CDLL(path)

    def call(self, function: str, *arguments: object) -> None:
        check(self.library, function, *arguments)

    def initialize(self) -> None:
        """Make the first device's primary context current on this thread."""
        device = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuCtxSetCurrent", self.handle("cuDevicePrimaryCtxRetain", device))

    def load_module(self, kernels: Iterable[str]) -> Handle:
        return self.handle("cuModuleLoadData", ptx(kernels))

    def unload_module(self, module: Handle) -> None:
        self.call("cuModuleUnload", module)

    def module_function(self, module: Handle, name: str) -> Handle:
        return self.handle("cuModuleGetFunction", module, name.encode())

    def load_library(self, kernels: Iterable[str]) -> Handle:
        return self.handle("cuLibraryLoadData", ptx(kernels), None, None, 0, None, None, 0)

    def library_kernel(self, library: Handle, name: str) -> Handle:
        return self.handle("cuLibraryGetKernel", library, name.encode())

    def kernel_function(self, kernel: Handle) -> Handle:
        return self.handle("cuKernelGetFunction", kernel)

    def launch(
        self,
        function: Handle,
        blocks: int = 1,
        entry: str = "cuLaunchKernel",
        stream: Handle = DEFAULT_STREAM,
    ) -> None:
        """Launch through `entry`, which may be any of the driver's launch calls."""
        if entry.startswith("cuLaunchKernelEx"):
            config = LaunchConfig(grid=(blocks, 1, 1), block=(256, 1, 1), stream=stream)
            self.call(entry, byref(config), function, None, None)
        else:
            # The cooperative call has no `extra`, and C ignores a surplus argument.
            self.call(entry, function, blocks, 1, 1, 256, 1, 1, 0, stream, None, None)

    def synchronize(self, stream: Handle = DEFAULT_STREAM) -> None:
        self.call("cuStreamSynchronize", stream)

    def create_stream(self, non_blocking: bool = True) -> Handle:
        return self.handle("cuStreamCreate", int(non_blocking))

    def order(self, first: Handle, then: Handle) -> None:
        """Make stream `then` wait for `first`. This is how a capture forks and joins."""
        event = self.handle("cuEventCreate", 0)
        self.call("cuEventRecord", event, first)
        self.call("cuStreamWaitEvent", then, event, 0)
        self.call("cuEventDestroy_v2", event)

    def begin_capture(self, stream: Handle) -> None:
        self.call("cuStreamBeginCapture_v2", stream, 0)

    def end_capture(self, stream: Handle, entry: str = "cuGraphInstantiateWithFlags") -> Handle:
        """Return an executable graph, made through `entry`. Like PyTorch, keep only that."""
        graph = Handle()
        self.call("cuStreamEndCapture", stream, byref(graph))
        # No flags, error node or log. C ignores the arguments that a call does not have.
        params = (c_void_p * 4)() if "Params" in entry else None
        executable = self.handle(entry, graph, params, None, c_size_t(0))
        self.call("cuGraphDestroy", graph)
        return executable

    def replay(self, graph: Handle, stream: Handle = DEFAULT_STREAM) -> None:
        self.call("cuGraphLaunch", graph, stream)

    def allocate(self, size: int) -> Handle:
        return self.handle("cuMemAlloc_v2", c_size_t(size))

    def copy(
        self, entry: str, to: object, source: object, size: int, stream: Handle = DEFAULT_STREAM
    ) -> None:
        """Copy through `entry`, which may be any of the driver's linear copies within a device."""
        self.call(entry, to, source, c_size_t(size), stream)

    def truth(self) -> dict[str, Any]:
        """The ground truth so far. Only the simulated driver has it."""
        self.library.simulatedGpuTruth.restype = c_void_p
        text = c_void_p(self.library.simulatedGpuTruth())
        truth: dict[str, Any] = json.loads(ctypes.string_at(text))
        ctypes.CDLL(None).free(text)
        return truth

    def launch_counts(self) -> dict[str, int]:
        """The launches that have run outside any graph, by kernel name."""
        counts: dict[str, int] = self.truth()["launches"]
        return counts

    def handle(self, function: str, *arguments: object) -> Handle:
        """Make a call that returns a handle through its first argument."""
        handle = Handle()
        self.call(function, byref(handle), *arguments)
        return handle


class Communicator:
    """Rank 0 of an NCCL communicator. Load the driver first, so that NCCL finds that copy."""

    def __init__(self, path: str, ranks: int = 8) -> None:
        self.library = ctypes.CDLL(path)
        self.handle = Handle()
        unique_id = UniqueId()
        check(self.library, "ncclGetUniqueId", byref(unique_id))
        check(self.library, "ncclCommInitRank", byref(self.handle), ranks, unique_id, 0)

    def call(self, function: str, *arguments: object, stream: Handle = DEFAULT_STREAM) -> None:
        """Make a call whose last two arguments are the communicator and a stream."""
        check(self.library, function, *arguments, self.handle, stream)
