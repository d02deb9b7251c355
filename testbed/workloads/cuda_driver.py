"""A small ctypes binding to the CUDA driver, simulated or real."""

import ctypes
import json
from collections.abc import Iterable
from ctypes import byref, c_int, c_uint, c_void_p

Handle = c_void_p


class CudaError(Exception):
    """A driver call returned something other than CUDA_SUCCESS."""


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


def ptx(kernels: Iterable[str]) -> bytes:
    """An image that defines an empty kernel for each name."""
    entries = "".join(f".visible .entry {name}() {{ ret; }}\n" for name in kernels)
    return f".version 7.0\n.target sm_75\n.address_size 64\n{entries}".encode()


class Driver:
    """A loaded libcuda. Methods raise CudaError; `library` makes unchecked calls."""

    def __init__(self, path: str = "libcuda.so.1") -> None:
        self.library = ctypes.CDLL(path)

    def call(self, function: str, *arguments: object) -> None:
        result = getattr(self.library, function)(*arguments)
        if result != 0:
            raise CudaError(f"{function} returned {result}")

    def initialize(self) -> None:
        """Make the first device's primary context current on this thread."""
        device = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuCtxSetCurrent", self._handle("cuDevicePrimaryCtxRetain", device))

    def load_module(self, kernels: Iterable[str]) -> Handle:
        return self._handle("cuModuleLoadData", ptx(kernels))

    def unload_module(self, module: Handle) -> None:
        self.call("cuModuleUnload", module)

    def module_function(self, module: Handle, name: str) -> Handle:
        return self._handle("cuModuleGetFunction", module, name.encode())

    def load_library(self, kernels: Iterable[str]) -> Handle:
        return self._handle("cuLibraryLoadData", ptx(kernels), None, None, 0, None, None, 0)

    def library_kernel(self, library: Handle, name: str) -> Handle:
        return self._handle("cuLibraryGetKernel", library, name.encode())

    def kernel_function(self, kernel: Handle) -> Handle:
        return self._handle("cuKernelGetFunction", kernel)

    def launch(self, function: Handle, blocks: int = 1, entry: str = "cuLaunchKernel") -> None:
        """Launch through `entry`, which may be any of the driver's launch calls."""
        if entry.startswith("cuLaunchKernelEx"):
            config = LaunchConfig(grid=(blocks, 1, 1), block=(256, 1, 1))
            self.call(entry, byref(config), function, None, None)
        else:
            # The cooperative call has no `extra`, and C ignores a surplus argument.
            self.call(entry, function, blocks, 1, 1, 256, 1, 1, 0, None, None, None)

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", None)

    def launch_counts(self) -> dict[str, int]:
        """The ground truth so far, by kernel name. Only the simulated driver has it."""
        self.library.simulatedGpuTruth.restype = c_void_p
        text = c_void_p(self.library.simulatedGpuTruth())
        counts: dict[str, int] = json.loads(ctypes.string_at(text))["launches"]
        ctypes.CDLL(None).free(text)
        return counts

    def _handle(self, function: str, *arguments: object) -> Handle:
        handle = Handle()
        self.call(function, byref(handle), *arguments)
        return handle
